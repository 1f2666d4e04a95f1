//! The API under `/api2/json`: its routes, and the checks that come before every handler.

mod auth;
mod call;
mod clone;
mod cluster;
mod content;
mod error;
mod ha;
mod isos;
mod lifecycle;
mod permissions;
mod qemu;
mod replication;
mod snapshots;
mod storage;
mod tasks;
mod update;

use serde_json::{Value, json};

use self::call::Call;
use self::error::{CONTENT_TYPE, Error};
use super::{Cluster, Version};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route};
use crate::json::{Object, wrap};

pub(super) const BASE_PATH: &str = "/api2/json";
const MAX_BODY_BYTES: usize = 512 * 1024;

type Handler = fn(&mut Cluster, &Call) -> Result<Value, Error>;

/// Each handler comes with the first version that has it.
static ROUTES: &[Route<(Version, Handler)>] = {
    use Version::{Pve8Early as Always, Pve9};
    &[
        Route::get("/version", (Always, version)),
        Route::login("/access/ticket", (Always, auth::create_ticket)),
        Route::get("/access/permissions", (Always, permissions::list)),
        Route::get("/cluster/resources", (Always, cluster::resources)),
        Route::get("/cluster/nextid", (Always, cluster::next_id)),
        Route::get("/cluster/status", (Always, cluster::status)),
        Route::get("/cluster/ha/groups", (Always, ha::groups)),
        Route::get("/cluster/ha/rules", (Pve9, ha::rules)),
        Route::get("/cluster/replication", (Always, replication::list)),
        Route::new("POST", "/cluster/replication", (Always, replication::create)),
        Route::get("/cluster/replication/{id}", (Always, replication::show)),
        Route::new("PUT", "/cluster/replication/{id}", (Always, replication::update)),
        Route::new("DELETE", "/cluster/replication/{id}", (Always, replication::delete)),
        Route::get("/storage", (Always, storage::definitions)),
        Route::get("/storage/{storage}", (Always, storage::definition)),
        Route::get("/nodes", (Always, cluster::hosts)),
        Route::get("/nodes/{node}/status", (Always, cluster::host_status)),
        Route::new("POST", "/nodes/{node}/qemu", (Always, lifecycle::create)),
        Route::new("DELETE", "/nodes/{node}/qemu/{vmid}", (Always, lifecycle::destroy)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/status/start", (Always, lifecycle::start)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/status/stop", (Always, lifecycle::stop)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/migrate", (Always, lifecycle::migrate)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/config", (Always, update::post)),
        Route::new("PUT", "/nodes/{node}/qemu/{vmid}/config", (Always, update::put)),
        Route::new("PUT", "/nodes/{node}/qemu/{vmid}/unlink", (Always, update::unlink)),
        Route::new("PUT", "/nodes/{node}/qemu/{vmid}/resize", (Always, update::resize)),
        Route::get("/nodes/{node}/qemu/{vmid}/pending", (Always, qemu::pending)),
        Route::get("/nodes/{node}/qemu/{vmid}/config", (Always, qemu::config)),
        Route::get("/nodes/{node}/qemu/{vmid}/snapshot", (Always, snapshots::list)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/snapshot", (Always, snapshots::create)),
        Route::new("DELETE", "/nodes/{node}/qemu/{vmid}/snapshot/{snapname}", (Always, snapshots::delete)),
        Route::new("POST", "/nodes/{node}/qemu/{vmid}/clone", (Always, clone::create)),
        Route::get("/nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config", (Always, snapshots::config)),
        Route::get("/nodes/{node}/qemu/{vmid}/status/current", (Always, qemu::status)),
        Route::get("/nodes/{node}/qemu/{vmid}/agent/network-get-interfaces", (Always, qemu::interfaces)),
        Route::get("/nodes/{node}/storage", (Always, storage::list)),
        Route::get("/nodes/{node}/storage/{storage}/status", (Always, storage::status)),
        Route::get("/nodes/{node}/storage/{storage}/content", (Always, content::list)),
        Route::new("POST", "/nodes/{node}/storage/{storage}/content", (Always, content::allocate)),
        Route::get("/nodes/{node}/storage/{storage}/content/{volume}", (Always, content::show)),
        Route::new("POST", "/nodes/{node}/storage/{storage}/content/{volume}", (Always, content::copy)),
        Route::new("DELETE", "/nodes/{node}/storage/{storage}/content/{volume}", (Always, content::delete)),
        Route::new("POST", "/nodes/{node}/storage/{storage}/upload", (Always, isos::upload)),
        Route::get("/nodes/{node}/replication", (Always, replication::states)),
        Route::get("/nodes/{node}/replication/{id}/status", (Always, replication::status)),
        Route::new(
            "POST",
            "/nodes/{node}/replication/{id}/schedule_now",
            (Always, replication::schedule_now),
        ),
        Route::get("/nodes/{node}/tasks", (Always, tasks::list)),
        Route::get("/nodes/{node}/tasks/{upid}/status", (Always, tasks::status)),
        Route::get("/nodes/{node}/tasks/{upid}/log", (Always, tasks::log)),
    ]
};

pub(super) fn routes(version: Version) -> impl Iterator<Item = (&'static str, &'static str)> {
    ROUTES
        .iter()
        .filter(move |route| route.handler.0 <= version)
        .map(|route| (route.method, route.operation.template))
}

/// The API as one host serves it.
pub(super) struct Api {
    /// Which of the online hosts this is, so that the host being called is never an offline one.
    pub position: usize,
}

impl Service for Api {
    type State = Cluster;

    const REQUESTS_PER_CONNECTION: u64 = 100;

    fn operation(&self, cluster: &Cluster, request: &Request) -> Option<Operation> {
        resolve(cluster.version, request).map(|(operation, ..)| operation)
    }

    fn answer(&self, cluster: &mut Cluster, request: &Request) -> Reply {
        cluster.end_due_tasks();
        let outcome = self.dispatch(cluster, request);
        if !cluster.replication_paused {
            cluster.run_due_jobs();
        }
        match outcome {
            Ok(data) => Reply::json(200, wrap("data", data)).header("content-type", CONTENT_TYPE),
            Err(error) => error.into_reply(cluster),
        }
    }

    fn failure(&self, cluster: &Cluster, status: u16) -> Reply {
        Error::typical(status).into_reply(cluster)
    }

    fn empty_list(&self, body: &mut Value) {
        body.clear_collection("data");
    }

    fn may_omit(&self, entry: &Value) -> bool {
        entry.get("vmid").is_some()
    }
}

impl Api {
    fn dispatch(&self, cluster: &mut Cluster, request: &Request) -> Result<Value, Error> {
        let Some(path) = request.path().strip_prefix(BASE_PATH) else {
            return Err(Error::plain(500, format!("no such file '{}'", request.path())));
        };
        if cluster.answering_host(self.position).is_some_and(|(_, host)| !host.has_cluster_file_system) {
            return Err(Error::no_cluster_file_system());
        }
        let route = resolve(cluster.version, request);
        let is_login = route.as_ref().is_some_and(|(operation, ..)| operation.is_login);
        let caller = if is_login { auth::Caller::Anonymous } else { auth::authenticate(cluster, request)? };
        check_framing(request)?;
        let (_, handler, path_params) = route.ok_or_else(|| {
            Error::new(501, format!("Method '{} {path}' not implemented", request.method()))
        })?;
        handler(cluster, &Call::new(caller, self.position, path_params, request)?)
    }
}

fn resolve(version: Version, request: &Request) -> Option<(Operation, Handler, PathParams)> {
    let path = request.path().strip_prefix(BASE_PATH)?;
    // The name of a volume takes the rest of the path, slashes included.
    let joined = path
        .split_once("/content/")
        .map(|(head, name)| format!("{head}/content/{}", name.replace('/', "%2F")));
    let (route, params) = find_route(ROUTES, request.method(), joined.as_deref().unwrap_or(path))?;
    let (since, handler) = route.handler;
    (since <= version).then_some((route.operation, handler, params))
}

fn check_framing(request: &Request) -> Result<(), Error> {
    let refusal = if request.header("transfer-encoding").is_some() {
        "chunked transfer encoding not supported".into()
    } else if !request.body.is_empty() && !matches!(request.method(), "POST" | "PUT") {
        format!("Unexpected content for method '{}'", request.method())
    } else if request.body.len() > MAX_BODY_BYTES {
        "for data too large".into()
    } else {
        return Ok(());
    };
    Err(Error::plain(501, refusal))
}

fn version(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&[])?;
    let (release, version) = match cluster.version {
        Version::Pve8Early => ("8.2", "8.2.4"),
        Version::Pve8 => ("8.4", "8.4.2"),
        Version::Pve9 => ("9.1", "9.1.3"),
    };
    Ok(json!({"release": release, "version": version, "repoid": crate::ids::digest(&version, 16)}))
}
