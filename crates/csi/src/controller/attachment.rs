//! Publishing a volume to a Node, and taking it back.

use kubemoor_proxmox::volumes::{Context, Parameters, Refusal, Result};

use super::Driver;
use crate::proto::{
    ControllerPublishVolumeRequest, ControllerPublishVolumeResponse, ControllerUnpublishVolumeRequest,
    ControllerUnpublishVolumeResponse,
};

impl Driver {
    pub(super) async fn publish(
        &self,
        request: &ControllerPublishVolumeRequest,
    ) -> Result<ControllerPublishVolumeResponse> {
        let (region, handle) = self.resolve(&request.volume_id)?;
        let (node, overrides) =
            tokio::try_join!(self.directory.addressee(&request.node_id), self.records.for_attach(&handle))?;
        let mut context = request.volume_context.clone();
        context.extend(self.backs_up_all.then(|| ("backup".to_owned(), "1".to_owned())));
        context.extend(overrides);
        let parameters = Parameters::of_volume(&context);

        let attached = region.attach(&handle, &node, &parameters, request.readonly).await?;
        tracing::info!(volume = %handle, node = node.name, lun = attached.lun, "attached");
        let entries = [
            ("DevicePath", Some(format!("/dev/disk/by-id/wwn-{}", attached.wwn))),
            ("lun", Some(attached.lun.to_string())),
            ("serial", attached.serial),
            // Also when an earlier try did the growing, as the filesystem may not have followed yet.
            ("resizeRequired", parameters.wanted_size.map(|_| "true".to_owned())),
        ];
        let publish_context: Context =
            entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        Ok(ControllerPublishVolumeResponse { publish_context })
    }

    pub(super) async fn unpublish(
        &self,
        request: &ControllerUnpublishVolumeRequest,
    ) -> Result<ControllerUnpublishVolumeResponse> {
        let (region, handle) = match self.resolve(&request.volume_id) {
            Err(error) if error.refusal == Refusal::NotFound => {
                return Ok(ControllerUnpublishVolumeResponse {});
            }
            resolved => resolved?,
        };
        let node = match &*request.node_id {
            "" => None,
            id => Some(self.directory.addressee(id).await?),
        };
        match &node {
            Some(node) => region.detach(&handle, node, &self.directory).await?,
            None => region.detach_everywhere(&handle).await?,
        }
        tracing::info!(volume = %handle, node = node.map(|node| node.name), "detached");
        Ok(ControllerUnpublishVolumeResponse {})
    }
}
