//! `/lbaas/loadbalancers`.

use serde_json::Value;

use super::change::{apply_meta, check_quotas, mark_new, store};
use super::list::note_seen;
use super::view::{self, BALANCERS};
use super::{Call, Error, driver, listeners, pools, schema, vip};
use crate::http::Reply;
use crate::json::wrap;
use crate::openstack::input::Input;
use crate::openstack::provisioning::{ACTIVE, ERROR, PENDING_CREATE, PENDING_DELETE, PENDING_UPDATE};
use crate::openstack::{LoadBalancer, OctaviaSettings, Region};

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, BALANCERS.member, schema::CREATE_BALANCER)?;
    let project_id = body["project_id"].as_str().or(call.caller.project_id);
    let project_id = project_id
        .ok_or_else(|| Error::validation("Missing project ID in request where one is required."))?;
    call.authorize(project_id)?;

    let mut draft = LoadBalancer::new("", "").project(project_id);
    mark_new(&mut draft.meta);
    apply_meta(&mut draft.meta, &body);
    draft.vip = vip::place(region, call, &body)?;
    draft.additional_vips = vip::place_additional(region, &draft.vip, &body)?;
    (draft.flavor_id, draft.zone) = (body.read("flavor_id"), body.read("availability_zone"));
    draft.provider = provider(&region.octavia, &body)?;
    check_quotas(region, &draft)?;
    driver::check_balancer(&draft)?;

    // From here on a refusal leaves the port behind: Octavia rolls back only its own database.
    vip::plug(region, &mut draft)?;
    add_children(region, &mut draft, &body)?;
    driver::check_children(region, &draft)?;
    let reply = Reply::json(201, wrap(BALANCERS.member, view::full_balancer(region, &draft)));
    store(region, draft, PENDING_CREATE)?;
    Ok(reply)
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body(region, BALANCERS.member, schema::UPDATE_BALANCER)?;
    let id = call.path.get("id");
    let mut draft = BALANCERS.find(region, call, id)?.0.clone();
    require_status(region, &draft, &[ACTIVE])?;
    apply_meta(&mut draft.meta, &body);
    store(region, draft, PENDING_UPDATE)?;
    BALANCERS.answer(200, region, call, id)
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let draft = BALANCERS.find(region, call, id)?.0.clone();
    let has_children = !draft.listeners.is_empty() || !draft.pools.is_empty();
    if has_children && !call.flag("cascade") {
        return Err(Error::validation(format!("Cannot delete Load Balancer {id} - it has children")));
    }
    require_status(region, &draft, &[ACTIVE, ERROR])?;
    store(region, draft, PENDING_DELETE)?;
    Ok(Reply::empty(204))
}

pub(super) fn status_tree(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let tree = view::status_tree(region, BALANCERS.find(region, call, id)?.0);
    note_seen(region, id);
    Ok(Reply::json(200, tree))
}

/// Calls on the balancer itself word the lock differently from those on its children.
fn require_status(region: &mut Region, balancer: &LoadBalancer, allowed: &[&str]) -> Result<(), Error> {
    let (id, status) = (&balancer.meta.id, balancer.meta.provisioning_status.as_str());
    if allowed.contains(&status) {
        return Ok(());
    }
    note_seen(region, id);
    Err(Error::new(409, format!("Invalid state {status} of loadbalancer resource {id}")))
}

/// A flavor brings its own provider.
fn provider(settings: &OctaviaSettings, body: &Value) -> Result<String, Error> {
    let flavor_id = body["flavor_id"].as_str();
    let of_flavor =
        flavor_id.map(|id| settings.flavors.get(id).ok_or_else(|| Error::validation("Invalid flavor_id.")));
    let of_flavor = of_flavor.transpose()?.map(String::as_str);
    if body["availability_zone"].as_str().is_some_and(|zone| !settings.zones.contains(zone)) {
        return Err(Error::validation("Invalid availability zone."));
    }
    let provider = body["provider"].as_str().or(of_flavor).unwrap_or(&settings.default_provider);
    if of_flavor.is_some_and(|of_flavor| of_flavor != provider) {
        let text =
            format!("Flavor '{}' is not compatible with provider '{provider}'", body.text("flavor_id"));
        return Err(Error::new(400, text));
    }
    if !settings.providers.iter().any(|enabled| enabled == provider) {
        return Err(Error::new(400, format!("Provider '{provider}' is not enabled.")));
    }
    Ok(provider.into())
}

/// Nested listeners find their pools by name.
fn add_children(region: &Region, draft: &mut LoadBalancer, body: &Value) -> Result<(), Error> {
    let default_pools = body
        .entries("listeners")
        .iter()
        .map(|listener| &listener["default_pool"])
        .filter(|pool| pool.is_object());
    if default_pools.clone().any(|pool| pool.text("name").is_empty()) {
        return Err(Error::validation("Pools must be named when creating a fully populated loadbalancer."));
    }
    for definition in body.entries("pools").iter().chain(default_pools.filter(|pool| !is_reference(pool))) {
        if draft.pools.iter().any(|pool| pool.meta.name == definition.text("name")) {
            return Err(Error::validation(
                "Pool names must be unique when creating a fully populated loadbalancer.",
            ));
        }
        draft.pools.push(pools::build_nested(region, definition)?);
    }
    for definition in body.entries("listeners") {
        let mut definition = definition.clone();
        if let Some(name) = definition["default_pool"].read::<String>("name") {
            let pool = draft.pools.iter().find(|pool| pool.meta.name == name).ok_or_else(|| {
                Error::validation(format!("Pool '{name}' was referenced but no full definition was found."))
            })?;
            definition["default_pool_id"] = pool.meta.id.as_str().into();
        }
        draft.listeners.push(listeners::build(region, draft, &definition)?);
    }
    Ok(())
}

fn is_reference(pool: &Value) -> bool {
    let mut keys = pool.as_object().into_iter().flat_map(|members| members.keys());
    keys.all(|key| ["name", "admin_state_up", "tls_enabled"].contains(&key.as_str()))
}
