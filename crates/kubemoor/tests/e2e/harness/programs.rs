//! Commands that run to their end.

use std::io::Write;
use std::process::{Command, Stdio};

use kubemoor_testbed::tools::{self, Tool};

use super::TestCluster;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Its output, if it succeeded.
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:#?}");
        self.out
    }
}

/// Past the harness, which shows nothing of a test that passes.
pub fn say(line: &str) {
    std::io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// On a thread of its own, as the simulators run on the test's.
pub async fn run(mut command: Command, input: impl Into<Vec<u8>>) -> Ran {
    let input = input.into();
    let run = move || {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It may end without reading.
        _ = child.stdin.take().unwrap().write_all(&input);
        child.wait_with_output().unwrap()
    };
    let output = tokio::task::spawn_blocking(run).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub async fn kubemoor(args: &[&str], input: impl Into<Vec<u8>>) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor"));
    command.env_clear().args(args);
    run(command, input).await
}

impl TestCluster {
    /// As an administrator.
    pub async fn kubectl(&self, args: &[&str], input: &str) -> Ran {
        let mut command = Command::new(tools::locate(Tool::Kubectl).unwrap());
        command
            .env_clear()
            .env("HOME", self.control_plane.dir().path())
            .env("KUBECONFIG", self.control_plane.kubeconfig());
        command.arg("--request-timeout=60s").args(args);
        run(command, input).await
    }

    /// Runs a kubectl command with no quoted word, which `told` must hold.
    pub async fn follow_in(&self, told: &str, command: &str) {
        assert!(told.contains(&format!("kubectl {command}")), "{told}");
        self.kubectl(&Vec::from_iter(command.split(' ')), "").await.ok();
    }

    pub async fn apply(&self, manifests: &str) {
        self.kubectl(&["apply", "-f", "-"], manifests).await.ok();
    }
}
