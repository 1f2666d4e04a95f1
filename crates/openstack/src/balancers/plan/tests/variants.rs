//! The cases that depend on the provider, on Octavia's version, or on an odd state.

use super::*;

fn udp(scene: &mut Scene) {
    scene.service.spec.ports[0].protocol = Protocol::Udp;
}

fn local(scene: &mut Scene) {
    scene.service.spec.health_check_node_port = Some(30099);
}

fn asking_for(address: &str) -> impl FnOnce(&mut Scene) {
    move |scene| scene.service.spec.load_balancer_ip = Some(address.to_owned())
}

#[test]
fn a_node_that_has_lost_its_address_stays_a_member() {
    for name in ["a", "member_a_192.0.2.10_30080"] {
        settled()
            .with(|scene| (scene.nodes[0].addresses, scene.members[0]["name"]) = (Vec::new(), json!(name)))
            .does(&[]);
    }
}

#[test]
fn two_nodes_with_one_address_are_one_member() {
    settled().with(|scene| scene.nodes.push(node("b", None, Some("192.0.2.10")))).does(&[]);
}

#[test]
fn a_batch_restates_what_a_person_set_on_the_members_that_stay() {
    let scene = settled().with(|scene| {
        scene.members[0]["admin_state_up"] = json!(false);
        scene.nodes.extend([node("b", None, Some("192.0.2.11")), node("c", None, Some("192.0.2.12"))]);
    });
    assert!(scene.does(&["add Node b", "add Node c"]).calls.contains("\"admin_state_up\":false"));
}

#[test]
fn a_pool_that_is_too_large_for_one_request_is_added_to_in_parts() {
    let scene = settled().with(|scene| {
        // Long names fill a request with few Nodes. Node a has left.
        let joining =
            |n| node(&format!("{n:0>250}"), None, Some(&format!("198.18.{}.{}", 1 + n / 200, 1 + n % 200)));
        scene.nodes = (0..330).map(joining).collect();
    });
    let Outcome { summaries, batches, .. } = scene.plan();
    let (batch, count) = (batches[0].as_ref().unwrap(), batches.iter().flatten().count());
    assert!(
        batch.is_additive && batch.members.len() == count && batches[..count].iter().all(Option::is_some)
    );
    assert!((114_000..=114_688).contains(&json!({"members": batch.members}).to_string().len()));
    assert!(summaries[count].starts_with("add Node") && summaries[330].starts_with("remove member"));

    let unlimited = scene.with(|scene| scene.version = 27).plan().batches;
    assert!(unlimited.iter().all(|batch| batch.as_ref().is_some_and(|batch| !batch.is_additive)));
}

#[test]
fn a_node_that_was_refused_comes_last_and_is_in_no_batch() {
    let joining = [("refused", "192.0.2.99"), ("x", "192.0.2.11"), ("y", "192.0.2.12")];
    let scene =
        settled().with(|scene| scene.nodes.extend(joining.map(|(name, ip)| node(name, None, Some(ip)))));
    let calls = scene.does(&["add Node x", "add Node y", "add Node refused"]).calls;
    assert_eq!((calls.matches("192.0.2.99").count(), calls.matches("Batch").count()), (1, 2), "{calls}");
}

