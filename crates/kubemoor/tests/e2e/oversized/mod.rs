//! Input that is too large, too deep or endless, given to the binary under a cap on memory. No API server is needed.

mod answers;
mod files;

use std::process::Command;

use kubemoor_testbed::ScratchDir;

use crate::harness::run;

const MIB: usize = 1 << 20;
const NODE: &str =
    r#"{"kind": "Node", "metadata": {"name": "a"}, "spec": {"providerID": "proxmox://r/100"}}"#;
const PROXMOX: &str = "doctor -f node --cloud-provider=proxmox --cloud-config=input";
const OPENSTACK: &str = "doctor -f node --cloud-provider=openstack --cloud-config=input";
const SEVERAL: &str = "doctor -f node --config=input";
const TOKEN: &str = "token_id: a@b!c, token_secret: d";

/// Runs a command beside the files `input` and `node`. It must fail in good order, and say `words`.
async fn assert_says(command_line: &str, input: &str, words: &str) {
    // Shown if the kernel ends it.
    println!("expecting {words:?} of {command_line}");
    let dir = ScratchDir::new().unwrap();
    dir.write("input", input).unwrap();
    dir.write("node", NODE).unwrap();
    let mut command = Command::new("prlimit");
    command.args([&format!("--data={}", 512 * MIB), "--cpu=60", "--core=0", env!("CARGO_BIN_EXE_kubemoor")]);
    command.args(command_line.split(' ')).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(dir.path());
    let ran = run(command, "").await;
    let said = ran.out + &ran.err;
    assert!(said.len() < 100_000, "it prints {} bytes", said.len());
    assert!(matches!(ran.code, 1 | 2) && said.contains(words), "{}: {said}", ran.code);
}

/// `count` copies of `pattern`, each with its number for `@@`.
fn numbered(pattern: &str, count: usize) -> String {
    (0..count).map(|number| pattern.replace("@@", &number.to_string())).collect()
}

fn cloud_conf(url: &str) -> String {
    format!("[Global]\nauth-url = {url}/v3\nusername = a\npassword = b\n")
}

fn several(clouds: &str) -> String {
    format!("apiVersion: kubemoor.dev/v1alpha1\nkind: Config\nclouds: [{clouds}]")
}
