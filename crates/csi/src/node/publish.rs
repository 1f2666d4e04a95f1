//! `NodePublishVolume` and `NodeUnpublishVolume`.

use std::path::Path;

use tonic::{Result, Status};

use super::direct;
use super::first_use::FirstUse;
use super::host::PathEntry;
use super::machine::{Machine, cannot};
use super::options::MountOptions;
use super::request;
use super::slot::{self, ExpectedDisk};
use super::survey::{GuestDisk, MountEntry, NodeDevices};
use crate::capability::Capability;
use crate::proto::{NodePublishVolumeRequest, NodeUnpublishVolumeRequest};

pub fn publish(machine: &Machine, request: &NodePublishVolumeRequest) -> Result<()> {
    if !machine.rules.stages {
        return direct::publish(machine, request);
    }
    let target = machine.path("target_path", &request.target_path)?;
    let capability = Capability::read(request.volume_capability.as_ref(), machine.rules.multi_attach)?;
    let staging = machine.path("staging_target_path", &request.staging_target_path)?;
    let expected = ExpectedDisk::new(machine, &request.volume_id, &request.publish_context)?;
    request::refuse_raw_encryption(machine.rules.luks, &capability, &request.secrets)?;

    let locate =
        || machine.locator.locate(&request.volume_id, &request.publish_context).map_err(crate::status::of);
    let raw = capability.is_block().then(|| machine.find(&locate()?)).transpose()?;
    let survey = machine.survey()?;
    let staged = survey.mount_at(&staging);
    let (disk, source) = match &raw {
        Some((disk, _pin)) => (disk, disk.path()),
        None => (staged_disk(&survey, staged, &staging)?, staging.clone()),
    };
    expected.check(disk)?;
    if raw.is_some() {
        expected.check_unused(&survey, disk, true)?;
    }
    let is_read_only =
        request.readonly || capability.is_read_only || staged.is_some_and(MountEntry::is_read_only);

    if let Some(mount) = survey.mount_at(&target) {
        let mounted = survey.disk_of(mount);
        if mounted.is_none_or(|mounted| mounted.device != disk.device) || mount.is_raw() != raw.is_some() {
            return Err(slot::occupied(&target, mounted));
        }
        if mount.is_read_only() && !is_read_only {
            return Err(Status::already_exists(format!(
                "the volume is published at {target:?} already, read-only"
            )));
        }
    } else {
        if raw.is_some() {
            expected.check_confirmed(machine, disk)?;
            check_raw_is_writable(is_read_only, disk)?;
            FirstUse::of(machine, expected.serial(), &request.publish_context)?
                .map(|first| first.end(machine))
                .transpose()?;
        }
        check_exclusive(&capability, &survey, disk, &[&staging, &target])?;
        create_target(machine, &target, raw.is_some())?;
        machine
            .host
            .bind(&source, &target)
            .map_err(cannot(format_args!("mount {source:?} at {target:?}")))?;
    }
    if is_read_only { make_read_only(machine, &target) } else { Ok(()) }
}

/// A read-only mount of a device's node does not keep anyone from writing to the device.
pub fn check_raw_is_writable(is_read_only: bool, disk: &GuestDisk) -> Result<()> {
    if is_read_only && !disk.is_read_only {
        return Err(Status::failed_precondition(
            "a raw block volume cannot be made read-only; remove readOnly from the pod's volume and from the \
             PersistentVolume, or use volumeMode Filesystem",
        ));
    }
    Ok(())
}

pub fn check_exclusive(
    capability: &Capability,
    survey: &NodeDevices,
    disk: &GuestDisk,
    own: &[&Path],
) -> Result<()> {
    match survey.other_mounts(disk, own).next().filter(|_| capability.is_exclusive) {
        Some(other) => Err(Status::failed_precondition(format!(
            "the volume is ReadWriteOncePod, and is in use at {:?}",
            other.point
        ))),
        None => Ok(()),
    }
}

fn staged_disk<'a>(
    survey: &'a NodeDevices,
    staged: Option<&MountEntry>,
    path: &Path,
) -> Result<&'a GuestDisk> {
    let refusal = |what| {
        Status::failed_precondition(format!("{what} at {path:?}; delete the volume's pods on this Node"))
    };
    let staged = staged.ok_or_else(|| refusal("the volume is not staged"))?;
    survey.disk_of(staged).ok_or_else(|| refusal("the disk is gone that was staged"))
}

pub fn create_target(machine: &Machine, target: &Path, is_raw: bool) -> Result<()> {
    let created = match (machine.entry(target)?, is_raw) {
        (PathEntry::Directory, false) | (PathEntry::File { .. }, true) => Ok(()),
        (PathEntry::Absent, false) => machine.host.create_directory(target),
        (PathEntry::Absent, true) => machine.host.create_file(target),
        _ => {
            let kind = if is_raw { "file" } else { "directory" };
            return Err(Status::failed_precondition(format!(
                "{target:?} exists, and is no plain {kind}; remove it"
            )));
        }
    };
    created.map_err(cannot(format_args!("create {target:?}")))
}

/// Makes the mount read-only. This also runs for a repeated call, because the flag does not propagate between mount
/// namespaces, so a restarted plugin sees the mount as writable.
pub fn make_read_only(machine: &Machine, target: &Path) -> Result<()> {
    let survey = machine.survey()?;
    let flags = survey.mount_at(target).map_or("", |mount| &mount.flags);
    let options = MountOptions::new(flags.split(',').chain(["ro"]));
    machine.host.restrict(target, &options).map_err(cannot(format_args!("make {target:?} read-only")))
}

pub fn unpublish(machine: &Machine, request: &NodeUnpublishVolumeRequest) -> Result<()> {
    let target = machine.path("target_path", &request.target_path)?;
    machine.unmount_all(&machine.survey()?, &target)?;
    if !machine.rules.stages {
        direct::release(machine, &request.volume_id)?;
    }
    match machine.entry(&target)? {
        PathEntry::Absent => Ok(()),
        PathEntry::Directory | PathEntry::File { is_empty: true } => {
            machine.host.remove(&target).map_err(cannot(format_args!("remove {target:?}")))
        }
        _ => Err(Status::failed_precondition(format!(
            "{target:?} is not what the plugin made, and is left as it is"
        ))),
    }
}
