//! Gathers the plans' requests for pods and attachments, so that one read at a time serves them all.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster};
use kubemoor_core::cluster::LeftoversAnswer;
use kubemoor_core::nodes::LeftoversRequest;

pub(super) struct LeftoversReader {
    cluster: Cluster,
    /// By Node name.
    requests: BTreeMap<String, LeftoversRequest>,
    is_reading: bool,
}

pub(crate) struct LeftoversRead {
    pub(super) answer: LeftoversAnswer,
    pub(super) began: Timestamp,
}

impl LeftoversReader {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, requests: BTreeMap::new(), is_reading: false }
    }

    pub fn request(&mut self, node: &str, request: LeftoversRequest) {
        self.requests.insert(node.to_owned(), request);
    }

    pub fn begin(&mut self, began: Timestamp) -> Option<impl Future<Output = LeftoversRead> + use<>> {
        if self.is_reading || self.requests.is_empty() {
            return None;
        }
        self.is_reading = true;
        let named = self.requests.iter().filter(|(_, request)| **request == LeftoversRequest::OfThisNode);
        let nodes: Vec<_> = named.map(|(name, _)| name.clone()).collect();
        let cluster = self.cluster.clone();
        Some(async move {
            let answer = match cluster.leftovers(&nodes).await {
                Ok(listed) => LeftoversAnswer::Listed(listed),
                Err(ApiError::Forbidden(_)) => LeftoversAnswer::Forbidden,
                Err(error) => {
                    tracing::warn!(%error, "pods and attachments could not be listed, and will be tried again");
                    LeftoversAnswer::Failed
                }
            };
            LeftoversRead { answer, began }
        })
    }

    /// Returns the Nodes to plan again. One that this read did not serve then asks once more.
    pub fn finish(&mut self) -> impl Iterator<Item = String> + use<> {
        self.is_reading = false;
        std::mem::take(&mut self.requests).into_keys()
    }
}
