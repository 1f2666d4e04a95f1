//! Provider IDs, and the addresses that depend on the Node.

use std::sync::Arc;

use ipnet::IpNet;
use kubemoor_core::cloud::{AddressOffer, Instance, InstanceRef, NodeConventions, Reason};
use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Address, Code, Finding, Severity, Uuid, push_unique, sort_by_networks};

use crate::config::FeatureConfig;

const SCHEME: &str = "proxmox://";
/// Holds the VMID of a Node whose provider ID is a UUID. The CSI driver reads it too.
const INSTANCE_ID: &str = "proxmox.sinextra.dev/instance-id";

#[derive(Debug)]
pub(crate) struct ProxmoxConventions {
    pub region: String,
    pub features: Arc<FeatureConfig>,
}

fn vmid(text: &str) -> Option<String> {
    text.trim().parse::<u32>().ok().map(|vmid| vmid.to_string())
}

pub(crate) fn annotated_vmid(node: &Node) -> Option<u32> {
    node.annotation(INSTANCE_ID)?.trim().parse().ok()
}

impl NodeConventions for ProxmoxConventions {
    fn read_provider_id(&self, provider_id: &str, node: &Node) -> Option<InstanceRef> {
        let rest = provider_id.strip_prefix(SCHEME)?;
        if let Some(uuid) = Uuid::parse(rest) {
            return Some(InstanceRef::Uuid {
                uuid,
                last_id: annotated_vmid(node).map(|vmid| vmid.to_string()),
            });
        }
        Some(match rest.split_once('/').and_then(|(region, id)| Some((region, vmid(id)?))) {
            Some((region, id)) if region == self.region => InstanceRef::Id(id),
            Some((region, _)) => InstanceRef::Unserved(Reason::because(
                format!("no cluster in the config has region {region:?}"),
                "add that cluster to the config; a region's name can never change",
            )),
            None => InstanceRef::Unserved(Reason::because(
                "it is neither proxmox://<region>/<VMID> nor proxmox://<UUID>",
                "correct the kubelet's --provider-id, delete the Node and restart the kubelet",
            )),
        })
    }

    fn provider_ids(&self, instance: &Instance) -> Vec<String> {
        let mut ids = vec![format!("{SCHEME}{}/{}", self.region, instance.id)];
        ids.extend(instance.uuid.map(|uuid| format!("{SCHEME}{uuid}")));
        if self.features.uuid_provider_ids {
            ids.reverse();
        }
        ids
    }

    /// Proxmox has no record of a VM's addresses, so the kubelet's `--node-ip` is trusted.
    fn addresses(&self, node: &Node, instance: &Instance) -> AddressOffer {
        let mut offer = AddressOffer { addresses: vec![Address::hostname(&node.name)], findings: Vec::new() };
        for address in node.provided_ips().map(Address::internal).chain(instance.addresses.iter().cloned()) {
            push_unique(&mut offer.addresses, address);
        }
        if !self.features.agent_addresses {
            return offer;
        }
        let order = &self.features.order;
        offer.addresses.retain(|address| address.ip().is_none_or(|ip| !order.excludes(ip)));
        sort_by_networks(&mut offer.addresses, &order.listed);

        let is_stray =
            |ip: &_| !instance.ips.is_empty() && !instance.ips.contains(ip) && !order.excludes(*ip);
        offer.findings.extend(node.provided_ips().filter(is_stray).map(|ip| {
            let reported: Vec<_> = instance.ips.iter().map(ToString::to_string).collect();
            Finding::new(
                Code::NodeIpMismatch,
                format!(
                    "the kubelet's --node-ip {ip} is used, though VM {} does not seem to have it",
                    instance.id
                ),
                "give the kubelet one of the VM's addresses as --node-ip, or none",
            )
            .with("the guest agent reports", reported.join(", "))
            .at(Severity::Warning)
        }));
        offer
    }

    fn sort_order(&self) -> &[IpNet] {
        if self.features.agent_addresses { &self.features.order.listed } else { &[] }
    }

    fn address_advice(&self) -> &'static str {
        if self.features.agent_addresses {
            "check the guest's network, ip_sort_order and ipv6_support_disabled, or give the kubelet a --node-ip"
        } else {
            "give the kubelet a --node-ip, or set features.network.mode to qemu and run the guest agent"
        }
    }

    fn annotation(&self, provider_id: &str, instance: &Instance) -> Option<(&'static str, String)> {
        Uuid::parse(provider_id.strip_prefix(SCHEME)?).map(|_| (INSTANCE_ID, instance.id.clone()))
    }

    fn is_native(&self, topology: Topology, value: &str) -> bool {
        let size = value.strip_suffix("GB").and_then(|rest| rest.split_once("VCPU-"));
        let is_size =
            size.is_some_and(|(cpus, memory)| cpus.parse::<u32>().is_ok() && memory.parse::<u32>().is_ok());
        topology == Topology::InstanceType && is_size
    }
}
