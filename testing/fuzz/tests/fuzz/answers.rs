//! The clouds' answers, on through the planners. One answer of a whole read is damaged at a time.

use std::sync::Mutex;

use kubemoor_core::services::Intent;
use kubemoor_sim::Fault;

use super::*;
use crate::scene::{Cloud, service};

const WORDS: &str =
    r#"[] {} "" \u001b \ud800 ERROR DELETED PENDING_UPDATE off :: 0.0.0.0/0 9999-12-31T23:59:59"#;
/// More than it takes to make a balancer.
const MOST_ROUNDS: usize = 10;

#[derive(Default)]
struct Answers {
    /// By path.
    recorded: BTreeMap<String, String>,
    /// A path, and what to answer there. Until there is one, the answers are recorded.
    damaged: Option<(String, String)>,
}

fn fuzz(cloud: &Cloud) {
    let service = service(BTreeMap::new());
    // Serve the Service first, so that the answers have a balancer with all its parts.
    for _ in 0..MOST_ROUNDS {
        let steps = cloud.read().unwrap().plan_service(&service, Intent::Serve).1;
        let Some((step, writer)) = steps.first().zip(cloud.account().balancer_writer()) else { break };
        cloud.runtime.block_on(writer.apply(step.batch.as_ref().unwrap_or(&step.operation))).unwrap();
    }

    let answers = Arc::new(Mutex::new(Answers::default()));
    let shared = Arc::clone(&answers);
    cloud.inject(Fault::rewrite(move |path, body| {
        let mut answers = shared.lock().unwrap();
        match &answers.damaged {
            Some((own, damaged)) if own == path => return damaged.clone(),
            Some(_) => {}
            // A login's answer has the catalog, whose damaged URLs could lead off this machine.
            None if path.ends_with("/auth/tokens") => {}
            None => _ = answers.recorded.entry(path.to_owned()).or_insert_with(|| body.clone()),
        }
        body
    }));
    cloud.read().unwrap();
    let seeds: Vec<_> =
        answers.lock().unwrap().recorded.iter().map(|(path, body)| format!("{path}\n{body}")).collect();
    assert!(seeds.len() > 2, "{seeds:?}");

    let seeds: Vec<_> = seeds.iter().map(String::as_str).collect();
    Target { seeds: &seeds, words: WORDS, quick: 120 }.fuzz_text(|text| {
        let (path, body) =
            text.split_once('\n').filter(|(path, _)| !path.ends_with("/auth/tokens")).ok_or("no path")?;
        answers.lock().unwrap().damaged = Some((path.to_owned(), body.to_owned()));
        let scene = cloud
            .read()
            .map_err(|error| error.finding("it").to_string())
            .inspect_err(|error| assert_printable(error))?;
        scene.plan_all(&service);
        Ok(String::new())
    });
}

#[test]
fn proxmox_answers() {
    fuzz(&Cloud::proxmox());
}

#[test]
fn hetzner_answers() {
    fuzz(&Cloud::hetzner());
}

#[test]
fn openstack_answers() {
    fuzz(&Cloud::openstack());
}
