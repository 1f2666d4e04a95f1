//! The Cloud API under `/v1`: its routes, tokens and rate limit.

mod actions;
mod certificates;
mod error;
mod firewalls;
mod input;
mod labels;
mod list;
mod load_balancer_types;
mod load_balancers;
mod locations;
mod networks;
mod routes;
mod selector;
mod server_lifecycle;
mod servers;
mod volumes;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use self::error::Error;
use self::input::Input;
use self::load_balancers::{attachment, listeners, settings, targets};
use super::{Hetzner, Project, RateLimit};
use crate::http::{Operation, PathParams, Query, Reply, Request, Route, Service, find_route};
use crate::ids;
use crate::json::Object;

pub(super) const BASE_PATH: &str = "/v1";

/// Returns the body of the answer; null stands for none.
type Handler = fn(&mut Project, &Call) -> Result<Value, Error>;

static ROUTES: &[Route<Handler>] = &[
    Route::get("/servers", servers::list),
    Route::get("/servers/{id}", servers::show),
    post("/servers", server_lifecycle::create),
    route("DELETE", "/servers/{id}", server_lifecycle::delete),
    Route::get("/server_types", server_lifecycle::list_types),
    post("/servers/{id}/actions/poweroff", |project, call| {
        servers::switch(project, call, "stop_server", "off")
    }),
    post("/servers/{id}/actions/poweron", |project, call| {
        servers::switch(project, call, "start_server", "running")
    }),
    Route::get("/volumes", volumes::list),
    post("/volumes", volumes::create),
    Route::get("/volumes/{id}", volumes::show),
    route("DELETE", "/volumes/{id}", volumes::delete),
    Route::get("/volumes/{id}/actions", volumes::list_actions),
    post("/volumes/{id}/actions/attach", volumes::attach),
    post("/volumes/{id}/actions/detach", volumes::detach),
    post("/volumes/{id}/actions/resize", volumes::resize),
    Route::get("/firewalls", firewalls::list),
    Route::get("/networks", networks::list),
    Route::get("/networks/{id}", networks::show),
    post("/networks/{id}/actions/add_route", routes::add),
    post("/networks/{id}/actions/delete_route", routes::delete),
    Route::get("/load_balancers", load_balancers::list),
    post("/load_balancers", load_balancers::create),
    Route::get("/load_balancers/{id}", load_balancers::show),
    route("PUT", "/load_balancers/{id}", load_balancers::update),
    route("DELETE", "/load_balancers/{id}", load_balancers::delete),
    post("/load_balancers/{id}/actions/add_service", listeners::add),
    post("/load_balancers/{id}/actions/update_service", listeners::update),
    post("/load_balancers/{id}/actions/delete_service", listeners::delete),
    post("/load_balancers/{id}/actions/add_target", targets::add),
    post("/load_balancers/{id}/actions/remove_target", targets::remove),
    post("/load_balancers/{id}/actions/attach_to_network", attachment::attach),
    post("/load_balancers/{id}/actions/detach_from_network", attachment::detach),
    post("/load_balancers/{id}/actions/change_algorithm", settings::change_algorithm),
    post("/load_balancers/{id}/actions/change_type", settings::change_type),
    post("/load_balancers/{id}/actions/change_dns_ptr", settings::change_dns_ptr),
    post("/load_balancers/{id}/actions/change_protection", settings::change_protection),
    post("/load_balancers/{id}/actions/enable_public_interface", settings::enable_public_interface),
    post("/load_balancers/{id}/actions/disable_public_interface", settings::disable_public_interface),
    Route::get("/load_balancer_types", load_balancer_types::list),
    Route::get("/load_balancer_types/{id}", load_balancer_types::show),
    Route::get("/locations", locations::list),
    Route::get("/locations/{id}", locations::show),
    Route::get("/datacenters", |_, _| Err(Error::typical(410))),
    Route::get("/certificates", certificates::list),
    post("/certificates", certificates::create),
    Route::get("/certificates/{id}", certificates::show),
    route("PUT", "/certificates/{id}", certificates::update),
    route("DELETE", "/certificates/{id}", certificates::delete),
    post("/certificates/{id}/actions/retry", certificates::retry),
    Route::get("/actions", actions::list),
    Route::get("/actions/{id}", actions::show),
];

const fn route(method: &'static str, template: &'static str, handler: Handler) -> Route<Handler> {
    Route::new(method, template, handler)
}

const fn post(template: &'static str, handler: Handler) -> Route<Handler> {
    route("POST", template, handler)
}

