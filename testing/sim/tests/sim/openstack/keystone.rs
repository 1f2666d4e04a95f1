//! Logins, tokens and the catalog.

use std::time::Duration;

use kubemoor_sim::openstack::{
    CREDENTIAL_ID, CREDENTIAL_NAME, CREDENTIAL_SECRET, IdentityVersions, Interface, PASSWORD, PROJECT_ID,
    Server, USER_ID, User,
};
use serde_json::{Value, json};

use super::Cloud;
use crate::client::Answer;

async fn log_in(cloud: &Cloud, method: &str, credentials: Value, scope: Option<Value>) -> Answer {
    let mut auth = json!({"identity": {"methods": [method], method: credentials}});
    if let Some(scope) = scope {
        auth["scope"] = scope;
    }
    cloud.keystone.post("/v3/auth/tokens", &json!({"auth": auth})).await
}

fn password() -> Value {
    json!({"user": {"id": USER_ID, "password": PASSWORD}})
}

fn project() -> Option<Value> {
    Some(json!({"project": {"id": PROJECT_ID}}))
}

async fn nova_status(cloud: &Cloud, login: &Answer) -> u16 {
    cloud.nova.with("x-auth-token", login.header("x-subject-token").unwrap()).get("/servers").await.status
}

#[tokio::test]
async fn a_password_login_names_its_user_in_the_right_form() {
    let cloud = Cloud::start(0).await;
    for (mut user, status) in [
        (json!({"id": USER_ID}), 201),
        (json!({"name": "demo", "domain": {"id": "default"}}), 201),
        (json!({"name": "demo", "domain": {"name": "Default"}}), 201),
        (json!({"name": "demo", "domain": {"id": "Default"}}), 401),
        (json!({"name": "nobody", "domain": {"id": "default"}}), 401),
        (json!({"name": "demo"}), 400),
        (json!({"name": "demo", "id": USER_ID}), 400),
        (json!({"name": "demo", "domain": {}}), 400),
        (json!({"name": 7}), 400),
        (json!({}), 400),
    ] {
        user["password"] = PASSWORD.into();
        assert_eq!(
            log_in(&cloud, "password", json!({"user": user}), project()).await.status,
            status,
            "{user}"
        );
    }
    assert_eq!(log_in(&cloud, "totp", json!({}), None).await.status, 401);
    assert_eq!(cloud.keystone.post("/v3/auth/tokens", &json!([])).await.status, 400);
}

#[tokio::test]
async fn a_scope_is_one_thing_on_which_the_user_has_a_role() {
    let cloud = Cloud::start(0).await;
    for (scope, status) in [
        (json!({"project": {"name": "demo", "domain": {"id": "default"}}}), 201),
        (json!({"project": {"name": "demo"}}), 400),
        (json!({"project": {"id": PROJECT_ID, "name": "demo"}}), 400),
        (json!({"project": {"id": PROJECT_ID}, "domain": {"id": "default"}}), 400),
        (json!({"project": {"id": "demo"}}), 401),
        (json!({"domain": {"id": "default"}}), 401),
    ] {
        assert_eq!(
            log_in(&cloud, "password", password(), Some(scope.clone())).await.status,
            status,
            "{scope}"
        );
    }
}

#[tokio::test]
async fn a_token_without_a_project_is_of_no_use_to_nova() {
    let cloud = Cloud::start(0).await;
    let unscoped = log_in(&cloud, "password", password(), None).await;
    assert_eq!((unscoped.status, unscoped.json["token"].get("catalog")), (201, None));
    assert_eq!(nova_status(&cloud, &unscoped).await, 403);

    cloud.sim.edit(|cloud| cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert("default".into()));
    let domain = log_in(&cloud, "password", password(), Some(json!({"domain": {"name": "Default"}}))).await;
    assert_eq!(domain.json["token"]["domain"]["id"], "default");
    assert_eq!(nova_status(&cloud, &domain).await, 403);
}

#[tokio::test]
async fn an_application_credential_brings_its_own_scope() {
    let cloud = Cloud::start(0).await;
    let by_id = json!({"id": CREDENTIAL_ID, "secret": CREDENTIAL_SECRET});
    for (credential, scope, status) in [
        (json!({"name": CREDENTIAL_NAME, "secret": CREDENTIAL_SECRET, "user": {"id": USER_ID}}), None, 201),
        (json!({"name": CREDENTIAL_NAME, "secret": CREDENTIAL_SECRET}), None, 400),
        (json!({"id": CREDENTIAL_ID, "secret": "wrong"}), None, 401),
        (json!({"id": "unknown", "secret": CREDENTIAL_SECRET}), None, 404),
        (by_id.clone(), project(), 401),
    ] {
        let answer = log_in(&cloud, "application_credential", credential.clone(), scope).await;
        assert_eq!(answer.status, status, "{credential}");
    }
    let login = log_in(&cloud, "application_credential", by_id, None).await;
    assert_eq!(nova_status(&cloud, &login).await, 200);
    cloud.sim.edit(|cloud| cloud.identity.application_credentials.clear());
    assert_eq!(nova_status(&cloud, &login).await, 401);
}

