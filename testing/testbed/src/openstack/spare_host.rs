//! A second compute host, which only a migration puts servers on.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard};

use super::{Cloud, OpenStack, Project, Server};

const NAME: &str = "spare";

/// One test has it at a time.
pub struct SpareHost<'a> {
    cloud: &'a Cloud,
    _turn: MutexGuard<'static, ()>,
}

impl OpenStack {
    /// Waits until no other test of this process has the spare host.
    pub async fn spare_host(&self) -> SpareHost<'_> {
        static TURN: Mutex<()> = Mutex::const_new(());
        SpareHost { cloud: &self.cloud, _turn: TURN.lock().await }
    }
}

impl SpareHost<'_> {
    /// Migrates a running server here, as the administrator, and waits until it has arrived.
    pub async fn take(&self, project: &Project, server: &Server) -> Result<()> {
        self.force_down(false).await?;
        let url = format!("{}/servers/{}/action", self.cloud.endpoints.nova, server.id);
        let action = json!({"os-migrateLive": {"host": NAME, "block_migration": "auto", "force": true}});
        self.cloud.admin.send(Method::POST, &url, Some(action)).await?;
        project.wait_for_status(&server.id, "ACTIVE").await.map(drop)
    }

    /// Gives or withdraws the administrator's word that the host is fenced.
    pub async fn force_down(&self, is_down: bool) -> Result<()> {
        let url = format!("{}/os-services/force-down", self.cloud.endpoints.nova);
        let fields = json!({"host": NAME, "binary": "nova-compute", "forced_down": is_down});
        self.cloud.admin.send(Method::PUT, &url, Some(fields)).await.map(drop)
    }
}
