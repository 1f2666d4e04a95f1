//! What operators do to a cluster without meaning any harm to its load balancers.

use kubemoor_sim::hetzner::{Server, TOKEN};
use kubemoor_testbed::fixtures::Ready;

use super::*;

const CLUSTER_LABEL: &str = "kubemoor.dev/cluster";

fn all_balancers(sim: &HetznerSim) -> Vec<LoadBalancer> {
    sim.edit(|hetzner| hetzner.project().load_balancers.values().cloned().collect())
}

#[tokio::test]
async fn another_controller_s_address_stays_and_its_service_is_never_held_up() {
    let (k8s, sim) = cluster(1, 1).await;
    let services = k8s.services();
    for name in ["metallb", "finalized", "pending"] {
        services.add(name, json!({}), json!({})).await;
    }
    services.publish("metallb", "speaker", &["198.51.100.9"]).await;
    services.add_finalizer("finalized", "kubemoor").await;
    services.publish("finalized", "speaker", &["198.51.100.8"]).await;
    let kubemoor = launch(&k8s, &sim).arg("--leader-elect=false").start();

    let told = services.finding("metallb", "ForeignService", &["published by \"speaker\""]).await;
    assert_eq!((told.has_finalizer, &*told.ingress), (false, &["198.51.100.9 VIP".to_owned()][..]));
    assert!(!services.finding("pending", "BalancerMisconfigured", &["needs a location"]).await.has_finalizer);
    let freed = services.until("finalized", "no finalizer", |seen| !seen.has_finalizer).await;
    assert_eq!(freed.ingress, ["198.51.100.8 VIP"]);
    services.add("withdrawn", json!({}), json!({})).await;
    services.finding("withdrawn", "BalancerMisconfigured", &[]).await;
    services.edit("withdrawn", json!({ "spec": { "type": "NodePort" } })).await;
    services.until("withdrawn", "no condition", |seen| seen.reason.is_empty()).await;
    drop(kubemoor);
    services.delete("finalized").await;
    services.delete("pending").await;

    // With a location, the Service is still the other controller's until it says otherwise.
    let kubemoor = serving(&k8s, &sim).start();
    kubemoor.periods(5).await;
    assert_eq!((services.get("metallb").await, sim.calls().writes), (told, 0));
    services.annotate("metallb", json!({ "kubemoor.dev/adopt": "true" })).await;
    let address = services.synced("metallb").await.ingress.remove(0);
    assert!(address.starts_with(all_balancers(&sim)[0].ipv4.as_ref().unwrap()));
}

#[tokio::test]
async fn the_identity_outlasts_the_kubernetes_service_and_does_not_travel_in_a_backup() {
    let ((k8s, sim), other) = tokio::join!(cluster(3, 1), TestCluster::start(rbac::hcloud_ccm()));
    let services = k8s.services();
    let first_id = services.get("kubernetes").await.uid;
    let kubemoor = serving(&k8s, &sim).arg("--leader-elect=false").start();
    add_named(&k8s, "web").await;
    services.synced("web").await;
    drop(kubemoor);

    services.recreate_api_service().await;
    let _kubemoor = serving(&k8s, &sim).start();
    k8s.add(in_service(2)).await;
    has_targets(&sim, "web", &[1001, 1002]).await;
    add_named(&k8s, "later").await;
    services.synced("later").await;
    assert_eq!(
        ["web", "later"].map(|name| balancer(&sim, name).labels[CLUSTER_LABEL].clone()),
        [&*first_id; 2]
    );

    let before = balancer(&sim, "web");
    other.add(in_service(3)).await;
    other.services().restore(&services, "web").await;
    let _theirs = serving(&other, &sim).start();
    other.services().finding("web", "BalancerTaken", &["belongs to another cluster"]).await;
    other.services().delete("web").await;
    assert_eq!(balancer(&sim, "web"), before);

    services.delete("web").await;
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["later"]);
}

