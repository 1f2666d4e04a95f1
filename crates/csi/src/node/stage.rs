//! `NodeStageVolume`.

use std::ops::Range;
use std::path::{Path, PathBuf};

use kubemoor_core::parse_bool;
use kubemoor_provider::volumes::FormatOptions;
use kubemoor_provider::volumes::publish_context::RESIZE_REQUIRED;
use secrecy::SecretString;
use tonic::{Result, Status};

use super::content::{self, DiskContent, PrepareStep};
use super::filesystem::mkfs;
use super::first_use::FirstUse;
use super::host::{HostProgram, PathEntry};
use super::luks;
use super::machine::{Machine, SHORT};
use super::options::MountOptions;
use super::request::{self, PASSPHRASE};
use super::slot::{self, ExpectedDisk};
use super::survey::{MountEntry, NodeDevices, ScsiDisk};
use crate::capability::{Capability, Filesystem, VolumeAccess};
use crate::proto::NodeStageVolumeRequest;
use crate::status;

/// A filesystem to be mounted from a disk that is known to be the right one.
struct Staging<'a> {
    machine: &'a Machine,
    disk: ScsiDisk,
    path: PathBuf,
    filesystem: Filesystem,
    options: MountOptions,
    format: FormatOptions,
    passphrase: Option<SecretString>,
    has_secret: bool,
    first_use: Option<FirstUse>,
}

pub fn stage(machine: &Machine, request: &NodeStageVolumeRequest) -> Result<()> {
    let path = machine.path("staging_target_path", &request.staging_target_path)?;
    let capability = Capability::read(request.volume_capability.as_ref())?;
    let expected = ExpectedDisk::new(machine, &request.volume_id, &request.publish_context)?;
    let location =
        machine.locator.locate(&request.volume_id, &request.publish_context).map_err(status::of)?;
    request::refuse_raw_encryption(&capability, &request.secrets)?;
    let passphrase = request::passphrase(&request.secrets)?;
    if machine.survey()?.mount_at(&path).is_none() && machine.entry(&path)? != PathEntry::Directory {
        return Err(Status::failed_precondition(format!(
            "the staging path {path:?} is no directory here; mount the kubelet's directory into the plugin's \
             container at the same path (the chart's kubeletDir)"
        )));
    }

    let _slot = machine.claim_slot(&location)?;
    let (disk, _pin) = machine.find(&location)?;
    expected.check(&disk)?;
    let survey = machine.survey()?;
    let VolumeAccess::Mount { filesystem, flags } = capability.access else {
        return expected.check_unused(&survey, &disk, true);
    };
    let format = machine.locator.format_options(&request.volume_context);
    let added = [
        format.skips_access_times.then_some("noatime"),
        // A clone has its source's filesystem UUID, and XFS refuses to mount the same UUID twice.
        (filesystem == Filesystem::Xfs).then_some("nouuid"),
        (capability.is_read_only || disk.is_read_only).then_some("ro"),
    ];
    let options = MountOptions::new(flags.iter().chain(added.into_iter().flatten()));
    let has_secret = !request.secrets.is_empty();
    let first_use = FirstUse::of(machine, expected.serial(), &request.publish_context)?;
    let staging =
        Staging { machine, disk, path, filesystem, options, format, passphrase, has_secret, first_use };

    match survey.mount_at(&staging.path) {
        Some(mount) => staging.accept(&survey, mount)?,
        None => {
            expected.check_unused(&survey, &staging.disk, false)?;
            expected.check_confirmed(machine, &staging.disk)?;
            staging.mount(&survey)?;
            tracing::info!(volume = request.volume_id, disk = staging.disk.name, "staged");
        }
    }
    let must_grow = request.publish_context.get(RESIZE_REQUIRED).and_then(|value| parse_bool(value));
    if must_grow == Some(true) && !staging.options.is_read_only() {
        machine.grow(&staging.disk, &staging.path, staging.passphrase.as_ref())?;
    }
    Ok(())
}

