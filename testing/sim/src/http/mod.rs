//! The HTTP layer under every simulated API.
//!
//! A vendor's API is a [`Service`]: a synchronous function from state and [`Request`] to [`Reply`].
//! The [`Server`] adds connections, latency, faults and counting.

mod reply;
mod request;
mod route;
mod server;
mod wire;

use serde_json::Value;

pub(crate) use reply::{Reply, status_text};
pub(crate) use request::{Query, Request};
pub(crate) use route::{Operation, PathParams, Route, find_route};
pub(crate) use server::Server;

/// A vendor's API over the state of its cloud.
pub(crate) trait Service: Send + Sync + 'static {
    type State: Send + 'static;

    /// How many requests one connection may carry.
    const REQUESTS_PER_CONNECTION: u64 = u64::MAX;

    /// What the request asks for, if it is served.
    fn operation(&self, state: &Self::State, request: &Request) -> Option<Operation>;

    fn answer(&self, state: &mut Self::State, request: &Request) -> Reply;

    /// The vendor's usual error with this status.
    fn failure(&self, state: &Self::State, status: u16) -> Reply;

    /// Turns the body of a list answer into that of an empty list; leaves other bodies alone.
    fn empty_list(&self, body: &mut Value);

    /// Whether the vendor could leave this entry out of a list.
    fn may_omit(&self, _entry: &Value) -> bool {
        true
    }

    /// Leaves every `nth` such entry out of what [`empty_list`](Self::empty_list) would empty.
    fn partial_list(&self, body: &mut Value, nth: usize) {
        let mut emptied = body.clone();
        self.empty_list(&mut emptied);
        let lists: Vec<_> = match body {
            Value::Object(members) => members
                .iter_mut()
                .filter(|(key, member)| emptied[*key] != **member)
                .map(|(_, member)| member)
                .collect(),
            whole => vec![whole],
        };
        let is_paging = |entries: &[Value]| entries.iter().any(|entry| entry.get("rel").is_some());
        for entries in lists.into_iter().filter_map(Value::as_array_mut).filter(|list| !is_paging(list)) {
            let mut omissions = (1..=nth).cycle().map(|position| position == nth);
            entries.retain(|entry| !self.may_omit(entry) || omissions.next() != Some(true));
        }
    }
}
