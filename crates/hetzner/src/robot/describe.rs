//! A Robot server as an [`Instance`], and the addresses that depend on its Node.

use std::net::{IpAddr, Ipv6Addr};

use kubemoor_core::cloud::{AddressOffer, CloudLabel, Instance, InstanceRef, LabelRule, NodeConventions};
use kubemoor_core::cluster::Node;
use kubemoor_core::{Address, AddressKind, Code, Finding, label, push_unique};

use super::api::RobotServer;
use crate::PROVIDED_BY_LABEL;
use crate::config::AddressFamily;
use crate::provider_id::ProviderId;

#[derive(Debug)]
pub(super) struct RobotConventions {
    pub family: AddressFamily,
    pub forward_internal_ips: bool,
}

/// Spaces become hyphens and other odd characters are dropped, as the Go controller does it.
fn instance_type(product: &str) -> Option<String> {
    label::to_value(&product.replace(' ', "-").replace(|c| !label::is_value_char(c), ""))
}

impl RobotConventions {
    pub fn instance(&self, server: &RobotServer) -> Instance {
        let ipv6 = server.server_ipv6_net.map(|subnet| IpAddr::V6(subnet | Ipv6Addr::LOCALHOST));
        let ips: Vec<_> = ipv6.into_iter().chain(server.server_ip).collect();
        let hostname = (!server.server_name.is_empty()).then(|| Address::hostname(&server.server_name));
        let public = ips.iter().copied().filter(|&ip| self.family.includes(ip)).map(Address::external);
        let zone = server.dc.to_lowercase();
        Instance {
            id: server.server_number.to_string(),
            name: server.server_name.clone(),
            region: zone.split('-').next().and_then(label::to_value),
            zone: label::to_value(&zone),
            instance_type: instance_type(&server.product),
            labels: vec![CloudLabel::new(PROVIDED_BY_LABEL, "robot", LabelRule::Fill)],
            addresses: hostname.into_iter().chain(public).collect(),
            ips,
            ..Instance::default()
        }
    }
}

impl NodeConventions for RobotConventions {
    fn read_provider_id(&self, provider_id: &str, _: &Node) -> Option<InstanceRef> {
        match ProviderId::parse(provider_id)? {
            ProviderId::Robot(number) => Some(InstanceRef::Id(number.to_string())),
            ProviderId::Cloud(_) | ProviderId::Malformed => None,
        }
    }

    fn provider_ids(&self, instance: &Instance) -> Vec<String> {
        vec![format!("hrobot://{}", instance.id), format!("hcloud://bm-{}", instance.id)]
    }

    /// No API knows a server's vSwitch address, so the Node's own `InternalIP`s are carried over.
    fn addresses(&self, node: &Node, instance: &Instance) -> AddressOffer {
        let mut offer = AddressOffer { addresses: instance.addresses.clone(), findings: Vec::new() };
        if !self.forward_internal_ips {
            return offer;
        }
        let reported = node.addresses.iter().filter(|address| address.kind == AddressKind::InternalIp);
        let mut ips: Vec<_> = reported.filter_map(Address::ip).collect();
        ips.extend(node.provided_ips().filter(|ip| !node.addresses.contains(&Address::internal(*ip))));
        for ip in ips.into_iter().filter(|&ip| !instance.addresses.contains(&Address::external(ip))) {
            if self.family.includes(ip) {
                push_unique(&mut offer.addresses, Address::internal(ip));
            } else if node.provided_ips().any(|provided| provided == ip) {
                let message = format!("InternalIP {ip} is left out, as it is of another address family");
                let fix =
                    "set HCLOUD_INSTANCES_ADDRESS_FAMILY to dualstack, or change the kubelet's --node-ip";
                offer.findings.push(Finding::new(Code::AddressDropped, message, fix));
            }
        }
        offer
    }

    fn address_advice(&self) -> &'static str {
        "check HCLOUD_INSTANCES_ADDRESS_FAMILY and ROBOT_FORWARD_INTERNAL_IPS"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn product_names_become_labels_as_in_the_go_controller() {
        assert_eq!(instance_type("Dell PowerEdge™ R6515 DX181").unwrap(), "Dell-PowerEdge-R6515-DX181");
        assert_eq!(instance_type("AX41 (NVMe) +").unwrap(), "AX41-NVMe");
    }
}
