//! The Events of Nodes that were initialised in a burst.
//!
//! The API server sets the pace of a burst, and no pod waits for an Event. So these are sent once no new Node waits.

use std::collections::VecDeque;

use futures::future::join_all;
use kubemoor_cluster::{EventSubject, NodeRef};
use kubemoor_core::nodes::Notice;

use super::CONCURRENT_WRITES;
use crate::cluster_writer::ClusterWriter;

#[derive(Default)]
pub(super) struct EventBacklog {
    waiting: VecDeque<(EventSubject, Notice)>,
    is_sending: bool,
}

impl EventBacklog {
    pub fn add(&mut self, node: &NodeRef, notices: Vec<Notice>) {
        self.waiting.extend(notices.into_iter().map(|notice| (node.into(), notice)));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && !self.is_sending
    }

    /// Sends the next batch, unless one is under way.
    pub fn begin(&mut self, writer: &ClusterWriter) -> Option<impl Future<Output = ()> + use<>> {
        if self.is_sending || self.waiting.is_empty() {
            return None;
        }
        self.is_sending = true;
        let batch = Vec::from_iter(self.waiting.drain(..CONCURRENT_WRITES.min(self.waiting.len())));
        let writer = writer.clone();
        Some(
            async move { drop(join_all(batch.iter().map(|(node, notice)| writer.tell(node, notice))).await) },
        )
    }

    pub fn finish(&mut self) {
        self.is_sending = false;
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
        }
    }
}
