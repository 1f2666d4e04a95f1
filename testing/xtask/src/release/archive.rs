//! The command-line program, for download.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kubemoor_testbed::{ScratchDir, sha256};

use super::binary::Binary;
use super::{VERSION, put, tar};

/// Writes the archive and its checksum into `out`, and returns the archive's path.
pub async fn build(binary: &Binary, out: &Path) -> Result<PathBuf> {
    let stem = format!("kubemoor-{VERSION}-linux-{}", binary.architecture.name);
    let scratch = ScratchDir::new()?;
    let (contents, packed) = (scratch.path().join("contents"), scratch.path().join("archive.tar"));
    let dir = contents.join(&stem);
    binary.install(&dir.join("kubemoor"), &dir)?;
    symlink("kubemoor", dir.join("kubectl-moor"))?;
    tar::pack(&contents, &packed).await?;

    let (name, bytes) = (format!("{stem}.tar.gz"), tar::compress(&packed).await?);
    put(&out.join(&name), &bytes)?;
    put(&out.join(format!("{name}.sha256")), format!("{}  {name}\n", sha256(&bytes)))?;
    Ok(out.join(name))
}
