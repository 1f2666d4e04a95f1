//! Moves a task into a network namespace that has only loopback.
//!
//! The servers that tasks start are other people's programs, whose defaults name real hosts and metadata
//! addresses.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::host;
use tokio::process::Command;

/// Holds the ID of the process that has moved, so that no descendant takes the mark for its own.
const MOVED: &str = "KUBEMOOR_ISOLATED_PID";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Awaits `prepare` while the network is still there, and returns inside the namespace.
///
/// To get there, this process executes itself again with the same arguments. Whatever precedes the call
/// therefore runs twice, while `prepare` runs once. Where the kernel refuses, it says so and just returns.
pub async fn enter_after(prepare: impl Future<Output = Result<()>>) -> Result<()> {
    let pid = std::process::id().to_string();
    if env::var(MOVED).is_ok_and(|moved| moved == pid) {
        return Ok(());
    }
    // Asked first: once a build has replaced the file, the kernel reports it as deleted.
    let this_program = env::current_exe()?;
    prepare.await?;

    if let Err(reason) = probe().await {
        eprintln!("warning: no network namespace ({reason:#}); going on, as every endpoint is on loopback");
        return Ok(());
    }
    let error =
        isolated()?.arg(this_program).args(env::args_os().skip(1)).env(MOVED, pid).as_std_mut().exec();
    Err(error).context("entering a network namespace")
}

async fn probe() -> Result<()> {
    let mut trial = isolated()?;
    trial.arg("true").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(PROBE_TIMEOUT, trial.output()).await?.context("running unshare")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// A command that becomes its further arguments, in a new namespace.
fn isolated() -> Result<Command> {
    let ip = host::find_program("ip").context("ip, from iproute2, is not installed")?;
    let loopback_up = ["--net", "--", "sh", "-c", r#""$0" link set lo up && exec "$@""#];
    let mut command = Command::new("unshare");
    if host::is_root() {
        command.args(loopback_up).arg(ip);
    } else {
        // The user namespace's capabilities are kept just long enough to bring loopback up.
        command.args(["--map-current-user", "--keep-caps"]).args(loopback_up).arg(ip);
        command.args(["setpriv", "--inh-caps=-all", "--ambient-caps=-all", "--"]);
    }
    Ok(command)
}
