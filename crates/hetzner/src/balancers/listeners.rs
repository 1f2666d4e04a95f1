//! One listener for each TCP port, with its health check.

use kubemoor_cloud::http::without_nulls;
use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Protocol, ServicePort};
use kubemoor_core::{Code, Finding, abridged};
use serde_json::{Value, json};

use super::certificates;
use super::diff::Diff;
use super::model::{Balancer, Certificate};
use super::options::{CheckOptions, ListenerOptions};
use super::ownership::{listener_mark, may_remove};

/// The port that a redirect to HTTPS takes for itself.
const REDIRECTED_PORT: u16 = 80;
/// Where kube-proxy says whether a Node has a pod of the Service.
const LOCAL_CHECK_PATH: &str = "/healthz";
/// Hetzner's defaults, which its schema asks to have spelt out for a new listener.
const CHECK_DEFAULTS: [(&str, u64); 3] = [("interval", 15), ("timeout", 10), ("retries", 3)];

/// Returns the ports that the Service has listeners on.
pub(super) fn plan(diff: &mut Diff<'_, '_>, balancer: &Balancer, managed: Option<&Certificate>) -> Vec<u16> {
    let is_servable =
        |(port, _): &&(&ServicePort, _)| port.protocol == Protocol::Tcp && port.node_port.is_some();
    let mut wanted: Vec<_> = diff.wishes.ports.iter().filter(is_servable).collect();
    let present = |port: &ServicePort| {
        balancer.ports().find(|(own, _)| *own == port.port).map_or(&Value::Null, |(_, listener)| listener)
    };
    // Port 80 keeps its listener until there is one to redirect to.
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

    // Removals, then changes, then additions: each may free a port or a place for the next.
    for (port, _) in balancer.ports().filter(|(port, _)| !ports.contains(port)) {
        if may_remove(diff, balancer, &listener_mark(port)) {
            remove(diff, balancer, port);
        }
    }
    wanted.sort_by_key(|(port, _)| present(port).is_null());
    for (port, options) in wanted {
        let redirects = options.redirects_http.map(|_| redirecting == Some(port.port));
        let options = ListenerOptions { redirects_http: redirects, ..options.clone() };
        let present = present(port);
        if let Some(listener) = listener(diff, port, &options, present, managed) {
            reconcile(diff, balancer, port.port, listener, present);
        }
    }
    ports
}

pub(super) fn remove(diff: &mut Diff<'_, '_>, balancer: &Balancer, port: u16) {
    let change = CloudChange::new(format!("remove the listener on port {port}")).destructive();
    diff.act(balancer, change, "delete_service", json!({ "listen_port": port }));
}

fn reconcile(diff: &mut Diff<'_, '_>, balancer: &Balancer, port: u16, wanted: Value, present: &Value) {
    if present.is_null() {
        let protocol = wanted["protocol"].as_str().unwrap_or_default();
        let summary = format!(
            "add a listener for {protocol} on port {port}, to node port {}",
            wanted["destination_port"]
        );
        return diff.act(balancer, CloudChange::new(summary), "add_service", wanted);
    }
    let differing = differences("", &wanted, present);
    if !differing.is_empty() {
        let change = CloudChange::new(format!("change the listener on port {port}: {}", abridged(differing)));
        diff.act(balancer, change, "update_service", wanted);
    }
}

/// The body for a listener. `None` while it needs a certificate and has none.
fn listener(
    diff: &mut Diff<'_, '_>,
    port: &ServicePort,
    options: &ListenerOptions,
    present: &Value,
    managed: Option<&Certificate>,
) -> Option<Value> {
    let protocol = options.protocol.unwrap_or("tcp");
    let uses_proxy_protocol = options.uses_proxy_protocol.unwrap_or(present["proxyprotocol"] == true);
    let mut http = json!({
        "cookie_name": options.cookie_name,
        "cookie_lifetime": options.cookie_lifetime,
        "timeout_idle": options.idle_timeout,
        "sticky_sessions": options.is_sticky,
    });
    if protocol == "https" {
        let certificates = certificates::of_port(diff, options, managed);
        if certificates.is_empty() && present["protocol"] != "https" {
            if !options.has_managed_certificate {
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
    // A check may begin with the PROXY header too, which kube-proxy would not understand.
    let local_port = diff.request.service.spec.health_check_node_port.filter(|_| !uses_proxy_protocol);
    let check =
        health_check(&options.check, (protocol, port.node_port?), local_port, &present["health_check"]);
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
        "proxyprotocol": uses_proxy_protocol,
        "http": (protocol != "tcp").then_some(http),
        "health_check": check,
    }));
    // Hetzner's own clients never leave it out.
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
    (listens, node_port): (&str, u16),
    local_port: Option<u16>,
    present: &Value,
) -> Value {
    let is_http = is_own_http_check(options, listens);
    let is_chosen =
        options.protocol.is_some() || options.port.is_some() || (is_http && options.has_http_settings());
    let mut check = match local_port.filter(|_| !is_chosen) {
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
    // Hetzner refuses a timeout beyond the interval, so the one that was not chosen gives way.
    if check["timeout"].as_u64() > check["interval"].as_u64() {
        let (yielding, chosen) =
            if options.timeout.is_some() { ("interval", "timeout") } else { ("timeout", "interval") };
        check[yielding] = check[chosen].clone();
    }
    check
}

/// The fields of `wanted` that `present` lacks or has otherwise, as `path=value`. Lists are sets.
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
