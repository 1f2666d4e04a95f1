//! Collections that come in pages.

use std::collections::HashSet;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_core::{Finding, JsonSize};
use kubemoor_support::Page;
use kubemoor_support::http::Answer;
use kubemoor_support::lenient;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use url::Url;

use super::octavia::OctaviaRef;
use super::{CatalogCall, CatalogService, OpenStackApi, body};

const MAX_PAGES: usize = 1000;

/// The query parameters that ask for a page.
type Position = Vec<(String, String)>;

#[derive(Deserialize)]
struct Link {
    rel: String,
    href: String,
}

/// How far a collection has been read.
struct Cursor<'a> {
    collection: &'a str,
    /// `None` after the last page.
    next: Option<Position>,
    /// The IDs seen so far, for collections whose pages can repeat entries. If the paging marker has been deleted,
    /// Neutron lists subnets, floating IPs and security groups from the start again, and a group that is listed twice
    /// would be taken for a duplicate.
    seen: Option<HashSet<String>>,
}

impl<'a> Cursor<'a> {
    fn new(service: CatalogService, collection: &'a str) -> Self {
        Self {
            collection,
            next: Some(Position::new()),
            seen: (service == CatalogService::Network).then(HashSet::new),
        }
    }

    /// Moves past a page, and returns its new entries.
    fn advance<'p>(&mut self, mut page: Page<'p>) -> Result<Vec<&'p RawValue>, &'static str> {
        let mut entries = page.take_list(self.collection).ok_or("is missing")?;
        let links: Vec<Link> =
            page.optional_list(&format!("{}_links", self.collection)).ok_or("has unreadable links")?;
        let link = links.iter().find(|link| link.rel == "next").filter(|_| !entries.is_empty());

        let this = self.next.take().unwrap_or_default();
        self.next = link.and_then(|link| position_in(&link.href));
        if self.next.as_ref().is_some_and(|next| next.is_empty() || *next == this) {
            return Err("does not advance");
        }
        let is_only_page = this.is_empty() && self.next.is_none();
        if let Some(seen) = self.seen.as_mut().filter(|_| !is_only_page) {
            let id = |entry: &RawValue| serde_json::from_str(entry.get()).ok().map(|OctaviaRef { id }| id);
            entries.retain(|entry| id(entry).is_none_or(|id| seen.insert(id)));
        }
        Ok(entries)
    }
}

/// Only the position is taken from a link. Behind a proxy its host is often wrong, and the token
/// must not follow it elsewhere.
fn position_in(href: &str) -> Option<Position> {
    let url = Url::parse("http://localhost").and_then(|base| base.join(href));
    let pairs = url.iter().flat_map(Url::query_pairs).filter(|(key, _)| key == "marker" || key == "limit");
    let position: Position = pairs.map(|(key, value)| (key.into_owned(), value.into_owned())).collect();
    // An Octavia with no page size limit has listed everything, yet gives a next link with `limit=None`, which it
    // would refuse.
    let is_uncapped = position.iter().any(|(key, value)| key == "limit" && value == "None");
    (!is_uncapped).then_some(position)
}

impl OpenStackApi {
    /// Fails if any entry cannot be decoded. For lists in which a missing entry would lead to a wrong write.
    pub(super) async fn whole_list<T: DeserializeOwned>(
        &self,
        call: CatalogCall<'_>,
        collection: &str,
        first: Option<Answer>,
    ) -> Result<Vec<T>, CloudError> {
        let mut gaps = Vec::new();
        let items = self.list(call, collection, first, &mut gaps).await?;
        match gaps.pop() {
            None => Ok(items),
            Some(gap) => Err(CloudError::new(ErrorKind::BadAnswer, gap.message).with_fix(gap.fix)),
        }
    }

    /// Reads a paged collection, whose first page is `first` if that has been asked for already.
    pub(super) async fn list<T: DeserializeOwned>(
        &self,
        call: CatalogCall<'_>,
        collection: &str,
        mut first: Option<Answer>,
        gaps: &mut Vec<Finding>,
    ) -> Result<Vec<T>, CloudError> {
        let (mut items, mut cursor) = (Vec::new(), Cursor::new(call.service, collection));
        let mut size = JsonSize::default();
        for _ in 0..MAX_PAGES {
            let position = cursor.next.iter().flatten().map(|(key, value)| (&**key, &**value));
            // A link to the next page repeats the limit.
            let is_first = cursor.next.as_ref().is_some_and(Vec::is_empty);
            let filters = call.query.iter().copied().filter(|(key, _)| is_first || *key != "limit");
            let query: Vec<_> = filters.chain(position).collect();
            let answer = match first.take() {
                Some(answer) => answer,
                None => self.get(CatalogCall { query: &query, ..call }).await?,
            };
            let entries = cursor.advance(body(&answer)?).map_err(|flaw| {
                answer.error_of(ErrorKind::BadAnswer, &format!("its list of {collection} {flaw}"))
            })?;
            answer.count_towards(&mut size)?;
            items.extend(lenient::each(&entries, collection.trim_end_matches('s'), gaps));
            if cursor.next.is_none() {
                items.shrink_to_fit();
                return Ok(items);
            }
        }
        Err(CloudError::new(
            ErrorKind::BadAnswer,
            format!("the list of {collection} has more than {MAX_PAGES} pages"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The IDs that a page adds. `next` is the query of its link onwards.
    fn read(cursor: &mut Cursor<'_>, ids: &str, next: Option<&str>) -> Result<String, &'static str> {
        let entries: Value = ids.chars().map(|id| json!({"id": id})).collect();
        let link = |query| json!({"rel": "next", "href": format!("http://internal:9696/things?{query}")});
        let page = json!({"things": entries, "things_links": Value::from_iter(next.map(link))}).to_string();
        let entries = cursor.advance(serde_json::from_str(&page).unwrap())?;
        Ok(entries.iter().map(|entry| serde_json::from_str::<OctaviaRef>(entry.get()).unwrap().id).collect())
    }

    #[test]
    fn a_list_that_neutron_begins_again_has_each_entry_once() {
        let cursor = &mut Cursor::new(CatalogService::Network, "things");
        assert_eq!(read(cursor, "ab", Some("marker=b")).unwrap(), "ab");
        assert_eq!(read(cursor, "ac", Some("marker=c")).unwrap(), "c");
        assert_eq!(cursor.next, Some(vec![("marker".to_owned(), "c".to_owned())]));
        assert_eq!(read(cursor, "a", None).unwrap(), "");
        assert_eq!(cursor.next, None);
    }

    #[test]
    fn an_octavia_with_no_cap_has_one_page() {
        let cursor = &mut Cursor::new(CatalogService::LoadBalancer, "things");
        assert_eq!(read(cursor, "ab", Some("limit=None&marker=b")).unwrap(), "ab");
        assert_eq!(cursor.next, None);
    }

    #[test]
    fn a_link_to_the_same_page_is_an_error() {
        let cursor = &mut Cursor::new(CatalogService::Compute, "things");
        assert!(read(cursor, "ab", Some("marker=b")).is_ok());
        assert_eq!(read(cursor, "ab", Some("marker=b")), Err("does not advance"));
    }
}
