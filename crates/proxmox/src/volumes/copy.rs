//! Copying a disk with the call that only `root@pam` may make, for a snapshot, a clone or a move.
//!
//! A copy has its full size from its first moment, and Proxmox's task does not say what it copies. So a small *flag*
//! disk is made first, and removed only when the task is known to have succeeded. A copy with a flag beside it is
//! never used, whoever finds it and however this process ended.

use std::time::Duration;

use super::handle::{disk_name, fingerprint};
use super::in_use::Writers;
use super::layout::{Storage, StorageLayout};
use super::vm_configs::lock;
use super::{Disk, Handle, Refusal, Region, Result, VolumeError};
use crate::api::{Task, TaskState};

const FLAG_SIZE: u64 = 1 << 20;
/// How long one call waits for a copy. The caller asks again.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CopyProgress {
    Running,
    Done(Disk),
}

impl CopyProgress {
    /// Returns the finished copy of `source`, or a `Busy` error that makes the caller retry.
    pub fn finished(self, source: &Disk) -> Result<Disk> {
        match self {
            Self::Done(disk) => Ok(disk),
            Self::Running => Err(VolumeError::busy(format!("{} is being copied", source.handle))),
        }
    }
}

/// A copy that this process has begun.
#[derive(Clone)]
pub(super) struct Copying {
    source: Handle,
    target: Handle,
    /// `None` until Proxmox has answered.
    task: Option<Task>,
    has_ended: bool,
    writers: Writers,
}

impl Copying {
    pub fn bars_writers_from(&self, handle: &Handle) -> bool {
        self.writers == Writers::Barred && !self.has_ended && self.source.may_be(handle, false)
    }
}

fn flag_of(storage: &Storage, target: &Handle) -> Option<Handle> {
    let stem = format!("unfinished-{}", fingerprint(&target.volume_id()));
    Some(Handle { disk: disk_name(target.owner()?, &stem, storage.format(false)), ..target.clone() })
}

impl Region {
    pub(super) async fn copy_within(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        source: &Disk,
        target: &Handle,
        writers: Writers,
    ) -> Result<CopyProgress> {
        let begun = lock(&self.memory.copies).iter().find(|copy| copy.target == *target).cloned();
        // If an attach has already seen the copy task end, its VM may now have the source. That cannot have torn the
        // copy.
        let writers =
            if begun.as_ref().is_some_and(|copy| copy.has_ended) { Writers::Allowed } else { writers };
        let task = match begun.and_then(|copy| copy.task) {
            Some(task) => task,
            None => match self.begin(layout, storage, source, target, writers).await? {
                Ok(task) => task,
                Err(progress) => return Ok(progress),
            },
        };
        let outcome = match self.api.follow(&task, PATIENCE).await {
            Ok(TaskState::Running) => return Ok(CopyProgress::Running),
            Ok(TaskState::Succeeded) => match self.check_writers(&source.handle, writers).await {
                Ok(()) => self.accept(layout, storage, source, target).await,
                Err(error) if error.may_pass() => return Err(error),
                Err(error) => Err(self.discard(layout, storage, target, error).await),
            },
            Ok(TaskState::Failed(cause)) => {
                let attempt = format!("the copy of {} failed, and it is untouched", source.handle);
                Err(self.discard(layout, storage, target, VolumeError::from(cause).during(attempt)).await)
            }
            Err(error) if !error.detail.contains("no such task") => return Err(error.into()),
            Err(error) => Err(error.into()),
        };
        self.forget_copy(target);
        outcome.map(CopyProgress::Done)
    }

    /// Starts the copy and returns its task. If no task was started, the inner `Err` says how far the copy is.
    async fn begin(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        source: &Disk,
        target: &Handle,
        writers: Writers,
    ) -> Result<std::result::Result<Task, CopyProgress>> {
        let (copy, flag) = self.with_flag(layout, storage, target).await?;
        match (&copy, &flag) {
            (Some(copy), None) => return Ok(Err(CopyProgress::Done(copy.clone()))),
            (_, Some(_)) if self.has_unknown_copies(source.host()).await? => {
                return Ok(Err(CopyProgress::Running));
            }
            _ => {}
        }
        if self.with_flag(layout, storage, &source.handle).await?.1.is_some() {
            return Err(VolumeError::busy(format!(
                "{} is itself a copy that is not finished",
                source.handle
            )));
        }
        // ZFS copies through a snapshot with a fixed name, so one source has one copy at a time.
        self.settle_copies(&source.handle).await?;
        {
            let mut copies = lock(&self.memory.copies);
            if copies.iter().any(|copy| copy.source == source.handle && !copy.has_ended) {
                return Ok(Err(CopyProgress::Running));
            }
            copies.push(Copying {
                source: source.handle.clone(),
                target: target.clone(),
                task: None,
                has_ended: false,
                writers,
            });
        }
        let started = match self.check_writers(&source.handle, writers).await {
            Ok(()) => self.start(storage, source, target, copy, flag).await,
            Err(error) if error.may_pass() => Err(error),
            Err(error) => Err(self.discard(layout, storage, target, error).await),
        };
        match &started {
            Ok(task) => self.edit_copy(target, |copy| copy.task = Some(task.clone())),
            Err(_) => self.forget_copy(target),
        }
        started.map(Ok)
    }

