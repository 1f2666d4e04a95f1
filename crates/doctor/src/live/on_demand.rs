//! The reads that only some settings and Nodes call for, and that no dump holds.

use kubemoor_cluster::wire::WireSigningRequest;
use kubemoor_cluster::{ApiError, Cluster};
use kubemoor_core::cluster::LeftoversAnswer;
use kubemoor_core::keys;

use crate::input::{Asked, DoctorInput};

impl DoctorInput {
    /// Call it after [`Self::consult`], as these reads are of use only beside a cloud's answers.
    pub async fn read_on_demand(&mut self, cluster: &Cluster) {
        if !self.has_cloud() {
            return;
        }
        let tainted = self.world.cluster.nodes().filter(|node| node.has_taint(keys::OUT_OF_SERVICE_TAINT));
        let names: Vec<_> = tainted.map(|node| node.name.clone()).collect();
        // The controller's role may differ from this user's, so a denial here must not count as the controller's.
        if !names.is_empty()
            && self.world.leftovers.is_allowed == Some(true)
            && let Ok(leftovers) = cluster.leftovers(&names).await
        {
            self.world.leftovers.record(LeftoversAnswer::Listed(leftovers), self.now);
        }
        if self.settings.approve_certificates {
            let read = async {
                let requests = cluster.models::<WireSigningRequest>(&mut Vec::new()).await?;
                Ok((cluster.api_server_addresses().await?, requests.into_iter().flatten().collect()))
            };
            self.signing_requests = match read.await {
                Ok(answer) => Asked::Answered(answer),
                Err(ApiError::Forbidden(cause)) => Asked::Skipped(cause),
                Err(error) => Asked::Failed(error.to_string()),
            };
        }
    }
}
