//! What the providers' drivers refuse, with 501, after Octavia itself has accepted it.

use super::Error;
use crate::openstack::subnet::is_ipv6;
use crate::openstack::{Listener, LoadBalancer, Member, Monitor, Pool, Region};

pub(super) fn check_balancer(balancer: &LoadBalancer) -> Result<(), Error> {
    if balancer.is_ovn() && (balancer.flavor_id.is_some() || balancer.zone.is_some()) {
        let text = "Provider 'ovn' does not support a requested action: This provider does not support validating flavors or availability zones.";
        return Err(Error::new(501, text));
    }
    Ok(())
}

/// Of the children of a new balancer, amphora checks none.
pub(super) fn check_children(region: &Region, owner: &LoadBalancer) -> Result<(), Error> {
    if !owner.is_ovn() {
        return Ok(());
    }
    owner.listeners.iter().try_for_each(|listener| check_listener(owner, listener))?;
    owner.pools.iter().try_for_each(|pool| {
        check_pool(owner, pool)?;
        pool.monitor.iter().try_for_each(|monitor| check_monitor(owner, monitor))?;
        pool.members.iter().try_for_each(|member| {
            // Here alone, OVN takes a member with no subnet to be on the VIP's.
            let subnet_id = member.subnet_id.as_ref().unwrap_or(&owner.vip.subnet_id);
            check_member(region, owner, pool, &member.clone().subnet(subnet_id))
        })
    })
}

pub(super) fn check_listener(owner: &LoadBalancer, listener: &Listener) -> Result<(), Error> {
    check_protocol(owner, &listener.protocol)?;
    refuse_if(owner.is_ovn() && !listener.allowed_cidrs.is_empty(), owner, "allowed_cidrs option")
}

pub(super) fn check_pool(owner: &LoadBalancer, pool: &Pool) -> Result<(), Error> {
    check_protocol(owner, &pool.protocol)?;
    let lacks_algorithm = if owner.is_ovn() {
        !pool.algorithm.starts_with("SOURCE_IP")
    } else {
        pool.algorithm == "SOURCE_IP_PORT"
    };
    refuse_if(lacks_algorithm, owner, &format!("{} algorithm", pool.algorithm))?;
    pool.persistence.iter().try_for_each(|kind| {
        refuse_if(owner.is_ovn() && kind != "SOURCE_IP", owner, &format!("{kind} session persistence"))
    })
}

pub(super) fn check_member(
    region: &Region,
    owner: &LoadBalancer,
    pool: &Pool,
    member: &Member,
) -> Result<(), Error> {
    let is_monitored_elsewhere = member.monitor_port.is_some() || member.monitor_address.is_some();
    refuse_if(owner.is_ovn() && is_monitored_elsewhere, owner, "monitor options")?;

    // Only a proxy can translate between the families.
    let mixes_families = owner.vips().all(|vip| is_ipv6(&vip.address) != is_ipv6(&member.address));
    let forwards_packets = owner.is_ovn() || pool.is_udp_or_sctp();
    refuse_if(
        mixes_families && forwards_packets,
        owner,
        "mixing IPv4/IPv6 configuration within the same Load Balancer.",
    )?;

    let is_beside_vip =
        region.subnets.get(&owner.vip.subnet_id).is_some_and(|subnet| subnet.holds(&member.address));
    if owner.is_ovn() && member.subnet_id.is_none() && !is_beside_vip {
        return Err(unsupported(owner, "Subnet is required for a Member that is not on the LB VIP subnet"));
    }
    Ok(())
}

pub(super) fn check_monitor(owner: &LoadBalancer, monitor: &Monitor) -> Result<(), Error> {
    let is_simple = matches!(monitor.kind.as_str(), "TCP" | "UDP-CONNECT");
    refuse_if(owner.is_ovn() && !is_simple, owner, &format!("{} health monitor type", monitor.kind))
}

fn check_protocol(owner: &LoadBalancer, protocol: &str) -> Result<(), Error> {
    refuse_if(
        owner.is_ovn() && !matches!(protocol, "TCP" | "UDP" | "SCTP"),
        owner,
        &format!("{protocol} protocol"),
    )
}

fn refuse_if(is_lacking: bool, owner: &LoadBalancer, feature: &str) -> Result<(), Error> {
    let driver = if owner.is_ovn() { "OVN" } else { "Amphora" };
    if is_lacking {
        Err(unsupported(owner, &format!("{driver} provider does not support {feature}")))
    } else {
        Ok(())
    }
}

fn unsupported(owner: &LoadBalancer, detail: &str) -> Error {
    Error::new(501, format!("Provider '{}' does not support a requested option: {detail}", owner.provider))
}
