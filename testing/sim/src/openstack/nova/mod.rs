//! Nova: its routes, and the checks of token, project and microversion before each.

mod flavors;
mod lifecycle;
mod paging;
mod power;
mod server_view;
mod servers;
mod versions;
mod volumes;
mod zones;

use serde_json::{Value, json};

use super::fault::Fault;
use super::keystone::{self, Caller};
use super::{OpenStack, Region, Server, write};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route};
use crate::json::Object;

type Handler = fn(&mut Region, &Call) -> Result<Value, Fault>;

/// Relative to `/v2.1`, or to `/v2.1/<project ID>`.
static ROUTES: &[Route<Handler>] = &[
    Route::get("/servers", servers::list),
    Route::get("/servers/detail", servers::list_details),
    Route::get("/servers/{id}", servers::show),
    write("POST", "/servers", lifecycle::create),
    write("DELETE", "/servers/{id}", lifecycle::delete),
    Route::get("/images", lifecycle::list_images),
    write("POST", "/servers/{id}/action", power::act),
    Route::get("/servers/{id}/os-instance-actions", volumes::list_requests),
    Route::get("/servers/{id}/os-volume_attachments", volumes::list),
    write("POST", "/servers/{id}/os-volume_attachments", volumes::attach),
    Route::get("/servers/{id}/os-volume_attachments/{volume}", volumes::show),
    write("DELETE", "/servers/{id}/os-volume_attachments/{volume}", volumes::detach),
    Route::get("/flavors/detail", flavors::list_details),
    Route::get("/flavors/{id}", flavors::show),
    Route::get("/os-availability-zone", zones::list),
];

struct Call<'c> {
    request: &'c Request,
    caller: Caller<'c>,
    path: PathParams,
    body: Value,
    /// The minor part of the microversion.
    microversion: u32,
    /// The URL before `/v2.1`.
    root: String,
    /// `/<project ID>` if the request's path has it; links repeat it.
    project_segment: &'c str,
}

impl Call<'_> {
    /// The server in the path, if the caller may see it.
    fn server<'r>(&self, region: &'r mut Region) -> Result<(&str, &'r mut Server), Fault> {
        let id = self.path.get("id");
        let server = region.servers.get_mut(id).filter(|server| self.caller.may_read(&server.project_id));
        Ok((id, server.ok_or_else(|| Fault::new(404, format!("Instance {id} could not be found.")))?))
    }

    fn bookmark(&self, collection: &str, id: &str) -> Value {
        json!({"rel": "bookmark", "href": format!("{}{}/{collection}/{id}", self.root, self.project_segment)})
    }

    fn links(&self, collection: &str, id: &str) -> Value {
        let href = format!("{}/v2.1{}/{collection}/{id}", self.root, self.project_segment);
        Value::Array(vec![json!({"rel": "self", "href": href}), self.bookmark(collection, id)])
    }
}

pub(super) struct Api;

impl Service for Api {
    type State = OpenStack;

    fn operation(&self, cloud: &OpenStack, request: &Request) -> Option<Operation> {
        let (_, _, path) = cloud.split_path(request.path())?;
        match find_route(versions::ROUTES, request.method(), path) {
            Some((route, _)) => Some(route.operation),
            None => {
                find_route(ROUTES, request.method(), split_project(path)?.1).map(|(route, _)| route.operation)
            }
        }
    }

    fn answer(&self, cloud: &mut OpenStack, request: &Request) -> Reply {
        dispatch(cloud, request).unwrap_or_else(|refusal| refusal)
    }

    fn failure(&self, cloud: &OpenStack, status: u16) -> Reply {
        if status == 401 {
            keystone::unauthorized(&cloud.identity)
        } else {
            Fault::typical(status).into_reply()
        }
    }

    fn empty_list(&self, body: &mut Value) {
        body.clear_collection("servers");
        body.clear_collection("flavors");
    }
}

fn dispatch(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Reply> {
    let (identity, region, prefix, path) =
        cloud.split_path_mut(request.path()).ok_or_else(|| Reply::html(404))?;
    let root = format!("{}{prefix}", request.origin);
    if let Some((route, _)) = find_route(versions::ROUTES, request.method(), path) {
        return Ok((route.handler)(region, &root));
    }

    let (project_segment, path) = split_project(path).ok_or_else(|| Reply::html(404))?;
    let caller = keystone::authenticate(identity, request)?;
    let (route, path) = find_route(ROUTES, request.method(), path).ok_or_else(|| Reply::html(404))?;
    let microversion = versions::negotiate(region, request).map_err(Fault::into_reply)?;

    let body = serde_json::from_slice(&request.body).unwrap_or_default();
    let call = Call { request, caller, path, body, microversion, root, project_segment };
    region.block_storage.catch_up();
    let result = check_project(&call).and_then(|()| (route.handler)(region, &call));
    region.block_storage.catch_up();
    Ok(versions::announce(
        result.map_or_else(Fault::into_reply, |body| match (route.method, route.operation.template) {
            ("DELETE", "/servers/{id}") => Reply::empty(204),
            ("POST", "/servers") => Reply::json(202, body),
            _ if body.is_null() => Reply::empty(202),
            _ => Reply::json(200, body),
        }),
        region,
        microversion,
    ))
}

/// Splits what follows `/v2.1` into the optional `/<project ID>` and the rest.
fn split_project(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix("/v2.1")?;
    let first = path.strip_prefix('/')?.split('/').next()?;
    let is_project = !first.is_empty() && first.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    Some(path.split_at(if is_project { first.len() + 1 } else { 0 }))
}

fn check_project(call: &Call) -> Result<(), Fault> {
    let Some(own) = call.caller.project_id else { return Err(Fault::typical(403)) };
    match call.project_segment.strip_prefix('/') {
        Some(named) if named != own => Err(Fault::new(
            400,
            format!(
                "Malformed request URL: URL's project_id '{named}' doesn't match Context's project_id '{own}'"
            ),
        )),
        _ => Ok(()),
    }
}
