//! Publishing a volume to a Node, and taking it back.

use kubemoor_core::Code;
use kubemoor_proxmox::volumes::{AttachOrder, Context, Origin, Parameters, Refusal, Result};

use super::Driver;
use crate::proto::{
    ControllerPublishVolumeRequest, ControllerPublishVolumeResponse, ControllerUnpublishVolumeRequest,
    ControllerUnpublishVolumeResponse,
};
use crate::publish_context::{BOOT_ID, NEVER_USED};

impl Driver {
    pub(super) async fn publish(
        &self,
        request: &ControllerPublishVolumeRequest,
    ) -> Result<ControllerPublishVolumeResponse> {
        let (region, handle) = self.resolve(&request.volume_id)?;
        let (node, record) =
            tokio::try_join!(self.directory.addressee(&request.node_id), self.records.of(&handle))?;
        record.as_ref().map_or(Ok(()), |record| record.check_not_moving(&handle))?;
        let store = self.attachment_record(&handle, record.as_deref());
        let mut context = request.volume_context.clone();
        context.extend(self.backs_up_all.then(|| ("backup".to_owned(), "1".to_owned())));
        context.extend(store.notes.overrides.clone());
        let parameters = Parameters::of_volume(&context);

        let order = AttachOrder {
            handle: &handle,
            to: &node,
            parameters: &parameters,
            is_read_only: request.readonly,
        };
        let attached = region.attach(&order, &self.directory, &mut store.attachments()).await?;
        tracing::info!(volume = %handle, node = node.name, lun = attached.lun, "attached");
        if let Some(shortfall) = &attached.shortfall {
            let warning = shortfall.clone().during("the volume is attached at its old size");
            tracing::warn!(volume = %handle, "{warning}");
            if let Some(claim) = record.as_ref().and_then(|record| record.claim()) {
                self.notices.warn_claim(claim, Code::StorageFull, &warning).await;
            }
        }
        let boot_id =
            if attached.can_be_impersonated { self.directory.boot_id(&node.name).await? } else { None };
        let has_leftovers = attached.is_first && store.notes.origin == Some(Origin::Leftovers);
        let entries = [
            ("DevicePath", Some(format!("/dev/disk/by-id/wwn-{}", attached.wwn))),
            ("lun", Some(attached.lun.to_string())),
            ("serial", attached.serial),
            (BOOT_ID, boot_id),
            (NEVER_USED, has_leftovers.then(|| "true".to_owned())),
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
        let record = self.records.of(&handle).await?;
        let store = self.attachment_record(&handle, record.as_deref());
        match &node {
            Some(node) => region.detach(&handle, node, &self.directory, &mut store.attachments()).await?,
            None => region.detach_everywhere(&handle, &mut store.attachments()).await?,
        }
        tracing::info!(volume = %handle, node = node.map(|node| node.name), "detached");
        Ok(ControllerUnpublishVolumeResponse {})
    }
}
