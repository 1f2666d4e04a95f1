//! The filtering, sorting and paging that all lists share.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Call;
use super::error::Error;
use super::selector::Selector;
use crate::json::wrap;

const DEFAULT_PER_PAGE: usize = 25;

/// A resource, with the attributes that lists filter and sort by.
pub(super) struct Row<'p, T> {
    pub id: u64,
    pub name: &'p str,
    pub labels: &'p BTreeMap<String, String>,
    pub created: Timestamp,
    pub resource: &'p T,
}

impl<'p, T> Row<'p, T> {
    /// An entry of Hetzner's catalogue, which has no labels or age.
    pub fn of_catalogue(id: u64, name: &'p str, resource: &'p T) -> Self {
        static NO_LABELS: BTreeMap<String, String> = BTreeMap::new();
        Self { id, name, labels: &NO_LABELS, created: Timestamp::UNIX_EPOCH, resource }
    }
}

/// One page of `rows`, under the key `collection`.
pub(super) fn page<'p, T: 'p>(
    call: &Call,
    collection: &str,
    rows: impl Iterator<Item = Row<'p, T>>,
    render: impl Fn(u64, &T) -> Value,
) -> Result<Value, Error> {
    let name = call.query.get("name").filter(|name| !name.is_empty());
    let selector = Selector::parse(call.query.get("label_selector").unwrap_or_default())
        .ok_or_else(|| Error::invalid_input("label_selector", "not a valid label selector"))?;
    let mut rows: Vec<_> =
        rows.filter(|row| name.is_none_or(|name| row.name == name) && selector.matches(row.labels)).collect();

    // Stable sorts from the last key to the first leave the first one in charge.
    for sort in call.query.all("sort").into_iter().rev() {
        let compare =
            comparison(sort).ok_or_else(|| Error::invalid_input("sort", "not a valid sort order"))?;
        rows.sort_by(compare);
    }

    let page = positive(call, "page")?.unwrap_or(1);
    let per_page =
        positive(call, "per_page")?.unwrap_or(DEFAULT_PER_PAGE).min(call.account.max_per_page.max(1));
    let shown = rows.iter().skip((page - 1).saturating_mul(per_page)).take(per_page);
    let mut body = wrap(collection, Value::from_iter(shown.map(|row| render(row.id, row.resource))));
    body["meta"] = meta(page, per_page, rows.len());
    Ok(body)
}

/// Rewrites a page as the only page of an empty list.
pub(super) fn empty(body: &mut Value) {
    let Some(per_page) = body.pointer("/meta/pagination/per_page").and_then(Value::as_u64) else { return };
    body["meta"] = meta(1, per_page as usize, 0);
    for entries in
        body.as_object_mut().into_iter().flat_map(|body| body.values_mut()).filter_map(Value::as_array_mut)
    {
        entries.clear();
    }
}

fn comparison<T>(sort: &str) -> Option<impl Fn(&Row<T>, &Row<T>) -> Ordering> {
    let (key, direction) = sort.split_once(':').unwrap_or((sort, "asc"));
    let ascending: fn(&Row<T>, &Row<T>) -> Ordering = match key {
        "id" => |a, b| a.id.cmp(&b.id),
        "name" => |a, b| a.name.cmp(b.name),
        "created" => |a, b| a.created.cmp(&b.created),
        _ => return None,
    };
    let descending = match direction {
        "asc" => false,
        "desc" => true,
        _ => return None,
    };
    Some(move |a: &Row<T>, b: &Row<T>| if descending { ascending(b, a) } else { ascending(a, b) })
}

fn positive(call: &Call, name: &str) -> Result<Option<usize>, Error> {
    let parse = |text: &str| text.parse().ok().filter(|&number| number > 0);
    let invalid = || Error::invalid_input(name, "must be a positive integer");
    call.query.get(name).map(|text| parse(text).ok_or_else(invalid)).transpose()
}

fn meta(page: usize, per_page: usize, total: usize) -> Value {
    let last_page = total.div_ceil(per_page).max(1);
    json!({"pagination": {
        "page": page,
        "per_page": per_page,
        "previous_page": (page > 1).then(|| page - 1),
        "next_page": (page < last_page).then(|| page + 1),
        "last_page": last_page,
        "total_entries": total,
    }})
}
