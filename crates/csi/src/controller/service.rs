//! Checks that a request is complete, and turns it into a call to the backend.

use kubemoor_provider::volumes::{CreateRequest, Features, Kubernetes, PublishRequest, SizeRange};
use tonic::{Request, Response, Result, Status};

use super::{ControllerPlugin, answer, signed};
use crate::capability::{Capability, Unsupported};
use crate::moves::check_not_moving;
use crate::proto::controller_service_capability::rpc::Type;
use crate::proto::controller_service_capability::{self, Rpc};
use crate::proto::volume_content_source::Type as Source;
use crate::proto::*;
use crate::status;

/// The prefix of a page token, which is followed by the last volume ID of the previous page.
const AFTER: &str = "after:";

/// Never `PUBLISH_READONLY`: the attacher would then ask for read-only disks where the Go drivers gave writable ones.
fn capabilities(features: Features) -> impl Iterator<Item = Type> {
    let always = [
        Type::CreateDeleteVolume,
        Type::PublishUnpublishVolume,
        Type::ListVolumes,
        Type::ListVolumesPublishedNodes,
        Type::ExpandVolume,
        Type::GetVolume,
        Type::SingleNodeMultiWriter,
    ];
    let optional = [
        features.capacity.then_some(Type::GetCapacity),
        features.snapshots.then_some(Type::CreateDeleteSnapshot),
        features.clones.then_some(Type::CloneVolume),
        features.modify.then_some(Type::ModifyVolume),
    ];
    always.into_iter().chain(optional.into_iter().flatten())
}

fn required(value: &str, what: &'static str) -> Result<String, Unsupported> {
    if value.is_empty() { Err(Unsupported::Missing(what)) } else { Ok(value.to_owned()) }
}

fn volume_key(volume_id: &str) -> Result<String, Unsupported> {
    required(volume_id, "a volume ID")
}

fn size_range(range: CapacityRange) -> Result<SizeRange> {
    SizeRange::new(range.required_bytes, range.limit_bytes).map_err(status::of)
}

