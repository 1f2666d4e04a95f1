use kubemoor_provider::volumes::{Capacity, Result, VolumeContext};

use super::{Driver, signed};
use crate::capability::Capability;
use crate::proto::volume_capability::access_mode::Mode;
use crate::proto::{GetCapacityRequest, GetCapacityResponse, VolumeCapability};

impl Driver {
    /// Answers GetCapacity. The provisioner only logs its failures, so anything that keeps a class from getting volumes
    /// is also reported here as an Event.
    pub(super) async fn capacity(&self, request: &GetCapacityRequest) -> Result<GetCapacityResponse> {
        let outcome = self.room(request).await;
        if let Err(fault) | Ok(Capacity { fault: Some(fault), .. }) = &outcome {
            self.kubernetes.notices.warn(&request.parameters, fault).await;
        }
        Ok(GetCapacityResponse { available_capacity: signed(outcome?.bytes), ..Default::default() })
    }

    async fn room(&self, request: &GetCapacityRequest) -> Result<Capacity> {
        if !request.volume_capabilities.iter().all(|one| can_be_served(one, self.features.multi_attach)) {
            return Ok(Capacity::default());
        }
        let topology = request.accessible_topology.as_ref().map(|topology| &topology.segments);
        self.backend(&VolumeContext::new())?.capacity(&request.parameters, topology, &self.kubernetes).await
    }
}

/// Up to v4.0.1, the provisioner asks with the access mode `UNKNOWN`, by which it means any.
fn can_be_served(capability: &VolumeCapability, multi_attach: bool) -> bool {
    capability.access_mode.unwrap_or_default().mode() == Mode::Unknown
        || Capability::read(Some(capability), multi_attach).is_ok()
}
