use kubemoor_sim::hetzner::{ROBOT_PASSWORD, RobotServer};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::{SHUTDOWN, with_failover};

fn with_robot(k8s: &TestCluster, sim: &HetznerSim) -> Launch {
    sim.robot_env().into_iter().fold(launch(k8s, sim), |launch, (name, value)| launch.env(name, value))
}

fn add_servers(sim: &HetznerSim, numbers: impl IntoIterator<Item = u32>) {
    let server = |n| (n, RobotServer::new(&format!("metal-{n}")).ipv4(&format!("203.0.113.{n}")));
    sim.edit(|hetzner| hetzner.robot.servers.extend(numbers.into_iter().map(server)));
}

fn in_service(number: u32) -> NodeBuilder {
    NodeBuilder::new(format!("metal-{number}")).provider_id(format!("hrobot://{number}"))
}

#[tokio::test]
async fn a_dedicated_server_keeps_its_vswitch_address_and_gets_a_valid_product_label() {
    let (k8s, sim) = start(1).await;
    let server = RobotServer::new("metal")
        .ipv4("203.0.113.7")
        .ipv6_net("2001:db8:7::")
        .product("Dell PowerEdge™ R6515")
        .at("FSN1-DC18");
    sim.edit(|hetzner| hetzner.robot.servers.extend([(7, server), (8, RobotServer::new("node-1"))]));
    add_servers(&sim, [9]);
    k8s.add(joining("metal").provided_node_ip("198.18.1.7").address("InternalIP", "198.18.1.7")).await;
    k8s.add(joining("node-1")).await;
    k8s.add(NodeBuilder::new("metal-9").provider_id("hcloud://bm-9")).await;
    let _kubemoor = with_robot(&k8s, &sim).env("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack").start();

    let node = k8s.synced("metal").await;
    assert_eq!(node.provider_id, "hrobot://7");
    assert_eq!(node.topology(), ["fsn1", "fsn1-dc18", "Dell-PowerEdge-R6515"]);
    assert_eq!(
        node.addresses,
        ["InternalIP 198.18.1.7", "Hostname metal", "ExternalIP 2001:db8:7::1", "ExternalIP 203.0.113.7"]
    );
    assert_eq!(k8s.synced("metal-9").await.label("instance.hetzner.cloud/provided-by"), Some("robot"));
    k8s.finding("node-1", "InstanceAmbiguous", &["server 1001", "server 8"]).await;
}

#[tokio::test]
async fn a_node_ip_of_another_family_is_explained() {
    let (k8s, sim) = start(0).await;
    add_servers(&sim, [1]);
    k8s.add(joining("metal-1").provided_node_ip("2001:db8::1")).await;
    let _kubemoor = with_robot(&k8s, &sim).start();
    k8s.finding("metal-1", "NodeIpMismatch", &["Also AddressDropped", "dualstack"]).await;

    k8s.edit(
        "metal-1",
        serde_json::json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": null}}}),
    )
    .await;
    k8s.synced("metal-1").await;
}

#[tokio::test]
async fn a_cancelled_server_s_node_goes_and_a_renamed_one_s_stays_and_fails_over() {
    let (k8s, sim) = start(0).await;
    k8s.control_plane.set_rules(&k8s.user, with_failover(rbac::hcloud_ccm())).await.unwrap();
    add_servers(&sim, [1, 2]);
    sim.edit(|hetzner| {
        let server = hetzner.robot.servers.get_mut(&2).unwrap();
        (server.name, server.operating_status) = ("recycled".into(), Some("shut off".into()));
    });
    k8s.add(in_service(1)).await;
    for number in [2, 3] {
        k8s.add(in_service(number).ready(Ready::Unknown)).await;
    }
    let _kubemoor = with_robot(&k8s, &sim).start();
    k8s.gone("metal-3").await;
    assert!(k8s.out_of_service("metal-2").await.has_taint(SHUTDOWN));
}

#[tokio::test]
async fn a_silent_robot_server_is_never_switched_off() {
    let (k8s, sim) = start(0).await;
    k8s.control_plane.set_rules(&k8s.user, with_failover(rbac::hcloud_ccm())).await.unwrap();
    add_servers(&sim, [1]);
    sim.edit(|hetzner| hetzner.robot.servers.get_mut(&1).unwrap().operating_status = Some("running".into()));
    k8s.add(in_service(1).ready(Ready::Unknown)).await;
    let kubemoor = crate::power_off::powering_off(with_robot(&k8s, &sim));
    k8s.withheld(&kubemoor, "metal-1", "has no safe way to cut the power").await;
}

#[tokio::test]
async fn bad_passwords_stop_short_of_the_lockout_and_hold_up_no_cloud_server() {
    let (k8s, sim) = start(1).await;
    add_servers(&sim, [1]);
    k8s.add(in_service(1).ready(Ready::Unknown)).await;
    k8s.add(joining("node-1")).await;
    let file = k8s.write("password", "wrong-1");
    let kubemoor = with_robot(&k8s, &sim).env("ROBOT_PASSWORD", "").env("ROBOT_PASSWORD_FILE", file).start();
    k8s.finding("metal-1", "CloudUnauthorized", &["lockout"]).await;
    k8s.synced("node-1").await;

    for password in ["wrong-2", "wrong-3", "wrong-4"] {
        k8s.write("password", password);
        kubemoor.periods(10).await;
    }
    assert_eq!(
        sim.read(|hetzner| (hetzner.robot.failed_logins(), hetzner.robot.is_locked_out())),
        (2, false)
    );
    kubemoor.assert_never_logged("wrong-");
}

