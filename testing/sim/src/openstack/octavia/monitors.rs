//! `/lbaas/healthmonitors`.

use serde_json::Value;

use super::change::{apply_meta, change_pool, mark_new};
use super::view::{MONITORS, POOLS};
use super::{Call, Error, driver, schema};
use crate::http::Reply;
use crate::openstack::input::Input;
use crate::openstack::provisioning::{PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::{Monitor, Pool, Region};

/// The version from which a UDP pool may have a TCP or an HTTP monitor.
const MIXED_SINCE: u32 = 16;
const MIN_UDP_DELAY: u32 = 3;

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, MONITORS.member, schema::CREATE_MONITOR)?;
    let draft = POOLS.find(region, call, body.text("pool_id"))?.0.clone();
    let id = change_pool(region, draft, body.text("pool_id"), |region, owner, pool| {
        let monitor = build(region, pool, &body)?;
        if pool.monitor.is_some() {
            return Err(Error::new(409, "This pool already has a health monitor"));
        }
        driver::check_monitor(owner, &monitor)?;
        Ok(pool.monitor.insert(monitor).meta.id.clone())
    })?;
    MONITORS.answer(201, region, call, &id)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, MONITORS.member, schema::UPDATE_MONITOR)?;
    change_monitor(region, call, PENDING_UPDATE, |monitor| apply(monitor, &body))?;
    MONITORS.answer(200, region, call, call.path.get("id"))
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    change_monitor(region, call, PENDING_DELETE, |_| Ok(()))?;
    Ok(Reply::empty(204))
}

pub(super) fn build(region: &Region, pool: &Pool, body: &Value) -> Result<Monitor, Error> {
    let kind = body.text("type");
    let is_udp_or_sctp = matches!(kind, "UDP-CONNECT" | "SCTP");
    let may_mix = matches!(kind, "TCP" | "HTTP") && region.octavia.max_version >= MIXED_SINCE;
    if pool.is_udp_or_sctp() && !is_udp_or_sctp && !may_mix {
        let protocol = &pool.protocol;
        return Err(Error::validation(format!(
            "The associated pool protocol is {protocol}, so a {kind} health monitor is not supported."
        )));
    }
    if is_udp_or_sctp && !pool.is_udp_or_sctp() {
        return Err(Error::validation(format!(
            "The {kind} type is only supported for pools of type UDP/SCTP."
        )));
    }
    let mut monitor = Monitor::new("", kind);
    mark_new(&mut monitor.meta);
    apply(&mut monitor, body)?;
    Ok(monitor)
}

fn change_monitor(
    region: &mut Region,
    call: &Call,
    status: &str,
    edit: impl FnOnce(&mut Monitor) -> Result<(), Error>,
) -> Result<(), Error> {
    let id = call.path.get("id");
    let (owner, object) = MONITORS.find(region, call, id)?;
    let (draft, pool_id) =
        (owner.clone(), object.pool().map(|pool| pool.meta.id.clone()).unwrap_or_default());
    change_pool(region, draft, &pool_id, |_, _, pool| {
        let monitor = pool.monitor.as_mut().ok_or_else(|| Error::not_found(MONITORS.name, id))?;
        monitor.meta.mark(status);
        edit(monitor)
    })
}

fn apply(monitor: &mut Monitor, body: &Value) -> Result<(), Error> {
    let defaults = Monitor::new("", &monitor.kind);
    let for_http = ["http_method", "url_path", "expected_codes"].into_iter().find(|key| !body[key].is_null());
    if let Some(key) = for_http.filter(|_| defaults.http_method.is_none()) {
        return Err(Error::invalid_option(key, &format!("health monitors of type {}", monitor.kind)));
    }
    if let Some(key) =
        ["delay", "timeout", "max_retries"].into_iter().find(|key| body.get(key).is_some_and(Value::is_null))
    {
        return Err(Error::invalid_option("None", key));
    }
    apply_meta(&mut monitor.meta, body);
    body.assign("delay", &mut monitor.delay);
    body.assign("timeout", &mut monitor.timeout);
    body.assign("max_retries", &mut monitor.max_retries);
    body.assign_or("max_retries_down", &mut monitor.max_retries_down, defaults.max_retries_down);
    body.assign("http_version", &mut monitor.http_version);
    for (key, field, default) in [
        ("http_method", &mut monitor.http_method, defaults.http_method),
        ("url_path", &mut monitor.url_path, defaults.url_path),
        ("expected_codes", &mut monitor.expected_codes, defaults.expected_codes),
    ] {
        if body.get(key).is_some() {
            *field = body.read(key).or(default);
        }
    }
    if let Some(path) = monitor.url_path.as_ref().filter(|path| !path.starts_with('/')) {
        return Err(Error::new(400, format!("Not a valid URLPath: {path}")));
    }
    if monitor.kind == "UDP-CONNECT" && monitor.delay < MIN_UDP_DELAY {
        return Err(Error::validation(format!(
            "The request delay value {} should be larger than {MIN_UDP_DELAY} for UDP-CONNECT health monitor type.",
            monitor.delay
        )));
    }
    Ok(())
}
