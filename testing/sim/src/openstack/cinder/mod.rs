//! Cinder: its routes, and the checks of token and microversion before each.

mod catalogue;
mod copies;
mod volumes;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::fault::Fault;
use super::keystone::{self, Caller};
use super::{BlockStorage, OpenStack, write};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route};
use crate::json::{Object, wrap};

const VERSION_HEADER: &str = "openstack-api-version";

/// Returns the body of the answer; null stands for none.
type Handler = fn(&mut BlockStorage, &Call) -> Result<Value, Fault>;

/// Relative to `/v3`.
static ROUTES: &[Route<Handler>] = &[
    Route::get("/volumes/detail", volumes::list),
    Route::get("/volumes", volumes::list),
    write("POST", "/volumes", volumes::create),
    Route::get("/volumes/{id}", volumes::show),
    write("DELETE", "/volumes/{id}", volumes::delete),
    write("POST", "/volumes/{id}/action", volumes::extend),
    Route::get("/attachments", volumes::list_attachments),
    write("DELETE", "/attachments/{id}", volumes::delete_attachment),
    Route::get("/snapshots/detail", copies::list),
    Route::get("/snapshots", copies::list),
    write("POST", "/snapshots", copies::create),
    Route::get("/snapshots/{id}", copies::show),
    write("DELETE", "/snapshots/{id}", copies::delete),
    Route::get("/backups/detail", copies::list),
    Route::get("/backups", copies::list),
    write("POST", "/backups", copies::create),
    Route::get("/backups/{id}", copies::show),
    write("DELETE", "/backups/{id}", copies::delete),
    Route::get("/messages", catalogue::messages),
    Route::get("/limits", catalogue::limits),
    Route::get("/types", catalogue::types),
    Route::get("/os-availability-zone", catalogue::zones),
];

/// The version document, which needs no token.
static ROOT: &[Route<()>] = &[Route::get("/", ())];

struct Call<'c> {
    request: &'c Request,
    caller: Caller<'c>,
    /// The caller's project.
    project: &'c str,
    path: PathParams,
    body: Value,
    /// The minor part of the microversion.
    microversion: u32,
    /// The URL before `/v3`.
    root: String,
}

impl Call<'_> {
    fn links(&self, collection: &str, id: &str) -> Value {
        let link =
            |rel, version| json!({"rel": rel, "href": format!("{}{version}/{collection}/{id}", self.root)});
        json!([link("self", "/v3"), link("bookmark", "")])
    }

    /// A call from a later microversion is not found.
    fn needs(&self, microversion: u32) -> Result<(), Fault> {
        let absent = || {
            Fault::new(404, format!("API version 3.{} is not supported on this method.", self.microversion))
        };
        (self.microversion >= microversion).then_some(()).ok_or_else(absent)
    }

    fn admits(&self, filter: &str, value: &str) -> bool {
        self.request.query.get(filter).is_none_or(|wanted| wanted == value)
    }

    /// One page of the entries, newest first.
    fn page(
        &self,
        storage: &BlockStorage,
        collection: &str,
        mut entries: Vec<(Timestamp, Value)>,
    ) -> Result<Value, Fault> {
        entries.sort_by_key(|(created, _)| std::cmp::Reverse(*created));
        let query = &self.request.query;
        let start = match query.get("marker") {
            None => 0,
            Some(marker) => {
                let at = entries.iter().position(|(_, entry)| entry["id"] == marker);
                1 + at.ok_or_else(|| Fault::new(404, format!("Volume {marker} could not be found.")))?
            }
        };
        let limit = query.get("limit").and_then(|limit| limit.parse().ok()).filter(|limit| *limit > 0);
        let size = storage.page_size.min(limit.unwrap_or(usize::MAX));
        let page: Vec<_> = entries.into_iter().skip(start).take(size).map(|(_, entry)| entry).collect();
        let last = page.last().filter(|_| page.len() == size).and_then(|last| last["id"].as_str());
        let next = last
            .map(|id| json!([{"rel": "next", "href": self.request.link(&["marker"], &[("marker", id)])}]));
        let mut body = wrap(collection, page);
        body.set_some(&format!("{collection}_links"), next);
        Ok(body)
    }
}

/// Cinder keeps whole seconds, and names no zone.
fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.000000").to_string()
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub(super) struct Api;

impl Service for Api {
    type State = OpenStack;

    fn operation(&self, cloud: &OpenStack, request: &Request) -> Option<Operation> {
        let (_, _, path) = cloud.split_path(request.path())?;
        match find_route(ROOT, request.method(), path) {
            Some((route, _)) => Some(route.operation),
            None => find_route(ROUTES, request.method(), path.strip_prefix("/v3")?)
                .map(|(route, _)| route.operation),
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
        for collection in ["volumes", "snapshots", "backups", "attachments"] {
            body.clear_collection(collection);
        }
    }
}

fn dispatch(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Reply> {
    let (identity, region, prefix, path) =
        cloud.split_path_mut(request.path()).ok_or_else(|| Reply::html(404))?;
    let (storage, root) = (&mut region.block_storage, format!("{}{prefix}", request.origin));
    if find_route(ROOT, request.method(), path).is_some() {
        return Ok(Reply::json(300, catalogue::versions(storage, &root)).header(VERSION_HEADER, "volume 3.0"));
    }
    let caller = keystone::authenticate(identity, request)?;
    let route = path.strip_prefix("/v3").and_then(|path| find_route(ROUTES, request.method(), path));
    let (route, path) = route.ok_or_else(|| Reply::html(404))?;
    let project = caller.project_id.ok_or_else(|| Fault::typical(403).into_reply())?;
    let asked =
        request.header(VERSION_HEADER).and_then(|version| version.strip_prefix("volume 3.")?.parse().ok());
    let microversion = asked.unwrap_or(0);
    if microversion > storage.max_microversion {
        return Err(
            Fault::new(406, format!("Version 3.{microversion} is not supported by the API.")).into_reply()
        );
    }

    let body = serde_json::from_slice(&request.body).unwrap_or_default();
    storage.catch_up();
    let result = (route.handler)(storage, &Call { request, caller, project, path, body, microversion, root });
    storage.catch_up();
    let reply = match result {
        Err(fault) => {
            let wait = (fault.status == 413).then_some("0");
            let reply = fault.into_reply().header("content-type", "application/json");
            wait.into_iter().fold(reply, |reply, wait| reply.header("retry-after", wait))
        }
        Ok(Value::Null) => Reply::empty(202),
        Ok(body) => Reply::json(if route.method == "POST" { 202 } else { 200 }, body),
    };
    Ok(reply.header(VERSION_HEADER, format!("volume 3.{microversion}")))
}
