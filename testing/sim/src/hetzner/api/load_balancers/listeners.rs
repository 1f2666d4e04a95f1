//! `add_service`, `update_service` and `delete_service`.

use serde_json::Value;

use super::{change, find_idle, limits};
use crate::hetzner::api::error::Error;
use crate::hetzner::api::input::{Input, set_if_sent};
use crate::hetzner::api::{Call, load_balancer_types};
use crate::hetzner::{HealthCheck, Hetzner, HttpCheck, HttpOptions, Listener, LoadBalancer, Project};

const PROTOCOLS: [&str; 3] = ["tcp", "http", "https"];
const REDIRECTED_PORT: u16 = 80;

pub fn add(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let (port, listener) = read_new(project, call.account, balancer, &call.input())?;
    change(project, id, "add_service", move |balancer| {
        drop(balancer.listeners.insert(port, listener.clone()))
    })
}

/// What is not sent is kept: the health check does not follow a new destination port.
pub fn update(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let (port, listener) = find(balancer, &call.input())?;
    let listener = overlay(project, listener.clone(), &call.input())?;
    ensure_fits(call.account, balancer, port, &listener)?;
    change(project, id, "update_service", move |balancer| {
        drop(balancer.listeners.insert(port, listener.clone()))
    })
}

pub fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let (port, _) = find(balancer, &call.input())?;
    change(project, id, "delete_service", move |balancer| drop(balancer.listeners.remove(&port)))
}

/// A listener that `balancer` can take, and its port.
pub(super) fn read_new(
    project: &Project,
    account: &Hetzner,
    balancer: &LoadBalancer,
    input: &Input,
) -> Result<(u16, Listener), Error> {
    let protocol = input.one_of("protocol", &PROTOCOLS)?.ok_or_else(|| input.missing("protocol"))?;
    let (usual_port, usual_destination) = match protocol.as_str() {
        "http" => (Some(80), Some(80)),
        "https" => (Some(443), Some(80)),
        _ => (None, None),
    };
    let port_or = |key, usual| read_port(input, key)?.or(usual).ok_or_else(|| input.missing(key));
    let port = port_or("listen_port", usual_port)?;
    let destination = port_or("destination_port", usual_destination)?;
    let plain = Listener::tcp(destination);
    let defaults = if protocol == "tcp" { plain } else { plain.http_check(destination, "/") };
    let listener = overlay(project, defaults, input)?;
    if balancer.listeners.contains_key(&port) {
        return Err(port_in_use());
    }
    ensure_fits(account, balancer, port, &listener)?;
    Ok((port, listener))
}

fn find<'b>(balancer: &'b LoadBalancer, input: &Input) -> Result<(u16, &'b Listener), Error> {
    let port = read_port(input, "listen_port")?.ok_or_else(|| input.missing("listen_port"))?;
    Ok((port, balancer.listeners.get(&port).ok_or_else(|| Error::not_found("service not found"))?))
}

fn ensure_fits(
    account: &Hetzner,
    balancer: &LoadBalancer,
    port: u16,
    listener: &Listener,
) -> Result<(), Error> {
    let after = balancer.clone().listener(port, listener.clone());
    let redirects = after.listeners.values().filter(|listener| listener.http.redirect_http).count();
    if redirects + usize::from(after.listeners.contains_key(&REDIRECTED_PORT)) > 1 {
        return Err(port_in_use());
    }
    let exceeded = limits::on_listeners(&after, load_balancer_types::of(account, balancer));
    exceeded.map_or(Ok(()), |limit| Err(Error::limit_exceeded(limit)))
}

fn port_in_use() -> Error {
    Error::new(412, "source_port_already_used", "the source port is already in use")
}

fn read_port(input: &Input, key: &str) -> Result<Option<u16>, Error> {
    input.within(key, 1..=u16::MAX)
}

