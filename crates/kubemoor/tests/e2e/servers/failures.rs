//! Servers that are refused, never join, or are asked for in vain.

use std::sync::atomic::Ordering;

use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, Vm};
use serde_json::json;

use super::cloud::Cloud;
use super::{GROUP, Kind, Rig, SECRET_WORDS, on_each};

on_each! {
    async fn a_bad_image_stops_after_one_server_and_the_back_off_is_stored(kind) {
        let mut rig = Rig::start(kind).await;
        let old = rig.with_servers(2, 5).await.names();
        rig.boots.store(false, Ordering::Relaxed);
        rig.change(json!({"image": "debian-13", "maxSurge": 3, "maxUnavailable": 2, "joinTimeoutSeconds": 1})).await;
        rig.finding("ServerNotJoined", "no kubelet registered within 1 s").await;
        rig.until("a second failure", |view| view.status["servers"]["failure"]["count"].as_u64() >= Some(2)).await;
        rig.restart();
        let view = rig.until("a third failure", |view| view.status["servers"]["failure"]["count"].as_u64() >= Some(3)).await;
        assert!(old.iter().all(|name| view.nodes.contains(name)));
        assert!(rig.peak.load(Ordering::Relaxed) <= 4, "one is tried while the last is destroyed");
        assert!(rig.ask(&["doctor"]).await.contains("ServerNotJoined"));

        rig.boots.store(true, Ordering::Relaxed);
        rig.change(json!({"image": "debian-12", "joinTimeoutSeconds": 900})).await;
        for machine in rig.until("the first image", |view| view.status["servers"]["upToDate"] == 2).await.machines {
            // One that was overdue before the restart is kept for a person.
            if !old.contains(&machine.name) {
                rig.cloud.delete(&machine.id).await;
            }
        }
        assert_eq!(rig.settled(2).await.names(), old);
    }
}

on_each! {
    async fn a_lost_answer_or_a_new_leader_makes_no_second_server(kind) {
        let mut rig = Rig::start(kind).await;
        rig.cloud.inject(rig.cloud.on_creation(Fault::lost_answer()).times(2));
        rig.with_servers(2, 4).await;
        let hang = rig.cloud.on_creation(Fault::hang()).after(1);
        rig.cloud.inject(hang.clone());
        rig.scale(4).await;
        rig.until("a call to hang", |view| hang.hits() > 0 && view.machines.len() == 3).await;
        rig.controller.process.kill();
        rig.cloud.clear_faults();
        rig.restart();
        rig.settled(4).await;
        assert_eq!((rig.peak.load(Ordering::Relaxed), rig.k8s.events(GROUP, "RemovingServers").await.len()), (4, 0));
    }
}

on_each! {
    async fn a_refusal_is_explained_and_one_server_is_tried_until_it_works(kind) {
        let rig = Rig::start(kind).await;
        let allow = |is_allowed: bool| match &rig.cloud {
            Cloud::Hetzner(sim) => sim.edit(|account| account.project().server_quota = if is_allowed { 99 } else { 3 }),
            Cloud::Nova(sim) => sim.edit(|cloud| cloud.region().scheduling_fault = (!is_allowed).then(|| "No valid host was found. ".into())),
            Cloud::Proxmox(sim) => sim.edit(|cluster| cluster.set_acl(Acl::administrator().without(if is_allowed { "" } else { "Datastore.AllocateTemplate" }))),
            Cloud::RealNova(_) => unreachable!(),
        };
        let mut spec = rig.spec(Some(3), 3);
        (spec["servers"]["type"], spec["servers"]["userDataSecret"]["name"]) = (json!("8VCPU-8GB"), json!("missing"));
        if kind == Kind::Proxmox {
            spec["servers"]["image"] = json!("8VCPU-8GB");
        }
        allow(false);
        rig.k8s.group(GROUP, spec).await;
        rig.finding("ServerCreationFailed", "\"8VCPU-8GB\"").await;
        rig.change(rig.cloud.servers()).await;
        rig.finding("ServerCreationFailed", "there is no Secret kube-system/missing with the key data").await;
        rig.change(json!({"userDataSecret": {"name": "join"}})).await;
        let words = match kind {
            Kind::Hetzner => "resource_limit_exceeded",
            Kind::Proxmox => "Datastore.AllocateTemplate",
            _ => "No valid host was found",
        };
        rig.finding("ServerCreationFailed", words).await;
        rig.until("what failed to be gone", |view| view.machines.is_empty()).await;
        assert!(rig.peak.load(Ordering::Relaxed) <= 2);
        allow(true);
        rig.change(json!({"maxSurge": 2})).await;
        rig.settled(3).await;
    }
}

