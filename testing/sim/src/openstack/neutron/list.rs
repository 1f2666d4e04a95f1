//! The filters, `fields` and paging that all of Neutron's resources share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use serde_json::{Value, json};

use super::{Call, Error};
use crate::http::Reply;
use crate::json::wrap;
use crate::openstack::Region;
use crate::openstack::query::{TAG_FILTERS, passes_tag_filters, project_fields};

/// Query parameters that are not filters.
const CONTROLS: [&str; 6] = ["fields", "limit", "marker", "page_reverse", "sort_key", "sort_dir"];
const STANDARD_FILTERS: [&str; 5] = ["id", "project_id", "tenant_id", "description", "revision_number"];

/// A kind of resource.
pub(super) trait Resource: Sized {
    /// As in `Port`.
    const NAME: &str;
    /// As in `port`.
    const MEMBER: &str;
    /// As in `ports`.
    const COLLECTION: &str;
    /// Its own attributes that a list may filter by.
    const FILTERS: &[&str];
    /// Whether a list with an unknown marker begins at the start. Otherwise it is 404.
    const IGNORES_LOST_MARKER: bool = false;

    fn all(region: &Region) -> &BTreeMap<String, Self>;
    fn is_visible(&self, region: &Region, call: &Call) -> bool;
    fn render(&self, id: &str, region: &Region) -> Value;
}

pub(super) fn show<R: Resource>(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    one::<R>(200, region, call, call.path.get("id"))
}

pub(super) fn one<R: Resource>(status: u16, region: &Region, call: &Call, id: &str) -> Result<Reply, Error> {
    let body = find::<R>(region, call, id)?.render(id, region);
    Ok(Reply::json(status, wrap(R::MEMBER, project_fields(&call.request.query, body))))
}

pub(super) fn list<R: Resource>(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    page::<R>(region, call, None)
}

/// One page, in the order of IDs. If an index has narrowed the search, `candidates` is its result.
pub(super) fn page<R: Resource>(
    region: &Region,
    call: &Call,
    candidates: Option<BTreeSet<String>>,
) -> Result<Reply, Error> {
    let query = &call.request.query;
    let filters = filters::<R>(call)?;
    let limit = limit(region, call)?;
    // Neutron pays no attention to a marker when there is no limit.
    let mut marker = query.get("marker").filter(|_| limit.is_some());
    match marker.map(|marker| find::<R>(region, call, marker)) {
        Some(Err(_)) if R::IGNORES_LOST_MARKER => marker = None,
        Some(Err(error)) => return Err(error),
        Some(Ok(_)) | None => {}
    }
    let backwards =
        limit.is_some() && query.get("page_reverse").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let edge = marker.map_or(Unbounded, Excluded);
    let range = if backwards { (Unbounded, edge) } else { (edge, Unbounded) };

    let candidates =
        candidates.or_else(|| Some(filters.get("id")?.iter().map(|&id| id.to_owned()).collect()));
    let all = R::all(region);
    let mut in_range: Box<dyn DoubleEndedIterator<Item = (&String, &R)>> = match &candidates {
        Some(ids) => Box::new(ids.range::<str, _>(range).filter_map(|id| all.get_key_value(id))),
        None => Box::new(all.range::<str, _>(range)),
    };
    if backwards {
        in_range = Box::new(in_range.rev());
    }
    let mut entries: Vec<Value> = in_range
        .filter(|(_, resource)| resource.is_visible(region, call))
        .map(|(id, resource)| resource.render(id, region))
        .filter(|entry| {
            filters.iter().all(|(key, wanted)| wanted.iter().any(|text| matches(&entry[key], text)))
        })
        .filter(|entry| passes_tag_filters(query, entry))
        .take(limit.unwrap_or(usize::MAX))
        .collect();
    if backwards {
        entries.reverse();
    }

    let links = limit.map(|limit| links(call, &entries, limit, backwards));
    let mut body =
        wrap(R::COLLECTION, Value::from_iter(entries.into_iter().map(|entry| project_fields(query, entry))));
    if let Some(links) = links {
        body[format!("{}_links", R::COLLECTION)] = links;
    }
    Ok(Reply::json(200, body))
}

pub(super) fn find<'r, R: Resource>(region: &'r Region, call: &Call, id: &str) -> Result<&'r R, Error> {
    R::all(region)
        .get(id)
        .filter(|resource| resource.is_visible(region, call))
        .ok_or_else(|| Error::not_found(R::NAME, id))
}

/// The values wanted for each attribute, any of which will do.
fn filters<'c, R: Resource>(call: &'c Call) -> Result<BTreeMap<&'c str, Vec<&'c str>>, Error> {
    let mut filters: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let is_equality = |key: &str| !CONTROLS.contains(&key) && !TAG_FILTERS.contains(&key);
    for (key, value) in call.request.query.pairs().filter(|(key, _)| is_equality(key)) {
        if !R::FILTERS.contains(&key) && !STANDARD_FILTERS.contains(&key) {
            return Err(Error::http(400, &format!("['{key}'] is invalid attribute for filtering")));
        }
        filters.entry(key).or_default().push(value);
    }
    Ok(filters)
}

fn matches(attribute: &Value, wanted: &str) -> bool {
    match attribute {
        Value::String(text) => text == wanted,
        Value::Bool(flag) => wanted.eq_ignore_ascii_case(if *flag { "true" } else { "false" }),
        Value::Number(number) => number.as_u64() == wanted.parse().ok(),
        Value::Array(entries) => entries.iter().any(|entry| matches(entry, wanted)),
        // As in `fixed_ips=ip_address=192.0.2.7`.
        Value::Object(_) => {
            wanted.split_once('=').is_some_and(|(key, wanted)| matches(&attribute[key], wanted))
        }
        Value::Null => false,
    }
}

fn limit(region: &Region, call: &Call) -> Result<Option<usize>, Error> {
    let asked = call.request.query.get("limit").map(str::parse::<usize>).transpose();
    let asked = asked.map_err(|_| Error::http(400, "Limit must be an integer 0 or greater"))?;
    Ok(asked.into_iter().chain(region.neutron_page_size).filter(|&limit| limit > 0).min())
}

/// A short page has no link onwards, but always one back.
fn links(call: &Call, entries: &[Value], limit: usize, backwards: bool) -> Value {
    let link = |rel: &str, edge: Option<&Value>, reverse: bool| {
        let limit = limit.to_string();
        let mut added = vec![("limit", limit.as_str())];
        added.extend(edge.and_then(|entry| entry["id"].as_str()).map(|id| ("marker", id)));
        added.extend(reverse.then_some(("page_reverse", "True")));
        json!({"rel": rel, "href": call.request.link(&["limit", "marker", "page_reverse"], &added)})
    };
    let is_full = entries.len() == limit;
    let next = (is_full || backwards).then(|| link("next", entries.last(), false));
    let previous = (is_full || !backwards).then(|| link("previous", entries.first(), true));
    next.into_iter().chain(previous).collect()
}
