//! Finding, showing and listing, which all of Octavia's objects share.

use serde_json::{Value, json};

use super::view::{self, POOLS};
use super::{Call, Error};
use crate::http::Reply;
use crate::json::wrap;
use crate::openstack::query::{TAG_FILTERS, passes_tag_filters, project_fields};
use crate::openstack::{Listener, LoadBalancer, Member, Meta, Monitor, Pool, Region};

/// Query parameters that are not filters.
const CONTROLS: [&str; 7] = ["fields", "limit", "marker", "page_reverse", "sort", "sort_key", "sort_dir"];
const STANDARD_FILTERS: [&str; 6] =
    ["id", "name", "project_id", "provisioning_status", "operating_status", "admin_state_up"];
const TAGS_SINCE: u32 = 5;
const UNCAPPED: usize = usize::MAX;

/// A kind of object.
pub(super) struct Collection {
    /// As in `Load Balancer`.
    pub name: &'static str,
    /// As in `loadbalancer`.
    pub member: &'static str,
    /// What a list may filter by, beyond the standard attributes.
    pub filters: &'static [&'static str],
    /// Those that a balancer has.
    pub objects: fn(&LoadBalancer) -> Vec<Object<'_>>,
}

#[derive(Clone, Copy)]
pub(super) enum Object<'b> {
    Balancer(&'b LoadBalancer),
    Listener(&'b Listener),
    Pool(&'b Pool),
    Member(&'b Pool, &'b Member),
    Monitor(&'b Pool, &'b Monitor),
}

impl<'b> Object<'b> {
    pub fn meta(self) -> &'b Meta {
        match self {
            Self::Balancer(balancer) => &balancer.meta,
            Self::Listener(listener) => &listener.meta,
            Self::Pool(pool) => &pool.meta,
            Self::Member(_, member) => &member.meta,
            Self::Monitor(_, monitor) => &monitor.meta,
        }
    }

    pub fn pool(self) -> Option<&'b Pool> {
        match self {
            Self::Balancer(_) | Self::Listener(_) => None,
            Self::Pool(pool) | Self::Member(pool, _) | Self::Monitor(pool, _) => Some(pool),
        }
    }

    fn is_in_pool(self, id: &str) -> bool {
        self.pool().is_some_and(|pool| pool.meta.id == id)
    }

    /// A member exists only under its own pool's path.
    fn is_under_path(self, call: &Call) -> bool {
        !matches!(self, Self::Member(..)) || self.is_in_pool(call.path.get("pool_id"))
    }
}

/// An object and its balancer.
pub(super) type Found<'r> = (&'r LoadBalancer, Object<'r>);

impl Collection {
    /// Under a pool's path, only those of its balancer.
    fn within_reach<'r>(&self, region: &'r Region, call: &Call) -> impl Iterator<Item = Found<'r>> {
        let pool = call.path.get("pool_id");
        let is_reached =
            move |owner: &&LoadBalancer| pool.is_empty() || owner.pools.iter().any(|own| own.meta.id == pool);
        let owners = region.balancers.values().filter(is_reached);
        owners.flat_map(|owner| (self.objects)(owner).into_iter().map(move |object| (owner, object)))
    }

    pub fn find<'r>(&self, region: &'r Region, call: &Call, id: &str) -> Result<Found<'r>, Error> {
        let found = self
            .within_reach(region, call)
            .find(|(_, object)| object.meta().id == id && object.is_under_path(call));
        let (owner, object) = found.ok_or_else(|| Error::not_found(self.name, id))?;
        call.authorize(&owner.project_id)?;
        Ok((owner, object))
    }

    pub fn answer(&self, status: u16, region: &Region, call: &Call, id: &str) -> Result<Reply, Error> {
        let (owner, object) = self.find(region, call, id)?;
        let body = project_fields(&call.request.query, view::render(region, owner, object));
        Ok(Reply::json(status, wrap(self.member, body)))
    }
}

pub(super) fn show(collection: &Collection, region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    let reply = collection.answer(200, region, call, id)?;
    note_seen(region, id);
    Ok(reply)
}

