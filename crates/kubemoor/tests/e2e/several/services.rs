use anyhow::Context;
use kubemoor_sim::hetzner::{Listener, LoadBalancer, Target};

use super::*;
use crate::harness::SeenService;
use crate::openstack::fixture::{A, Fixture};

const NONE: [[u64; 0]; 0] = [];

/// The projects `a` and `b`, with a Node each.
struct Pair {
    k8s: TestCluster,
    a: HetznerSim,
    b: HetznerSim,
}

impl Pair {
    async fn start() -> Self {
        let pair = Self { k8s: start_cluster().await, a: project(&[11]).await, b: project(&[21]).await };
        for id in [11, 21] {
            pair.k8s.add(NodeBuilder::new(format!("node-{id}")).provider_id(format!("hcloud://{id}"))).await;
        }
        pair
    }

    fn run(&self, default: &str) -> Controller {
        run(&self.k8s, default, &[&hetzner(&self.k8s, "a", &self.a), &hetzner(&self.k8s, "b", &self.b)])
    }

    async fn add(&self, name: &str, annotations: Value) {
        self.k8s.services().add(name, annotations, json!({})).await;
    }

    async fn is_served_in(&self, name: &str, cloud: &str) {
        let services = self.k8s.services();
        services
            .until(name, cloud, |seen| seen.annotations.get(SERVED_IN).is_some_and(|own| own == cloud))
            .await;
        services.synced(name).await;
    }
}

#[tokio::test]
async fn a_service_goes_to_the_cloud_that_it_names_or_the_default_and_a_new_default_moves_none() {
    let pair @ Pair { k8s, a, b } = &Pair::start().await;
    let (services, kubemoor) = (k8s.services(), pair.run(""));
    let name = "load-balancer.hetzner.cloud/name";
    pair.add("plain", json!({ name: "same" })).await;
    pair.add("chosen", json!({ name: "same", CLOUD: " B " })).await;
    pair.add("slip", json!({ CLOUD: "c" })).await;
    assert!(!services.finding("plain", "BalancerCloudUnknown", &["no default", "a, b"]).await.has_finalizer);
    services.finding("slip", "BalancerCloudUnknown", &["no cloud is named \"c\""]).await;
    assert!(ask(k8s, &["doctor"]).await.out.contains("no cloud is named \"c\""));
    services.delete("slip").await;

    let clouds = [hetzner(k8s, "a", a), hetzner(k8s, "b", b)];
    configure(k8s, "a", &[&clouds[0], &clouds[1]]);
    pair.is_served_in("plain", "a").await;
    pair.is_served_in("chosen", "b").await;
    has(a, targets, [[11]]).await;
    has(b, targets, [[21]]).await;

    let first = balancer_ids(a);
    configure(k8s, "b", &[&clouds[0], &clouds[1].replace("fsn1", "nbg1"), "bogus: key\n"]);
    kubemoor.logs("bogus").await;
    // A copy of a manifest has the record too, and no balancer.
    pair.add("later", json!({ SERVED_IN: "a" })).await;
    pair.is_served_in("later", "b").await;
    kubemoor.periods(10).await;
    assert_eq!((balancer_ids(a), balancer_ids(b).len()), (first, 2));
    for name in ["plain", "chosen", "later"] {
        services.delete(name).await;
    }
    assert_eq!((balancer_ids(a), balancer_ids(b)), (vec![], vec![]));
}

