use std::collections::BTreeSet;

use kubemoor_core::abridged;
use kubemoor_core::cluster::{Service, ServicePort};
use kubemoor_core::services::{Candidate, Intent, NodeCandidates, TargetHealth, TargetRow, TargetStatus};

use crate::checks::network::lacks_balancers;
use crate::checks::proxy::spoken_ports;
use crate::input::DoctorInput;
use crate::plans::PlannedService;
use crate::report::Story;

const COLUMNS: &[&str; 4] = &["NODE", "TARGET", "HEALTH", "WHY NOT"];

pub(super) fn tell(input: &DoctorInput, service: &Service, planned: Option<&PlannedService<'_>>) -> Story {
    let mut story = Story::of(service);
    let Some(intent) = Intent::towards(service, &input.settings) else {
        story.fact(
            "load balancer",
            match &service.spec.class {
                _ if !service.spec.is_load_balancer => "none, as its type is not LoadBalancer".to_owned(),
                class => format!(
                    "another controller's: its class is {}, and ours is {}",
                    abridged(class),
                    abridged(&input.settings.balancer_class)
                ),
            },
        );
        return story;
    };
    if lacks_balancers(input) {
        story.fact("load balancer", "none from the cloud, which has no such thing");
        story.fact("address", abridged(&service.ingress));
        story.fact("ports", abridged(service.spec.ports.iter().map(port)));
        return story;
    }
    if let Some(name) = planned.and_then(|planned| planned.cloud.name()) {
        story.fact("cloud", name);
    }
    story.fact(
        "load balancer",
        match (planned, input.why_unobserved(service)) {
            (Some(planned), _) => abridged(&planned.assessment.balancer),
            (None, Some(why)) => format!("not known, as {why}"),
            (None, _) if input.has_cloud() => {
                "none: this cloud has no load balancers, or they are turned off".to_owned()
            }
            (None, _) => "the cloud was not asked".to_owned(),
        },
    );
    if intent == Intent::Release {
        story.fact("state", "the Service is going, or has changed its type, and waits for the clean-up");
    } else if let Some(other) = planned.and_then(|planned| planned.other.as_ref()) {
        story.fact(
            "state",
            match other.intent {
                Intent::Serve => {
                    format!("it moves to cloud {:?}, once its load balancer there serves", other.cloud)
                }
                Intent::Release => {
                    format!("its load balancer in cloud {:?} is being cleaned up", other.cloud)
                }
            },
        );
    }
    story.fact("address", abridged(&service.ingress));
    story.fact("ports", abridged(service.spec.ports.iter().map(port)));
    if let Some(ports) = spoken_ports(input, service, planned).filter(|ports| !ports.is_empty()) {
        story.fact("PROXY protocol", format!("spoken on port {}", abridged(ports)));
    }
    let delivered = planned.iter().flat_map(|planned| &planned.assessment.delivery.ports);
    let checked: BTreeSet<_> = delivered.filter_map(|port| port.checked_port).collect();
    if !checked.is_empty() {
        story.fact("health check", format!("on port {}", abridged(checked)));
    }
    if service.spec.health_check_node_port.is_some() {
        story.fact("traffic policy", "Local: a Node with no pod of it is meant to fail the check");
    }
    let nodes = NodeCandidates::of(&input.world);
    let rows = planned.and_then(|planned| planned.assessment.targets.as_ref());
    let line = |candidate: &Candidate<'_>| {
        let name = &candidate.node.name;
        let row =
            rows.and_then(|rows| rows.get(rows.binary_search_by_key(&name, |row| &row.node.name).ok()?));
        let why = candidate.exclusion.or(rows.map(|_| "node-selector does not select it"));
        let (is_target, why) = why.map_or(("?", ""), |why| ("no", why));
        row.map_or_else(|| [name, is_target, "", why].map(str::to_owned), target)
    };
    story.table(COLUMNS, nodes.candidates().iter().map(line));
    story
}

fn port(port: &ServicePort) -> String {
    format!("{}/{} to node port {}", port.port, port.protocol.as_str(), abridged(port.node_port))
}

fn target(row: &TargetRow<'_>) -> [String; 4] {
    let (is_target, health, why) = match &row.status {
        TargetStatus::Target(TargetHealth::Healthy) => ("yes", "healthy", ""),
        TargetStatus::Target(TargetHealth::Unhealthy) => ("yes", "unhealthy", ""),
        TargetStatus::Target(TargetHealth::Unknown) => ("yes", "unknown", ""),
        TargetStatus::Missing => ("no", "", "it should be one, and Kubemoor would add it"),
        TargetStatus::Excluded(why) | TargetStatus::LeftOut { why, .. } => ("no", "", &**why),
    };
    [&row.node.name, is_target, health, why].map(str::to_owned)
}
