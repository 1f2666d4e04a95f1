//! The controller's side: reading, deleting and growing volumes, and what all writes share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::{Observer, Power};
use kubemoor_core::{Code, Uuid, abridged};
use kubemoor_provider::async_trait;
use kubemoor_provider::volumes::{
    Backends, Capacity, CreateRequest, CreatedVolume, DriverOptions, Features, GIB, Kubernetes, ProjectProof,
    PublishRequest, Refusal, Result, SizeRange, VolumeBackend, VolumeContext, VolumeError, VolumeSnapshot,
    VolumeStatus,
};
use kubemoor_support::SharedListing;
use kubemoor_support::config::{Place, Sources};
use kubemoor_support::http::StatusCode;
use tokio::time::{Instant, sleep};

use super::{DRIVER, uuid};
use crate::api::cinder::{CinderVolume, CopyKind, Quotas};
use crate::api::{KeystoneSession, OpenStackApi, Rejection};
use crate::config::{BlockStorage, OpenStackConfig};

/// How long one call waits for the cloud. The Go chart's sidecars wait three minutes, and then call again.
pub(super) const PATIENCE: Duration = Duration::from_secs(170);
pub(super) const QUOTA_FIX: &str =
    "delete volumes and snapshots that are not needed, or ask for a higher quota";

pub(super) struct CinderVolumes {
    pub api: OpenStackApi,
    pub settings: BlockStorage,
    pub options: DriverOptions,
    pub listing: SharedListing<CinderVolume>,
    project: ProjectProof,
}

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Follows a volume that the cloud is working on.
pub(super) struct Watch<'a> {
    cloud: &'a CinderVolumes,
    id: &'a str,
    began: Instant,
}

impl Watch<'_> {
    /// The volume after a pause, or `None` once it is gone. When the time is up, the error says what is `awaited`.
    pub async fn next(&mut self, awaited: &str) -> Result<Option<CinderVolume>> {
        let waited = self.began.elapsed();
        if waited >= PATIENCE {
            return Err(VolumeError::busy(format!("volume {} is still {awaited}", self.id)));
        }
        // A pod waits for this, so the end is noticed within a tenth of the time that it took.
        let pause = (waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let since = Instant::now() + pause / 2;
        sleep(pause).await;
        self.cloud.look(self.id, since).await
    }

    pub async fn next_present(&mut self, awaited: &str) -> Result<CinderVolume> {
        self.next(awaited).await?.ok_or_else(|| not_found(self.id))
    }
}

pub(super) fn not_found(id: &str) -> VolumeError {
    let fix = "check that cloud.conf names its project and region";
    VolumeError::new(Refusal::NotFound, format!("volume {id} does not exist"), fix)
}

/// The cloud's own reason for refusing a write. `otherwise` is for a status that says little, as most wrong states are
/// 400.
pub(super) fn refused(rejection: &Rejection, otherwise: Refusal, fix: &str) -> VolumeError {
    match rejection.status {
        StatusCode::PAYLOAD_TOO_LARGE => VolumeError::new(Refusal::Exhausted, &rejection.detail, QUOTA_FIX),
        StatusCode::FORBIDDEN => {
            VolumeError::new(Refusal::Denied, &rejection.detail, "give the user the role member")
        }
        _ => VolumeError::new(otherwise, &rejection.detail, fix),
    }
}

/// How many GiB one more volume could have. `None` is no limit.
pub(super) fn room(quotas: &Quotas) -> Option<u64> {
    let left = |most: i64, used: i64| (most >= 0).then(|| most.saturating_sub(used).try_into().unwrap_or(0));
    match left(quotas.max_total_volumes, quotas.total_volumes_used) {
        Some(0) => Some(0),
        _ => left(quotas.max_total_volume_gigabytes, quotas.total_gigabytes_used),
    }
}

pub(super) fn describe_use(quotas: &Quotas) -> String {
    let of = |most: i64| if most < 0 { String::new() } else { format!(" of {most}") };
    format!(
        "the project's quota is used up, with {}{} volumes and {}{} GiB",
        quotas.total_volumes_used,
        of(quotas.max_total_volumes),
        quotas.total_gigabytes_used,
        of(quotas.max_total_volume_gigabytes)
    )
}

