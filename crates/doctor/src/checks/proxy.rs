//! Whether a balancer and the pods behind it agree on the PROXY protocol.

use kubemoor_core::cluster::{Ingress, Protocol, Service};
use kubemoor_core::{Code, Finding, Fix, abridged, parse_bool, shell_word};

use crate::input::DoctorInput;
use crate::plans::PlannedService;
use crate::snapshot::{IngressController, Pod, PodLabels, Source, Store};
use crate::{Object, Report};

/// The Service's ports on which its balancer speaks PROXY. `None` if that is not known.
pub(crate) fn spoken_ports(
    input: &DoctorInput,
    service: &Service,
    planned: Option<&PlannedService<'_>>,
) -> Option<Vec<u16>> {
    if let Some(ports) = planned.map(|one| &one.assessment.delivery.ports).filter(|ports| !ports.is_empty()) {
        return Some(ports.iter().filter(|port| port.speaks_proxy).map(|port| port.port).collect());
    }
    // A default that is set on the controller shows only in the Service's `ipMode`.
    let is_plain = matches!(service.ingress.first(), Some(Ingress::Ip { is_proxy: false, .. }))
        && !service.lacks_ip_mode;
    let speaks = match service.annotation(annotation(input, service)?) {
        Some(value) => parse_bool(value).unwrap_or(value.starts_with('v')),
        None if is_plain => false,
        None => return None,
    };
    let ports = service.spec.ports.iter().filter(|port| speaks && port.protocol == Protocol::Tcp);
    (service.has_finalizer || speaks).then(|| ports.map(|port| port.port).collect())
}

/// The annotation of the cloud that serves it: the one that it has, or that of the Nodes' cloud.
fn annotation(input: &DoctorInput, service: &Service) -> Option<&'static str> {
    let mut of_nodes = input.world.cluster.nodes().filter_map(|node| input.cloud_of(node)?.proxy_annotation);
    let mut known = input.clouds.iter().filter_map(|cloud| cloud.proxy_annotation);
    known.find(|key| service.annotation(key).is_some()).or_else(|| of_nodes.next())
}

pub(super) fn pods_of<'a>(input: &'a DoctorInput, service: &'a Service) -> impl Iterator<Item = &'a Pod> {
    let is_selected = PodLabels::matcher(&service.spec.selector);
    input
        .snapshot
        .pods
        .iter()
        .filter(move |pod| pod.namespace == service.namespace && is_selected(&pod.labels))
}

/// What an ingress controller expects on one of the Service's ports.
struct Expectation {
    port: u16,
    expects_proxy: bool,
    /// For messages: `ingress-nginx`.
    backend: &'static str,
    /// How to make it expect the opposite.
    remedy: Fix,
}

pub(super) fn check(
    input: &DoctorInput,
    service: &Service,
    planned: Option<&PlannedService<'_>>,
    report: &mut Report,
) {
    let Some((spoken, annotation)) = spoken_ports(input, service, planned).zip(annotation(input, service))
    else {
        return;
    };
    let backend = pods_of(input, service).find(|pod| pod.ingress.is_some() && pod.deadline.is_none());
    let expectations = backend.map(|pod| expectations(input, service, pod)).unwrap_or_default();
    if expectations.is_empty() && !spoken.is_empty() {
        let why = "only the settings of ingress-nginx and Traefik can be read, and only from their flags and ConfigMap";
        return report
            .skip(&format!("whether the pods of Service {} expect the PROXY protocol", service.key()), why);
    }
    let wrong: Vec<_> =
        expectations.iter().filter(|one| one.expects_proxy != spoken.contains(&one.port)).collect();
    let Some(first @ Expectation { backend, .. }) = wrong.first() else { return };
    let (message, effect, value) = if first.expects_proxy {
        let effect = if *backend == "Traefik" {
            "it sees the load balancer's address, and not the client's"
        } else {
            "every request fails with a broken header"
        };
        (
            format!(
                "{backend} expects the PROXY protocol, which the load balancer of Service {} does not speak",
                service.key()
            ),
            effect,
            "true",
        )
    } else {
        (
            format!(
                "the load balancer of Service {} speaks the PROXY protocol, which {backend} does not expect",
                service.key()
            ),
            "every request fails, with 400 or a TLS error",
            "false",
        )
    };
    let annotate = format!("{} --overwrite {annotation}={value}", Object::from(service).kubectl("annotate"));
    let fix = first.remedy.clone().then(Fix::command("; or, to change the load balancer, run: ", annotate));
    let finding = Finding::new(Code::ProxyProtocolMismatch, message, fix);
    report.add(
        Some(service.into()),
        finding.with("ports", abridged(wrong.iter().map(|one| one.port))).with("effect", effect),
        None,
    );
}

fn expectations(input: &DoctorInput, service: &Service, pod: &Pod) -> Vec<Expectation> {
    let ports = service
        .spec
        .ports
        .iter()
        .zip(&service.spec.target_ports)
        .filter(|(port, _)| port.protocol == Protocol::Tcp);
    match pod.ingress.as_deref() {
        Some(IngressController::Nginx { namespace, config_map }) => {
            let namespace = namespace.as_ref().unwrap_or(&pod.namespace);
            let source = Source { store: Store::ConfigMap, name: config_map.clone() };
            let Some(content) = input.snapshot.source(namespace, &source) else { return Vec::new() };
            let expects_proxy = content.is_some_and(|content| content.uses_proxy_protocol);
            let patch = shell_word(&format!(r#"{{"data":{{"use-proxy-protocol":"{}"}}}}"#, !expects_proxy));
            let command =
                format!("{} -p {patch}", Object::new("ConfigMap", namespace, config_map).kubectl("patch"));
            let remedy = Fix::command("to change ingress-nginx, run: ", command);
            let web = ports.filter(|(_, target)| ["http", "https", "80", "443"].contains(&target.as_str()));
            web.map(|(port, _)| Expectation {
                port: port.port,
                expects_proxy,
                backend: "ingress-nginx",
                remedy: remedy.clone(),
            })
            .collect()
        }
        Some(IngressController::Traefik(entry_points)) => {
            let expectation = |port: u16, target: &str| {
                let (name, entry_point) =
                    entry_points.iter().find(|(name, one)| *name == target || one.port == target)?;
                let flag = format!("--entryPoints.{name}.proxyProtocol.trustedIPs");
                let remedy = if entry_point.expects_proxy {
                    format!("take {flag} from Traefik, and the like for its other entry points")
                } else {
                    format!(
                        "give Traefik {flag} with the ranges of the load balancer and the Nodes, and the like for its other entry points"
                    )
                };
                Some(Expectation {
                    port,
                    expects_proxy: entry_point.expects_proxy,
                    backend: "Traefik",
                    remedy: remedy.into(),
                })
            };
            ports.filter_map(|(port, target)| expectation(port.port, target)).collect()
        }
        None => Vec::new(),
    }
}
