//! Block devices, as `/sys` shows them.

use std::path::Path;
use std::{fs, io};

use crate::node::survey::{Mapping, ScsiDisk};

const BLOCK: &str = "/sys/block";
/// The unit of `size`, whatever the disk's own sectors are.
const SECTOR: u64 = 512;

fn attribute(directory: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(directory.join(name)).ok()?.trim().to_owned())
}

/// A device that comes or goes meanwhile is left out.
pub fn devices() -> io::Result<(Vec<ScsiDisk>, Vec<Mapping>)> {
    let (mut disks, mut mappings) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(BLOCK)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("sd") {
            disks.extend(disk(&entry.path(), name));
        } else if name.starts_with("dm-") {
            mappings.extend(mapping(&entry.path(), name));
        }
    }
    Ok((disks, mappings))
}

fn size(directory: &Path) -> Option<u64> {
    attribute(directory, "size")?.parse::<u64>().ok()?.checked_mul(SECTOR)
}

fn disk(directory: &Path, name: String) -> Option<ScsiDisk> {
    // SCSI VPD page 0x80 holds the serial after a four-byte header. A disk without a serial has no such page.
    let serial = match fs::read(directory.join("device/vpd_pg80")) {
        Ok(page) => String::from_utf8_lossy(page.get(4..)?).trim_matches([' ', '\0']).to_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => String::new(),
        Err(_) => return None,
    };
    let wwid = attribute(directory, "device/wwid").unwrap_or_default();
    Some(ScsiDisk {
        name,
        device: attribute(directory, "dev")?.parse().ok()?,
        wwn: wwid.strip_prefix("naa.").map(str::to_ascii_lowercase),
        serial: (!serial.is_empty()).then_some(serial),
        size: size(directory)?,
        is_read_only: attribute(directory, "ro")? != "0",
        state: attribute(directory, "device/state")?,
    })
}

fn mapping(directory: &Path, kernel_name: String) -> Option<Mapping> {
    let mut beneath = fs::read_dir(directory.join("slaves")).ok()?.flatten();
    Some(Mapping {
        name: attribute(directory, "dm/name")?,
        kernel_name,
        device: attribute(directory, "dev")?.parse().ok()?,
        size: size(directory)?,
        disk: beneath.next().map(|disk| disk.file_name().to_string_lossy().into_owned()),
    })
}

pub fn scan() -> io::Result<()> {
    for adapter in fs::read_dir("/sys/class/scsi_host")? {
        let adapter = adapter?.path();
        if attribute(&adapter, "proc_name").is_some_and(|driver| driver == "virtio_scsi") {
            // Proxmox puts every disk on channel 0 and target 0.
            fs::write(adapter.join("scan"), "0 0 -")?;
        }
    }
    Ok(())
}

pub fn refresh(disk: &ScsiDisk) -> io::Result<()> {
    let device = Path::new(BLOCK).join(&disk.name).join("device");
    // The Go driver leaves each disk that it unstages offline.
    if disk.state == "offline" {
        fs::write(device.join("state"), "running\n")?;
    }
    fs::write(device.join("rescan"), "1")
}

pub fn ext4_errors(name: &str) -> u64 {
    let count = attribute(&Path::new("/sys/fs/ext4").join(name), "errors_count");
    count.and_then(|count| count.parse().ok()).unwrap_or_default()
}
