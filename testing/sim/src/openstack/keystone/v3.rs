//! `POST /v3/auth/tokens`: who is asking, and for which scope.
//!
//! Wherever a login gives both a name and an ID, Keystone goes by the name.

use serde::Deserialize;
use serde_json::Value;

use super::{Error, parse_auth, v3_token};
use crate::http::{Reply, Request};
use crate::openstack::identity::{Scope, Token};
use crate::openstack::{ApplicationCredential, Identity, OpenStack, User};

#[derive(Deserialize)]
struct Auth {
    identity: Methods,
    scope: Option<Value>,
}

#[derive(Deserialize)]
struct Methods {
    methods: Vec<String>,
    password: Option<Password>,
    token: Option<Reference>,
    application_credential: Option<Credential>,
}

#[derive(Deserialize)]
struct Password {
    user: Option<Reference>,
}

#[derive(Deserialize)]
struct Credential {
    #[serde(flatten)]
    reference: Reference,
    user: Option<Reference>,
    secret: Option<String>,
}

/// A user, project, domain, trust or token. An empty string counts as absent.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    id: String,
    name: String,
    domain: Option<Box<Reference>>,
    password: Option<String>,
}

pub(super) fn log_in(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Error> {
    let auth: Auth = parse_auth(request)?;
    let identity = &cloud.identity;

    // With several methods, all must pass and name the same user.
    let mut tokens = auth.identity.methods.iter().map(|method| by_method(identity, method, &auth));
    let mut token = tokens.next().unwrap_or_else(|| Err(Error::unauthorized()))?;
    for other in tokens {
        let other = other?;
        if other.user_id != token.user_id {
            return Err(Error::unauthorized());
        }
        token.expires = token.expires.min(other.expires);
        if matches!(other.scope, Scope::ApplicationCredential(_)) {
            token.scope = other.scope;
        }
    }
    if let Some(scope) = &auth.scope {
        token.scope = find_scope(identity, scope, &token.user_id)?;
    }
    if !identity.is_entitled(&token) {
        return Err(Error::unauthorized());
    }

    let with_catalog = request.query.get("nocatalog").is_none();
    let body = v3_token::render(cloud, &token, &auth.identity.methods, with_catalog);
    Ok(Reply::json(201, body).header("x-subject-token", cloud.identity.store(token)))
}

fn by_method(identity: &Identity, method: &str, auth: &Auth) -> Result<Token, Error> {
    let missing = || Error::missing(method, "identity");
    let has_scope = auth.scope.is_some();
    match method {
        "password" => by_password(identity, auth.identity.password.as_ref().ok_or_else(missing)?),
        "token" => by_token(identity, auth.identity.token.as_ref().ok_or_else(missing)?, has_scope),
        "application_credential" => by_credential(
            identity,
            auth.identity.application_credential.as_ref().ok_or_else(missing)?,
            has_scope,
        ),
        _ => Err(Error::of_method("Attempted to authenticate with an unsupported method.")),
    }
}

fn by_password(identity: &Identity, password: &Password) -> Result<Token, Error> {
    let reference = password.user.as_ref().ok_or_else(|| Error::missing("user", "password"))?;
    let (user_id, user) = find_user(identity, reference)?;
    if reference.password.as_ref() != Some(&user.password) {
        return Err(Error::unauthorized());
    }
    Ok(Token { user_id: user_id.clone(), scope: Scope::Unscoped, expires: identity.expiry() })
}

/// The new token expires with the old one.
fn by_token(identity: &Identity, reference: &Reference, has_scope: bool) -> Result<Token, Error> {
    if reference.id.is_empty() {
        return Err(Error::missing("id", "token"));
    }
    let old =
        identity.valid_token(&reference.id).ok_or_else(|| Error::new(404, "Failed to validate token"))?;
    let forbidden = |action| {
        Error::new(403, format!("You are not authorized to perform the requested action: {action}."))
    };
    match old.scope {
        Scope::Trust(_) => Err(forbidden("Using trust-scoped token to create another token")),
        Scope::ApplicationCredential(_) if has_scope => {
            Err(forbidden("Using an application credential token to create a scoped token"))
        }
        _ => Ok(Token { scope: Scope::Unscoped, ..old.clone() }),
    }
}

fn by_credential(identity: &Identity, offered: &Credential, has_scope: bool) -> Result<Token, Error> {
    if has_scope {
        return Err(Error::of_method(
            "Error authenticating with application credential: Application credentials cannot request a scope.",
        ));
    }
    let (id, credential) = find_credential(identity, offered)?;
    if offered.secret.as_ref() != Some(&credential.secret) {
        return Err(Error::unauthorized());
    }
    let scope = Scope::ApplicationCredential(id.clone());
    Ok(Token { user_id: credential.user_id.clone(), scope, expires: identity.expiry() })
}

/// The one exception to the rule: here the ID wins over the name.
fn find_credential<'i>(
    identity: &'i Identity,
    offered: &Credential,
) -> Result<(&'i String, &'i ApplicationCredential), Error> {
    let Reference { id, name, .. } = &offered.reference;
    let credentials = &identity.application_credentials;
    if !id.is_empty() {
        let not_found = || Error::new(404, format!("Could not find Application Credential: {id}."));
        return credentials.get_key_value(id).ok_or_else(not_found);
    }
    if name.is_empty() {
        return Err(Error::missing("name or ID", "application credential"));
    }
    let user = offered.user.as_ref().ok_or_else(|| Error::missing("user", "application credential"))?;
    let (user_id, _) = find_user(identity, user)?;
    credentials
        .iter()
        .find(|(_, credential)| credential.name == *name && credential.user_id == *user_id)
        .ok_or_else(Error::unauthorized)
}