#[tokio::test]
async fn the_first_format_s_marks_are_recognised_even_if_the_identity_was_lost_before_the_upgrade() {
    let (k8s, sim) = cluster(2, 2).await;
    let services = k8s.services();
    let plant = async |name: &str, maker: Option<&str>| {
        let service = services.add(name, annotations(json!({ "name": name })), json!({})).await;
        let made = LoadBalancer::new(name)
            .label(GO_LABEL, maker.unwrap_or(&service.uid))
            .label("kubemoor.dev/service-uid", &service.uid)
            .label(CLUSTER_LABEL, &services.get("kubernetes").await.uid)
            .listener(80, Listener::tcp(service.node_ports[0]))
            .target(Target::server(1001));
        services.add_finalizer(name, "kubemoor").await;
        services.publish(name, "kubemoor", &[made.ipv4.as_ref().unwrap(), made.ipv6.as_ref().unwrap()]).await;
        sim.edit(|hetzner| hetzner.project().add_load_balancer(made.clone()));
        made
    };
    let (frozen, _) = (plant("frozen", None).await, plant("leaving", None).await);
    services.begin_deleting("leaving").await;
    services.recreate_api_service().await;
    let plain = plant("plain", None).await;
    plant("adopted", Some("dead")).await;
    services.begin_deleting("adopted").await;

    let _kubemoor = serving(&k8s, &sim).start();
    for made in [frozen, plain] {
        has_targets(&sim, &made.name, &[1001, 1002]).await;
        services.synced(&made.name).await;
        assert_eq!(LoadBalancer { targets: made.targets.clone(), ..balancer(&sim, &made.name) }, made);
    }
    services.gone("leaving").await;
    services.gone("adopted").await;
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["frozen", "plain"]);
}

#[tokio::test]
async fn another_project_s_token_makes_nothing_and_proves_nothing_gone() {
    let (k8s, sim) = cluster(1, 1).await;
    let mut staging = Project::new("staging");
    staging.servers.insert(2001, Server::new("node-1").ipv4("203.0.113.1"));
    sim.edit(|hetzner| hetzner.projects.insert("staging".into(), staging));
    let file = k8s.write("token", TOKEN);
    let run = || {
        let launch = serving(&k8s, &sim).env("HCLOUD_TOKEN", "").env("HCLOUD_TOKEN_FILE", &file);
        launch.arg("--leader-elect=false").start()
    };
    let (services, kubemoor) = (k8s.services(), run());
    for name in ["web", "leaving"] {
        add_named(&k8s, name).await;
        services.synced(name).await;
    }
    let address = services.get("web").await.ingress;
    sim.reset_calls();

    k8s.write("token", "staging");
    for name in ["web", "leaving"] {
        services.finding(name, "WrongProject", &["node-1", "HCLOUD_TOKEN"]).await;
    }
    drop(kubemoor);
    services.begin_deleting("leaving").await;
    add_named(&k8s, "new").await;
    let _kubemoor = run();
    services.finding("leaving", "WrongProject", &["keeps its finalizer"]).await;
    assert!(!services.finding("new", "WrongProject", &["no load balancer is made"]).await.has_finalizer);
    assert_eq!((services.get("web").await.ingress, sim.calls().writes), (address.clone(), 0));

    k8s.write("token", TOKEN);
    services.gone("leaving").await;
    services.synced("new").await;
    assert_eq!(services.synced("web").await.ingress, address);
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["web", "new"]);
}

