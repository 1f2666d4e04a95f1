//! What all simulators share: TLS, latency, faults, outages and counts.

use std::time::{Duration, Instant};

use kubemoor_sim::hetzner::Hetzner;
use kubemoor_sim::proxmox::{Cluster, Version};
use kubemoor_sim::{Calls, Fault, HetznerSim, Options, ProxmoxSim};
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::client::{Api, eventually, send};
use crate::{hetzner, proxmox};

#[tokio::test]
async fn tls_is_trusted_through_the_generated_ca_alone() {
    let sim = HetznerSim::start_with(Hetzner::default(), Options::tls()).await.unwrap();
    let other = HetznerSim::start_with(Hetzner::default(), Options::tls()).await.unwrap();
    assert!(sim.cloud().url().starts_with("https://"));
    assert_eq!(Api::trusting(sim.cloud().url(), sim.ca_pem()).get("/servers").await.status, 401);
    let refusal = Api::trusting(sim.cloud().url(), other.ca_pem()).try_get("/servers").await.unwrap_err();
    assert!(refusal.is_connect());
}

#[tokio::test]
async fn latency_and_delays_hold_answers_back() {
    let (sim, api) = hetzner::start(1).await;
    sim.set_latency(Duration::from_millis(60));
    sim.inject(Fault::delay(Duration::from_millis(90)));
    let began = Instant::now();
    assert_eq!(api.get("/servers").await.status, 200);
    assert!(began.elapsed() >= Duration::from_millis(150));
}

#[tokio::test]
async fn a_fault_hits_only_the_calls_that_it_selects() {
    let (sim, api) = hetzner::start(1).await;
    sim.inject(Fault::status(500).method("post"));
    sim.inject(Fault::status(503).path("/servers?page").after(1).times(2));
    let mut statuses = Vec::new();
    for path in ["/servers?page=1", "/networks", "/servers?page=1", "/servers?page=1", "/servers?page=1"] {
        statuses.push(api.get(path).await.status);
    }
    assert_eq!(statuses, [200, 200, 503, 503, 200]);
}

#[tokio::test]
async fn a_fault_lasts_until_cleared_and_may_be_one_endpoints() {
    let (sim, api) = hetzner::start(1).await;
    sim.cloud().inject(Fault::status(503));
    for _ in 0..3 {
        assert_eq!(api.get("/servers").await.json["error"]["code"], "unavailable");
    }
    assert_eq!(Api::new(sim.robot().url()).get("/server").await.status, 401);
    sim.clear_faults();
    assert_eq!(api.get("/servers").await.status, 200);
}

#[tokio::test]
async fn a_proxy_page_can_have_any_status() {
    let (sim, api) = hetzner::start(1).await;
    for status in [200, 404, 502] {
        sim.inject(Fault::html(status).times(1));
        let answer = api.get("/servers/1001").await;
        assert_eq!((answer.status, answer.header("content-type")), (status, Some("text/html")));
        assert!(answer.text.starts_with("<html>"));
    }
}

#[tokio::test]
async fn an_empty_list_has_no_further_pages_and_spares_single_objects() {
    let (sim, api) = hetzner::start(30).await;
    sim.inject(Fault::empty_list());
    let list = api.get("/servers").await.json;
    assert_eq!((&list["servers"], &list["meta"]["pagination"]["next_page"]), (&json!([]), &json!(null)));
    assert_eq!(api.get("/servers/1001").await.json["server"]["name"], "node-1");

    let (sim, api) = proxmox::start(Version::Pve9).await;
    sim.inject(Fault::empty_list());
    assert_eq!(api.get("/cluster/resources").await.json, json!({"data": []}));
}

