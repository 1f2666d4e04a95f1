//! Compares one Service with what the project holds. Nothing here does IO.

use std::net::IpAddr;

use kubemoor_core::cluster::{Ingress, Protocol};
use kubemoor_core::services::{Intent, Request, Usage};
use kubemoor_core::{Code, Finding, Severity, abridged};

use super::desired::DesiredBalancer;
use super::diff::{Diff, HcloudPlan, ObservedProject};
use super::model::HcloudBalancer;
use super::options::BalancerOptions;
use super::ownership::{self, CLUSTER_LABEL, Found, Parts};
use super::{certificates, creation, firewalls, listeners, release, settings, targets};

pub(super) fn plan<'w>(observed: &ObservedProject, request: &Request<'_, 'w>) -> HcloudPlan<'w> {
    let desired = DesiredBalancer::read(request.service, &observed.defaults);
    let mut diff = Diff {
        observed,
        request,
        desired: &desired,
        faults: desired.faults.clone(),
        plan: HcloudPlan::default(),
    };
    let found = ownership::find(&diff);
    let balancer = found.balancer();
    diff.plan.assessment.balancer = balancer.map(HcloudBalancer::title);
    diff.plan.assessment.is_namesake = matches!(found, Found::Free(_));
    diff.plan.assessment.lock =
        Some(balancer.map_or_else(|| ownership::wanted_name(request.service), |own| own.name.clone()));
    match balancer {
        Some(balancer) => {
            diff.plan.assessment.cluster_mark = balancer.label(CLUSTER_LABEL).map(str::to_owned);
            diff.plan.assessment.usage = Usage::of(request.nodes, balancer.backends(), request.now);
        }
        // A balancer that could not be decoded may be this Service's, so report it as an error.
        None => {
            for gap in observed.gaps.iter() {
                diff.report(gap.clone().at(Severity::Error));
            }
        }
    }
    match request.intent {
        Intent::Release => release::plan(&mut diff, &found),
        Intent::Serve => serve(&mut diff, found),
    }
    diff.plan
}

fn serve<'a>(diff: &mut Diff<'a, '_>, found: Found<'a>) {
    settings::check(diff, found.balancer());
    certificates::check(diff);
    diff.plan.assessment.findings.append(&mut diff.faults.findings);
    // Create a balancer only when every setting is valid, as some cannot be changed later.
    let may_create = !diff.plan.assessment.has_error();
    let BalancerOptions { location, network_zone, .. } = &diff.desired.options;
    diff.plan.assessment.lacks_prerequisite = location.is_none() && network_zone.is_none();
    report_unsupported(diff, found.balancer());
    let may_open = may_open_ports(diff, found.balancer());
    let balancer = match found {
        Found::Taken(finding) => return diff.report(finding),
        Found::Several(all) => return diff.report(ownership::several(&all)),
        Found::Nothing if may_create && may_open => return creation::plan(diff),
        Found::Nothing => return,
        Found::Own(balancer) | Found::Free(balancer) => balancer,
    };
    if balancer.public_net.enabled && balancer.public_net.ipv4.ip.is_none() {
        diff.plan.assessment.awaits = Some("it has no address yet".to_owned());
        return;
    }
    diff.plan.assessment.kept = Some(Default::default());
    diff.plan.assessment.checks_health = true;
    diff.plan.assessment.has_no_target = balancer.destinations().next().is_none();

    settings::prepare(diff, balancer, may_open);
    let managed = certificates::provide(diff);
    let ports = listeners::plan(diff, balancer, managed, may_open);
    let destinations = targets::plan(diff, balancer, &ports);
    diff.plan.assessment.delivery = firewalls::delivery(balancer, &ports);
    settings::finish(diff, balancer);
    certificates::clean_up(diff, managed);
    let is_status_held = diff.faults.holds(&["hostname", "ipv6-disabled", "disable-private-ingress"]);
    if !is_status_held || diff.request.service.ingress.is_empty() {
        diff.plan.assessment.ingress = Some(ingress(&diff.desired.options, balancer, &ports));
    }
    ownership::mark(diff, balancer, &Parts { ports, destinations });
}

