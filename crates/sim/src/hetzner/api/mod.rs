//! The Cloud API under `/v1`: its routes, tokens and rate limit.

mod error;
mod list;
mod networks;
mod selector;
mod servers;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use self::error::Error;
use super::{Hetzner, Project, RateLimit};
use crate::http::{Operation, PathParams, Query, Reply, Request, Route, Service, find_route};
use crate::ids;

pub(super) const BASE_PATH: &str = "/v1";

type Handler = fn(&mut Project, &Call) -> Result<Value, Error>;

static ROUTES: &[Route<Handler>] = &[
    Route::get("/servers", servers::list),
    Route::get("/servers/{id}", servers::show),
    Route::get("/networks", networks::list),
    Route::get("/networks/{id}", networks::show),
];

struct Call<'r> {
    path: PathParams,
    query: &'r Query,
    max_per_page: usize,
}

impl Call<'_> {
    /// The resource whose ID is in the path.
    fn find<'p, T>(&self, kind: &str, resources: &'p BTreeMap<u64, T>) -> Result<(u64, &'p T), Error> {
        let id = self.path.get("id").parse().ok();
        id.and_then(|id| Some((id, resources.get(&id)?)))
            .ok_or_else(|| Error::not_found(&format!("{kind} not found")))
    }
}

pub(super) struct Api;

impl Service for Api {
    type State = Hetzner;

    fn operation(&self, _: &Hetzner, request: &Request) -> Option<Operation> {
        resolve(request).map(|(route, _)| route.operation)
    }

    fn answer(&self, hetzner: &mut Hetzner, request: &Request) -> Reply {
        let token = request.header("authorization").and_then(|header| header.strip_prefix("Bearer "));
        let project = token
            .and_then(|token| hetzner.projects.values_mut().find(|project| project.tokens.contains(token)));
        let reply = match project {
            None => Error::typical(401).into_reply(),
            Some(project) => {
                let result = dispatch(project, hetzner.max_per_page, request);
                with_budget(
                    result.map_or_else(Error::into_reply, |body| Reply::json(200, body)),
                    &project.rate_limit,
                )
            }
        };
        reply.header("x-correlation-id", ids::hex(16))
    }

    fn failure(&self, _: &Hetzner, status: u16) -> Reply {
        Error::typical(status).into_reply().header("x-correlation-id", ids::hex(16))
    }

    fn empty_list(&self, body: &mut Value) {
        list::empty(body);
    }
}

fn resolve(request: &Request) -> Option<(&'static Route<Handler>, PathParams)> {
    find_route(ROUTES, request.method(), request.path().strip_prefix(BASE_PATH)?)
}

fn dispatch(project: &mut Project, max_per_page: usize, request: &Request) -> Result<Value, Error> {
    if !project.rate_limit.take() {
        return Err(Error::typical(429));
    }
    // A wrong path has the same code as a missing resource.
    let (route, path) = resolve(request).ok_or_else(|| Error::typical(404))?;
    (route.handler)(project, &Call { path, query: &request.query, max_per_page })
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
