//! Logging in to Keystone v3, or to v2.0 where there is nothing newer.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::{Answer, Endpoint, HeaderValue, Http, Method as Verb, secret_header};
use kubemoor_support::lenient::{or_default, scalar};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::body;
use super::catalog::{Catalog, CatalogEntry};
use crate::config::{AuthMethod, Domain, KeystoneLogin, KeystoneName, OpenStackConfig, TokenScope};

/// The token lifetime to assume if Keystone gives none. If the token expires sooner, a 401 triggers a new login.
const ASSUMED_LIFE: Duration = Duration::from_secs(3600);
/// Services with a longer type are skipped, as the type is copied for each endpoint. All that Kubemoor calls are
/// short.
const MAX_TYPE_BYTES: usize = 64;

pub struct Token {
    pub(super) header: HeaderValue,
    pub catalog: Catalog,
    pub project: Option<KeystoneProject>,
    /// An admin's lists cover every project unless told otherwise.
    pub is_admin: bool,
    received: Instant,
    life: Duration,
}

#[derive(Deserialize)]
pub struct KeystoneProject {
    pub id: String,
    #[serde(default)]
    pub name: String,
}

impl Token {
    /// From 0 when it is new to 1 when it expires.
    pub(super) fn life_used(&self) -> f64 {
        self.received.elapsed().div_duration_f64(self.life)
    }
}

/// The token fields that v3 and v2.0 share, under the names of either version.
#[derive(Deserialize)]
struct TokenBody {
    id: Option<SecretString>,
    #[serde(default, deserialize_with = "scalar")]
    issued_at: Option<Timestamp>,
    #[serde(default, alias = "expires", deserialize_with = "scalar")]
    expires_at: Option<Timestamp>,
    #[serde(alias = "tenant")]
    project: Option<KeystoneProject>,
    #[serde(default, deserialize_with = "or_default")]
    roles: Vec<HashMap<String, Value>>,
    #[serde(default, deserialize_with = "or_default")]
    catalog: Vec<CatalogService>,
}

#[derive(Deserialize)]
struct CatalogService {
    #[serde(default, rename = "type", deserialize_with = "or_default")]
    kind: String,
    #[serde(default, deserialize_with = "or_default")]
    endpoints: Vec<Value>,
}

#[derive(Deserialize)]
struct KeystoneGrant {
    token: TokenBody,
    #[serde(default, rename = "serviceCatalog")]
    old_catalog: Vec<CatalogService>,
}

pub(super) async fn log_in(http: &Http, config: &OpenStackConfig) -> Result<Token, CloudError> {
    #[derive(Deserialize)]
    struct OldGrant {
        access: KeystoneGrant,
    }
    let (base, received) = (versioned(http, &config.auth_url).await?, Instant::now());
    let post = |path, auth| {
        http.send("login", http.request(Verb::POST, base.url(path)).json(&json!({ "auth": auth })))
    };
    let (answer, grant) = if base.segments().next_back() == Some("v2.0") {
        let answer = post(&["tokens"], old_request(&config.login)?).await?;
        let grant = body::<OldGrant>(&answer)?.access;
        (answer, grant)
    } else {
        let answer = post(&["auth", "tokens"], request(&config.login)).await?;
        let grant = body::<KeystoneGrant>(&answer)?;
        (answer, grant)
    };
    token(&answer, grant, received)
}

/// Adds to a bare URL the newest version that Keystone offers there.
async fn versioned(http: &Http, url: &Endpoint) -> Result<Endpoint, CloudError> {
    if url.segments().next_back().is_some_and(super::catalog::is_version) {
        return Ok(url.clone());
    }
    let answer = http.send("discover_identity", http.request(Verb::GET, url.url(&[]))).await?;
    let document: Value = answer.json().unwrap_or_default();
    let versions = document["versions"]["values"].as_array().map_or(&[][..], Vec::as_slice);
    let offers = |prefix| {
        versions.iter().any(|version| version["id"].as_str().is_some_and(|id| id.starts_with(prefix)))
    };
    Ok(url.join(&[if offers("v2") && !offers("v3") { "v2.0" } else { "v3" }]))
}