#[tokio::test]
async fn a_partial_list_keeps_its_paging_and_on_proxmox_its_hosts() {
    let (sim, api) = hetzner::start(30).await;
    let fault = Fault::partial_list(2);
    sim.inject(fault.clone());
    let list = api.get("/servers").await.json;
    assert_eq!(
        (&list["servers"][1]["id"], &list["meta"]["pagination"]["next_page"]),
        (&json!(1003), &json!(2))
    );
    assert_eq!(fault.hits(), 1);

    let (sim, api) = proxmox::start(Version::Pve9).await;
    let mut expected = api.get("/cluster/resources").await.json["data"].as_array().unwrap().clone();
    assert!(expected.extract_if(.., |entry| entry.get("vmid").is_some()).count() > 0);
    sim.inject(Fault::partial_list(1));
    let ids =
        |entries: &[serde_json::Value]| entries.iter().map(|entry| entry["id"].clone()).collect::<Vec<_>>();
    assert_eq!(ids(api.get("/cluster/resources").await.json["data"].as_array().unwrap()), ids(&expected));
}

#[tokio::test]
async fn a_truncated_body_begins_as_a_success() {
    let (sim, api) = hetzner::start(1).await;
    sim.inject(Fault::truncated_body());
    let response = api.request(Method::GET, "/servers").send().await.unwrap();
    assert_eq!(response.status(), 200);
    assert!(!response.bytes().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_hanging_call_is_counted_and_never_answered() {
    let (sim, api) = hetzner::start(1).await;
    sim.inject(Fault::hang().times(1));
    let hanging = tokio::spawn(send(api.request(Method::GET, "/servers")));
    eventually("the call arrives", async || sim.calls().total == 1).await;
    assert_eq!(api.get("/servers").await.status, 200);
    assert!(!hanging.is_finished());
    sim.go_down().await.unwrap();
    assert!(hanging.await.unwrap().is_err());
}

#[tokio::test]
async fn a_lost_answer_was_handled_and_a_dropped_call_was_not() {
    let (sim, api) = hetzner::start(1).await;
    sim.edit(|hetzner| hetzner.project().rate_limit = crate::hetzner::slow_budget(10));
    for (fault, remaining) in [(Fault::dropped_connection(), 10), (Fault::lost_answer(), 9)] {
        sim.inject(fault.times(1));
        assert!(!api.try_get("/servers").await.unwrap_err().is_timeout());
        assert_eq!(sim.edit(|hetzner| hetzner.project().rate_limit.remaining()), remaining);
    }
}

#[tokio::test]
async fn an_outage_closes_connections_and_ends_with_the_same_port_and_state() {
    let (sim, api) = hetzner::start(1).await;
    let mut idle = TcpStream::connect(sim.cloud().address()).await.unwrap();
    sim.go_down().await.unwrap();
    assert!(matches!(idle.read(&mut [0]).await, Ok(0) | Err(_)));
    let refusal = TcpStream::connect(sim.cloud().address()).await.unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);

    sim.come_back().await.unwrap();
    assert_eq!(api.get("/servers").await.column("servers", "name"), json!(["node-1"]));
}

#[tokio::test]
async fn dropping_a_simulator_stops_it() {
    let (sim, api) = hetzner::start(1).await;
    assert_eq!(api.get("/servers").await.status, 200);
    drop(sim);
    eventually("calls fail", async || api.try_get("/servers").await.is_err()).await;
}

#[tokio::test]
async fn calls_are_counted_by_route_and_logins_are_not_writes() {
    let (sim, api) = proxmox::start(Version::Pve9).await;
    api.get("/nodes/pve-1/qemu/100/config").await;
    api.get("/nodes/pve-2/qemu/101/config?current=1").await;
    api.post("/access/ticket", &json!({})).await;
    api.post("/nodes/pve-1/qemu/100/status/reset", &json!({})).await;

    let calls = sim.calls();
    assert_eq!((calls.total, calls.logins, calls.writes), (4, 1, 1));
    assert_eq!(calls.to("GET /nodes/{node}/qemu/{vmid}/config"), 2);
    assert_eq!(calls.to("POST (unknown)"), 1);
    sim.reset_calls();
    assert_eq!(sim.calls(), Calls::default());
}

#[tokio::test]
async fn only_loopback_is_served() {
    let options = Options { listen: "192.0.2.1:0".parse().unwrap(), ..Options::default() };
    let refusal = ProxmoxSim::start_with(Cluster::new(Version::Pve9), options).await.err().unwrap();
    assert_eq!(refusal.kind(), std::io::ErrorKind::InvalidInput);
}
