//! A change to a balancer: it takes the lock, and is stored whole or not at all.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Error;
use super::list::{Collection, note_seen};
use super::view::{BALANCERS, LISTENERS, MEMBERS, MONITORS, POOLS};
use crate::openstack::input::Input;
use crate::openstack::provisioning::{ACTIVE, OFFLINE, PENDING_CREATE, PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::{Listener, LoadBalancer, Meta, Pool, Region};

/// Edits a copy of a balancer for the sake of one of its children, and stores it.
pub(super) fn change<T>(
    region: &mut Region,
    mut draft: LoadBalancer,
    edit: impl FnOnce(&Region, &mut LoadBalancer) -> Result<T, Error>,
) -> Result<T, Error> {
    if !draft.meta.is(ACTIVE) {
        note_seen(region, &draft.meta.id);
        return Err(Error::immutable(BALANCERS.name, &draft.meta.id));
    }
    let result = edit(region, &mut draft)?;
    store(region, draft, PENDING_UPDATE)?;
    Ok(result)
}

/// As [`change`], for the members or the monitor of a pool. `edit` gets the balancer as it was.
pub(super) fn change_pool<T>(
    region: &mut Region,
    draft: LoadBalancer,
    pool_id: &str,
    edit: impl FnOnce(&Region, &LoadBalancer, &mut Pool) -> Result<T, Error>,
) -> Result<T, Error> {
    change(region, draft, |region, draft| {
        let mut pool = pool_mut(draft, pool_id)?.clone();
        let result = edit(region, draft, &mut pool)?;
        *pool_mut(draft, pool_id)? = pool;
        mark_pool(draft, pool_id, PENDING_UPDATE)?;
        Ok(result)
    })
}

/// Stores a balancer, locked with that status, if its project's quotas allow.
pub(super) fn store(region: &mut Region, mut draft: LoadBalancer, status: &str) -> Result<(), Error> {
    check_quotas(region, &draft)?;
    draft.begin_change(status);
    region.balancers.insert(draft.meta.id.clone(), draft);
    Ok(())
}

/// Only growth is refused, so a project that is over a quota can still change and delete.
pub(super) fn check_quotas(region: &Region, draft: &LoadBalancer) -> Result<(), Error> {
    let quotas = region.octavia.quotas;
    let limits = [
        (&BALANCERS, quotas.balancers),
        (&POOLS, quotas.pools),
        (&MONITORS, quotas.monitors),
        (&MEMBERS, quotas.members),
        (&LISTENERS, quotas.listeners),
    ];
    for (collection, limit) in limits {
        let Some(limit) = limit else { continue };
        let before = region.balancers.get(&draft.meta.id).map_or(0, |stored| count(collection, stored));
        let growth = count(collection, draft).saturating_sub(before);
        let of_project = region.balancers.values().filter(|other| other.project_id == draft.project_id);
        if growth > 0 && growth + of_project.map(|other| count(collection, other)).sum::<usize>() > limit {
            return Err(Error::new(403, format!("Quota has been met for resources: {}", collection.name)));
        }
    }
    Ok(())
}

/// A batch may replace members one for one, but a balancer counts until it is gone.
fn count(collection: &Collection, balancer: &LoadBalancer) -> usize {
    let stays = |meta: &Meta| meta.id == balancer.meta.id || !meta.is(PENDING_DELETE);
    (collection.objects)(balancer).iter().filter(|object| stays(object.meta())).count()
}

pub(super) fn listener_mut<'b>(draft: &'b mut LoadBalancer, id: &str) -> Result<&'b mut Listener, Error> {
    draft
        .listeners
        .iter_mut()
        .find(|own| own.meta.id == id)
        .ok_or_else(|| Error::not_found(LISTENERS.name, id))
}

pub(super) fn pool_mut<'b>(draft: &'b mut LoadBalancer, id: &str) -> Result<&'b mut Pool, Error> {
    draft.pools.iter_mut().find(|own| own.meta.id == id).ok_or_else(|| Error::not_found(POOLS.name, id))
}

/// A change to a pool shows on its listeners too.
pub(super) fn mark_pool(draft: &mut LoadBalancer, id: &str, status: &str) -> Result<(), Error> {
    pool_mut(draft, id)?.meta.mark(status);
    for listener in
        draft.listeners.iter_mut().filter(|listener| listener.default_pool_id.as_deref() == Some(id))
    {
        listener.meta.mark(PENDING_UPDATE);
    }
    Ok(())
}

/// Marks an object as accepted but not yet made.
pub(super) fn mark_new(meta: &mut Meta) {
    meta.mark(PENDING_CREATE);
    meta.operating_status = OFFLINE.into();
    meta.updated = None;
}

pub(super) fn apply_meta(meta: &mut Meta, body: &Value) {
    body.assign("name", &mut meta.name);
    body.assign("description", &mut meta.description);
    body.assign_or("admin_state_up", &mut meta.enabled, true);
    if body.get("tags").is_some() {
        // Tags are rows in a table, so they lose their order and their repeats.
        meta.tags = body.read::<BTreeSet<String>>("tags").into_iter().flatten().collect();
    }
}
