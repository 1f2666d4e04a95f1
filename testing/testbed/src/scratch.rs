//! Temporary directories that do not pile up when their owner is killed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};
use rustix::fs::{Access, access, statvfs};
use tempfile::{NamedTempFile, TempDir};

const PREFIX: &str = "kubemoor-testbed-";
/// Locked for as long as the directory is in use.
const OWNER_FILE: &str = ".owner";
const TMPFS: &str = "/dev/shm";
/// A container's `/dev/shm` is often 64 MiB, which etcd's log alone would fill.
const TMPFS_ROOM: u64 = 2 << 30;

/// A private temporary directory, in memory where there is room. It is removed on drop.
#[derive(Debug)]
pub struct ScratchDir {
    dir: TempDir,
    _owner: File,
}

impl ScratchDir {
    /// Creates an empty directory.
    pub fn new() -> Result<Self> {
        static SWEEP: Once = Once::new();
        SWEEP.call_once(Self::sweep);

        let parent = parent();
        let dir = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("creating a directory in {}", parent.display()))?;
        // Locked before it gets its name, so that a sweep never takes a new directory for an old one.
        let owner = NamedTempFile::new_in(&dir)?;
        owner.as_file().lock()?;
        let owner = owner.persist(dir.path().join(OWNER_FILE))?;
        Ok(Self { dir, _owner: owner })
    }

    /// The directory's absolute path.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Writes a file in the directory, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        fs::write(&path, contents).with_context(|| format!("writing {}", path.display()))?;
        Ok(path)
    }

    /// Removes the directories that this user's dead processes left behind, as far as it can.
    pub fn sweep() {
        for parent in [PathBuf::from(TMPFS), std::env::temp_dir()] {
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                if is_abandoned(&entry) {
                    fs::remove_dir_all(entry.path()).ok();
                }
            }
        }
    }
}

fn parent() -> PathBuf {
    let roomy = statvfs(TMPFS).is_ok_and(|fs| fs.f_bavail.saturating_mul(fs.f_frsize) >= TMPFS_ROOM);
    if roomy && access(TMPFS, Access::WRITE_OK).is_ok() { TMPFS.into() } else { std::env::temp_dir() }
}

fn is_abandoned(entry: &fs::DirEntry) -> bool {
    let user = rustix::process::geteuid().as_raw();
    entry.file_name().to_string_lossy().starts_with(PREFIX)
        && entry.metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user)
        && File::open(entry.path().join(OWNER_FILE)).is_ok_and(|owner| owner.try_lock().is_ok())
}
