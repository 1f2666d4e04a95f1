use anyhow::Result;
use kubemoor_testbed::OpenStack;
use serde_json::{Value, json};

use crate::TIMEOUT;

/// The ID of the project that a login reaches.
async fn log_in(cloud: &OpenStack, auth: Value) -> Result<Value> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    let request = http.post(format!("{}/auth/tokens", cloud.auth_url())).json(&json!({"auth": auth}));
    let mut answer: Value = request.send().await?.error_for_status()?.json().await?;
    Ok(answer["token"]["project"]["id"].take())
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn nova_boots_stops_starts_and_deletes_a_server() {
    let cloud = OpenStack::shared().await.unwrap();
    let project = cloud.demo();
    let server = project.server("worker").metadata("role", "node").tag("blue").create().await.unwrap();
    let show = async || project.show_server(&server.id).await.unwrap();

    let shown = show().await.unwrap();
    assert_eq!(shown["status"], "ACTIVE");
    assert_eq!((&shown["metadata"], &shown["tags"]), (&json!({"role": "node"}), &json!(["blue"])));
    assert!(server.address.to_string().starts_with("192.0.2."));
    assert!(project.add_floating_ip(&server).await.unwrap().to_string().starts_with("203.0.113."));

    project.stop_server(&server).await.unwrap();
    assert_eq!(show().await.unwrap()["status"], "SHUTOFF");
    project.start_server(&server).await.unwrap();
    assert_eq!(show().await.unwrap()["status"], "ACTIVE");
    project.delete_server(&server).await.unwrap();
    assert_eq!(show().await, None);
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_second_project_keeps_its_servers_to_itself() {
    let cloud = OpenStack::shared().await.unwrap();
    let other = cloud.create_project("other").await.unwrap();
    let server = other.server("theirs").create().await.unwrap();
    other.add_floating_ip(&server).await.unwrap();

    assert_eq!(other.show_server(&server.id).await.unwrap().unwrap()["tenant_id"], other.id);
    assert_eq!(cloud.demo().show_server(&server.id).await.unwrap(), None);
    for project in [cloud.demo(), &other] {
        let conf = std::fs::read_to_string(project.cloud_conf()).unwrap();
        assert!(conf.contains(&format!("password = {}\n", project.user.password)), "{conf}");
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn every_kind_of_credential_logs_in() {
    let cloud = OpenStack::shared().await.unwrap();
    let project = cloud.demo();
    let token = project.create_token().await.unwrap();
    let credential = project.create_application_credential().await.unwrap();
    let trust = project.create_trust().await.unwrap();

    let trustee = json!({"id": trust.trustee.id, "password": trust.trustee.password});
    for auth in [
        json!({
            "identity": {"methods": ["token"], "token": {"id": token}},
            "scope": {"project": {"id": project.id}},
        }),
        json!({"identity": {
            "methods": ["application_credential"],
            "application_credential": {"id": credential.id, "secret": credential.secret},
        }}),
        json!({
            "identity": {"methods": ["password"], "password": {"user": trustee}},
            "scope": {"OS-TRUST:trust": {"id": trust.id}},
        }),
    ] {
        assert_eq!(log_in(&cloud, auth).await.unwrap(), cloud.seed().project);
    }
}
