//! `/lbaas/pools`.

use serde_json::Value;

use super::change::{apply_meta, change, change_pool, listener_mut, mark_new, mark_pool};
use super::view::{BALANCERS, LISTENERS, POOLS};
use super::{Call, Error, driver, listeners, members, monitors, schema};
use crate::http::Reply;
use crate::openstack::input::Input;
use crate::openstack::provisioning::{PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::{Pool, Region};

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, POOLS.member, schema::CREATE_POOL)?;
    let listener_id = body["listener_id"].as_str();
    let (owner, _) = match (body["loadbalancer_id"].as_str(), listener_id) {
        (Some(id), _) => BALANCERS.find(region, call, id)?,
        (None, Some(id)) => LISTENERS.find(region, call, id)?,
        (None, None) => {
            return Err(Error::validation("Must provide at least one of: loadbalancer_id, listener_id"));
        }
    };
    let (mut draft, pool) = (owner.clone(), build(&body)?);
    if let Some(id) = listener_id {
        let listener = listener_mut(&mut draft, id)?.clone();
        // Octavia skips this check when the balancer is named too.
        if body["loadbalancer_id"].is_null() {
            listeners::check_protocols(&listener.protocol, &pool.protocol)?;
        }
        if draft.default_pool(&listener).is_some() {
            return Err(Error::new(409, "This listener already has a default pool"));
        }
    }
    let id = pool.meta.id.clone();
    change(region, draft, |_, draft| {
        if !body.entries("members").is_empty() || body["healthmonitor"].is_object() {
            return Err(Error::unexpected_children());
        }
        driver::check_pool(draft, &pool)?;
        if let Some(listener_id) = listener_id {
            let listener = listener_mut(draft, listener_id)?;
            listener.default_pool_id = Some(id.clone());
            listener.meta.mark(PENDING_UPDATE);
        }
        draft.pools.push(pool);
        Ok(())
    })?;
    POOLS.answer(201, region, call, &id)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body(region, POOLS.member, schema::UPDATE_POOL)?);
    let draft = POOLS.find(region, call, id)?.0.clone();
    change_pool(region, draft, id, |_, owner, pool| {
        apply(pool, &body)?;
        let concerns_driver = !body["lb_algorithm"].is_null() || !body["session_persistence"].is_null();
        if concerns_driver { driver::check_pool(owner, pool) } else { Ok(()) }
    })?;
    POOLS.answer(200, region, call, id)
}

/// The pool's members and monitor go with it, and its listeners stay.
pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let draft = POOLS.find(region, call, id)?.0.clone();
    change(region, draft, |_, draft| mark_pool(draft, id, PENDING_DELETE))?;
    Ok(Reply::empty(204))
}

/// A pool inside a new balancer, with its members and monitor.
pub(super) fn build_nested(region: &Region, body: &Value) -> Result<Pool, Error> {
    if let Some(key) = ["protocol", "lb_algorithm"].iter().find(|key| body[key].is_null()) {
        let name = body.text("name");
        return Err(Error::validation(format!(
            "Pool definition for '{name}' missing required attribute: {key}"
        )));
    }
    let mut pool = build(body)?;
    if body["healthmonitor"].is_object() {
        pool.monitor = Some(monitors::build(region, &pool, &body["healthmonitor"])?);
    }
    for member in body.entries("members") {
        pool.members.push(members::build(region, &pool, member)?);
    }
    Ok(pool)
}

fn build(body: &Value) -> Result<Pool, Error> {
    let mut pool = Pool::new("", body.text("protocol"));
    mark_new(&mut pool.meta);
    apply(&mut pool, body)?;
    Ok(pool)
}

fn apply(pool: &mut Pool, body: &Value) -> Result<(), Error> {
    apply_meta(&mut pool.meta, body);
    if let Some(algorithm) = body.read("lb_algorithm") {
        pool.algorithm = algorithm;
    }
    if let Some(persistence) = body.get("session_persistence") {
        pool.persistence = persistence.read("type");
    }
    match &pool.persistence {
        Some(kind) if kind != "SOURCE_IP" && pool.is_udp_or_sctp() => Err(Error::validation(format!(
            "Session persistence of type {kind} is not supported for UDP/SCTP protocol pools."
        ))),
        _ => Ok(()),
    }
}
