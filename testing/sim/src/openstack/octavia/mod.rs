//! Octavia: its routes and versions.

mod balancers;
mod change;
mod driver;
mod error;
mod list;
mod listeners;
mod members;
mod monitors;
mod pools;
mod schema;
mod view;
mod vip;

use serde_json::{Value, json};

use self::error::Error;
use super::input::{self, Kind};
use super::keystone::{self, Caller};
use super::{OpenStack, Region, write};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route, status_text};
use crate::json::{Object, wrap};

const PROVIDERS_SINCE: u32 = 1;

type Handler = fn(&mut Region, &Call) -> Result<Reply, Error>;

/// The version document, which needs no token.
static ROOT: &[Route<()>] = &[Route::get("/", ())];

/// Relative to `/v2` or `/v2.0`.
static ROUTES: &[Route<Handler>] = &[
    Route::get("/lbaas/providers", providers),
    Route::get("/lbaas/loadbalancers", |region, call| list::list(&view::BALANCERS, region, call)),
    Route::get("/lbaas/loadbalancers/{id}", |region, call| list::show(&view::BALANCERS, region, call)),
    Route::get("/lbaas/loadbalancers/{id}/status", balancers::status_tree),
    Route::get("/lbaas/loadbalancers/{id}/statuses", balancers::status_tree),
    write("POST", "/lbaas/loadbalancers", balancers::create),
    write("PUT", "/lbaas/loadbalancers/{id}", balancers::update),
    write("DELETE", "/lbaas/loadbalancers/{id}", balancers::delete),
    Route::get("/lbaas/listeners", |region, call| list::list(&view::LISTENERS, region, call)),
    Route::get("/lbaas/listeners/{id}", |region, call| list::show(&view::LISTENERS, region, call)),
    write("POST", "/lbaas/listeners", listeners::create),
    write("PUT", "/lbaas/listeners/{id}", listeners::update),
    write("DELETE", "/lbaas/listeners/{id}", listeners::delete),
    Route::get("/lbaas/pools", |region, call| list::list(&view::POOLS, region, call)),
    Route::get("/lbaas/pools/{id}", |region, call| list::show(&view::POOLS, region, call)),
    write("POST", "/lbaas/pools", pools::create),
    write("PUT", "/lbaas/pools/{id}", pools::update),
    write("DELETE", "/lbaas/pools/{id}", pools::delete),
    Route::get("/lbaas/pools/{pool_id}/members", |region, call| list::list(&view::MEMBERS, region, call)),
    Route::get("/lbaas/pools/{pool_id}/members/{id}", |region, call| {
        list::show(&view::MEMBERS, region, call)
    }),
    write("POST", "/lbaas/pools/{pool_id}/members", members::create),
    write("PUT", "/lbaas/pools/{pool_id}/members", members::update_all),
    write("PUT", "/lbaas/pools/{pool_id}/members/{id}", members::update),
    write("DELETE", "/lbaas/pools/{pool_id}/members/{id}", members::delete),
    Route::get("/lbaas/healthmonitors", |region, call| list::list(&view::MONITORS, region, call)),
    Route::get("/lbaas/healthmonitors/{id}", |region, call| list::show(&view::MONITORS, region, call)),
    write("POST", "/lbaas/healthmonitors", monitors::create),
    write("PUT", "/lbaas/healthmonitors/{id}", monitors::update),
    write("DELETE", "/lbaas/healthmonitors/{id}", monitors::delete),
];

struct Call<'c> {
    request: &'c Request,
    caller: Caller<'c>,
    path: PathParams,
}

impl Call<'_> {
    fn body(&self, region: &Region, root: &'static str, kind: Kind) -> Result<Value, Error> {
        input::parse(&self.request.body, root, kind, region.octavia.max_version)
            .map_err(|flaw| Error::of_body(root, flaw))
    }

    /// Anything that does not read as true is false.
    fn flag(&self, key: &str) -> bool {
        let text = self.request.query.get(key).unwrap_or_default().to_lowercase();
        ["1", "t", "true", "on", "y", "yes"].contains(&text.as_str())
    }

    /// Unlike Nova and Neutron, Octavia admits that another project's object exists.
    fn authorize(&self, project_id: &str) -> Result<(), Error> {
        if self.caller.may_read(project_id) { Ok(()) } else { Err(Error::forbidden()) }
    }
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
        dispatch(cloud, request).unwrap_or_else(|refusal| refusal)
    }

    fn failure(&self, cloud: &OpenStack, status: u16) -> Reply {
        if status == 401 {
            keystone::unauthorized(&cloud.identity)
        } else {
            Error::new(status, status_text(status)).into_reply()
        }
    }

    fn empty_list(&self, body: &mut Value) {
        for collection in ["loadbalancers", "listeners", "pools", "members", "healthmonitors", "providers"] {
            body.clear_collection(collection);
        }
    }
}

fn resolve(request: &Request, path: &str) -> Option<(&'static Route<Handler>, PathParams)> {
    find_route(ROUTES, request.method(), path.strip_prefix("/v2.0").or_else(|| path.strip_prefix("/v2"))?)
}

fn dispatch(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Reply> {
    let (identity, region, prefix, path) =
        cloud.split_path_mut(request.path()).ok_or_else(|| Reply::html(404))?;
    if find_route(ROOT, request.method(), path).is_some() {
        return Ok(versions(region.octavia.max_version, &format!("{}{prefix}/v2", request.origin)));
    }
    if region.octavia.max_body_bytes.is_some_and(|most| request.body.len() > most) {
        let (message, title) = ("Request is too large.", "Request Entity Too Large");
        return Err(Reply::json(
            413,
            json!({"message": message, "code": format!("413 {title}"), "title": title}),
        ));
    }
    let caller = keystone::authenticate(identity, request)?;
    let (route, path) = resolve(request, path).ok_or_else(|| Error::no_such_path().into_reply())?;
    region.finish_due_changes();
    let reply = (route.handler)(region, &Call { request, caller, path });
    region.finish_due_changes();
    reply.map_err(Error::into_reply)
}

fn versions(max_version: u32, url: &str) -> Reply {
    let version = |minor: u32| {
        json!({
            "id": format!("v2.{minor}"),
            "status": if minor == max_version { "CURRENT" } else { "SUPPORTED" },
            "updated": "2016-12-11T00:00:00Z",
            "links": [{"href": url, "rel": "self"}],
        })
    };
    Reply::json(200, wrap("versions", Value::from_iter((0..=max_version).map(version))))
}

fn providers(region: &mut Region, _: &Call) -> Result<Reply, Error> {
    if region.octavia.max_version < PROVIDERS_SINCE {
        return Err(Error::no_such_path());
    }
    let provider = |name: &String| json!({"name": name, "description": format!("The {name} driver")});
    Ok(Reply::json(200, wrap("providers", Value::from_iter(region.octavia.providers.iter().map(provider)))))
}
