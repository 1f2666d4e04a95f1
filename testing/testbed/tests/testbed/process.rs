use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::{Process, Program, ScratchDir, Signal, eventually};

use crate::TIMEOUT;

fn shell(dir: &ScratchDir, script: &str) -> Result<Process> {
    Program::new("sh").args(["-c", script]).spawn(dir.path().join("sh.log"))
}

/// What follows `prefix` on a line of the log.
async fn logged(process: &Process, prefix: &str) -> String {
    eventually(prefix, TIMEOUT, async || {
        let log = process.log();
        let value = log.split_once(prefix).and_then(|(_, rest)| rest.split_once('\n'));
        Ok(value.context("it is not in the log")?.0.to_owned())
    })
    .await
}

async fn assert_ends(pid: &str) {
    eventually("the process to end", TIMEOUT, async || {
        // An orphan stays a zombie for as long as init takes to reap it.
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        ensure!(stat.is_empty() || stat.contains(") Z "), "{stat}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_process_is_measured_signalled_and_awaited() {
    let dir = ScratchDir::new().unwrap();
    let process = shell(&dir, "trap 'exit 7' TERM; echo \"home=$HOME\" >&2; while :; do :; done").unwrap();
    assert_eq!(logged(&process, "home=").await, "");

    eventually("some CPU time", TIMEOUT, async || {
        ensure!(process.cpu_time()? > Duration::ZERO);
        Ok(())
    })
    .await;
    assert!(process.peak_memory().unwrap() > 100_000);
    assert!(process.wait(Duration::from_millis(20)).await.is_err());

    process.signal(Signal::TERM).unwrap();
    assert_eq!(process.wait(TIMEOUT).await.unwrap().code(), Some(7));
    assert!(process.signal(Signal::TERM).is_err());
}

#[tokio::test]
async fn a_drop_ends_the_children_too() {
    let dir = ScratchDir::new().unwrap();
    let process = shell(&dir, "sleep 600 & echo child=$!; wait").unwrap();
    let child = logged(&process, "child=").await;
    drop(process);
    assert_ends(&child).await;
}

#[tokio::test]
async fn a_process_outlives_the_thread_that_started_it() {
    let dir = ScratchDir::new().unwrap();
    let process = std::thread::scope(|scope| {
        let start = || {
            let process =
                shell(&dir, "trap 'exit 7' TERM; echo state=up; while :; do sleep 0.05; done").unwrap();
            tokio::runtime::Runtime::new().unwrap().block_on(logged(&process, "state="));
            process
        };
        scope.spawn(start).join().unwrap()
    });
    process.signal(Signal::TERM).unwrap();
    assert_eq!(process.wait(TIMEOUT).await.unwrap().code(), Some(7));
}

/// Runs itself again as the owner that gets killed.
#[tokio::test]
async fn a_killed_owner_leaves_no_process_and_its_directory_is_swept() {
    let dir = ScratchDir::new().unwrap();
    if std::env::var_os("PLAY_THE_OWNER").is_some() {
        let process = shell(&dir, "echo pid=$$; exec sleep 600").unwrap();
        println!("pid={}\ndir={}", logged(&process, "pid=").await, dir.path().display());
        process.wait(TIMEOUT).await.unwrap();
        return;
    }
    let owner = Program::new(std::env::current_exe().unwrap())
        .args(["a_killed_owner_leaves_no_process", "--nocapture"])
        .env("PLAY_THE_OWNER", "1")
        .spawn(dir.path().join("owner.log"))
        .unwrap();
    let (pid, abandoned) = (logged(&owner, "pid=").await, logged(&owner, "dir=").await);

    owner.signal(Signal::KILL).unwrap();

    assert_ends(&pid).await;
    eventually("the directory to be swept", TIMEOUT, async || {
        ScratchDir::sweep();
        ensure!(!Path::new(&abandoned).exists());
        Ok(())
    })
    .await;
    assert!(dir.path().exists());
}
