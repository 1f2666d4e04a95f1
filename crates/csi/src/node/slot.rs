//! Which disk a publish context points at, and whether that is the volume.

use std::collections::BTreeMap;
use std::path::Path;

use kubemoor_proxmox::volumes::Handle;
use tonic::{Result, Status};

use super::machine::{Machine, cannot};
use super::request;
use super::survey::{Disk, Survey};
use crate::publish_context::BOOT_ID;

const BY_WWN: &str = "/dev/disk/by-id/wwn-0x";
/// `PVC-ID` in hexadecimal, with which every slot's WWN begins.
const WWN_PREFIX: &str = "5056432d4944";
const REATTACH: &str =
    "delete the pod and wait for its VolumeAttachment to go, so that the volume is attached afresh";

/// What a volume's disk should call itself.
pub struct Identity {
    /// What the controller saw when it attached the disk. The Go driver gives none.
    promised: Option<String>,
    /// What the controller gives this volume whenever it attaches it.
    derived: String,
    /// The boot during which the controller saw the volume in this slot, if a serial is not proof enough.
    confirmed_in: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    Proved,
    /// The disk bears no mark of any volume.
    Unknown,
    Other,
}

impl Identity {
    pub fn new(handle: &Handle, publish_context: &BTreeMap<String, String>) -> Self {
        let promised = publish_context.get("serial").filter(|serial| !serial.is_empty()).cloned();
        Self { promised, derived: handle.serial(), confirmed_in: publish_context.get(BOOT_ID).cloned() }
    }

    pub fn judge(&self, disk: &Disk) -> Match {
        match (&self.promised, &disk.serial) {
            (Some(promised), Some(serial)) if promised == serial => Match::Proved,
            (Some(_), _) => Match::Other,
            (None, Some(serial)) if *serial == self.derived => Match::Proved,
            (None, Some(serial)) if Handle::is_a_serial(serial) => Match::Other,
            (None, _) => Match::Unknown,
        }
    }

    pub fn check(&self, disk: &Disk) -> Result<()> {
        if self.judge(disk) != Match::Other {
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

    /// For a disk that is about to be used. A restore or a rollback of the VM can put another in its slot: a copy with
    /// its serial, or any that has none. Only the controller sees that, so it must have looked since the VM started.
    pub fn check_confirmed(&self, machine: &Machine, disk: &Disk) -> Result<()> {
        let doubt = match &self.confirmed_in {
            Some(boot) if *boot == machine.host.boot_id().map_err(cannot("read the boot ID"))? => {
                return Ok(());
            }
            Some(_) => "the Node has restarted since it was attached",
            None if self.judge(disk) == Match::Proved => return Ok(()),
            None => "it has no serial",
        };
        Err(Status::failed_precondition(format!(
            "/dev/{} may be another disk, as {doubt}; Kubemoor's CSI controller checks that within a minute. If this \
             lasts, see that it runs, and read the error of the VolumeAttachment",
            disk.name
        )))
    }

    /// A disk without a serial shows itself to be another volume only by being in use as one.
    pub fn check_unused(&self, survey: &Survey, disk: &Disk, as_block: bool) -> Result<()> {
        let mut rivals = survey.other_mounts(disk, &[]).filter(|mount| !(as_block && mount.is_raw()));
        match rivals.next() {
            Some(rival) if self.judge(disk) != Match::Proved => Err(Status::failed_precondition(format!(
                "/dev/{} may be another volume: it has no serial, and is in use at {:?}; {REATTACH}",
                disk.name, rival.point
            ))),
            _ => Ok(()),
        }
    }
}

/// The slot's WWN. `DevicePath` is never opened, so it cannot lead anywhere else.
pub fn wwn(publish_context: &BTreeMap<String, String>) -> Result<String> {
    let path = publish_context.get("DevicePath").map_or("", String::as_str);
    request::require("DevicePath in its publish context", path)?;
    let is_wwn = |wwn: &&str| wwn.len() == 16 && wwn.bytes().all(|digit| digit.is_ascii_hexdigit());
    let wwn = path.strip_prefix(BY_WWN).filter(is_wwn).map(str::to_ascii_lowercase);
    wwn.ok_or_else(|| Status::invalid_argument(format!("DevicePath {path:?} is not {BY_WWN} and 16 digits")))
}

/// Whether a CSI driver attached it.
pub fn is_in_a_slot(disk: &Disk) -> bool {
    disk.wwn.as_ref().is_some_and(|wwn| wwn.starts_with(WWN_PREFIX))
}

pub fn occupant<'a>(survey: &'a Survey, wwn: &str) -> Result<&'a Disk> {
    let found: Vec<_> = survey.disks.iter().filter(|disk| disk.wwn.as_deref() == Some(wwn)).collect();
    match found[..] {
        [disk] => Ok(disk),
        [] => Err(Status::not_found(format!(
            "this Node has no disk with the WWN 0x{wwn}; check that its VM's SCSI controller is VirtIO SCSI, \
             and that its hot-plug option includes disks"
        ))),
        [first, second, ..] => Err(Status::failed_precondition(format!(
            "/dev/{} and /dev/{} both have the WWN 0x{wwn}; remove it from the disk that is no volume",
            first.name, second.name
        ))),
    }
}

pub fn occupied(path: &Path, by: Option<&Disk>) -> Status {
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
        let [ours, theirs] =
            ["a", "b"].map(|name| format!("r/h/s/vm-9999-{name}").parse::<Handle>().unwrap());
        let (own, other) = (ours.serial(), theirs.serial());
        for (promised, found, verdict) in [
            (Some(&*own), Some(&*own), Match::Proved),
            (Some(&*own), Some(&*other), Match::Other),
            (Some(&*own), None, Match::Other),
            (None, Some(&*own), Match::Proved),
            (None, Some(&*other), Match::Other),
            (None, Some("set-by-hand"), Match::Unknown),
            (None, None, Match::Unknown),
        ] {
            let context =
                promised.map(|serial| ("serial".to_owned(), serial.to_owned())).into_iter().collect();
            let disk = Disk { serial: found.map(str::to_owned), ..Disk::default() };
            assert_eq!(Identity::new(&ours, &context).judge(&disk), verdict, "{promised:?} {found:?}");
        }
    }
}