#[tokio::test]
async fn an_answer_that_quotes_the_user_data_is_not_repeated() {
    let rig = Rig::start(Kind::Nova).await;
    let complaint = json!({"badRequest": {"code": 400, "message": format!("Invalid input for field/attribute user_data. Value: {SECRET_WORDS}.")}});
    rig.cloud.inject(rig.cloud.on_creation(Fault::rewrite(move |_, _| complaint.to_string())));
    let mut spec = rig.spec(Some(1), 1);
    spec["servers"]["image"] = json!("00000000-0000-4000-8000-000000000000");
    rig.k8s.group(GROUP, spec).await;
    assert!(!rig.finding("ServerCreationFailed", "Nova refuses the form").await.contains(SECRET_WORDS));
    rig.controller.assert_never_logged(SECRET_WORDS);
}

#[tokio::test]
async fn of_two_nova_servers_with_one_name_the_one_without_a_node_goes() {
    let rig = Rig::start(Kind::Nova).await;
    rig.boots.store(false, Ordering::Relaxed);
    rig.k8s.group(GROUP, rig.spec(Some(1), 1)).await;
    let first = rig
        .until("the server", |view| {
            view.status["servers"]["list"][0]["phase"] == "Joining" && view.machines.len() == 1
        })
        .await
        .machines
        .remove(0);
    rig.boots.store(true, Ordering::Relaxed);
    let Cloud::Nova(sim) = &rig.cloud else { unreachable!() };
    let twin = sim.edit(|cloud| {
        let twin = kubemoor_sim::openstack::Server {
            addresses: Vec::new(),
            ..cloud.region().servers[&first.id].clone()
        };
        cloud.region().add_server(twin.ip("192.0.2.99"))
    });
    assert_eq!(rig.settled(1).await.machines[0].id, twin);
}

#[tokio::test]
async fn a_vmid_that_no_listing_shows_is_passed_over_and_a_full_range_is_reported() {
    let rig = Rig::start(Kind::Proxmox).await;
    let Cloud::Proxmox(sim) = &rig.cloud else { unreachable!() };
    sim.edit(|cluster| cluster.vms.insert(2000, Vm::container("theirs")));
    let mut spec = rig.spec(Some(2), 2);
    spec["servers"]["proxmox"]["vmids"]["last"] = json!(2001);
    rig.k8s.group(GROUP, spec).await;
    rig.finding("ServersHeld", "no VMID of its range is free").await;
    rig.change(json!({"proxmox": {"vmids": {"last": 2002}}})).await;
    assert_eq!(
        Vec::from_iter(rig.settled(2).await.machines.into_iter().map(|machine| machine.id)),
        ["2001", "2002"]
    );
    assert_eq!(sim.read(|cluster| cluster.vms[&2000].name.clone()), "theirs");
}

#[tokio::test]
async fn a_clone_that_was_never_configured_is_destroyed_despite_the_template_s_protection() {
    let rig = Rig::start(Kind::Proxmox).await;
    rig.cloud.inject(Fault::status(500).path("/status/current"));
    rig.k8s.group(GROUP, rig.spec(Some(1), 1)).await;
    rig.finding("ServerCreationFailed", "no clear answer").await;
    rig.scale(0).await;
    rig.settled(0).await;
    assert_eq!(rig.peak.load(Ordering::Relaxed), 1);
}