fn create_request(request: CreateVolumeRequest) -> Result<CreateRequest> {
    let source_id =
        request.volume_content_source.and_then(|source| source.r#type).map(|source| match source {
            Source::Snapshot(snapshot) => snapshot.snapshot_id,
            Source::Volume(volume) => volume.volume_id,
        });
    let TopologyRequirement { preferred, requisite } = request.accessibility_requirements.unwrap_or_default();
    Ok(CreateRequest {
        name: request.name,
        size: size_range(request.capacity_range.unwrap_or_default())?,
        parameters: request.parameters,
        mutable_parameters: request.mutable_parameters,
        source_id,
        topologies: preferred.into_iter().chain(requisite).map(|topology| topology.segments).collect(),
    })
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
            capabilities: capabilities(self.0.backend.features()).map(capability).collect(),
        }))
    }

    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Result<Response<CreateVolumeResponse>> {
        let request = request.into_inner();
        let name = required(&request.name, "a name")?;
        Capability::read_all(&request.volume_capabilities)?;
        let content_source = request.volume_content_source.clone();
        let request = create_request(request)?;
        self.exclusively(&name, |driver| async move {
            let created = driver.backend.create(&request, &driver.kubernetes).await?;
            tracing::info!(volume = created.id, "created");
            let volume = Volume {
                capacity_bytes: signed(created.size),
                volume_id: created.id,
                volume_context: created.context,
                content_source,
                accessible_topology: created
                    .topologies
                    .into_iter()
                    .map(|segments| Topology { segments })
                    .collect(),
            };
            Ok(CreateVolumeResponse { volume: Some(volume) })
        })
        .await
    }

    async fn delete_volume(
        &self,
        request: Request<DeleteVolumeRequest>,
    ) -> Result<Response<DeleteVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move {
            driver.delete_volume(&request.volume_id).await.map(|()| DeleteVolumeResponse {})
        })
        .await
    }

    async fn controller_publish_volume(
        &self,
        request: Request<ControllerPublishVolumeRequest>,
    ) -> Result<Response<ControllerPublishVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        required(&request.node_id, "a node ID")?;
        Capability::read(request.volume_capability.as_ref())?;
        self.exclusively(&key, |driver| async move {
            let likely_name = driver.backend.check_id(&request.volume_id)?;
            let record = driver.kubernetes.volume(&request.volume_id, likely_name.as_deref()).await?;
            if let Some(record) = &record {
                check_not_moving(record)?;
            }
            let request = PublishRequest {
                volume_id: &request.volume_id,
                node_id: &request.node_id,
                volume_context: &request.volume_context,
                is_read_only: request.readonly,
                record: record.as_deref(),
            };
            let publish_context = driver.backend.publish(&request, &driver.kubernetes).await?;
            Ok(ControllerPublishVolumeResponse { publish_context })
        })
        .await
    }

    async fn controller_unpublish_volume(
        &self,
        request: Request<ControllerUnpublishVolumeRequest>,
    ) -> Result<Response<ControllerUnpublishVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move {
            if driver.may_exist(&request.volume_id)? {
                let node_id = Some(&*request.node_id).filter(|id| !id.is_empty());
                driver.backend.unpublish(&request.volume_id, node_id, &driver.kubernetes).await?;
            }
            Ok(ControllerUnpublishVolumeResponse {})
        })
        .await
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
        answer(self.0.backend.size(&request.volume_id).await.map(|_| verdict))
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Result<Response<ListVolumesResponse>> {
        let ListVolumesRequest { max_entries, starting_token } = request.into_inner();
        let most =
            usize::try_from(max_entries).map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        let after = match starting_token.strip_prefix(AFTER) {
            Some(after) => after,
            None if starting_token.is_empty() => "",
            None => {
                return Err(Status::aborted("the starting token is not one of this driver's; start over"));
            }
        };
        let volumes = self.0.backend.list(&self.0.kubernetes).await.map_err(status::of)?;
        let mut page: Vec<_> = volumes.into_iter().filter(|(id, _)| id.as_str() > after).collect();
        let mut next_token = String::new();
        if most > 0 && page.len() > most {
            page.truncate(most);
            next_token = page.last().map(|(id, _)| format!("{AFTER}{id}")).unwrap_or_default();
        }
        let entry = |(volume_id, published_node_ids)| list_volumes_response::Entry {
            volume: Some(Volume { volume_id, ..Volume::default() }),
            status: Some(list_volumes_response::VolumeStatus { published_node_ids, volume_condition: None }),
        };
        Ok(Response::new(ListVolumesResponse { entries: page.into_iter().map(entry).collect(), next_token }))
    }

    async fn controller_get_volume(
        &self,
        request: Request<ControllerGetVolumeRequest>,
    ) -> Result<Response<ControllerGetVolumeResponse>> {
        let volume_id = volume_key(&request.get_ref().volume_id)?;
        let found = self.0.backend.status(&volume_id, &self.0.kubernetes).await.map_err(status::of)?;
        Ok(Response::new(ControllerGetVolumeResponse {
            volume: Some(Volume { volume_id, capacity_bytes: signed(found.size), ..Volume::default() }),
            status: Some(controller_get_volume_response::VolumeStatus {
                published_node_ids: found.node_ids,
                volume_condition: None,
            }),
        }))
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
        let name = required(&request.name, "a name")?;
        required(&request.source_volume_id, "a source volume ID")?;
        self.exclusively(&name, |driver| async move {
            let CreateSnapshotRequest { name, source_volume_id, parameters, .. } = request;
            let taken = driver.backend.create_snapshot(&name, &source_volume_id, &parameters).await?;
            let snapshot = Snapshot {
                size_bytes: signed(taken.size),
                snapshot_id: taken.id,
                source_volume_id,
                creation_time: Some(taken.taken_at.into()),
                ready_to_use: true,
                ..Snapshot::default()
            };
            Ok(CreateSnapshotResponse { snapshot: Some(snapshot) })
        })
        .await
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Result<Response<DeleteSnapshotResponse>> {
        let request = request.into_inner();
        let key = required(&request.snapshot_id, "a snapshot ID")?;
        self.exclusively(&key, |driver| async move {
            driver.delete_snapshot(&request.snapshot_id).await.map(|()| DeleteSnapshotResponse {})
        })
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
        let size = size_range(range)?;
        self.exclusively(&key, |driver| async move {
            let size = driver.backend.expand(&volume_id, size, &driver.kubernetes).await?;
            Ok(ControllerExpandVolumeResponse { capacity_bytes: signed(size), node_expansion_required: true })
        })
        .await
    }

    async fn controller_modify_volume(
        &self,
        request: Request<ControllerModifyVolumeRequest>,
    ) -> Result<Response<ControllerModifyVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        self.exclusively(&key, |driver| async move {
            driver
                .backend
                .modify(&request.volume_id, &request.mutable_parameters, &driver.kubernetes)
                .await?;
            Ok(ControllerModifyVolumeResponse {})
        })
        .await
    }
}
