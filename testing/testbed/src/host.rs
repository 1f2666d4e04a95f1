//! This machine: its programs, its network and the user's cache.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use tokio::process::Command;

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether this network namespace has no route but through loopback.
pub fn is_loopback_only() -> bool {
    let routes = |table| std::fs::read_to_string(Path::new("/proc/self/net").join(table));
    // The IPv4 table has a heading and omits local routes. The IPv6 table is absent if IPv6 is off.
    routes("route").is_ok_and(|table| table.lines().count() <= 1)
        && routes("ipv6_route").unwrap_or_default().lines().all(|route| route.ends_with(" lo"))
}

/// Looks for a program on `PATH`, then in the system directories that a user's `PATH` often omits.
pub fn find_program(name: &str) -> Option<PathBuf> {
    find_in(&path_dirs(), name).or_else(|| find_in(&["/usr/sbin".into(), "/sbin".into()], name))
}

/// Runs a set-up step in the foreground, where the user sees its progress and Ctrl-C reaches it.
pub async fn run(command: &mut Command, timeout: Duration) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    let status = tokio::time::timeout(timeout, command.stdin(Stdio::null()).kill_on_drop(true).status())
        .await
        .with_context(|| format!("{name} did not finish in {timeout:?}"))?
        .with_context(|| format!("starting {name}"))?;
    ensure!(status.success(), "{name} failed ({status})");
    Ok(())
}

/// Where installed servers are kept: `$KUBEMOOR_CACHE_DIR`, or `kubemoor` in the XDG cache directory.
pub fn cache_dir() -> Result<PathBuf> {
    let dir = path_from_env("KUBEMOOR_CACHE_DIR")
        .or_else(|| Some(path_from_env("XDG_CACHE_HOME")?.join("kubemoor")))
        .or_else(|| Some(env::home_dir()?.join(".cache/kubemoor")))
        .context("this user has no home directory: set KUBEMOOR_CACHE_DIR")?;
    Ok(std::path::absolute(dir)?)
}

/// This machine's architecture, as Go names it.
pub(crate) fn architecture() -> Result<&'static str> {
    match env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("the testbed does not run on {other}"),
    }
}

/// The path in an environment variable. An empty one counts as unset.
pub fn path_from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The absolute path of the file that a variable must name.
pub fn required_path(variable: &str) -> Result<PathBuf> {
    let path = path_from_env(variable).with_context(|| format!("{variable} is not set"))?;
    path.canonicalize().with_context(|| format!("{variable} names {}", path.display()))
}

pub(crate) fn path_dirs() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect()
}

pub(crate) fn find_in(dirs: &[PathBuf], name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    dirs.iter().map(|dir| dir.join(name)).find(is_program)
}