fn find_scope(identity: &Identity, scope: &Value, user_id: &str) -> Result<Scope, Error> {
    if scope == "unscoped" {
        return Ok(Scope::Unscoped);
    }
    let kinds = ["project", "domain", "OS-TRUST:trust", "unscoped", "system"];
    let given: Vec<_> = kinds.into_iter().filter_map(|kind| Some((kind, scope.get(kind)?))).collect();
    let [(kind, target)] = given[..] else {
        return Err(Error::missing("system, project, domain, OS-TRUST:trust or unscoped", "scope"));
    };
    let target = Reference::deserialize(target)
        .map_err(|error| Error::new(400, format!("Invalid input for field scope/{kind}: {error}")))?;
    match kind {
        "project" => find_project(identity, &target).map(Scope::Project),
        "domain" => find_domain(identity, &target).cloned().map(Scope::Domain),
        "OS-TRUST:trust" => find_trust(identity, target.id, user_id).map(Scope::Trust),
        "unscoped" => Ok(Scope::Unscoped),
        // No simulated user has a role on the system.
        _ => Err(Error::unauthorized()),
    }
}

fn find_trust(identity: &Identity, id: String, user_id: &str) -> Result<String, Error> {
    match identity.trusts.get(&id) {
        None if id.is_empty() => Err(Error::missing("trust_id", "trust")),
        None => Err(Error::new(404, format!("Could not find trust: {id}."))),
        Some(trust) if trust.trustee_id != user_id => Err(Error::new(403, "User is not a trustee.")),
        Some(_) => Ok(id),
    }
}

fn find_domain<'i>(identity: &'i Identity, reference: &Reference) -> Result<&'i String, Error> {
    let found = match (reference.id.as_str(), reference.name.as_str()) {
        ("", "") => return Err(Error::missing("id or name", "domain")),
        (id, "") => identity.domains.get_key_value(id),
        (_, name) => identity.domains.iter().find(|(_, domain)| domain.eq_ignore_ascii_case(name)),
    };
    found.map(|(id, _)| id).ok_or_else(Error::unauthorized)
}

/// The domain in which to look a user or project up by name; none to look it up by ID.
fn domain_of_name<'i>(
    identity: &'i Identity,
    reference: &Reference,
    kind: &str,
) -> Result<Option<&'i String>, Error> {
    match (reference.id.as_str(), reference.name.as_str(), &reference.domain) {
        ("", "", _) => Err(Error::missing("id or name", kind)),
        (_, "", _) => Ok(None),
        (_, _, None) => Err(Error::missing("domain", kind)),
        (_, _, Some(domain)) => find_domain(identity, domain).map(Some),
    }
}

fn find_user<'i>(identity: &'i Identity, reference: &Reference) -> Result<(&'i String, &'i User), Error> {
    let users = &identity.users;
    match domain_of_name(identity, reference, "user")? {
        Some(domain) => {
            users.iter().find(|(_, user)| user.name == reference.name && user.domain_id == *domain)
        }
        None => users.get_key_value(&reference.id),
    }
    .ok_or_else(Error::unauthorized)
}

fn find_project(identity: &Identity, reference: &Reference) -> Result<String, Error> {
    let projects = &identity.projects;
    let found = match domain_of_name(identity, reference, "project")? {
        Some(domain) => projects
            .iter()
            .find(|(_, project)| project.name == reference.name && project.domain_id == *domain),
        None => projects.get_key_value(&reference.id),
    };
    found.map(|(id, _)| id.clone()).ok_or_else(Error::unauthorized)
}
