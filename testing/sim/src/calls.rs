//! The count of calls.

use std::collections::BTreeMap;

use crate::http::Operation;

/// The calls that arrived, whatever their answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calls {
    /// All calls.
    pub total: u64,
    /// Calls that asked for a ticket or a token.
    pub logins: u64,
    /// Calls other than `GET`, `HEAD` and logins.
    pub writes: u64,
    /// Calls that were answered with 401.
    pub unauthorized: u64,
    /// Calls by method and route template, such as `GET /servers/{id}`. A path that is not served
    /// counts as `GET (unknown)`.
    pub by_route: BTreeMap<String, u64>,
}

impl Calls {
    /// The number of calls to one key of [`by_route`](Self::by_route).
    pub fn to(&self, route: &str) -> u64 {
        self.by_route.get(route).copied().unwrap_or(0)
    }

    pub(crate) fn record(&mut self, method: &str, operation: Option<Operation>, status: Option<u16>) {
        self.total += 1;
        self.unauthorized += u64::from(status == Some(401));
        if operation.is_some_and(|operation| operation.is_login) {
            self.logins += 1;
        } else if !matches!(method, "GET" | "HEAD") {
            self.writes += 1;
        }
        let template = operation.map_or("(unknown)", |operation| operation.template);
        *self.by_route.entry(format!("{method} {template}")).or_default() += 1;
    }

    pub(crate) fn merged(mut self, other: Self) -> Self {
        self.total += other.total;
        self.logins += other.logins;
        self.writes += other.writes;
        self.unauthorized += other.unauthorized;
        for (route, count) in other.by_route {
            *self.by_route.entry(route).or_default() += count;
        }
        self
    }
}
