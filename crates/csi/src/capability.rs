//! How a volume is to be used.

use std::fmt;

use tonic::Status;

use crate::proto::VolumeCapability;
use crate::proto::volume_capability::AccessType;
use crate::proto::volume_capability::access_mode::Mode;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub access: VolumeAccess,
    /// The access mode is read-only. Publish requests also have a `readonly` flag of their own.
    pub is_read_only: bool,
    /// `ReadWriteOncePod`.
    pub is_exclusive: bool,
    /// `ReadWriteMany` or `ReadOnlyMany`.
    pub is_shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeAccess {
    Block,
    Mount { filesystem: Filesystem, flags: MountFlags },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filesystem {
    Ext2,
    Ext3,
    Ext4,
    Xfs,
    Btrfs,
}

/// Mount options, one per entry. They may hold secrets, so `Debug` leaves them out.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct MountFlags(Vec<String>);

/// Why a capability cannot be served. As a `Status` it is `INVALID_ARGUMENT`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("the request lacks {0}")]
    Missing(&'static str),
    #[error(
        "a volume is attached to one Node at a time; use the access mode ReadWriteOnce or ReadWriteOncePod"
    )]
    ManyNodes,
    #[error(
        "two Nodes would corrupt a filesystem that both mount; use the access mode ReadWriteOnce, or volumeMode Block"
    )]
    SharedFilesystem,
    #[error(
        "the filesystem {0:?} is not supported; set csi.storage.k8s.io/fstype to ext4, xfs, btrfs, ext3 or ext2"
    )]
    Filesystem(String),
    #[error(
        "entry {position} of mountOptions {fault}; correct it in the StorageClass, and in the PersistentVolume if there is one"
    )]
    MountFlag { position: usize, fault: &'static str },
}

impl From<Unsupported> for Status {
    fn from(reason: Unsupported) -> Self {
        Self::invalid_argument(reason.to_string())
    }
}

impl Capability {
    /// `multi_attach` is whether the driver can attach a raw block volume to several Nodes.
    pub fn read(capability: Option<&VolumeCapability>, multi_attach: bool) -> Result<Self, Unsupported> {
        let capability = capability.ok_or(Unsupported::Missing("a volume capability"))?;
        let mode = capability.access_mode.unwrap_or_default().mode();
        let is_shared = matches!(
            mode,
            Mode::MultiNodeReaderOnly | Mode::MultiNodeSingleWriter | Mode::MultiNodeMultiWriter
        );
        if mode == Mode::Unknown {
            return Err(Unsupported::Missing("a known access mode"));
        }
        if is_shared && !multi_attach {
            return Err(Unsupported::ManyNodes);
        }
        let access = match capability.access_type.as_ref().ok_or(Unsupported::Missing("an access type"))? {
            AccessType::Block(_) => VolumeAccess::Block,
            AccessType::Mount(_) if is_shared => return Err(Unsupported::SharedFilesystem),
            AccessType::Mount(mount) => VolumeAccess::Mount {
                filesystem: Filesystem::named(&mount.fs_type)?,
                flags: MountFlags::read(&mount.mount_flags)?,
            },
        };
        Ok(Self {
            access,
            is_read_only: mode == Mode::SingleNodeReaderOnly,
            is_exclusive: mode == Mode::SingleNodeSingleWriter,
            is_shared,
        })
    }

    /// Reads a list of capabilities. Fails if it is empty, or if any is unsupported.
    pub fn read_all(capabilities: &[VolumeCapability], multi_attach: bool) -> Result<Vec<Self>, Unsupported> {
        if capabilities.is_empty() {
            return Err(Unsupported::Missing("a volume capability"));
        }
        capabilities.iter().map(|capability| Self::read(Some(capability), multi_attach)).collect()
    }

    pub fn is_block(&self) -> bool {
        self.access == VolumeAccess::Block
    }
}

impl Filesystem {
    fn named(name: &str) -> Result<Self, Unsupported> {
        match name.trim().to_ascii_lowercase().as_str() {
            "" | "ext4" => Ok(Self::Ext4),
            "ext3" => Ok(Self::Ext3),
            "ext2" => Ok(Self::Ext2),
            "xfs" => Ok(Self::Xfs),
            "btrfs" => Ok(Self::Btrfs),
            _ => Err(Unsupported::Filesystem(name.to_owned())),
        }
    }

    /// Whether it can mount what blkid or the kernel calls `kind`.
    pub fn mounts(self, kind: &str) -> bool {
        kind == self.name() || (self == Self::Ext4 && matches!(kind, "ext2" | "ext3"))
    }

