//! `NodeUnstageVolume`.

use std::collections::BTreeMap;

use tonic::{Result, Status};

use super::host::Program;
use super::machine::{Machine, SHORT};
use super::slot::{self, Identity, Match};
use super::survey::Survey;
use super::{luks, request};
use crate::proto::NodeUnstageVolumeRequest;

pub fn unstage(machine: &Machine, request: &NodeUnstageVolumeRequest) -> Result<()> {
    let path = machine.path("staging_target_path", &request.staging_target_path)?;
    let survey = machine.survey()?;
    let Some(mount) = survey.mount_at(&path) else {
        return close_leftovers(machine, &survey, &request.volume_id);
    };
    let (disk, mapping) = (survey.disk_of(mount), survey.mapping(mount.device));
    let _slot = disk.and_then(|disk| disk.wwn.as_ref()).map(|wwn| machine.claim_slot(wwn)).transpose()?;
    if let Some(disk) = disk {
        // Success would let the controller pull the disk from under that mount.
        if let Some(other) = survey.other_mounts(disk, &[&path]).next() {
            let message =
                format!("the volume is still mounted at {:?}; end its pod, or unmount it", other.point);
            return Err(Status::failed_precondition(message));
        }
        // Gives unused space back to a thin storage. LUKS passes no discards on.
        if mapping.is_none()
            && !mount.is_read_only()
            && let Err(status) = machine.execute(&Program::new("fstrim", SHORT).arg(&path))
        {
            tracing::debug!(volume = request.volume_id, "not trimmed: {}", status.message());
        }
    }
    machine.unmount_all(&survey, &path)?;
    mapping.filter(|mapping| luks::is_ours(mapping)).map_or(Ok(()), |mapping| machine.close(mapping))?;
    tracing::info!(volume = request.volume_id, "unstaged");
    Ok(())
}

/// Closes the mapping that an earlier attempt unmounted and left open.
///
/// Without a serial nothing says whose a mapping is. But one that is neither mounted nor being staged serves nobody,
/// and the kernel refuses to close one that is in use.
fn close_leftovers(machine: &Machine, survey: &Survey, volume_id: &str) -> Result<()> {
    let Ok(handle) = request::handle(volume_id) else { return Ok(()) };
    let identity = Identity::new(&handle, &BTreeMap::new());
    for disk in survey.disks.iter().filter(|disk| slot::is_in_a_slot(disk)) {
        let Some((mapping, wwn)) = luks::mapping_of(survey, disk).zip(disk.wwn.as_ref()) else { continue };
        if survey.mounts.iter().any(|mount| mount.device == mapping.device) {
            continue;
        }
        match identity.judge(disk) {
            Match::Proved => machine.close(mapping)?,
            Match::Unknown => _ = machine.claim_slot(wwn).and_then(|_slot| machine.try_close(mapping)),
            Match::Other => {}
        }
    }
    Ok(())
}
