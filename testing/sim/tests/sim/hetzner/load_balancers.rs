//! A load balancer's life and settings.

use jiff::{SignedDuration, Timestamp};
use kubemoor_sim::hetzner::{Listener, LoadBalancer, NETWORK_ID, Project, Target};
use reqwest::Method;
use serde_json::json;

use super::{
    BALANCER, ID, act, apply, create, delete, error, invalid_field, poll, put, server, shown, start, tcp,
    with_balancer,
};
use crate::client::send;

#[tokio::test]
async fn one_request_makes_a_whole_balancer_but_its_answer_is_bare() {
    let (_sim, api) = start(1).await;
    let members = json!({
        "location": null, "network_zone": "eu-central", "network": NETWORK_ID, "labels": {"a.example/b": "c"},
        "algorithm": {"type": "least_connections"}, "public_interface": false, "load_balancer_type": 2,
        "services": [tcp(80)], "targets": [server(1001, true)],
    });
    let created = create(&api, "web", members).await;
    let bare = &created.json["load_balancer"];
    assert_eq!((created.status, &bare["public_net"]["ipv4"]["ip"]), (201, &json!(null)));
    assert_eq!([&bare["services"], &bare["targets"], &bare["private_net"]], [&json!([]); 3]);
    assert_eq!(poll(&api, &created).await["status"], "success");

    let whole = &api.get("/load_balancers?label_selector=a.example/b=c").await.json["load_balancers"][0];
    assert_eq!(whole["private_net"], json!([{"network": NETWORK_ID, "ip": "198.19.0.3"}]));
    assert_eq!(whole["targets"][0]["health_status"], json!([{"listen_port": 80, "status": "healthy"}]));
    assert_eq!(
        [&whole["load_balancer_type"]["name"], &whole["algorithm"]["type"]],
        ["lb21", "least_connections"]
    );
    assert_eq!(whole["public_net"]["enabled"], false);
}

#[tokio::test]
async fn a_bad_request_names_its_field_and_makes_nothing() {
    let (sim, api) = start(1).await;
    for (members, field) in [
        (json!({"name": ""}), "name"),
        (json!({"load_balancer_type": "lb99"}), "load_balancer_type"),
        (json!({"location": null}), "location"),
        (json!({"location": "moon"}), "location"),
        (json!({"network_zone": "eu-central"}), "location"),
        (json!({"labels": {"a": "b/c"}}), "labels"),
        (json!({"labels": {"hetzner.cloud/a": ""}}), "labels"),
        (json!({"algorithm": {"type": "ROUND_ROBIN"}}), "algorithm.type"),
        (json!({"services": [tcp(80), tcp(0)]}), "services[1].listen_port"),
        (json!({"targets": [server(9, false)]}), "targets[0].server"),
        (json!({"targets": [7]}), "targets[0]"),
    ] {
        assert_eq!(invalid_field(&create(&api, "web", members).await), field);
    }
    let broken = send(api.request(Method::POST, "/load_balancers").body("{")).await.unwrap();
    assert_eq!(error(&broken), (400, "json_error"));
    assert!(sim.edit(|hetzner| hetzner.project().load_balancers.is_empty()));
}

#[tokio::test]
async fn names_are_unique_and_the_quota_spans_projects() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.load_balancer_quota = 3;
        let other = hetzner.projects.entry("other".into()).or_insert(Project::new("other"));
        other.add_load_balancer(LoadBalancer::new("mail"));
    });
    assert_eq!(error(&create(&api, "web", json!({})).await), (409, "uniqueness_error"));
    assert_eq!(create(&api, "mail", json!({})).await.status, 201);
    assert_eq!(error(&put(&api, BALANCER, json!({"name": "mail"})).await), (409, "uniqueness_error"));
    assert_eq!(error(&create(&api, "third", json!({})).await), (403, "resource_limit_exceeded"));
}

#[tokio::test]
async fn put_replaces_all_labels_and_starts_no_action() {
    let (_sim, api) =
        with_balancer(LoadBalancer::of_go_controller("01234567-89ab-cdef-0123-456789abcdef")).await;
    let answer = put(&api, BALANCER, json!({"labels": {"a": "b"}})).await.json;
    assert_eq!(answer["load_balancer"]["name"], "a0123456789abcdef0123456789abcde");
    assert_eq!((&answer["load_balancer"]["labels"], answer.get("action")), (&json!({"a": "b"}), None));
}

