//! The query parameters that Neutron and Octavia treat alike.

use serde_json::Value;

use crate::http::Query;

pub(super) const TAG_FILTERS: [&str; 4] = ["tags", "tags-any", "not-tags", "not-tags-any"];

/// Whether an entry passes all of the [`TAG_FILTERS`] in the query.
pub(super) fn passes_tag_filters(query: &Query, entry: &Value) -> bool {
    let has = |tag: &str| entry["tags"].as_array().is_some_and(|tags| tags.iter().any(|own| own == tag));
    TAG_FILTERS.iter().all(|&filter| {
        let lists = query.all(filter);
        let mut named = lists.iter().flat_map(|list| list.split(','));
        let found = if filter.ends_with("-any") { named.any(has) } else { named.all(has) };
        lists.is_empty() || found != filter.starts_with("not-")
    })
}

/// Keeps only the members that `fields` names, if it names any.
pub(super) fn project_fields(query: &Query, mut body: Value) -> Value {
    let fields = query.all("fields");
    if let Some(members) = body.as_object_mut().filter(|_| !fields.is_empty()) {
        members.retain(|key, _| fields.contains(&key.as_str()));
    }
    body
}
