//! What is taken, what is deleted, and what is left.

use kubemoor_core::cluster::Taint;
use kubemoor_core::keys;

use super::*;

fn twin(scene: &mut Scene) {
    let mut twin = scene.balancers[0].clone();
    (twin["id"], twin["vip_port_id"]) = (json!("twin"), json!("twin-vip"));
    scene.balancers.as_array_mut().unwrap().push(twin);
}

#[test]
fn an_address_that_a_node_has_on_another_network_does_not_make_a_balancer_ours() {
    let theirs = settled().unmarked().with(|scene| {
        let joining =
            Node { taints: vec![Taint::no_schedule(keys::UNINITIALIZED_TAINT)], ..scene.nodes[0].clone() };
        scene.nodes[0] = joining;
        scene.members[0]["subnet_id"] = subnet("03").into();
        scene.ports = json!([scene.ports[0], port("theirs", OTHER_SERVER, "192.0.2.10", "03")]);
    });
    theirs.halts("BalancerTaken");
    // The balancer is also another cluster's if that member's server is gone and a second member's is alive.
    let with_dead_member = theirs.clone().with(|scene| {
        let mut live = scene.members[0].clone();
        live["address"] = json!("192.0.2.77");
        scene.members = json!([scene.members[0], live]);
        scene.ports[1] = port("theirs", OTHER_SERVER, "192.0.2.77", "03");
    });
    with_dead_member.halts("BalancerTaken");
    theirs.deleted().does(&[]).says("BalancerLeftBehind");
}

#[test]
fn a_balancer_is_not_judged_while_a_node_could_turn_out_to_be_its_member() {
    let undecided = settled().unmarked().with(|scene| scene.nodes = vec![node("a", None, None)]);
    for scene in [undecided.clone(), undecided.deleted()] {
        assert!(scene.does(&[]).awaits.unwrap().contains("Node a"));
    }
}

#[test]
fn of_two_with_the_name_the_one_in_use_is_taken_and_a_tie_is_a_finding() {
    settled().unmarked().with(twin).does(&[&format!("tag load balancer {NAME:?} ({BALANCER})")]);
    settled().unmarked().with(twin).with(|scene| scene.members = json!([])).halts("several load balancers");
    settled().with(twin).does(&[&format!("delete load balancer {NAME:?} (twin)")]);
}

#[test]
fn a_service_that_moves_keeps_its_old_balancer_until_it_is_deleted() {
    let moved = settled()
        .with(twin)
        .annotated("load-balancer-id", BALANCER)
        .with(|scene| scene.balancers[0]["name"] = json!("by-hand"));
    moved.does(&[]).says("is no longer in use");
    let left =
        moved.with(|scene| (scene.balancers[0]["tags"], scene.listener["tags"]) = (json!([]), json!([])));
    left.deleted().does(&[&format!("delete load balancer {NAME:?} (twin)")]);
}

#[test]
fn a_balancer_under_the_oldest_name_is_served_but_left_behind() {
    let legacy = settled().with(|scene| {
        (scene.balancers[0]["name"], scene.balancers[0]["tags"]) = (json!("au1"), json!([]));
        scene.listener["tags"] = json!([]);
    });
    legacy.does(&["tag load balancer", "update the listener"]);
    legacy.deleted().does(&["remove TCP pool", "remove the TCP listener"]);
}

#[test]
fn a_guest_does_not_delete_the_balancer_of_a_live_owner_that_lost_its_tag() {
    let guest = settled().annotated("load-balancer-id", BALANCER).deleted().with(|scene| {
        scene.balancers[0]["name"] = json!("kube_service_kubernetes_shop_owner");
        scene.floating_ips[0]["description"] = GO_DESCRIPTION.replace("web", "owner").into();
    });
    guest.does(&["delete floating IP", "delete load balancer"]);
    let owner = Service { name: "owner".into(), ..settled().service };
    guest.with(|scene| scene.other_services.push(owner)).does(&[
        "remove TCP pool",
        "remove the TCP listener",
        "take the Service's tag",
    ]);
}

#[test]
fn sharing_never_exposes_an_internal_service_nor_cuts_off_a_guest() {
    let shared = settled()
        .configured("internal-lb")
        .with(|scene| scene.balancers[0]["tags"] = json!([NAME, MARK, "kube_service_k_shop_other"]));
    shared.clone().holds_back("cannot become internal");
    shared
        .with(|scene| scene.balancers[0]["name"] = json!("kube_service_k_shop_other"))
        .annotated("load-balancer-id", BALANCER)
        .holds_back("cannot be a guest");
}

#[test]
fn an_owner_that_leaves_a_shared_balancer_can_have_its_address_kept() {
    let shared = settled()
        .deleted()
        .with(|scene| scene.balancers[0]["tags"] = json!([NAME, MARK, "kube_service_k_shop_other"]));
    let outcome = shared.annotated("keep-floatingip", "true").does(&[
        "describe floating IP",
        "remove",
        "remove",
        "take the Service's tag",
    ]);
    assert!(!outcome.calls.contains("port_id") && outcome.calls.contains(MARK), "{outcome:#?}");
}

#[test]
fn only_a_floating_ip_that_was_made_for_the_service_is_deleted() {
    let ours = format!("{GO_DESCRIPTION} ({MARK})");
    let (theirs, reused) = (ours.replace("ours", "theirs"), GO_DESCRIPTION.replace("web", "earlier"));
    // Columns: description, port, whether the Service had published the address, and whether it is deleted.
    for (description, port, was_published, is_deleted) in [
        (&*ours, None, false, true),
        (&*ours, Some("elsewhere"), true, false),
        (GO_DESCRIPTION, None, true, true),
        (GO_DESCRIPTION, None, false, false),
        (&*theirs, None, true, false),
        (&*theirs, Some("vip"), true, false),
        (&*reused, Some("vip"), true, false),
        ("", Some("vip"), true, false),
    ] {
        let scene = settled()
            .deleted()
            .annotated("load-balancer-address", if was_published { "203.0.113.9" } else { "" });
        let outcome = scene
            .with(|scene| {
                (scene.floating_ips[0]["description"], scene.floating_ips[0]["port_id"]) =
                    (json!(description), json!(port))
            })
            .plan();
        assert_eq!(outcome.calls.contains("FloatingIp"), is_deleted, "{description} {port:?}");
    }
}

#[test]
fn a_broken_balancer_is_replaced_only_if_it_never_served_and_not_at_once() {
    let broken = settled().with(|scene| {
        (scene.balancers[0]["provisioning_status"], scene.floating_ips) = (json!("ERROR"), json!([]))
    });
    broken.halts("tries again");
    let aged = broken.with(|scene| scene.balancers[0]["created_at"] = json!("2025-01-01T00:00:00"));
    aged.does(&["delete load balancer"]);
    aged.clone().unmarked().halts("fail it over");
    aged.annotated("load-balancer-address", "192.0.2.200").halts("fail it over");
}
