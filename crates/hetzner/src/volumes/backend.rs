//! The controller's side: reading, deleting and growing volumes, and what all writes share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::Uuid;
use kubemoor_core::cloud::{Observer, Power};
use kubemoor_provider::async_trait;
use kubemoor_provider::volumes::{
    Backends, CreateRequest, CreatedVolume, DriverOptions, Features, GIB, Kubernetes, ProjectProof,
    PublishRequest, Refusal, Result, SizeRange, VolumeBackend, VolumeContext, VolumeError, VolumeStatus,
};
use kubemoor_support::config::{Place, Sources};
use kubemoor_support::{Patience, SharedListing};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::config::DriverConfig;
use super::{DRIVER, volume_id};
use crate::cloud::api::requests::HcloudRequest;
use crate::cloud::api::{HcloudAction, HcloudApi, HcloudError, HcloudVolume};
use crate::config::{cloud_endpoint, token};

const SMALLEST: u64 = 10;
const LARGEST: u64 = 10240;
/// How long a write is tried again while another action holds its volume or server.
pub(super) const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct HetznerVolumes {
    pub api: HcloudApi,
    pub config: DriverConfig,
    pub listing: SharedListing<HcloudVolume>,
    /// A server runs one action at a time, so its attaches and detaches queue here.
    pub turns: Mutex<HashMap<u64, Arc<Mutex<()>>>>,
    /// The volumes that this process has made, and has not attached yet.
    pub unattached: Mutex<HashSet<u64>>,
    /// Work that can wait takes turns here while the rate budget is low.
    pacer: Mutex<()>,
    project: ProjectProof,
}

/// In GiB.
pub(super) fn size_for(range: SizeRange) -> Result<u64> {
    let size = range.gibibytes(SMALLEST)?;
    if size > LARGEST {
        let cause = format!("{size} GiB are more than Hetzner's largest volume, of {LARGEST}");
        return Err(VolumeError::new(Refusal::OutOfRange, cause, "ask for less"));
    }
    Ok(size)
}

pub(super) fn not_found(id: u64) -> VolumeError {
    let fix = "check that HCLOUD_TOKEN is for the volume's project";
    VolumeError::new(Refusal::NotFound, format!("volume {id} does not exist"), fix)
}

pub(super) fn is_busy(error: &HcloudError) -> bool {
    matches!(&*error.code, "locked" | "conflict")
}

/// Hetzner's own reason for a write that has had no effect, with a remedy.
pub(super) fn refused(error: &HcloudError) -> VolumeError {
    let (refusal, fix) = match &*error.code {
        _ if is_busy(error) => (Refusal::Busy, "wait; it is tried again"),
        "resource_limit_exceeded" => {
            (Refusal::Exhausted, "delete volumes that are not needed, or ask Hetzner for a higher limit")
        }
        "no_space_left_in_location" => (Refusal::Exhausted, "use a Node in another location, or wait"),
        "forbidden" | "token_readonly" => {
            (Refusal::Denied, "give the driver a token that may read and write")
        }
        "invalid_input" => (Refusal::Invalid, "correct what the answer names"),
        "protected" => (Refusal::Blocked, "turn the volume's protection off"),
        "resource_locked" => (Refusal::Blocked, "ask Hetzner's support why it is locked"),
        _ => (Refusal::Failed, "wait, as it is tried again; if it lasts, ask Hetzner's support"),
    };
    VolumeError::new(refusal, format!("Hetzner answers {}", error.text()), fix)
}

impl HetznerVolumes {
    pub fn read(_: &DriverOptions, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Backends> {
        let (token, endpoint, config) =
            (token(sources), cloud_endpoint(sources), DriverConfig::read(sources));
        let fix = "install the system's CA certificates, or name a bundle in SSL_CERT_FILE";
        let api = HcloudApi::new(&endpoint?, &token?, observer);
        let backend = Self {
            api: api.map_err(|cause| sources.error(&Place::named("TLS"), cause, fix)).ok()?,
            config,
            listing: SharedListing::default(),
            turns: Mutex::default(),
            unattached: Mutex::default(),
            pacer: Mutex::default(),
            project: ProjectProof::default(),
        };
        Some(Backends::from([(String::new(), Arc::new(backend) as _)]))
    }

    /// Reads the volume directly.
    pub async fn read_now(&self, id: u64) -> Result<Option<HcloudVolume>> {
        Ok(self.api.volume(id).await?.inspect(|_| self.project.saw_own_volume()))
    }

    /// Takes the volume from a listing if many calls want one.
    pub async fn get(&self, id: u64) -> Result<HcloudVolume> {
        let listed = self.listing.since(Instant::now(), self.api.volumes(None)).await;
        match listed.and_then(|listed| listed.iter().find(|volume| volume.id == id).cloned()) {
            Some(volume) => Ok(volume),
            None => self.read_now(id).await?.ok_or_else(|| not_found(id)),
        }
    }

    /// Waits for the volume's running actions, which another controller or an earlier try may have begun. Returns its
    /// latest actions, and whether it had to wait.
    pub async fn settle(&self, id: u64) -> Result<(Vec<HcloudAction>, bool)> {
        let (mut ended, mut has_waited) = (Vec::new(), false);
        for action in self.api.volume_actions(id).await? {
            has_waited |= action.is_running();
            ended.push(self.api.end_of(action).await?);
        }
        Ok((ended, has_waited))
    }

    /// Sends a write and waits for its action. The inner error is Hetzner's reason for refusing or failing it.
    pub async fn perform(&self, request: &HcloudRequest) -> Result<std::result::Result<(), HcloudError>> {
        Ok(match self.api.start(request).await?.map(|started| started.action) {
            Ok(Some(action)) => self.api.end_of(action).await?.failure().map_or(Ok(()), Err),
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        })
    }

    /// Spaces out work that can wait while the project's rate budget is low, which leaves it to attaches and detaches.
    pub async fn pace(&self) {
        let _turn = self.pacer.lock().await;
        sleep(self.api.pause_for(1)).await;
    }
}

#[async_trait]
impl VolumeBackend for HetznerVolumes {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    fn features(&self) -> Features {
        Features { lists_the_project: true, ..Features::default() }
    }

