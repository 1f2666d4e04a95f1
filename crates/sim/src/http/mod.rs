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
}
