//! Nova's paging by `limit` and `marker`.

use serde_json::{Value, json};

use super::Call;
use crate::json::wrap;
use crate::openstack::Region;
use crate::openstack::fault::Fault;

/// The size of this call's page. A limit of 0 asks for the largest.
pub(super) fn size(region: &Region, call: &Call) -> Result<usize, Fault> {
    let cap = region.nova_page_size.max(1);
    match call.request.query.get("limit").map(str::parse) {
        None | Some(Ok(0)) => Ok(cap),
        Some(Ok(limit)) => Ok(cap.min(limit)),
        Some(Err(_)) => Err(Fault::new(400, "Invalid input for query parameters limit.")),
    }
}

pub(super) fn unknown_marker(marker: &str) -> Fault {
    Fault::new(400, format!("marker [{marker}] not found"))
}

/// Every full page links to the next, even when that will be empty.
pub(super) fn page(
    call: &Call,
    collection: &str,
    size: usize,
    entries: impl Iterator<Item = Value>,
) -> Value {
    let entries: Vec<Value> = entries.take(size).collect();
    let last_id = entries.last().filter(|_| entries.len() == size).and_then(|last| last["id"].as_str());
    let next = last_id.map(|id| call.request.link(&["marker"], &[("marker", id)]));
    let mut body = wrap(collection, entries);
    if let Some(href) = next {
        body[format!("{collection}_links")] = json!([{"rel": "next", "href": href}]);
    }
    body
}