/// One page, oldest first.
pub(super) fn list(collection: &Collection, region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let query = &call.request.query;
    let project_id = project(call)?;
    if !call.path.get("pool_id").is_empty() {
        POOLS.find(region, call, call.path.get("pool_id"))?;
    }
    let filters = filters(collection, region, call)?;
    let limit = limit(region, call)?;

    let mut all: Vec<_> = collection.within_reach(region, call).collect();
    all.sort_by_key(|(_, object)| object.meta().created);
    let in_range = match query.get("marker") {
        None => &all[..],
        Some(marker) => {
            let at = all.iter().position(|(_, object)| object.meta().id == marker);
            let at = at.ok_or_else(|| {
                Error::new(400, format!("Supplied pagination marker '{marker}' is not valid."))
            })?;
            if query.get("page_reverse") == Some("True") { &all[..at] } else { &all[at + 1..] }
        }
    };
    let is_related = |(owner, object): &Found| {
        filters.iter().all(|&(key, wanted)| match key {
            "loadbalancer_id" | "load_balancer_id" => owner.meta.id == wanted,
            "pool_id" => object.is_in_pool(wanted),
            _ => true,
        })
    };
    let entries: Vec<Value> = in_range
        .iter()
        .filter(|(owner, object)| {
            project_id.is_none_or(|id| owner.project_id == id) && object.is_under_path(call)
        })
        .filter(|found| is_related(found))
        .map(|&(owner, object)| view::render(region, owner, object))
        .filter(|entry| {
            filters.iter().all(|&(key, wanted)| entry.get(key).is_none_or(|own| matches(own, wanted)))
        })
        .filter(|entry| passes_tag_filters(query, entry))
        .take(limit)
        .collect();

    for id in entries.iter().filter_map(|entry| entry["id"].as_str()) {
        note_seen(region, id);
    }
    let mut body = wrap(&format!("{}s_links", collection.member), links(call, &entries, limit));
    body[format!("{}s", collection.member)] =
        entries.into_iter().map(|entry| project_fields(query, entry)).collect();
    Ok(Reply::json(200, body))
}

/// Does nothing unless `id` is a balancer's.
pub(super) fn note_seen(region: &mut Region, id: &str) {
    if let Some(balancer) = region.balancers.get_mut(id) {
        balancer.note_seen();
    }
}

/// The project whose objects are listed; none for all projects.
fn project<'c>(call: &'c Call) -> Result<Option<&'c str>, Error> {
    let named = call.request.query.get("project_id");
    if call.caller.is_admin {
        return Ok(named);
    }
    let project_id = named.or(call.caller.project_id).ok_or_else(Error::forbidden)?;
    call.authorize(project_id)?;
    Ok(Some(project_id))
}

fn filters<'c>(
    collection: &Collection,
    region: &Region,
    call: &'c Call,
) -> Result<Vec<(&'c str, &'c str)>, Error> {
    let has_tags = region.octavia.max_version >= TAGS_SINCE;
    let is_equality = |key: &str| !(CONTROLS.contains(&key) || has_tags && TAG_FILTERS.contains(&key));
    let filters: Vec<_> = call.request.query.pairs().filter(|(key, _)| is_equality(key)).collect();
    if filters.iter().all(|(key, _)| STANDARD_FILTERS.contains(key) || collection.filters.contains(key)) {
        Ok(filters)
    } else {
        Err(Error::new(400, "One or more arguments are either duplicate or invalid"))
    }
}

/// Case does not matter, as on MySQL's default collation.
fn matches(attribute: &Value, wanted: &str) -> bool {
    match attribute {
        Value::Null => false,
        Value::String(text) => text.eq_ignore_ascii_case(wanted),
        other => other.to_string().eq_ignore_ascii_case(wanted),
    }
}

fn limit(region: &Region, call: &Call) -> Result<usize, Error> {
    let cap = Some(region.octavia.page_size).filter(|&cap| cap > 0).unwrap_or(UNCAPPED);
    let Some(asked) = call.request.query.get("limit") else { return Ok(cap) };
    match asked.parse::<usize>() {
        Ok(0) => Ok(UNCAPPED),
        Ok(limit) => Ok(limit.min(cap)),
        Err(_) => Err(Error::new(400, format!("Supplied pagination limit '{asked}' is not valid."))),
    }
}

/// Octavia's links leave out the filters, so following one as it is lists everything after the marker.
fn links(call: &Call, entries: &[Value], limit: usize) -> Value {
    let is_full = entries.len() == limit || limit == UNCAPPED;
    let limit = if limit == UNCAPPED { "None".to_owned() } else { limit.to_string() };
    let link = |rel: &str, edge: Option<&Value>, suffix: &str| {
        let (request, marker) = (call.request, edge?["id"].as_str()?);
        let href = format!("{}{}?limit={limit}&marker={marker}{suffix}", request.origin, request.path());
        Some(json!({"rel": rel, "href": href}))
    };
    let previous = call
        .request
        .query
        .get("marker")
        .and_then(|_| link("previous", entries.first(), "&page_reverse=True"));
    let next = link("next", entries.last().filter(|_| is_full), "");
    previous.into_iter().chain(next).collect()
}
