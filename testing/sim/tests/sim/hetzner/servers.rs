//! Servers, and what all calls share: tokens, lists and the budget.

use std::time::Duration;

use kubemoor_sim::hetzner::{NETWORK_ID, Network, Project, RateLimit, Server, TOKEN};
use serde_json::json;

use super::{error, slow_budget, start};
use crate::client::eventually;

#[tokio::test]
async fn another_projects_server_and_a_wrong_path_are_both_not_found() {
    let (sim, api) = start(1).await;
    sim.edit(|hetzner| hetzner.projects.insert("other".into(), Project::new("other-token")));
    let other = api.with("authorization", "Bearer other-token");
    assert_eq!(other.get("/servers").await.json["servers"], json!([]));
    assert_eq!(error(&other.get("/servers/1001").await), (404, "not_found"));
    assert_eq!(error(&api.get("/v1/servers/1001").await), (404, "not_found"));
    assert_eq!(
        error(&api.with("authorization", "Bearer wrong").get("/servers").await),
        (401, "unauthorized")
    );
    assert_eq!(TOKEN.len(), 64);
}

#[tokio::test]
async fn pages_hold_25_servers_and_at_most_50() {
    let (_sim, api) = start(60).await;
    assert_eq!(api.get("/servers").await.json["servers"].as_array().unwrap().len(), 25);
    assert_eq!(api.get("/servers?per_page=500").await.json["meta"]["pagination"]["next_page"], 2);
    let last = api.get("/servers?per_page=500&page=2").await;
    assert_eq!(last.column("servers", "id"), json!((1051..=1060).collect::<Vec<_>>()));
    assert_eq!(
        last.json["meta"]["pagination"],
        json!({"page": 2, "per_page": 50, "previous_page": 1, "next_page": null, "last_page": 2, "total_entries": 60})
    );
    assert_eq!(api.get(&format!("/servers?page={}", usize::MAX)).await.json["servers"], json!([]));
}

#[tokio::test]
async fn lists_filter_and_sort() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| {
        hetzner.project().servers = [
            (1, Server::new("b").label("role", "worker").label("gpu", "")),
            (2, Server::new("a").label("role", "control").status("off")),
            (3, Server::new("ab").status("migrating")),
        ]
        .into();
    });
    for (query, ids) in [
        ("name=a", json!([2])),
        ("status=off&status=migrating", json!([2, 3])),
        ("sort=name", json!([2, 3, 1])),
        ("sort=id:desc&sort=name", json!([3, 2, 1])),
        ("label_selector=role==worker", json!([1])),
        ("label_selector=role!=worker", json!([2, 3])),
        ("label_selector=role,!gpu", json!([2])),
        ("label_selector=role in (worker, control),gpu", json!([1])),
        ("label_selector=role notin (worker,control)", json!([3])),
    ] {
        assert_eq!(api.get(&format!("/servers?{query}")).await.column("servers", "id"), ids, "{query}");
    }
    for (field, value) in [("sort", "size"), ("status", "on"), ("page", "0"), ("label_selector", "a in (b")] {
        let answer = api.get(&format!("/servers?{field}={value}")).await;
        assert_eq!(error(&answer), (422, "invalid_input"));
        assert_eq!(answer.json["error"]["details"]["fields"][0]["name"], field);
    }
}

#[tokio::test]
async fn a_server_has_a_location_no_datacenter_and_perhaps_no_public_address() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| {
        hetzner.project().servers.insert(7, Server::new("a").at("ash").private_ip(NETWORK_ID, "198.19.0.7"));
        hetzner.project().place(7, "spread");
    });
    let server = &api.get("/servers/7").await.json["server"];
    assert_eq!((&server["location"]["network_zone"], server.get("datacenter")), (&json!("us-east"), None));
    assert_eq!([server["public_net"].get("ipv4"), server["public_net"].get("ipv6")], [Some(&json!(null)); 2]);
    assert_eq!(server["private_net"][0]["ip"], "198.19.0.7");
    assert_eq!(server["placement_group"]["servers"], json!([7]));
}

#[tokio::test]
async fn networks_are_found_by_name_or_id() {
    let (sim, api) = start(2).await;
    sim.edit(|hetzner| hetzner.project().networks.insert(5, Network::new("storage", "192.0.2.0/24")));
    assert_eq!(api.get("/networks?name=storage").await.column("networks", "id"), json!([5]));
    assert_eq!(
        api.get(&format!("/networks/{NETWORK_ID}")).await.json["network"]["servers"],
        json!([1001, 1002])
    );
    assert_eq!(error(&api.get("/networks/storage").await), (404, "not_found"));
}

#[tokio::test]
async fn a_projects_tokens_share_a_budget_whose_reset_is_when_it_is_full() {
    let (sim, api) = start(1).await;
    sim.edit(|hetzner| {
        let project = hetzner.project();
        project.tokens.insert("second".into());
        project.rate_limit = slow_budget(10);
        project.rate_limit.set_remaining(1);
    });
    assert_eq!(api.with("authorization", "Bearer second").get("/servers").await.status, 200);

    let refused = api.get("/servers").await;
    assert_eq!(error(&refused), (429, "rate_limit_exceeded"));
    assert_eq!(
        [refused.header("ratelimit-limit"), refused.header("ratelimit-remaining")],
        [Some("10"), Some("0")]
    );
    let reset: i64 = refused.header("ratelimit-reset").unwrap().parse().unwrap();
    assert!((9900..=10_000).contains(&(reset - jiff::Timestamp::now().as_second())));
}

#[tokio::test]
async fn the_budget_refills_up_to_its_limit() {
    let (sim, api) = start(1).await;
    sim.edit(|hetzner| {
        hetzner.project().rate_limit = RateLimit::new(3, Duration::from_millis(20));
        hetzner.project().rate_limit.set_remaining(0);
    });
    eventually("the budget is full", async || {
        sim.edit(|hetzner| hetzner.project().rate_limit.remaining()) == 3
    })
    .await;
    assert_eq!(api.get("/servers").await.status, 200);
}
