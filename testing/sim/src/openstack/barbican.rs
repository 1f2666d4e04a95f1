//! Barbican, as far as it says whether a certificate exists.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{OpenStack, keystone};
use crate::http::{Operation, Reply, Request, Route, Service, find_route, status_text};

/// What Barbican holds, for all projects.
#[derive(Clone, Debug, Default)]
pub struct KeyManager {
    /// The IDs of certificate containers.
    pub containers: BTreeSet<String>,
    /// The IDs of secrets.
    pub secrets: BTreeSet<String>,
}

impl KeyManager {
    /// Goes by the last two segments of the URL, whatever its host.
    pub(super) fn has(&self, reference: &str) -> bool {
        let mut segments = reference.rsplit('/');
        match (segments.next(), segments.next()) {
            (Some(id), Some("containers")) => self.containers.contains(id),
            (Some(id), Some("secrets")) => self.secrets.contains(id),
            _ => false,
        }
    }
}

/// Takes the URL of what is asked for.
type Handler = fn(&KeyManager, &str) -> Result<Value, &'static str>;

/// The version document, which needs no token.
static ROOT: &[Route<()>] = &[Route::get("/", ())];

/// Relative to `/v1`.
static ROUTES: &[Route<Handler>] =
    &[Route::get("/containers/{id}", container), Route::get("/secrets/{id}", secret)];

pub(super) struct Api;

impl Service for Api {
    type State = OpenStack;

    fn operation(&self, cloud: &OpenStack, request: &Request) -> Option<Operation> {
        let (_, _, path) = cloud.split_path(request.path())?;
        match find_route(ROOT, request.method(), path) {
            Some((route, _)) => Some(route.operation),
            None => resolve(request, path).map(|route| route.operation),
        }
    }

    fn answer(&self, cloud: &mut OpenStack, request: &Request) -> Reply {
        dispatch(cloud, request).unwrap_or_else(|refusal| refusal)
    }

    fn failure(&self, cloud: &OpenStack, status: u16) -> Reply {
        if status == 401 {
            keystone::unauthorized(&cloud.identity)
        } else {
            error(status, status_text(status))
        }
    }

    fn empty_list(&self, _: &mut Value) {}
}

fn resolve(request: &Request, path: &str) -> Option<&'static Route<Handler>> {
    find_route(ROUTES, request.method(), path.strip_prefix("/v1")?).map(|(route, _)| route)
}

fn dispatch(cloud: &OpenStack, request: &Request) -> Result<Reply, Reply> {
    let (region, prefix, path) = cloud.split_path(request.path()).ok_or_else(|| Reply::html(404))?;
    if find_route(ROOT, request.method(), path).is_some() {
        let link = json!({"rel": "self", "href": format!("{}{prefix}/v1/", request.origin)});
        let version = json!({"id": "v1", "status": "stable", "links": [link]});
        return Ok(Reply::json(300, json!({"versions": {"values": [version]}})));
    }
    keystone::authenticate(&cloud.identity, request)?;
    let route = resolve(request, path).ok_or_else(|| error(404, "The resource could not be found."))?;
    let url = format!("{}{}", request.origin, request.path().trim_end_matches('/'));
    let body = (route.handler)(&region.key_manager, &url).map_err(|description| error(404, description))?;
    Ok(Reply::json(200, body))
}

fn container(keys: &KeyManager, url: &str) -> Result<Value, &'static str> {
    let body = json!({
        "container_ref": url,
        "name": null,
        "type": "certificate",
        "status": "ACTIVE",
        "secret_refs": [],
        "consumers": [],
    });
    keys.has(url).then_some(body).ok_or("Secrets container not found.")
}

fn secret(keys: &KeyManager, url: &str) -> Result<Value, &'static str> {
    let body = json!({
        "secret_ref": url,
        "name": null,
        "secret_type": "opaque",
        "status": "ACTIVE",
        "content_types": {"default": "application/octet-stream"},
    });
    keys.has(url).then_some(body).ok_or("Secret not found.")
}

fn error(status: u16, description: &str) -> Reply {
    Reply::json(status, json!({"code": status, "title": status_text(status), "description": description}))
}
