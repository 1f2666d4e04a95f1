//! Neutron: its routes, and what their handlers share.

mod call;
mod error;
mod extensions;
mod floating_ips;
mod list;
mod networks;
mod port_update;
mod ports;
mod routers;
mod rules;
mod security_groups;
mod subnets;
mod tags;

use serde_json::{Value, json};

use self::call::Call;
use self::error::Error;
use super::{
    FloatingIp, Network, OpenStack, Port, Region, Router, Rule, SecurityGroup, Subnet, keystone, write,
};
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route, status_text};
use crate::json::Object;

/// The web servers in front of Neutron refuse longer URLs, which limits filters by many IDs.
const MAX_TARGET_BYTES: usize = 8190;

const COLLECTIONS: [&str; 8] = [
    "ports",
    "networks",
    "subnets",
    "routers",
    "floatingips",
    "security_groups",
    "security_group_rules",
    "extensions",
];

type Handler = fn(&mut Region, &Call) -> Result<Reply, Error>;

/// The version document, which needs no token.
static ROOT: &[Route<()>] = &[Route::get("/", ())];

/// Relative to `/v2.0`.
static ROUTES: &[Route<Handler>] = &[
    Route::get("/extensions", extensions::list),
    Route::get("/extensions/{alias}", extensions::show),
    Route::get("/networks", list::list::<Network>),
    Route::get("/networks/{id}", list::show::<Network>),
    Route::get("/subnets", list::list::<Subnet>),
    Route::get("/subnets/{id}", list::show::<Subnet>),
    Route::get("/ports", ports::list),
    Route::get("/ports/{id}", list::show::<Port>),
    write("PUT", "/ports/{id}", port_update::update),
    write("PUT", "/ports/{id}/tags", tags::replace::<Port>),
    write("PUT", "/ports/{id}/tags/{tag}", tags::add::<Port>),
    write("DELETE", "/ports/{id}/tags/{tag}", tags::remove::<Port>),
    Route::get("/routers", list::list::<Router>),
    Route::get("/routers/{id}", list::show::<Router>),
    write("PUT", "/routers/{id}", routers::update),
    write("PUT", "/routers/{id}/add_extraroutes", routers::add_routes),
    write("PUT", "/routers/{id}/remove_extraroutes", routers::remove_routes),
    Route::get("/floatingips", list::list::<FloatingIp>),
    Route::get("/floatingips/{id}", list::show::<FloatingIp>),
    write("POST", "/floatingips", floating_ips::create),
    write("PUT", "/floatingips/{id}", floating_ips::update),
    write("DELETE", "/floatingips/{id}", floating_ips::delete),
    write("PUT", "/floatingips/{id}/tags", tags::replace::<FloatingIp>),
    write("PUT", "/floatingips/{id}/tags/{tag}", tags::add::<FloatingIp>),
    write("DELETE", "/floatingips/{id}/tags/{tag}", tags::remove::<FloatingIp>),
    Route::get("/security-groups", list::list::<SecurityGroup>),
    Route::get("/security-groups/{id}", list::show::<SecurityGroup>),
    write("POST", "/security-groups", security_groups::create),
    write("PUT", "/security-groups/{id}", security_groups::update),
    write("DELETE", "/security-groups/{id}", security_groups::delete),
    write("PUT", "/security-groups/{id}/tags", tags::replace::<SecurityGroup>),
    write("PUT", "/security-groups/{id}/tags/{tag}", tags::add::<SecurityGroup>),
    write("DELETE", "/security-groups/{id}/tags/{tag}", tags::remove::<SecurityGroup>),
    Route::get("/security-group-rules", list::list::<Rule>),
    Route::get("/security-group-rules/{id}", list::show::<Rule>),
    write("POST", "/security-group-rules", rules::create),
    write("DELETE", "/security-group-rules/{id}", rules::delete),
];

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
            Error::http(status, status_text(status)).into_reply()
        }
    }

    fn empty_list(&self, body: &mut Value) {
        for collection in COLLECTIONS {
            body.clear_collection(collection);
        }
    }
}

fn resolve(request: &Request, path: &str) -> Option<(&'static Route<Handler>, PathParams)> {
    find_route(ROUTES, request.method(), path.strip_prefix("/v2.0")?)
}

fn dispatch(cloud: &mut OpenStack, request: &Request) -> Result<Reply, Reply> {
    if request.target().len() > MAX_TARGET_BYTES {
        return Err(Reply::html(414));
    }
    let (identity, region, prefix, path) =
        cloud.split_path_mut(request.path()).ok_or_else(|| Reply::html(404))?;
    if find_route(ROOT, request.method(), path).is_some() {
        let link = json!({"rel": "self", "href": format!("{}{prefix}/v2.0/", request.origin)});
        return Ok(Reply::json(
            200,
            json!({"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}),
        ));
    }
    let caller = keystone::authenticate(identity, request)?;
    let (route, path) = resolve(request, path)
        .filter(|(route, _)| extensions::provide(&region.neutron, route.operation.template))
        .ok_or_else(|| Error::no_such_path().into_reply())?;
    // A balancer whose deletion has had its time takes its port along.
    region.finish_due_changes();
    if let Some(project_id) = caller.project_id {
        region.ensure_default_group(project_id);
    }
    (route.handler)(region, &Call { request, caller, path }).map_err(Error::into_reply)
}

fn fixed_ips(region: &Region, port: &Port) -> Value {
    let entry =
        |ip: &String| json!({"subnet_id": region.subnet_holding(&port.network_id, ip), "ip_address": ip});
    port.fixed_ips.iter().map(entry).collect()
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