#[tokio::test]
async fn a_restored_copy_leaves_production_s_balancers_alone_until_it_opts_in() {
    let (k8s, sim) = cluster(3, 2).await;
    let (services, production) = (k8s.services(), serving(&k8s, &sim).arg("--leader-elect=false").start());
    for name in ["web", "deleted"] {
        // Production once took a balancer over, and the annotation is in the snapshot.
        services
            .add(name, annotations(json!({ "name": name, "kubemoor.dev/adopt": "true" })), json!({}))
            .await;
        services.synced(name).await;
    }
    drop(production);
    let before = all_balancers(&sim);

    // The copy has a Node of its own. At first, production's seem Ready, with the heartbeats of the snapshot.
    for name in ["node-1", "node-2"] {
        let old = json!({ "status": { "conditions": [{ "type": "Ready", "lastHeartbeatTime": "2026-01-01T00:00:00Z" }] } });
        k8s.nodes.patch_status(name, &Default::default(), &kube::api::Patch::Strategic(old)).await.unwrap();
    }
    k8s.add(in_service(3)).await;
    let copy = serving(&k8s, &sim).start();
    services.finding("web", "BalancerPending", &["yet to show that they report"]).await;
    k8s.nodes.delete("node-2", &Default::default()).await.unwrap();
    k8s.set_ready("node-1", Ready::Unknown).await;
    let words = ["server 1001 (Node node-1, which is not Ready)", "server 1002 (no Node)", "restore drill"];
    let told = services.finding("web", "BalancerTaken", &words).await;
    services.delete("deleted").await;
    assert!(k8s.event("deleted", "BalancerLeftBehind").await.contains("may be a copy"));
    copy.periods(15).await;
    assert_eq!((all_balancers(&sim), copy.metric(LEAKS).await), (before, 0.0));

    let command: Vec<_> = told.message.split("run: kubectl ").nth(1).unwrap().split(' ').collect();
    k8s.kubectl(&command, "").await.ok();
    has_targets(&sim, "web", &[1001, 1003]).await;
}

#[tokio::test]
async fn a_real_cluster_whose_only_target_hangs_or_is_replaced_serves_the_next() {
    let (k8s, sim) = cluster(5, 1).await;
    let run = || serving(&k8s, &sim).arg("--leader-elect=false").start();
    let (services, kubemoor) = (k8s.services(), run());
    add_named(&k8s, "web").await;
    services.synced("web").await;

    // The machine hangs, and so fails the health check.
    k8s.set_ready("node-1", Ready::Unknown).await;
    edit(&sim, "web", |balancer| balancer.targets[0].health = "unhealthy".into());
    k8s.add(in_service(2)).await;
    has_targets(&sim, "web", &[1001, 1002]).await;

    // The Nodes are deleted before the next one joins, and their servers run on.
    for name in ["node-1", "node-2"] {
        k8s.nodes.delete(name, &Default::default()).await.unwrap();
    }
    services.finding("web", "UnAvailableLoadBalancer", &[]).await;
    k8s.add(in_service(3)).await;
    has_targets(&sim, "web", &[1003]).await;

    // Only the kubelet hangs, but a Node of the control plane shows that this is no copy.
    k8s.add(in_service(4).label("node.kubernetes.io/exclude-from-external-load-balancers", "")).await;
    services.until("web", "a witness", |seen| seen.record["witness"]["name"] == "node-4").await;
    drop(kubemoor);
    k8s.set_ready("node-3", Ready::Unknown).await;
    k8s.add(in_service(5)).await;
    let _kubemoor = run();
    has_targets(&sim, "web", &[1003, 1005]).await;
}

#[tokio::test]
async fn a_new_balancer_whose_first_target_is_not_ready_still_gets_the_others() {
    let (k8s, sim) = cluster(2, 2).await;
    let kubemoor = serving(&k8s, &sim).start();
    k8s.synced("node-1").await;
    k8s.set_ready("node-1", Ready::Unknown).await;
    let (services, refusal) = (k8s.services(), kubemoor_sim::Fault::status(422).path("add_target").after(1));
    sim.inject(refusal);
    // A refused target spoils the call that creates the balancer with all its parts.
    sim.inject(kubemoor_sim::Fault::status(422).method("POST").times(1));
    services.add("web", json!({}), json!({})).await;
    services.finding("web", "UpdateLoadBalancerFailed", &["node-2"]).await;
    kubemoor.periods(2).await;
    sim.clear_faults();
    services.synced("web").await;
    assert_eq!(all_balancers(&sim)[0].targets.len(), 2);
}