struct Call<'r> {
    path: PathParams,
    query: &'r Query,
    body: Value,
    /// Everything but the caller's project.
    account: &'r Hetzner,
}

impl Call<'_> {
    /// The resource whose ID is in the path.
    fn find<'p, T>(&self, kind: &str, resources: &'p BTreeMap<u64, T>) -> Result<(u64, &'p T), Error> {
        self.id()
            .and_then(|id| Some((id, resources.get(&id)?)))
            .ok_or_else(|| Error::not_found(&format!("{kind} not found")))
    }

    fn id(&self) -> Option<u64> {
        self.path.get("id").parse().ok()
    }

    fn input(&self) -> Input<'_> {
        Input::new(&self.body)
    }
}

pub(super) struct Api;

impl Service for Api {
    type State = Hetzner;

    fn operation(&self, _: &Hetzner, request: &Request) -> Option<Operation> {
        resolve(request.method(), request).map(|(route, _)| route.operation)
    }

    fn answer(&self, hetzner: &mut Hetzner, request: &Request) -> Reply {
        hetzner.projects.values_mut().for_each(Project::catch_up);
        let token = request.header("authorization").and_then(|header| header.strip_prefix("Bearer "));
        // The project is taken out for the call, so that a handler can change it and read the others.
        let caller = token.and_then(|token| {
            let knows_token = |_: &String, project: &mut Project| {
                project.tokens.contains(token) || project.read_only_tokens.contains(token)
            };
            Some((token, hetzner.projects.extract_if(.., knows_token).next()?))
        });
        let reply = match caller {
            None => Error::typical(401).into_reply(),
            Some((token, (name, mut project))) => {
                let reply = dispatch(&mut project, hetzner, token, request).unwrap_or_else(Error::into_reply);
                let reply = with_budget(reply, budget(&mut project, request));
                // An action of no duration is over even for a test that reads the state directly.
                project.finish_due_actions();
                hetzner.projects.insert(name, project);
                reply
            }
        };
        reply.header("x-correlation-id", ids::hex(16))
    }

    fn failure(&self, _: &Hetzner, status: u16) -> Reply {
        Error::typical(status).into_reply().header("x-correlation-id", ids::hex(16))
    }

    fn empty_list(&self, body: &mut Value) {
        list::empty(body);
        body.clear_collection("actions");
    }
}

fn resolve(method: &str, request: &Request) -> Option<(&'static Route<Handler>, PathParams)> {
    find_route(ROUTES, method, request.path().strip_prefix(BASE_PATH)?)
}

fn dispatch(
    project: &mut Project,
    account: &Hetzner,
    token: &str,
    request: &Request,
) -> Result<Reply, Error> {
    if !budget(project, request).take() {
        return Err(Error::typical(429));
    }
    let (route, path) = resolve(request.method(), request).ok_or_else(|| not_served(request))?;
    let is_write = route.method != "GET";
    if is_write && project.read_only_tokens.contains(token) {
        return Err(Error::new(401, "token_readonly", "the token may only read"));
    }
    if is_write && account.in_maintenance {
        return Err(Error::new(403, "maintenance", "cannot perform operation due to maintenance"));
    }
    let body = if is_write { input::parse(&request.body)? } else { Value::Null };
    Ok(match (route.handler)(project, &Call { path, query: &request.query, body, account })? {
        Value::Null => Reply::empty(204),
        body => Reply::json(if route.method == "POST" { 201 } else { 200 }, body),
    })
}

fn not_served(request: &Request) -> Error {
    if resolve("POST", request).is_some() {
        Error::typical(405)
    } else if request.path().contains("/actions/") {
        Error::unknown_action()
    } else {
        // A wrong path has the same code as a missing resource.
        Error::typical(404)
    }
}

fn budget<'p>(project: &'p mut Project, request: &Request) -> &'p mut RateLimit {
    let reads_actions =
        request.path().strip_prefix(BASE_PATH).is_some_and(|path| path.starts_with("/actions"));
    if reads_actions { &mut project.action_rate_limit } else { &mut project.rate_limit }
}

/// `RateLimit-Reset` is when the budget will be full, not when the next call is allowed.
fn with_budget(reply: Reply, budget: &RateLimit) -> Reply {
    let full_at = Timestamp::now().checked_add(budget.time_until_full()).unwrap_or(Timestamp::MAX);
    reply
        .header("ratelimit-limit", budget.limit())
        .header("ratelimit-remaining", budget.remaining())
        .header("ratelimit-reset", full_at.as_second())
}

fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}
