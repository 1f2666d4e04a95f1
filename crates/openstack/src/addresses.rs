//! Which addresses a server gives its Node, of which type and in which order.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use kubemoor_core::{Address, push_unique, sort_by_networks};

use crate::api::neutron::{NeutronNetwork, ServerPort};
use crate::api::nova::NovaServer;
use crate::config::Networking;

/// What Neutron adds to Nova's record of one server.
#[derive(Debug, Default)]
pub(crate) struct ServerPorts {
    /// The IPs of active ports, in Neutron's order, with the names of their networks if those were read.
    fixed: Vec<(Option<String>, IpAddr)>,
    /// The IPs of trunk subports, with the names of their networks.
    trunked: Vec<(String, IpAddr)>,
}

/// Whether the names of networks must be read from Neutron. Nova does not give them for a trunk's subports, nor for a
/// port that was just attached, as it answers from a cache that lags behind Neutron.
pub(crate) fn need_networks(servers: &[NovaServer], ports: &[ServerPort], rules: &Networking) -> bool {
    let has_new_port = || {
        let servers: HashMap<_, _> = servers.iter().map(|server| (&server.id, server)).collect();
        ports.iter().filter(|port| port.status == "ACTIVE").any(|port| {
            servers.get(&port.device_id).is_some_and(|server| port.ips().any(|ip| !shows(server, ip)))
        })
    };
    ports.iter().any(|port| port.sub_port_ids().next().is_some()) || (names_networks(rules) && has_new_port())
}

fn names_networks(rules: &Networking) -> bool {
    !(rules.internal_networks.is_empty() && rules.public_networks.is_empty())
}

fn shows(server: &NovaServer, ip: IpAddr) -> bool {
    server.addresses.iter().any(|(_, entry)| entry.addr == Some(ip))
}

/// Groups the ports' addresses by server ID.
pub(crate) fn attachments(ports: &[ServerPort], networks: &[NeutronNetwork]) -> HashMap<String, ServerPorts> {
    let ports_by_id: HashMap<_, _> = ports.iter().map(|port| (port.id.as_str(), port)).collect();
    let names: HashMap<_, _> = networks.iter().map(|network| (&network.id, &network.name)).collect();
    let mut servers = HashMap::<String, ServerPorts>::new();
    for port in ports.iter().filter(|port| !port.device_id.is_empty()) {
        let server = servers.entry(port.device_id.clone()).or_default();
        let name = names.get(&port.network_id).copied();
        server.fixed.extend(port.ips().filter(|_| port.status == "ACTIVE").map(|ip| (name.cloned(), ip)));
        for sub_port in port.sub_port_ids().filter_map(|id| ports_by_id.get(id)) {
            if let Some(&name) = names.get(&sub_port.network_id) {
                server.trunked.extend(sub_port.ips().map(|ip| (name.clone(), ip)));
            }
        }
    }
    servers
}

