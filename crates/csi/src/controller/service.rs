//! Checks that a request is complete, and turns it into a call to the backend.

use kubemoor_provider::volumes::{
    ContentSource, CreateRequest, Features, Kubernetes, PublishRequest, SizeRange, VolumeSnapshot,
};
use tonic::{Request, Response, Result, Status};

use super::deletion::may_exist;
use super::listing::Paging;
use super::{ControllerPlugin, answer, signed};
use crate::capability::{Capability, Unsupported};
use crate::moves::check_not_moving;
use crate::proto::controller_service_capability::rpc::Type;
use crate::proto::controller_service_capability::{self, Rpc};
use crate::proto::volume_content_source::Type as Source;
use crate::proto::*;
use crate::status;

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
        features.lists_snapshots.then_some(Type::ListSnapshots),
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

fn create_request(request: &CreateVolumeRequest, features: Features) -> Result<CreateRequest> {
    let name = required(&request.name, "a name")?;
    let capabilities = Capability::read_all(&request.volume_capabilities, features.multi_attach)?;
    let source =
        request.volume_content_source.clone().and_then(|source| source.r#type).map(|source| match source {
            Source::Snapshot(snapshot) => ContentSource::Snapshot(snapshot.snapshot_id),
            Source::Volume(volume) => ContentSource::Volume(volume.volume_id),
        });
    let TopologyRequirement { preferred, requisite } =
        request.accessibility_requirements.clone().unwrap_or_default();
    let segments = |topologies: Vec<Topology>| topologies.into_iter().map(|one| one.segments).collect();
    Ok(CreateRequest {
        name,
        size: size_range(request.capacity_range.unwrap_or_default())?,
        parameters: request.parameters.clone(),
        mutable_parameters: request.mutable_parameters.clone(),
        source,
        preferred: segments(preferred),
        requisite: segments(requisite),
        is_shared: capabilities.iter().any(|capability| capability.is_shared),
    })
}

