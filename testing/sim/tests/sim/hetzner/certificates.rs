//! Certificates.

use kubemoor_sim::hetzner::{Certificate, Listener, LoadBalancer};
use serde_json::json;

use super::{ID, apply, delete, error, invalid_field, poll, put, start, with_balancer};

#[tokio::test]
async fn an_upload_is_read_and_needs_its_own_key() {
    let (_sim, api) = start(0).await;
    let sign = || rcgen::generate_simple_self_signed(["a.example".into(), "*.b.example".into()]).unwrap();
    let (own, other) = (sign(), sign());
    let upload = async |pem: &str, key: &rcgen::KeyPair| {
        api.post(
            "/certificates",
            &json!({"name": "a", "certificate": pem, "private_key": key.serialize_pem()}),
        )
        .await
    };
    let broken = "-----BEGIN CERTIFICATE-----\nMIT/////\n-----END CERTIFICATE-----\n";
    assert_eq!(invalid_field(&upload(broken, &own.signing_key).await), "certificate");
    assert_eq!(invalid_field(&upload(&own.cert.pem(), &other.signing_key).await), "private_key");

    let answer = upload(&own.cert.pem(), &own.signing_key).await.json;
    assert_eq!(answer["certificate"]["domain_names"], json!(["a.example", "*.b.example"]));
    assert_eq!(answer["certificate"]["not_valid_before"], "1975-01-01T00:00:00Z");
    assert_eq!([&answer["action"], &answer["certificate"]["status"]], [&json!(null); 2]);
    assert_eq!(error(&upload(&other.cert.pem(), &other.signing_key).await), (409, "uniqueness_error"));
}

#[tokio::test]
async fn issuance_fails_outside_the_projects_zones_and_can_be_retried() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| hetzner.project().dns_zones.insert("ample.com".into()));
    let order = json!({"name": "a", "type": "managed", "domain_names": ["*.example.com"]});
    let created = api.post("/certificates", &order).await;
    assert_eq!(created.json["certificate"]["status"]["issuance"], "pending");
    assert_eq!(poll(&api, &created).await["error"]["code"], "dns_zone_not_found");
    let path = format!("/certificates/{}", created.json["certificate"]["id"]);
    let status = async || api.get(&path).await.json["certificate"]["status"].take();
    assert_eq!(
        [&status().await["issuance"], &status().await["error"]["code"]],
        ["failed", "dns_zone_not_found"]
    );
    assert_eq!(error(&api.post("/certificates", &order).await), (409, "uniqueness_error"));

    sim.edit(|hetzner| hetzner.project().dns_zones.insert("example.com".into()));
    let retry = async || api.post(&format!("{path}/actions/retry"), &json!({})).await;
    assert_eq!(retry().await.status, 201);
    assert_eq!(status().await, json!({"issuance": "completed", "renewal": "scheduled", "error": null}));
    assert_eq!(error(&retry().await), (422, "unsupported_error"));
}

#[tokio::test]
async fn a_certificate_in_use_can_be_renamed_but_not_deleted() {
    let (sim, api) = with_balancer(LoadBalancer::new("web").listener(443, Listener::https(1, &[8]))).await;
    let certificates = [(8, Certificate::managed("a", &["a.example"])), (9, Certificate::uploaded("b", &[]))];
    sim.edit(|hetzner| hetzner.project().certificates = certificates.into());
    let used_by = api.get("/certificates?type=managed").await.column("certificates", "used_by");
    assert_eq!(used_by, json!([[{"id": ID, "type": "load_balancer"}]]));
    assert_eq!(error(&put(&api, "/certificates/8", json!({"name": "b"})).await), (409, "uniqueness_error"));
    assert_eq!(put(&api, "/certificates/8", json!({"name": "c"})).await.json["certificate"]["name"], "c");
    assert_eq!(error(&delete(&api, "/certificates/8").await), (422, "service_error"));
    apply(&api, "delete_service", json!({"listen_port": 443})).await;
    assert_eq!(delete(&api, "/certificates/8").await.status, 204);
}
