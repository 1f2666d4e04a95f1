//! Compares one Service with what the project holds. Nothing here does IO.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Ingress, Protocol};
use kubemoor_core::services::{Assessment, Duty, Request};
use kubemoor_core::{Code, Finding, Severity, abridged};
use serde_json::Value;

use super::model::{Balancer, Certificate};
use super::options::{Options, Wishes};
use super::ownership::{self, Found, Parts};
use super::{certificates, listeners, release, settings, targets};
use crate::cloud::api::{Network, Write};

/// What a survey saw, and the settings under which it was taken.
pub(super) struct Holdings {
    pub balancers: Vec<Arc<Balancer>>,
    /// Balancers that are listed in a form that cannot be read.
    pub gaps: Vec<Finding>,
    pub certificates: Arc<[Certificate]>,
    pub network: Option<Arc<Network>>,
    pub defaults: Options,
    pub period: Duration,
}

impl Holdings {
    pub fn balancers(&self) -> impl Iterator<Item = &Balancer> {
        self.balancers.iter().map(Arc::as_ref)
    }
}

/// A plan under construction.
pub(super) struct Diff<'a, 'w> {
    pub holdings: &'a Holdings,
    pub request: &'a Request<'a, 'w>,
    pub wishes: &'a Wishes<'a>,
    pub plan: Plan<'w>,
}

#[derive(Default)]
pub(super) struct Plan<'w> {
    pub assessment: Assessment<'w>,
    pub writes: Vec<(CloudChange, Write)>,
}

pub(super) fn plan<'w>(holdings: &Holdings, request: &Request<'_, 'w>) -> Plan<'w> {
    let (wishes, complaints) = Wishes::read(request.service, &holdings.defaults);
    let mut diff = Diff { holdings, request, wishes: &wishes, plan: Plan::default() };
    let found = ownership::find(&diff);
    let balancer = found.balancer();
    diff.plan.assessment.balancer = balancer.map(Balancer::title);
    diff.plan.assessment.is_namesake = matches!(found, Found::Free(_));
    diff.plan.assessment.lock =
        Some(balancer.map_or_else(|| ownership::wanted_name(request.service), |own| own.name.clone()));
    if balancer.is_none() {
        // The one that cannot be read may be this Service's.
        holdings.gaps.iter().for_each(|gap| diff.report(gap.clone().at(Severity::Error)));
    }
    match request.duty {
        Duty::Release => release::plan(&mut diff, &found),
        Duty::Serve => {
            diff.plan.assessment.findings.extend(complaints);
            serve(&mut diff, found);
        }
    }
    diff.plan
}

fn serve<'a>(diff: &mut Diff<'a, '_>, found: Found<'a>) {
    report_unsupported(diff, found.balancer());
    settings::check(diff, found.balancer());
    certificates::check(diff);
    let balancer = match found {
        Found::Taken(finding) => return diff.report(finding),
        Found::Several(all) => return diff.report(ownership::several(&all)),
        _ if diff.plan.assessment.has_error() => return,
        Found::Nothing => return settings::create(diff),
        Found::Own(balancer) | Found::Free(balancer) => balancer,
    };
    if balancer.public_net.enabled && balancer.public_net.ipv4.ip.is_none() {
        diff.plan.assessment.awaits = Some("it has no address yet".to_owned());
        return;
    }

    settings::prepare(diff, balancer);
    let managed = certificates::provide(diff);
    let ports = listeners::plan(diff, balancer, managed);
    let destinations = targets::plan(diff, balancer, &ports);
    settings::finish(diff, balancer);
    certificates::clean_up(diff, managed);
    diff.plan.assessment.ingress = Some(ingress(&diff.wishes.options, balancer, &ports));
    ownership::mark(diff, balancer, &Parts { ports, destinations });
}

impl Diff<'_, '_> {
    pub fn report(&mut self, finding: Finding) {
        self.plan.assessment.findings.push(finding);
    }

    pub fn write(&mut self, change: CloudChange, write: Write) {
        self.plan.writes.push((change, write));
    }

    pub fn act(&mut self, balancer: &Balancer, change: CloudChange, command: &'static str, body: Value) {
        self.write(change, Write::action(command, "load_balancers", balancer.id, body));
    }
}

fn ingress(options: &Options, balancer: &Balancer, ports: &[u16]) -> Vec<Ingress> {
    if let Some(hostname) = &options.hostname {
        return vec![Ingress::Hostname(hostname.clone())];
    }
    let is_proxy =
        balancer.ports().any(|(port, listener)| ports.contains(&port) && listener["proxyprotocol"] == true);
    let net = &balancer.public_net;
    let public =
        [net.ipv4.ip, net.ipv6.ip.filter(|_| !options.hides_ipv6)].into_iter().filter(|_| net.enabled);
    let private = balancer.private_net.iter().map(|net| net.ip).filter(|_| !options.hides_private_ip);
    public.chain(private).flatten().map(|ip| Ingress::Ip { ip, is_proxy }).collect()
}

fn report_unsupported(diff: &mut Diff<'_, '_>, balancer: Option<&Balancer>) {
    let service = diff.request.service;
    let mut unsupported =
        |message: String, fix| diff.report(Finding::new(Code::SettingUnsupported, message, fix));
    if !service.source_ranges().is_ok_and(|ranges| ranges.iter().all(|range| range.prefix_len() == 0)) {
        unsupported(
            "Hetzner cannot enforce source ranges, so everyone can connect".to_owned(),
            "filter in the application, with the PROXY protocol, or set disable-public-network",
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
