//! One listener for each TCP port, with its health check.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Protocol, ServicePort};
use kubemoor_core::services::Difference;
use kubemoor_core::{Code, Finding, abridged};
use serde_json::{Value, json};

use super::certificates;
use super::diff::Diff;
use super::model::{HcloudBalancer, HcloudCertificate};
use super::options::{CheckOptions, ListenerOptions};
use super::ownership::{listener_mark, may_remove};
use super::values::protocol;
use crate::cloud::api::requests::{BalancerAction, HealthCheck, HttpCheck, HttpSettings, Listener};

/// The port that a redirect to HTTPS takes for itself.
const REDIRECTED_PORT: u16 = 80;
/// Where kube-proxy says whether a Node has a pod of the Service.
const LOCAL_CHECK_PATH: &str = "/healthz";
/// Hetzner's defaults, which its schema asks to have spelt out for a new listener.
const DEFAULT_INTERVAL: u64 = 15;
const DEFAULT_TIMEOUT: u64 = 10;
const DEFAULT_RETRIES: u64 = 3;

/// Plans the listeners, and returns the ports that the Service has listeners on. None is added unless `may_open`.
pub(super) fn plan(
    diff: &mut Diff<'_, '_>,
    balancer: &HcloudBalancer,
    managed: Option<&HcloudCertificate>,
    may_open: bool,
) -> Vec<u16> {
    let wanted = wanted(diff, &balancer.listeners, managed, may_open);
    let ports: Vec<_> = wanted.iter().map(|(port, _)| *port).collect();
    // Remove first, then change, then add: each step may free a port, or room under the listener limit, for the next.
    for (port, _) in balancer.ports().filter(|(port, _)| !ports.contains(port)) {
        if may_remove(diff, balancer, &listener_mark(port)) {
            remove(diff, balancer, port);
        }
    }
    for (port, listener) in wanted {
        if let Some(listener) = listener {
            reconcile(diff, balancer, port, listener);
        }
    }
    ports
}

pub(super) fn for_new_balancer(diff: &mut Diff<'_, '_>) -> Vec<Listener> {
    wanted(diff, &[], None, true).into_iter().filter_map(|(_, listener)| listener).collect()
}

fn on_port(listeners: &[Listener], port: u16) -> Option<&Listener> {
    listeners.iter().find(|listener| listener.listen_port == Some(port))
}

/// The ports to serve, those that have a listener first. One that waits for a certificate has `None`.
fn wanted(
    diff: &mut Diff<'_, '_>,
    existing: &[Listener],
    managed: Option<&HcloudCertificate>,
    may_open: bool,
) -> Vec<(u16, Option<Listener>)> {
    let present = |port: &ServicePort| on_port(existing, port.port);
    let is_servable = |port: &ServicePort| {
        port.protocol == Protocol::Tcp && port.node_port.is_some() && (may_open || present(port).is_some())
    };
    let local_port = diff.request.service.spec.health_check_node_port;
    let servable = diff.desired.ports.iter().filter(|(port, _)| is_servable(port));
    let mut wanted: Vec<_> = servable
        .filter_map(|(port, options)| Some((*port, with_held_settings(options, present(port), local_port)?)))
        .collect();
    // A redirect takes over port 80, so that port keeps its listener until there is an HTTPS listener to redirect to.
    let can_redirect = |port: &ServicePort, own: &ListenerOptions| {
        let has_certificate = present(port).is_some_and(|one| one.speaks("https"))
            || !certificates::of_port(diff, own, managed).is_empty();
        own.protocol == Some("https") && port.port != REDIRECTED_PORT && has_certificate
    };
    let redirecting = wanted
        .iter()
        .filter(|(port, own)| own.redirects_http == Some(true) && can_redirect(port, own))
        .map(|(port, _)| port.port)
        .min_by_key(|&port| port != 443);
    wanted.retain(|(port, _)| redirecting.is_none() || port.port != REDIRECTED_PORT);
    wanted.sort_by_key(|(port, _)| present(port).is_none());

    let keeps_check =
        keeps_check(diff, wanted.iter().filter_map(|(port, options)| Some((options, present(port)?))));
    let absent = Listener::default();
    let build = |(port, options): (&ServicePort, ListenerOptions)| {
        let redirects = options.redirects_http.map(|_| redirecting == Some(port.port));
        let options = ListenerOptions { redirects_http: redirects, ..options };
        let present = present(port).unwrap_or(&absent);
        let local_port = local_port.filter(|&port| !keeps_check || present.checked_port() == Some(port));
        (port.port, listener(diff, port, local_port, &options, present, managed))
    };
    wanted.into_iter().map(build).collect()
}

