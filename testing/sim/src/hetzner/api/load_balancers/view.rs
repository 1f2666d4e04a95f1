//! A load balancer as JSON.

use serde_json::{Value, json};

use super::targets::servers_of;
use crate::hetzner::api::load_balancer_types::{self, INCLUDED_TRAFFIC};
use crate::hetzner::api::locations::Location;
use crate::hetzner::api::rfc3339;
use crate::hetzner::{HealthCheck, Hetzner, Listener, LoadBalancer, Project, Target, TargetKind};

pub(super) fn render(project: &Project, account: &Hetzner, id: u64, balancer: &LoadBalancer) -> Value {
    let public_address = |ip: &Option<String>| {
        let dns_ptr =
            |ip| balancer.dns_ptrs.get(ip).cloned().unwrap_or_else(|| format!("lb-{id}.example.net"));
        json!({"ip": ip, "dns_ptr": ip.as_ref().map(dns_ptr)})
    };
    let mut body = json!({
        "id": id,
        "name": balancer.name,
        "algorithm": {"type": balancer.algorithm},
        "public_net": {
            "enabled": balancer.public_interface,
            "ipv4": public_address(&balancer.ipv4),
            "ipv6": public_address(&balancer.ipv6),
        },
        "protection": {"delete": balancer.protected},
        "labels": balancer.labels,
        "created": rfc3339(balancer.created),
        "outgoing_traffic": null,
        "ingoing_traffic": null,
        "included_traffic": INCLUDED_TRAFFIC,
    });
    body["location"] = Location::named(&balancer.location).render();
    body["load_balancer_type"] =
        load_balancer_types::render(&balancer.load_balancer_type, load_balancer_types::of(account, balancer));
    body["private_net"] =
        balancer.private_net.iter().map(|net| json!({"network": net.network, "ip": net.ip})).collect();
    body["services"] = balancer.listeners.iter().map(|(&port, listener)| service(port, listener)).collect();
    body["targets"] = balancer.targets.iter().map(|it| target(project, balancer, it)).collect();
    body
}

fn service(port: u16, listener: &Listener) -> Value {
    let mut body = json!({
        "protocol": listener.protocol,
        "listen_port": port,
        "destination_port": listener.destination_port,
        "proxyprotocol": listener.proxyprotocol,
        "health_check": health_check(&listener.health_check),
    });
    if listener.protocol != "tcp" {
        let http = &listener.http;
        body["http"] = json!({
            "certificates": http.certificates,
            "redirect_http": http.redirect_http,
            "sticky_sessions": http.sticky_sessions,
            "cookie_name": http.cookie_name,
            "cookie_lifetime": http.cookie_lifetime,
            "timeout_idle": http.timeout_idle,
        });
    }
    body
}

fn health_check(check: &HealthCheck) -> Value {
    let mut body = json!({
        "protocol": check.protocol,
        "port": check.port,
        "interval": check.interval,
        "timeout": check.timeout,
        "retries": check.retries,
    });
    if check.protocol != "tcp" {
        let http = &check.http;
        body["http"] = json!({
            "domain": http.domain,
            "path": http.path,
            "response": http.response,
            "status_codes": http.status_codes,
            "tls": http.tls,
        });
    }
    body
}

fn target(project: &Project, balancer: &LoadBalancer, target: &Target) -> Value {
    let server = |id: u64| {
        let is_up = project.servers.get(&id).is_some_and(|server| server.status == "running");
        json!({
            "type": "server",
            "server": {"id": id},
            "use_private_ip": target.use_private_ip,
            "health_status": health(balancer, target, is_up),
        })
    };
    match &target.kind {
        TargetKind::Server(id) => server(*id),
        TargetKind::Ip(ip) => {
            json!({"type": "ip", "ip": {"ip": ip}, "health_status": health(balancer, target, true)})
        }
        TargetKind::LabelSelector(selector) => json!({
            "type": "label_selector",
            "label_selector": {"selector": selector},
            "use_private_ip": target.use_private_ip,
            "targets": Value::from_iter(servers_of(project, target).into_iter().map(server)),
        }),
    }
}

fn health(balancer: &LoadBalancer, target: &Target, is_up: bool) -> Value {
    let entry = |port| {
        let status =
            if is_up { target.health_by_port.get(port).unwrap_or(&target.health) } else { "unhealthy" };
        json!({"listen_port": port, "status": status})
    };
    balancer.listeners.keys().map(entry).collect()
}
