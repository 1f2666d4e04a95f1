//! Archives whose bytes depend only on the names and contents of their files.

use std::path::Path;

use anyhow::Result;
use kubemoor_testbed::host;
use tokio::process::Command;

use super::TIMEOUT;

/// Packs what `dir` holds, as root's and readable by all, whatever the umask.
pub async fn pack(dir: &Path, archive: &Path) -> Result<()> {
    let mut names =
        std::fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    let mut tar = Command::new("tar");
    tar.env_remove("TAR_OPTIONS").args(["--create", "--format=ustar", "--sort=name", "--mtime=@1"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX,a-s"]);
    host::run(tar.arg("--file").arg(archive).arg("--directory").arg(dir).args(names), TIMEOUT).await
}

/// Replaces `file` with its compressed form, and returns that.
pub async fn compress(file: &Path) -> Result<Vec<u8>> {
    host::run(Command::new("gzip").env_remove("GZIP").args(["--no-name", "--force"]).arg(file), TIMEOUT)
        .await?;
    Ok(std::fs::read(file.with_added_extension("gz"))?)
}
