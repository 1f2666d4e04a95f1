//! Expanding a volume, and giving it other attributes.

use kubemoor_provider::volumes::{Kubernetes, Result, SizeRange, VolumeBackend, VolumeContext, VolumeError};

use super::ProxmoxVolumes;
use crate::volumes::{Grown, Parameters, Size, WANTED_SIZE, attributes_context};

impl ProxmoxVolumes {
    pub(super) async fn grow(&self, id: &str, range: SizeRange, kubernetes: &dyn Kubernetes) -> Result<u64> {
        let size = Size::new(range)?.bytes;
        let (region, handle) = self.resolve(id)?;
        let mut grown = region.grow(&handle, size).await?;
        if grown == Grown::Later {
            let record = self.record_of(&handle, kubernetes).await?;
            let wanted = [(WANTED_SIZE.to_owned(), size.to_string())].into();
            self.note_store(&handle, record.as_deref(), kubernetes).add_overrides(&wanted).await?;
            // Try again: the attacher may run in another replica, and may have attached the disk before the new size
            // was recorded.
            grown = region.grow(&handle, size).await?;
        }
        Ok(match grown {
            Grown::To(size) => size,
            Grown::Later => size,
        })
    }

    pub(super) async fn change_attributes(
        &self,
        id: &str,
        parameters: &VolumeContext,
        kubernetes: &dyn Kubernetes,
    ) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        let mut change = attributes_context(parameters)?;
        // Fail here if the disk does not exist, before anything is recorded.
        self.size(id).await?;
        let record = self.record_of(&handle, kubernetes).await?;
        if let Some(record) = &record {
            check_replicas(&record.volume_context, &change)?;
        }
        change.remove("replicateZones");
        // Record the change first, so that a concurrent attach applies it too.
        self.note_store(&handle, record.as_deref(), kubernetes).add_overrides(&change).await?;
        region.modify(&handle, &change).await
    }
}

fn check_replicas(context: &VolumeContext, change: &VolumeContext) -> Result<()> {
    let (present, wanted) = (Parameters::of_volume(context), Parameters::of_volume(change).replicate_hosts);
    let sorted = |hosts: &[String]| hosts.iter().cloned().collect::<std::collections::BTreeSet<_>>();
    if !present.replicate || wanted.is_empty() || sorted(&wanted) == sorted(&present.replicate_hosts) {
        return Ok(());
    }
    Err(VolumeError::invalid(
        "replicateZones cannot change, as a PersistentVolume's node affinity cannot",
        "use a VolumeAttributesClass without it, or clone the volume into another class",
    ))
}
