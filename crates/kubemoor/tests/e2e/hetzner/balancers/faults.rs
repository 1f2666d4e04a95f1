use std::time::Duration;

use kubemoor_sim::Fault;

use super::*;

#[tokio::test]
async fn a_lost_answer_or_a_kill_in_mid_change_makes_no_duplicate() {
    let (k8s, sim) = cluster(3, 3).await;
    sim.edit(|hetzner| hetzner.project().actions.duration = Duration::from_secs(3600));
    sim.inject(Fault::lost_answer().method("POST").times(1));
    let launch = || serving(&k8s, &sim).arg("--leader-elect=false").start();
    let (services, first) = (k8s.services(), launch());
    add_named(&k8s, "web").await;
    services.finding("web", "BalancerPending", &["no address yet", "too long"]).await;

    sim.edit(|hetzner| hetzner.project().finish_actions());
    services.synced("web").await;
    let ports = [80, 81, 82].map(|port| json!({ "name": format!("p{port}"), "port": port }));
    services.edit("web", json!({ "spec": { "ports": ports } })).await;
    until(&sim, 1, |project| project.actions.running()).await;
    drop(first);
    let _second = launch();
    services.finding("web", "SyncLoadBalancerFailed", &["locked"]).await;
    sim.edit(|hetzner| {
        hetzner.project().actions.duration = Duration::ZERO;
        hetzner.project().finish_actions();
    });
    services.synced("web").await;
    let commands = sim.edit(|hetzner| hetzner.project().actions.commands());
    let count = |command| commands.iter().filter(|one| *one == command).count();
    assert_eq!(["create_load_balancer", "add_service", "add_target"].map(count), [1, 2, 0], "{commands:?}");
}

#[tokio::test]
async fn a_balancer_that_cannot_be_changed_says_why_and_delays_no_other() {
    let (k8s, sim) = cluster(2, 1).await;
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    for name in ["locked", "silent", "fine"] {
        add_named(&k8s, name).await;
        services.synced(name).await;
    }
    edit(&sim, "locked", |balancer| balancer.locked_by_support = true);
    let silent = sim.edit(|hetzner| {
        *hetzner.project().load_balancers.iter().find(|(_, one)| one.name == "silent").unwrap().0
    });
    sim.inject(Fault::hang().path(&format!("/load_balancers/{silent}/")));

    k8s.add(in_service(2)).await;
    has_targets(&sim, "fine", &[1001, 1002]).await;
    services.finding("locked", "UpdateLoadBalancerFailed", &["resource_locked", "support"]).await;
    services.begin_deleting("locked").await;
    services.finding("locked", "DeleteLoadBalancerFailed", &["resource_locked"]).await;
    edit(&sim, "locked", |balancer| balancer.locked_by_support = false);
    services.gone("locked").await;
}

#[tokio::test]
async fn no_target_goes_because_nodes_or_servers_cannot_be_listed() {
    let (k8s, sim) = cluster(2, 1).await;
    k8s.add(joining("node-2")).await;
    let old = LoadBalancer::new("web").target(Target::server(1001)).target(Target::server(1002));
    sim.edit(|hetzner| hetzner.project().add_load_balancer(old));
    add_named(&k8s, "web").await;

    let mut blind = rbac::hcloud_ccm();
    blind.retain(|rule| rule.resources.as_deref() != Some(&["nodes".to_owned()]));
    let blind = k8s.control_plane.user("blind", blind).await.unwrap();
    let without_nodes = serving(&k8s, &sim).arg(&format!("--kubeconfig={}", blind.kubeconfig().display()));
    let without_nodes = without_nodes.arg("--leader-elect=false").start();
    without_nodes.logs("ClusterUnreadable").await;

    sim.inject(Fault::status(500).path("/servers"));
    let kubemoor = serving(&k8s, &sim).start();
    k8s.services().synced("web").await;
    sim.clear_faults();
    k8s.synced("node-2").await;
    sim.inject(Fault::empty_list().path("/servers"));
    kubemoor.periods(4).await;
    assert_eq!(sim.edit(|hetzner| hetzner.project().actions.commands()), ["add_service"]);
}

#[tokio::test]
async fn a_role_that_may_not_list_services_is_told_so_and_nodes_are_served_all_the_same() {
    let (k8s, sim) =
        (TestCluster::start(rbac::proxmox_ccm()).await, HetznerSim::start(Hetzner::seeded(1)).await.unwrap());
    k8s.add(joining("node-1")).await;
    let kubemoor = serving(&k8s, &sim).start();
    kubemoor.logs("ServicesUnreadable").await;
    k8s.synced("node-1").await;
}
