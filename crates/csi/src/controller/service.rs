//! Checks that a request is complete, and hands it on.

use tonic::{Request, Response, Result, Status};

use super::{ControllerPlugin, answer, required};
use crate::capability::{Capability, Unsupported};
use crate::proto::controller_service_capability::rpc::Type;
use crate::proto::controller_service_capability::{self, Rpc};
use crate::proto::*;

/// Not `PUBLISH_READONLY`: the attacher would then ask for read-only disks where the Go driver gave writable ones.
const CAPABILITIES: [Type; 11] = [
    Type::CreateDeleteVolume,
    Type::PublishUnpublishVolume,
    Type::ListVolumes,
    Type::ListVolumesPublishedNodes,
    Type::GetCapacity,
    Type::CreateDeleteSnapshot,
    Type::CloneVolume,
    Type::ExpandVolume,
    Type::GetVolume,
    Type::SingleNodeMultiWriter,
    Type::ModifyVolume,
];

fn volume_key(volume_id: &str) -> Result<String, Unsupported> {
    required(volume_id, "a volume ID").map(str::to_owned)
}

#[tonic::async_trait]
impl controller_server::Controller for ControllerPlugin {
    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Result<Response<ControllerGetCapabilitiesResponse>> {
        let capability = |kind: Type| ControllerServiceCapability {
            r#type: Some(controller_service_capability::Type::Rpc(Rpc { r#type: kind.into() })),
        };
        Ok(Response::new(ControllerGetCapabilitiesResponse {
            capabilities: CAPABILITIES.map(capability).into(),
        }))
    }

    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Result<Response<CreateVolumeResponse>> {
        let request = request.into_inner();
        let name = required(&request.name, "a name")?.to_owned();
        Capability::read_all(&request.volume_capabilities)?;
        self.exclusively(&name, |driver| async move { driver.create(&request).await }).await
    }

    async fn delete_volume(
        &self,
        request: Request<DeleteVolumeRequest>,
    ) -> Result<Response<DeleteVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move { driver.delete(&request.volume_id).await }).await
    }

    async fn controller_publish_volume(
        &self,
        request: Request<ControllerPublishVolumeRequest>,
    ) -> Result<Response<ControllerPublishVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        required(&request.node_id, "a node ID")?;
        Capability::read(request.volume_capability.as_ref())?;
        self.exclusively(&key, |driver| async move { driver.publish(&request).await }).await
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<ControllerUnpublishVolumeRequest>,
    ) -> Result<Response<ControllerUnpublishVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move { driver.unpublish(&request).await }).await
    }

    async fn validate_volume_capabilities(
        &self,
        request: Request<ValidateVolumeCapabilitiesRequest>,
    ) -> Result<Response<ValidateVolumeCapabilitiesResponse>> {
        let request = request.into_inner();
        volume_key(&request.volume_id)?;
        let verdict = match Capability::read_all(&request.volume_capabilities) {
            Err(missing @ Unsupported::Missing(_)) => return Err(missing.into()),
            Err(unsupported) => {
                ValidateVolumeCapabilitiesResponse { confirmed: None, message: unsupported.to_string() }
            }
            Ok(_) => {
                let confirmed = validate_volume_capabilities_response::Confirmed {
                    volume_capabilities: request.volume_capabilities,
                    volume_context: request.volume_context,
                    ..Default::default()
                };
                ValidateVolumeCapabilitiesResponse { confirmed: Some(confirmed), message: String::new() }
            }
        };
        answer(self.0.existing(&request.volume_id).await.map(|_| verdict))
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Result<Response<ListVolumesResponse>> {
        let ListVolumesRequest { max_entries, starting_token } = request.into_inner();
        let most =
            usize::try_from(max_entries).map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        answer(self.0.list(&starting_token, most).await)
    }

    async fn controller_get_volume(
        &self,
        request: Request<ControllerGetVolumeRequest>,
    ) -> Result<Response<ControllerGetVolumeResponse>> {
        answer(self.0.get(&volume_key(&request.get_ref().volume_id)?).await)
    }

    async fn get_capacity(
        &self,
        request: Request<GetCapacityRequest>,
    ) -> Result<Response<GetCapacityResponse>> {
        answer(self.0.capacity(request.get_ref()).await)
    }

    async fn create_snapshot(
        &self,
        request: Request<CreateSnapshotRequest>,
    ) -> Result<Response<CreateSnapshotResponse>> {
        let request = request.into_inner();
        let name = required(&request.name, "a name")?.to_owned();
        required(&request.source_volume_id, "a source volume ID")?;
        self.exclusively(&name, |driver| async move { driver.snapshot(&request).await }).await
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Result<Response<DeleteSnapshotResponse>> {
        let request = request.into_inner();
        let key = required(&request.snapshot_id, "a snapshot ID")?.to_owned();
        self.exclusively(&key, |driver| async move { driver.delete_snapshot(&request.snapshot_id).await })
            .await
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Result<Response<ControllerExpandVolumeResponse>> {
        let ControllerExpandVolumeRequest { volume_id, capacity_range, .. } = request.into_inner();
        let key = volume_key(&volume_id)?;
        let range =
            capacity_range.filter(|range| range.required_bytes != 0).ok_or(Unsupported::Missing("a size"))?;
        self.exclusively(&key, |driver| async move { driver.expand(&volume_id, range).await }).await
    }

    async fn controller_modify_volume(
        &self,
        request: Request<ControllerModifyVolumeRequest>,
    ) -> Result<Response<ControllerModifyVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move { driver.modify(&request).await }).await
    }
}