#[test]
fn the_monitor_never_asks_on_the_wrong_port_while_the_policy_changes() {
    let monitor =
        json!({"id": "m", "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1, "max_retries_down": 3});
    let monitored = settled().configured("create-monitor").with(|scene| scene.monitor = monitor);
    monitored.does(&[]);
    monitored.clone().annotated("health-monitor-delay", "9").does(&["update the monitor"]);
    monitored.with(local).does(&["remove the TCP monitor", "check Node a", "add a HTTP monitor"]);
    settled().with(local).annotated("enable-health-monitor", "false").does(&[]);
}

#[test]
fn udp_gets_no_tls_and_an_http_monitor_only_where_octavia_has_it() {
    let scene = fresh()
        .with(udp)
        .with(local)
        .configured("default-tls-container-ref = x")
        .annotated("proxy-protocol", "v1");
    let calls = scene.plan().calls;
    assert!(
        !calls.contains("TERMINATED") && !calls.contains("PROXY") && calls.contains("/healthz"),
        "{calls}"
    );
    assert!(scene.with(|scene| scene.version = 15).plan().calls.contains("UDP-CONNECT"));
}

#[test]
fn what_octavia_is_too_old_for_is_left_out_and_told_of() {
    let old = || fresh().with(|scene| scene.version = 4);
    let ranged = old().with(|scene| scene.service.spec.source_ranges = vec!["198.51.100.0/24".into()]);
    let ranged = ranged.annotated("kubemoor.dev/ignore-source-ranges", "true");
    for (scene, field) in [
        (ranged, "allowed_cidrs"),
        (old().annotated("availability-zone", "east"), "availability_zone"),
        (old().annotated("pool-tags", "a"), "tags"),
        (fresh().configured("lb-provider = ovn").annotated("timeout-tcp-inspect", "1"), "timeout"),
        (fresh().configured("lb-provider = ovn\nlb-method = ROUND_ROBIN"), "ROUND_ROBIN"),
        (fresh().configured("lb-provider = ovn\nflavor-id = f"), "flavor"),
    ] {
        let outcome = scene.does(&["create load balancer"]);
        assert!(
            !outcome.calls.contains(field) && outcome.said.starts_with("SettingUnsupported"),
            "{outcome:#?}"
        );
    }
    old().annotated("proxy-protocol", "v2").halts("2.22");
    old().with(|scene| scene.service.spec.ports[0].protocol = Protocol::Sctp).halts("2.23");
}

#[test]
fn source_ranges_of_the_wrong_family_do_not_open_the_balancer() {
    let closed = settled().with(|scene| scene.listener["allowed_cidrs"] = json!(["198.51.100.0/24"]));
    closed.does(&["update the listener of port 80/TCP: allowed_cidrs=[]"]);
    closed
        .with(|scene| scene.service.spec.source_ranges = vec!["2001:db8::/32".into()])
        .holds_back("IP family");
}

#[test]
fn a_port_with_no_node_port_has_no_members() {
    settled()
        .with(|scene| scene.service.spec.ports[0].node_port = None)
        .does(&["remove member"])
        .says("no node port");
}

#[test]
fn a_child_in_error_is_told_of_and_left() {
    let scene = settled()
        .with(|scene| (scene.pool["provisioning_status"], scene.members) = (json!("ERROR"), json!([])));
    scene.does(&[]).says("BalancerFailed: the pool of port 80/TCP");
}

#[test]
fn the_old_floating_ip_stays_until_one_from_another_network_works() {
    let with_free = |address: &str, suffix| {
        let free =
            json!({"id": "free", "floating_ip_address": address, "floating_network_id": network(suffix)});
        settled()
            .with(asking_for(address))
            .with(|scene| scene.floating_ips.as_array_mut().unwrap().push(free))
    };
    with_free("203.0.113.8", "e1")
        .does(&["detach floating IP 203.0.113.9", "attach floating IP 203.0.113.8"]);
    let other = with_free("198.18.0.8", "e2");
    other.does(&["attach floating IP 198.18.0.8"]);
    other
        .with(|scene| scene.floating_ips[0]["description"] = format!("{GO_DESCRIPTION} ({MARK})").into())
        .with(|scene| scene.floating_ips[1]["port_id"] = json!("vip"))
        .does(&["delete floating IP 203.0.113.9"]);
    assert!(
        !settled()
            .with(asking_for("203.0.113.8"))
            .does(&["allocate floating IP 203.0.113.8"])
            .calls
            .contains("port_id")
    );
}

#[test]
fn without_an_external_network_the_vip_is_published() {
    let bare = settled().with(|scene| scene.floating_ips = json!([]));
    let outcome = bare.clone().with(|scene| scene.external_networks = &[]).does(&[]);
    outcome.says("no external network");
    assert_eq!(outcome.ingress.unwrap(), ["192.0.2.200"]);
    bare.annotated("floating-subnet", "none-*").does(&[]).says("no subnet of the floating network fits");
}

#[test]
fn nothing_is_nested_where_a_refusal_would_leak_the_address_asked_for() {
    assert!(fresh().plan().calls.contains("listeners"));
    assert!(
        !fresh().configured("internal-lb").with(asking_for("192.0.2.7")).plan().calls.contains("listeners")
    );
    fresh().with(|scene| scene.nodes.clear()).halts("no subnet is configured");
}
