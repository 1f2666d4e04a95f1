//! `/routers`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde_json::{Value, json};

use super::list::{self, Resource, find};
use super::{Call, Error, fixed_ips, standard_attributes};
use crate::http::Reply;
use crate::json::{Object, wrap};
use crate::openstack::cidr;
use crate::openstack::input::{Flaw, Input, Kind, Schema, optional, required};
use crate::openstack::router::GATEWAY_OWNER;
use crate::openstack::{ExtraRoute, Region, Router};

const ROUTES: Kind =
    Kind::List(&Kind::Object(&[&[required("destination", Kind::Cidr), required("nexthop", Kind::Ip)]]));
const UPDATE: Schema = &[&[optional("name", Kind::Text), optional("routes", ROUTES)]];
const ATOMIC: Schema = &[&[required("routes", ROUTES)]];

impl Resource for Router {
    const NAME: &str = "Router";
    const MEMBER: &str = "router";
    const COLLECTION: &str = "routers";
    const FILTERS: &[&str] = &["name", "status", "admin_state_up"];

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.routers
    }

    fn is_visible(&self, _: &Region, call: &Call) -> bool {
        call.caller.may_read(&self.project_id)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let gateway = region.ports_of(id).find(|port| port.device_owner == GATEWAY_OWNER).map(|port| {
            json!({"network_id": port.network_id, "external_fixed_ips": fixed_ips(region, port), "enable_snat": true})
        });
        let mut body = standard_attributes(id, &self.project_id, self.created);
        body.merge(json!({
            "name": self.name,
            "admin_state_up": true,
            "status": "ACTIVE",
            "external_gateway_info": gateway,
            "availability_zones": [],
            "availability_zone_hints": [],
            "flavor_id": null,
            "revision_number": self.revision,
        }));
        body.set_some("routes", region.neutron.has("extraroute").then(|| json!(self.routes)));
        body
    }
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body("router", UPDATE)?);
    let mut router = find::<Router>(region, call, id)?.clone();
    body.assign("name", &mut router.name);
    if body.get("routes").is_some() {
        if !region.neutron.has("extraroute") {
            return Err(Flaw::Unknown("routes".into()).into());
        }
        router.routes = requested_routes(&body)?;
        if router.routes.iter().collect::<BTreeSet<_>>().len() < router.routes.len() {
            return Err(Error::http(400, "Invalid input for routes. Reason: Duplicate hostroute."));
        }
        check_routes(region, id, &router.routes)?;
    }
    store(region, call, router)?;
    list::one::<Router>(200, region, call, id)
}

pub(super) fn add_routes(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    change_routes(region, call, |routes, route| {
        if !routes.contains(&route) {
            routes.push(route);
        }
    })
}

pub(super) fn remove_routes(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    change_routes(region, call, |routes, route| routes.retain(|own| *own != route))
}

fn change_routes(
    region: &mut Region,
    call: &Call,
    apply: fn(&mut Vec<ExtraRoute>, ExtraRoute),
) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body("router", ATOMIC)?);
    let mut router = find::<Router>(region, call, id)?.clone();
    for route in requested_routes(&body)? {
        apply(&mut router.routes, route);
    }
    // The whole result is checked, so one bad old route blocks every change that keeps it.
    check_routes(region, id, &router.routes)?;
    store(region, call, router)?;

    // These two calls skip the filter that hides internal attributes.
    let is_gateway =
        |id: &String| region.ports.all().get(id).is_some_and(|port| port.device_owner == GATEWAY_OWNER);
    let mut body = find::<Router>(region, call, id)?.render(id, region);
    body.merge(json!({
        "gw_port_id": region.ports.of_device(id).into_iter().find(is_gateway),
        "enable_snat": true,
        "distributed": false,
        "ha": false,
        "ha_vr_id": 0,
        "enable_default_route_ecmp": false,
        "enable_default_route_bfd": false,
    }));
    Ok(Reply::json(200, wrap("router", body)))
}

fn store(region: &mut Region, call: &Call, router: Router) -> Result<(), Error> {
    call.check_revision(region, router.revision)?;
    region.routers.insert(call.path.get("id").into(), Router { revision: router.revision + 1, ..router });
    Ok(())
}

fn requested_routes(body: &Value) -> Result<Vec<ExtraRoute>, Error> {
    let canonical = |entry: &Value| {
        let destination = cidr::parse(entry.text("destination")).filter(|range| *range == range.trunc());
        match destination.zip(entry.read::<IpAddr>("nexthop")) {
            Some((destination, nexthop)) => {
                Ok(ExtraRoute::new(&destination.to_string(), &nexthop.to_string()))
            }
            None => {
                let destination = entry.text("destination");
                Err(Error::http(
                    400,
                    &format!("Invalid input for routes. Reason: '{destination}' is not a recognized CIDR."),
                ))
            }
        }
    };
    body.entries("routes").iter().map(canonical).collect()
}

fn check_routes(region: &Region, id: &str, routes: &[ExtraRoute]) -> Result<(), Error> {
    let own: Vec<_> =
        region.ports_of(id).flat_map(|port| port.fixed_ips.iter().map(|ip| (&port.network_id, ip))).collect();
    let subnets: Vec<_> = own
        .iter()
        .filter_map(|(network_id, ip)| region.subnets.get(region.subnet_holding(network_id, ip)?))
        .collect();
    for ExtraRoute { nexthop, .. } in routes {
        if !subnets.iter().any(|subnet| subnet.holds(nexthop)) {
            return Err(invalid(routes, "the nexthop is not connected with router"));
        }
        if own.iter().any(|(_, ip)| *ip == nexthop) {
            return Err(invalid(routes, "the nexthop is used by router"));
        }
    }
    let limit = region.neutron.max_routes;
    if routes.len() <= limit {
        Ok(())
    } else if region.neutron.max_routes_is_quota {
        Err(Error::over_quota("router_route"))
    } else {
        let message = format!(
            "Unable to complete operation for {id}. The number of routes exceeds the maximum {limit}."
        );
        Err(Error::new(400, "RoutesExhausted", message))
    }
}

/// The message lists all routes, and does not say which is at fault.
fn invalid(routes: &[ExtraRoute], reason: &str) -> Error {
    let show = |route: &ExtraRoute| {
        format!("{{'destination': '{}', 'nexthop': '{}'}}", route.destination, route.nexthop)
    };
    let routes = routes.iter().map(show).collect::<Vec<_>>().join(", ");
    Error::new(400, "InvalidRoutes", format!("Invalid format for routes: [{routes}], {reason}"))
}
