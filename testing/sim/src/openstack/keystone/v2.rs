//! `POST /v2.0/tokens`, which knows only the default domain.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Error, catalog, parse_auth, token_time};
use crate::http::{Reply, Request};
use crate::json::Object;
use crate::openstack::identity::{Scope, Token};
use crate::openstack::{DOMAIN_ID, Identity, OpenStack};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Auth {
    password_credentials: Option<Password>,
    token: Option<OldToken>,
    tenant_id: Option<String>,
    tenant_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Password {
    username: Option<String>,
    user_id: Option<String>,
    password: String,
}

#[derive(Deserialize)]
struct OldToken {
    id: String,
}

pub(super) fn log_in(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Error> {
    let auth: Auth = parse_auth(request)?;
    let identity = &cloud.identity;
    let (user_id, expires) = match (&auth.token, &auth.password_credentials) {
        (Some(old), _) => {
            let old = identity.valid_token(&old.id).ok_or_else(Error::unauthorized)?;
            (old.user_id.clone(), old.expires)
        }
        (None, Some(password)) => (check_password(identity, password)?, identity.expiry()),
        (None, None) => return Err(Error::missing("passwordCredentials", "auth")),
    };
    let token = Token { user_id, scope: find_scope(identity, &auth)?, expires };
    if !identity.is_entitled(&token) {
        return Err(Error::unauthorized());
    }
    let id = cloud.identity.store(token.clone());
    Ok(Reply::json(200, render(cloud, &id, &token)))
}

fn check_password(identity: &Identity, offered: &Password) -> Result<String, Error> {
    let found = match (&offered.username, &offered.user_id) {
        (Some(name), _) => identity.users.iter().find(|(_, user)| user.name == *name),
        (None, Some(id)) => identity.users.get_key_value(id),
        (None, None) => return Err(Error::missing("username or userId", "passwordCredentials")),
    };
    found
        .filter(|(_, user)| user.domain_id == DOMAIN_ID && user.password == offered.password)
        .map(|(id, _)| id.clone())
        .ok_or_else(Error::unauthorized)
}

fn find_scope(identity: &Identity, auth: &Auth) -> Result<Scope, Error> {
    let mut projects = identity.projects.iter().filter(|(_, project)| project.domain_id == DOMAIN_ID);
    let found = match (&auth.tenant_name, &auth.tenant_id) {
        (Some(name), _) => projects.find(|(_, project)| project.name == *name),
        (None, Some(wanted)) => projects.find(|(id, _)| *id == wanted),
        (None, None) => return Ok(Scope::Unscoped),
    };
    found.map(|(id, _)| Scope::Project(id.clone())).ok_or_else(Error::unauthorized)
}

fn render(cloud: &OpenStack, id: &str, token: &Token) -> Value {
    let identity = &cloud.identity;
    let project = identity.project_of(&token.scope).and_then(|id| identity.projects.get_key_value(id));
    let name = identity.users.get(&token.user_id).map(|user| &user.name);
    let roles = project.map_or(json!([]), |_| json!([{"name": "_member_"}]));

    let mut details = json!({"id": id, "issued_at": token_time(Timestamp::now()), "expires": format!("{:.0}", token.expires)});
    details.set_some(
        "tenant",
        project.map(|(id, project)| json!({"id": id, "name": project.name, "enabled": true})),
    );
    json!({"access": {
        "token": details,
        "serviceCatalog": project.map_or(json!([]), |(id, _)| catalog::v2(cloud, id)),
        "user": {"id": token.user_id, "name": name, "username": name, "roles": roles, "roles_links": []},
        "metadata": {"is_admin": 0, "roles": []},
    }})
}
