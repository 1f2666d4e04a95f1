//! Keeps the calls that get long answers on a few connections of their own.
//!
//! A connection's read buffer grows to 400 KiB over a long answer, and stays so while it is idle. Of the
//! hundred that a busy account has, every one would come to that.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use reqwest::{Client, ClientBuilder};

const LONG_ANSWER_BYTES: usize = 32 << 10;
const IDLE_FOR_LONG_ANSWERS: usize = 4;

pub(super) struct Connections {
    pub ordinary: Client,
    /// Made when it is first needed, as it has its own copy of the trusted roots.
    for_long_answers: OnceLock<Client>,
    long_operations: Mutex<BTreeSet<&'static str>>,
    builder: Box<dyn Fn() -> ClientBuilder + Send + Sync>,
}

impl Connections {
    pub fn new(builder: impl Fn() -> ClientBuilder + Send + Sync + 'static) -> reqwest::Result<Self> {
        let (for_long_answers, long_operations) = Default::default();
        Ok(Self {
            ordinary: builder().build()?,
            for_long_answers,
            long_operations,
            builder: Box::new(builder),
        })
    }

    pub fn client_for(&self, operation: &str) -> &Client {
        if !self.long_operations().contains(operation) {
            return &self.ordinary;
        }
        self.for_long_answers.get_or_init(|| {
            let built = (self.builder)().pool_max_idle_per_host(IDLE_FOR_LONG_ANSWERS).build();
            built.unwrap_or_else(|_| self.ordinary.clone())
        })
    }

    pub fn note_answer(&self, operation: &'static str, bytes: usize) {
        if bytes > LONG_ANSWER_BYTES {
            self.long_operations().insert(operation);
        }
    }

    fn long_operations(&self) -> MutexGuard<'_, BTreeSet<&'static str>> {
        self.long_operations.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Tls;

    #[test]
    fn an_operation_leaves_the_ordinary_connections_after_one_long_answer() {
        let connections = Connections::new(|| Tls::for_scheme(false).configure(Client::builder())).unwrap();
        [("list", LONG_ANSWER_BYTES + 1), ("list", 0), ("write", LONG_ANSWER_BYTES)]
            .into_iter()
            .for_each(|(operation, bytes)| connections.note_answer(operation, bytes));
        let is_ordinary = |operation| std::ptr::eq(connections.client_for(operation), &connections.ordinary);
        assert_eq!(["list", "write"].map(is_ordinary), [false, true]);
    }
}
