//! What differs between storage plugins: the names of volumes, and the words of their refusals.

/// A family of storage plugins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Backend {
    /// A directory for each owner: `dir`, `btrfs`, `nfs`, `cifs`, `cephfs`.
    Files,
    Lvm,
    LvmThin,
    Zfs,
    Rbd,
    Backups,
}

impl Backend {
    pub fn of(kind: &str) -> Self {
        match kind {
            "lvm" => Self::Lvm,
            "lvmthin" => Self::LvmThin,
            "zfspool" | "zfs" => Self::Zfs,
            "rbd" => Self::Rbd,
            "pbs" => Self::Backups,
            _ => Self::Files,
        }
    }

    /// The VMID that a volume's name makes its owner.
    pub fn owner(self, name: &str) -> Result<u32, String> {
        let owner = if self == Self::Files {
            name.split_once('/').and_then(|(owner, file)| Some((owner.parse().ok()?, file)))
        } else {
            let rest = name.strip_prefix("vm-").and_then(|rest| rest.split_once('-'));
            rest.and_then(|(owner, rest)| Some((owner.parse().ok()?, rest)))
        };
        match owner.filter(|(_, rest)| !rest.is_empty() && !rest.contains(char::is_whitespace)) {
            Some((owner, file)) if self == Self::Files => file_format(file).map(|_| owner),
            Some((owner, _)) => Ok(owner),
            None => Err(format!("unable to parse {} volume name '{name}'", self.label())),
        }
    }

    pub fn format(self, name: &str) -> &str {
        match name.rsplit_once('.') {
            Some((_, extension)) if self == Self::Files => extension,
            _ => "raw",
        }
    }

    /// The name of the volume that allocating `filename` makes.
    pub fn new_name(self, owner: u32, filename: &str, format: &str) -> Result<String, String> {
        match self {
            Self::Backups => Err("can't allocate space in pbs storage".into()),
            Self::Files => match file_format(filename)? {
                found if found == format => Ok(format!("{owner}/{filename}")),
                found => Err(format!(
                    "illegal name '{filename}' - wrong extension for format ('{found} != '{format}')"
                )),
            },
            _ if format != "raw" && self != Self::Rbd => Err(format!("unsupported format '{format}'")),
            _ if !filename.starts_with(&format!("vm-{owner}-")) => {
                Err(format!("illegal name '{filename}' - should be 'vm-{owner}-*'"))
            }
            _ if !filename.chars().all(|c| c.is_ascii_alphanumeric() || "._+-".contains(c)) => {
                Err(self.creation_failed(filename, "the name has an invalid character"))
            }
            _ => Ok(filename.into()),
        }
    }

    /// LVM allocates whole extents, and ZFS whole MiB.
    pub fn round_up(self, bytes: u64) -> u64 {
        let unit = match self {
            Self::Lvm | Self::LvmThin => 4 << 20,
            Self::Zfs | Self::Rbd => 1 << 20,
            Self::Files | Self::Backups => 1,
        };
        bytes.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
    }

    /// The keys of a storage's definition that say where its volumes are. Clients know file storage by `path`.
    pub fn location(self, storage: &str) -> Vec<(&'static str, String)> {
        match self {
            Self::Files => vec![("path", format!("/mnt/pve/{storage}"))],
            Self::Lvm => vec![("vgname", "pve".into())],
            Self::LvmThin => vec![("vgname", "pve".into()), ("thinpool", "data".into())],
            Self::Zfs => vec![("pool", "rpool/data".into())],
            Self::Rbd => vec![("pool", storage.into())],
            Self::Backups => vec![("datastore", storage.into())],
        }
    }

    pub fn path(self, storage: &str, name: &str) -> String {
        match self {
            Self::Lvm | Self::LvmThin => format!("/dev/pve/{name}"),
            Self::Zfs => format!("/dev/zvol/rpool/data/{name}"),
            Self::Rbd => format!("rbd:{storage}/{name}"),
            Self::Files if storage == "local" => format!("/var/lib/vz/images/{name}"),
            Self::Files | Self::Backups => format!("/mnt/pve/{storage}/images/{name}"),
        }
    }

    pub fn already_exists(self, storage: &str, name: &str) -> String {
        match self {
            Self::Lvm | Self::LvmThin => self.creation_failed(
                name,
                &format!("Logical Volume \"{name}\" already exists in volume group \"pve\""),
            ),
            Self::Zfs => self.creation_failed(name, "dataset already exists"),
            Self::Rbd => self.creation_failed(name, "(17) File exists"),
            Self::Files | Self::Backups => {
                format!("disk image '{}' already exists", self.path(storage, name))
            }
        }
    }

    pub fn no_space(self, name: &str, free: u64, wanted: u64) -> String {
        match self {
            Self::Lvm => format!("not enough free space ({free} < {})", wanted >> 10),
            Self::LvmThin => self.creation_failed(
                name,
                "Cannot create new thin volume, free space in thin pool pve/data reached threshold.",
            ),
            Self::Zfs => self.creation_failed(name, "out of space"),
            Self::Rbd => self.creation_failed(name, "(28) No space left on device"),
            Self::Files | Self::Backups => self.creation_failed(name, "No space left on device"),
        }
    }

    /// Why the size of a volume that does not exist cannot be read.
    pub fn missing(self, storage: &str, name: &str) -> String {
        match self {
            Self::Lvm | Self::LvmThin => format!("no such logical volume pve/{name}"),
            Self::Zfs => format!("zfs error: cannot open 'rpool/data/{name}': dataset does not exist"),
            Self::Rbd => format!("rbd error: rbd: error opening image {name}: (2) No such file or directory"),
            Self::Files | Self::Backups => format!("volume '{storage}:{name}' does not exist"),
        }
    }

    /// Whether deleting a volume that does not exist succeeds.
    pub fn forgives_second_delete(self) -> bool {
        matches!(self, Self::Files | Self::LvmThin | Self::Zfs)
    }

    pub fn inactive(self, storage: &str) -> String {
        match self {
            Self::Lvm | Self::LvmThin => "no such volume group 'pve'".into(),
            Self::Zfs => format!("could not activate storage '{storage}', zfs error: cannot import 'rpool'"),
            _ => format!("storage '{storage}' is not online"),
        }
    }

    fn creation_failed(self, name: &str, reason: &str) -> String {
        match self {
            Self::Lvm | Self::LvmThin => format!("lvcreate 'pve/{name}' error:   {reason}"),
            Self::Zfs => format!("zfs error: cannot create 'rpool/data/{name}': {reason}"),
            Self::Rbd => format!("rbd create '{name}' error: rbd: create error: {reason}"),
            Self::Files | Self::Backups => format!("unable to create image: qemu-img: {name}: {reason}"),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Files => "directory",
            Self::Lvm | Self::LvmThin => "lvm",
            Self::Zfs => "zfs",
            Self::Rbd => "rbd",
            Self::Backups => "PBS",
        }
    }
}

/// The format that a file's extension names.
pub(super) fn file_format(file: &str) -> Result<&str, String> {
    match file.rsplit_once('.') {
        Some((stem, format @ ("raw" | "qcow2" | "vmdk")))
            if !stem.is_empty() && !stem.contains(|c: char| c == '/' || c.is_whitespace()) =>
        {
            Ok(format)
        }
        _ => Err(format!("unable to parse volume filename '{file}'")),
    }
}
