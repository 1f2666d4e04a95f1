//! `/lbaas/listeners`.

use serde_json::Value;

use super::change::{apply_meta, change, listener_mut, mark_new};
use super::view::{BALANCERS, LISTENERS, POOLS};
use super::{Call, Error, driver, schema};
use crate::http::Reply;
use crate::openstack::cidr;
use crate::openstack::input::Input;
use crate::openstack::provisioning::{PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::subnet::is_ipv6;
use crate::openstack::{Listener, LoadBalancer, Region};

const TERMINATED_HTTPS: &str = "TERMINATED_HTTPS";
const HTTP_HEADERS: [&str; 3] = ["X-Forwarded-For", "X-Forwarded-Port", "X-Forwarded-Proto"];

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, LISTENERS.member, schema::CREATE_LISTENER)?;
    let draft = BALANCERS.find(region, call, body.text("loadbalancer_id"))?.0.clone();
    let id = change(region, draft, |region, draft| {
        if body["default_pool"].is_object() {
            return Err(Error::unexpected_children());
        }
        let listener = build(region, draft, &body)?;
        driver::check_listener(draft, &listener)?;
        Ok(draft.listeners.push_mut(listener).meta.id.clone())
    })?;
    LISTENERS.answer(201, region, call, &id)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body(region, LISTENERS.member, schema::UPDATE_LISTENER)?);
    let draft = LISTENERS.find(region, call, id)?.0.clone();
    change(region, draft, |region, draft| {
        let mut listener = listener_mut(draft, id)?.clone();
        apply(region, draft, &mut listener, &body)?;
        driver::check_listener(draft, &listener)?;
        listener.meta.mark(PENDING_UPDATE);
        *listener_mut(draft, id)? = listener;
        Ok(())
    })?;
    LISTENERS.answer(200, region, call, id)
}

/// The listener's pool stays.
pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let draft = LISTENERS.find(region, call, id)?.0.clone();
    change(region, draft, |_, draft| {
        listener_mut(draft, id).map(|listener| listener.meta.mark(PENDING_DELETE))
    })?;
    Ok(Reply::empty(204))
}

pub(super) fn build(region: &Region, owner: &LoadBalancer, body: &Value) -> Result<Listener, Error> {
    let mut listener =
        Listener::new("", body.text("protocol"), body.read("protocol_port").unwrap_or_default());
    mark_new(&mut listener.meta);
    apply(region, owner, &mut listener, body)?;
    let clashes = |other: &&Listener| other.port == listener.port && transport(other) == transport(&listener);
    if let Some(Listener { protocol, port, .. }) = owner.listeners.iter().find(clashes) {
        let text = format!(
            "Another Listener on this Load Balancer is already using protocol {protocol} and protocol_port {port}"
        );
        return Err(Error::new(409, text));
    }
    Ok(listener)
}

pub(super) fn check_protocols(listener: &str, pool: &str) -> Result<(), Error> {
    let fits = match listener {
        "TCP" => !matches!(pool, "UDP" | "SCTP"),
        "HTTP" | TERMINATED_HTTPS => matches!(pool, "HTTP" | "PROXY" | "PROXYV2"),
        "HTTPS" => matches!(pool, "HTTPS" | "TCP" | "PROXY" | "PROXYV2"),
        _ => pool == listener,
    };
    if fits {
        return Ok(());
    }
    Err(Error::validation(format!(
        "The pool protocol '{pool}' is invalid while the listener protocol is '{listener}'."
    )))
}

fn transport(listener: &Listener) -> &str {
    match listener.protocol.as_str() {
        own @ ("UDP" | "SCTP") => own,
        _ => "TCP",
    }
}

