//! ZFS replication jobs.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::Method;
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;

use super::{ProxmoxApi, data};

const JOBS: [&str; 2] = ["cluster", "replication"];

#[derive(Clone, Debug, Deserialize)]
pub struct ReplicationJob {
    /// `<VMID>-<number>`.
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub target: String,
    /// Set once it is marked for removal.
    #[serde(default, deserialize_with = "scalar")]
    pub remove_job: Option<String>,
}

impl ProxmoxApi {
    pub async fn replication_jobs(&self, vmid: u32) -> Result<Vec<ReplicationJob>, CloudError> {
        let mut jobs: Vec<ReplicationJob> = data(&self.session.get("replication_jobs", &JOBS, &[]).await?)?;
        jobs.retain(|job| job.id.starts_with(&format!("{vmid}-")));
        Ok(jobs)
    }

    pub async fn create_job(&self, id: &str, target: &str, schedule: &str) -> Result<(), CloudError> {
        let form = [("id", id), ("type", "local"), ("target", target), ("schedule", schedule)];
        self.command("create_job", Method::POST, &JOBS, &form).await.map(drop)
    }

    pub async fn reschedule_job(&self, id: &str, schedule: &str) -> Result<(), CloudError> {
        let path = ["cluster", "replication", id];
        self.command("update_job", Method::PUT, &path, &[("schedule", schedule)]).await.map(drop)
    }

    /// Only marks it. Proxmox removes the job and its replica at its next round, within a minute.
    pub async fn remove_job(&self, id: &str) -> Result<(), CloudError> {
        self.command("remove_job", Method::DELETE, &["cluster", "replication", id], &[]).await.map(drop)
    }
}
