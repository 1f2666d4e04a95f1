//! `NodeUnstageVolume`.

use std::collections::BTreeMap;

use tonic::{Result, Status};

use super::host::HostProgram;
use super::machine::{Machine, SHORT};
use super::slot::{ExpectedDisk, SlotMatch};
use super::survey::NodeDevices;
use crate::proto::NodeUnstageVolumeRequest;

pub fn unstage(machine: &Machine, request: &NodeUnstageVolumeRequest) -> Result<()> {
    let path = machine.path("staging_target_path", &request.staging_target_path)?;
    let survey = machine.survey()?;
    let Some(mount) = survey.mount_at(&path) else {
        return close_leftovers(machine, &survey, &request.volume_id);
    };
    let (disk, mapping) = (survey.disk_of(mount), survey.mapping(mount.device));
    let location = disk.and_then(|disk| machine.locator.location_of(disk.marks()));
    let _slot = location.map(|location| machine.claim_slot(&location)).transpose()?;
    if let Some(disk) = disk {
        // Reporting success would let the controller detach the disk while it is still mounted there.
        if let Some(other) = survey.other_mounts(disk, &[&path]).next() {
            let message =
                format!("the volume is still mounted at {:?}; end its pod, or unmount it", other.point);
            return Err(Status::failed_precondition(message));
        }
        // Gives unused space back to a thin storage. LUKS passes no discards on.
        if mapping.is_none()
            && !mount.is_read_only()
            && let Err(status) = machine.execute(&HostProgram::new("fstrim", SHORT).arg(&path))
        {
            tracing::debug!(volume = request.volume_id, "not trimmed: {}", status.message());
        }
    }
    machine.unmount_all(&survey, &path)?;
    mapping.filter(|mapping| machine.is_ours(mapping)).map_or(Ok(()), |mapping| machine.close(mapping))?;
    tracing::info!(volume = request.volume_id, "unstaged");
    Ok(())
}

/// Closes the LUKS mapping that an earlier attempt unmounted and left open.
///
/// If a disk has no serial, its mapping may belong to another volume. Closing it is still safe: nobody needs a mapping
/// that is neither mounted nor being staged, and the kernel refuses to close one that is in use.
fn close_leftovers(machine: &Machine, survey: &NodeDevices, volume_id: &str) -> Result<()> {
    let Ok(expected) = ExpectedDisk::new(machine, volume_id, &BTreeMap::new()) else { return Ok(()) };
    for disk in &survey.disks {
        let location = machine.locator.location_of(disk.marks());
        let Some((mapping, location)) = machine.mapping_of(survey, disk).zip(location) else { continue };
        if survey.is_mounted(mapping) {
            continue;
        }
        match expected.judge(disk) {
            SlotMatch::Proved => machine.close(mapping)?,
            SlotMatch::Unknown => {
                _ = machine.claim_slot(&location).and_then(|_slot| machine.try_close(mapping))
            }
            SlotMatch::Other => {}
        }
    }
    Ok(())
}
