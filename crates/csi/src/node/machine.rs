//! Helpers that the node calls share: finding a disk, running programs, and turning host failures into gRPC errors.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kubemoor_provider::volumes::{DeviceLocator, DiskLocation, NodeRules};
use tonic::{Code, Result, Status};

use super::host::{Host, HostProgram, PathEntry, Pin, ProgramOutput};
use super::survey::{GuestDisk, NodeDevices};
use super::{NodePluginSettings, request};
use crate::busy::{BusyVolumes, Guard};

/// The timeout for a program that reads or writes a few blocks.
pub const SHORT: Duration = Duration::from_secs(60);
/// The timeout for a program whose work grows with the disk. It may outlive its gRPC call, and retries of that call get
/// `ABORTED` in the meantime.
pub const LONG: Duration = Duration::from_secs(3600);
/// How long the kernel gets to notice a change.
const SETTLE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

pub struct Machine {
    pub host: Box<dyn Host>,
    pub locator: Arc<dyn DeviceLocator>,
    pub rules: NodeRules,
    pub settings: NodePluginSettings,
    /// Locks by disk location, because stale publish contexts can point two volumes at the same disk.
    slots: BusyVolumes,
    /// Deriving a LUKS key takes up to 1 GiB, so only one is derived at a time.
    pub key_derivation: Mutex<()>,
}

/// Words a failure of the host as `cannot <action>: <cause>`.
pub fn cannot(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Status {
    move |error| Status::internal(format!("cannot {action}: {error}"))
}

/// Repeats `attempt` while it fails with the code `passing`, for up to [`SETTLE`].
pub fn settle<T>(passing: Code, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(status) if status.code() == passing && start.elapsed() < SETTLE => std::thread::sleep(POLL),
            outcome => return outcome,
        }
    }
}

impl Machine {
    pub fn new(host: Box<dyn Host>, locator: Arc<dyn DeviceLocator>, settings: NodePluginSettings) -> Self {
        Self {
            host,
            rules: locator.rules(),
            locator,
            settings,
            slots: BusyVolumes::default(),
            key_derivation: Mutex::default(),
        }
    }

    pub fn survey(&self) -> Result<NodeDevices> {
        let mut survey = self.host.survey().map_err(cannot("list the disks and mounts"))?;
        for disk in &mut survey.disks {
            disk.serial = self.locator.serial_of(disk.marks());
        }
        Ok(survey)
    }

    pub fn path(&self, field: &str, text: &str) -> Result<PathBuf> {
        self.host.resolve(request::path(field, text)?).map_err(cannot(format_args!("look at {text:?}")))
    }

    pub fn entry(&self, path: &Path) -> Result<PathEntry> {
        self.host.entry(path).map_err(cannot(format_args!("look at {path:?}")))
    }

    pub fn claim_slot(&self, location: &DiskLocation) -> Result<Guard> {
        self.slots.claim(&format!("the disk with {location}"))
    }

    /// Finds the disk at `location` and rescans it, because the kernel may remember an earlier disk in that slot.
    ///
    /// Programs are given the disk by name, such as `/dev/sdb`. The returned [`Pin`] keeps the kernel from giving that
    /// name to another disk after this one has been checked.
    pub fn find(&self, location: &DiskLocation) -> Result<(GuestDisk, Pin)> {
        let mut misses = 0;
        settle(Code::NotFound, || {
            let disk = self.occupant(location).inspect_err(|_| {
                misses += 1;
                if misses == 10
                    && let Err(error) = self.host.scan()
                {
                    tracing::warn!("cannot scan for disks: {error}");
                }
            })?;
            let disk = self.refreshed(&disk)?;
            if self.entry(&disk.path())? != PathEntry::Block(disk.device) {
                let advice = "mount the Node's /dev into the plugin's container";
                return Err(Status::not_found(format!("the disk has no node /dev/{}; {advice}", disk.name)));
            }
            let gone = |how: &str| Status::not_found(format!("/dev/{} {how}", disk.name));
            let pin = self.host.pin(&disk).map_err(|error| gone(&format!("cannot be opened: {error}")))?;
            if self.occupant(location)? != disk || disk.size == 0 {
                return Err(gone("has left its slot, or gives no answer"));
            }
            Ok((disk, pin))
        })
    }

    fn occupant(&self, location: &DiskLocation) -> Result<GuestDisk> {
        let survey = self.survey()?;
        let found: Vec<_> = survey.disks.iter().filter(|disk| location.matches(disk.marks())).collect();
        match found[..] {
            [disk] => Ok(disk.clone()),
            [] => {
                let advice = self.locator.missing_disk_advice();
                Err(Status::not_found(format!("this Node has no disk with {location}; {advice}")))
            }
            [first, second, ..] => Err(Status::failed_precondition(format!(
                "/dev/{} and /dev/{} both have {location}; remove it from the disk that is no volume",
                first.name, second.name
            ))),
        }
    }

    pub fn refreshed(&self, disk: &GuestDisk) -> Result<GuestDisk> {
        let refreshed = self.host.refresh(disk);
        let survey = self.survey()?;
        let found = survey.disk_named(&disk.name);
        let found =
            found.ok_or_else(|| Status::not_found(format!("/dev/{} has been detached", disk.name)))?;
        refreshed.map_err(cannot(format_args!("rescan /dev/{}, which takes a writable /sys", disk.name)))?;
        Ok(found.clone())
    }

    pub fn run(&self, program: &HostProgram<'_>) -> Result<ProgramOutput> {
        self.host.run(program).map_err(cannot(format_args!("run {}", program.name)))
    }

    /// Runs a program that must succeed.
    pub fn execute(&self, program: &HostProgram<'_>) -> Result<ProgramOutput> {
        let output = self.run(program)?;
        if output.code != 0 {
            return Err(Status::internal(format!("{} gave {}", program.name, output.complaint())));
        }
        Ok(output)
    }

    /// Removes every mount at `path`. There can be several, because the Go drivers stack a new mount for each repeated
    /// publish of a raw block volume.
    pub fn unmount_all(&self, survey: &NodeDevices, path: &Path) -> Result<()> {
        for _ in survey.mounts.iter().filter(|mount| mount.point == path) {
            match self.host.unmount(path) {
                // Mount propagation can make one unmount remove several entries.
                Err(_) if self.survey()?.mount_at(path).is_none() => break,
                outcome => outcome.map_err(cannot(format_args!("unmount {path:?}")))?,
            }
        }
        Ok(())
    }
}
