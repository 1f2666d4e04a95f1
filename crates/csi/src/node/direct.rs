//! `NodePublishVolume` for a driver that does not stage. The device is mounted at each pod's target.

use tonic::{Result, Status};

use super::machine::{Machine, cannot};
use super::preparation::Preparation;
use super::publish::{check_exclusive, check_raw_is_writable, create_target, make_read_only};
use super::slot::{self, ExpectedDisk};
use crate::capability::{Capability, VolumeAccess};
use crate::proto::NodePublishVolumeRequest;
use crate::status;

pub fn publish(machine: &Machine, request: &NodePublishVolumeRequest) -> Result<()> {
    let target = machine.path("target_path", &request.target_path)?;
    let capability = Capability::read(request.volume_capability.as_ref(), machine.rules.multi_attach)?;
    let (context, secrets) = (&request.publish_context, &request.secrets);
    let expected = ExpectedDisk::new(machine, &request.volume_id, context)?;
    let (disk, _pin) =
        machine.find(&machine.locator.locate(&request.volume_id, context).map_err(status::of)?)?;
    expected.check(&disk)?;

    let survey = machine.survey()?;
    // A pod's read-only flag restricts only its own mount, so that another pod can still write. But the Go driver makes
    // the whole filesystem read-only, and every further mount must then be so too.
    let is_frozen =
        survey.other_mounts(&disk, &[]).any(|mount| !mount.is_raw() && mount.is_filesystem_read_only);
    let is_read_only = request.readonly || capability.is_read_only;
    let opens_read_only = capability.is_read_only || (is_frozen && is_read_only);
    let mut preparation =
        Preparation::new(machine, disk, expected.serial(), context, secrets, opens_read_only)?;

    if let Some(mount) = survey.mount_at(&target) {
        preparation.accept_device(&survey, mount)?;
        if mount.is_raw() != capability.is_block() {
            return Err(slot::occupied(&target, Some(&preparation.disk)));
        }
        let is_asked_for = matches!(&capability.access, VolumeAccess::Mount { flags, .. } if flags.iter().any(|flag| flag == "ro"));
        if mount.is_read_only() && !is_read_only && !is_asked_for {
            return Err(Status::already_exists(format!(
                "the volume is published at {target:?} already, read-only"
            )));
        }
    } else {
        check_exclusive(&capability, &survey, &preparation.disk, &[&target])?;
        create_target(machine, &target, capability.is_block())?;
        match &capability.access {
            VolumeAccess::Block => {
                check_raw_is_writable(is_read_only, &preparation.disk)?;
                let device = preparation.raw_device(&survey)?;
                machine
                    .host
                    .bind(&device, &target)
                    .map_err(cannot(format_args!("mount {device:?} at {target:?}")))?;
            }
            VolumeAccess::Mount { filesystem, flags } => {
                let wanted = preparation.want(&target, *filesystem, flags, &request.volume_context)?;
                preparation.mount(&survey, &wanted)?;
            }
        }
        tracing::info!(volume = request.volume_id, disk = preparation.disk.name, "published");
    }
    if is_read_only { make_read_only(machine, &target) } else { Ok(()) }
}

/// Closes the volume's LUKS mapping once nothing has it mounted. It is found by its name, so that a close that failed is
/// tried again.
pub fn release(machine: &Machine, volume_id: &str) -> Result<()> {
    let Ok(serial) = machine.locator.serial(volume_id) else { return Ok(()) };
    let survey = machine.survey()?;
    let idle = machine.mapping_named_after(&survey, &serial).filter(|mapping| !survey.is_mounted(mapping));
    idle.map_or(Ok(()), |mapping| machine.close(mapping))
}