    pub fn is_ext(self) -> bool {
        matches!(self, Self::Ext2 | Self::Ext3 | Self::Ext4)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Btrfs => "btrfs",
            Self::Ext2 => "ext2",
            Self::Ext3 => "ext3",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

impl MountFlags {
    /// An entry may list several options, as `mount -o` does. SELinux contexts quote their commas.
    fn read(entries: &[String]) -> Result<Self, Unsupported> {
        let mut flags = Vec::new();
        for (entry, position) in entries.iter().zip(1..) {
            let mut is_quoted = false;
            let separates = |character| {
                is_quoted ^= character == '"';
                character == ',' && !is_quoted
            };
            for flag in entry.split(separates).map(str::trim).filter(|flag| !flag.is_empty()) {
                match fault_of(flag) {
                    Some(fault) => return Err(Unsupported::MountFlag { position, fault }),
                    None => flags.push(flag.to_owned()),
                }
            }
        }
        Ok(Self(flags))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

fn fault_of(flag: &str) -> Option<&'static str> {
    const OTHER_OPERATIONS: [&str; 7] = ["bind", "rbind", "move", "remount", "loop", "offset", "helper"];
    const OTHER_DEVICES: [&str; 6] = ["source", "device", "journal_dev", "journal_path", "logdev", "rtdev"];
    let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
    let is_context = matches!(name, "context" | "fscontext" | "defcontext" | "rootcontext");
    let is_quoted_whole = value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .is_some_and(|inner| !inner.contains('"'));
    if !flag.chars().all(|character| character.is_ascii_graphic()) {
        Some("holds a space or an unprintable character")
    } else if flag.contains('"') && !(is_context && is_quoted_whole) {
        // Only SELinux honours quotes. A filesystem would split at the commas inside them.
        Some("has quotes, which belong only around an SELinux context")
    } else if flag.contains('/') || OTHER_DEVICES.contains(&name) {
        Some("names a path or another device")
    } else if OTHER_OPERATIONS.contains(&name) || name.starts_with("X-mount.") {
        Some("asks for something other than a plain mount of the volume")
    } else {
        None
    }
}

impl fmt::Debug for MountFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} mount flags", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::volume_capability::{AccessMode, MountVolume};

    fn read(mode: Mode, fs_type: &str, flags: &[&str]) -> Result<Capability, Unsupported> {
        let mount_flags = flags.iter().map(ToString::to_string).collect();
        let mount = MountVolume { fs_type: fs_type.to_owned(), mount_flags, ..Default::default() };
        Capability::read(
            Some(&VolumeCapability {
                access_type: Some(AccessType::Mount(mount)),
                access_mode: Some(AccessMode { mode: mode.into() }),
            }),
            true,
        )
    }

    #[test]
    fn a_filesystem_is_a_known_one_on_one_node() {
        assert_eq!(read(Mode::MultiNodeReaderOnly, "", &[]), Err(Unsupported::SharedFilesystem));
        assert_eq!(read(Mode::SingleNodeWriter, "zfs", &[]), Err(Unsupported::Filesystem("zfs".into())));
        assert!(matches!(read(Mode::Unknown, "", &[]), Err(Unsupported::Missing(_))));
        let capability = read(Mode::SingleNodeReaderOnly, "XFS ", &[]).unwrap();
        assert!(capability.is_read_only);
        assert!(matches!(capability.access, VolumeAccess::Mount { filesystem: Filesystem::Xfs, .. }));
    }

    #[test]
    fn options_are_split_at_commas_outside_a_context() {
        let context = r#"context="system_u:object_r:container_file_t:s0:c1,c2""#;
        let flags = MountFlags::read(&[format!("noatime, discard,{context},"), "ro".into()]).unwrap();
        assert_eq!(flags.iter().collect::<Vec<_>>(), ["noatime", "discard", context, "ro"]);
    }

    #[test]
    fn no_option_reaches_another_path_or_device() {
        let hostile = [
            "ro,bind",
            "logdev=sdc",
            "journal_dev=2064",
            "usrjquota=../a",
            "ro /etc",
            "a=\"b,bind\"",
            "context=\"a",
            "a\0",
        ];
        for flag in hostile {
            let refusal = read(Mode::SingleNodeWriter, "", &["noatime", flag]);
            assert!(matches!(refusal, Err(Unsupported::MountFlag { position: 2, .. })), "{flag}");
        }
    }
}
