//! Expanding a volume, and giving it other attributes.

use kubemoor_proxmox::volumes::{
    Context, Grown, Parameters, Result, Size, VolumeError, WANTED_SIZE, attributes_context,
};

use super::{Driver, signed};
use crate::proto::{
    CapacityRange, ControllerExpandVolumeResponse, ControllerModifyVolumeRequest,
    ControllerModifyVolumeResponse,
};

impl Driver {
    pub(super) async fn expand(
        &self,
        volume_id: &str,
        range: CapacityRange,
    ) -> Result<ControllerExpandVolumeResponse> {
        let size = Size::new(range.required_bytes, range.limit_bytes)?.bytes;
        let (region, handle) = self.resolve(volume_id)?;
        let mut grown = region.grow(&handle, size).await?;
        if grown == Grown::Later {
            let wanted = [(WANTED_SIZE.to_owned(), size.to_string())].into();
            self.records.amend(&handle, self.records.of(&handle).await?.as_deref(), &wanted).await?;
            // The attacher may lead in another replica, and have attached it before that was recorded.
            grown = region.grow(&handle, size).await?;
        }
        let capacity_bytes = signed(match grown {
            Grown::To(size) => size,
            Grown::Later => size,
        });
        Ok(ControllerExpandVolumeResponse { capacity_bytes, node_expansion_required: true })
    }

    pub(super) async fn modify(
        &self,
        request: &ControllerModifyVolumeRequest,
    ) -> Result<ControllerModifyVolumeResponse> {
        let (region, handle) = self.resolve(&request.volume_id)?;
        let mut change = attributes_context(&request.mutable_parameters)?;
        self.existing(&request.volume_id).await?;
        let record = self.records.of(&handle).await?;
        check_replicas(&record.as_ref().map(|record| record.context()).unwrap_or_default(), &change)?;
        change.remove("replicateZones");
        // Recorded first, so that an attach at the same moment has it too.
        self.records.amend(&handle, record.as_deref(), &change).await?;
        region.modify(&handle, &change).await?;
        Ok(ControllerModifyVolumeResponse {})
    }
}

fn check_replicas(context: &Context, change: &Context) -> Result<()> {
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
