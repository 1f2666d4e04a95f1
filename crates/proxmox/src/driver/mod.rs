//! Proxmox as a CSI backend. What is done to disks is in [`crate::volumes`]; this joins it to Kubernetes' objects.

mod attachment;
mod change;
mod guest;
mod lifecycle;
mod listing;
mod mover;
mod notes;
mod snapshots;
mod stale;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use kubemoor_core::cloud::Observer;
use kubemoor_core::{Invalid, Uuid, label};
use kubemoor_provider::async_trait;
use kubemoor_provider::volumes::{
    Backends, Capacity, CreateRequest, CreatedVolume, DriverOptions, DriverParts, DriverProcess, Features,
    Kubernetes, PublishRequest, Refusal, Result, SizeRange, VolumeBackend, VolumeContext, VolumeError,
    VolumeObject, VolumeSnapshot, VolumeStatus,
};
use kubemoor_support::config::{Environment, Loaded, Reloader, Sources};

use self::guest::GuestDisks;
use self::notes::UnrecordedVolumes;
use self::snapshots::TakenSnapshot;
use crate::CSI_DRIVER;
pub use crate::volumes::NodeId;
use crate::volumes::{Handle, Region, Regions, lock, not_found};

/// The Go driver's own spellings of the topology keys.
const OWN_REGION_KEY: &str = "topology.proxmox.sinextra.dev/region";
const OWN_ZONE_KEY: &str = "topology.proxmox.sinextra.dev/node";

pub(crate) const PARTS: DriverParts<Sources> =
    DriverParts { process: |_| DriverProcess::default(), backends, locator: GuestDisks::read };

/// The backend follows changes to its config by itself, because its memory of volumes must outlive them.
fn backends(
    options: &DriverOptions,
    sources: &mut Sources,
    observer: &Arc<dyn Observer>,
) -> Option<Backends> {
    let path = options.cloud_configs.last().cloned();
    match ProxmoxVolumes::load(path, sources.environment.clone(), Arc::clone(observer)) {
        Ok(backend) => Some(Backends::from([(String::new(), Arc::new(backend) as _)])),
        Err(Invalid(errors)) => {
            for error in errors {
                sources.error(&error.place, error.message, error.fix);
            }
            None
        }
    }
}

pub struct ProxmoxVolumes {
    /// The config reloader, and the regions from the latest valid config.
    config: Mutex<(Reloader<Regions>, Arc<Regions>)>,
    unrecorded: UnrecordedVolumes,
    stale: Mutex<stale::StaleDisks>,
    /// By name, the snapshots that this process was asked for. Proxmox does not record what a disk is a copy of.
    snapshots: Mutex<BTreeMap<String, TakenSnapshot>>,
    /// Include every disk in Proxmox backups. It is set by the Go driver's `UNSAFEMOUNT` environment variable.
    backs_up_all: bool,
}

fn log_warnings(loaded: Loaded<Regions>) -> std::result::Result<Regions, Invalid> {
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    loaded.value
}

/// A provisioned disk is named after its PersistentVolume.
fn likely_name(handle: &Handle) -> Option<&str> {
    handle.stem().filter(|name| label::is_dns_subdomain(name))
}

impl ProxmoxVolumes {
    /// Reads the Go driver's config file. It makes no API calls.
    pub fn load(
        path: Option<PathBuf>,
        environment: Environment,
        observer: Arc<dyn Observer>,
    ) -> std::result::Result<Self, Invalid> {
        let backs_up_all = environment.get("UNSAFEMOUNT") == Some("true");
        let (reloader, loaded) =
            Reloader::start(environment, move |sources| Regions::read(sources, path.as_deref(), &observer));
        Ok(Self {
            config: Mutex::new((reloader, Arc::new(log_warnings(loaded)?))),
            unrecorded: UnrecordedVolumes::default(),
            stale: Mutex::default(),
            snapshots: Mutex::default(),
            backs_up_all,
        })
    }

    fn regions(&self) -> Arc<Regions> {
        let (reloader, regions) = &mut *lock(&self.config);
        match reloader.reload().map(log_warnings) {
            Some(Ok(mut read)) => {
                read.succeed(regions);
                *regions = Arc::new(read);
            }
            Some(Err(invalid)) => tracing::error!("the previous configuration stays in use: {invalid}"),
            None => {}
        }
        Arc::clone(regions)
    }