/// `listener` with all that was sent written over it.
fn overlay(project: &Project, mut listener: Listener, input: &Input) -> Result<Listener, Error> {
    set_if_sent(&mut listener.protocol, input.one_of("protocol", &PROTOCOLS)?);
    set_if_sent(&mut listener.destination_port, read_port(input, "destination_port")?);
    set_if_sent(&mut listener.proxyprotocol, input.get("proxyprotocol")?);

    let is_https = listener.protocol == "https";
    if !is_https {
        listener.http.certificates.clear();
        listener.http.redirect_http = false;
    }
    if listener.protocol == "tcp" {
        listener.http = HttpOptions::default();
    } else if let Some(http) = input.object("http")? {
        overlay_http(project, &mut listener.http, &http)?;
    }
    let has_certificates = !listener.http.certificates.is_empty();
    input.ensure(
        has_certificates == is_https,
        "http.certificates",
        "Required for https, and only for it.",
    )?;
    input.ensure(is_https || !listener.http.redirect_http, "http.redirect_http", "Only for https.")?;

    if let Some(check) = input.object("health_check")? {
        overlay_check(&mut listener.health_check, &check)?;
    }
    Ok(listener)
}

fn overlay_http(project: &Project, http: &mut HttpOptions, input: &Input) -> Result<(), Error> {
    let is_cookie_name = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_graphic() && !"()<>@,;:\\\"/[]?={}".contains(c);
        (1..=100).contains(&name.len()) && name.chars().all(is_allowed)
    };
    set_if_sent(
        &mut http.cookie_name,
        input.text("cookie_name", is_cookie_name, "Not a valid cookie name.")?,
    );
    set_if_sent(&mut http.cookie_lifetime, input.within("cookie_lifetime", 30..=86_400)?);
    set_if_sent(&mut http.timeout_idle, input.within("timeout_idle", 30..=300)?);
    set_if_sent(&mut http.sticky_sessions, input.get("sticky_sessions")?);
    set_if_sent(&mut http.redirect_http, input.get("redirect_http")?);
    set_if_sent(&mut http.certificates, input.get("certificates")?);
    let all_exist = http.certificates.iter().all(|id| project.certificates.contains_key(id));
    input.ensure(all_exist, "certificates", "certificate not found")
}

fn overlay_check(check: &mut HealthCheck, input: &Input) -> Result<(), Error> {
    set_if_sent(&mut check.protocol, input.one_of("protocol", &["tcp", "http"])?);
    set_if_sent(&mut check.port, read_port(input, "port")?);
    set_if_sent(&mut check.interval, input.within("interval", 3..=60)?);
    set_if_sent(&mut check.timeout, input.within("timeout", 1..=60)?);
    set_if_sent(&mut check.retries, input.within("retries", 1..=5)?);
    input.ensure(check.timeout <= check.interval, "timeout", "Must not be greater than the interval.")?;
    if check.protocol == "tcp" {
        check.http = HttpCheck::default();
    } else if let Some(http) = input.object("http")? {
        overlay_http_check(&mut check.http, &http)?;
    }
    Ok(())
}

fn overlay_http_check(check: &mut HttpCheck, input: &Input) -> Result<(), Error> {
    if input.mentions("domain") {
        let is_host = |domain: &str| domain.len() <= 128 && !domain.contains([' ', '%', '\\']);
        check.domain = input.text("domain", is_host, "Not a valid host.")?;
    }
    let is_path = |path: &str| (1..=256).contains(&path.len()) && !path.contains(' ');
    set_if_sent(&mut check.path, input.text("path", is_path, "Not a valid path.")?);
    set_if_sent(&mut check.response, input.get("response")?);
    set_if_sent(&mut check.tls, input.get("tls")?);
    set_if_sent(&mut check.status_codes, input.get("status_codes")?);
    let is_pattern = |code: &String| {
        (1..=3).contains(&code.len()) && code.chars().all(|c| c.is_ascii_digit() || "?*".contains(c))
    };
    let are_valid = check.status_codes.len() <= 20 && check.status_codes.iter().all(is_pattern);
    input.ensure(are_valid, "status_codes", "Not valid status codes.")
}