impl CinderVolumes {
    pub fn read(
        options: &DriverOptions,
        sources: &mut Sources,
        observer: &Arc<dyn Observer>,
    ) -> Option<Backends> {
        let paths: Vec<_> = options.cloud_configs.iter().map(PathBuf::as_path).collect();
        let names = if options.cloud_names.is_empty() { &[String::new()][..] } else { &options.cloud_names };
        sources.expect_few(&Place::named("--cloud-name"), names.len(), "clouds")?;
        let backend = |name: &String| {
            let config = Arc::new(OpenStackConfig::of_cloud(
                sources,
                &paths,
                Some(&**name).filter(|name| !name.is_empty()),
            )?);
            let session = KeystoneSession::new(&config, observer);
            let session =
                session.map_err(|cause| sources.error(&Place::named("TLS"), cause, "set ca-file")).ok()?;
            let account = if name.is_empty() { "openstack".to_owned() } else { format!("openstack/{name}") };
            let backend = Self {
                api: OpenStackApi::new(&Arc::new(session), &account, config.regions.first().cloned()),
                settings: config.block_storage,
                options: options.clone(),
                listing: SharedListing::default(),
                project: ProjectProof::default(),
            };
            Some((name.clone(), Arc::new(backend) as _))
        };
        names.iter().map(backend).collect()
    }

    /// The volume as it was at some time after `since`. It comes from a listing if many calls want one.
    pub async fn look(&self, id: &str, since: Instant) -> Result<Option<CinderVolume>> {
        let listed = self.listing.since(since, self.api.volumes(None)).await;
        let volume = match listed.and_then(|listed| listed.iter().find(|volume| volume.id == id).cloned()) {
            Some(volume) => Some(volume),
            None => self.api.volume(id).await?,
        };
        Ok(volume.inspect(|_| self.project.saw_own_volume()))
    }

    pub async fn get(&self, id: &str) -> Result<CinderVolume> {
        self.look(id, Instant::now()).await?.ok_or_else(|| not_found(id))
    }

    /// Call it after the write whose effect is awaited.
    pub fn watch<'a>(&'a self, id: &'a str) -> Watch<'a> {
        Watch { cloud: self, id, began: Instant::now() }
    }

    /// Says that an object is in an error state, with Cinder's reason if it gives one.
    pub async fn failure(&self, noun: &str, id: &str, status: &str) -> String {
        let reason = self.api.message_about(id).await.ok().flatten();
        let reason = reason.as_deref().unwrap_or("Cinder gives no reason");
        format!("{noun} {id} has the status {status}: {}", reason.trim_end_matches('.'))
    }

