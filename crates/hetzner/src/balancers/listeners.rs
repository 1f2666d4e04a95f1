//! One listener for each TCP port, with its health check.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Protocol, ServicePort};
use kubemoor_core::services::Difference;
use kubemoor_core::{Code, Finding, abridged};
use kubemoor_support::http::without_nulls;
use serde_json::{Value, json};

use super::certificates;
use super::diff::Diff;
use super::model::{HcloudBalancer, HcloudCertificate};
use super::options::{CheckOptions, ListenerOptions};
use super::ownership::{listener_mark, may_remove};
use super::values::protocol;

/// The port that a redirect to HTTPS takes for itself.
const REDIRECTED_PORT: u16 = 80;
/// Where kube-proxy says whether a Node has a pod of the Service.
const LOCAL_CHECK_PATH: &str = "/healthz";
/// Hetzner's defaults, which its schema asks to have spelt out for a new listener.
const CHECK_DEFAULTS: [(&str, u64); 3] = [("interval", 15), ("timeout", 10), ("retries", 3)];

/// Plans the listeners, and returns the ports that the Service has listeners on. None is added unless `may_open`.
pub(super) fn plan(
    diff: &mut Diff<'_, '_>,
    balancer: &HcloudBalancer,
    managed: Option<&HcloudCertificate>,
    may_open: bool,
) -> Vec<u16> {
    let present = |port: &ServicePort| balancer.listener(port.port);
    let is_servable = |port: &ServicePort| {
        port.protocol == Protocol::Tcp && port.node_port.is_some() && (may_open || !present(port).is_null())
    };
    let local_port = diff.request.service.spec.health_check_node_port;
    let servable = diff.desired.ports.iter().filter(|(port, _)| is_servable(port));
    let mut wanted: Vec<_> = servable
        .filter_map(|(port, options)| Some((*port, with_held_settings(options, present(port), local_port)?)))
        .collect();
    // A redirect takes over port 80, so that port keeps its listener until there is an HTTPS listener to redirect to.
    let can_redirect = |port: &ServicePort, own: &ListenerOptions| {
        let has_certificate =
            present(port)["protocol"] == "https" || !certificates::of_port(diff, own, managed).is_empty();
        own.protocol == Some("https") && port.port != REDIRECTED_PORT && has_certificate
    };
    let redirecting = wanted
        .iter()
        .filter(|(port, own)| own.redirects_http == Some(true) && can_redirect(port, own))
        .map(|(port, _)| port.port)
        .min_by_key(|&port| port != 443);
    wanted.retain(|(port, _)| redirecting.is_none() || port.port != REDIRECTED_PORT);
    let ports: Vec<_> = wanted.iter().map(|(port, _)| port.port).collect();

    // Remove first, then change, then add: each step may free a port, or room under the listener limit, for the next.
    for (port, _) in balancer.ports().filter(|(port, _)| !ports.contains(port)) {
        if may_remove(diff, balancer, &listener_mark(port)) {
            remove(diff, balancer, port);
        }
    }
    wanted.sort_by_key(|(port, _)| present(port).is_null());
    let keeps_check = keeps_check(diff, wanted.iter().map(|(port, options)| (options, present(port))));
    for (port, options) in wanted {
        let redirects = options.redirects_http.map(|_| redirecting == Some(port.port));
        let options = ListenerOptions { redirects_http: redirects, ..options };
        let present = present(port);
        let local_port = local_port.filter(|&port| !keeps_check || present["health_check"]["port"] == port);
        if let Some(listener) = listener(diff, port, local_port, &options, present, managed) {
            reconcile(diff, balancer, port.port, listener, present);
        }
    }
    ports
}

/// Returns `options` with each invalid protocol or health check setting replaced by the listener's current value.
/// `None` if the listener does not exist yet and its protocol is in doubt, as a guess could serve a secure port in
/// plain text.
fn with_held_settings(
    options: &ListenerOptions,
    present: &Value,
    local_port: Option<u16>,
) -> Option<ListenerOptions> {
    let mut options = options.clone();
    if present.is_null() {
        return (!options.holds(&["protocol", "uses-proxyprotocol"])).then_some(options);
    }
    let protocol_of = |value: &Value| protocol(value["protocol"].as_str()?).ok();
    if options.holds(&["protocol"]) {
        options.protocol = protocol_of(present);
    }
    if options.holds(&["http-redirect-http"]) {
        options.redirects_http = present["http"]["redirect_http"].as_bool();
    }
    // Which kind of check applies depends on which of its annotations are set at all.
    let is_in_doubt =
        options.held.iter().any(|name| name.starts_with("health-check") || *name == "http-status-codes");
    let checked_port = present["health_check"]["port"].as_u64().and_then(|port| u16::try_from(port).ok());
    if is_in_doubt && checked_port != local_port {
        if options.holds(&["health-check-port"]) {
            options.check.port = checked_port.filter(|&port| present["destination_port"] != port);
        }
        if options.check.protocol.is_none() {
            options.check.protocol = protocol_of(&present["health_check"]);
            options.check.uses_tls =
                options.check.uses_tls.or(present["health_check"]["http"]["tls"].as_bool());
        }
    }
    if options.holds(&["health-check-http-validate-certificate"]) {
        options.check.uses_tls = present["health_check"]["http"]["tls"].as_bool();
    }
    Some(options)
}

