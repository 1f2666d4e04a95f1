//! Changes that could cut off traffic, open it up, or cost an address.

use super::*;

const IGNORE_RANGES: &str = "kubemoor.dev/ignore-source-ranges";

fn guarded_by_group() -> Scene {
    let rule = json!({
        "id": "rule", "direction": "ingress", "ethertype": "IPv4", "protocol": "tcp",
        "port_range_min": 30080, "port_range_max": 30080, "remote_ip_prefix": "192.0.2.0/24",
    });
    settled().configured("manage-security-groups").with(|scene| {
        scene.groups = json!([{"id": "group", "name": "lb-sg-u-1-shop-web", "security_group_rules": [rule]}]);
        scene.ports[0]["security_groups"] = json!(["group"]);
        scene.ports[0]["port_security_enabled"] = json!(true);
        scene.members[0]["subnet_id"] = subnet("01").into();
    })
}

fn restricted(scene: &mut Scene) {
    scene.service.spec.source_ranges = vec!["198.51.100.0/24".into()];
}

#[test]
fn a_working_listener_stays_until_its_certificate_has_been_tried() {
    let outcome = settled().annotated("default-tls-container-ref", "x").does(&["try the certificate"]);
    assert!(outcome.calls.contains("65535") && outcome.calls.contains(r#""admin_state_up":false"#));
    settled()
        .annotated("default-tls-container-ref", "x")
        .joined()
        .does(&["try the certificate", "add Node b"]);
}

#[test]
fn a_spelling_that_was_false_to_the_go_controller_does_not_come_on() {
    for name in
        ["service.beta.kubernetes.io/openstack-internal-load-balancer", "proxy-protocol", "x-forwarded-for"]
    {
        settled().annotated(name, "True").holds_back("in lower case");
        assert_eq!(settled().annotated(name, "False").does(&[]).said, "");
    }
}

#[test]
fn no_floating_ip_comes_before_the_source_ranges_are_in_force() {
    let internal = settled().with(|scene| scene.floating_ips = json!([])).with(restricted);
    assert_eq!(internal.does(&["update the listener"]).ingress, Some(Vec::new()));
    internal.with(|scene| scene.listener["allowed_cidrs"] = json!(["198.51.100.0/24"])).does(&["allocate"]);
}

#[test]
fn on_ovn_a_node_that_cannot_be_guarded_is_named() {
    let open = guarded_by_group().with(restricted).with(|scene| {
        (scene.balancers[0]["provider"], scene.ports[0]["port_security_enabled"]) =
            (json!("ovn"), json!(false));
    });
    open.plan().says("cannot enforce source ranges on a, for lack of a port with port security");
    assert!(!open.clone().joined().plan().calls.contains("192.0.2.11"));
    assert!(open.joined().annotated(IGNORE_RANGES, "true").plan().calls.contains("192.0.2.11"));
}

#[test]
fn where_source_ranges_cannot_be_enforced_nothing_is_opened_and_nothing_closed() {
    let on_ovn = |scene: &mut Scene| {
        (scene.balancers[0]["provider"], scene.pool["lb_algorithm"]) = (json!("ovn"), json!("SOURCE_IP_PORT"))
    };
    for published in [settled().with(on_ovn), settled().with(|scene| scene.version = 11)] {
        let published = published.with(restricted);
        let second = ServicePort { port: 81, ..published.service.spec.ports[0].clone() };
        let wider = published.clone().with(|scene| scene.service.spec.ports.push(second));
        wider.clone().holds_back("no port is opened");
        wider.annotated(IGNORE_RANGES, "true").does(&["add a TCP listener on port 81"]);
        published.with(|scene| scene.floating_ips = json!([])).does(&[]);
    }
    let new = fresh().configured("lb-provider = ovn").with(restricted);
    new.halts("manage-security-groups");
    new.clone().configured("internal-lb").does(&["create load balancer"]).says("SettingUnsupported");
    let open = new.with(|scene| scene.service.spec.source_ranges.push("0.0.0.0/0".into()));
    assert_eq!(open.does(&["create load balancer"]).said, "");
}

#[test]
fn a_takeover_keeps_the_address_the_lack_of_a_monitor_and_the_affinity() {
    let differing = settled().with(|scene| {
        let spec = &mut scene.service.spec;
        (spec.health_check_node_port, spec.has_client_ip_affinity) = (Some(30099), true);
        spec.load_balancer_ip = Some("203.0.113.8".into());
    });
    assert_eq!(differing.clone().unrecorded().does(&[]).said.matches("SettingKept").count(), 3);
    let followed =
        ["update the pool", "check Node a", "add a HTTP monitor", "allocate floating IP 203.0.113.8"];
    differing.does(&followed);
    differing.unrecorded().annotated("kubemoor.dev/follow-spec", "true").does(&followed);
}

#[test]
fn with_several_external_networks_none_is_guessed() {
    let bare =
        settled().with(|scene| (scene.floating_ips, scene.external_networks) = (json!([]), &["e1", "e2"]));
    bare.does(&[]).says("several external networks");
    assert!(bare.annotated("floating-subnet", "dmz-*").does(&["allocate"]).calls.contains(&network("e2")));
}

#[test]
fn the_group_keeps_letting_members_be_reached_for_as_long_as_they_are_members() {
    guarded_by_group().does(&[]);
    guarded_by_group().annotated("member-subnet-id", &subnet("02")).does(&["allow 198.51.100.0/24"]);
    let leaving = guarded_by_group().annotated("node-selector", "none");
    leaving.does(&["remove member"]);
    leaving.with(|scene| scene.members = json!([])).does(&["stop allowing", "take security group"]);
}

#[test]
fn with_a_port_for_the_vip_members_go_on_the_nodes_subnet() {
    let elsewhere = settled().annotated("port-id", "90909090-0000-4000-8000-000000000009").with(|scene| {
        (scene.nodes, scene.members) = (vec![node("b", None, Some("198.51.100.7"))], json!([]));
    });
    assert!(elsewhere.does(&["add Node b"]).calls.contains(&subnet("02")));
}

#[test]
fn a_namesake_in_another_cluster_is_not_taken_for_the_service_before_a_renaming() {
    let theirs = "kube_service_other_shop_web";
    let left = settled().annotated("load-balancer-id", BALANCER).deleted().with(|scene| {
        (scene.balancers[0]["name"], scene.balancers[0]["tags"]) = (json!(theirs), json!([theirs, MARK]));
        (scene.listener["tags"], scene.floating_ips) = (json!([theirs]), json!([]));
    });
    left.does(&["delete load balancer"]);
    left.with(|scene| scene.members[0]["address"] = json!("192.0.2.77")).does(&[]);
}

#[test]
fn a_slip_in_the_id_of_a_working_balancer_makes_no_new_one() {
    let slip = settled().annotated("load-balancer-id", &BALANCER.replace("01", "09"));
    let guest = slip.with(|scene| scene.balancers[0]["name"] = json!("by-hand"));
    guest.annotated("load-balancer-address", "203.0.113.9").halts("does not exist");
}

#[test]
fn an_address_that_clients_know_is_attached_again_or_kept() {
    let loose = settled().annotated("load-balancer-address", "203.0.113.9").with(|scene| {
        scene.floating_ips[0]["port_id"] = Value::Null;
    });
    loose
        .clone()
        .with(|scene| scene.floating_ips[0]["description"] = json!("by hand"))
        .does(&["attach floating IP 203.0.113.9"]);
    let moved = loose.with(|scene| {
        scene.service.spec.load_balancer_ip = Some("203.0.113.10".into());
        let new = json!({"id": "new", "floating_ip_address": "203.0.113.10", "floating_network_id": network("e1"), "port_id": "vip"});
        scene.floating_ips.as_array_mut().unwrap().push(new);
    });
    moved.does(&["detach floating IP 203.0.113.9 and keep it"]);
}
