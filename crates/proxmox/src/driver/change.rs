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
            // The attacher may lead in another replica, and have attached it before that was recorded.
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
        // Nothing is recorded for a disk that does not exist.
        self.size(id).await?;
        let record = self.record_of(&handle, kubernetes).await?;
        if let Some(record) = &record {
            check_replicas(&record.volume_context, &change)?;
        }
        change.remove("replicateZones");
        // Recorded first, so that an attach at the same moment has it too.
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
