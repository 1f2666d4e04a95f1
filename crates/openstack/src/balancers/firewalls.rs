//! The security groups on the servers' ports.

use std::collections::HashSet;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::{Family, Protocol};
use kubemoor_core::services::{Firewall, FirewallRule, Flow};
use kubemoor_core::shell_word;

use crate::api::OpenStackApi;
use crate::api::networking::{SecurityGroup, SecurityGroupRule};

/// A server counts as having the groups of all its ports, and none if a port is unfiltered. So a server with several
/// ports may be taken to admit what it does not, but never the reverse.
pub(super) async fn of_project(api: &OpenStackApi, project: &str) -> Result<Vec<Firewall>, CloudError> {
    let in_project = [("project_id", project)];
    let (ports, groups) = tokio::try_join!(api.secured_ports(&in_project), api.security_groups(&[]))?;
    let known: HashSet<_> = groups.iter().map(|group| &group.id).collect();
    let unfiltered = ports
        .iter()
        .filter(|port| !port.is_secured() || port.security_groups.iter().any(|id| !known.contains(id)));
    let unfiltered: HashSet<_> = unfiltered.map(|port| &port.device_id).collect();
    let firewall = |group: &SecurityGroup| {
        let guarded = ports
            .iter()
            .filter(|port| port.security_groups.contains(&group.id) && !unfiltered.contains(&port.device_id));
        Firewall {
            id: group.id.clone(),
            title: format!("security group {:?}", group.name),
            instances: guarded.map(|port| port.device_id.clone()).collect(),
            openings: group.rules.iter().filter_map(opening).collect(),
            open_command,
        }
    };
    Ok(groups.iter().map(firewall).collect())
}

/// A rule for another group's members admits neither a balancer nor its clients.
fn opening(rule: &SecurityGroupRule) -> Option<FirewallRule> {
    let protocol = match rule.protocol_name().as_deref() {
        None | Some("any" | "0") => None,
        Some("tcp") => Some(Protocol::Tcp),
        Some("udp") => Some(Protocol::Udp),
        Some("sctp") => Some(Protocol::Sctp),
        Some(_) => return None,
    };
    let ports = rule.port_range_min.unwrap_or(0)..=rule.port_range_max.unwrap_or(u16::MAX);
    let from = rule.range().filter(|_| rule.direction == "ingress" && rule.remote_group_id.is_none())?;
    Some(FirewallRule { protocol, ports, from })
}

fn open_command(group: &str, Flow { protocol, port, from }: Flow) -> String {
    format!(
        "openstack security group rule create --ingress --ethertype {} --protocol {} --dst-port {port} --remote-ip {from} {}",
        Family::of(from.addr()),
        protocol.as_str().to_ascii_lowercase(),
        shell_word(group)
    )
}
