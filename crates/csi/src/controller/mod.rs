//! The Controller service. What is done to disks is in `kubemoor_proxmox::volumes`; this joins it to Kubernetes.

mod attachment;
mod attachment_records;
mod capacity;
mod change;
mod directory;
mod lifecycle;
mod listing;
mod notices;
mod records;
mod service;
mod snapshots;
mod source;
mod stale;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kubemoor_cluster::Cluster;
use kubemoor_proxmox::volumes::{Handle, Refusal, Region, Result, VolumeError};
use tonic::{Code, Response, Status};

use self::directory::Directory;
use self::notices::Notices;
use self::records::Records;
pub(crate) use self::records::{LIFECYCLE, means_keep};
pub use self::source::RegionSource;
use crate::busy::Busy;
use crate::capability::Unsupported;

/// Clones share everything.
#[derive(Clone)]
pub struct ControllerPlugin(Arc<Driver>);

struct Driver {
    regions: RegionSource,
    directory: Directory,
    records: Records,
    notices: Notices,
    busy: Busy,
    /// By volume ID, the VMIDs in which its disk is known to be stale.
    stale: Mutex<BTreeMap<String, Vec<u32>>>,
    /// The Go driver's `UNSAFEMOUNT`.
    backs_up_all: bool,
    /// By name, the snapshots that this process was asked for. Proxmox does not record what a disk is a copy of.
    snapshots: Mutex<BTreeMap<String, snapshots::Taken>>,
}

impl ControllerPlugin {
    pub fn new(regions: RegionSource, cluster: Cluster, backs_up_all: bool) -> Self {
        Self(Arc::new(Driver {
            regions,
            directory: Directory::new(&cluster),
            records: Records::new(&cluster),
            notices: Notices::new(&cluster),
            busy: Busy::default(),
            stale: Mutex::default(),
            backs_up_all,
            snapshots: Mutex::default(),
        }))
    }

    /// Waits until no volume is being worked on.
    pub async fn idle(&self) {
        self.0.busy.idle().await;
    }

    /// Runs `work` alone on the volume called `key`, and to its end even if the caller gives up.
    async fn exclusively<T, F>(
        &self,
        key: &str,
        work: impl FnOnce(Arc<Driver>) -> F,
    ) -> tonic::Result<Response<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (guard, work) = (self.0.busy.claim(key)?, work(Arc::clone(&self.0)));
        let task = tokio::spawn(async move { (work.await, guard).0 });
        answer(task.await.map_err(|error| Status::internal(error.to_string()))?)
    }
}

impl Driver {
    /// What is no handle names no volume.
    fn resolve(&self, volume_id: &str) -> Result<(Arc<Region>, Handle)> {
        let handle: Handle =
            volume_id.parse().map_err(|error: VolumeError| error.refused_as(Refusal::NotFound))?;
        Ok((self.regions.current().get(&handle.region)?, handle))
    }
}

fn answer<T>(outcome: Result<T>) -> tonic::Result<Response<T>> {
    let code = |refusal| match refusal {
        Refusal::Invalid => Code::InvalidArgument,
        Refusal::NotFound => Code::NotFound,
        Refusal::Conflict => Code::AlreadyExists,
        Refusal::Blocked => Code::FailedPrecondition,
        Refusal::Exhausted => Code::ResourceExhausted,
        Refusal::OutOfRange => Code::OutOfRange,
        Refusal::Denied => Code::PermissionDenied,
        Refusal::Failed => Code::Internal,
        Refusal::Busy => Code::Aborted,
        Refusal::Unavailable => Code::Unavailable,
    };
    outcome.map(Response::new).map_err(|error| Status::new(code(error.refusal), error.to_string()))
}

fn required<'a>(value: &'a str, what: &'static str) -> std::result::Result<&'a str, Unsupported> {
    if value.is_empty() { Err(Unsupported::Missing(what)) } else { Ok(value) }
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
