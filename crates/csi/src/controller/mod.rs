//! The Controller service, for any [`VolumeBackend`].

mod capacity;
mod copy_guard;
mod deletion;
mod joint;
mod kubernetes;
mod listing;
mod notices;
mod objects;
mod service;
mod witnesses;

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use kubemoor_cluster::Cluster;
use kubemoor_core::abridged;
use kubemoor_provider::volumes::{
    Backends, Features, Refusal, Result, VolumeBackend, VolumeContext, VolumeError,
};
use tokio::time::sleep;
use tonic::Response;

use self::copy_guard::CopyGuard;
pub(crate) use self::deletion::is_kept;
use self::joint::{Fingerprint, JointWork};
pub(crate) use self::kubernetes::ClusterAccess;
use crate::{CLOUD_KEY, status};

/// How often to look for volumes that need a repair. It is shorter than a host takes to start its VMs.
const REPAIR_PERIOD: Duration = Duration::from_secs(3);
/// The longer pause after a repair, or the search for one, has failed.
const REPAIR_PAUSE: Duration = Duration::from_secs(10);

/// The CSI Controller service. Clones of this value share all state.
#[derive(Clone)]
pub struct ControllerPlugin(Arc<Driver>);

struct Driver {
    /// Gives those of the latest valid configuration.
    backends: Box<dyn Fn() -> Arc<Backends> + Send + Sync>,
    features: Features,
    kubernetes: ClusterAccess,
    copy_guard: CopyGuard,
    work: JointWork,
}

impl ControllerPlugin {
    pub fn new(
        driver: &'static str,
        backends: impl Fn() -> Arc<Backends> + Send + Sync + 'static,
        cluster: &Cluster,
    ) -> Self {
        Self(Arc::new(Driver {
            features: backends().values().next().map(|backend| backend.features()).unwrap_or_default(),
            backends: Box::new(backends),
            kubernetes: ClusterAccess::new(cluster, driver),
            copy_guard: CopyGuard::new(cluster, driver),
            work: JointWork::default(),
        }))
    }

    /// Waits until no volume is being worked on.
    pub async fn idle(&self) {
        self.0.work.busy.idle().await;
    }

    /// Does the work that no sidecar asks for. It never returns.
    pub async fn run_background_work(self) {
        futures::join!(self.0.keep_repairing(), self.0.keep_witnesses());
    }

    /// Every change to a volume or snapshot goes through here. It runs `work` while holding the lock on the volume
    /// `key`, and to its end even if the caller gives up.
    async fn exclusively<R, T, F>(
        &self,
        key: &str,
        request: R,
        work: impl FnOnce(Arc<Driver>, R) -> F,
    ) -> tonic::Result<Response<T>>
    where
        R: prost::Message,
        T: Clone + Send + Sync + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let call = Fingerprint::of(&request);
        let (driver, work) = (Arc::clone(&self.0), work(Arc::clone(&self.0), request));
        let guarded = async move {
            driver.confirm_original().await?;
            work.await
        };
        self.0.work.run(key, call, guarded.map_err(status::of)).await.map(Response::new)
    }
}

impl Driver {
    /// The backend that a call's secret names. The name is not quoted, as it comes from a Secret.
    fn backend(&self, secrets: &VolumeContext) -> Result<Arc<dyn VolumeBackend>> {
        let backends = (self.backends)();
        let name = secrets.get(CLOUD_KEY).filter(|_| self.features.named_clouds).map_or("", String::as_str);
        backends.get(name).cloned().ok_or_else(|| {
            let known = abridged(backends.keys().map(|name| format!("{name:?}")));
            VolumeError::invalid(
                format!("the key `{CLOUD_KEY}` of the call's CSI secret is missing, or names none of the clouds {known}"),
                "correct the Secret that the class names for this call, or add a --cloud-name",
            )
        })
    }

    /// The backend for a call that succeeds if the volume is gone. A Secret that names the wrong cloud would make it seem
    /// so.
    async fn backend_of(&self, id: &str, secrets: &VolumeContext) -> Result<Arc<dyn VolumeBackend>> {
        let (named, all) = (self.backend(secrets)?, (self.backends)());
        let has_it = async |backend: &dyn VolumeBackend| match backend.size(id).await {
            Err(error) if error.refusal == Refusal::NotFound => Ok(false),
            size => size.map(|_| true),
        };
        if all.len() > 1 && !has_it(&*named).await? {
            for (name, backend) in &*all {
                if has_it(&**backend).await? {
                    return Err(VolumeError::invalid(
                        format!(
                            "volume {id} is in another of the clouds, {name:?}, than its CSI secret names"
                        ),
                        format!("correct the key `{CLOUD_KEY}` of that Secret"),
                    ));
                }
            }
        }
        Ok(named)
    }

    async fn keep_repairing(&self) {
        loop {
            let mut has_failed = false;
            for backend in (self.backends)().values() {
                has_failed |= !self.repair(&**backend).await;
            }
            sleep(if has_failed { REPAIR_PAUSE } else { REPAIR_PERIOD }).await;
        }
    }

    /// Returns whether all went well.
    async fn repair(&self, backend: &dyn VolumeBackend) -> bool {
        let due =
            backend.due_for_repair(&self.kubernetes).await.inspect_err(|error| tracing::warn!("{error}"));
        let mut is_well = due.is_ok();
        for volume_id in due.unwrap_or_default() {
            // Skip a volume that a call is working on. It is repaired in a later round.
            let Ok(_guard) = self.work.busy.claim(&volume_id) else { continue };
            let repairing =
                self.confirm_original().and_then(|()| backend.repair(&volume_id, &self.kubernetes));
            if let Err(error) = repairing.await {
                tracing::warn!(volume = volume_id, "{error}");
                is_well = false;
            }
        }
        is_well
    }
}

fn answer<T>(outcome: Result<T>) -> tonic::Result<Response<T>> {
    outcome.map(Response::new).map_err(status::of)
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