/// The Node's addresses, and every IP that the server has.
pub(crate) fn of_server(
    server: &NovaServer,
    attached: &ServerPorts,
    rules: &Networking,
) -> (Vec<Address>, Vec<IpAddr>) {
    let mut by_network = BTreeMap::<&str, Vec<(IpAddr, bool)>>::new();
    for (network, entry) in &server.addresses {
        let is_floating = entry.kind.as_deref() == Some("floating");
        by_network.entry(network).or_default().extend(entry.addr.map(|ip| (ip, is_floating)));
    }
    for (network, ip) in &attached.trunked {
        by_network.entry(network).or_default().push((*ip, false));
    }
    let mut fixed = Vec::with_capacity(attached.fixed.len());
    for (network, ip) in &attached.fixed {
        if names_networks(rules) && !shows(server, *ip) {
            // The settings classify an address by its network's name, so skip it until Nova shows that name.
            let Some(network) = network else { continue };
            by_network.entry(network).or_default().push((*ip, false));
        }
        fixed.push(*ip);
    }

    let access = server.access_ipv4.into_iter().chain(server.access_ipv6);
    let hostname = server.metadata.get("hostname").filter(|name| !name.is_empty());
    let mut addresses = Vec::new();
    for address in (fixed.into_iter().map(Address::internal))
        .chain(access.clone().map(Address::external))
        .chain(hostname.map(|name| Address::hostname(name)))
    {
        push_unique(&mut addresses, address);
    }

    for (network, entries) in &by_network {
        let is_among = |names: &[String]| names.iter().any(|name| name == network);
        let is_public = is_among(&rules.public_networks);
        let is_internal =
            !is_public && (rules.internal_networks.is_empty() || is_among(&rules.internal_networks));
        for &(ip, is_floating) in entries {
            if !is_floating && !is_internal {
                addresses.retain(|address| address.ip() != Some(ip));
            }
            if is_floating || is_public {
                push_unique(&mut addresses, Address::external(ip));
            } else if is_internal {
                push_unique(&mut addresses, Address::internal(ip));
            }
        }
    }
    addresses.retain(|address| !(rules.ipv6_disabled && address.ip().is_some_and(|ip| ip.is_ipv6())));
    sort_by_networks(&mut addresses, &rules.sort_order);

    let mut ips: Vec<_> = by_network
        .values()
        .flatten()
        .map(|&(ip, _)| ip)
        .chain(access)
        .chain(attached.fixed.iter().map(|&(_, ip)| ip))
        .collect();
    ips.sort_unstable();
    ips.dedup();
    (addresses, ips)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn addresses(rules: &Networking) -> Vec<String> {
        let fixed = |ip| json!({"addr": ip, "OS-EXT-IPS:type": "fixed"});
        let server: NovaServer = from_value(json!({
            "id": "s", "accessIPv4": "203.0.113.4", "accessIPv6": "", "metadata": {"hostname": "web"},
            "addresses": {
                "storage": [fixed("198.51.100.7")],
                "private": [fixed("192.0.2.7"), fixed("2001:db8::7"), {"addr": "203.0.113.9", "OS-EXT-IPS:type": "floating"}],
            },
        }))
        .unwrap();
        let ports: Vec<ServerPort> = from_value(json!([
            {"id": "a", "device_id": "s", "status": "ACTIVE", "fixed_ips": [{"ip_address": "198.51.100.7"}],
             "trunk_details": {"sub_ports": [{"port_id": "c"}]}},
            {"id": "b", "device_id": "s", "status": "DOWN", "fixed_ips": [{"ip_address": "198.18.9.9"}]},
            {"id": "c", "device_id": "", "network_id": "n", "fixed_ips": [{"ip_address": "198.18.0.7"}]},
        ]))
        .unwrap();
        let attached = attachments(&ports, &[NeutronNetwork { id: "n".into(), name: "vlan".into() }]);
        of_server(&server, &attached["s"], rules).0.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn ports_come_first_then_access_addresses_the_host_name_and_networks_by_name() {
        assert_eq!(
            addresses(&Networking::default()),
            [
                "InternalIP 198.51.100.7",
                "ExternalIP 203.0.113.4",
                "Hostname web",
                "InternalIP 192.0.2.7",
                "InternalIP 2001:db8::7",
                "ExternalIP 203.0.113.9",
                "InternalIP 198.18.0.7",
            ]
        );
    }

    #[test]
    fn a_port_that_nova_does_not_show_yet_is_judged_by_its_network_or_left_out() {
        let server: NovaServer = from_value(json!({"id": "s"})).unwrap();
        let port = |network, ip| json!({"device_id": "s", "network_id": network, "status": "ACTIVE", "fixed_ips": [{"ip_address": ip}]});
        let ports = [
            ("storage", "198.18.0.1"),
            ("hidden", "198.18.1.1"),
            ("dmz", "203.0.113.1"),
            ("own", "192.0.2.1"),
        ];
        let ports: Vec<ServerPort> = from_value(ports.map(|(network, ip)| port(network, ip)).into()).unwrap();
        let rules = Networking {
            internal_networks: vec!["own".into()],
            public_networks: vec!["dmz".into()],
            ..Networking::default()
        };
        let needs = |rules| need_networks(std::slice::from_ref(&server), &ports, rules);
        let plain = Networking::default();
        assert!(needs(&rules) && !needs(&plain));

        let networks =
            ["storage", "dmz", "own"].map(|name| NeutronNetwork { id: name.into(), name: name.into() });
        let (addresses, ips) = of_server(&server, &attachments(&ports, &networks)["s"], &rules);
        let addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        assert_eq!(addresses, ["InternalIP 192.0.2.1", "ExternalIP 203.0.113.1"]);
        assert_eq!(ips.len(), 4);
    }

    #[test]
    fn named_networks_retype_or_remove_addresses_even_those_from_ports() {
        let rules = Networking {
            ipv6_disabled: true,
            public_networks: vec!["vlan".into()],
            internal_networks: vec!["private".into()],
            sort_order: vec!["192.0.2.0/24".parse().unwrap()],
        };
        assert_eq!(
            addresses(&rules),
            [
                "InternalIP 192.0.2.7",
                "ExternalIP 203.0.113.4",
                "Hostname web",
                "ExternalIP 203.0.113.9",
                "ExternalIP 198.18.0.7"
            ]
        );
    }
}
