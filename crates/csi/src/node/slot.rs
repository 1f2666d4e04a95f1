//! Whether the disk that a publish context points at is the volume.

use std::path::Path;

use kubemoor_provider::volumes::VolumeContext;
use kubemoor_provider::volumes::publish_context::{BOOT_ID, SERIAL};
use tonic::{Result, Status};

use super::machine::{Machine, cannot};
use super::survey::{GuestDisk, NodeDevices};
use crate::status;

const REATTACH: &str =
    "delete the pod and wait for its VolumeAttachment to go, so that the volume is attached afresh";

/// How to recognise a volume's disk.
pub struct ExpectedDisk<'a> {
    /// The serial in the publish context, which the controller saw at attach time. The Go driver provides none.
    promised: Option<String>,
    /// The serial derived from the volume ID, which the controller sets whenever it attaches the volume.
    derived: String,
    /// Whether a serial has the form that the driver gives to volumes.
    is_volume_serial: Box<dyn Fn(&str) -> bool + 'a>,
    /// The ID of the boot in which the controller last saw the volume in this slot. It is set only if the serial alone
    /// does not prove the disk's identity.
    confirmed_in: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotMatch {
    Proved,
    /// The disk has no volume's serial, so it may or may not be this volume.
    Unknown,
    Other,
}

impl<'a> ExpectedDisk<'a> {
    /// Fails if `volume_id` is not a valid volume ID.
    pub fn new(machine: &'a Machine, volume_id: &str, publish_context: &VolumeContext) -> Result<Self> {
        Ok(Self {
            promised: publish_context.get(SERIAL).filter(|serial| !serial.is_empty()).cloned(),
            derived: machine.locator.serial(volume_id).map_err(status::of)?,
            is_volume_serial: Box::new(|serial| machine.locator.is_volume_serial(serial)),
            confirmed_in: publish_context.get(BOOT_ID).cloned(),
        })
    }

    pub fn serial(&self) -> &str {
        &self.derived
    }

    pub fn judge(&self, disk: &GuestDisk) -> SlotMatch {
        match (&self.promised, &disk.serial) {
            (Some(promised), Some(serial)) if promised == serial => SlotMatch::Proved,
            (Some(_), _) => SlotMatch::Other,
            (None, Some(serial)) if *serial == self.derived => SlotMatch::Proved,
            (None, Some(serial)) if (self.is_volume_serial)(serial) => SlotMatch::Other,
            (None, _) => SlotMatch::Unknown,
        }
    }

    pub fn check(&self, disk: &GuestDisk) -> Result<()> {
        if self.judge(disk) != SlotMatch::Other {
            return Ok(());
        }
        let found =
            disk.serial.as_ref().map_or("no serial".to_owned(), |serial| format!("the serial {serial:?}"));
        let wanted = self.promised.as_ref().unwrap_or(&self.derived);
        Err(Status::failed_precondition(format!(
            "/dev/{} is another volume: it has {found}, not {wanted:?}; {REATTACH}",
            disk.name
        )))
    }

    /// Checks a disk that is about to be used. A restore or rollback of the VM can put another disk in its slot: a copy
    /// with the same serial, or any disk without one. Only the controller can see that, so it must have checked the
    /// disk since the VM last started.
    pub fn check_confirmed(&self, machine: &Machine, disk: &GuestDisk) -> Result<()> {
        let doubt = match &self.confirmed_in {
            Some(boot) if *boot == machine.host.boot_id().map_err(cannot("read the boot ID"))? => {
                return Ok(());
            }
            Some(_) => "the Node has restarted since it was attached",
            None if self.judge(disk) == SlotMatch::Proved => return Ok(()),
            None => "it has no serial",
        };
        Err(Status::failed_precondition(format!(
            "/dev/{} may be another disk, as {doubt}; Kubemoor's CSI controller checks that within a minute. If this \
             lasts, see that it runs, and read the error of the VolumeAttachment",
            disk.name
        )))
    }

    /// Fails if a disk that is not proved to be this volume is already mounted elsewhere. Without a serial, that is the
    /// only sign that it belongs to another volume.
    pub fn check_unused(&self, survey: &NodeDevices, disk: &GuestDisk, as_block: bool) -> Result<()> {
        let mut rivals = survey.other_mounts(disk, &[]).filter(|mount| !(as_block && mount.is_raw()));
        match rivals.next() {
            Some(rival) if self.judge(disk) != SlotMatch::Proved => {
                Err(Status::failed_precondition(format!(
                    "/dev/{} may be another volume: it has no serial, and is in use at {:?}; {REATTACH}",
                    disk.name, rival.point
                )))
            }
            _ => Ok(()),
        }
    }
}

pub fn occupied(path: &Path, by: Option<&GuestDisk>) -> Status {
    let what =
        by.map_or("a disk that is gone, or something else".to_owned(), |disk| format!("/dev/{}", disk.name));
    Status::already_exists(format!(
        "{path:?} is taken by another mount, of {what}; delete the pods that use it"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_decides_whenever_there_is_one() {
        let (own, other) = ("volume-a".to_owned(), "volume-b".to_owned());
        for (promised, found, verdict) in [
            (Some(&*own), Some(&*own), SlotMatch::Proved),
            (Some(&*own), Some(&*other), SlotMatch::Other),
            (Some(&*own), None, SlotMatch::Other),
            (None, Some(&*own), SlotMatch::Proved),
            (None, Some(&*other), SlotMatch::Other),
            (None, Some("set-by-hand"), SlotMatch::Unknown),
            (None, None, SlotMatch::Unknown),
        ] {
            let expected = ExpectedDisk {
                promised: promised.map(str::to_owned),
                derived: own.clone(),
                is_volume_serial: Box::new(|serial| serial.starts_with("volume-")),
                confirmed_in: None,
            };
            let disk = GuestDisk { serial: found.map(str::to_owned), ..GuestDisk::default() };
            assert_eq!(expected.judge(&disk), verdict, "{promised:?} {found:?}");
        }
    }
}