impl From<VolumeSnapshot> for Snapshot {
    fn from(taken: VolumeSnapshot) -> Self {
        Self {
            size_bytes: signed(taken.size),
            snapshot_id: taken.id,
            source_volume_id: taken.source_id,
            creation_time: Some(taken.taken_at.into()),
            ready_to_use: taken.is_ready,
            ..Self::default()
        }
    }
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
            capabilities: capabilities(self.0.features).map(capability).collect(),
        }))
    }

    async fn create_volume(
        &self,
        request: Request<CreateVolumeRequest>,
    ) -> Result<Response<CreateVolumeResponse>> {
        let request = request.into_inner();
        let wanted = create_request(&request, self.0.features)?;
        self.exclusively(&wanted.name.clone(), request, |driver, request| async move {
            let created = driver.backend(&request.secrets)?.create(&wanted, &driver.kubernetes).await?;
            tracing::info!(volume = created.id, "created");
            driver.kubernetes.note_new_volume(&created.id, &wanted.name);
            let volume = Volume {
                capacity_bytes: signed(created.size),
                volume_id: created.id,
                volume_context: created.context,
                content_source: request.volume_content_source,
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
        self.exclusively(&key, request, |driver, request| async move {
            let backend = driver.backend_of(&request.volume_id, &request.secrets).await?;
            driver.delete_volume(&*backend, &request.volume_id).await.map(|()| DeleteVolumeResponse {})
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
        let Capability { is_shared, .. } =
            Capability::read(request.volume_capability.as_ref(), self.0.features.multi_attach)?;
        self.exclusively(&key, request, |driver, request| async move {
            let backend = driver.backend(&request.secrets)?;
            let likely_name = backend.check_id(&request.volume_id)?;
            let likely_name = likely_name.or(driver.kubernetes.take_new_name(&request.volume_id));
            let record = driver.kubernetes.volume(&request.volume_id, likely_name.as_deref()).await?;
            if let Some(record) = &record {
                check_not_moving(record)?;
            }
            let request = PublishRequest {
                volume_id: &request.volume_id,
                node_id: &request.node_id,
                volume_context: &request.volume_context,
                is_read_only: request.readonly,
                is_shared,
                record: record.as_deref(),
            };
            let publish_context = backend.publish(&request, &driver.kubernetes).await?;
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
        self.exclusively(&key, request, |driver, request| async move {
            let backend = driver.backend_of(&request.volume_id, &request.secrets).await?;
            if may_exist(&*backend, &request.volume_id)? {
                let node_id = Some(&*request.node_id).filter(|id| !id.is_empty());
                backend.unpublish(&request.volume_id, node_id, &driver.kubernetes).await?;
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
        let verdict = match Capability::read_all(&request.volume_capabilities, self.0.features.multi_attach) {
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
        let backend = self.0.backend(&request.secrets).map_err(status::of)?;
        answer(backend.size(&request.volume_id).await.map(|_| verdict))
    }

    async fn list_volumes(
        &self,
        request: Request<ListVolumesRequest>,
    ) -> Result<Response<ListVolumesResponse>> {
        let paging = Paging::read(request.get_ref().max_entries, &request.get_ref().starting_token)?;
        let (page, next_token) = paging.cut(self.0.volumes().await.map_err(status::of)?);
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
        let found = self.0.status(&volume_id).await.map_err(status::of)?;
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
        self.exclusively(&name, request, |driver, request| async move {
            let CreateSnapshotRequest { name, source_volume_id, parameters, secrets } = request;
            let taken =
                driver.backend(&secrets)?.create_snapshot(&name, &source_volume_id, &parameters).await?;
            Ok(CreateSnapshotResponse { snapshot: Some(taken.into()) })
        })
        .await
    }

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Result<Response<ListSnapshotsResponse>> {
        let request = request.into_inner();
        if !self.0.features.lists_snapshots {
            return Err(Status::unimplemented("this driver cannot list snapshots"));
        }
        let paging = Paging::read(request.max_entries, &request.starting_token)?;
        let backend = self.0.backend(&request.secrets).map_err(status::of)?;
        let id = Some(&*request.snapshot_id).filter(|id| !id.is_empty());
        let mut all = backend.snapshots(id).await.map_err(status::of)?;
        all.retain(|one| request.source_volume_id.is_empty() || one.source_id == request.source_volume_id);
        let (page, next_token) = paging.cut(all.into_iter().map(|one| (one.id.clone(), one)).collect());
        let entries =
            page.into_iter().map(|(_, one)| list_snapshots_response::Entry { snapshot: Some(one.into()) });
        Ok(Response::new(ListSnapshotsResponse { entries: entries.collect(), next_token }))
    }

    async fn delete_snapshot(
        &self,
        request: Request<DeleteSnapshotRequest>,
    ) -> Result<Response<DeleteSnapshotResponse>> {
        let request = request.into_inner();
        let key = required(&request.snapshot_id, "a snapshot ID")?;
        self.exclusively(&key, request, |driver, request| async move {
            let backend = driver.backend(&request.secrets)?;
            driver.delete_snapshot(&*backend, &request.snapshot_id).await.map(|()| DeleteSnapshotResponse {})
        })
        .await
    }

    async fn controller_expand_volume(
        &self,
        request: Request<ControllerExpandVolumeRequest>,
    ) -> Result<Response<ControllerExpandVolumeResponse>> {
        let request = request.into_inner();
        let key = volume_key(&request.volume_id)?;
        let range = request
            .capacity_range
            .filter(|range| range.required_bytes != 0)
            .ok_or(Unsupported::Missing("a size"))?;
        let size = size_range(range)?;
        self.exclusively(&key, request, |driver, request| async move {
            let size = driver
                .backend(&request.secrets)?
                .expand(&request.volume_id, size, &driver.kubernetes)
                .await?;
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
        self.exclusively(&key, request, |driver, request| async move {
            driver
                .backend(&request.secrets)?
                .modify(&request.volume_id, &request.mutable_parameters, &driver.kubernetes)
                .await?;
            Ok(ControllerModifyVolumeResponse {})
        })
        .await
    }
}
