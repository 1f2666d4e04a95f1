//! `NodeGetVolumeStats` and `NodeExpandVolume`, which are given a path at which the volume is in use.

use std::collections::BTreeMap;
use std::path::Path;

use secrecy::SecretString;
use tonic::{Code, Result, Status};

use super::host::PathEntry;
use super::machine::{Machine, settle};
use super::request;
use super::slot::{ExpectedDisk, SlotMatch};
use super::survey::{GuestDisk, MountEntry, NodeDevices};
use crate::proto::volume_usage::Unit;
use crate::proto::{
    NodeExpandVolumeRequest, NodeGetVolumeStatsRequest, NodeGetVolumeStatsResponse, VolumeCondition,
    VolumeUsage,
};

const DETACHED: &str = "the disk has been detached from the VM while in use; delete its pods";

struct InUse {
    survey: NodeDevices,
    /// `None` for a raw block volume.
    filesystem: Option<MountEntry>,
    /// `None` if the disk has been detached from the VM.
    disk: Option<GuestDisk>,
}

fn locate(machine: &Machine, volume_id: &str, path: &str) -> Result<InUse> {
    request::require("volume_path", path)?;
    let absent = || Status::not_found(format!("the volume {volume_id:?} is not at {path:?}"));
    let expected = ExpectedDisk::new(machine, volume_id, &BTreeMap::new()).map_err(|_| absent())?;
    request::path("volume_path", path).map_err(|_| absent())?;
    let (path, survey) = (machine.path("volume_path", path)?, machine.survey()?);
    let (filesystem, disk) = match survey.mount_at(&path) {
        Some(mount) => ((!mount.is_raw()).then(|| mount.clone()), survey.disk_of(mount).cloned()),
        None => match machine.entry(&path)? {
            PathEntry::Block(device) => (None, survey.disk(device).cloned()),
            _ => return Err(absent()),
        },
    };
    if disk.as_ref().is_some_and(|disk| expected.judge(disk) == SlotMatch::Other) {
        return Err(absent());
    }
    Ok(InUse { survey, filesystem, disk })
}

pub fn statistics(
    machine: &Machine,
    request: &NodeGetVolumeStatsRequest,
) -> Result<NodeGetVolumeStatsResponse> {
    let InUse { survey, filesystem, disk } = locate(machine, &request.volume_id, &request.volume_path)?;
    let mut usage = vec![amounts(Unit::Bytes, [disk.as_ref().map_or(0, |disk| disk.size), 0, 0])];
    let mut fault = disk_fault(disk.as_ref());
    if let Some(mount) = &filesystem {
        // An XFS filesystem that has shut down still reports its usage, so also stat the mount point to detect that.
        let read = machine.host.usage(&mount.point).and_then(|found| {
            usage = vec![amounts(Unit::Bytes, found.bytes), amounts(Unit::Inodes, found.inodes)];
            machine.host.entry(&mount.point)
        });
        let mapping = survey.mapping(mount.device).map(|mapping| &mapping.kernel_name);
        let errors =
            mapping.or(disk.as_ref().map(|disk| &disk.name)).map_or(0, |name| machine.host.ext4_errors(name));
        fault = fault.or_else(|| filesystem_fault(mount, read.err(), errors));
    }
    let condition =
        VolumeCondition { abnormal: fault.is_some(), message: fault.unwrap_or_else(|| "healthy".to_owned()) };
    Ok(NodeGetVolumeStatsResponse { usage, volume_condition: Some(condition) })
}

fn signed(amount: u64) -> i64 {
    amount.try_into().unwrap_or(i64::MAX)
}

fn amounts(unit: Unit, amounts: [u64; 3]) -> VolumeUsage {
    let [total, used, available] = amounts.map(signed);
    VolumeUsage { total, used, available, unit: unit.into() }
}

fn disk_fault(disk: Option<&GuestDisk>) -> Option<String> {
    let Some(GuestDisk { name, state, .. }) = disk else { return Some(DETACHED.to_owned()) };
    (state != "running").then(|| format!("/dev/{name} is {state}; check its storage in the cloud"))
}

fn filesystem_fault(
    mount: &MountEntry,
    read_error: Option<std::io::Error>,
    recorded_errors: u64,
) -> Option<String> {
    let fault = match read_error {
        Some(error) => format!("cannot be read ({error})"),
        None if mount.is_filesystem_read_only && !mount.is_read_only() => "has turned read-only".to_owned(),
        None if recorded_errors > 0 => format!("has recorded errors ({recorded_errors})"),
        None => return None,
    };
    Some(format!(
        "the filesystem {fault}; see the Node's dmesg, then delete the pods so that it is mounted afresh"
    ))
}

/// Returns the disk's size.
pub fn expand(machine: &Machine, request: &NodeExpandVolumeRequest) -> Result<i64> {
    let passphrase = request::passphrase(machine.rules.luks, &request.secrets)?;
    let found = locate(machine, &request.volume_id, &request.volume_path)?;
    let disk = found.disk.ok_or_else(|| Status::not_found(DETACHED))?;
    let required = request.capacity_range.unwrap_or_default().required_bytes;
    let disk = settle(Code::Unavailable, || {
        let disk = machine.refreshed(&disk)?;
        if signed(disk.size) < required {
            return Err(Status::unavailable(format!(
                "/dev/{} has {} bytes, not yet {required}; check the size that the cloud shows for it",
                disk.name, disk.size
            )));
        }
        Ok(disk)
    })?;
    if let Some(mount) = &found.filesystem {
        machine.grow(&disk, &mount.point, passphrase.as_ref())?;
    } else if let Some(mapping) = machine.mapping_of(&found.survey, &disk) {
        machine.grow_mapping(&disk, mapping, passphrase.as_ref())?;
    }
    tracing::info!(volume = request.volume_id, bytes = disk.size, "expanded");
    Ok(signed(disk.size))
}

impl Machine {
    /// Grows the filesystem at `path`, and the LUKS mapping beneath it if there is one, to fill the disk.
    pub fn grow(&self, disk: &GuestDisk, path: &Path, passphrase: Option<&SecretString>) -> Result<()> {
        let survey = self.survey()?;
        let mount =
            survey.mount_at(path).ok_or_else(|| Status::not_found(format!("{path:?} has been unmounted")))?;
        if let Some(mapping) = survey.mapping(mount.device) {
            self.grow_mapping(disk, mapping, passphrase)?;
        }
        self.grow_filesystem(&survey, disk, mount)
    }
}