#[tokio::test]
async fn a_service_moves_only_once_its_new_balancer_serves_and_the_old_one_goes_last() {
    let pair @ Pair { k8s, a, b } = &Pair::start().await;
    let unplaced = hetzner(k8s, "b", b).replace("LOCATION: fsn1", "LOCATION:");
    let (services, kubemoor) = (k8s.services(), run(k8s, "a", &[&hetzner(k8s, "a", a), &unplaced]));
    pair.add("web", json!({})).await;
    pair.is_served_in("web", "a").await;
    let (first, address) = (balancer_ids(a), services.get("web").await.ingress);

    services.annotate("web", json!({ CLOUD: "c" })).await;
    services.finding("web", "BalancerCloudUnknown", &["stays in cloud \"a\""]).await;
    b.inject(Fault::status(500));
    kubemoor.metric_until("kubemoor_cloud_up", |count| count == 1.0).await;
    services.annotate("web", json!({ CLOUD: "b" })).await;
    services.finding("web", "CloudBadAnswer", &["of cloud \"b\"", "stays in cloud \"a\""]).await;
    assert_eq!(balancer_ids(a), first);

    b.clear_faults();
    services.finding("web", "BalancerMisconfigured", &["needs a location", "stays in cloud \"a\""]).await;
    assert_eq!(balancer_ids(a), first);

    // Only a write shows that the quota is full. The old balancer goes on following the Nodes meanwhile.
    b.edit(|hetzner| hetzner.load_balancer_quota = 0);
    configure(k8s, "a", &[&hetzner(k8s, "a", a), &hetzner(k8s, "b", b)]);
    services
        .finding("web", "SyncLoadBalancerFailed", &["resource_limit_exceeded", "stays in cloud \"a\""])
        .await;
    a.edit(|hetzner| hetzner.project().load_balancers.values_mut().for_each(|one| one.targets.clear()));
    has(a, targets, [[11]]).await;

    b.edit(|hetzner| {
        (hetzner.load_balancer_quota, hetzner.project().new_target_health) = (1, "unknown".into())
    });
    let waiting = services.finding("web", "BalancerPending", &["has passed its health check"]).await;
    assert_eq!((waiting.ingress, balancer_ids(a)), (address.clone(), first.clone()));
    services.annotate("web", json!({ CLOUD: "a" })).await;
    has(b, targets, NONE).await;
    assert_eq!(services.synced("web").await.ingress, address);

    a.inject(Fault::status(403).method("DELETE"));
    b.edit(|hetzner| hetzner.project().new_target_health = "healthy".into());
    services.annotate("web", json!({ CLOUD: "b" })).await;
    let moved = services.finding("web", "DeleteLoadBalancerFailed", &["is left in cloud \"a\""]).await;
    assert!(moved.ingress != address && moved.annotations[SERVED_IN] == "b", "{moved:?}");
    drop(kubemoor);
    assert!(ask(k8s, &["plan"]).await.out.contains("delete load balancer"));
    let kubemoor = pair.run("a");
    kubemoor.periods(10).await;
    assert_eq!((balancer_ids(a), balancer_ids(b).len()), (first, 1));

    a.clear_faults();
    pair.is_served_in("web", "b").await;
    assert_eq!((balancer_ids(a).len(), balancer_ids(b).len()), (0, 1));
    has(b, targets, [[21]]).await;

    let second = balancer_ids(b);
    services.annotate("web", json!({ CLOUD: null })).await;
    kubemoor.periods(10).await;
    assert_eq!((balancer_ids(a), balancer_ids(b)), (vec![], second));

    // A Service that is deleted in the middle of a move takes both balancers along.
    a.edit(|hetzner| hetzner.project().new_target_health = "unhealthy".into());
    services.annotate("web", json!({ CLOUD: "a" })).await;
    services.finding("web", "TargetUnhealthy", &["stays in cloud \"b\""]).await;
    services.delete("web").await;
    assert_eq!((balancer_ids(a), balancer_ids(b)), (vec![], vec![]));
}

#[tokio::test]
async fn a_balancer_with_no_usable_record_is_looked_for_in_every_cloud_and_never_made_twice() {
    let pair @ Pair { k8s, a, b } = &Pair::start().await;
    let services = k8s.services();
    let web = services.add("web", json!({}), json!({})).await;
    services
        .edit("web", json!({ "metadata": { "finalizers": ["service.kubernetes.io/load-balancer-cleanup"] } }))
        .await;
    let made = LoadBalancer::of_go_controller(&web.uid).listener(80, Listener::tcp(web.node_ports[0]));
    let id = b.edit(|hetzner| hetzner.project().add_load_balancer(made.target(Target::server(21))));

    b.inject(Fault::status(500));
    let kubemoor = pair.run("a");
    services.finding("web", "CloudBadAnswer", &["none is made elsewhere"]).await;
    b.clear_faults();
    pair.is_served_in("web", "b").await;
    services.annotate("web", json!({ SERVED_IN: null })).await;
    pair.is_served_in("web", "b").await;

    configure(k8s, "a", &[&hetzner(k8s, "a", a)]);
    services.finding("web", "BalancerCloudUnknown", &["was made in cloud \"b\""]).await;
    configure(k8s, "a", &[&hetzner(k8s, "a", a), &hetzner(k8s, "renamed", b)]);
    pair.is_served_in("web", "renamed").await;
    assert_eq!((balancer_ids(a), balancer_ids(b)), (vec![], vec![id]));

    drop(kubemoor);
    services.begin_deleting("web").await;
    let _kubemoor = pair.run("a");
    services.gone("web").await;
    assert_eq!((a.calls().writes, balancer_ids(b)), (0, vec![]));
}