    /// An ID that cannot be parsed is reported as `NotFound`, as the CSI spec asks.
    fn resolve(&self, id: &str) -> Result<(Arc<Region>, Handle)> {
        let handle: Handle = id.parse().map_err(|error: VolumeError| error.refused_as(Refusal::NotFound))?;
        Ok((self.regions().get(&handle.region)?, handle))
    }

    async fn record_of(
        &self,
        handle: &Handle,
        kubernetes: &dyn Kubernetes,
    ) -> Result<Option<Arc<VolumeObject>>> {
        kubernetes.volume(&handle.to_string(), likely_name(handle)).await
    }

    async fn all_records(&self, kubernetes: &dyn Kubernetes) -> Result<Vec<Arc<VolumeObject>>> {
        let records = kubernetes.volumes().await?;
        self.unrecorded.forget_all(&records);
        Ok(records)
    }
}

#[async_trait]
impl VolumeBackend for ProxmoxVolumes {
    fn driver(&self) -> &'static str {
        CSI_DRIVER
    }

    fn features(&self) -> Features {
        Features { capacity: true, snapshots: true, clones: true, modify: true, ..Features::default() }
    }

    fn check_id(&self, id: &str) -> Result<Option<String>> {
        Ok(likely_name(&self.resolve(id)?.1).map(str::to_owned))
    }

    async fn create(&self, request: &CreateRequest, kubernetes: &dyn Kubernetes) -> Result<CreatedVolume> {
        self.create_volume(request, kubernetes).await
    }

    async fn delete(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        region.delete(&handle, &region.node_vmids(kubernetes, None).await?).await?;
        self.unrecorded.forget(&handle);
        Ok(())
    }

    async fn records_of(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<Vec<Arc<VolumeObject>>> {
        self.records_of_disk(id, kubernetes).await
    }

    async fn publish(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        self.attach(request, kubernetes).await
    }

    async fn unpublish(&self, id: &str, node_id: Option<&str>, kubernetes: &dyn Kubernetes) -> Result<()> {
        self.detach(id, node_id, kubernetes).await
    }

    async fn size(&self, id: &str) -> Result<u64> {
        let (region, handle) = self.resolve(id)?;
        Ok(region.find(&handle).await?.ok_or_else(|| not_found(&handle))?.size)
    }

    async fn status(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<VolumeStatus> {
        let size = self.size(id).await?;
        Ok(VolumeStatus { size, node_ids: self.published(kubernetes).await?.nodes_of(id) })
    }

    /// It goes by the UUID alone, as a VM that replaces another often gets its VMID.
    async fn is_running(&self, _: Option<&str>, system_uuid: Option<Uuid>) -> Result<bool> {
        let Some(uuid) = system_uuid else { return Ok(false) };
        for region in self.regions().all() {
            if region.has_running_vm(uuid).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn runs_twice(&self, system_uuid: Uuid) -> bool {
        let mut seen = 0;
        for region in self.regions().all() {
            let machines = region.running_vms(system_uuid).await.unwrap_or_default();
            seen += machines.iter().filter(|vm| vm.unread.is_none()).count();
        }
        seen > 1
    }

    async fn list(&self, kubernetes: &dyn Kubernetes) -> Result<BTreeMap<String, Vec<String>>> {
        self.list_volumes(kubernetes).await
    }

    async fn expand(&self, id: &str, size: SizeRange, kubernetes: &dyn Kubernetes) -> Result<u64> {
        self.grow(id, size, kubernetes).await
    }

    async fn modify(&self, id: &str, parameters: &VolumeContext, kubernetes: &dyn Kubernetes) -> Result<()> {
        self.change_attributes(id, parameters, kubernetes).await
    }

    async fn capacity(
        &self,
        parameters: &VolumeContext,
        topology: Option<&VolumeContext>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<Capacity> {
        self.free_room(parameters, topology, kubernetes).await
    }

    async fn create_snapshot(
        &self,
        name: &str,
        source_id: &str,
        parameters: &VolumeContext,
    ) -> Result<VolumeSnapshot> {
        self.take_snapshot(name, source_id, parameters).await
    }

    async fn delete_snapshot(&self, id: &str, _: &dyn Kubernetes) -> Result<()> {
        self.remove_snapshot(id).await
    }

    async fn due_for_repair(&self, kubernetes: &dyn Kubernetes) -> Result<Vec<String>> {
        self.stale_and_reachable(kubernetes).await
    }

    async fn repair(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        self.remove_stale(id, kubernetes).await
    }
}
