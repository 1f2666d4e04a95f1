//! The Findings for a route that is not created, or not removed.

use ipnet::IpNet;

use super::{Route, RouteTable};
use crate::Fix;
use crate::cloud::AccountView;
use crate::cluster::{Family, Node};
use crate::{Code, Finding, abridged, keys, shell_word};

fn no_route(table: &RouteTable, cidr: IpNet) -> String {
    format!("pod CIDR {cidr} gets no route in {}", table.title)
}

pub(super) fn skipped(table: &RouteTable, cidr: IpNet) -> Finding {
    let family = Family::of(cidr.addr());
    Finding::new(Code::RouteSkipped, no_route(table, cidr), table.skip_advice)
        .with("cause", format!("the Node has no {family} InternalIP in a subnet that routes can lead to"))
        .with("subnets", abridged(&table.subnets))
}

pub(super) fn too_wide(table: &RouteTable, cidr: IpNet, subnet: IpNet) -> Finding {
    let fix = "a pod CIDR cannot be changed, so correct what allocates them, and register the Node again";
    Finding::new(Code::RouteBlocked, no_route(table, cidr), fix)
        .with("cause", format!("it covers the subnet {subnet}, whose traffic the route would take"))
}

/// The cloud does not say why it calls a destination invalid. If that lies outside the network, this does.
pub(super) fn with_ranges(refusal: Finding, table: &RouteTable, route: Route) -> Finding {
    let Some(range) = table.range.filter(|range| !range.contains(&route.destination)) else { return refusal };
    let fix = format!(
        "give kube-controller-manager and Kubemoor a --cluster-cidr inside {range} and outside its subnets, and \
         register the Node again; or let the CNI tunnel, and give --configure-cloud-routes=false"
    );
    refusal
        .with_fix(fix)
        .with("cause", format!("pod CIDR {} lies outside the network's range, {range}", route.destination))
}

pub(super) fn no_cluster_cidr(table: &RouteTable, cidr: IpNet) -> Finding {
    let fix = "give --cluster-cidr the value that kube-controller-manager has; if the CNI tunnels between \
               Nodes, give --configure-cloud-routes=false";
    Finding::new(Code::RouteMissing, no_route(table, cidr), fix)
        .with("cause", "routes are on, but none is made without --cluster-cidr")
}

/// The Finding for a pod CIDR that none of `cluster_cidrs` holds.
pub fn outside(cidr: IpNet, cluster_cidrs: &[IpNet]) -> Finding {
    let message = format!("pod CIDR {cidr} lies outside --cluster-cidr, so its route will outlive the Node");
    Finding::new(
        Code::ClusterCIDRMisconfigured,
        message,
        "give --cluster-cidr the value that kube-controller-manager has",
    )
    .with("--cluster-cidr", abridged(cluster_cidrs))
}

fn in_the_way(table: &RouteTable, wanted: Route, other: Route, why: &str, fix: impl Into<Fix>) -> Finding {
    Finding::new(Code::RouteBlocked, format!("route {wanted} cannot be added to {}", table.title), fix)
        .with(format!("route {other}"), format!("is in the way, and is left alone, as {why}"))
}

pub(super) fn blocked(table: &RouteTable, node: &Node, wanted: Route, other: Route, why: &str) -> Finding {
    let lead = "clusters that share a network, such as a restored copy and its original, need different pod CIDRs; if \
         nothing uses that route, run: ";
    let command = format!(
        "kubectl annotate --overwrite node {} {}={}",
        shell_word(&node.name),
        keys::REPLACE_ROUTE,
        other.next_hop
    );
    in_the_way(table, wanted, other, why, Fix::command(lead, command))
}

pub(super) fn shared_cidr(table: &RouteTable, wanted: Route, other: Route, holder: &Node) -> Finding {
    let fix = "two Nodes cannot share a pod CIDR, so delete one of them and let it register again";
    in_the_way(table, wanted, other, &format!("it is the route of Node {}", holder.name), fix)
}

pub(super) fn another_project(account: &AccountView, table: &RouteTable) -> Finding {
    let profile = &account.profile;
    let message = format!("the credentials see no Node's {} in {}", profile.noun, profile.title);
    Finding::new(Code::CloudMisconfigured, message, &profile.scope_advice)
        .with("effect", format!("no route is added to {} or removed from it", table.title))
}

pub(super) fn not_restored(table: &RouteTable, route: Route) -> Finding {
    Finding::new(
        Code::RouteLeftAlone,
        format!("route {route} is not put back in {} while the Node's kubelet is silent", table.title),
        "start the kubelet; none is needed in a restored copy of a cluster",
    )
    .with("cause", "this may be a restored copy, and the original may have changed the route since")
}

pub(super) fn not_removed(table: &RouteTable, routes: &[Route]) -> Finding {
    Finding::new(
        Code::RouteLeftAlone,
        format!("routes in {} that were made for Nodes which are gone are not removed", table.title),
        "none is needed in a restored copy of a cluster; otherwise delete the routes or the old servers",
    )
    .with("routes", abridged(routes))
    .with("cause", "their servers exist, and no Ready Node has a record of them, so this may be a copy")
}
