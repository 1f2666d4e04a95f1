//! The project's volumes, for `doctor` and `volume list`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kubemoor_core::cloud::{
    CloudError, DiskPresence, DiskReport, DiskSurvey, Holder, Plug, Reason, StorageReport, StrayDisk,
};
use kubemoor_provider::volumes::GIB;
use kubemoor_provider::{Storages, async_trait};

use super::parameters::MANAGED_BY;
use super::{DRIVER, volume_id};
use crate::cloud::api::{HcloudApi, HcloudServer, HcloudVolume};

pub(crate) struct ProjectVolumes(pub Arc<HcloudApi>);

#[async_trait]
impl Storages for ProjectVolumes {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    /// Every location has volumes, and the API does not show the quota.
    async fn inspect(&self, classes: &[&BTreeMap<String, String>]) -> Result<Vec<StorageReport>, CloudError> {
        let report =
            StorageReport { name: "volumes".to_owned(), zones: Vec::new(), alternatives: Vec::new() };
        Ok(vec![report; classes.len()])
    }

    async fn survey(&self, handles: &[&str], instances: &[&str]) -> Result<DiskSurvey, CloudError> {
        let (volumes, servers) = (self.0.volumes(None).await?, self.0.servers().await?.items);
        Ok(survey(&volumes, &servers, handles, instances))
    }
}

fn survey(
    volumes: &[HcloudVolume],
    servers: &[HcloudServer],
    handles: &[&str],
    instances: &[&str],
) -> DiskSurvey {
    let servers: HashMap<_, _> = servers.iter().map(|server| (server.id, server)).collect();
    let by_id: HashMap<_, _> = volumes.iter().map(|volume| (volume.id, volume)).collect();
    let holders = |volume: &HcloudVolume| {
        Vec::from_iter(volume.server.map(|id| holder(volume, id, servers.get(&id).copied())))
    };
    let place = |volume: &HcloudVolume| format!("in {}", volume.location.name);
    let named: HashSet<_> = handles.iter().filter_map(|handle| volume_id(handle).ok()).collect();
    let is_own_project = !instances.is_empty() || named.iter().any(|id| by_id.contains_key(id));

    let report = |id: u64| match by_id.get(&id) {
        Some(volume) => DiskReport {
            presence: DiskPresence::Present { bytes: volume.size.saturating_mul(GIB), place: place(volume) },
            holders: holders(volume),
        },
        None if is_own_project => DiskReport {
            presence: DiskPresence::Gone(format!("the project has no volume {id}")),
            holders: Vec::new(),
        },
        None => {
            let why = Reason::because(
                "the token sees none of the cluster's servers or volumes",
                "check that HCLOUD_TOKEN is for this cluster's project",
            );
            DiskReport { presence: DiskPresence::Hidden { why, may_allocate: false }, holders: Vec::new() }
        }
    };
    let is_stray = |volume: &&HcloudVolume| {
        !named.contains(&volume.id) && volume.labels.get(MANAGED_BY.0).is_some_and(|by| by == MANAGED_BY.1)
    };
    let stray = |volume: &HcloudVolume| StrayDisk {
        name: volume.name.clone(),
        volume: volume.name.clone(),
        handle: volume.id.to_string(),
        bytes: volume.size.saturating_mul(GIB),
        place: place(volume),
        holders: holders(volume),
        removal: format!("hcloud volume delete {}", volume.id),
    };
    DiskSurvey {
        disks: handles
            .iter()
            .filter_map(|handle| Some(((*handle).to_owned(), report(volume_id(handle).ok()?))))
            .collect(),
        obstacles: instances.iter().map(|id| ((*id).to_owned(), Vec::new())).collect(),
        strays: volumes.iter().filter(is_stray).map(stray).collect(),
        ..DiskSurvey::default()
    }
}

fn holder(volume: &HcloudVolume, id: u64, server: Option<&HcloudServer>) -> Holder {
    Holder {
        instance: id.to_string(),
        title: server
            .map_or_else(|| format!("server {id}"), |server| format!("server {id} ({})", server.name)),
        slot: "attached".to_owned(),
        state: Plug::In,
        is_running: server.is_none_or(|server| server.status != "off"),
        is_pinned: false,
        removal: format!("hcloud volume detach {}", volume.id),
    }
}
