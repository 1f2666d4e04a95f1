//! Creating and deleting volumes.

use std::sync::Arc;

use kubemoor_proxmox::volumes::{
    Handle, Order, Parameters, REGION_KEY, Refusal, Region, Result, Size, VolumeError, WANTED_SIZE, ZONE_KEY,
    attributes_context, class_context,
};

use super::records::{ORIGIN, Record, origin_name};
use super::{Driver, signed};
use crate::proto::volume_content_source::Type as Source;
use crate::proto::{CreateVolumeRequest, CreateVolumeResponse, DeleteVolumeResponse, Topology, Volume};

/// The Go driver's spellings, which come before the standard keys.
const OWN_REGION_KEY: &str = "topology.proxmox.sinextra.dev/region";
const OWN_ZONE_KEY: &str = "topology.proxmox.sinextra.dev/node";

fn segment<'a>(topology: &'a Topology, keys: [&str; 2]) -> Option<&'a String> {
    keys.iter().find_map(|key| topology.segments.get(*key).filter(|value| !value.is_empty()))
}

impl Driver {
    pub(super) async fn create(&self, request: &CreateVolumeRequest) -> Result<CreateVolumeResponse> {
        let mut context = class_context(&request.parameters)?;
        context.extend(attributes_context(&request.mutable_parameters)?);
        let range = request.capacity_range.unwrap_or_default();
        let size = Size::new(range.required_bytes, range.limit_bytes)?;
        let source = match request.volume_content_source.as_ref().and_then(|source| source.r#type.as_ref()) {
            Some(Source::Snapshot(snapshot)) => Some(self.resolve(&snapshot.snapshot_id)?.1),
            Some(Source::Volume(volume)) => Some(self.resolve(&volume.volume_id)?.1),
            None => None,
        };
        let wanted = request
            .accessibility_requirements
            .iter()
            .flat_map(|all| all.preferred.iter().chain(&all.requisite));
        let (region, zones) = self.place(&wanted.collect::<Vec<_>>())?;

        let order = Order {
            name: request.name.clone(),
            size,
            parameters: Parameters::of_volume(&context),
            zones,
            source,
        };
        let created = region.create(&order, &self.directory).await?;
        context.insert(ORIGIN.to_owned(), origin_name(created.origin).to_owned());
        if created.is_short {
            context.insert("resizeRequired".to_owned(), "1".to_owned());
            context.insert(WANTED_SIZE.to_owned(), created.size.to_string());
        }
        self.records.note_created(&created.handle);
        tracing::info!(volume = %created.handle, "created");
        let volume = Volume {
            capacity_bytes: signed(created.size),
            volume_id: created.handle.to_string(),
            volume_context: context,
            content_source: request.volume_content_source.clone(),
            accessible_topology: created.terms.into_iter().map(|segments| Topology { segments }).collect(),
        };
        Ok(CreateVolumeResponse { volume: Some(volume) })
    }

    /// The first region among `topologies` that is configured, with its zones in their order.
    pub(super) fn place(&self, topologies: &[&Topology]) -> Result<(Arc<Region>, Vec<Option<String>>)> {
        let regions = self.regions.current();
        let region_of = |topology: &Topology| segment(topology, [OWN_REGION_KEY, REGION_KEY]).cloned();
        let names: Vec<_> = topologies.iter().filter_map(|topology| region_of(topology)).collect();
        let name =
            match (names.iter().find(|name| regions.get(name).is_ok()).or(names.first()), regions.all()) {
                (Some(name), _) => name,
                (None, [only]) => return Ok((Arc::clone(only), Vec::new())),
                (None, _) => {
                    let cause = "the config has several clusters, and the request names no region";
                    return Err(VolumeError::invalid(
                        cause,
                        format!("give the Nodes the label {REGION_KEY}"),
                    ));
                }
            };
        let mut zones = Vec::new();
        for topology in topologies.iter().filter(|topology| region_of(topology).as_ref() == Some(name)) {
            let zone = segment(topology, [OWN_ZONE_KEY, ZONE_KEY]).cloned();
            if !zones.contains(&zone) {
                zones.push(zone);
            }
        }
        Ok((regions.get(name)?, zones))
    }

    pub(super) async fn delete(&self, volume_id: &str) -> Result<DeleteVolumeResponse> {
        let (region, handle) = match self.resolve(volume_id) {
            Err(error) if error.refusal == Refusal::NotFound => return Ok(DeleteVolumeResponse {}),
            resolved => resolved?,
        };
        let records = self.records_of_disk(&region, &handle).await?;
        if let Some(record) = records.iter().find(|record| record.is_kept()) {
            tracing::info!(volume = %handle, "kept, as PersistentVolume {} asks", record.metadata.name);
            return Ok(DeleteVolumeResponse {});
        }
        refuse_for(&handle, records.iter().find(|record| record.is_bound()))?;
        region.delete(&handle).await?;
        self.records.note_deleted(&handle);
        tracing::info!(volume = %handle, "deleted");
        Ok(DeleteVolumeResponse {})
    }

    /// The PersistentVolumes that name the disk, under any form of its handle.
    pub(super) async fn records_of_disk(&self, region: &Region, handle: &Handle) -> Result<Vec<Arc<Record>>> {
        let named = |record: &Record| record.volume_id()?.parse::<Handle>().ok();
        let names_it =
            |record: &Record, is_shared| named(record).is_some_and(|other| other.may_be(handle, is_shared));
        let mut records = self.records.all().await?;
        records.retain(|record| names_it(record, true));
        if records.iter().any(|record| !names_it(record, false)) && !region.is_shared(&handle.storage).await?
        {
            records.retain(|record| names_it(record, false));
        }
        Ok(records)
    }
}

pub(super) fn refuse_for(handle: &Handle, record: Option<&Arc<Record>>) -> Result<()> {
    record.map_or(Ok(()), |record| {
        let cause = format!("{handle} is kept, as PersistentVolume {} has that disk", record.metadata.name);
        Err(VolumeError::blocked(cause, "delete that one first, or set this one's policy to Retain"))
    })
}
