//! Nodes and Services as the API server sends them, on through the planners.

use std::cell::RefCell;

use kubemoor_cluster::decode;
use kubemoor_cluster::wire::{Wire, WireNode, WireService};

use super::*;
use crate::scene::{NOW, Scene, service};

const WORDS: &str =
    r#"[] {} "" \u001b \ud800 True Unknown IPv6 SCTP Local :: 0.0.0.0/0 9999-12-31T23:59:59Z"#;

fn decoded<W: Wire>(text: &str) -> Result<W::Model, String> {
    let mut odd = Vec::new();
    let wire = decode::object::<W>(W::KIND, text).sort(&mut odd);
    for object in &odd {
        assert_printable(&object.finding().to_string());
    }
    wire.map(W::reduce).ok_or_else(|| "it is left out".to_owned())
}

#[test]
fn nodes() {
    let scene = RefCell::new(Scene::openstack());
    Target { seeds: &[include_str!("seeds/node.json")], words: WORDS, quick: 1000 }.fuzz_text(|text| {
        let node = kubemoor_core::cluster::Node { name: "a".to_owned(), ..decoded::<WireNode>(text)? };
        scene.borrow_mut().world.cluster.upsert(node, NOW);
        scene.borrow().plan_all(&service(BTreeMap::new()));
        Ok(String::new())
    });
}

#[test]
fn services() {
    let scenes = [Scene::hetzner(), Scene::openstack()];
    Target { seeds: &[include_str!("seeds/service.json")], words: WORDS, quick: 1000 }.fuzz_text(|text| {
        let service = decoded::<WireService>(text)?;
        for scene in &scenes {
            scene.plan_all(&service);
        }
        Ok(String::new())
    });
}