fn token(
    answer: &Answer,
    KeystoneGrant { token, old_catalog }: KeystoneGrant,
    received: Instant,
) -> Result<Token, CloudError> {
    let id = answer.header("x-subject-token").map(SecretString::from).or(token.id);
    let id = id.ok_or_else(|| answer.error_of(ErrorKind::BadAnswer, "it holds no token"))?;
    // Both times are Keystone's, so a wrong clock here does no harm.
    let life = token
        .expires_at
        .zip(token.issued_at)
        .and_then(|(end, start)| end.duration_since(start).try_into().ok());
    Ok(Token {
        header: secret_header("", &id)?,
        catalog: Catalog(token.catalog.iter().chain(&old_catalog).flat_map(catalog_entries).collect()),
        project: token.project,
        is_admin: token.roles.iter().any(|role| role.get("name").is_some_and(|name| name == "admin")),
        received,
        life: life.unwrap_or(ASSUMED_LIFE).max(Duration::from_secs(1)),
    })
}

/// v3 lists an endpoint for each interface; v2.0 lists one with a URL for each.
fn catalog_entries(service: &CatalogService) -> impl Iterator<Item = CatalogEntry> {
    service.endpoints.iter().filter(|_| service.kind.len() <= MAX_TYPE_BYTES).flat_map(move |endpoint| {
        ["public", "internal", "admin"].into_iter().filter_map(move |interface| {
            let url = if endpoint["interface"] == interface {
                &endpoint["url"]
            } else {
                &endpoint[format!("{interface}URL")]
            };
            Some(CatalogEntry {
                kind: service.kind.clone(),
                interface: interface.to_owned(),
                regions: ["region", "region_id"]
                    .iter()
                    .filter_map(|key| endpoint[key].as_str().map(str::to_owned))
                    .collect(),
                url: url.as_str()?.to_owned(),
            })
        })
    })
}

fn domain(domain: &Domain) -> Value {
    match domain {
        Domain::Id(id) => json!({ "id": id }),
        Domain::Name(name) => json!({ "name": name }),
    }
}

fn named(named: &KeystoneName) -> Value {
    match named {
        KeystoneName::Id(id) => json!({ "id": id }),
        KeystoneName::Name { name, domain: within } => json!({ "name": name, "domain": domain(within) }),
    }
}

fn request(login: &KeystoneLogin) -> Value {
    let secret = login.secret().expose_secret();
    let (method, credentials) = match &login.method {
        AuthMethod::Token(_) => ("token", json!({ "id": secret })),
        AuthMethod::Password { user, .. } => {
            let mut user = named(user);
            user["password"] = secret.into();
            ("password", json!({ "user": user }))
        }
        AuthMethod::ApplicationCredential { id, .. } => {
            ("application_credential", json!({ "id": id, "secret": secret }))
        }
        AuthMethod::NamedApplicationCredential { name, user, .. } => {
            ("application_credential", json!({ "name": name, "user": named(user), "secret": secret }))
        }
    };
    let mut auth = json!({ "identity": { "methods": [method], method: credentials } });
    if let Some(scope) = &login.scope {
        auth["scope"] = match scope {
            TokenScope::Project(project) => json!({ "project": named(project) }),
            TokenScope::Domain(within) => json!({ "domain": domain(within) }),
            TokenScope::Trust(id) => json!({ "OS-TRUST:trust": { "id": id } }),
        };
    }
    auth
}

fn old_request(login: &KeystoneLogin) -> Result<Value, CloudError> {
    let secret = login.secret().expose_secret();
    let mut auth = match &login.method {
        AuthMethod::Token(_) => json!({ "token": { "id": secret } }),
        AuthMethod::Password { user: KeystoneName::Name { name, .. }, .. } => {
            json!({ "passwordCredentials": { "username": name, "password": secret } })
        }
        _ => {
            let error =
                CloudError::new(ErrorKind::Misconfigured, "Keystone v2.0 takes only a user name or a token");
            return Err(error.with_fix("use an auth-url that ends in /v3"));
        }
    };
    match &login.scope {
        Some(TokenScope::Project(KeystoneName::Id(id))) => auth["tenantId"] = id.as_str().into(),
        Some(TokenScope::Project(KeystoneName::Name { name, .. })) => {
            auth["tenantName"] = name.as_str().into()
        }
        _ => {}
    }
    Ok(auth)
}
