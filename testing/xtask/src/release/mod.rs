//! What a release holds: `cargo xtask image` and `cargo xtask archive`.

mod archive;
mod binary;
mod debian;
mod images;
mod notices;
mod oci;
mod rootfs;
mod tar;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use kubemoor_testbed::{ScratchDir, host};
use tokio::process::Command;

use self::binary::Binary;
use self::debian::Packages;
use self::images::Limit;
use crate::cargo;
use crate::interrupt::or_interrupt;
use crate::output::{note, print};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The name under which the images are imported. No registry elsewhere can answer to it.
pub const LOCAL_REPOSITORY: &str = "localhost/kubemoor";
const TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(clap::Args)]
pub struct Args {
    /// Pack this kubemoor, for amd64 or arm64, in place of a new release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,

    /// Where to put the result [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    async fn prepare(&self) -> Result<(Binary, PathBuf)> {
        let (built, dist) = (cargo::built("release", "kubemoor")?, cargo::target_dir()?.join("dist"));
        if self.binary.is_none() {
            cargo::build(["build", "--release", "--locked", "--package=kubemoor"]).await?;
        }
        let binary = Binary::read(self.binary.as_ref().unwrap_or(&built)).await?;
        let out = self.out.clone().unwrap_or(dist);
        fs::create_dir_all(&out).with_context(|| format!("creating {}", out.display()))?;
        Ok((binary, std::path::absolute(out)?))
    }
}

pub async fn image(args: Args) -> Result<ExitCode> {
    // Before a build that takes minutes.
    debian::apt_get()?;
    let (binary, out) = args.prepare().await?;
    or_interrupt(async {
        // Fetched anew each time, so that an image has the latest security updates.
        let dir = ScratchDir::new()?;
        debian::fetch(images::PACKAGES, binary.architecture, dir.path()).await?;
        for image in images::build(&binary, &Packages::at(dir.path())?, &out, Limit::Enforced).await? {
            print(image);
        }
        Ok(ExitCode::SUCCESS)
    })
    .await
}

pub async fn archive(args: Args) -> Result<ExitCode> {
    let (binary, out) = args.prepare().await?;
    print(or_interrupt(archive::build(&binary, &out)).await?.display());
    Ok(ExitCode::SUCCESS)
}

/// Whether this machine can assemble images.
pub fn has_apt() -> bool {
    debian::apt_get().is_ok()
}

/// Packs the test build as a release is packed, which spares the tests an optimised build. They
/// find the result in `dist`, beside the binary.
pub async fn build_for_tests() -> Result<()> {
    note("Packing the test build into an archive and images");
    let out = &cargo::built("debug", "dist")?;
    fs::create_dir_all(out)?;
    let dir = ScratchDir::new()?;
    let stripped = dir.path().join("kubemoor");
    let mut strip = Command::new("strip");
    host::run(strip.arg("-o").arg(&stripped).arg(cargo::built("debug", "kubemoor")?), TIMEOUT).await?;
    let binary = Binary::read(&stripped).await?;
    archive::build(&binary, out).await?;
    if has_apt() {
        let packages = debian::cached(images::PACKAGES, binary.architecture).await?;
        images::build(&binary, &packages, out, Limit::Waived).await?;
    }
    Ok(())
}

/// Writes a file, and the directories above it.
fn put(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, contents)
    };
    write().with_context(|| format!("writing {}", path.display()))
}

/// Copies a file with its mode, and makes the directories above it.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let copy = || {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from, to)
    };
    copy().map(drop).with_context(|| format!("copying {}", from.display()))
}
