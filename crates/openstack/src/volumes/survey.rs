//! The project's volumes, types and zones, for `doctor` and `volume list`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kubemoor_core::cloud::{
    CloudError, DiskPresence, DiskReport, DiskSurvey, Holder, Plug, Reason, StorageReport, StorageState,
    StrayDisk, ZoneStorage,
};
use kubemoor_core::{abridged, label, shell_word};
use kubemoor_provider::volumes::GIB;
use kubemoor_provider::{Storages, async_trait};

use super::backend::{QUOTA_FIX, describe_use, room};
use super::{CLUSTER_KEY, DRIVER, uuid};
use crate::api::cinder::CinderVolume;
use crate::api::nova::NovaServer;
use crate::api::{CatalogService, OpenStackApi};
use crate::config::OpenStackConfig;

pub(crate) struct ProjectVolumes {
    pub api: Arc<OpenStackApi>,
    pub config: Arc<OpenStackConfig>,
}

/// Why a class gives no usable volume to a Node in Nova's `zone`, with the remedy.
fn zone_fault(
    zone: &str,
    asked: Option<&String>,
    zones: &[String],
    ignores_zone: bool,
) -> Option<(String, String)> {
    let known = abridged(zones);
    let (why, fix) = match asked {
        Some(asked) if !zones.contains(asked) => {
            (format!("Cinder has no zone {asked:?}"), format!("make the class anew with an `availability` among {known}"))
        }
        Some(asked) if asked != zone && !ignores_zone => (
            format!("its volumes are in Cinder's zone {asked:?}, which matches no Node there"),
            "if volumes may cross zones, set ignore-volume-az in [BlockStorage]; if not, give the class allowedTopologies"
                .to_owned(),
        ),
        None if !zones.iter().any(|known| known == zone) => (
            format!("Nova has that zone, and Cinder has only {known}"),
            "make the class anew with one of those as its `availability`, and set ignore-volume-az in [BlockStorage]"
                .to_owned(),
        ),
        _ => return None,
    };
    Some((why, fix))
}

#[async_trait]
impl Storages for ProjectVolumes {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    async fn inspect(&self, classes: &[&BTreeMap<String, String>]) -> Result<Vec<StorageReport>, CloudError> {
        // A class's Secret may name any of the clouds.
        if self.config.has_other_clouds {
            return Ok(Vec::new());
        }
        let (types, quotas, of_nova, of_cinder) = futures::try_join!(
            self.api.volume_types(),
            self.api.quotas(),
            self.api.zones(),
            self.api.zones_of(CatalogService::BlockStorage)
        )?;
        let report = |class: &&BTreeMap<String, String>| {
            let parameter = |key: &str| class.get(key).filter(|value| !value.is_empty());
            let is_known = parameter("type")
                .is_none_or(|name| types.iter().any(|one| one.name == *name || one.id == *name));
            let state = |zone: &str| {
                let fault = zone_fault(
                    zone,
                    parameter("availability"),
                    &of_cinder,
                    self.config.block_storage.ignores_zone,
                );
                match (fault, room(&quotas)) {
                    _ if !is_known => StorageState::Missing,
                    (Some((why, fix)), _) => StorageState::Unusable { why, fix: fix.into() },
                    (None, Some(0)) => {
                        StorageState::Unusable { why: describe_use(&quotas), fix: QUOTA_FIX.into() }
                    }
                    (None, size) => StorageState::Usable {
                        free_bytes: size.map_or(u64::MAX, |size| size.saturating_mul(GIB)),
                    },
                }
            };
            let zone = |name: &String| Some(ZoneStorage { zone: label::to_value(name)?, state: state(name) });
            StorageReport {
                name: parameter("type").map_or("the default type", String::as_str).to_owned(),
                zones: of_nova.iter().filter_map(zone).collect(),
                alternatives: types.iter().filter(|_| !is_known).map(|one| one.name.clone()).collect(),
            }
        };
        Ok(classes.iter().map(report).collect())
    }

