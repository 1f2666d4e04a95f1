//! `PUT /ports/{id}`.

use serde_json::Value;

use super::list::{self, find};
use super::{Call, Error};
use crate::http::Reply;
use crate::openstack::input::{Flaw, Input, Kind, Schema, optional, required};
use crate::openstack::{AddressPair, Port, Region, SecurityGroup};

const PAIR: Schema = &[&[required("ip_address", Kind::IpOrCidr), optional("mac_address", Kind::Text)]];

const UPDATE: Schema = &[&[
    optional("name", Kind::Text),
    optional("description", Kind::Text),
    optional("admin_state_up", Kind::Flag),
    optional("security_groups", Kind::List(&Kind::Uuid)),
    optional("allowed_address_pairs", Kind::List(&Kind::Object(PAIR))),
    optional("port_security_enabled", Kind::Flag),
]];

/// Attributes, and the extensions that bring them.
const EXTENDED: [(&str, &str); 3] = [
    ("security_groups", "security-group"),
    ("allowed_address_pairs", "allowed-address-pairs"),
    ("port_security_enabled", "port-security"),
];

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body("port", UPDATE)?);
    let is_unknown =
        |(key, extension): &&(&str, &str)| body.get(key).is_some() && !region.neutron.has(extension);
    if let Some((key, _)) = EXTENDED.iter().find(is_unknown) {
        return Err(Flaw::Unknown((*key).into()).into());
    }
    let mut port = find::<Port>(region, call, id)?.clone();
    check_policy(region, call, &port, &body)?;
    call.check_revision(region, port.revision)?;

    body.assign("name", &mut port.name);
    body.assign("description", &mut port.description);
    body.assign_or("admin_state_up", &mut port.enabled, true);
    body.assign_or("port_security_enabled", &mut port.port_security_enabled, true);
    if body.get("security_groups").is_some() {
        port.security_groups = groups(region, call, &body)?;
    }
    if body.get("allowed_address_pairs").is_some() {
        port.allowed_address_pairs = pairs(region, &port, &body)?;
    }
    check_port_security(&port, &body)?;
    region.ports.edit(id, |stored| *stored = Port { revision: stored.revision, ..port });
    list::one::<Port>(200, region, call, id)
}

/// On a network that is only shared with them, users may not touch what guards against spoofing.
fn check_policy(region: &Region, call: &Call, port: &Port, body: &Value) -> Result<(), Error> {
    let network = region.networks.get(&port.network_id);
    let owns_network = network.is_none_or(|network| call.caller.may_read(&network.project_id));
    match ["allowed_address_pairs", "port_security_enabled"].iter().find(|key| body.get(key).is_some()) {
        Some(key) if !owns_network => Err(Error::forbidden(&format!("update_port:{key}"))),
        _ => Ok(()),
    }
}

fn groups(region: &Region, call: &Call, body: &Value) -> Result<Vec<String>, Error> {
    let ids: Vec<String> = body.read("security_groups").unwrap_or_default();
    for (n, id) in ids.iter().enumerate() {
        if ids[..n].contains(id) {
            let message =
                format!("Invalid input for security_groups. Reason: Duplicate items in the list: '{id}'.");
            return Err(Error::http(400, &message));
        }
        find::<SecurityGroup>(region, call, id)?;
    }
    Ok(ids)
}

fn pairs(region: &Region, port: &Port, body: &Value) -> Result<Vec<AddressPair>, Error> {
    let (entries, limit) = (body.entries("allowed_address_pairs"), region.neutron.max_address_pairs);
    if entries.len() > limit {
        let message = format!("The number of allowed address pair exceeds the maximum {limit}.");
        return Err(Error::new(400, "AllowedAddressPairExhausted", message));
    }
    let mut pairs = Vec::new();
    for entry in entries {
        let mac = entry.read("mac_address").filter(|mac: &String| *mac != port.mac);
        let pair = AddressPair { ip: entry.text("ip_address").into(), mac };
        if pairs.contains(&pair) {
            let mac = pair.mac.as_ref().unwrap_or(&port.mac);
            let message =
                format!("Request contains duplicate address pair: mac_address {mac} ip_address {}.", pair.ip);
            return Err(Error::new(400, "DuplicateAddressPairInRequest", message));
        }
        pairs.push(pair);
    }
    Ok(pairs)
}

fn check_port_security(port: &Port, body: &Value) -> Result<(), Error> {
    if port.port_security_enabled {
        Ok(())
    } else if !port.allowed_address_pairs.is_empty() {
        let message = "Port Security must be enabled in order to have allowed address pairs on a port.";
        Err(Error::new(409, "AddressPairAndPortSecurityRequired", message))
    } else if !body.entries("security_groups").is_empty() {
        let message =
            "Port security must be enabled and port must have an IP address in order to use security groups.";
        Err(Error::new(400, "PortSecurityAndIPRequiredForSecurityGroups", message))
    } else if !port.security_groups.is_empty() && body.get("port_security_enabled").is_some() {
        let message = "Port has security group associated. Cannot disable port security or IP address until security group is removed.";
        Err(Error::new(409, "PortSecurityPortHasSecurityGroup", message))
    } else {
        Ok(())
    }
}
