//! Publishing a volume to a Node, and taking it back.

use kubemoor_core::Code;
use kubemoor_provider::volumes::publish_context::{BOOT_ID, NEVER_USED, RESIZE_REQUIRED, SERIAL};
use kubemoor_provider::volumes::{
    Kubernetes, PublishRequest, Refusal, Result, VolumeContext, VolumeError, VolumeObject,
};

use super::{NodeId, ProxmoxVolumes};
use crate::volumes::{AttachOrder, Origin, Parameters, TargetNode};

async fn target_node(node_id: &str, kubernetes: &dyn Kubernetes) -> Result<TargetNode> {
    let malformed = |form| VolumeError::new(Refusal::NotFound, format!("there is no node {node_id:?}"), form);
    let NodeId { name, vmid } = node_id.parse().map_err(malformed)?;
    let node = kubernetes.node(&name).await?;
    Ok(TargetNode { name, claimed_vmid: vmid, node })
}

impl ProxmoxVolumes {
    pub(super) async fn attach(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        let (region, handle) = self.resolve(request.volume_id)?;
        let node = target_node(request.node_id, kubernetes).await?;
        let store = self.note_store(&handle, request.record, kubernetes);
        let mut context = request.volume_context.clone();
        context.extend(self.backs_up_all.then(|| ("backup".to_owned(), "1".to_owned())));
        context.extend(store.notes.overrides.clone());
        let parameters = Parameters::of_volume(&context);

        let is_read_only = request.is_read_only;
        let order = AttachOrder { handle: &handle, to: &node, parameters: &parameters, is_read_only };
        let attached = region.attach(&order, kubernetes, &mut store.attachments()).await?;
        tracing::info!(volume = %handle, node = node.name, lun = attached.lun, "attached");
        if let Some(shortfall) = &attached.shortfall {
            let warning = shortfall.clone().during("the volume is attached at its old size");
            tracing::warn!(volume = %handle, "{warning}");
            if let Some(claim) = request.record.and_then(VolumeObject::bound_claim) {
                kubernetes.warn(claim, Code::StorageFull, &warning).await;
            }
        }
        let boot_id = if attached.can_be_impersonated { kubernetes.boot_id(&node.name).await? } else { None };
        let has_leftovers = attached.is_first && store.notes.origin == Some(Origin::Leftovers);
        let entries = [
            ("DevicePath", Some(format!("/dev/disk/by-id/wwn-{}", attached.wwn))),
            ("lun", Some(attached.lun.to_string())),
            (SERIAL, attached.serial),
            (BOOT_ID, boot_id),
            (NEVER_USED, has_leftovers.then(|| "true".to_owned())),
            // Set even if an earlier attempt grew the disk, because the filesystem may not have been grown yet.
            (RESIZE_REQUIRED, parameters.wanted_size.map(|_| "true".to_owned())),
        ];
        Ok(entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }

    pub(super) async fn detach(
        &self,
        id: &str,
        node_id: Option<&str>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        let node = match node_id {
            Some(node_id) => Some(target_node(node_id, kubernetes).await?),
            None => None,
        };
        let record = self.record_of(&handle, kubernetes).await?;
        let store = self.note_store(&handle, record.as_deref(), kubernetes);
        match &node {
            Some(node) => region.detach(&handle, node, kubernetes, &mut store.attachments()).await?,
            None => region.detach_everywhere(&handle, &mut store.attachments()).await?,
        }
        tracing::info!(volume = %handle, node = node.map(|node| node.name), "detached");
        Ok(())
    }
}
