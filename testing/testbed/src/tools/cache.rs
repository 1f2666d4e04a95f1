//! A directory of entries, each of which is complete or absent.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::wait_for;

const PARTIAL_PREFIX: &str = ".partial-";
const LOCK_TIMEOUT: Duration = Duration::from_secs(3600);

/// Concurrent and interrupted installs into it are safe.
pub struct Cache {
    dir: PathBuf,
}

impl Cache {
    /// The cache in `dir`, which need not exist yet.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Where the entry is, or would be.
    pub fn entry(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Unless the entry exists, has `create` make a directory at the path it is given, and moves that in.
    pub async fn fill(&self, name: &str, create: impl AsyncFnOnce(&Path) -> Result<()>) -> Result<()> {
        fs::create_dir_all(&self.dir).with_context(|| format!("creating {}", self.dir.display()))?;
        let _lock = self.lock().await?;
        if self.entry(name).exists() {
            return Ok(());
        }
        self.remove_interrupted_installs()?;
        let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempdir_in(&self.dir)?;
        let staged = partial.path().join(name);
        create(&staged).await?;
        Ok(fs::rename(staged, self.entry(name))?)
    }

    async fn lock(&self) -> Result<File> {
        let lock = File::create(self.dir.join(".lock"))?;
        if lock.try_lock().is_err() {
            eprintln!("Waiting for another install into {}", self.dir.display());
            wait_for("the cache's lock", LOCK_TIMEOUT, async || Ok(lock.try_lock()?)).await?;
        }
        Ok(lock)
    }

    fn remove_interrupted_installs(&self) -> Result<()> {
        for entry in fs::read_dir(&self.dir)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
                // An orphaned installer may still be writing there. It is in nobody's way.
                fs::remove_dir_all(entry.path()).ok();
            }
        }
        Ok(())
    }
}
