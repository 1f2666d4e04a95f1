//! Neutron: its routes and errors.

mod list;
mod networks;
mod ports;

use serde_json::{Value, json};

use super::keystone::{self, Caller};
use super::{OpenStack, Region};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route, status_text};
use crate::ids;
use crate::json::Object;

/// The web servers in front of Neutron refuse longer URLs, which limits filters by many IDs.
const MAX_TARGET_BYTES: usize = 8190;

type Handler = fn(&Region, &Call) -> Result<Value, Error>;

/// The version document, which needs no token.
static ROOT: &[Route<()>] = &[Route::get("/", ())];

/// Relative to `/v2.0`.
static ROUTES: &[Route<Handler>] = &[
    Route::get("/ports", ports::list),
    Route::get("/ports/{id}", ports::show),
    Route::get("/networks", networks::list),
    Route::get("/networks/{id}", networks::show),
];

struct Call<'c> {
    request: &'c Request,
    caller: Caller<'c>,
    path: PathParams,
}

pub(super) struct Api;

impl Service for Api {
    type State = OpenStack;

    fn operation(&self, cloud: &OpenStack, request: &Request) -> Option<Operation> {
        let (_, _, path) = cloud.split_path(request.path())?;
        match find_route(ROOT, request.method(), path) {
            Some((route, _)) => Some(route.operation),
            None => resolve(request, path).map(|(route, _)| route.operation),
        }
    }

    fn answer(&self, cloud: &mut OpenStack, request: &Request) -> Reply {
        dispatch(cloud, request).map_or_else(|refusal| refusal, |body| Reply::json(200, body))
    }

    fn failure(&self, cloud: &OpenStack, status: u16) -> Reply {
        if status == 401 {
            keystone::unauthorized(&cloud.identity)
        } else {
            Error::http(status, status_text(status)).into_reply()
        }
    }

    fn empty_list(&self, body: &mut Value) {
        body.clear_collection("ports");
        body.clear_collection("networks");
    }
}

fn resolve(request: &Request, path: &str) -> Option<(&'static Route<Handler>, PathParams)> {
    find_route(ROUTES, request.method(), path.strip_prefix("/v2.0")?)
}

fn dispatch(cloud: &OpenStack, request: &Request) -> Result<Value, Reply> {
    if request.target().len() > MAX_TARGET_BYTES {
        return Err(Reply::html(414));
    }
    let (region, prefix, path) = cloud.split_path(request.path()).ok_or_else(|| Reply::html(404))?;
    if find_route(ROOT, request.method(), path).is_some() {
        let link = json!({"rel": "self", "href": format!("{}{prefix}/v2.0/", request.origin)});
        return Ok(json!({"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}));
    }
    let caller = keystone::authenticate(&cloud.identity, request)?;
    let (route, path) = resolve(request, path)
        .ok_or_else(|| Error::http(404, "The resource could not be found.").into_reply())?;
    (route.handler)(region, &Call { request, caller, path }).map_err(Error::into_reply)
}

/// Each network has one subnet for each address family.
fn subnet_id(network_id: &str, is_ipv6: bool) -> String {
    ids::uuid_of(&(network_id, is_ipv6))
}

/// The attributes that every kind of resource has.
fn standard_attributes(id: &str, project_id: &str, created: jiff::Timestamp) -> Value {
    let created = format!("{created:.0}");
    json!({
        "id": id,
        "project_id": project_id,
        "tenant_id": project_id,
        "description": "",
        "tags": [],
        "created_at": created,
        "updated_at": created,
        "revision_number": 1,
    })
}

struct Error {
    status: u16,
    kind: String,
    message: String,
}

impl Error {
    fn http(status: u16, message: &str) -> Self {
        Self {
            status,
            kind: format!("HTTP{}", status_text(status).replace(' ', "")),
            message: message.into(),
        }
    }

    /// `resource` is as in `Port`.
    fn not_found(resource: &str, id: &str) -> Self {
        Self {
            status: 404,
            kind: format!("{resource}NotFound"),
            message: format!("{resource} {id} could not be found."),
        }
    }

    fn into_reply(self) -> Reply {
        Reply::json(
            self.status,
            json!({"NeutronError": {"type": self.kind, "message": self.message, "detail": ""}}),
        )
    }
}
