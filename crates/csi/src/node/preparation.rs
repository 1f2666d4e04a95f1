//! Gets a disk that is known to be the right one ready for use: it is opened, formatted or checked, and mounted.

use std::ops::Range;
use std::path::{Path, PathBuf};

use kubemoor_provider::volumes::{FormatOptions, VolumeContext};
use secrecy::SecretString;
use tonic::{Result, Status};

use super::content::{self, DiskContent, PrepareStep};
use super::filesystem::mkfs;
use super::first_use::FirstUse;
use super::host::HostProgram;
use super::machine::{Machine, SHORT};
use super::options::MountOptions;
use super::request::{self, PASSPHRASE};
use super::slot;
use super::survey::{GuestDisk, Mapping, MountEntry, NodeDevices};
use crate::capability::{Filesystem, MountFlags};
use crate::status;

pub struct Preparation<'a> {
    machine: &'a Machine,
    pub disk: GuestDisk,
    pub passphrase: Option<SecretString>,
    lacks_passphrase: bool,
    is_read_only: bool,
    /// A copy may still be filling, and so read as blank.
    is_copy: bool,
    first_use: Option<FirstUse>,
}

/// A filesystem to be mounted.
pub struct WantedMount<'a> {
    pub path: &'a Path,
    pub filesystem: Filesystem,
    pub options: MountOptions,
    pub format: FormatOptions,
}

/// A LUKS mapping that has just been opened.
struct Opened {
    mapping: Mapping,
    /// Whether the disk has just been encrypted, too.
    is_new: bool,
}

impl<'a> Preparation<'a> {
    pub fn new(
        machine: &'a Machine,
        disk: GuestDisk,
        serial: &str,
        publish_context: &VolumeContext,
        secrets: &VolumeContext,
        is_read_only: bool,
    ) -> Result<Self> {
        Ok(Self {
            machine,
            passphrase: request::passphrase(machine.rules.luks, secrets)?,
            lacks_passphrase: request::lacks_passphrase(secrets),
            is_read_only: is_read_only || disk.is_read_only,
            is_copy: false,
            first_use: FirstUse::of(machine, serial, publish_context)?,
            disk,
        })
    }

