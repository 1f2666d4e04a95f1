//! The disks, mappings and mounts at one moment.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use kubemoor_provider::volumes::DiskMarks;

/// A device's major and minor number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Device(pub u32, pub u32);

/// A SCSI or virtio disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GuestDisk {
    /// Such as `sdb`.
    pub name: String,
    pub device: Device,
    /// In hexadecimal. It names the slot, not the volume.
    pub wwn: Option<String>,
    pub serial: Option<String>,
    pub device_id: Option<String>,
    pub vendor: String,
    pub model: String,
    pub size: u64,
    pub is_read_only: bool,
    pub state: String,
}

/// A device of the device mapper.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub name: String,
    /// Such as `dm-0`.
    pub kernel_name: String,
    pub device: Device,
    pub size: u64,
    /// The name of the disk beneath it.
    pub disk: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct MountEntry {
    pub device: Device,
    /// The path inside the filesystem that is mounted here, which is `/` unless this is a bind mount.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The mount's own options, with commas.
    pub flags: String,
    pub kind: String,
    /// What was mounted, such as `/dev/sdb`.
    pub source: PathBuf,
    pub is_filesystem_read_only: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NodeDevices {
    pub disks: Vec<GuestDisk>,
    pub mappings: Vec<Mapping>,
    pub mounts: Vec<MountEntry>,
}

impl FromStr for Device {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (major, minor) = text.split_once(':').unwrap_or_default();
        Ok(Self(major.parse()?, minor.parse()?))
    }
}

impl GuestDisk {
    pub fn marks(&self) -> DiskMarks<'_> {
        DiskMarks {
            wwn: self.wwn.as_deref(),
            serial: self.serial.as_deref(),
            device_id: self.device_id.as_deref(),
            vendor: &self.vendor,
            model: &self.model,
        }
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }
}

impl Mapping {
    pub fn path(&self) -> PathBuf {
        Path::new("/dev/mapper").join(&self.name)
    }
}

impl MountEntry {
    pub fn is_read_only(&self) -> bool {
        self.flags.starts_with("ro")
    }

    /// Whether this is a bind mount of a device node, as for a raw block volume.
    pub fn is_raw(&self) -> bool {
        matches!(&*self.kind, "devtmpfs" | "tmpfs")
    }
}

impl NodeDevices {
    /// The topmost mount there.
    pub fn mount_at(&self, path: &Path) -> Option<&MountEntry> {
        self.mounts.iter().rfind(|mount| mount.point == path)
    }

    pub fn mapping(&self, device: Device) -> Option<&Mapping> {
        self.mappings.iter().find(|mapping| mapping.device == device)
    }

    pub fn disk_named(&self, name: &str) -> Option<&GuestDisk> {
        self.disks.iter().find(|disk| disk.name == name)
    }

    /// The disk that is this device, or lies beneath it.
    pub fn disk(&self, device: Device) -> Option<&GuestDisk> {
        match self.mapping(device) {
            Some(mapping) => self.disk_named(mapping.disk.as_ref()?),
            None => self.disks.iter().find(|disk| disk.device == device),
        }
    }

    /// The mapping that is mounted, as a filesystem or raw.
    pub fn mapping_at(&self, mount: &MountEntry) -> Option<&Mapping> {
        if !mount.is_raw() {
            return self.mapping(mount.device);
        }
        // With udev, the entry in /dev/mapper is a link to the kernel's node. Without, it is a node of its own.
        let node = mount.root.to_str()?.strip_prefix('/')?;
        let own = node.strip_prefix("mapper/");
        self.mappings.iter().find(|mapping| mapping.kernel_name == node || Some(&*mapping.name) == own)
    }

    pub fn is_mounted(&self, mapping: &Mapping) -> bool {
        self.mounts.iter().filter_map(|mount| self.mapping_at(mount)).any(|one| one.device == mapping.device)
    }

    pub fn disk_of(&self, mount: &MountEntry) -> Option<&GuestDisk> {
        match self.mapping_at(mount) {
            Some(mapping) => self.disk_named(mapping.disk.as_ref()?),
            None if mount.is_raw() => self.disk_named(mount.root.to_str()?.strip_prefix('/')?),
            None => self.disk(mount.device),
        }
    }

    /// The disk's mounts, raw or of its filesystem, apart from those at `known` paths.
    ///
    /// If the kubelet's directory is itself mounted twice, each mount in it appears under two paths. So paths are
    /// compared by their last four components.
    pub fn other_mounts<'a>(
        &'a self,
        disk: &'a GuestDisk,
        known: &'a [&Path],
    ) -> impl Iterator<Item = &'a MountEntry> {
        let ends_alike = |a: &Path, b: &Path| a.iter().rev().take(4).eq(b.iter().rev().take(4));
        let of_disk = self.mounts.iter().filter(move |mount| self.disk_of(mount) == Some(disk));
        of_disk.filter(move |mount| !known.iter().any(|path| ends_alike(path, &mount.point)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_found_in_use_raw_plain_or_through_a_mapping() {
        let disk = GuestDisk { name: "sdb".into(), device: Device(8, 16), ..GuestDisk::default() };
        let mapping = Mapping { device: Device(254, 0), disk: Some("sdb".into()), ..Mapping::default() };
        let mount = |device, kind: &str, root: &str, point: &str| MountEntry {
            device,
            kind: kind.into(),
            root: root.into(),
            point: point.into(),
            ..MountEntry::default()
        };
        let mounts = vec![
            mount(Device(8, 16), "ext4", "/", "/kubelet/csi/driver/a/globalmount"),
            mount(Device(8, 16), "ext4", "/", "/twin/csi/driver/a/globalmount"),
            mount(Device(254, 0), "ext4", "/", "/kubelet/csi/driver/b/globalmount"),
            mount(Device(0, 5), "devtmpfs", "/sdb", "/raw"),
            mount(Device(8, 32), "ext4", "/sdb", "/unrelated"),
        ];
        let known = mounts[0].point.clone();
        let survey = NodeDevices { disks: vec![disk.clone()], mappings: vec![mapping], mounts };
        let others: Vec<_> = survey.other_mounts(&disk, &[&known]).map(|mount| mount.point.clone()).collect();
        assert_eq!(others, ["/kubelet/csi/driver/b/globalmount", "/raw"].map(PathBuf::from));
    }
}
