//! The project's firewalls, and how a balancer's traffic arrives. They filter only a server's public interface.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use kubemoor_core::cluster::Protocol;
use kubemoor_core::services::{DeliveredPort, Delivery, Firewall, FirewallRule, Flow, Sender};
use kubemoor_support::lenient::or_default;
use serde::Deserialize;

use super::model::HcloudBalancer;
use crate::cloud::api::requests::{Listener, ServerRef};

const EVERY_PORT: RangeInclusive<u16> = 0..=u16::MAX;

#[derive(Deserialize)]
pub(super) struct HcloudFirewall {
    id: u64,
    name: String,
    #[serde(default, deserialize_with = "or_default")]
    rules: Vec<HcloudRule>,
    #[serde(default, deserialize_with = "or_default")]
    applied_to: Vec<Guarded>,
}

#[derive(Deserialize)]
struct HcloudRule {
    direction: String,
    protocol: String,
    /// `80`, `80-85` or `any`.
    port: Option<String>,
    #[serde(default)]
    source_ips: Vec<IpNet>,
}

#[derive(Deserialize)]
struct Guarded {
    server: Option<ServerRef>,
    /// The servers that a label selector matches.
    #[serde(default, deserialize_with = "or_default")]
    applied_to_resources: Vec<Guarded>,
}

impl From<HcloudFirewall> for Firewall {
    fn from(firewall: HcloudFirewall) -> Self {
        let guarded =
            firewall.applied_to.iter().flat_map(|one| std::iter::once(one).chain(&one.applied_to_resources));
        Self {
            id: firewall.id.to_string(),
            title: format!("firewall {:?}", firewall.name),
            instances: guarded.filter_map(|one| Some(one.server.as_ref()?.id.to_string())).collect(),
            openings: firewall.rules.iter().flat_map(HcloudRule::openings).collect(),
            open_command: |id, Flow { protocol, port, from }| {
                let protocol = protocol.as_str().to_ascii_lowercase();
                format!(
                    "hcloud firewall add-rule {id} --direction in --protocol {protocol} --port {port} --source-ips {from}"
                )
            },
        }
    }
}

impl HcloudRule {
    /// Only TCP matters, as the balancers speak nothing else.
    fn openings(&self) -> impl Iterator<Item = FirewallRule> {
        let text = self.port.as_deref().unwrap_or_default();
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let ports =
            first.parse().ok().zip(last.parse().ok()).map_or(EVERY_PORT, |(first, last)| first..=last);
        let sources = self.source_ips.iter().filter(|_| self.direction == "in" && self.protocol == "tcp");
        sources.map(move |&from| FirewallRule { protocol: Some(Protocol::Tcp), ports: ports.clone(), from })
    }
}

/// `ports` are those of the listeners that are the Service's.
pub(super) fn delivery(balancer: &HcloudBalancer, ports: &[u16]) -> Delivery {
    let delivered = |(port, listener): (u16, &Listener)| {
        Some(DeliveredPort {
            port,
            protocol: Protocol::Tcp,
            node_port: listener.destination_port?,
            checked_port: listener.checked_port(),
            speaks_proxy: listener.proxyprotocol == Some(true),
        })
    };
    let is_public = balancer.targets.iter().all(|target| !target.use_private_ip);
    let address = balancer.public_net.ipv4.ip.filter(|_| is_public);
    Delivery {
        ports: balancer.ports().filter(|(port, _)| ports.contains(port)).filter_map(delivered).collect(),
        sender: address.map_or(Sender::Unfiltered, |ip| Sender::Balancer(vec![ip.into()])),
    }
}
