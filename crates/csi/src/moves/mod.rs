//! `kubemoor volume`: moving a volume to another host or another claim.
//!
//! A claim cannot be pointed at another volume, so it is deleted and recreated. The whole job is first stored in an
//! annotation on its PersistentVolumes, which are set to `Retain` in the same patch. Each step is idempotent, so
//! running the same command again finishes a job that was interrupted.

mod api;
mod job;
mod prepare;
mod runner;
mod steps;

use std::cell::OnceCell;
use std::time::Duration;

use kubemoor_cluster::Cluster;
use kubemoor_provider::volumes::{Result, VolumeMover};
use tokio::time::Instant;

use self::api::MoveApi;
use self::job::MoveJob;
pub use self::job::MoveRequest;
pub(crate) use self::job::check_not_moving;
pub use self::steps::MoveStep;

/// Receives a job's progress messages.
pub trait ProgressSink {
    fn waiting(&self, what: &str);
}

/// It can check any number of jobs, but carries out only one.
pub struct Mover<'a> {
    api: MoveApi<'a>,
    /// Only a migration needs it.
    backend: Option<&'a dyn VolumeMover>,
    /// Pods that use a claim are deleted.
    is_forced: bool,
    /// Whether a migration deletes the source disk after copying it. A resumed job keeps its original choice.
    deletes_source: bool,
    deadline: Instant,
    progress_sink: &'a dyn ProgressSink,
    runner: OnceCell<runner::MoveRunner>,
}

/// A job that has been checked, or found under way.
pub struct MovePlan {
    job: MoveJob,
    pub is_resumed: bool,
}

pub struct MoveOptions<'a> {
    pub namespace: &'a str,
    pub backend: Option<&'a dyn VolumeMover>,
    pub is_forced: bool,
    pub deletes_source: bool,
    pub timeout: Duration,
}

impl<'a> Mover<'a> {
    pub fn new(
        cluster: &'a Cluster,
        options: MoveOptions<'a>,
        progress_sink: &'a dyn ProgressSink,
    ) -> Result<Self> {
        let MoveOptions { namespace, backend, is_forced, deletes_source, timeout } = options;
        // Cap the timeout at a year, because a huge one would overflow `Instant`.
        let deadline = Instant::now() + timeout.min(Duration::from_secs(365 * 86_400));
        Ok(Self {
            api: MoveApi::new(cluster, namespace)?,
            backend,
            is_forced,
            deletes_source,
            deadline,
            progress_sink,
            runner: OnceCell::new(),
        })
    }
}