    pub fn want<'p>(
        &mut self,
        path: &'p Path,
        filesystem: Filesystem,
        flags: &MountFlags,
        volume_context: &VolumeContext,
    ) -> Result<WantedMount<'p>> {
        let format = self.machine.locator.format_options(volume_context).map_err(status::of)?;
        let added = [
            format.skips_access_times.then_some("noatime"),
            // A clone has its source's filesystem UUID, and XFS refuses to mount the same UUID twice.
            (filesystem == Filesystem::Xfs).then_some("nouuid"),
            self.is_read_only.then_some("ro"),
        ];
        let options = MountOptions::new(flags.iter().chain(added.into_iter().flatten()));
        (self.is_read_only, self.is_copy) = (options.is_read_only(), format.is_copy);
        Ok(WantedMount { path, filesystem, options, format })
    }

    /// Checks that a mount which is there already is of this disk, and is encrypted if that is asked for.
    pub fn accept_device(&self, survey: &NodeDevices, mount: &MountEntry) -> Result<()> {
        let mounted = survey.disk_of(mount);
        if mounted.is_none_or(|disk| disk.device != self.disk.device) {
            return Err(slot::occupied(&mount.point, mounted));
        }
        match (&self.passphrase, survey.mapping_at(mount)) {
            (Some(_), None) => DiskContent::Known(mount.kind.clone()).step_for_luks().map(drop),
            _ => Ok(()),
        }
    }

    pub fn mount(&self, survey: &NodeDevices, wanted: &WantedMount<'_>) -> Result<()> {
        // Nothing may check or format a filesystem that is mounted.
        if let Some(device) = self.device_in_use(survey)? {
            return self.mount_device(&device, wanted);
        }
        let Some(passphrase) = &self.passphrase else {
            let whole = 0..self.disk.size;
            let step = self.content(&self.disk.path(), whole.clone())?.step_for(wanted.filesystem)?;
            self.check(step)?;
            self.prepare(step, &self.disk.path(), wanted).inspect_err(|_| self.undo(step, whole))?;
            return self.mount_device(&self.disk.path(), wanted);
        };
        let Opened { mapping, is_new } = self.open(passphrase)?;
        let mut half_formatted = None;
        let mut inside = || {
            let payload = self.machine.payload(&self.disk, &mapping)?;
            let content =
                if is_new { DiskContent::Blank } else { self.content(&mapping.path(), payload.clone())? };
            let step = content.step_for(wanted.filesystem)?;
            self.check(step)?;
            self.prepare(step, &mapping.path(), wanted)
                .inspect_err(|_| half_formatted = Some((step, payload)))?;
            self.mount_device(&mapping.path(), wanted)
        };
        inside().inspect_err(|_| match (self.machine.close(&mapping), half_formatted) {
            (Err(status), _) => tracing::warn!(mapping = mapping.name, "cannot close: {}", status.message()),
            (Ok(()), Some((step, payload))) => self.undo(step, payload),
            (Ok(()), None) => {}
        })
    }

    /// The device to give a pod as a raw block volume: the disk, or its LUKS mapping.
    pub fn raw_device(&self, survey: &NodeDevices) -> Result<PathBuf> {
        let device = match (self.device_in_use(survey)?, &self.passphrase) {
            (Some(device), _) => device,
            (None, Some(passphrase)) => self.open(passphrase)?.mapping.path(),
            (None, None) => self.disk.path(),
        };
        self.end_first_use().map(|()| device)
    }

    /// The disk or its mapping, if that is mounted already. A mapping that nothing uses is closed: an attempt that was
    /// cut short may have left it, and it may even lie on a disk that has been detached since.
    fn device_in_use(&self, survey: &NodeDevices) -> Result<Option<PathBuf>> {
        let named =
            self.disk.serial.as_ref().and_then(|serial| self.machine.mapping_named_after(survey, serial));
        if let Some(mapping) = self.machine.mapping_of(survey, &self.disk).or(named) {
            let is_current = mapping.disk.as_ref() == Some(&self.disk.name);
            if is_current && self.passphrase.is_some() && survey.is_mounted(mapping) {
                return Ok(Some(mapping.path()));
            }
            return self.machine.try_close(mapping).map(|()| None);
        }
        let Some(mount) = survey.other_mounts(&self.disk, &[]).next() else { return Ok(None) };
        self.accept_device(survey, mount).map(|()| Some(self.disk.path()))
    }

    fn open(&self, passphrase: &SecretString) -> Result<Opened> {
        let whole = 0..self.disk.size;
        let step = self.content(&self.disk.path(), whole.clone())?.step_for_luks()?;
        self.check(step)?;
        if step == PrepareStep::Format {
            self.machine.encrypt(&self.disk, passphrase).inspect_err(|_| self.undo(step, whole))?;
        }
        Ok(Opened {
            mapping: self.machine.open(&self.disk, passphrase)?,
            is_new: step == PrepareStep::Format,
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
        match content::signature(&self.machine.run(&blkid)?).map_err(unsure)? {
            // Noise can pass for the Atari table, which has no magic number.
            Some(DiskContent::Partitions(table)) if table == "atari" && self.first_use.is_some() => {}
            Some(content) => return Ok(content),
            None => {}
        }
        let may_be_recycled = self.first_use.is_some() || self.machine.settings.format_recycled_disks;
        // A disk that was never used is blank whatever it holds, inside LUKS too. It is still read, as one that cannot
        // be read would hide its signatures.
        let needs_no_zeros =
            self.first_use.is_some() && (area.start > 0 || !self.machine.rules.clears_new_disks);
        let witnesses = content::witnesses(area, may_be_recycled && !needs_no_zeros);
        let is_zero =
            self.machine.host.is_zero(&self.disk, &witnesses).map_err(|error| unsure(error.to_string()))?;
        Ok(if is_zero || needs_no_zeros { DiskContent::Blank } else { DiskContent::Unknown })
    }

    fn check(&self, step: PrepareStep) -> Result<()> {
        if step == PrepareStep::Format && self.is_read_only {
            return Err(Status::failed_precondition(
                "the disk is blank and read-only; use it writable once first",
            ));
        }
        if step == PrepareStep::Format && self.is_copy {
            return Err(Status::failed_precondition(
                "the disk is a clone or a restore, and is left as it is although it seems blank; check that its source \
                 had a filesystem, or use a new volume",
            ));
        }
        if step == PrepareStep::Format && self.lacks_passphrase {
            return Err(Status::invalid_argument(format!(
                "the volume's Secret lacks the key {PASSPHRASE} or its value, so the disk would be formatted unencrypted; add the passphrase"
            )));
        }
        Ok(())
    }

    fn prepare(&self, step: PrepareStep, device: &Path, wanted: &WantedMount<'_>) -> Result<()> {
        match step {
            PrepareStep::Format => {
                tracing::info!(device = %device.display(), filesystem = wanted.filesystem.name(), "formatting");
                self.machine.execute(&mkfs(wanted.filesystem, &wanted.format, device)).map(drop)
            }
            PrepareStep::Use if wanted.filesystem.is_ext() && !self.is_read_only => {
                self.machine.check_ext(device)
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

    fn end_first_use(&self) -> Result<()> {
        self.first_use.as_ref().map_or(Ok(()), |first_use| first_use.end(self.machine))
    }

    fn mount_device(&self, device: &Path, wanted: &WantedMount<'_>) -> Result<()> {
        self.end_first_use()?;
        let kind = wanted.filesystem.name();
        self.machine.host.mount(device, wanted.path, kind, &wanted.options).map_err(|error| {
            Status::internal(format!(
                "cannot mount {} as {kind}: {error}; check mountOptions, and the Node's dmesg for the kernel's reason",
                device.display()
            ))
        })
    }
}
