//! `NodeStageVolume`.

use kubemoor_core::parse_bool;
use kubemoor_provider::volumes::publish_context::RESIZE_REQUIRED;
use tonic::{Result, Status};

use super::host::PathEntry;
use super::machine::Machine;
use super::preparation::Preparation;
use super::request;
use super::slot::ExpectedDisk;
use crate::capability::{Capability, VolumeAccess};
use crate::proto::NodeStageVolumeRequest;
use crate::status;

pub fn stage(machine: &Machine, request: &NodeStageVolumeRequest) -> Result<()> {
    let path = machine.path("staging_target_path", &request.staging_target_path)?;
    let capability = Capability::read(request.volume_capability.as_ref(), machine.rules.multi_attach)?;
    let expected = ExpectedDisk::new(machine, &request.volume_id, &request.publish_context)?;
    let location =
        machine.locator.locate(&request.volume_id, &request.publish_context).map_err(status::of)?;
    request::refuse_raw_encryption(machine.rules.luks, &capability, &request.secrets)?;
    request::passphrase(machine.rules.luks, &request.secrets)?;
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
    let (context, secrets) = (&request.publish_context, &request.secrets);
    let mut preparation =
        Preparation::new(machine, disk, expected.serial(), context, secrets, capability.is_read_only)?;
    let wanted = preparation.want(&path, filesystem, &flags, &request.volume_context)?;

    if let Some(mount) = survey.mount_at(&path) {
        preparation.accept_device(&survey, mount)?;
        if !filesystem.mounts(&mount.kind) || (wanted.options.is_read_only() && !mount.is_read_only()) {
            let message = format!("the volume is staged already, as {} with {}", mount.kind, mount.flags);
            return Err(Status::already_exists(message));
        }
    } else {
        expected.check_unused(&survey, &preparation.disk, false)?;
        expected.check_confirmed(machine, &preparation.disk)?;
        preparation.mount(&survey, &wanted)?;
        tracing::info!(volume = request.volume_id, disk = preparation.disk.name, "staged");
    }
    let must_grow = wanted.format.is_copy
        || context.get(RESIZE_REQUIRED).and_then(|value| parse_bool(value)) == Some(true);
    if must_grow && !wanted.options.is_read_only() {
        machine.grow(&preparation.disk, &path, preparation.passphrase.as_ref())?;
    }
    Ok(())
}
