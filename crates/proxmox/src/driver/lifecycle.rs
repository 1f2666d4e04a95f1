//! Making a volume, choosing its region, and finding the PersistentVolumes of a disk.

use std::sync::Arc;

use kubemoor_provider::volumes::publish_context::RESIZE_REQUIRED;
use kubemoor_provider::volumes::{
    Capacity, CreateRequest, CreatedVolume, Kubernetes, Result, VolumeContext, VolumeError, VolumeObject,
};

use super::notes::{ORIGIN, origin_name};
use super::{OWN_REGION_KEY, OWN_ZONE_KEY, ProxmoxVolumes};
use crate::volumes::{
    CreateOrder, Handle, Parameters, REGION_KEY, Region, Size, WANTED_SIZE, ZONE_KEY, attributes_context,
    class_context,
};

/// The value of the first of `keys` that has one.
fn segment<'a>(topology: &'a VolumeContext, keys: [&str; 2]) -> Option<&'a String> {
    keys.iter().find_map(|key| topology.get(*key).filter(|value| !value.is_empty()))
}

impl ProxmoxVolumes {
    pub(super) async fn create_volume(
        &self,
        request: &CreateRequest,
        kubernetes: &dyn Kubernetes,
    ) -> Result<CreatedVolume> {
        let mut context = class_context(&request.parameters)?;
        context.extend(attributes_context(&request.mutable_parameters)?);
        let size = Size::new(request.size)?;
        let source = request
            .source
            .as_ref()
            .map(|source| self.resolve(source.id()))
            .transpose()?
            .map(|(_, handle)| handle);
        let (region, zones) = self.place(&Vec::from_iter(request.topologies().cloned()))?;

        let parameters = Parameters::of_volume(&context);
        let order = CreateOrder { name: request.name.clone(), size, parameters, zones, source };
        let created = region.create(&order, kubernetes).await?;
        context.insert(ORIGIN.to_owned(), origin_name(created.origin).to_owned());
        if created.is_short {
            context.insert(RESIZE_REQUIRED.to_owned(), "1".to_owned());
            context.insert(WANTED_SIZE.to_owned(), created.size.to_string());
        }
        self.unrecorded.add(&created.handle);
        Ok(CreatedVolume {
            id: created.handle.to_string(),
            size: created.size,
            context,
            topologies: created.terms,
        })
    }

    pub(super) async fn free_room(
        &self,
        parameters: &VolumeContext,
        topology: Option<&VolumeContext>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<Capacity> {
        if parameters.is_empty() && topology.is_none() {
            let mut bytes = 0;
            for region in self.regions().all() {
                bytes = bytes.max(region.largest_capacity().await?);
            }
            return Ok(Capacity { bytes, fault: None });
        }
        let class = Parameters::of_volume(&class_context(parameters)?);
        let (region, zones) = self.place(topology.cloned().as_slice())?;
        region.capacity(&class, &zones, kubernetes).await
    }

    /// The first region among `topologies` that is configured, with its zones in their order.
    fn place(&self, topologies: &[VolumeContext]) -> Result<(Arc<Region>, Vec<Option<String>>)> {
        let regions = self.regions();
        let region_of = |topology| segment(topology, [OWN_REGION_KEY, REGION_KEY]);
        let names: Vec<_> = topologies.iter().filter_map(region_of).collect();
        let configured = names.iter().find(|name| regions.get(name).is_ok());
        let name = match (configured.or(names.first()), regions.all()) {
            (Some(name), _) => *name,
            (None, [only]) => return Ok((Arc::clone(only), Vec::new())),
            (None, _) => {
                let cause = "the config has several clusters, and the request names no region";
                return Err(VolumeError::invalid(cause, format!("give the Nodes the label {REGION_KEY}")));
            }
        };
        let mut zones = Vec::new();
        for topology in topologies.iter().filter(|topology| region_of(topology) == Some(name)) {
            let zone = segment(topology, [OWN_ZONE_KEY, ZONE_KEY]).cloned();
            if !zones.contains(&zone) {
                zones.push(zone);
            }
        }
        Ok((regions.get(name)?, zones))
    }

    /// The PersistentVolumes that name the disk, under any form of its handle.
    pub(super) async fn records_of_disk(
        &self,
        id: &str,
        kubernetes: &dyn Kubernetes,
    ) -> Result<Vec<Arc<VolumeObject>>> {
        let (region, handle) = self.resolve(id)?;
        let names_it = |record: &VolumeObject, is_shared| {
            record.volume_id.parse::<Handle>().is_ok_and(|other| other.may_be(&handle, is_shared))
        };
        let mut records = kubernetes.volumes_whole().await?;
        records.retain(|record| names_it(record, true));
        if records.iter().any(|record| !names_it(record, false)) && !region.is_shared(&handle.storage).await?
        {
            records.retain(|record| names_it(record, false));
        }
        Ok(records)
    }
}
