//! A Neutron router's extra routes, and the allowed address pairs that let pods' packets out.

use std::collections::BTreeSet;
use std::sync::Arc;

use ipnet::IpNet;
use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_core::routes::{Route, RouteChange, RouteTable, RoutedPort};
use kubemoor_provider::{RouteWriter, Router, async_trait};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::api::networking::{self, network_of};
use crate::api::{OpenStackApi, OpenStackWrite, ResourceKind};

/// The owners of a router's ports on the networks that it serves: plain, distributed, and highly available.
const INTERFACES: [&str; 3] = [
    "network:router_interface",
    "network:router_interface_distributed",
    "network:ha_router_replicated_interface",
];

pub(crate) struct NeutronRouter {
    api: Arc<OpenStackApi>,
    id: String,
    /// Whether Neutron can add and remove single routes.
    is_atomic: OnceCell<bool>,
}

fn route_of(entry: &Value) -> Option<Route> {
    Some(Route {
        destination: network_of(entry["destination"].as_str()?)?,
        next_hop: entry["nexthop"].as_str()?.parse().ok()?,
    })
}

impl NeutronRouter {
    pub fn new(api: &Arc<OpenStackApi>, id: &str) -> Self {
        Self { api: Arc::clone(api), id: id.to_owned(), is_atomic: OnceCell::new() }
    }

    fn misconfigured(&self, problem: &str, fix: &str) -> CloudError {
        CloudError::new(ErrorKind::Misconfigured, format!("router {} {problem}", self.id)).with_fix(fix)
    }

    /// The subnets behind the router, and every port in them.
    async fn reach(
        &self,
        own_ports: &[networking::SecuredPort],
    ) -> Result<(Vec<IpNet>, Vec<RoutedPort>), CloudError> {
        let interfaces: Vec<_> =
            own_ports.iter().filter(|port| INTERFACES.contains(&&*port.device_owner)).collect();
        let Some(witness) = interfaces.first() else {
            let fix = "connect it to the Nodes' subnet, or correct router-id";
            return Err(self.misconfigured("has no interface that the project can see", fix));
        };
        let networks: BTreeSet<_> = interfaces.iter().map(|port| ("network_id", &*port.network_id)).collect();
        let query = Vec::from_iter(networks);
        let (mut subnets, ports) =
            futures::try_join!(self.api.subnets(&query), self.api.secured_ports(&query))?;
        // A route that leads to no port gets removed, so a list that is clearly incomplete must not be used.
        if subnets.is_empty() || ports.iter().all(|port| port.id != witness.id) {
            let detail = format!("Neutron's lists lack the interface or the subnet of router {}", self.id);
            return Err(CloudError::new(ErrorKind::BadAnswer, detail));
        }
        let served: BTreeSet<_> =
            interfaces.iter().flat_map(|port| &port.fixed_ips).map(|fixed| &fixed.subnet_id).collect();
        subnets.retain(|subnet| served.contains(&subnet.id));
        let ports = ports.iter().map(|port| RoutedPort {
            id: port.id.clone(),
            ips: port
                .fixed_ips
                .iter()
                .filter(|fixed| served.contains(&fixed.subnet_id))
                .map(|fixed| fixed.ip_address)
                .collect(),
            allowed: port.allowed(),
        });
        Ok((subnets.iter().map(|subnet| subnet.cidr).collect(), ports.collect()))
    }

    async fn set_route(&self, route: Route, is_wanted: bool) -> Result<(), WriteError> {
        let entry = json!({"destination": route.destination, "nexthop": route.next_hop});
        if *self.is_atomic.get_or_try_init(|| self.api.has_extension("extraroute-atomic")).await? {
            let action = if is_wanted { "add_extraroutes" } else { "remove_extraroutes" };
            return self.api.write(OpenStackWrite::change_route(&self.id, action, &entry)).await;
        }
        let edit = |routes: &mut _| {
            set_entry(routes, is_wanted.then_some(&entry), |own| route_of(own) == Some(route))
        };
        self.api.edit_list(ResourceKind::Router, &self.id, "routes", edit).await
    }

    async fn set_pair(&self, port: &str, cidr: IpNet, is_wanted: bool) -> Result<(), WriteError> {
        let entry = json!({"ip_address": cidr});
        let is_it = |pair: &Value| pair["ip_address"].as_str().and_then(network_of) == Some(cidr);
        let edit = |pairs: &mut _| set_entry(pairs, is_wanted.then_some(&entry), is_it);
        self.api.edit_list(ResourceKind::Port, port, "allowed_address_pairs", edit).await
    }
}

/// Adds `wanted` unless an entry matches `is_it`. With `None`, removes the entries that match.
fn set_entry(list: &mut Vec<Value>, wanted: Option<&Value>, is_it: impl Fn(&Value) -> bool) {
    match wanted {
        Some(_) if list.iter().any(&is_it) => {}
        Some(entry) => list.push(entry.clone()),
        None => list.retain(|entry| !is_it(entry)),
    }
}

#[async_trait]
impl Router for NeutronRouter {
    async fn read(&self) -> Result<RouteTable, CloudError> {
        // Routes first: a route to a port that was made after the ports were read would look stale.
        let of_router = [("device_id", &*self.id)];
        let (router, own_ports) =
            futures::try_join!(self.api.router(&self.id), self.api.secured_ports(&of_router))?;
        let router = router
            .ok_or_else(|| self.misconfigured("does not exist in this project", "correct router-id"))?;
        let routes = router.routes.ok_or_else(|| {
            let fix = "remove router-id, and let the CNI tunnel";
            self.misconfigured("takes no routes: Neutron lacks the extension extraroute", fix)
        })?;
        let (subnets, ports) = self.reach(&own_ports).await?;
        Ok(RouteTable {
            range: None,
            title: format!("router {:?}", router.name),
            routes: routes.iter().filter_map(route_of).collect(),
            subnets,
            skip_advice: "connect the router to the Node's subnet, or let the CNI tunnel to the Node",
            ports: Some(ports),
            attached: Vec::new(),
        })
    }
}

#[async_trait]
impl RouteWriter for NeutronRouter {
    async fn write(&self, change: &RouteChange) -> Result<(), WriteError> {
        match change {
            RouteChange::Add(route) => self.set_route(*route, true).await,
            RouteChange::Remove(route) => self.set_route(*route, false).await,
            RouteChange::Allow { port, cidr } => self.set_pair(port, *cidr, true).await,
            RouteChange::Revoke { port, cidr } => self.set_pair(port, *cidr, false).await,
        }
    }
}