/// Whether listeners and the public interface may be added. Hetzner has no way to filter clients.
fn may_open_ports(diff: &mut Diff<'_, '_>, balancer: Option<&HcloudBalancer>) -> bool {
    let wish = diff.desired.options.is_private_only;
    let is_private =
        balancer.map_or(wish == Some(true), |own| !own.public_net.enabled && wish != Some(false));
    // A Service that is meant to be private gets no new port while its balancer stays public.
    let is_exposed = !is_private && diff.faults.holds(&["disable-public-network"]);
    let (cause, remedy) = (
        "Hetzner cannot enforce source ranges",
        "remove them, and filter in the application with the PROXY protocol or set disable-public-network",
    );
    let is_allowed = !diff.request.service.restricts_sources()
        || diff.plan.assessment.may_open_unrestricted(diff.request, cause, remedy);
    is_private || (is_allowed && !is_exposed)
}

fn ingress(options: &BalancerOptions, balancer: &HcloudBalancer, ports: &[u16]) -> Vec<Ingress> {
    if let Some(hostname) = &options.hostname {
        return vec![Ingress::Hostname(hostname.clone())];
    }
    let is_proxy = balancer
        .ports()
        .any(|(port, listener)| ports.contains(&port) && listener.proxyprotocol == Some(true));
    let net = &balancer.public_net;
    let public =
        [net.ipv4.ip, net.ipv6.ip.filter(|_| !options.hides_ipv6)].into_iter().filter(|_| net.enabled);
    let private = balancer.private_net.iter().map(|net| net.ip).filter(|_| !options.hides_private_ip);
    public.chain(private).flatten().map(|ip| Ingress::Ip { ip, is_proxy }).collect()
}

fn report_unsupported(diff: &mut Diff<'_, '_>, balancer: Option<&HcloudBalancer>) {
    let service = diff.request.service;
    let mut unsupported =
        |message: String, fix| diff.report(Finding::new(Code::SettingUnsupported, message, fix));
    let kind = balancer.map(|own| &own.load_balancer_type);
    if let Some((kind, end)) =
        kind.and_then(|kind| Some((&kind.name, &kind.deprecation.as_ref()?.unavailable_after)))
    {
        unsupported(
            format!("Hetzner has deprecated the type {kind}, and makes no balancer of it after {end}"),
            "choose another with the annotation load-balancer.hetzner.cloud/type",
        );
    }
    let ports = service.spec.ports.iter();
    let (tcp, other): (Vec<_>, Vec<_>) = ports.partition(|port| port.protocol == Protocol::Tcp);
    if !other.is_empty() {
        let ports = abridged(other.iter().map(|port| format!("{}/{}", port.port, port.protocol.as_str())));
        unsupported(
            format!("Hetzner balances only TCP, which leaves out {ports}"),
            "move those ports to a NodePort Service",
        );
    }
    for port in tcp.iter().filter(|port| port.node_port.is_none()) {
        let message = format!("port {} has no node port for the load balancer to send to", port.port);
        unsupported(message, "give it a nodePort, or remove allocateLoadBalancerNodePorts: false");
    }
    let is_own = |ip: IpAddr| {
        balancer.is_some_and(|own| [own.public_net.ipv4.ip, own.public_net.ipv6.ip].contains(&Some(ip)))
    };
    if service.spec.load_balancer_ip.as_ref().is_some_and(|ip| !ip.parse().is_ok_and(is_own)) {
        unsupported(
            "Hetzner chooses the address itself, and loadBalancerIP is ignored".to_owned(),
            "remove it; to keep an address, give the name of the load balancer that has it",
        );
    }
    if service.spec.has_client_ip_affinity {
        unsupported(
            "Hetzner does not tie a client's address to a target, as sessionAffinity asks".to_owned(),
            "remove it; http-sticky-sessions does the same with a cookie",
        );
    }
}