/// Returns `options` with each invalid protocol or health check setting replaced by the listener's current value.
/// `None` if the listener does not exist yet and its protocol is in doubt, as a guess could serve a secure port in
/// plain text.
fn with_held_settings(
    options: &ListenerOptions,
    present: Option<&Listener>,
    local_port: Option<u16>,
) -> Option<ListenerOptions> {
    let mut options = options.clone();
    let Some(present) = present else {
        return (!options.holds(&["protocol", "uses-proxyprotocol"])).then_some(options);
    };
    let parse = |name: &Option<String>| protocol(name.as_ref()?).ok();
    if options.holds(&["protocol"]) {
        options.protocol = parse(&present.protocol);
    }
    if options.holds(&["http-redirect-http"]) {
        options.redirects_http = present.http.as_ref().and_then(|http| http.redirect_http);
    }
    // Which kind of check applies depends on which of its annotations are set at all.
    let is_in_doubt =
        options.held.iter().any(|name| name.starts_with("health-check") || *name == "http-status-codes");
    let (checked_port, checks_with_tls) =
        (present.checked_port(), present.http_check().and_then(|http| http.tls));
    if is_in_doubt && checked_port != local_port {
        if options.holds(&["health-check-port"]) {
            options.check.port = checked_port.filter(|&port| present.destination_port != Some(port));
        }
        if options.check.protocol.is_none() {
            options.check.protocol = present.health_check.as_ref().and_then(|check| parse(&check.protocol));
            options.check.uses_tls = options.check.uses_tls.or(checks_with_tls);
        }
    }
    if options.holds(&["health-check-http-validate-certificate"]) {
        options.check.uses_tls = checks_with_tls;
    }
    Some(options)
}

/// Whether a balancer that was taken over keeps its current health check. The Go controller does not check
/// `healthCheckNodePort`. Starting to check it would fail every target if a firewall blocks the port, or if the
/// Service has no endpoints of its own.
fn keeps_check<'a>(
    diff: &mut Diff<'_, '_>,
    mut listeners: impl Iterator<Item = (&'a ListenerOptions, &'a Listener)>,
) -> bool {
    let Some(port) = diff.request.service.spec.health_check_node_port else { return false };
    // With an invalid annotation the desired check is unknown. Count that as a difference, so that the decision to
    // keep the old check is not forgotten.
    let differs = |(options, present): (&ListenerOptions, &Listener)| {
        present.checked_port() != Some(port)
            && (takes_local_check(options, present) || !options.held.is_empty())
    };
    let difference = Difference {
        setting: "externalTrafficPolicy",
        value: format!("Local, on port {port}"),
        kept: "its health check".to_owned(),
        offer: "check healthCheckNodePort, which only Nodes with a pod of the Service pass".to_owned(),
        otherwise: "set health-check-protocol".to_owned(),
    };
    listeners.any(differs) && diff.plan.assessment.keeps(diff.request, difference)
}

fn uses_proxy_protocol(options: &ListenerOptions, present: &Listener) -> bool {
    options.uses_proxy_protocol.or(present.proxyprotocol).unwrap_or(false)
}

/// Whether a `Local` Service is checked on `healthCheckNodePort`, as no annotation describes another check.
fn takes_local_check(options: &ListenerOptions, present: &Listener) -> bool {
    let check = &options.check;
    let is_http = is_own_http_check(check, options.protocol.unwrap_or("tcp"));
    let is_chosen =
        check.protocol.is_some() || check.port.is_some() || (is_http && check.has_http_settings());
    // A check may begin with the PROXY header too, which kube-proxy would not understand.
    !is_chosen && !uses_proxy_protocol(options, present)
}

pub(super) fn remove(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer, port: u16) {
    let change =
        CloudChange::remove(format!("listener/{port}"), format!("remove the listener on port {port}"))
            .destructive();
    diff.act(balancer, change, BalancerAction::DeleteListener { listen_port: port });
}

fn reconcile(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer, port: u16, wanted: Listener) {
    let object = format!("listener/{port}");
    let Some(present) = on_port(&balancer.listeners, port) else {
        let protocol = wanted.protocol.as_deref().unwrap_or_default();
        let node_port = wanted.destination_port.unwrap_or_default();
        let summary = format!("add a listener for {protocol} on port {port}, to node port {node_port}");
        return diff.act(
            balancer,
            CloudChange::add(object, summary),
            BalancerAction::AddListener(wanted.into()),
        );
    };
    let differing = differences("", &json!(wanted), &json!(present));
    if !differing.is_empty() {
        let summary = format!("change the listener on port {port}: {}", abridged(differing));
        diff.act(
            balancer,
            CloudChange::update(object, summary),
            BalancerAction::UpdateListener(wanted.into()),
        );
    }
}

