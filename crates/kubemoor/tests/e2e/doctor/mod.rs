//! `doctor`, `explain` and `plan`. Most cases need no API server: they give a dump and a simulated cloud.

mod containers;
mod controllers;
mod delivery;
mod drivers;
mod false_alarms;
mod live;
mod network;
mod nodes;
mod objects;
mod octavia;
mod outages;
mod pods;
mod published;
mod storage;
mod terminal;
mod volumes;

use std::process::Command;

use insta::assert_snapshot;
use kubemoor_sim::{HetznerSim, ProxmoxSim};
use kubemoor_testbed::ScratchDir;
use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::{Value, json};

use self::objects::*;
use crate::harness::{Ran, run};

/// What is asked of `kubemoor`, apart from the subcommand.
struct Ask {
    dir: ScratchDir,
    flags: Vec<String>,
    variables: Vec<(&'static str, String)>,
    dump: String,
}

impl Ask {
    fn new() -> Self {
        let variables = vec![("COLUMNS", "110".to_owned())];
        Self { dir: ScratchDir::new().unwrap(), flags: Vec::new(), variables, dump: String::new() }
    }

    fn dump(objects: impl IntoIterator<Item = Value>) -> Self {
        Self { dump: list(objects), ..Self::new() }.flag("--from-file=-")
    }

    fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    fn env(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    fn cloud(self, provider: &str, config: &str) -> Self {
        let path = self.dir.write("config", config).unwrap();
        self.flag(format!("--cloud-provider={provider}")).flag(format!("--cloud-config={}", path.display()))
    }

    fn proxmox(self, sim: &ProxmoxSim) -> Self {
        self.cloud("proxmox", &sim.cloud_config())
    }

    fn hetzner(mut self, sim: &HetznerSim) -> Self {
        self.variables.extend(sim.cloud_env());
        self.flag("--cloud-provider=hcloud")
    }

    async fn run(&self, args: &[&str]) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor"));
        command.env_clear().envs(self.variables.clone()).args(args).args(&self.flags);
        run(command, self.dump.clone()).await
    }

    /// The text of a command that must exit with `code`.
    async fn text(&self, args: &[&str], code: i32) -> String {
        let ran = self.run(args).await;
        assert_eq!(ran.code, code, "{}{}", ran.out, ran.err);
        ran.out
    }

    async fn json(&self, args: &[&str]) -> Value {
        let ran = self.run(&[args, &["-o", "json"]].concat()).await;
        serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:#?}"))
    }

    /// Each of `doctor`'s Findings, as its code and the name of its object.
    async fn findings(&self) -> Vec<String> {
        let report = self.json(&["doctor"]).await;
        let brief = |finding: &Value| {
            let (code, name) = (finding["code"].as_str().unwrap(), finding["object"]["name"].as_str());
            format!("[{code}] {}", name.unwrap_or("cluster"))
        };
        report["findings"].as_array().unwrap().iter().map(brief).collect()
    }

    /// `doctor`'s first Finding with this code, which must have each of `words`.
    async fn finding(&self, code: &str, words: &[&str]) -> Value {
        let report = self.json(&["doctor"]).await;
        let found = report["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == code);
        let found = found.unwrap_or_else(|| panic!("no {code} in {report:#}"));
        assert!(words.iter().all(|word| found.to_string().contains(word)), "{words:?} in {found:#}");
        found.clone()
    }

    async fn assert_cleared(&self, code: &str) {
        let findings = self.findings().await;
        assert!(!findings.iter().any(|finding| finding.starts_with(&format!("[{code}]"))), "{findings:?}");
    }

    async fn assert_healthy(&self) {
        let text = self.text(&["doctor"], 0).await;
        assert!(text.starts_with("Checked\n") && text.contains("\nNothing is wrong"), "{text}");
    }
}

/// The Findings, without the list of what was not checked.
fn findings_of(text: &str) -> &str {
    text.split("Not checked").next().unwrap().trim_end()
}