    async fn survey(&self, handles: &[&str], instances: &[&str]) -> Result<DiskSurvey, CloudError> {
        let (volumes, servers) = (self.api.volumes(None).await?, self.api.servers(&mut Vec::new()).await?);
        let mut survey = survey(&volumes, &servers, handles, instances);
        if self.config.has_other_clouds {
            survey.disks.retain(|_, disk| matches!(disk.presence, DiskPresence::Present { .. }));
        }
        Ok(survey)
    }
}

fn survey(
    volumes: &[CinderVolume],
    servers: &[NovaServer],
    handles: &[&str],
    instances: &[&str],
) -> DiskSurvey {
    let servers: HashMap<_, _> = servers.iter().map(|server| (&*server.id, server)).collect();
    let by_id: HashMap<_, _> = volumes.iter().map(|volume| (&*volume.id, volume)).collect();
    let holders = |volume: &CinderVolume| {
        volume.servers().iter().map(|id| holder(volume, id, servers.get(&**id).copied())).collect()
    };
    let place = |volume: &CinderVolume| format!("in zone {}", volume.availability_zone);
    let named: HashSet<_> = handles.iter().filter_map(|handle| uuid(handle, "volume").ok()).collect();
    let is_own_project = !instances.is_empty() || named.iter().any(|id| by_id.contains_key(&**id));

    let report = |id: String| {
        let presence = match by_id.get(&*id) {
            Some(volume) if volume.status.starts_with("error") => DiskPresence::Unreachable(Reason::because(
                format!("its status is {}", volume.status),
                "ask the cloud's operator, who can reset its state",
            )),
            Some(volume) => {
                DiskPresence::Present { bytes: volume.size.saturating_mul(GIB), place: place(volume) }
            }
            None if is_own_project => DiskPresence::Gone(format!("the project has no volume {id}")),
            None => {
                let why = Reason::because(
                    "the credentials see none of the cluster's servers or volumes",
                    "check that cloud.conf names this cluster's project and region",
                );
                DiskPresence::Hidden { why, may_allocate: false }
            }
        };
        DiskReport { presence, holders: by_id.get(&*id).map_or_else(Vec::new, |volume| holders(volume)) }
    };
    // Where the cluster's own volumes agree on its name, a volume with another name is another cluster's.
    let own_names: HashSet<_> = volumes
        .iter()
        .filter(|one| named.contains(&one.id))
        .filter_map(|one| one.metadata.get(CLUSTER_KEY))
        .collect();
    let is_stray = |volume: &&CinderVolume| {
        let is_own = |cluster| own_names.is_empty() || own_names.contains(cluster);
        !named.contains(&volume.id)
            && volume.status != "deleting"
            && volume.metadata.get(CLUSTER_KEY).is_some_and(is_own)
    };
    let stray = |volume: &CinderVolume| StrayDisk {
        name: volume.name.clone(),
        volume: volume.name.clone(),
        handle: volume.id.clone(),
        bytes: volume.size.saturating_mul(GIB),
        place: place(volume),
        holders: holders(volume),
        removal: format!("openstack volume delete {}", shell_word(&volume.id)),
    };
    let disk = |handle: &&str| Some(((*handle).to_owned(), report(uuid(handle, "volume").ok()?)));
    DiskSurvey {
        disks: handles.iter().filter_map(disk).collect(),
        obstacles: instances.iter().map(|id| ((*id).to_owned(), Vec::new())).collect(),
        strays: volumes.iter().filter(is_stray).map(stray).collect(),
        ..DiskSurvey::default()
    }
}

fn holder(volume: &CinderVolume, id: &str, server: Option<&NovaServer>) -> Holder {
    let name =
        server.and_then(|server| server.name.as_ref()).map(|name| format!(" ({name})")).unwrap_or_default();
    Holder {
        instance: id.to_owned(),
        title: format!("server {id}{name}"),
        slot: "attached".to_owned(),
        state: Plug::In,
        is_running: server.is_none_or(|server| server.status != "SHUTOFF"),
        is_pinned: false,
        removal: format!("openstack server remove volume {} {}", shell_word(id), shell_word(&volume.id)),
    }
}