#[tokio::test]
async fn deleting_heeds_protection_answers_in_two_ways_and_loses_the_address() {
    let (sim, api) = with_balancer(LoadBalancer::new("web").protected()).await;
    let old = shown(&api).await["public_net"].take();
    assert_eq!(error(&delete(&api, BALANCER).await), (423, "protected"));
    apply(&api, "change_protection", json!({"delete": false})).await;
    assert_eq!(delete(&api, BALANCER).await.json["action"]["status"], "running");
    assert_eq!(error(&delete(&api, BALANCER).await), (404, "not_found"));

    let path =
        format!("/load_balancers/{}", create(&api, "web", json!({})).await.json["load_balancer"]["id"]);
    let new = api.get(&path).await.json["load_balancer"]["public_net"].take();
    assert!(new["ipv4"]["ip"] != old["ipv4"]["ip"] && new["ipv6"]["ip"] != old["ipv6"]["ip"]);
    sim.edit(|hetzner| hetzner.delete_returns_action = false);
    assert_eq!(delete(&api, &path).await.status, 204);
    assert_eq!(api.get(&path).await.status, 404);
}

#[tokio::test]
async fn a_type_must_be_large_enough_and_not_withdrawn() {
    let large = LoadBalancer::new("web").of_type("lb21");
    let (sim, api) = with_balancer((1..=6).fold(large, |it, port| it.listener(port, Listener::tcp(1)))).await;
    let end_lb31_in = |hours| {
        let end = Timestamp::now() + SignedDuration::from_hours(hours);
        sim.edit(|hetzner| hetzner.load_balancer_types.get_mut("lb31").unwrap().deprecate(end));
    };
    end_lb31_in(-1);
    for name in ["lb11", "lb31"] {
        let answer = act(&api, "change_type", json!({"load_balancer_type": name})).await;
        assert_eq!(error(&answer), (422, "invalid_load_balancer_type"));
    }
    end_lb31_in(1);
    apply(&api, "change_type", json!({"load_balancer_type": "3"})).await;
    assert!(shown(&api).await["load_balancer_type"]["deprecation"]["unavailable_after"].is_string());
    assert_eq!(
        api.get("/load_balancer_types?name=lb31").await.column("load_balancer_types", "id"),
        json!([3])
    );
}

#[tokio::test]
async fn the_public_interface_goes_off_only_when_nothing_needs_it() {
    let (_sim, api) = with_balancer(LoadBalancer::new("web").target(Target::server(1001))).await;
    let disable = async || act(&api, "disable_public_interface", json!({})).await;
    assert_eq!(error(&disable().await), (422, "load_balancer_not_attached_to_network"));
    apply(&api, "attach_to_network", json!({"network": NETWORK_ID})).await;
    assert_eq!(error(&disable().await), (422, "targets_without_use_private_ip"));
    apply(&api, "remove_target", server(1001, false)).await;
    assert_eq!(disable().await.status, 201);
    assert!(shown(&api).await["public_net"]["ipv4"]["ip"].is_string());
    let public = act(&api, "add_target", server(1001, false)).await;
    assert_eq!(error(&public), (422, "load_balancer_public_interface_disabled"));
    apply(&api, "enable_public_interface", json!({})).await;
    apply(&api, "add_target", server(1001, false)).await;
}

#[tokio::test]
async fn a_ptr_is_set_for_an_own_address_and_reset_by_null() {
    let (_sim, api) = with_balancer(LoadBalancer::new("web")).await;
    let before = shown(&api).await["public_net"]["ipv6"].take();
    apply(&api, "change_dns_ptr", json!({"ip": before["ip"], "dns_ptr": "a.example"})).await;
    assert_eq!(shown(&api).await["public_net"]["ipv6"]["dns_ptr"], "a.example");
    apply(&api, "change_dns_ptr", json!({"ip": before["ip"], "dns_ptr": null})).await;
    assert_eq!(shown(&api).await["public_net"]["ipv6"], before);
    let foreign = act(&api, "change_dns_ptr", json!({"ip": "198.18.0.2", "dns_ptr": "a.example"})).await;
    assert_eq!(invalid_field(&foreign), "ip");
}

#[tokio::test]
async fn writes_are_refused_for_reasons_outside_the_request() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.sold_out_locations.insert("fsn1".into());
        hetzner.project().read_only_tokens.insert("reader".into());
        hetzner.project().load_balancers.get_mut(&ID).unwrap().locked_by_support = true;
    });
    let reader = api.with("authorization", "Bearer reader");
    assert_eq!(reader.get(BALANCER).await.status, 200);
    assert_eq!(error(&delete(&reader, BALANCER).await), (401, "token_readonly"));
    assert_eq!(error(&delete(&api, BALANCER).await), (423, "resource_locked"));
    assert_eq!(error(&delete(&api, "/load_balancers").await), (405, "method_not_allowed"));
    assert_eq!(error(&create(&api, "new", json!({})).await), (412, "resource_unavailable"));
    sim.edit(|hetzner| hetzner.in_maintenance = true);
    assert_eq!(error(&delete(&api, BALANCER).await), (403, "maintenance"));
}