    async fn start(
        &self,
        storage: &Storage,
        source: &Disk,
        target: &Handle,
        rest: Option<Disk>,
        flag: Option<Disk>,
    ) -> Result<Task> {
        if let Some(rest) = rest {
            self.free(&rest).await.map_err(|error| error.refused_as(Refusal::Unavailable))?;
        }
        if flag.is_none() {
            let flag = flag_of(storage, target).ok_or_else(|| {
                VolumeError::invalid(format!("{target} has no owner"), "name the disk vm-<VMID>-…")
            })?;
            self.allocate(storage, &flag, FLAG_SIZE).await?;
        }
        let to_host = target.host.as_deref().unwrap_or_default();
        let task =
            self.api.copy_disk(source.host(), &storage.id, &source.handle.disk, to_host, &target.disk).await;
        let task = task.map_err(|error| VolumeError::from(error).refused_as(Refusal::Unavailable))?;
        task.ok_or_else(|| VolumeError::busy("Proxmox named no task for the copy"))
    }

    async fn accept(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        source: &Disk,
        target: &Handle,
    ) -> Result<Disk> {
        let (copy, flag) = self.with_flag(layout, storage, target).await?;
        let copy = copy.filter(|copy| copy.size >= source.size).ok_or_else(|| {
            VolumeError::busy(format!(
                "the copy of {} succeeded, but {target} is missing or smaller",
                source.handle
            ))
        })?;
        if let Some(flag) = flag {
            self.free(&flag).await.map_err(|error| error.refused_as(Refusal::Unavailable))?;
        }
        Ok(copy)
    }

    /// Removes what there is of a copy that has failed with `error`.
    async fn discard(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        target: &Handle,
        error: VolumeError,
    ) -> VolumeError {
        let cleaning = async {
            let (copy, flag) = self.with_flag(layout, storage, target).await?;
            // Delete the flag disk last, so that a partial copy is never seen without it.
            for disk in copy.iter().chain(&flag) {
                self.free(disk).await?;
            }
            Ok::<_, VolumeError>(())
        };
        match cleaning.await {
            Ok(()) if error.refusal == Refusal::Unavailable => error.refused_as(Refusal::Failed),
            Ok(()) => error,
            Err(_) => error.refused_as(Refusal::Unavailable),
        }
    }

    /// Finds a disk on one host, and the flag disk that marks it as an unfinished copy. Either is `None` only if it is
    /// proved not to exist.
    pub(super) async fn with_flag(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        handle: &Handle,
    ) -> Result<(Option<Disk>, Option<Disk>)> {
        let flag = flag_of(storage, handle);
        let wanted: Vec<_> = [handle].into_iter().chain(&flag).collect();
        let disks = self.disks_called(layout, storage, handle.host.as_deref(), &wanted).await?;
        let find = |wanted: &Handle| disks.iter().find(|disk| disk.handle.disk == wanted.disk).cloned();
        Ok((find(handle), flag.as_ref().and_then(find)))
    }

    /// Whether a copy runs that this process did not begin, such as one from before a restart.
    pub(super) async fn has_unknown_copies(&self, host: &str) -> Result<bool> {
        let running = self.api.running_tasks(host).await?;
        let known = lock(&self.memory.copies);
        Ok(running
            .iter()
            .filter(|task| task.is_disk_copy())
            .any(|task| known.iter().all(|copy| copy.task.as_ref() != Some(task))))
    }

    /// Notes which copies from or to a disk have ended. Returns whether one still runs.
    pub(super) async fn settle_copies(&self, handle: &Handle) -> Result<bool> {
        let involves =
            |copy: &&Copying| [&copy.source, &copy.target].iter().any(|end| end.may_be(handle, false));
        let open: Vec<_> = lock(&self.memory.copies)
            .iter()
            .filter(involves)
            .filter(|copy| !copy.has_ended)
            .cloned()
            .collect();
        let mut is_running = false;
        for copy in open {
            match &copy.task {
                Some(task) if self.api.follow(task, Duration::ZERO).await? != TaskState::Running => {
                    self.edit_copy(&copy.target, |copy| copy.has_ended = true);
                }
                _ => is_running = true,
            }
        }
        Ok(is_running)
    }

    fn edit_copy(&self, target: &Handle, edit: impl Fn(&mut Copying)) {
        lock(&self.memory.copies).iter_mut().filter(|copy| copy.target == *target).for_each(edit);
    }

    pub(super) fn forget_copy(&self, target: &Handle) {
        lock(&self.memory.copies).retain(|copy| !copy.target.may_be(target, false));
    }
}
