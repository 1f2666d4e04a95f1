//! Where a new balancer's addresses go.

use std::net::IpAddr;

use serde_json::Value;

use super::{Call, Error};
use crate::openstack::input::Input;
use crate::openstack::{LoadBalancer, Region, Subnet, Vip};

/// A port beats a network, and a network a subnet.
pub(super) fn place(region: &Region, call: &Call, body: &Value) -> Result<Vip, Error> {
    let mut vip = Vip {
        subnet_id: body.text("vip_subnet_id").into(),
        address: body.read::<IpAddr>("vip_address").map(|ip| ip.to_string()).unwrap_or_default(),
        port_id: body.text("vip_port_id").into(),
    };
    if !vip.port_id.is_empty() {
        place_on_port(region, call, &mut vip)?;
    } else if let Some(network_id) = body["vip_network_id"].as_str() {
        vip.subnet_id = subnet_of_network(region, call, network_id, &vip)?;
    } else if vip.subnet_id.is_empty() {
        return Err(Error::validation(
            "VIP must contain one of: vip_port_id, vip_network_id, vip_subnet_id.",
        ));
    } else {
        find_subnet(region, call, &vip.subnet_id)?;
    }
    Ok(vip)
}

pub(super) fn place_additional(region: &Region, first: &Vip, body: &Value) -> Result<Vec<Vip>, Error> {
    let network_of = |id: &str| region.subnets.get(id).map(|subnet| &subnet.network_id);
    let mut vips: Vec<Vip> = Vec::new();
    for entry in body.entries("additional_vips") {
        let subnet_id = entry.text("subnet_id");
        if vips.iter().chain([first]).any(|vip| vip.subnet_id == subnet_id) {
            return Err(Error::validation(
                "Duplicate VIP subnet(s) specified. Only one IP can be bound per subnet.",
            ));
        }
        if network_of(subnet_id).is_none() {
            return Err(Error::validation(format!("Subnet {subnet_id} not found")));
        }
        if network_of(subnet_id) != network_of(&first.subnet_id) {
            return Err(Error::validation("All VIP subnets must belong to the same network."));
        }
        vips.push(Vip {
            subnet_id: subnet_id.into(),
            address: entry.text("ip_address").into(),
            ..Vip::default()
        });
    }
    Ok(vips)
}

/// Amphora passes Neutron's refusal on, and OVN makes it a failure of its own.
pub(super) fn plug(region: &mut Region, balancer: &mut LoadBalancer) -> Result<(), Error> {
    region.plug_vips(balancer).map_err(|refusal| {
        if balancer.is_ovn() {
            Error::new(500, format!("Provider 'ovn' reports error: {}", refusal.message))
        } else {
            Error::new(refusal.status, refusal.message)
        }
    })
}

pub(super) fn find_subnet<'r>(region: &'r Region, call: &Call, id: &str) -> Result<&'r Subnet, Error> {
    let subnet = region.subnets.get(id).filter(|subnet| region.shows_subnet(subnet, &call.caller));
    subnet.ok_or_else(|| Error::bad_reference("Subnet", id))
}

fn place_on_port(region: &Region, call: &Call, vip: &mut Vip) -> Result<(), Error> {
    let port = region.ports.all().get(&vip.port_id).filter(|port| call.caller.may_read(&port.project_id));
    let port = port.ok_or_else(|| Error::bad_reference("Port", &vip.port_id))?;
    if !port.device_id.is_empty() {
        return Err(Error::validation(format!(
            "Port {} is already used by device {} ",
            vip.port_id, port.device_id
        )));
    }
    let mut fixed =
        port.fixed_ips.iter().filter_map(|ip| Some((region.subnet_holding(&port.network_id, ip)?, ip)));
    let (subnet_id, ip) = if !vip.subnet_id.is_empty() {
        fixed
            .find(|(subnet_id, _)| *subnet_id == vip.subnet_id)
            .ok_or("No VIP address found on the specified VIP port within the specified subnet.")
    } else if !vip.address.is_empty() {
        fixed
            .find(|(_, ip)| **ip == vip.address)
            .ok_or("Specified VIP address not found on the specified VIP port.")
    } else {
        fixed.next().filter(|_| port.fixed_ips.len() == 1).ok_or(
            "VIP port's subnet could not be determined. Please specify either a VIP subnet or address.",
        )
    }
    .map_err(Error::validation)?;
    (vip.subnet_id, vip.address) = (subnet_id.into(), ip.clone());
    Ok(())
}

fn subnet_of_network(region: &Region, call: &Call, network_id: &str, vip: &Vip) -> Result<String, Error> {
    let network = region.networks.get(network_id);
    if !network.is_some_and(|network| {
        network.shared || network.external || call.caller.may_read(&network.project_id)
    }) {
        return Err(Error::bad_reference("Network", network_id));
    }
    let mut subnets = region.subnets_of(network_id).peekable();
    let chosen = if !vip.subnet_id.is_empty() {
        subnets
            .find(|(id, _)| **id == vip.subnet_id)
            .ok_or_else(|| Error::bad_reference("Subnet", &vip.subnet_id))
    } else if !vip.address.is_empty() {
        subnets.find(|(_, subnet)| subnet.holds(&vip.address)).ok_or_else(|| {
            Error::validation("Supplied network does not contain a subnet for VIP address specified.")
        })
    } else if subnets.peek().is_none() {
        Err(Error::validation("Supplied network does not contain a subnet."))
    } else {
        subnets
            .filter(|(_, subnet)| region.free_address(subnet, None).is_ok())
            .min_by_key(|(_, subnet)| subnet.is_ipv6())
            .ok_or_else(|| {
                Error::validation("Subnet(s) in the supplied network do not contain enough available IPs.")
            })
    };
    chosen.map(|(id, _)| id.clone())
}
