//! Block devices, as `/sys` shows them.

use std::path::Path;
use std::{fs, io};

use crate::node::survey::{GuestDisk, Mapping};

const BLOCK: &str = "/sys/block";
/// The unit of `size`, whatever the disk's own sectors are.
const SECTOR: u64 = 512;

fn attribute(directory: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(directory.join(name)).ok()?.trim().to_owned())
}

/// A device that comes or goes meanwhile is left out.
pub fn devices() -> io::Result<(Vec<GuestDisk>, Vec<Mapping>)> {
    let (mut disks, mut mappings) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(BLOCK)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("sd") {
            disks.extend(scsi_disk(&entry.path(), name));
        } else if name.starts_with("vd") {
            disks.extend(virtio_disk(&entry.path(), name));
        } else if name.starts_with("dm-") {
            mappings.extend(mapping(&entry.path(), name));
        }
    }
    Ok((disks, mappings))
}

fn size(directory: &Path) -> Option<u64> {
    attribute(directory, "size")?.parse::<u64>().ok()?.checked_mul(SECTOR)
}

/// What every disk shows.
fn disk(directory: &Path, name: String) -> Option<GuestDisk> {
    Some(GuestDisk {
        name,
        device: attribute(directory, "dev")?.parse().ok()?,
        size: size(directory)?,
        is_read_only: attribute(directory, "ro")? != "0",
        state: "running".to_owned(),
        ..GuestDisk::default()
    })
}

fn virtio_disk(directory: &Path, name: String) -> Option<GuestDisk> {
    let serial = attribute(directory, "serial").filter(|serial| !serial.is_empty());
    Some(GuestDisk { serial, ..disk(directory, name)? })
}

/// The vendor-specific identifier in VPD page 0x83. After the page's header come descriptors, each with four bytes that
/// give its encoding, its type and its length.
fn device_id(page: &[u8]) -> Option<String> {
    const ASCII: u8 = 2;
    let mut rest = page.get(4..)?;
    loop {
        let ([encoding, kind, _, length], after) = rest.split_first_chunk()?;
        let (text, next) = after.split_at_checked(usize::from(*length))?;
        if encoding & 0x0f == ASCII && kind & 0x3f == 0 {
            return Some(String::from_utf8_lossy(text).trim_matches([' ', '\0']).to_owned());
        }
        rest = next;
    }
}

fn scsi_disk(directory: &Path, name: String) -> Option<GuestDisk> {
    // SCSI VPD page 0x80 holds the serial after a four-byte header. A disk without a serial has no such page.
    let serial = match fs::read(directory.join("device/vpd_pg80")) {
        Ok(page) => String::from_utf8_lossy(page.get(4..)?).trim_matches([' ', '\0']).to_owned(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => String::new(),
        Err(_) => return None,
    };
    let wwid = attribute(directory, "device/wwid").unwrap_or_default();
    Some(GuestDisk {
        wwn: wwid.strip_prefix("naa.").map(str::to_ascii_lowercase),
        serial: (!serial.is_empty()).then_some(serial),
        device_id: fs::read(directory.join("device/vpd_pg83")).ok().and_then(|page| device_id(&page)),
        vendor: attribute(directory, "device/vendor")?,
        model: attribute(directory, "device/model")?,
        state: attribute(directory, "device/state")?,
        ..disk(directory, name)?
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
    // A guest with only virtio disks may have no SCSI at all.
    for adapter in fs::read_dir("/sys/class/scsi_host").into_iter().flatten() {
        let adapter = adapter?.path();
        if attribute(&adapter, "proc_name").is_some_and(|driver| driver == "virtio_scsi") {
            // All three clouds put every disk on channel 0 and target 0.
            fs::write(adapter.join("scan"), "0 0 -")?;
        }
    }
    Ok(())
}

pub fn refresh(disk: &GuestDisk) -> io::Result<()> {
    // A virtio disk tells the kernel of a new size by itself.
    if !disk.name.starts_with("sd") {
        return Ok(());
    }
    let device = Path::new(BLOCK).join(&disk.name).join("device");
    // Proxmox's Go driver leaves each disk that it unstages offline.
    if disk.state == "offline" {
        fs::write(device.join("state"), "running\n")?;
    }
    fs::write(device.join("rescan"), "1")
}

pub fn ext4_errors(name: &str) -> u64 {
    let count = attribute(&Path::new("/sys/fs/ext4").join(name), "errors_count");
    count.and_then(|count| count.parse().ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vendor_s_identifier_is_found_among_the_others() {
        let page = b"\0\x83\0\x15\x01\x03\0\x08\x50\0\0\0\0\0\0\x01\x02\0\0\x051234 ";
        assert_eq!(device_id(page).as_deref(), Some("1234"));
        assert!((0..page.len()).all(|length| device_id(&page[..length]).is_none()));
    }
}
