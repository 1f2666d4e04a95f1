//! `/lbaas/pools/{pool_id}/members`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::change::{apply_meta, change_pool, mark_new};
use super::list::note_seen;
use super::view::{MEMBERS, POOLS};
use super::{Call, Error, driver, schema, vip};
use crate::http::Reply;
use crate::openstack::input::Input;
use crate::openstack::provisioning::{ACTIVE, NO_MONITOR, PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::{LoadBalancer, Member, Pool, Region};

const ADDITIVE_SINCE: u32 = 11;

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, MEMBERS.member, schema::CREATE_MEMBER)?;
    let id = change_members(region, call, |region, owner, pool| add(region, call, owner, pool, &body))?;
    MEMBERS.answer(201, region, call, &id)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, body) = (call.path.get("id"), call.body(region, MEMBERS.member, schema::UPDATE_MEMBER)?);
    MEMBERS.find(region, call, id)?;
    change_members(region, call, |region, owner, pool| {
        let member = member_mut(pool, id)?;
        apply(member, &body);
        member.meta.mark(PENDING_UPDATE);
        let member = member.clone();
        driver::check_member(region, owner, pool, &member)
    })?;
    MEMBERS.answer(200, region, call, id)
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    MEMBERS.find(region, call, id)?;
    change_members(region, call, |_, _, pool| {
        member_mut(pool, id).map(|member| member.meta.mark(PENDING_DELETE))
    })?;
    Ok(Reply::empty(204))
}

/// The batch update, which knows members by address and port.
pub(super) fn update_all(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    if call.request.query.get("additive_only").is_some() && region.octavia.max_version < ADDITIVE_SINCE {
        return Err(Error::new(400, "Unknown argument: \"additive_only\""));
    }
    let body = call.body(region, "members", schema::UPDATE_MEMBERS)?;
    let entries = body.as_array().map_or(&[][..], Vec::as_slice);
    let (owner, object) = POOLS.find(region, call, call.path.get("pool_id"))?;
    // Only a call that concerns no member at all leaves the balancer unlocked.
    if entries.is_empty()
        && owner.meta.is(ACTIVE)
        && object.pool().is_some_and(|pool| pool.members.is_empty())
    {
        return Ok(Reply::empty(202));
    }
    change_members(region, call, |region, owner, pool| {
        let old: HashMap<_, _> =
            pool.members.iter().enumerate().map(|(at, own)| ((own.address.clone(), own.port), at)).collect();
        let mut kept = HashSet::new();
        for entry in entries {
            let Some(&at) =
                old.get(&(entry.text("address").into(), entry.read("protocol_port").unwrap_or_default()))
            else {
                add(region, call, owner, pool, entry)?;
                continue;
            };
            if !kept.insert(at) {
                return Err(Error::validation("Member must be updated only once in the same request."));
            }
            pool.members[at] = replaced(&pool.members[at], entry);
            driver::check_member(region, owner, pool, &pool.members[at])?;
        }
        if !call.flag("additive_only") {
            for &at in old.values().filter(|at| !kept.contains(at)) {
                pool.members[at].meta.mark(PENDING_DELETE);
            }
        }
        Ok(())
    })?;
    Ok(Reply::empty(202))
}

pub(super) fn build(region: &Region, pool: &Pool, body: &Value) -> Result<Member, Error> {
    let (address, port) = (body.text("address"), body.read("protocol_port").unwrap_or_default());
    if region.octavia.refused_addresses.contains(address) {
        return Err(Error::invalid_option(address, "member address"));
    }
    if pool.members.iter().any(|other| other.port == port && other.address == address) {
        return Err(Error::new(
            409,
            format!("Another member on this pool is already using ip {address} on protocol_port {port}"),
        ));
    }
    let mut member = Member { subnet_id: body.read("subnet_id"), ..Member::new("", address, port) };
    mark_new(&mut member.meta);
    if pool.monitor.is_none() {
        member.meta.operating_status = NO_MONITOR.into();
    }
    apply(&mut member, body);
    Ok(member)
}

/// Members need their pool to be `ACTIVE` too, and its 409 comes before the balancer's.
fn change_members<T>(
    region: &mut Region,
    call: &Call,
    edit: impl FnOnce(&Region, &LoadBalancer, &mut Pool) -> Result<T, Error>,
) -> Result<T, Error> {
    let pool_id = call.path.get("pool_id");
    let (owner, pool) = POOLS.find(region, call, pool_id)?;
    let draft = owner.clone();
    if !pool.meta().is(ACTIVE) {
        note_seen(region, &draft.meta.id);
        return Err(Error::immutable(POOLS.name, pool_id));
    }
    change_pool(region, draft, pool_id, edit)
}

fn add(
    region: &Region,
    call: &Call,
    owner: &LoadBalancer,
    pool: &mut Pool,
    body: &Value,
) -> Result<String, Error> {
    let member = build(region, pool, body)?;
    if let Some(subnet_id) = &member.subnet_id {
        vip::find_subnet(region, call, subnet_id)?;
    }
    driver::check_member(region, owner, pool, &member)?;
    Ok(pool.members.push_mut(member).meta.id.clone())
}

/// What an entry of a batch leaves out goes back to its default, but for the name, tags and subnet.
fn replaced(old: &Member, entry: &Value) -> Member {
    let mut member = Member {
        meta: old.meta.clone(),
        subnet_id: old.subnet_id.clone(),
        ..Member::new("", &old.address, old.port)
    };
    member.meta.enabled = true;
    member.meta.mark(PENDING_UPDATE);
    entry.assign("subnet_id", &mut member.subnet_id);
    apply(&mut member, entry);
    member
}

fn apply(member: &mut Member, body: &Value) {
    apply_meta(&mut member.meta, body);
    body.assign_or("weight", &mut member.weight, 1);
    body.assign("backup", &mut member.backup);
    body.assign("monitor_address", &mut member.monitor_address);
    body.assign("monitor_port", &mut member.monitor_port);
}

fn member_mut<'p>(pool: &'p mut Pool, id: &str) -> Result<&'p mut Member, Error> {
    pool.members.iter_mut().find(|own| own.meta.id == id).ok_or_else(|| Error::not_found(MEMBERS.name, id))
}
