//! The balancer itself: type, algorithm, network and public interface.

use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_core::cloud::{CloudChange, Instance, Inventory};
use kubemoor_core::{Code, Finding, abridged};
use kubemoor_provider::misconfigured;

use super::diff::Diff;
use super::model::HcloudBalancer;
use super::ownership;
use crate::cloud::api::HcloudNetwork;
use crate::cloud::api::requests::{Algorithm, Attachment, BalancerAction};

const PRIVATE_ADDRESS: [&str; 2] = ["private-ipv4", "private-subnet-ip-range"];

/// Holds back invalid network settings in advance. Hetzner would refuse them only after a working balancer had been
/// taken apart to apply them.
pub(super) fn check(diff: &mut Diff<'_, '_>, balancer: Option<&HcloudBalancer>) {
    let options = &diff.desired.options;
    match diff.observed.network.as_deref() {
        Some(network) => check_private_address(diff, network, balancer),
        None if options.uses_private_ips || options.private_ip.is_some() => {
            let finding =
                misconfigured("private IPs are asked for, but there is no network", "set HCLOUD_NETWORK");
            let name = if options.uses_private_ips { "use-private-ip" } else { "private-ipv4" };
            diff.faults.hold(&[name], finding);
        }
        None => {}
    }
    let Some(HcloudBalancer { location, public_net, .. }) = balancer else { return };
    let is_unreachable =
        !public_net.enabled && options.is_private_only.is_none() && !options.uses_private_ips;
    if is_unreachable && !diff.faults.holds(&["use-private-ip"]) {
        let message =
            "the public interface is off, so the load balancer cannot reach its targets' public IPs";
        let finding =
            misconfigured(message, "set use-private-ip to true, or disable-public-network to false");
        diff.faults.hold(&["use-private-ip"], finding);
    }
    // A default may have changed since the balancer was created, so report only a place that the Service itself sets.
    let defaults = &diff.observed.defaults;
    let elsewhere = match (&options.location, &options.network_zone) {
        (Some(wanted), _) if options.location != defaults.location => {
            (!is_named(wanted, location.id, &location.name)).then_some(wanted)
        }
        (None, Some(zone)) if options.network_zone != defaults.network_zone => {
            (*zone != location.network_zone).then_some(zone)
        }
        _ => None,
    };
    if let Some(wanted) = elsewhere {
        let message = format!("the load balancer is in {}, and cannot move to {wanted}", location.name);
        let fix = "put the annotation back, or make the Service anew, which changes its address";
        diff.report(Finding::new(Code::SettingImmutable, message, fix));
    }
}

fn check_private_address(
    diff: &mut Diff<'_, '_>,
    network: &HcloudNetwork,
    balancer: Option<&HcloudBalancer>,
) {
    let options = &diff.desired.options;
    let attached = balancer.and_then(|own| own.private_net.iter().find(|net| net.network == network.id)?.ip);
    let (ip, subnet) = (options.private_ip.map(IpAddr::V4), options.private_subnet.map(IpNet::V4));
    if attached.is_some() && (ip.is_none() || ip == attached) {
        let is_annotated = options.private_subnet != diff.observed.defaults.private_subnet;
        if let Some((subnet, own)) =
            subnet.zip(attached).filter(|(subnet, own)| is_annotated && !subnet.contains(own))
        {
            let message = format!("the load balancer has {own}, and does not move to {subnet} by itself");
            diff.report(Finding::new(
                Code::SettingImmutable,
                message,
                "set private-ipv4 to an address in that subnet",
            ));
        }
        return;
    }
    let fits =
        |own: IpNet| subnet.is_none_or(|subnet| subnet == own) && ip.is_none_or(|ip| own.contains(&ip));
    if (ip.is_some() || subnet.is_some()) && !network.cloud_subnets().any(fits) {
        let message =
            format!("network {:?} has no subnet for the private address that is asked for", network.name);
        let finding = misconfigured(message, "correct private-ipv4 or private-subnet-ip-range");
        diff.faults.hold(&PRIVATE_ADDRESS, finding.with("its subnets", abridged(network.cloud_subnets())));
    }
    let Some(ip) = ip else { return };
    let accounts = diff.request.world.accounts_in(&diff.request.nodes.cloud);
    let inventories = accounts.filter_map(|account| account.inventory.as_ref());
    let is_attached = |server: &&Instance| server.id.parse().is_ok_and(|id| network.servers.contains(&id));
    let server = inventories
        .flat_map(Inventory::instances)
        .filter(|server| server.ips.contains(&ip))
        .find(is_attached);
    let holds = |other: &&HcloudBalancer| {
        other.private_net.iter().any(|net| net.network == network.id && net.ip == Some(ip))
    };
    let holder = (server.map(|server| format!("server {:?}", server.name)))
        .or_else(|| diff.observed.balancers().find(holds).map(HcloudBalancer::title))
        .or_else(|| {
            network.gateways().any(|gateway| gateway == ip).then(|| "the network's gateway".to_owned())
        });
    if let Some(holder) = holder {
        diff.faults
            .hold(&PRIVATE_ADDRESS, misconfigured(format!("{holder} has {ip}"), "correct private-ipv4"));
    }
}

