//! Moves a task into a network namespace that has only loopback.
//!
//! The servers that tasks start are other people's programs, whose defaults name real hosts and metadata
//! addresses.

use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Stdio};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, Error, Result, ensure};
use kubemoor_testbed::host;
use tokio::process::Command;

use crate::output::note;

/// Holds the ID of the process that has moved, so that no descendant takes the mark for its own.
const MOVED: &str = "KUBEMOOR_ISOLATED_PID";
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Awaits `prepare` while the network is still there, and returns inside the namespace.
///
/// To get there, this process executes itself again with the same arguments. Whatever precedes the call
/// therefore runs twice, while `prepare` runs once. Where the kernel refuses, it says so and goes on.
pub async fn enter_after(prepare: impl Future<Output = Result<()>>) -> Result<()> {
    // Asked first: once a build has replaced the file, the kernel reports it as deleted.
    enter_as(&env::current_exe()?, prepare).await
}

/// Like [`enter_after`], but goes on as `program`, which is another build of this one.
pub async fn enter_as(program: &Path, prepare: impl Future<Output = Result<()>>) -> Result<()> {
    if has_moved() {
        return Ok(());
    }
    prepare.await?;
    Err(execute(program, Stdio::inherit()).await)
}

/// Like [`enter_after`], and brings along a listener on a free port of the host's loopback.
///
/// A socket stays in the namespace that it was made in. This one crosses over as standard input.
pub async fn enter_with_listener(prepare: impl Future<Output = Result<()>>) -> Result<TcpListener> {
    if has_moved() {
        return Ok(io::stdin().as_fd().try_clone_to_owned()?.into());
    }
    let this_program = env::current_exe()?;
    prepare.await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("listening on loopback")?;
    Err(execute(&this_program, OwnedFd::from(listener).into()).await)
}

fn has_moved() -> bool {
    env::var(MOVED).is_ok_and(|moved| moved == process::id().to_string())
}

/// Replaces this process with `program`, in a new namespace if there can be one. Returns only on failure.
async fn execute(program: &Path, stdin: Stdio) -> Error {
    let mut command = match probe().await.and_then(|()| isolated()) {
        Ok(mut command) => {
            command.arg(program);
            command
        }
        Err(reason) => {
            note(format!(
                "warning: no network namespace ({reason:#}); going on, as every endpoint is on loopback"
            ));
            Command::new(program)
        }
    };
    command.args(env::args_os().skip(1)).env(MOVED, process::id().to_string()).stdin(stdin);
    Error::new(command.as_std_mut().exec()).context(format!("executing {}", program.display()))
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
