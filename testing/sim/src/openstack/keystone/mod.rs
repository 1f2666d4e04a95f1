//! Keystone: version discovery, logins, and the token check in front of every other service.

mod catalog;
mod v2;
mod v3;
mod v3_token;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Identity, IdentityVersions, OpenStack};
use crate::http::{Operation, Reply, Request, Route, Service, find_route, status_text};

type Handler = fn(&mut OpenStack, &Request) -> Result<Reply, Error>;

static ROUTES: &[Route<Handler>] = &[
    Route::get("/", versions),
    Route::get("/v3", |cloud, _| Ok(Reply::json(200, json!({"version": v3_document(&cloud.identity)})))),
    Route::get("/v2.0", |cloud, _| Ok(Reply::json(200, json!({"version": v2_document(&cloud.identity)})))),
    Route::login("/v3/auth/tokens", v3::log_in),
    Route::login("/v2.0/tokens", v2::log_in),
];

pub(super) struct Api;

impl Service for Api {
    type State = OpenStack;

    fn operation(&self, cloud: &OpenStack, request: &Request) -> Option<Operation> {
        resolve(&cloud.identity, request).map(|route| route.operation)
    }

    fn answer(&self, cloud: &mut OpenStack, request: &Request) -> Reply {
        // An unknown path never reaches Keystone's own error handling.
        let Some(route) = resolve(&cloud.identity, request) else { return Reply::html(404) };
        (route.handler)(cloud, request).unwrap_or_else(|error| error.into_reply(&cloud.identity))
    }

    fn failure(&self, cloud: &OpenStack, status: u16) -> Reply {
        let error =
            if status == 401 { Error::unauthorized() } else { Error::new(status, status_text(status)) };
        error.into_reply(&cloud.identity)
    }

    /// Keystone's one list is the catalog.
    fn empty_list(&self, body: &mut Value) {
        for pointer in ["/token/catalog", "/access/serviceCatalog"] {
            if let Some(catalog) = body.pointer_mut(pointer) {
                *catalog = json!([]);
            }
        }
    }
}

fn resolve(identity: &Identity, request: &Request) -> Option<&'static Route<Handler>> {
    let path = request.path().strip_prefix(&identity.path_prefix)?;
    let is_switched_off = match identity.versions {
        IdentityVersions::V3 => path.starts_with("/v2.0"),
        IdentityVersions::V2 => path.starts_with("/v3"),
        IdentityVersions::Both => false,
    };
    find_route(ROUTES, request.method(), path).filter(|_| !is_switched_off).map(|(route, _)| route)
}

fn versions(cloud: &mut OpenStack, _: &Request) -> Result<Reply, Error> {
    let identity = &cloud.identity;
    let (preferred, documents) = match identity.versions {
        IdentityVersions::V3 => ("/v3/", vec![v3_document(identity)]),
        IdentityVersions::V2 => ("/v2.0/", vec![v2_document(identity)]),
        IdentityVersions::Both => ("/v3/", vec![v3_document(identity), v2_document(identity)]),
    };
    Ok(Reply::json(300, json!({"versions": {"values": documents}}))
        .header("location", identity.url(preferred)))
}

fn v3_document(identity: &Identity) -> Value {
    version_document(identity, "v3", "v3.14", "2020-04-07T00:00:00Z")
}

fn v2_document(identity: &Identity) -> Value {
    version_document(identity, "v2.0", "v2.0", "2014-04-17T00:00:00Z")
}

fn version_document(identity: &Identity, major: &str, id: &str, updated: &str) -> Value {
    json!({
        "id": id,
        "status": "stable",
        "updated": updated,
        "links": [{"rel": "self", "href": identity.url(&format!("/{major}/"))}],
        "media-types": [{"base": "application/json", "type": format!("application/vnd.openstack.identity-{major}+json")}],
    })
}

/// The `auth` member of a login.
fn parse_auth<T: DeserializeOwned>(request: &Request) -> Result<T, Error> {
    let mut body: Value =
        serde_json::from_slice(&request.body).map_err(|_| Error::missing("valid JSON", "request body"))?;
    let auth = body.get_mut("auth").ok_or_else(|| Error::missing("auth", "request body"))?;
    serde_json::from_value(auth.take())
        .map_err(|error| Error::new(400, format!("Invalid input for field auth: {error}")))
}

/// Keystone keeps whole seconds, and shows six zeros after them.
fn token_time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string()
}

struct Error {
    status: u16,
    body: Value,
}

impl Error {
    fn new(status: u16, message: impl Into<String>) -> Self {
        Self {
            status,
            body: json!({"code": status, "title": status_text(status), "message": message.into()}),
        }
    }

    /// Keystone does not say which part of a login was wrong.
    fn unauthorized() -> Self {
        Self::new(401, "The request you have made requires authentication.")
    }

    fn missing(attribute: &str, target: &str) -> Self {
        Self::new(400, format!("Expecting to find {attribute} in {target}."))
    }

    /// A refusal by an authentication method, which carries an empty `identity`.
    fn of_method(message: &str) -> Self {
        let mut error = Self::new(401, message);
        error.body["identity"] = json!({});
        error
    }

    fn into_reply(self, identity: &Identity) -> Reply {
        let reply = Reply::json(self.status, json!({"error": self.body}));
        if self.status == 401 {
            reply.header("www-authenticate", format!("Keystone uri=\"{}\"", identity.url("/v3")))
        } else {
            reply
        }
    }
}

/// Who calls another service.
pub(super) struct Caller<'i> {
    /// None if the token is unscoped or scoped to a domain.
    pub project_id: Option<&'i str>,
    pub is_admin: bool,
}

impl Caller<'_> {
    pub fn owns(&self, project_id: &str) -> bool {
        self.project_id == Some(project_id)
    }

    pub fn may_read(&self, project_id: &str) -> bool {
        self.is_admin || self.owns(project_id)
    }
}

pub(super) fn authenticate<'i>(identity: &'i Identity, request: &Request) -> Result<Caller<'i>, Reply> {
    let token = request.header("x-auth-token").and_then(|id| identity.valid_token(id));
    let token = token.ok_or_else(|| unauthorized(identity))?;
    let project_id = identity.project_of(&token.scope);
    let is_admin = project_id.is_some() && identity.users.get(&token.user_id).is_some_and(|user| user.admin);
    Ok(Caller { project_id, is_admin })
}

/// The 401 of every service, which comes from middleware that they share.
pub(super) fn unauthorized(identity: &Identity) -> Reply {
    Error::unauthorized().into_reply(identity)
}