    fn check_id(&self, id: &str) -> Result<Option<String>> {
        volume_id(id).map(|_| None)
    }

    async fn create(&self, request: &CreateRequest, _: &dyn Kubernetes) -> Result<CreatedVolume> {
        self.create_volume(request).await
    }

    async fn delete(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let id = volume_id(id)?;
        let Some(volume) = self.read_now(id).await? else { return self.confirm_project(kubernetes).await };
        if let Some(server) = volume.server {
            let fix = format!("if nothing there uses it, run: hcloud volume detach {id}");
            return Err(VolumeError::blocked(
                format!("volume {id} is kept, as it is attached to server {server}"),
                fix,
            ));
        }
        if volume.protection.delete {
            let fix = format!("to let it go, run: hcloud volume disable-protection {id} delete");
            return Err(VolumeError::blocked(format!("volume {id} is kept, as it is protected"), fix));
        }
        self.unattached.lock().await.remove(&id);
        match self.perform(&HcloudRequest::DeleteVolume(id)).await? {
            Err(error) if error.code != "not_found" => {
                Err(refused(&error).during(format!("deleting volume {id}")))
            }
            _ => Ok(()),
        }
    }

    async fn publish(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        self.attach(request, kubernetes).await
    }

    async fn unpublish(&self, id: &str, node_id: Option<&str>, kubernetes: &dyn Kubernetes) -> Result<()> {
        self.detach(volume_id(id)?, node_id, kubernetes).await
    }

    async fn size(&self, id: &str) -> Result<u64> {
        Ok(self.get(volume_id(id)?).await?.size.saturating_mul(GIB))
    }

    async fn status(&self, id: &str, _: &dyn Kubernetes) -> Result<VolumeStatus> {
        let volume = self.get(volume_id(id)?).await?;
        Ok(VolumeStatus { size: volume.size.saturating_mul(GIB), node_ids: node_ids(&volume) })
    }

    async fn confirm_project(&self, kubernetes: &dyn Kubernetes) -> Result<()> {
        let servers =
            async { Ok(self.api.servers().await?.items.iter().map(|one| one.id.to_string()).collect()) };
        self.project
            .confirm(kubernetes, servers, "check that HCLOUD_TOKEN is for this cluster's project")
            .await
    }

    async fn is_running(&self, server_id: Option<&str>, _: Option<Uuid>) -> Result<bool> {
        let Some(id) = server_id.and_then(|id| id.parse().ok()) else { return Ok(false) };
        self.pace().await;
        Ok(self.api.server(id).await?.is_some_and(|server| server.power() == Power::Running))
    }

    async fn list(&self, _: &dyn Kubernetes) -> Result<BTreeMap<String, Vec<String>>> {
        self.pace().await;
        Ok(self
            .api
            .volumes(None)
            .await?
            .iter()
            .map(|volume| (volume.id.to_string(), node_ids(volume)))
            .collect())
    }

    async fn expand(&self, id: &str, range: SizeRange, _: &dyn Kubernetes) -> Result<u64> {
        let (id, size, mut patience) = (volume_id(id)?, size_for(range)?, Patience::new(LOCK_PATIENCE));
        self.pace().await;
        loop {
            let volume = self.get(id).await?;
            if volume.size < size {
                match self.perform(&HcloudRequest::ResizeVolume { id, size }).await? {
                    Ok(()) => return Ok(size * GIB),
                    Err(error) if is_busy(&error) && patience.wait().await => continue,
                    Err(error) => return Err(refused(&error).during(format!("growing volume {id}"))),
                }
            }
            // The size may show before its action has ended.
            if !self.settle(id).await?.1 {
                return Ok(volume.size.saturating_mul(GIB));
            }
            if !patience.wait().await {
                return Err(VolumeError::busy(format!("volume {id} has one action after another")));
            }
        }
    }
}

fn node_ids(volume: &HcloudVolume) -> Vec<String> {
    volume.server.iter().map(u64::to_string).collect()
}