/// `None` while it needs a certificate and has none. `present` has no fields if the port has no listener.
fn listener(
    diff: &mut Diff<'_, '_>,
    port: &ServicePort,
    local_port: Option<u16>,
    options: &ListenerOptions,
    present: &Listener,
    managed: Option<&HcloudCertificate>,
) -> Option<Listener> {
    let protocol = options.protocol.unwrap_or("tcp");
    let mut http = HttpSettings {
        cookie_name: options.cookie_name.clone(),
        cookie_lifetime: options.cookie_lifetime,
        timeout_idle: options.idle_timeout,
        sticky_sessions: options.is_sticky,
        ..HttpSettings::default()
    };
    if protocol == "https" {
        let certificates = certificates::of_port(diff, options, managed);
        if certificates.is_empty() && !present.speaks("https") {
            if !options.has_managed_certificate && options.certificates.is_empty() && options.held.is_empty()
            {
                let message = format!("port {} is https, and has no certificate", port.port);
                diff.report(Finding::new(
                    Code::BalancerMisconfigured,
                    message,
                    "set http-certificates or certificate-type",
                ));
            }
            return None;
        }
        http.certificates = (!certificates.is_empty()).then_some(certificates);
        http.redirect_http = options.redirects_http;
    } else if present.speaks("https") {
        http.certificates = Some(Vec::new());
        http.redirect_http = Some(false);
    }
    let local_port = local_port.filter(|_| takes_local_check(options, present));
    let check = health_check(&options.check, protocol, port.node_port?, local_port, present);
    if options.check.protocol.is_none()
        && options.check.has_http_settings()
        && !is_own_http_check(&options.check, protocol)
    {
        let message = format!("the settings of an HTTP check do nothing on port {}", port.port);
        diff.report(Finding::new(Code::SettingUnsupported, message, "set health-check-protocol to http"));
    }
    Some(Listener {
        listen_port: Some(port.port),
        destination_port: port.node_port,
        protocol: Some(protocol.to_owned()),
        proxyprotocol: Some(uses_proxy_protocol(options, present)),
        http: (protocol != "tcp" && http != HttpSettings::default()).then_some(http),
        health_check: Some(check),
    })
}

/// As with the Go controller, a check follows its listener's protocol once its port or timing is set.
fn is_own_http_check(options: &CheckOptions, listens: &str) -> bool {
    let is_tuned =
        options.port.is_some() || options.interval.or(options.timeout).or(options.retries).is_some();
    options.protocol.unwrap_or(if is_tuned { listens } else { "tcp" }) != "tcp"
}

fn health_check(
    options: &CheckOptions,
    listens: &str,
    node_port: u16,
    local_port: Option<u16>,
    present: &Listener,
) -> HealthCheck {
    let port = local_port.or(options.port).unwrap_or(node_port);
    let http = if local_port.is_some() {
        Some(HttpCheck {
            domain: None,
            path: Some(LOCAL_CHECK_PATH.to_owned()),
            status_codes: Some(vec!["2??".to_owned(), "3??".to_owned()]),
            tls: Some(false),
        })
    } else {
        let old_path = present.http_check().and_then(|http| http.path.as_deref());
        let was_local = present.checked_port() != Some(port) && old_path == Some(LOCAL_CHECK_PATH);
        // Hetzner's own clients always send this object with an HTTP check, even if it is empty.
        is_own_http_check(options, listens).then(|| HttpCheck {
            domain: options.domain.clone(),
            path: options.path.clone().or_else(|| was_local.then(|| "/".to_owned())),
            status_codes: options.status_codes.clone(),
            tls: options.uses_tls.or(options.protocol.map(|chosen| chosen == "https")),
        })
    };

    let old = present.health_check.as_ref();
    let mut interval = options.interval.or(old.and_then(|old| old.interval)).unwrap_or(DEFAULT_INTERVAL);
    let mut timeout = options.timeout.or(old.and_then(|old| old.timeout)).unwrap_or(DEFAULT_TIMEOUT);
    // Hetzner refuses a timeout longer than the interval, so adjust whichever of the two the user did not set.
    if options.timeout.is_some() {
        interval = interval.max(timeout);
    } else {
        timeout = timeout.min(interval);
    }
    HealthCheck {
        protocol: Some(if http.is_some() { "http" } else { "tcp" }.to_owned()),
        port: Some(port),
        interval: Some(interval),
        timeout: Some(timeout),
        retries: Some(options.retries.or(old.and_then(|old| old.retries)).unwrap_or(DEFAULT_RETRIES)),
        http,
    }
}

/// The fields of `wanted` that are missing or different in `present`, as `path=value`. The order of lists is ignored.
fn differences(path: &str, wanted: &Value, present: &Value) -> Vec<String> {
    match (wanted, present) {
        (Value::Object(fields), _) => {
            let within =
                |(name, field): (&String, _)| differences(&format!("{path}.{name}"), field, &present[name]);
            fields.iter().flat_map(within).collect()
        }
        (Value::Array(a), Value::Array(b))
            if a.iter().all(|x| b.contains(x)) && b.iter().all(|x| a.contains(x)) =>
        {
            Vec::new()
        }
        _ if wanted == present => Vec::new(),
        _ => vec![format!("{}={wanted}", path.trim_start_matches('.'))],
    }
}
