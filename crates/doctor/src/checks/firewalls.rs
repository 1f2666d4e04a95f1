//! Firewalls and security groups that keep a balancer's traffic from the node ports.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_core::cluster::{Node, Protocol};
use kubemoor_core::services::{Delivery, Firewall, FirewallRule, Flow, Sender, TargetStatus};
use kubemoor_core::{Code, Finding, abridged, nodes};

use crate::input::DoctorInput;
use crate::plans::PlannedService;

/// Each instance's firewalls, by its ID.
pub(super) struct Guards<'a>(HashMap<&'a str, Vec<&'a Firewall>>);

impl<'a> Guards<'a> {
    pub fn of(firewalls: &'a [Firewall]) -> Self {
        let mut by_instance = HashMap::<_, Vec<_>>::new();
        for firewall in firewalls {
            for instance in &firewall.instances {
                by_instance.entry(&**instance).or_default().push(firewall);
            }
        }
        Self(by_instance)
    }

    pub fn blocked(&self, input: &DoctorInput, planned: &PlannedService<'_>) -> Option<Finding> {
        let delivery = &planned.assessment.delivery;
        let (flows, mut blocked) = (flows(delivery), Vec::new());
        let targets = planned
            .assessment
            .targets
            .iter()
            .flatten()
            .filter(|row| matches!(row.status, TargetStatus::Target(_)));
        for node in targets.map(|row| row.node) {
            let found = nodes::identify(&input.world, node);
            let Some(firewalls) = found.and_then(|found| self.0.get(&*found.instance.id)) else { continue };
            let rules = || firewalls.iter().flat_map(|firewall| &firewall.openings);
            let stopped: Vec<_> =
                flows.iter().filter(|flow| !rules().any(|rule| admits(rule, flow, node))).collect();
            blocked.extend((!stopped.is_empty()).then_some((node, firewalls, stopped)));
        }
        let (_, firewalls, stopped) = blocked.first()?;
        let titles: BTreeSet<_> =
            blocked.iter().flat_map(|(_, firewalls, _)| firewalls.iter().map(|one| &one.title)).collect();
        let ports: BTreeSet<_> = stopped.iter().map(|flow| flow.port).collect();
        let message = format!(
            "the traffic of Service {} does not pass {} to node port {}",
            planned.service.key(),
            abridged(titles),
            abridged(ports)
        );
        let mut finding =
            Finding::new(Code::NodePortBlocked, message, "open each port with its command above")
                .with("Nodes", abridged(blocked.iter().map(|(node, ..)| &node.name)));
        if matches!(delivery.sender, Sender::Clients(_)) {
            finding = finding.with("cause", "this load balancer keeps the client's address, so a rule for the cluster's subnet is not enough");
        }
        // The firewall with the most instances is the likeliest to be on every Node.
        let widest = firewalls.iter().max_by_key(|firewall| firewall.instances.len())?;
        Some(stopped.iter().fold(finding, |finding, &&flow| {
            let subject = format!("{}/{}", flow.port, flow.protocol.as_str());
            finding.with_command(
                subject,
                &format!("from {}; run: ", flow.from),
                &(widest.open_command)(&widest.id, flow),
            )
        }))
    }
}

fn flows(delivery: &Delivery) -> Vec<Flow> {
    let anyone = [IpNet::default()];
    let (ranges, has_checks) = match &delivery.sender {
        Sender::Unfiltered => return Vec::new(),
        Sender::Balancer(ranges) => (&ranges[..], true),
        Sender::Clients(ranges) => (if ranges.is_empty() { &anyone[..] } else { ranges }, false),
    };
    let mut flows = Vec::new();
    for (port, &from) in delivery.ports.iter().flat_map(|port| ranges.iter().map(move |from| (port, from))) {
        let check = port.checked_port.filter(|&checked| has_checks && checked != port.node_port);
        let check = check.map(|checked| Flow { protocol: Protocol::Tcp, port: checked, from });
        for flow in [Flow { protocol: port.protocol, port: port.node_port, from }].into_iter().chain(check) {
            flows.extend((!flows.contains(&flow)).then_some(flow));
        }
    }
    flows
}

/// A rule for a part of the senders counts, as it may be meant so. One for the Node's own subnet lets in no client.
fn admits(rule: &FirewallRule, flow: &Flow, node: &Node) -> bool {
    let is_own = |ip: IpAddr| rule.from.contains(&ip);
    let is_for_neighbours = || node.addresses.iter().filter_map(|address| address.ip()).any(is_own);
    let is_for_a_part =
        flow.from.contains(&rule.from) && !(flow.from.prefix_len() == 0 && is_for_neighbours());
    rule.protocol.is_none_or(|protocol| protocol == flow.protocol)
        && rule.ports.contains(&flow.port)
        && (rule.from.contains(&flow.from) || is_for_a_part)
}
