//! Volume handles and disk names. Both are stored formats, shared with the Go driver.

use std::fmt;
use std::str::FromStr;

use super::VolumeError;

/// LVM allows 127 bytes for a group's and a volume's name together, and counts each hyphen twice.
const LONGEST_STEM: usize = 64;
const SERIAL_PREFIX: &str = "km";

/// A volume handle: `<region>/<host>/<storage>/<disk>`. Parsing rejects anything that could name more than one disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub region: String,
    /// `None` for a shared or replicated volume. Older handles of shared volumes name a host, which is ignored.
    pub host: Option<String>,
    pub storage: String,
    /// `vm-9999-pvc-…` on block storage, `9999/vm-9999-pvc-….raw` on file storage.
    pub disk: String,
}

/// Whether `text` is safe as the name of a host, storage or file: it has nothing that acts as a path or an option.
pub(super) fn is_plain(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '+');
    text.len() <= 255 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed)
}

impl FromStr for Handle {
    type Err = VolumeError;

    fn from_str(text: &str) -> Result<Self, VolumeError> {
        let invalid = |why: &str| {
            let fix = "write it as <region>/<host>/<storage>/<disk>, with no host for shared storage";
            VolumeError::invalid(format!("{text:?} is no volume handle: {why}"), fix)
        };
        let parts: Vec<_> = text.splitn(4, '/').collect();
        let [region, host, storage, disk] = parts[..] else { return Err(invalid("it has too few parts")) };
        let names = disk.split('/').chain([storage]).chain(Some(host).filter(|host| !host.is_empty()));
        if let Some(name) = names.into_iter().find(|name| !is_plain(name)) {
            return Err(invalid(&format!("{name:?} is no name that Proxmox gives")));
        }
        if region.is_empty() {
            return Err(invalid("it has no region"));
        }
        let host = (!host.is_empty()).then(|| host.to_owned());
        Ok(Self { region: region.to_owned(), host, storage: storage.to_owned(), disk: disk.to_owned() })
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { region, host, storage, disk } = self;
        write!(f, "{region}/{}/{storage}/{disk}", host.as_deref().unwrap_or_default())
    }
}

impl Handle {
    /// What Proxmox calls the disk: `<storage>:<disk>`.
    pub fn volume_id(&self) -> String {
        format!("{}:{}", self.storage, self.disk)
    }

    /// The VMID that Proxmox treats as the disk's owner, which is part of the disk's name.
    pub fn owner(&self) -> Option<u32> {
        let directory = self.disk.rsplit('/').nth(1).and_then(|directory| directory.parse().ok());
        directory.or_else(|| self.file_name().split('-').nth(1)?.parse().ok())
    }

    pub fn file_name(&self) -> &str {
        self.disk.rsplit('/').next().unwrap_or_default()
    }

    /// The disk's name without its owner and format. For a provisioned volume, this is the PersistentVolume's name.
    pub fn stem(&self) -> Option<&str> {
        let stem = self.file_name().splitn(3, '-').nth(2)?;
        Some([".raw", ".qcow2"].iter().find_map(|format| stem.strip_suffix(format)).unwrap_or(stem))
    }

    /// The 20 characters by which a guest tells this disk from another in the same slot.
    pub fn serial(&self) -> String {
        format!("{SERIAL_PREFIX}{}", fingerprint(&self.volume_id()))
    }

    /// Whether `serial` has the form of [`Self::serial`], and so is some volume's.
    pub fn is_a_serial(serial: &str) -> bool {
        let digits = serial.strip_prefix(SERIAL_PREFIX).unwrap_or_default();
        digits.len() == 18 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    /// Whether the two handles may name the same disk. Their hosts matter only on local storage, and only if both have
    /// one.
    pub fn may_be(&self, other: &Self, is_shared: bool) -> bool {
        let hosts_differ = matches!((&self.host, &other.host), (Some(a), Some(b)) if a != b);
        (&self.region, &self.storage, &self.disk) == (&other.region, &other.storage, &other.disk)
            && (is_shared || !hosts_differ)
    }

    #[must_use]
    pub fn on(&self, host: Option<&str>) -> Self {
        Self { host: host.map(str::to_owned), ..self.clone() }
    }
}

/// 18 hexadecimal digits that stand for `text`.
pub(super) fn fingerprint(text: &str) -> String {
    kubemoor_support::fingerprint(text, 9)
}

/// Turns a CSI name into one that is valid inside a disk's or a VM's name. Names that Kubernetes generates are
/// unchanged.
pub(super) fn stem_for(name: &str) -> String {
    let is_allowed = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
    if name.len() <= LONGEST_STEM && name.chars().all(|c| is_allowed(&c)) && name.trim_matches('-') == name {
        return name.to_owned();
    }
    let hint: String = name.chars().filter(char::is_ascii_alphanumeric).take(24).collect();
    format!("x{hint}-{}", fingerprint(name))
}

/// `format` is given for file storage.
pub(super) fn disk_name(owner: u32, stem: &str, format: Option<&str>) -> String {
    match format {
        Some(format) => format!("{owner}/vm-{owner}-{stem}.{format}"),
        None => format!("vm-{owner}-{stem}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_go_driver_reads_and_prints_unchanged() {
        for (text, owner, stem) in [
            ("r1/pve1/local-lvm/vm-9999-pvc-1", 9999, "pvc-1"),
            ("r1/pve1/local/9999/vm-9999-pvc-1.raw", 9999, "pvc-1"),
            ("r1//nfs/9999/vm-9999-pvc-1.qcow2", 9999, "pvc-1"),
            ("r1//zfs/vm-10000-pvc-1", 10000, "pvc-1"),
            ("my region/pve1/zfs/base-100-disk-0/vm-101-disk-1", 101, "disk-1"),
        ] {
            let handle: Handle = text.parse().unwrap();
            assert_eq!(
                (&*handle.to_string(), handle.owner(), handle.stem()),
                (text, Some(owner), Some(stem))
            );
        }
    }

    #[test]
    fn a_handle_cannot_reach_another_path_or_option() {
        let disks =
            ["../100/vm-100-disk-0.raw", "a/../b", "a,backup=1", "a b", "/dev/sda", "a%2Fb", "a:b", ""];
        let others = ["r/../s/d", "r/h/../d", "r/h//d", "/h/s/d", "r/h/s", "r/h?x/s/d"].map(str::to_owned);
        for text in disks.iter().map(|disk| format!("r/h/s/{disk}")).chain(others) {
            assert!(text.parse::<Handle>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_name_gives_a_plain_stem_of_its_own() {
        assert_eq!(stem_for("pvc-0a-1b"), "pvc-0a-1b");
        let long = "n".repeat(128);
        let names = ["../a", "a,b", "a b", "a_b", "a.raw", "-a", "é", &long, &long[1..]];
        let stems: std::collections::BTreeSet<_> = names.iter().map(|name| stem_for(name)).collect();
        assert_eq!(stems.len(), names.len());
        assert!(stems.iter().all(|stem| stem_for(stem) == *stem && is_plain(stem)), "{stems:?}");
    }

    #[test]
    fn the_serial_never_changes_and_ignores_the_host() {
        let handle: Handle = "r1/pve1/local-lvm/vm-9999-pvc-1".parse().unwrap();
        assert_eq!(handle.serial(), "km08c01be75cf57ff12f");
        assert_eq!(handle.on(None).serial(), handle.serial());
        assert!(Handle::is_a_serial(&handle.serial()) && !Handle::is_a_serial("drive-scsi1"));
    }
}
