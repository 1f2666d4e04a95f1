use std::time::Duration;

use kubemoor_sim::openstack::{
    CREDENTIAL_ID, CREDENTIAL_NAME, CREDENTIAL_SECRET, IdentityVersions, PASSWORD, PROJECT_ID, PROJECT_NAME,
    USER_ID, USERNAME, User,
};

use super::*;

#[tokio::test]
async fn every_login_method_initialises_a_node() {
    let (k8s, sim) = start().await;
    let (token, trustee, trust) = sim.edit(|cloud| {
        let trustee = cloud.identity.add_user(User::new("trustee", "trustee-secret", &[]));
        (cloud.identity.issue_token(), trustee.clone(), cloud.identity.add_trust(&trustee))
    });
    let v3 = sim.auth_url();
    let bare = v3.trim_end_matches("/v3");
    let yaml = format!(
        "clouds:\n  a:\n    auth:\n      auth_url: {v3}\n      user_id: {USER_ID}\n      password: '{PASSWORD}'\n      project_id: {PROJECT_ID}\n"
    );
    let by_name =
        format!("username={USERNAME}\npassword={PASSWORD}\ntenant-name={PROJECT_NAME}\ndomain-id=default");
    let logins = [
        (
            "ids",
            format!(
                "auth-url={bare}/\nuser-id={USER_ID}\npassword={PASSWORD}\ntenant-id={PROJECT_ID}\ntenant-name=x"
            ),
        ),
        (
            "credential",
            format!(
                "auth-url={v3}\napplication-credential-id={CREDENTIAL_ID}\napplication-credential-secret={CREDENTIAL_SECRET}\ntenant-id={PROJECT_ID}"
            ),
        ),
        (
            "named",
            format!(
                "auth-url={v3}\napplication-credential-name={CREDENTIAL_NAME}\napplication-credential-secret={CREDENTIAL_SECRET}\nuser-id={USER_ID}"
            ),
        ),
        (
            "trust",
            format!("auth-url={v3}\ntrust-id={trust}\ntrustee-id={trustee}\ntrustee-password=trustee-secret"),
        ),
        ("token", format!("auth-url={v3}\ntoken={token}\ntenant-id={PROJECT_ID}")),
        ("yaml", format!("use-clouds=true\nclouds-file={}", k8s.write("clouds.yaml", &yaml).display())),
        ("v2", format!("auth-url={bare}\n{by_name}")),
    ];
    for (name, login) in logins {
        if name == "v2" {
            sim.edit(|cloud| cloud.identity.versions = IdentityVersions::V2);
        }
        join(&k8s, &sim, server(name)).await;
        let kubemoor =
            k8s.launch("openstack", &format!("[Global]\n{login}\n")).arg("--leader-elect=false").start();
        k8s.synced(name).await;
        for secret in [PASSWORD, CREDENTIAL_SECRET, "trustee-secret", &token] {
            kubemoor.assert_never_logged(secret);
        }
    }
}

#[tokio::test]
async fn a_token_is_renewed_when_revoked_and_before_it_expires() {
    let (k8s, sim) = start().await;
    join(&k8s, &sim, server("web")).await;
    let kubemoor = run(&k8s, &sim, "");
    k8s.synced("web").await;

    sim.edit(|cloud| {
        (cloud.identity.token_lifetime = Duration::from_secs(4), cloud.identity.revoke_tokens())
    });
    kubemoor
        .metric_until("kubemoor_cloud_calls_total{account=\"openstack\",operation=\"login\"", |logins| {
            logins >= 3.0
        })
        .await;
    // One refusal for the revoked token, and none for the one that was about to expire.
    let refusals = "kubemoor_cloud_calls_total{account=\"openstack/RegionOne\",operation=\"list_servers\",status=\"401\"}";
    assert!(kubemoor.metric(refusals).await <= 1.0);
    assert!(!kubemoor.process.log().contains("CloudUnauthorized"));
}

#[tokio::test]
async fn a_password_cut_short_by_a_hash_is_named_with_file_and_line_and_tried_once_until_it_changes() {
    let (k8s, sim) = start().await;
    sim.edit(|cloud| cloud.identity.users.get_mut(USER_ID).unwrap().password = "sesame#open".into());
    join(&k8s, &sim, server("web")).await;
    let kubemoor = k8s.launch("openstack", &sim.cloud_config().replace(PASSWORD, "sesame#open")).start();
    let node = k8s.finding("web", "CloudUnauthorized", &["/config:4: password is cut short"]).await;
    kubemoor.logs("ConfigSuspect").await;
    k8s.services().add("web", serde_json::json!({}), serde_json::json!({})).await;
    kubemoor.periods(10).await;
    assert_eq!(sim.calls().logins, 1, "a refusal is remembered, whoever asks for a token");

    k8s.write("config", &sim.cloud_config().replace(PASSWORD, "\"sesame#open\""));
    k8s.synced("web").await;
    assert!(!node.message.contains("sesame"));
    kubemoor.assert_never_logged("sesame");
}
