//! The reader's shell: `kubectl`, `helm` and `kubemoor`, in a directory that has the chart and the manifests.

use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{Machine, ScratchDir, eventually};

use super::*;
use crate::harness::{PATIENCE, Ran, run};

/// For one block, whose commands may wait for longer.
const DEADLINE_SECONDS: &str = "420";

pub struct Shell {
    pub home: ScratchDir,
    /// What takes a command to the machine that it runs on.
    entrance: Vec<OsString>,
}

impl Shell {
    /// With the administrator's kubeconfig.
    pub fn of(k8s: &TestCluster) -> Self {
        let shell = Self::new();
        std::fs::create_dir(shell.home.path().join(".kube")).unwrap();
        symlink(k8s.control_plane.kubeconfig(), shell.home.path().join(".kube/config")).unwrap();
        shell
    }

    pub fn on(machine: &Machine) -> Self {
        let shell = Self::new();
        Self { entrance: machine.entrance(shell.home.path()), ..shell }
    }

    fn new() -> Self {
        let shell = Self { home: ScratchDir::new().unwrap(), entrance: Vec::new() };
        std::fs::create_dir(shell.home.path().join("bin")).unwrap();
        shell.link("bin/kubectl", &tools::locate(Tool::Kubectl).unwrap());
        shell.link("bin/kubemoor", env!("CARGO_BIN_EXE_kubemoor").as_ref());
        for folder in ["charts", "deploy"] {
            shell.link(folder, &in_checkout(folder));
        }
        shell.always_set("");
        shell
    }

    pub fn link(&self, name: &str, target: &Path) {
        let link = self.home.path().join(name);
        _ = std::fs::remove_file(&link);
        symlink(target.canonicalize().unwrap(), link).unwrap();
    }

    /// Has `helm` add these flags when it installs Kubemoor's chart, for what only a test's cluster needs.
    pub fn always_set(&self, flags: &str) {
        let helm = tools::locate(Tool::Helm).unwrap().canonicalize().unwrap();
        let script = format!(
            "#!/bin/sh\ncase \"$1 $2\" in 'install kubemoor') set -- \"$@\" {flags} ;; esac\nexec '{}' \"$@\"\n",
            helm.display()
        );
        let path = self.home.write("bin/helm", script).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    pub fn save(&self, name: &str, text: &str) {
        self.home.write(name, text).unwrap();
    }

    /// Stops at the first command that fails.
    pub async fn attempt(&self, script: &str, variables: &[(&str, &str)]) -> Ran {
        let home = self.home.path();
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin", home.display());
        let mut bash = Command::new("/usr/bin/timeout");
        bash.args(["--kill-after=5", DEADLINE_SECONDS]).args(&self.entrance);
        bash.args(["bash", "-euo", "pipefail", "-c", script]).current_dir(home);
        bash.env_clear().env("PATH", path).env("HOME", home).env("REGISTRY", "localhost");
        bash.envs(variables.iter().copied());
        run(bash, "").await
    }

    pub async fn run_with(&self, script: &str, variables: &[(&str, &str)]) -> String {
        let ran = self.attempt(script, variables).await;
        assert_eq!(ran.code, 0, "{script}\n{}{}", ran.out, ran.err);
        ran.out
    }

    pub async fn run(&self, script: &str) -> String {
        self.run_with(script, &[]).await
    }

    /// Repeats commands that only read, until they exit with `code` and print `words`.
    pub async fn until(&self, script: &str, variables: &[(&str, &str)], code: i32, words: &str) -> String {
        let check = async || {
            let ran = self.attempt(script, variables).await;
            ensure!(ran.code == code && ran.out.contains(words), "{}\n{}{}", ran.code, ran.out, ran.err);
            Ok(ran.out)
        };
        eventually(&format!("`{script}` to print {words:?}"), PATIENCE * 2, check).await
    }

    pub async fn until_it_prints(&self, script: &str, words: &str) -> String {
        self.until(script, &[], 0, words).await
    }
}
