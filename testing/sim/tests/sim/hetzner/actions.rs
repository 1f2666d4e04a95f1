//! Actions: their time, their locks and their failures.

use std::time::Duration;

use kubemoor_sim::hetzner::{LoadBalancer, NETWORK_ID};
use serde_json::json;

use super::{
    BALANCER, ID, act, apply, create, delete, error, poll, put, shown, slow_budget, start, tcp, with_balancer,
};
use crate::client::eventually;

#[tokio::test]
async fn an_action_is_answered_as_running_and_over_before_anyone_looks() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    let write = apply(&api, "change_algorithm", json!({"type": "least_connections"})).await;
    assert_eq!(write.json["action"]["status"], "running");
    let algorithm = sim.read(|hetzner| hetzner.projects["demo"].load_balancers[&ID].algorithm.clone());
    assert_eq!(algorithm, "least_connections");
    let list = api.get(&format!("/actions?id={}&id=1", write.json["action"]["id"])).await;
    assert_eq!(list.column("actions", "status"), json!(["success"]));
}

#[tokio::test]
async fn a_running_action_holds_its_resources_and_shows_no_effect() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| hetzner.project().actions.duration = Duration::MAX);
    let write = apply(&api, "attach_to_network", json!({"network": NETWORK_ID})).await;
    let route = json!({"destination": "10.244.0.0/24", "gateway": "198.19.0.2"});
    let add_route = async || api.post(&format!("/networks/{NETWORK_ID}/actions/add_route"), &route).await;
    for answer in [
        act(&api, "add_service", tcp(80)).await,
        put(&api, BALANCER, json!({})).await,
        delete(&api, BALANCER).await,
    ] {
        assert_eq!(error(&answer), (423, "locked"));
    }
    assert_eq!(error(&add_route().await), (409, "conflict"));
    assert_eq!(poll(&api, &write).await["status"], "running");
    assert_eq!(shown(&api).await["private_net"], json!([]));

    sim.edit(|hetzner| hetzner.project().finish_actions());
    assert_eq!(shown(&api).await["private_net"][0]["network"], NETWORK_ID);
    assert_eq!(add_route().await.status, 201);
    assert_eq!(error(&add_route().await), (409, "conflict"));
}

#[tokio::test]
async fn an_action_ends_when_its_time_is_up() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| hetzner.project().actions.duration = Duration::from_millis(20));
    let write = apply(&api, "add_service", tcp(80)).await;
    eventually("the action has ended", async || poll(&api, &write).await["status"] == "success").await;
}

#[tokio::test]
async fn balancers_made_at_once_get_different_private_addresses() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| hetzner.project().actions.duration = Duration::MAX);
    for name in ["a", "b"] {
        create(&api, name, json!({"network": NETWORK_ID})).await;
    }
    sim.edit(|hetzner| hetzner.project().finish_actions());
    let nets = api.get("/load_balancers").await.column("load_balancers", "private_net");
    assert_eq!([&nets[0][0]["ip"], &nets[1][0]["ip"]], ["198.19.0.2", "198.19.0.3"]);
}

#[tokio::test]
async fn a_planned_failure_hits_one_matching_action_which_has_no_effect() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.project().actions.fail_next("create_load_balancer", "action_failed");
        hetzner.project().actions.fail_next("add_service", "server_error");
    });
    assert_eq!(poll(&api, &apply(&api, "add_service", tcp(80)).await).await["error"]["code"], "server_error");
    assert_eq!(poll(&api, &apply(&api, "add_service", tcp(80)).await).await["status"], "success");
    assert_eq!(poll(&api, &create(&api, "new", json!({})).await).await["status"], "error");
    assert_eq!(api.get("/load_balancers").await.column("load_balancers", "name"), json!(["web"]));
    let commands = sim.edit(|hetzner| hetzner.project().actions.commands());
    assert_eq!(commands, ["add_service", "add_service", "create_load_balancer"]);
}

#[tokio::test]
async fn actions_have_their_own_budget_no_full_list_and_a_plain_404() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| hetzner.project().rate_limit = slow_budget(0));
    let unknown = api.get("/actions/1").await;
    assert_eq!((unknown.status, &unknown.json), (404, &json!(null)));
    assert_eq!(unknown.header("ratelimit-limit"), Some("7200"));
    assert_eq!(error(&api.get("/actions").await), (410, "deprecated_api_endpoint"));
    assert_eq!(api.get("/locations").await.status, 429);
}
