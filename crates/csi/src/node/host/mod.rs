//! Access to the machine's disks, mounts and programs. Every method blocks, and all decisions are left to the callers.

mod linux;
mod mountinfo;
mod program;
mod sysfs;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

pub use self::linux::Linux;
pub use self::mountinfo::parse as parse_mountinfo;
pub use self::program::{HostProgram, ProgramOutput};
use super::options::MountOptions;
use super::survey::{Device, GuestDisk, NodeDevices};

/// What is at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathEntry {
    Absent,
    Directory,
    File { is_empty: bool },
    Block(Device),
    Link,
    Other,
}

/// Each array holds the total, used and available amounts, in that order.
pub struct FilesystemUsage {
    pub bytes: [u64; 3],
    pub inodes: [u64; 3],
}

pub type Pin = Box<dyn Send>;

pub trait Host: Send + Sync {
    fn survey(&self) -> io::Result<NodeDevices>;
    /// What the kubelet reports as the Node's `bootID`.
    fn boot_id(&self) -> io::Result<String>;
    /// Looks for disks whose arrival the kernel missed.
    fn scan(&self) -> io::Result<()>;
    /// Sets the disk running, and has the kernel read its size and identity again.
    fn refresh(&self, disk: &GuestDisk) -> io::Result<()>;
    /// Holds the disk open. While the result lives, the kernel gives its name to no other disk, even if it is
    /// unplugged.
    fn pin(&self, disk: &GuestDisk) -> io::Result<Pin>;
    fn is_zero(&self, disk: &GuestDisk, ranges: &[Range<u64>]) -> io::Result<bool>;
    /// Fails if the disk is in use.
    fn zero(&self, disk: &GuestDisk, ranges: &[Range<u64>]) -> io::Result<()>;
    /// Fails only if the program could not start, or did not end by itself in time.
    fn run(&self, program: &HostProgram<'_>) -> io::Result<ProgramOutput>;

    fn mount(&self, source: &Path, target: &Path, kind: &str, options: &MountOptions) -> io::Result<()>;
    fn bind(&self, source: &Path, target: &Path) -> io::Result<()>;
    /// Changes the flags of one mount, and not of its filesystem.
    fn restrict(&self, target: &Path, options: &MountOptions) -> io::Result<()>;
    fn unmount(&self, target: &Path) -> io::Result<()>;
    fn usage(&self, path: &Path) -> io::Result<FilesystemUsage>;
    /// How many errors the ext4 filesystem on the device with kernel name `name` has recorded.
    fn ext4_errors(&self, name: &str) -> u64;

    /// Resolves symlinks so that the path matches the mount table. A symlink in its last component is not followed.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    fn entry(&self, path: &Path) -> io::Result<PathEntry>;
    /// Reads no more than `most` bytes.
    fn read_text(&self, path: &Path, most: u64) -> io::Result<String>;
    fn create_directory(&self, path: &Path) -> io::Result<()>;
    fn create_file(&self, path: &Path) -> io::Result<()>;
    /// An empty file that outlasts a crash.
    fn create_durably(&self, path: &Path) -> io::Result<()>;
    /// Removes a file, or an empty directory.
    fn remove(&self, path: &Path) -> io::Result<()>;
}