#[tokio::test]
async fn a_trust_serves_only_its_trustee() {
    let cloud = Cloud::start(0).await;
    let trustee = cloud.sim.edit(|cloud| cloud.identity.add_user(User::new("magnum", "secret", &[])));
    let scope =
        Some(json!({"OS-TRUST:trust": {"id": cloud.sim.edit(|cloud| cloud.identity.add_trust(&trustee))}}));
    let credentials = json!({"user": {"id": trustee, "password": "secret"}});

    assert_eq!(log_in(&cloud, "password", credentials.clone(), project()).await.status, 401);
    assert_eq!(log_in(&cloud, "password", password(), scope.clone()).await.status, 403);
    let login = log_in(&cloud, "password", credentials, scope).await;
    assert_eq!(login.json["token"]["project"]["id"], PROJECT_ID);
    assert_eq!(nova_status(&cloud, &login).await, 200);
}

#[tokio::test]
async fn a_token_login_cannot_outlive_its_token() {
    let cloud = Cloud::start(0).await;
    let first = log_in(&cloud, "password", password(), None).await;
    cloud.sim.edit(|cloud| cloud.identity.token_lifetime *= 24);
    let second = log_in(&cloud, "token", json!({"id": first.header("x-subject-token")}), project()).await;
    assert_eq!(second.json["token"]["expires_at"], first.json["token"]["expires_at"]);
    assert_eq!(nova_status(&cloud, &second).await, 200);
    assert_eq!(log_in(&cloud, "token", json!({"id": "stale"}), project()).await.status, 404);
}

#[tokio::test]
async fn tokens_expire_and_can_be_revoked() {
    let cloud = Cloud::start(0).await;
    cloud.sim.edit(|cloud| cloud.identity.token_lifetime = Duration::ZERO);
    assert_eq!(nova_status(&cloud, &log_in(&cloud, "password", password(), project()).await).await, 401);

    assert_eq!(cloud.neutron.get("/ports").await.status, 200);
    cloud.sim.edit(|cloud| cloud.identity.revoke_tokens());
    assert_eq!(cloud.neutron.get("/ports").await.status, 401);
}

#[tokio::test]
async fn v2_logs_in_only_where_it_is_served() {
    let cloud = Cloud::start(0).await;
    let login = |password| json!({"auth": {"passwordCredentials": {"username": "demo", "password": password}, "tenantName": "demo"}});
    assert_eq!(cloud.keystone.post("/v2.0/tokens", &login(PASSWORD)).await.status, 404);

    cloud.sim.edit(|cloud| cloud.identity.versions = IdentityVersions::V2);
    assert_eq!(cloud.keystone.get("/").await.json["versions"]["values"][0]["id"], "v2.0");
    assert_eq!(cloud.keystone.get("/v3").await.status, 404);
    assert_eq!(cloud.keystone.post("/v2.0/tokens", &login("wrong")).await.status, 401);

    let first = cloud.keystone.post("/v2.0/tokens", &login(PASSWORD)).await.json;
    let by_token = json!({"auth": {"token": {"id": first["access"]["token"]["id"]}, "tenantId": PROJECT_ID}});
    let access = &cloud.keystone.post("/v2.0/tokens", &by_token).await.json["access"];
    let nova = access["serviceCatalog"][1]["endpoints"][0]["publicURL"].as_str().unwrap();
    let api = cloud.nova.with("x-auth-token", access["token"]["id"].as_str().unwrap());
    assert_eq!(api.get(&format!("{nova}/servers")).await.status, 200);
}

#[tokio::test]
async fn each_catalog_url_leads_to_its_own_region() {
    let cloud = Cloud::start(1).await;
    cloud.sim.edit(|cloud| {
        let west = cloud.region_named("west");
        west.interfaces = vec![Interface::Admin];
        (west.project_in_nova_url, west.has_neutron) = (true, false);
        west.add_server(Server::new("far"));
    });
    let login = log_in(&cloud, "password", password(), project()).await;
    let catalog = &login.json["token"]["catalog"];
    assert_eq!(catalog[2]["endpoints"].as_array().unwrap().len(), 2);

    let mut seen = Vec::new();
    for endpoint in catalog[1]["endpoints"].as_array().unwrap() {
        let url = endpoint["url"].as_str().unwrap();
        let names = cloud.nova.get(&format!("{url}/servers")).await.column("servers", "name");
        seen.push(json!([endpoint["region"], url.strip_prefix(cloud.sim.nova().url()), names]));
    }
    let expected = [
        json!(["RegionOne", "/internal/v2.1", ["node-1"]]),
        json!(["RegionOne", "/v2.1", ["node-1"]]),
        json!(["west", format!("/west/admin/v2.1/{PROJECT_ID}"), ["far"]]),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn keystone_may_live_under_a_prefix() {
    let cloud = Cloud::start(0).await;
    cloud.sim.edit(|cloud| cloud.identity.path_prefix = "/identity".into());
    assert_eq!(cloud.keystone.get("/v3").await.status, 404);
    let versions = cloud.keystone.get("/identity").await;
    assert_eq!(versions.header("location"), Some(&*format!("{}/", cloud.sim.auth_url())));
    assert_eq!(cloud.keystone.get(&cloud.sim.auth_url()).await.status, 200);
}
