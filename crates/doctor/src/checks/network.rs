//! Load balancers and routes: what the planners would change is drift that no controller has repaired.

use std::collections::{HashMap, HashSet};

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::controllers::Controller;
use kubemoor_core::routes::{self, RouteChange};
use kubemoor_core::services::{Intent, TargetStatus};
use kubemoor_core::{Code, Finding, Fix, Severity, abridged, keys, shell_word};

use super::controllers::Control;
use super::firewalls::Guards;
use super::remedies::BALANCER;
use super::{ASK_THE_CLOUD, add_planned, add_told, has_error, proxy};
use crate::input::{Asked, CloudNetwork, DoctorInput};
use crate::plans::{PlannedService, Plans};
use crate::{Installation, Object, Report};

/// How many periods a running controller has to give a Service its address.
const GRACE_PERIODS: u32 = 10;
const REPAIR: &str = "run Kubemoor, which repairs drift; the Go controller does so only when it restarts";

pub(super) fn check(
    input: &DoctorInput,
    planned: &Plans<'_>,
    installed: &[Installation<'_>],
    control: &Control,
    focus: &[Object],
    report: &mut Report,
) {
    let mut guards = HashMap::new();
    for network in &input.networks {
        if let Some(firewalls) = network.firewalls.or_note(&network.its("firewalls"), report) {
            report.checked.push(network.its("the firewalls on the node ports"));
            guards.insert(&network.cloud, Guards::of(firewalls));
        }
    }
    for planned in &planned.services {
        let (object, mut findings) =
            (Object::from(planned.service), planned.conclusion.findings.clone().unwrap_or_default());
        // A balancer that has no target only because none was added has drifted, and that is reported below.
        if planned.assessment.targets.iter().flatten().any(|row| row.status == TargetStatus::Missing) {
            findings.retain(|finding| finding.code != Code::UnAvailableLoadBalancer);
        }
        let findings = &findings[..];
        let blocked = guards.get(planned.cloud).and_then(|guards| guards.blocked(input, planned));
        let (unhealthy, others): (Vec<_>, Vec<_>) =
            findings.iter().cloned().partition(|one| one.code == Code::TargetUnhealthy);
        for finding in others {
            let nodes = input.world.cluster.nodes().filter(|_| finding.code == Code::UnAvailableLoadBalancer);
            let built_in = nodes
                .filter(|node| node.built_in_provider().is_some())
                .find_map(|node| report.gravest(&node.into()));
            match built_in {
                Some(cause) => _ = report.add(Some(object.clone()), finding, Some(cause)),
                None => add_planned(input, report, &object, &[finding]),
            }
        }
        add_told(report, &object, planned.service.condition.as_ref(), Some(findings));
        if planned.intent == Intent::Serve && !has_error(findings) && !planned.assessment.is_left_alone {
            let refusal =
                report.gravest(&object).filter(|&at| !findings.contains(&report.entries[at].finding));
            for finding in drift(input, planned, control, focus.contains(&object)) {
                report.add(Some(object.clone()), finding, refusal);
            }
        }
        let blocked = blocked.map(|finding| report.add(Some(object.clone()), finding, None));
        proxy::check(input, planned.service, Some(planned), report);
        for finding in unhealthy {
            let cause = blocked.or_else(|| report.find(&object, Code::ProxyProtocolMismatch));
            report.add(Some(object.clone()), with_backends(input, planned.service, finding), cause);
        }
    }
    unsurveyed(input, planned, control, focus, report);
    for network in &input.networks {
        leaked_balancers(network, report);
        route_drift(input, network, control, report);
    }
    if !input.networks.iter().any(|network| matches!(network.table, Asked::Answered(_))) {
        cluster_cidr(input, installed, report);
    }
}

/// Chooses the remedy for targets that fail their check by what the Service's pods show.
fn with_backends(input: &DoctorInput, service: &Service, finding: Finding) -> Finding {
    let sees_its_pods = input.snapshot.pods.iter().any(|pod| pod.namespace == service.namespace)
        || input.snapshot.has_every("Pod", &input.snapshot.pods);
    if service.spec.selector.is_empty() || !sees_its_pods {
        return finding;
    }
    let (ready, unready): (Vec<_>, Vec<_>) = proxy::pods_of(input, service).partition(|pod| pod.is_ready);
    let fix = match (&ready[..], &unready[..]) {
        ([], []) => "its selector matches no pod: correct the selector, or start the pods".into(),
        ([], [pod, ..]) => Fix::command("none of its pods is ready; for the cause, run: ", format!("kubemoor explain {}", shell_word(&format!("pod/{}", Object::from(*pod).key())))),
        _ => "its pods are ready, so open the node ports in the Nodes' own firewalls, check that kube-proxy or its replacement \
              serves them on the address that the load balancer uses, and that targetPort is the pods' port".into(),
    };
    finding.with_fix(fix).with("ready pods", ready.len().to_string())
}

/// Whether no cloud of this cluster has load balancers.
pub(crate) fn lacks_balancers(input: &DoctorInput) -> bool {
    let mut clouds = input.world.cluster.nodes().filter_map(|node| input.cloud_of(node)).peekable();
    clouds.peek().is_some()
        && clouds.all(|cloud| !cloud.has_network)
        && input.world.balancer_clouds.all.is_empty()
}

fn is_overdue(input: &DoctorInput, service: &Service, control: &Control) -> bool {
    control.fault.is_some() || input.is_older_than(service.created, input.settings.period * GRACE_PERIODS)
}

/// Whether a controller may be about to serve this Node.
fn is_joining(input: &DoctorInput, node: &Node, control: &Control) -> bool {
    control.is_running && control.fault.is_none() && input.is_new(node.created)
}

fn drift(
    input: &DoctorInput,
    planned: &PlannedService<'_>,
    control: &Control,
    is_focus: bool,
) -> Vec<Finding> {
    let PlannedService { service, assessment, changes, .. } = planned;
    let Some(balancer) = assessment.balancer.as_ref().filter(|_| !service.ingress.is_empty()) else {
        let state = match (&assessment.balancer, &assessment.awaits) {
            (None, _) => "it has no load balancer for this Service".to_owned(),
            (Some(balancer), None) => format!("it has {balancer}"),
            (Some(balancer), Some(state)) => format!("it is still working on {balancer}: {state}"),
        };
        let is_lost = !service.ingress.is_empty();
        let finding = no_balancer(input, service, control).with("the cloud", state);
        return (is_lost || is_overdue(input, service, control)).then_some(finding).into_iter().collect();
    };
    let rows = assessment.targets.iter().flatten();
    let missing: Vec<_> =
        rows.filter(|row| row.status == TargetStatus::Missing).map(|row| row.node).collect();
    let overdue: Vec<_> = missing
        .iter()
        .filter(|node| is_focus || !is_joining(input, node, control))
        .map(|node| &node.name)
        .collect();
    let targets = (!overdue.is_empty()).then(|| {
        let message =
            format!("{balancer} of Service {} lacks Nodes that should be its targets", service.key());
        let cause = if missing.iter().any(|node| node.label(keys::EXCLUDE_FROM_BALANCERS).is_some()) {
            format!(
                "the Go controller leaves out a Node with the label {}, even if it is false",
                keys::EXCLUDE_FROM_BALANCERS
            )
        } else {
            "nothing rules them out: they were removed in the cloud, or the controller passed them over"
                .to_owned()
        };
        let finding = Finding::new(Code::TargetMissing, message, control.remedy(REPAIR));
        let finding = finding.with("missing", abridged(&overdue)).with("cause", cause);
        if assessment.has_no_target { finding.at(Severity::Error) } else { finding }
    });
    let is_drift = |change: &&CloudChange| {
        !change.is_marking
            && change.node.as_ref().is_none_or(|name| missing.iter().all(|node| node.name != *name))
    };
    let others: Vec<_> = changes.iter().filter(is_drift).map(|change| &change.summary).collect();
    let settings = (!others.is_empty() && assessment.awaits.is_none()).then(|| {
        let message = format!("{balancer} differs from what Service {} asks for", service.key());
        Finding::new(Code::BalancerDrifted, message, control.remedy(REPAIR))
            .with("Kubemoor would", abridged(others))
    });
    targets.into_iter().chain(settings).collect()
}

fn no_balancer(input: &DoctorInput, service: &Service, control: &Control) -> Finding {
    let state =
        if service.ingress.is_empty() { "has no address" } else { "has an address, but no load balancer" };
    let finding =
        |fix: Fix| Finding::new(Code::BalancerMissing, format!("Service {} {state}", service.key()), fix);
    if lacks_balancers(input) {
        let fix = "install MetalLB or kube-vip, or turn on Cilium's address pools, and give it free addresses of the Nodes' \
                   network; or use a NodePort Service";
        return finding(fix.into())
            .with("cause", "this cloud has no load balancers, and nothing else has given it an address");
    }
    let in_general = || {
        if input.has_cloud() {
            control.remedy("run Kubemoor, which finds nothing in the way of it")
        } else {
            Fix::command(
                "correct its annotations or the controller's config; to learn which, run: ",
                ASK_THE_CLOUD,
            )
        }
    };
    match input.warnings(&service.into(), service.created).next() {
        Some(event) => finding(BALANCER.for_message(&event.message).map_or_else(in_general, Fix::from))
            .with(&event.reason, &event.message),
        None => finding(in_general()),
    }
}

/// Checks the Services whose cloud was not asked. Only the finalizer then shows that a Service is a cloud
/// controller's and not, say, MetalLB's.
fn unsurveyed(
    input: &DoctorInput,
    planned: &Plans<'_>,
    control: &Control,
    focus: &[Object],
    report: &mut Report,
) {
    if let Some(why) = input.snapshot.services.unread().filter(|_| !input.has_cloud()) {
        report.skip("Services", why.explain("services"));
    }
    let studied: HashSet<_> = planned.services.iter().map(|one| &one.service.uid).collect();
    let mut unclaimed = Vec::new();
    for service in input.world.cluster.services.iter().filter(|one| !studied.contains(&one.uid)) {
        let object = Object::from(service);
        add_told(report, &object, service.condition.as_ref(), None);
        let is_of_class = Intent::towards(service, &input.settings) == Some(Intent::Serve);
        let is_waiting = is_of_class && service.ingress.is_empty() && is_overdue(input, service, control);
        if is_of_class && !service.ingress.is_empty() {
            proxy::check(input, service, None, report);
        }
        let is_hopeless = is_of_class && service.ingress.is_empty() && lacks_balancers(input);
        if !(is_waiting || (is_hopeless && focus.contains(&object))) || report.gravest(&object).is_some() {
            continue;
        }
        if service.has_finalizer || is_hopeless || focus.contains(&object) {
            let why = input.why_unobserved(service);
            let outage = input.findings.iter().position(|root| why == Some(&root.message));
            report.add(
                Some(object),
                no_balancer(input, service, control),
                outage.or(control.fault).filter(|_| !is_hopeless),
            );
        } else {
            unclaimed.push(service.key());
        }
    }
    if !unclaimed.is_empty() {
        let why = format!(
            "no cloud controller has taken them up, and they have no address: {}",
            abridged(unclaimed)
        );
        report.skip("some Services", why);
    }
}

fn leaked_balancers(network: &CloudNetwork, report: &mut Report) {
    let Some(leaks) = network.leaks.or_note(&network.its("leaked load balancers"), report) else { return };
    report.checked.push(format!("{} that belong to no Service", network.its("load balancers")));
    for leak in leaks {
        report.add(None, leak.clone(), None);
    }
}

fn route_drift(input: &DoctorInput, network: &CloudNetwork, control: &Control, report: &mut Report) {
    for finding in network.routes.findings.iter() {
        report.add(None, finding.clone(), None);
    }
    let mut stale = Vec::new();
    for (change, described) in network.routes.changes.iter().zip(&network.routes.described) {
        let node = described.node.as_ref().and_then(|name| input.world.cluster.node(name));
        match (change, node) {
            (RouteChange::Remove(route), _) => stale.push(route),
            (RouteChange::Add(_) | RouteChange::Allow { .. }, Some(node))
                if !node.is_uninitialized() && !is_joining(input, node, control) =>
            {
                let message = format!("the pods of Node {} cannot be reached from other Nodes", node.name);
                let fix = control.remedy(
                    "run Kubemoor; if the CNI tunnels between Nodes, give --configure-cloud-routes=false",
                );
                let finding =
                    Finding::new(Code::RouteMissing, message, fix).with("Kubemoor would", &described.summary);
                let refusal = report
                    .gravest(&node.into())
                    .filter(|&at| report.entries[at].finding.code == Code::FailedToCreateRoute);
                report.add(Some(node.into()), finding, refusal);
            }
            _ => {}
        }
    }
    if !stale.is_empty() {
        let finding = Finding::new(
            Code::RouteLeaked,
            format!("{} inside --cluster-cidr belong to no Node", network.its("routes")),
            control.remedy("run Kubemoor, which removes them"),
        );
        report.add(None, finding.with("routes", abridged(stale)), None);
    }
}

/// Checks the Nodes' pod CIDRs against the cluster CIDR. If the route table was read, the route planner does this.
fn cluster_cidr(input: &DoctorInput, installed: &[Installation<'_>], report: &mut Report) {
    let cidrs = &input.settings.cluster_cidrs;
    let routes_pods = |one: &Installation<'_>| {
        // With --config, only the cloud itself can show whether it has a router.
        (one.config().is_none() || input.has_cloud())
            && one.provider().and_then(|name| input.cloud_named(name)).is_none_or(|cloud| {
                cloud.has_network
                    && one.runs(Controller::Route)
                    && !cloud.routes_switch.is_some_and(|name| one.is_set_to_false(name))
            })
    };
    let has_no_router = input.has_cloud()
        && input.hidden_settings.is_none()
        && input.networks.iter().all(|network| matches!(network.table, Asked::NotApplicable));
    if cidrs.is_empty()
        || !input.settings.manage_routes
        || has_no_router
        || !installed.iter().all(routes_pods)
    {
        return;
    }
    report.checked.push(format!("pod CIDRs against --cluster-cidr={}", abridged(cidrs)));
    for node in input.world.cluster.nodes().filter(|node| {
        !node.condition.iter().any(|one| one.codes().contains(&Code::ClusterCIDRMisconfigured))
    }) {
        // A family with no cluster CIDR is one that this cloud does not route.
        let is_routed =
            |cidr: &&ipnet::IpNet| cidrs.iter().any(|own| own.addr().is_ipv4() == cidr.addr().is_ipv4());
        for cidr in node
            .pod_cidrs
            .iter()
            .filter(is_routed)
            .filter(|cidr| !cidrs.iter().any(|own| own.contains(*cidr)))
        {
            report.add(Some(node.into()), routes::outside(*cidr, cidrs), None);
        }
    }
}