impl Staging<'_> {
    /// Whether what is mounted already is what was asked for.
    fn accept(&self, survey: &NodeDevices, mount: &MountEntry) -> Result<()> {
        let mounted = survey.disk_of(mount);
        if mounted.is_none_or(|disk| disk.device != self.disk.device) {
            return Err(slot::occupied(&self.path, mounted));
        }
        if self.passphrase.is_some() && survey.mapping(mount.device).is_none() {
            return DiskContent::Known(mount.kind.clone()).step_for_luks().map(drop);
        }
        if !self.filesystem.mounts(&mount.kind) || (self.options.is_read_only() && !mount.is_read_only()) {
            let message = format!("the volume is staged already, as {} with {}", mount.kind, mount.flags);
            return Err(Status::already_exists(message));
        }
        Ok(())
    }

    fn mount(&self, survey: &NodeDevices) -> Result<()> {
        // An attempt that was cut short may have left the disk open.
        if let Some(mapping) = luks::mapping_of(survey, &self.disk) {
            if self.passphrase.is_some() && survey.mounts.iter().any(|mount| mount.device == mapping.device) {
                return self.mount_device(&mapping.path());
            }
            self.machine.try_close(mapping)?;
        }
        let whole = 0..self.disk.size;
        let content = self.content(&self.disk.path(), whole.clone())?;
        match &self.passphrase {
            Some(passphrase) => self.mount_encrypted(content.step_for_luks()?, passphrase),
            None => {
                let step = content.step_for(self.filesystem)?;
                self.check(step)?;
                self.prepare(step, &self.disk.path()).inspect_err(|_| self.undo(step, whole))?;
                self.mount_device(&self.disk.path())
            }
        }
    }

    fn mount_encrypted(&self, outer: PrepareStep, passphrase: &SecretString) -> Result<()> {
        self.check(outer)?;
        if outer == PrepareStep::Format {
            self.machine
                .encrypt(&self.disk, passphrase)
                .inspect_err(|_| self.undo(outer, 0..self.disk.size))?;
        }
        let mapping = self.machine.open(&self.disk, passphrase)?;
        let mut half_formatted = None;
        let mut inside = || {
            let payload = self.machine.payload(&self.disk, &mapping)?;
            let content = match outer {
                PrepareStep::Format => DiskContent::Blank,
                PrepareStep::Use => self.content(&mapping.path(), payload.clone())?,
            };
            let step = content.step_for(self.filesystem)?;
            self.check(step)?;
            self.prepare(step, &mapping.path()).inspect_err(|_| half_formatted = Some((step, payload)))?;
            self.mount_device(&mapping.path())
        };
        inside().inspect_err(|_| match (self.machine.close(&mapping), half_formatted) {
            (Err(status), _) => tracing::warn!(mapping = mapping.name, "cannot close: {}", status.message()),
            (Ok(()), Some((step, payload))) => self.undo(step, payload),
            (Ok(()), None) => {}
        })
    }

    /// What `device` holds. `area` is the range of the disk that backs it.
    ///
    /// Under LUKS, blocks that were never written decrypt to noise, so the check for zeros reads the disk beneath.
    fn content(&self, device: &Path, area: Range<u64>) -> Result<DiskContent> {
        let unsure = |why| {
            Status::internal(format!(
                "cannot tell what {} holds, so it is left as it is: {why}",
                device.display()
            ))
        };
        let blkid = HostProgram::new("blkid", SHORT).args(["-p", "-o", "export"]).arg(device);
        if let Some(content) = content::signature(&self.machine.run(&blkid)?).map_err(unsure)? {
            return Ok(content);
        }
        // A disk that was never used is blank inside LUKS too. Zeros cannot show that, because LVM clears only the
        // start of the disk.
        if self.first_use.is_some() && area.start > 0 {
            return Ok(DiskContent::Blank);
        }
        let may_be_recycled = self.first_use.is_some() || self.machine.settings.format_recycled_disks;
        let witnesses = content::witnesses(area, may_be_recycled);
        let is_zero =
            self.machine.host.is_zero(&self.disk, &witnesses).map_err(|error| unsure(error.to_string()))?;
        Ok(if is_zero { DiskContent::Blank } else { DiskContent::Unknown })
    }

    fn check(&self, step: PrepareStep) -> Result<()> {
        if step == PrepareStep::Format && self.options.is_read_only() {
            return Err(Status::failed_precondition(
                "the disk is blank and read-only; use it writable once first",
            ));
        }
        if step == PrepareStep::Format && self.has_secret && self.passphrase.is_none() {
            return Err(Status::invalid_argument(format!(
                "the stage Secret lacks the key {PASSPHRASE}, so the disk would be formatted unencrypted; add that key"
            )));
        }
        Ok(())
    }

    fn prepare(&self, step: PrepareStep, device: &Path) -> Result<()> {
        match step {
            PrepareStep::Format => {
                tracing::info!(device = %device.display(), filesystem = self.filesystem.name(), "formatting");
                self.machine.execute(&mkfs(self.filesystem, self.format, device)).map(drop)
            }
            PrepareStep::Use if self.filesystem == Filesystem::Ext4 && !self.options.is_read_only() => {
                self.machine.check_ext4(device)
            }
            PrepareStep::Use => Ok(()),
        }
    }

    /// Makes an area blank again after formatting it failed, or the next attempt would find unknown data.
    fn undo(&self, step: PrepareStep, area: Range<u64>) {
        if step == PrepareStep::Format
            && let Err(error) = self.machine.host.zero(&self.disk, &content::witnesses(area, false))
        {
            tracing::warn!(disk = self.disk.name, "cannot clear what a failed format left: {error}");
        }
    }

    fn mount_device(&self, device: &Path) -> Result<()> {
        self.first_use.as_ref().map_or(Ok(()), |first_use| first_use.end(self.machine))?;
        let kind = self.filesystem.name();
        self.machine.host.mount(device, &self.path, kind, &self.options).map_err(|error| {
            Status::internal(format!(
                "cannot mount {} as {kind}: {error}; check mountOptions, and the Node's dmesg for the kernel's reason",
                device.display()
            ))
        })
    }
}
