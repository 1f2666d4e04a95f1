//! Proof that credentials belong to the cluster's own project.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Kubernetes, Result, VolumeError};

/// A project never changes under one set of credentials, so a proof holds for as long as they do.
#[derive(Default)]
pub struct ProjectProof(AtomicBool);

impl ProjectProof {
    /// Records that the credentials have seen a volume that Kubernetes asked about by its ID.
    pub fn saw_own_volume(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Without a proof so far, looks for one of the cluster's Nodes among the project's `servers`. `fix` says which
    /// credentials to check.
    pub async fn confirm(
        &self,
        kubernetes: &dyn Kubernetes,
        servers: impl Future<Output = Result<HashSet<String>>>,
        fix: &str,
    ) -> Result<()> {
        if self.0.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (nodes, servers) = (kubernetes.registered_nodes().await?, servers.await?);
        let is_seen = nodes.iter().any(|(registered, node)| {
            let provided = node.provider_id.as_deref().and_then(|id| id.rsplit('/').next());
            provided.into_iter().chain([&**registered]).any(|id| servers.contains(&id.to_ascii_lowercase()))
        });
        if !is_seen {
            let cause = "the credentials see none of this cluster's servers, so a volume that they do not see may \
                         still exist in another project";
            return Err(VolumeError::unavailable(cause, fix));
        }
        self.0.store(true, Ordering::Relaxed);
        Ok(())
    }
}
