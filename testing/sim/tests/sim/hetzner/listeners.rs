//! Listeners, which the API calls services.

use kubemoor_sim::hetzner::{Certificate, Listener, LoadBalancer};
use serde_json::json;

use super::{ID, act, apply, error, invalid_field, shown, tcp, with_balancer};

#[tokio::test]
async fn what_is_left_out_gets_a_default() {
    let (_sim, api) = with_balancer(LoadBalancer::new("web")).await;
    apply(&api, "add_service", json!({"protocol": "http"})).await;
    apply(&api, "add_service", tcp(81)).await;
    let expected = json!([
        {
            "protocol": "http", "listen_port": 80, "destination_port": 80, "proxyprotocol": false,
            "http": {
                "certificates": [], "redirect_http": false, "sticky_sessions": false,
                "cookie_name": "HCLBSTICKY", "cookie_lifetime": 300, "timeout_idle": 50,
            },
            "health_check": {
                "protocol": "http", "port": 80, "interval": 15, "timeout": 10, "retries": 3,
                "http": {"domain": null, "path": "/", "response": "", "status_codes": ["2??", "3??"], "tls": false},
            },
        },
        {
            "protocol": "tcp", "listen_port": 81, "destination_port": 30_000, "proxyprotocol": false,
            "health_check": {"protocol": "tcp", "port": 30_000, "interval": 15, "timeout": 10, "retries": 3},
        },
    ]);
    assert_eq!(shown(&api).await["services"], expected);
}

#[tokio::test]
async fn an_update_keeps_what_it_leaves_out() {
    let listener = Listener::http(1).proxyprotocol().http_check(1, "/healthz");
    let (sim, api) = with_balancer(LoadBalancer::new("web").listener(80, listener.clone())).await;
    apply(&api, "update_service", json!({"listen_port": 80, "destination_port": 2})).await;
    let after = sim.edit(|hetzner| hetzner.project().load_balancers[&ID].listeners[&80].clone());
    assert_eq!(after, Listener { destination_port: 2, ..listener });
    apply(&api, "delete_service", json!({"listen_port": 80})).await;
    for action in ["update_service", "delete_service"] {
        assert_eq!(error(&act(&api, action, json!({"listen_port": 80})).await), (404, "not_found"));
    }
}

#[tokio::test]
async fn bad_options_name_their_field() {
    let (_sim, api) = with_balancer(LoadBalancer::new("web")).await;
    let check = |check| json!({"protocol": "http", "health_check": check});
    for (body, field) in [
        (json!({"protocol": "udp"}), "protocol"),
        (json!({"protocol": "tcp", "listen_port": 1}), "destination_port"),
        (json!({"protocol": "http", "listen_port": 65_536}), "listen_port"),
        (json!({"protocol": "https"}), "http.certificates"),
        (json!({"protocol": "https", "http": {"certificates": [9]}}), "http.certificates"),
        (json!({"protocol": "http", "http": {"redirect_http": true}}), "http.redirect_http"),
        (json!({"protocol": "http", "http": {"timeout_idle": 301}}), "http.timeout_idle"),
        (check(json!({"protocol": "https"})), "health_check.protocol"),
        (check(json!({"retries": 0})), "health_check.retries"),
        (check(json!({"interval": 5})), "health_check.timeout"),
        (check(json!({"http": {"path": "/a b"}})), "health_check.http.path"),
        (check(json!({"http": {"status_codes": ["ok"]}})), "health_check.http.status_codes"),
    ] {
        assert_eq!(invalid_field(&act(&api, "add_service", body).await), field);
    }
}

#[tokio::test]
async fn a_port_is_used_once_and_a_redirect_takes_port_80() {
    let (sim, api) = with_balancer(LoadBalancer::new("web").listener(443, Listener::https(1, &[8]))).await;
    sim.edit(|hetzner| hetzner.project().certificates.insert(8, Certificate::uploaded("a", &["a.example"])));
    apply(&api, "update_service", json!({"listen_port": 443, "http": {"redirect_http": true}})).await;
    for port in [443, 80] {
        assert_eq!(error(&act(&api, "add_service", tcp(port)).await), (412, "source_port_already_used"));
    }
    apply(&api, "update_service", json!({"listen_port": 443, "protocol": "tcp"})).await;
    apply(&api, "add_service", tcp(80)).await;
}

#[tokio::test]
async fn the_type_limits_listeners_and_certificates() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    for port in 1..=5 {
        apply(&api, "add_service", tcp(port)).await;
    }
    assert_eq!(error(&act(&api, "add_service", tcp(6)).await), (403, "resource_limit_exceeded"));
    let add = |n| {
        sim.edit(|hetzner| hetzner.project().add_certificate(Certificate::uploaded(&format!("{n}"), &[])))
    };
    let certificates: Vec<_> = (0..11).map(add).collect();
    let body = json!({"listen_port": 1, "protocol": "https", "http": {"certificates": certificates}});
    assert_eq!(error(&act(&api, "update_service", body).await), (403, "resource_limit_exceeded"));
}
