//! Kubemoor's own earlier releases, built from the repository's history for the upgrade tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::host;
use crate::tools::Cache;

/// The commit of each release that stored something in a new form.
pub const RELEASES: [Release; 1] = [Release("e17ed86")];
const BUILD_TIMEOUT: Duration = Duration::from_secs(3600);

/// A release, by its commit.
#[derive(Clone, Copy, Debug)]
pub struct Release(&'static str);

impl Release {
    /// Whether this checkout has the commit, which a shallow clone or a source archive does not.
    pub async fn is_in_history(self) -> bool {
        let mut find = git();
        find.args(["cat-file", "-e", self.0]).stderr(Stdio::null());
        host::run(&mut find, BUILD_TIMEOUT).await.is_ok()
    }

    /// Builds it into the cache with this `cargo`, if it is not there.
    pub async fn install(self, mut cargo: Command) -> Result<()> {
        let build = async |dir: &Path| {
            eprintln!("Building the release {}, to upgrade from", self.0);
            let (source, archive) = (dir.with_file_name("source"), dir.with_file_name("source.tar"));
            fs::create_dir(&source)?;
            host::run(git().args(["archive", self.0, "--output"]).arg(&archive), BUILD_TIMEOUT).await?;
            host::run(Command::new("tar").current_dir(&source).arg("-xf").arg(&archive), BUILD_TIMEOUT)
                .await?;
            cargo.current_dir(&source).args([
                "build",
                "--locked",
                "--package=kubemoor",
                "--target-dir=target",
            ]);
            cargo.env("CARGO_INCREMENTAL", "0").env("CARGO_PROFILE_DEV_DEBUG", "false");
            host::run(&mut cargo, BUILD_TIMEOUT).await?;

            fs::create_dir(dir)?;
            fs::rename(source.join("target/debug/kubemoor"), dir.join("kubemoor"))?;
            Ok(fs::rename(source.join("charts"), dir.join("charts"))?)
        };
        cache()?.fill(self.0, build).await
    }

    /// The directory with its `kubemoor` and its `charts`.
    pub fn dir(self) -> Result<PathBuf> {
        let dir = cache()?.entry(self.0);
        ensure!(dir.exists(), "the release {} is not built: `cargo xtask test --all` builds it", self.0);
        Ok(dir)
    }
}

fn cache() -> Result<Cache> {
    Ok(Cache::new(host::cache_dir()?.join("releases")))
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    git
}
