//! A Cloud server as an [`Instance`], and its provider ID.

use std::net::{IpAddr, Ipv6Addr};

use kubemoor_core::cloud::{CloudLabel, Instance, InstanceRef, LabelRule, NodeConventions, Reason, Traits};
use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Address, label};

use super::api::HcloudServer;
use crate::PROVIDED_BY_LABEL;
use crate::config::AddressFamily;
use crate::provider_id::ProviderId;

/// The API no longer names data centres, but existing Nodes and volumes carry these zones.
const ZONES: [(&str, &str); 6] = [
    ("nbg1", "nbg1-dc3"),
    ("hel1", "hel1-dc2"),
    ("fsn1", "fsn1-dc14"),
    ("ash", "ash-dc1"),
    ("hil", "hil-dc1"),
    ("sin", "sin-dc1"),
];

#[derive(Debug)]
pub(super) struct CloudConventions {
    pub family: AddressFamily,
    pub zone_labels: bool,
}

impl CloudConventions {
    pub fn zone_in(&self, region: Option<&str>) -> Option<String> {
        let region = region.filter(|_| self.zone_labels)?;
        Some(
            ZONES
                .iter()
                .find(|(location, _)| *location == region)
                .map_or(region, |(_, zone)| zone)
                .to_owned(),
        )
    }

    pub fn instance(&self, server: HcloudServer, network: Option<u64>) -> Instance {
        let (made, power) = (super::servers::made(&server), server.power());
        let ipv4 = server.public_net.ipv4.and_then(|public| public.ip);
        let ipv6 = server.public_net.ipv6.and_then(|public| public.ip);
        let ipv6 = ipv6.map(|subnet| IpAddr::V6(subnet.network() | Ipv6Addr::LOCALHOST));
        let public = ipv4.into_iter().chain(ipv6);
        let private =
            server.private_net.iter().find(|net| Some(net.network) == network).and_then(|net| net.ip);

        let aliases = server
            .private_net
            .iter()
            .flat_map(|net| &net.alias_ips)
            .filter_map(|ip| ip.parse::<IpAddr>().ok());

        let mut addresses = vec![Address::hostname(&server.name)];
        addresses.extend(public.clone().filter(|&ip| self.family.includes(ip)).map(Address::external));
        addresses.extend(private.map(Address::internal));

        let region = server.location.and_then(|location| label::to_value(&location.name));
        let zone = self.zone_in(region.as_deref());
        let mut traits = Traits {
            labels: server.labels.into_iter().collect(),
            placement_group: server.placement_group.map(|group| group.name),
            ..Traits::default()
        };
        traits.kops = super::kops::decode(&traits).map(Box::new);
        Instance {
            id: server.id.to_string(),
            power,
            instance_type: server.server_type.and_then(|kind| label::to_value(&kind.name)),
            labels: vec![CloudLabel::new(PROVIDED_BY_LABEL, "cloud", LabelRule::Fill)],
            ips: public.chain(server.private_net.iter().filter_map(|net| net.ip)).chain(aliases).collect(),
            name: server.name,
            region,
            zone,
            addresses,
            traits,
            made,
            ..Instance::default()
        }
    }
}

impl NodeConventions for CloudConventions {
    fn read_provider_id(&self, provider_id: &str, node: &Node) -> Option<InstanceRef> {
        match ProviderId::parse(provider_id)? {
            ProviderId::Cloud(id) => Some(InstanceRef::Id(id.to_string())),
            ProviderId::Malformed => Some(ProviderId::malformed()),
            // If Robot is set up, its own account answers. If not, an initialised Node is treated as bare metal.
            ProviderId::Robot(_) => node.is_uninitialized().then(|| {
                let fix = "set ROBOT_ENABLED=true, ROBOT_USER and ROBOT_PASSWORD";
                InstanceRef::Unserved(Reason::because(
                    "it names a Robot server, and Robot is not set up",
                    fix,
                ))
            }),
        }
    }

    fn provider_ids(&self, instance: &Instance) -> Vec<String> {
        vec![format!("hcloud://{}", instance.id)]
    }

    fn address_advice(&self) -> &'static str {
        "set HCLOUD_NETWORK to the server's private network, or check HCLOUD_INSTANCES_ADDRESS_FAMILY"
    }

    fn is_native(&self, topology: Topology, value: &str) -> bool {
        let is_number = |text: &str| text.parse::<u16>().is_ok();
        let is_location = |text: &str| ZONES.iter().any(|(location, _)| *location == text);
        match topology {
            Topology::Region => is_location(value),
            Topology::Zone => {
                value.split_once("-dc").is_some_and(|(location, dc)| is_location(location) && is_number(dc))
            }
            Topology::InstanceType => {
                let value = value.trim_end_matches("-ceph");
                ["cx", "cpx", "cax", "ccx"].iter().any(|line| value.strip_prefix(line).is_some_and(is_number))
            }
        }
    }
}
