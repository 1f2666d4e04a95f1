//! Making, checking and growing filesystems.

use std::path::Path;

use kubemoor_provider::volumes::FormatOptions;
use tonic::{Result, Status};

use super::host::HostProgram;
use super::machine::{LONG, Machine};
use super::survey::{GuestDisk, MountEntry, NodeDevices};
use crate::capability::Filesystem;

/// The bit in e2fsck's exit status for errors that it did not correct. The lower bits mean success.
const UNCORRECTED: i32 = 4;

/// Turns off what a kernel before 5.10 cannot mount, or mounts only as an experiment.
const XFS_FOR_OLD_KERNELS: [&str; 4] = ["-m", "bigtime=0,inobtcount=0,reflink=0,rmapbt=0", "-i", "nrext64=0"];

pub fn mkfs(filesystem: Filesystem, options: &FormatOptions, device: &Path) -> HostProgram<'static> {
    // As in the Go drivers, no blocks are kept back for root.
    const EXT: &[&str] = &["-q", "-F", "-m0"];
    let (program, own, inode_flag, prefix) = match filesystem {
        Filesystem::Ext2 => (HostProgram::new("mkfs.ext2", LONG), EXT, "-I", ""),
        Filesystem::Ext3 => (HostProgram::new("mkfs.ext3", LONG), EXT, "-I", ""),
        Filesystem::Ext4 => (HostProgram::new("mkfs.ext4", LONG), EXT, "-I", ""),
        Filesystem::Xfs => (HostProgram::new("mkfs.xfs", LONG), &["-q", "-f"][..], "-i", "size="),
        Filesystem::Btrfs => {
            return HostProgram::new("mkfs.btrfs", LONG).args(&options.arguments).arg("-q").arg(device);
        }
    };
    let plain = (filesystem == Filesystem::Xfs && options.suits_old_kernels).then_some(XFS_FOR_OLD_KERNELS);
    let program = program.args(&options.arguments).args(own).args(plain.into_iter().flatten());
    let sizes = [("-b", options.block_size), (inode_flag, options.inode_size)].into_iter();
    let sizes = sizes.filter_map(|(flag, size)| {
        Some([flag.to_owned(), format!("{prefix}{}", size.filter(|size| *size > 0)?)])
    });
    program.args(sizes.flatten()).arg(device)
}

impl Machine {
    /// Makes the repairs that are safe unattended. XFS and Btrfs need none: they replay their logs when mounted.
    pub fn check_ext(&self, device: &Path) -> Result<()> {
        let output = self.run(&HostProgram::new("e2fsck", LONG).arg("-p").arg(device))?;
        if output.code & UNCORRECTED != 0 {
            return Err(Status::failed_precondition(format!(
                "the filesystem is damaged; copy the disk, then run e2fsck on {} by hand ({})",
                device.display(),
                output.complaint()
            )));
        }
        if output.code != 0 {
            tracing::warn!(device = %device.display(), "e2fsck gave {}", output.complaint());
        }
        Ok(())
    }

    /// Grows a mounted filesystem to the size of its device.
    pub fn grow_filesystem(&self, survey: &NodeDevices, disk: &GuestDisk, mount: &MountEntry) -> Result<()> {
        // A pod's mount may be read-only where the staged one is not.
        let mut mounts = survey.mounts.iter().filter(|other| other.device == mount.device);
        let writable = mounts.find(|other| !other.is_read_only() && !other.is_filesystem_read_only);
        let writable = writable.ok_or_else(|| {
            Status::failed_precondition(
                "the filesystem is mounted read-only; it grows once it is mounted writable",
            )
        })?;
        let program = match &*mount.kind {
            "xfs" => HostProgram::new("xfs_growfs", LONG).arg("-d").arg(&writable.point),
            "btrfs" => {
                HostProgram::new("btrfs", LONG).args(["filesystem", "resize", "max"]).arg(&writable.point)
            }
            _ => HostProgram::new("resize2fs", LONG)
                .arg(survey.mapping(mount.device).map_or_else(|| disk.path(), |mapping| mapping.path())),
        };
        self.execute(&program).map(drop)
    }
}