#[tokio::test]
async fn a_corrected_password_is_tried_at_once() {
    let (k8s, sim) = start(0).await;
    add_servers(&sim, [1]);
    k8s.add(joining("metal-1")).await;
    let file = k8s.write("password", "wrong");
    let _kubemoor = with_robot(&k8s, &sim).env("ROBOT_PASSWORD", "").env("ROBOT_PASSWORD_FILE", file).start();
    k8s.finding("metal-1", "CloudUnauthorized", &[]).await;
    k8s.write("password", ROBOT_PASSWORD);
    k8s.synced("metal-1").await;
    let leases = k8s.kubectl(&["get", "leases", "-n", "kube-system", "-ojson"], "").await.ok();
    assert_eq!(leases.matches("refused").count(), 1, "only the wrong one is on the elected Lease: {leases}");
}

#[tokio::test]
async fn without_robot_a_waiting_node_is_told_and_one_in_service_is_left_alone() {
    let (k8s, sim) = start(0).await;
    k8s.add(in_service(1).uninitialized()).await;
    k8s.add(in_service(2).ready(Ready::Unknown)).await;
    let kubemoor = launch(&k8s, &sim).start();
    k8s.finding("metal-1", "ProviderIdUnserved", &["ROBOT_ENABLED=true"]).await;
    kubemoor.periods(10).await;
    assert_eq!(k8s.node("metal-2").await.reason, "");

    kubemoor.process.kill();
    add_servers(&sim, [1, 2]);
    let _kubemoor = with_robot(&k8s, &sim).start();
    k8s.synced("metal-1").await;
}

/// An hour is 120 periods, so the period and Robot's cache run 600 times as fast as by default.
#[tokio::test]
async fn three_nodes_not_ready_for_an_hour_keep_calls_flat_and_far_inside_the_limits() {
    let (k8s, sim) = start(3).await;
    add_servers(&sim, [1, 2, 3]);
    for n in 1..=3 {
        k8s.add(joining(&format!("node-{n}")).ready(Ready::Unknown)).await;
        k8s.add(in_service(n).ready(Ready::Unknown)).await;
    }
    let kubemoor =
        with_robot(&k8s, &sim).arg("--cloud-sync-period=50ms").env("ROBOT_CACHE_TIMEOUT", "500ms").start();
    for name in ["node-1", "node-2", "node-3", "metal-1", "metal-2", "metal-3"] {
        k8s.synced(name).await;
    }

    let series = "kubemoor_inventory_attempts_total{account=\"hcloud\"}";
    let began = kubemoor.metric(series).await;
    sim.reset_calls();
    kubemoor.metric_until(series, |attempts| attempts >= began + 120.0).await;
    let (cloud, robot) = (sim.cloud().calls(), sim.robot().calls());
    let periods = kubemoor.metric(series).await - began;

    // Leaked balancers are looked for once an hour, and these periods may hold the ends of two hours.
    let searches = cloud.to("GET /load_balancers");
    assert!(searches <= 2 && cloud.total == cloud.to("GET /servers") + searches, "{cloud:?}");
    assert!(cloud.to("GET /servers") as f64 <= periods + 1.0, "{cloud:?} in {periods} periods");
    assert_eq!(robot.total, robot.to("GET /server") + robot.to("GET /reset/{number}"));
    assert!(robot.to("GET /server") <= 200 / 10 && robot.to("GET /reset/{number}") <= 500 / 5, "{robot:?}");
}

#[tokio::test]
async fn a_crash_loop_with_a_wrong_password_fails_one_login_and_stores_nothing_that_reveals_it() {
    let (k8s, sim) = start(0).await;
    add_servers(&sim, [1]);
    k8s.add(joining("metal-1")).await;
    let launch =
        |password| with_robot(&k8s, &sim).env("ROBOT_PASSWORD", password).arg("--leader-elect=false");
    for _ in 0..4 {
        launch("wrong-password").start().logs("tried only once an hour").await;
    }
    assert_eq!(sim.read(|hetzner| hetzner.robot.failed_logins()), 1);
    let leases = k8s.kubectl(&["get", "leases", "-n", "kube-system", "-ojson"], "").await.ok();
    assert!(leases.contains("kubemoor.dev/robot-logins") && !leases.contains("wrong-password"), "{leases}");

    // Under another token the same password is not recognised, so the stored value says nothing without the token.
    let other_token = "x".repeat(64);
    launch("wrong-password").env("HCLOUD_TOKEN", other_token).start().logs("tried only once an hour").await;
    launch("another-password").start().logs("a third would block this address").await;
    assert_eq!(
        sim.read(|hetzner| (hetzner.robot.failed_logins(), hetzner.robot.is_locked_out())),
        (2, false)
    );
}