#[tokio::test]
async fn writes_that_hang_in_one_cloud_leave_room_for_another_s() {
    let (fixture, edge) = (Fixture::on(start_cluster().await).await, project(&[11]).await);
    let (k8s, services) = (&fixture.k8s, fixture.k8s.services());
    fixture.join("a", A).await;
    k8s.add(joining(11)).await;
    fixture.sim.octavia().inject(Fault::hang().method("POST"));
    let endless = fixture.config("[Metadata]\nrequest-timeout = 1h");
    let clouds = [hetzner(k8s, "edge", &edge), with_file(k8s, "slow", "openstack", &endless)];
    let _kubemoor = run(k8s, "slow", &[&clouds[0], &clouds[1]]);
    k8s.synced("a").await;
    // More than both clouds together have room for.
    for n in 0..70 {
        services.add(&format!("stuck-{n}"), json!({}), json!({})).await;
    }
    let hung = || fixture.sim.calls().to("POST /lbaas/loadbalancers");
    eventually("writes to hang", PATIENCE, async || (hung() >= 32).then_some(()).context("too few")).await;
    services.add("web", json!({ CLOUD: "edge" }), json!({})).await;
    has(&edge, targets, [[11]]).await;
    assert_eq!(hung(), 32);
}

#[tokio::test]
async fn octavia_gets_only_its_own_nodes_and_a_service_moves_to_hetzner_and_back_with_nothing_left() {
    let (fixture, edge) = (Fixture::on(start_cluster().await).await, project(&[11]).await);
    let (k8s, services) = (&fixture.k8s, fixture.k8s.services());
    fixture.join("a", A).await;
    k8s.add(joining(11)).await;
    k8s.add(NodeBuilder::new("metal").provider_id("k3s://metal").address("InternalIP", "192.0.2.77")).await;
    let clouds = [hetzner(k8s, "edge", &edge), with_file(k8s, "office", "openstack", &fixture.config(""))];
    let _kubemoor = run(k8s, "office", &[&clouds[0], &clouds[1]]);
    k8s.synced("node-11").await;
    k8s.synced("a").await;
    services.add("web", json!({}), json!({})).await;
    services.synced("web").await;
    fixture.has_members("web", &[A]).await;

    services.annotate("web", json!({ SERVED_IN: null })).await;
    services.until("web", "its record", |seen| seen.annotations.contains_key(SERVED_IN)).await;
    has(&edge, targets, NONE).await;
    services.annotate("web", json!({ CLOUD: "edge" })).await;
    let has_moved =
        |seen: &SeenService| seen.annotations[SERVED_IN] == "edge" && seen.record["otherCloud"].is_null();
    assert_eq!(services.until("web", "the move", has_moved).await.annotations.len(), 2, "Octavia's are gone");
    has(&edge, targets, [[11]]).await;
    fixture.assert_nothing_is_left();
    services.annotate("web", json!({ CLOUD: "office" })).await;
    fixture.has_members("web", &[A]).await;
    has(&edge, targets, NONE).await;
}

#[tokio::test]
async fn one_cloud_with_no_config_file_writes_no_record_and_says_that_it_ignores_a_choice() {
    let (k8s, sim) = crate::hetzner::balancers::cluster(1, 1).await;
    let (services, kubemoor) = (k8s.services(), crate::hetzner::balancers::serving(&k8s, &sim).start());
    services.add("plain", json!({}), json!({})).await;
    services.add("choosy", json!({ CLOUD: "b" }), json!({})).await;
    assert_eq!(services.synced("plain").await.annotations, [].into());
    services.finding("choosy", "AnnotationUnknown", &["--config"]).await;
    has(&sim, targets, [[1001], [1001]]).await;
    kubemoor.metric_until("kubemoor_cloud_up{account=\"hcloud\"}", |up| up == 1.0).await;

    services.annotate("choosy", json!({ CLOUD: null })).await;
    services.synced("choosy").await;
}

#[tokio::test]
async fn a_node_that_no_cloud_lists_is_neither_added_to_a_balancer_nor_taken_out() {
    let pair @ Pair { k8s, a, b } = &Pair::start().await;
    let services = k8s.services();
    let web = services.add("web", json!({}), json!({})).await;
    let made = LoadBalancer::of_go_controller(&web.uid).listener(80, Listener::tcp(web.node_ports[0]));
    let made = made.private_ip(NETWORK_ID, "198.19.0.200").target(Target::server(11));
    a.edit(|hetzner| hetzner.project().add_load_balancer(made));
    a.inject(Fault::empty_list().path("/servers"));
    b.inject(Fault::status(500));
    let kubemoor = pair.run("a");

    services.synced("web").await;
    kubemoor.periods(10).await;
    has(a, targets, [[11]]).await;
    assert_eq!((a.calls().writes, a.calls().to("PUT /load_balancers/{id}")), (1, 1), "its labels alone");
}