fn is_named(id_or_name: &str, id: u64, name: &str) -> bool {
    id_or_name.eq_ignore_ascii_case(name) || id_or_name.parse() == Ok(id)
}

/// Plans the changes that must be made before listeners and targets are touched.
pub(super) fn prepare(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer, may_open: bool) {
    let (options, own_type) = (&diff.desired.options, &balancer.load_balancer_type);
    if let Some(kind) = options.kind.as_ref().filter(|kind| !is_named(kind, own_type.id, &own_type.name)) {
        let change = CloudChange::update("type", format!("change the type from {} to {kind}", own_type.name));
        diff.act(
            balancer,
            change,
            BalancerAction::ChangeType { load_balancer_type: kind.to_ascii_lowercase() },
        );
    }
    if options.is_private_only == Some(false) && !balancer.public_net.enabled && may_open {
        diff.act(
            balancer,
            CloudChange::add("public-interface", "switch the public interface on").gating(),
            BalancerAction::EnablePublicInterface {},
        );
    }
    let Some(network) = diff.observed.network.as_ref().filter(|_| !diff.faults.holds(&PRIVATE_ADDRESS))
    else {
        return;
    };
    let ip = options.private_ip.map(IpAddr::V4);
    let mut is_attached = false;
    for net in &balancer.private_net {
        if net.network == network.id && ip.is_none_or(|ip| net.ip == Some(ip)) {
            is_attached = true;
        } else if net.network != network.id && ownership::keeps_foreign(diff, balancer) {
            return;
        } else {
            let change = CloudChange::remove(
                format!("network/{}", net.network),
                format!("detach it from network {}", net.network),
            )
            .destructive()
            .gating();
            diff.act(balancer, change, BalancerAction::DetachFromNetwork { network: net.network });
        }
    }
    if !is_attached {
        let at = ip.map(|ip| format!(" as {ip}")).unwrap_or_default();
        let change = CloudChange::add(
            format!("network/{}", network.id),
            format!("attach it to network {:?}{at}", network.name),
        );
        let attachment = Attachment { network: Some(network.id), ip, ip_range: options.private_subnet };
        let change = CloudChange { gates_rest: options.uses_private_ips, ..change };
        diff.act(balancer, change, BalancerAction::AttachToNetwork(attachment));
    }
}

/// Plans the changes that come last: those that traffic does not depend on, and those that need private targets
/// first.
pub(super) fn finish(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer) {
    let (options, public) = (&diff.desired.options, &balancer.public_net);
    if let Some(algorithm) = options.algorithm.filter(|algorithm| *algorithm != balancer.algorithm.kind) {
        let change = CloudChange::update("algorithm", format!("change the algorithm to {algorithm}"));
        diff.act(balancer, change, BalancerAction::ChangeAlgorithm(Algorithm { kind: algorithm.to_owned() }));
    }
    for (address, wanted) in [(&public.ipv4, &options.ipv4_ptr), (&public.ipv6, &options.ipv6_ptr)] {
        if let Some((ip, name)) = address.ip.zip(wanted.as_ref()).filter(|_| address.dns_ptr != *wanted) {
            let change =
                CloudChange::update(format!("ptr/{ip}"), format!("point the PTR record of {ip} at {name}"));
            diff.act(balancer, change, BalancerAction::ChangeDnsPtr { ip, dns_ptr: name.clone() });
        }
    }
    if options.is_private_only == Some(true) && public.enabled && !diff.faults.holds(&["use-private-ip"]) {
        let change = CloudChange::remove("public-interface", "switch the public interface off").destructive();
        diff.act(balancer, change, BalancerAction::DisablePublicInterface {});
    }
}
