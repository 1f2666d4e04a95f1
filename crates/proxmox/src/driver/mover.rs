//! Proxmox's part in `kubemoor volume migrate`.

use kubemoor_core::label;
use kubemoor_provider::async_trait;
use kubemoor_provider::volumes::{Kubernetes, Move, Result, VolumeError, VolumeMover};

use super::ProxmoxVolumes;
use crate::CSI_DRIVER;
use crate::volumes::{CopyProgress, Handle};

#[async_trait]
impl VolumeMover for ProxmoxVolumes {
    fn driver(&self) -> &'static str {
        CSI_DRIVER
    }

    async fn plan_move(&self, source_id: &str, host: &str) -> Result<Option<Move>> {
        let (region, source) = self.resolve(source_id)?;
        if source.host.as_deref() == Some(host) {
            return Ok(None);
        }
        let target = region.move_target(&source, host).await?;
        let as_label = |name: Option<&str>| name.and_then(label::to_value).unwrap_or_default();
        Ok(Some(Move {
            target_id: target.to_string(),
            region: region.label(),
            from_host: as_label(source.host.as_deref()),
            to_host: as_label(target.host.as_deref()),
        }))
    }

    async fn copy(&self, source_id: &str, target_id: &str) -> Result<()> {
        let (region, source) = self.resolve(source_id)?;
        match region.copy(&source, &target_id.parse()?).await? {
            CopyProgress::Done(_) => Ok(()),
            CopyProgress::Running => Err(VolumeError::busy("Proxmox is copying")),
        }
    }

    async fn attached_to(&self, id: &str) -> Result<Option<String>> {
        let (region, handle) = self.resolve(id)?;
        Ok(region.users(&handle).await?.first().map(ToString::to_string))
    }

    async fn is_whole(&self, id: &str) -> Result<bool> {
        let (region, handle) = self.resolve(id)?;
        region.is_whole(&handle).await
    }

    async fn remove_copy(&self, id: &str) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        region.delete(&handle, &[]).await
    }

    async fn remove_source(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        region.delete(&handle, &region.node_vmids(kubernetes, None).await?).await
    }

    fn removal_advice(&self, id: &str) -> Option<String> {
        let handle: Handle = id.parse().ok()?;
        Some(format!("run on {}: {}", handle.host.as_deref()?, handle.removal_command()))
    }
}