fn apply(region: &Region, owner: &LoadBalancer, listener: &mut Listener, body: &Value) -> Result<(), Error> {
    let defaults = Listener::new("", "", 0);
    apply_meta(&mut listener.meta, body);
    body.assign("default_pool_id", &mut listener.default_pool_id);
    body.assign("insert_headers", &mut listener.insert_headers);
    body.assign("default_tls_container_ref", &mut listener.default_tls_container_ref);
    listener.default_tls_container_ref.take_if(|reference| reference.is_empty());
    body.assign("sni_container_refs", &mut listener.sni_container_refs);
    body.assign_or("connection_limit", &mut listener.connection_limit, defaults.connection_limit);
    body.assign_or("timeout_client_data", &mut listener.timeout_client_data, defaults.timeout_client_data);
    body.assign_or(
        "timeout_member_connect",
        &mut listener.timeout_member_connect,
        defaults.timeout_member_connect,
    );
    body.assign_or("timeout_member_data", &mut listener.timeout_member_data, defaults.timeout_member_data);
    body.assign_or("timeout_tcp_inspect", &mut listener.timeout_tcp_inspect, defaults.timeout_tcp_inspect);
    if let Some(pool_id) = body["default_pool_id"].as_str() {
        let pool = owner.default_pool(listener).ok_or_else(|| Error::not_found(POOLS.name, pool_id))?;
        check_protocols(&listener.protocol, &pool.protocol)?;
    }
    if body.get("allowed_cidrs").is_some() {
        listener.allowed_cidrs = allowed_cidrs(owner, body)?;
    }
    check_headers(listener)?;
    check_certificates(region, listener, body)
}

/// They come back without host bits, and not in the order given.
fn allowed_cidrs(owner: &LoadBalancer, body: &Value) -> Result<Vec<String>, Error> {
    let ranges = body.entries("allowed_cidrs").iter().filter_map(|entry| cidr::parse(entry.as_str()?));
    let mut cidrs: Vec<_> = ranges.map(|range| range.trunc().to_string()).collect();
    cidrs.sort_unstable();
    cidrs.dedup();
    if let Some(cidr) =
        cidrs.iter().find(|cidr| owner.vips().all(|vip| is_ipv6(&vip.address) != is_ipv6(cidr)))
    {
        let vips = owner.vips().map(|vip| format!("'{}'", vip.address)).collect::<Vec<_>>().join(", ");
        return Err(Error::validation(format!(
            "CIDR {cidr} IP version incompatible with all VIPs [{vips}] IP version."
        )));
    }
    Ok(cidrs)
}

fn check_headers(listener: &Listener) -> Result<(), Error> {
    let protocol = listener.protocol.as_str();
    if !listener.insert_headers.is_empty() && !matches!(protocol, "HTTP" | TERMINATED_HTTPS) {
        return Err(Error::invalid_option("insert-headers", &format!("a {protocol} protocol listener.")));
    }
    let is_known = |name: &str| {
        HTTP_HEADERS.contains(&name) || (protocol == TERMINATED_HTTPS && name.starts_with("X-SSL-"))
    };
    match listener.insert_headers.keys().find(|name| !is_known(name)) {
        Some(name) => Err(Error::invalid_option(&format!("['{name}']"), "insert_headers")),
        None => Ok(()),
    }
}

fn check_certificates(region: &Region, listener: &Listener, body: &Value) -> Result<(), Error> {
    let protocol = listener.protocol.as_str();
    let has_any = listener.default_tls_container_ref.is_some() || !listener.sni_container_refs.is_empty();
    if has_any && protocol != TERMINATED_HTTPS {
        return Err(Error::validation(format!(
            "Certificate container references are not allowed on {protocol} protocol listeners."
        )));
    }
    if !has_any && protocol == TERMINATED_HTTPS {
        return Err(Error::validation(format!(
            "An SNI or default certificate container reference must be provided for {protocol} protocol listeners."
        )));
    }
    let named = body.entries("sni_container_refs").iter().chain([&body["default_tls_container_ref"]]);
    match named.filter_map(Value::as_str).find(|url| !url.is_empty() && !region.key_manager.has(url)) {
        Some(url) => Err(Error::new(400, format!("Could not retrieve certificate: ['{url}']"))),
        None => Ok(()),
    }
}