/// Whether a balancer that was taken over keeps its current health check. The Go controller does not check
/// `healthCheckNodePort`. Starting to check it would fail every target if a firewall blocks the port, or if the
/// Service has no endpoints of its own.
fn keeps_check<'a>(
    diff: &mut Diff<'_, '_>,
    mut listeners: impl Iterator<Item = (&'a ListenerOptions, &'a Value)>,
) -> bool {
    let Some(port) = diff.request.service.spec.health_check_node_port else { return false };
    // With an invalid annotation the desired check is unknown. Count that as a difference, so that the decision to
    // keep the old check is not forgotten.
    let differs = |(options, present): (&ListenerOptions, &Value)| {
        !present.is_null()
            && present["health_check"]["port"] != port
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

fn uses_proxy_protocol(options: &ListenerOptions, present: &Value) -> bool {
    options.uses_proxy_protocol.unwrap_or(present["proxyprotocol"] == true)
}

/// Whether a `Local` Service is checked on `healthCheckNodePort`, as no annotation describes another check.
fn takes_local_check(options: &ListenerOptions, present: &Value) -> bool {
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
    diff.act(balancer, change, "delete_service", json!({ "listen_port": port }));
}

fn reconcile(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer, port: u16, wanted: Value, present: &Value) {
    if present.is_null() {
        let protocol = wanted["protocol"].as_str().unwrap_or_default();
        let summary = format!(
            "add a listener for {protocol} on port {port}, to node port {}",
            wanted["destination_port"]
        );
        return diff.act(
            balancer,
            CloudChange::add(format!("listener/{port}"), summary),
            "add_service",
            wanted,
        );
    }
    let differing = differences("", &wanted, present);
    if !differing.is_empty() {
        let change = CloudChange::update(
            format!("listener/{port}"),
            format!("change the listener on port {port}: {}", abridged(differing)),
        );
        diff.act(balancer, change, "update_service", wanted);
    }
}

/// The body for a listener. `None` while it needs a certificate and has none.
fn listener(
    diff: &mut Diff<'_, '_>,
    port: &ServicePort,
    local_port: Option<u16>,
    options: &ListenerOptions,
    present: &Value,
    managed: Option<&HcloudCertificate>,
) -> Option<Value> {
    let protocol = options.protocol.unwrap_or("tcp");
    let mut http = json!({
        "cookie_name": options.cookie_name,
        "cookie_lifetime": options.cookie_lifetime,
        "timeout_idle": options.idle_timeout,
        "sticky_sessions": options.is_sticky,
    });
    if protocol == "https" {
        let certificates = certificates::of_port(diff, options, managed);
        if certificates.is_empty() && present["protocol"] != "https" {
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
        http["certificates"] = (!certificates.is_empty()).then_some(certificates).into();
        http["redirect_http"] = options.redirects_http.into();
    } else if present["protocol"] == "https" {
        (http["certificates"], http["redirect_http"]) = (json!([]), false.into());
    }
    let local_port = local_port.filter(|_| takes_local_check(options, present));
    let check = health_check(&options.check, protocol, port.node_port?, local_port, &present["health_check"]);
    if options.check.protocol.is_none()
        && options.check.has_http_settings()
        && !is_own_http_check(&options.check, protocol)
    {
        let message = format!("the settings of an HTTP check do nothing on port {}", port.port);
        diff.report(Finding::new(Code::SettingUnsupported, message, "set health-check-protocol to http"));
    }
    let mut body = without_nulls(json!({
        "listen_port": port.port,
        "destination_port": port.node_port,
        "protocol": protocol,
        "proxyprotocol": uses_proxy_protocol(options, present),
        "http": (protocol != "tcp").then_some(http),
        "health_check": check,
    }));
    // Hetzner's own clients always send the `http` object with an HTTP check, even if it is empty.
    if body["health_check"]["protocol"] == "http" && body["health_check"]["http"].is_null() {
        body["health_check"]["http"] = json!({});
    }
    Some(body)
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
    present: &Value,
) -> Value {
    let is_http = is_own_http_check(options, listens);
    let mut check = match local_port {
        Some(port) => {
            let http = json!({ "path": LOCAL_CHECK_PATH, "tls": false, "status_codes": ["2??", "3??"] });
            json!({ "protocol": "http", "port": port, "http": http })
        }
        None => {
            let port = options.port.unwrap_or(node_port);
            let was_local = present["port"] != port && present["http"]["path"] == LOCAL_CHECK_PATH;
            let http = json!({
                "domain": options.domain,
                "path": options.path.as_deref().or(was_local.then_some("/")),
                "status_codes": options.status_codes,
                "tls": options.uses_tls.or(options.protocol.map(|chosen| chosen == "https")),
            });
            json!({ "protocol": if is_http { "http" } else { "tcp" }, "port": port, "http": is_http.then_some(http) })
        }
    };
    for ((field, default), chosen) in
        CHECK_DEFAULTS.into_iter().zip([options.interval, options.timeout, options.retries])
    {
        check[field] = chosen.or(present[field].as_u64()).unwrap_or(default).into();
    }
    // Hetzner refuses a timeout longer than the interval, so adjust whichever of the two the user did not set.
    if check["timeout"].as_u64() > check["interval"].as_u64() {
        let (yielding, chosen) =
            if options.timeout.is_some() { ("interval", "timeout") } else { ("timeout", "interval") };
        check[yielding] = check[chosen].clone();
    }
    check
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
