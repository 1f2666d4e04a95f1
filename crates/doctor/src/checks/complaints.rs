//! What a Go controller reports in Events, on Nodes and Services that nothing else has found fault with.

use std::time::Duration;

use kubemoor_core::{Code, Finding, Fix};

use super::ASK_THE_CLOUD;
use super::controllers::Control;
use super::remedies::{BALANCER, ROUTE};
use crate::input::DoctorInput;
use crate::{Object, Report};

/// A Go controller tries again at least every five minutes, so an older Event tells of something that is over.
const STANDING: Duration = Duration::from_secs(360);
const NETWORK_UNAVAILABLE_TAINT: &str = "node.kubernetes.io/network-unavailable";
const OF_SERVICES: [Code; 3] =
    [Code::SyncLoadBalancerFailed, Code::UpdateLoadBalancerFailed, Code::DeleteLoadBalancerFailed];

pub(super) fn check(input: &DoctorInput, control: &Control, report: &mut Report) {
    let in_general =
        || Fix::command("correct the controller's config or the cloud; to learn what, run: ", ASK_THE_CLOUD);
    for node in input.world.cluster.nodes().filter(|node| !node.deleting && !input.is_new(node.created)) {
        let object = Object::from(node);
        let is_cut_off = node.is_routed == Some(false)
            || node.taints.iter().any(|taint| taint.key == NETWORK_UNAVAILABLE_TAINT);
        if !is_cut_off || report.gravest(&object).is_some() {
            continue;
        }
        let message = format!("Node {} takes no pods, as its network is marked unavailable", node.name);
        let refusal = input
            .warnings(&object, node.created)
            .find(|event| event.reason == Code::FailedToCreateRoute.as_str());
        let finding = match refusal {
            Some(event) => {
                let fix = ROUTE.for_message(&event.message).map_or_else(in_general, Fix::from);
                Finding::new(Code::FailedToCreateRoute, message, fix).with("the controller", &event.message)
            }
            None => Finding::new(
                Code::RouteMissing,
                message,
                "repair the network plugin's pod on that Node, or have the cloud controller make its route",
            ),
        };
        report.add(Some(object), finding, control.fault);
    }
    for service in input.world.cluster.services.iter().filter(|service| service.condition.is_none()) {
        let object = Object::from(service);
        let standing = input
            .warnings(&object, service.created)
            .filter(|event| !input.is_older_than(event.last_seen, STANDING));
        let mut failures = standing.filter_map(|event| {
            Some((Code::named(&event.reason).filter(|code| OF_SERVICES.contains(code))?, event))
        });
        if let Some((code, event)) = failures.next().filter(|_| report.gravest(&object).is_none()) {
            let fix = BALANCER.for_message(&event.message).map_or_else(in_general, Fix::from);
            let message = format!("the controller fails on the load balancer of Service {}", service.key());
            report.add(
                Some(object),
                Finding::new(code, message, fix).with("the controller", &event.message),
                None,
            );
        }
    }
}