    async fn remove(&self, volume: &CinderVolume) -> Result<()> {
        let id = &volume.id;
        if matches!(&*volume.status, "reserved" | "attaching") && volume.attachments.is_empty() {
            self.release_stale(volume, None).await?;
        } else if !volume.attachments.is_empty() {
            let cause =
                format!("volume {id} is kept, as it is attached to server {}", abridged(volume.servers()));
            let fix = format!("if nothing there uses it, run: openstack server remove volume SERVER {id}");
            return Err(VolumeError::blocked(cause, fix));
        }
        match self.api.delete_volume(id).await? {
            Err(rejection) if rejection.status != StatusCode::NOT_FOUND => {
                let mut snapshots = self.api.copies(CopyKind::Snapshot, Some(("volume_id", id))).await?;
                snapshots.retain(|snapshot| snapshot.volume_id == *id);
                if snapshots.is_empty() {
                    return Err(refused(
                        &rejection,
                        Refusal::Blocked,
                        "wait, or see `openstack volume show` for its state",
                    ));
                }
                let names = abridged(snapshots.iter().map(|one| format!("{} ({})", one.id, one.name)));
                Err(VolumeError::blocked(
                    format!("volume {id} is kept, as it has the snapshots {names}"),
                    "delete their VolumeSnapshots, or the snapshots themselves",
                ))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl VolumeBackend for CinderVolumes {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    fn features(&self) -> Features {
        Features {
            // A request for capacity carries no secret, and so cannot name a cloud.
            capacity: self.options.cloud_names.iter().all(String::is_empty),
            snapshots: true,
            lists_snapshots: true,
            clones: true,
            modify: false,
            multi_attach: true,
            named_clouds: true,
            lists_the_project: true,
        }
    }

    fn check_id(&self, id: &str) -> Result<Option<String>> {
        uuid(id, "volume").map(|_| None)
    }

    async fn create(&self, request: &CreateRequest, kubernetes: &dyn Kubernetes) -> Result<CreatedVolume> {
        self.create_volume(request, kubernetes).await
    }

    async fn delete(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let (id, _operation) = (uuid(id, "volume")?, self.listing.join());
        let Some(volume) = self.look(&id, Instant::now()).await? else {
            return self.confirm_project(kubernetes).await;
        };
        if volume.status != "deleting" {
            self.remove(&volume).await?;
        }
        let mut watch = self.watch(&id);
        while let Some(volume) = watch.next("being deleted").await? {
            if volume.status != "deleting" {
                let fix = "ask the cloud's operator; a volume may also have to outlive its clones";
                return Err(VolumeError::blocked(self.failure("volume", &id, &volume.status).await, fix));
            }
        }
        Ok(())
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
        Ok(self.get(&uuid(id, "volume")?).await?.size.saturating_mul(GIB))
    }

    async fn status(&self, id: &str, _: &dyn Kubernetes) -> Result<VolumeStatus> {
        let volume = self.get(&uuid(id, "volume")?).await?;
        Ok(VolumeStatus { size: volume.size.saturating_mul(GIB), node_ids: volume.servers() })
    }

    async fn confirm_project(&self, kubernetes: &dyn Kubernetes) -> Result<()> {
        let servers =
            async { Ok(self.api.servers(&mut Vec::new()).await?.into_iter().map(|one| one.id).collect()) };
        self.project
            .confirm(kubernetes, servers, "check that cloud.conf names this cluster's project and region")
            .await
    }

    async fn is_running(&self, server_id: Option<&str>, system_uuid: Option<Uuid>) -> Result<bool> {
        let Some(id) = server_id.and_then(Uuid::parse).or(system_uuid) else { return Ok(false) };
        let server = self.api.server(&id.to_string()).await?;
        Ok(server.is_some_and(|server| server.power() == Power::Running))
    }

    async fn list(&self, _: &dyn Kubernetes) -> Result<BTreeMap<String, Vec<String>>> {
        Ok(self.api.volumes(None).await?.iter().map(|volume| (volume.id.clone(), volume.servers())).collect())
    }

    async fn expand(&self, id: &str, range: SizeRange, _: &dyn Kubernetes) -> Result<u64> {
        let (id, size) = (uuid(id, "volume")?, range.gibibytes(1)?);
        let mut volume = self.get(&id).await?;
        if volume.size < size && !matches!(&*volume.status, "extending" | "error_extending") {
            let is_attached = !volume.attachments.is_empty();
            let offline = "stop its pods, so that it grows while it is detached";
            if is_attached && self.settings.ignores_microversions {
                return Err(VolumeError::blocked(
                    "under ignore-volume-microversion, an attached volume cannot grow",
                    offline,
                ));
            }
            let outcome = self.api.extend_volume(&id, size, is_attached).await?;
            let fix = if is_attached { offline } else { "wait; it is tried again" };
            outcome.map_err(|rejection| refused(&rejection, Refusal::Blocked, fix))?;
            "extending".clone_into(&mut volume.status);
        }
        let mut watch = self.watch(&id);
        while volume.status == "extending" {
            volume = watch.next_present("growing").await?;
        }
        if volume.size < size {
            let fix = "ask the cloud's operator, who may have to reset the volume's state";
            return Err(VolumeError::new(
                Refusal::Failed,
                self.failure("volume", &id, &volume.status).await,
                fix,
            ));
        }
        Ok(volume.size.saturating_mul(GIB))
    }

    async fn capacity(
        &self,
        _: &VolumeContext,
        _: Option<&VolumeContext>,
        _: &dyn Kubernetes,
    ) -> Result<Capacity> {
        let quotas = self.api.quotas().await?;
        let bytes = room(&quotas).map_or(u64::MAX, |size| size.saturating_mul(GIB));
        let full = || {
            VolumeError::new(Refusal::Exhausted, describe_use(&quotas), QUOTA_FIX).coded(Code::StorageFull)
        };
        Ok(Capacity { bytes, fault: (bytes == 0).then(full) })
    }

    async fn create_snapshot(
        &self,
        name: &str,
        source_id: &str,
        parameters: &VolumeContext,
    ) -> Result<VolumeSnapshot> {
        self.take_snapshot(name, &uuid(source_id, "volume")?, parameters).await
    }

    async fn delete_snapshot(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        self.remove_snapshot(&uuid(id, "volume snapshot")?, kubernetes).await
    }

    async fn snapshots(&self, id: Option<&str>) -> Result<Vec<VolumeSnapshot>> {
        self.list_snapshots(id).await
    }
}
