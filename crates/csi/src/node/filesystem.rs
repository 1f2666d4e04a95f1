//! Making, checking and growing ext4 and XFS.

use std::path::Path;

use kubemoor_provider::volumes::FormatOptions;
use tonic::{Result, Status};

use super::host::HostProgram;
use super::machine::{LONG, Machine};
use super::survey::{MountEntry, NodeDevices, ScsiDisk};
use crate::capability::Filesystem;

/// The bit in e2fsck's exit status for errors that it did not correct. The lower bits mean success.
const UNCORRECTED: i32 = 4;

pub fn mkfs(filesystem: Filesystem, options: FormatOptions, device: &Path) -> HostProgram<'static> {
    let (program, inode_flag, prefix) = match filesystem {
        // As in the Go driver, no blocks are kept back for root.
        Filesystem::Ext4 => (HostProgram::new("mkfs.ext4", LONG).args(["-q", "-F", "-m0"]), "-I", ""),
        Filesystem::Xfs => (HostProgram::new("mkfs.xfs", LONG).args(["-q", "-f"]), "-i", "size="),
    };
    let sizes = [("-b", options.block_size), (inode_flag, options.inode_size)].into_iter();
    let sizes = sizes.filter_map(|(flag, size)| {
        Some([flag.to_owned(), format!("{prefix}{}", size.filter(|size| *size > 0)?)])
    });
    program.args(sizes.flatten()).arg(device)
}

impl Machine {
    /// Makes the repairs that are safe unattended. XFS needs none: it replays its log when mounted.
    pub fn check_ext4(&self, device: &Path) -> Result<()> {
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
    pub fn grow_filesystem(&self, survey: &NodeDevices, disk: &ScsiDisk, mount: &MountEntry) -> Result<()> {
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
            _ => HostProgram::new("resize2fs", LONG)
                .arg(survey.mapping(mount.device).map_or_else(|| disk.path(), |mapping| mapping.path())),
        };
        self.execute(&program).map(drop)
    }
}
