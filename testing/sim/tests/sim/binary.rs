//! The `kubemoor-sim` program.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::client::Api;
use crate::proxmox;

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor-sim"));
    command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// Starts the program and reads its configuration.
async fn start(arguments: &[&str]) -> (Child, Vec<String>) {
    let mut child = command(arguments).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut configuration = Vec::new();
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        configuration.push(line);
    }
    (child, configuration)
}

fn setting<'c>(configuration: &'c [String], prefix: &str) -> &'c str {
    configuration.iter().find_map(|line| line.strip_prefix(prefix)).unwrap().trim_matches('\'')
}

#[tokio::test]
async fn proxmox_is_served_as_asked_until_interrupted() {
    let (mut child, configuration) =
        start(&["proxmox", "--instances", "2", "--latency", "1ms", "--pve-version", "8"]).await;
    let api = proxmox::with_token(setting(&configuration, "  - url: "));
    assert_eq!(api.get("/version").await.json["data"]["release"], "8.4");
    assert_eq!(
        api.get("/cluster/resources?type=vm").await.column("data", "name"),
        json!(["node-1", "node-2"])
    );

    let pid = rustix::process::Pid::from_raw(child.id().unwrap().try_into().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert!(child.wait().await.unwrap().success());
}

#[tokio::test]
async fn the_printed_hetzner_variables_work() {
    let (_child, variables) = start(&["hetzner", "--instances", "1"]).await;
    let token = setting(&variables, "export HCLOUD_TOKEN=");
    let api = Api::new(setting(&variables, "export HCLOUD_ENDPOINT="))
        .with("authorization", &format!("Bearer {token}"));
    assert_eq!(api.get("/servers").await.column("servers", "name"), json!(["node-1"]));
}

#[tokio::test]
async fn the_printed_cloud_conf_logs_in() {
    let (_child, conf) = start(&["openstack"]).await;
    let domain = json!({"name": setting(&conf, "domain-name = ")});
    let user = json!({"name": setting(&conf, "username = "), "password": setting(&conf, "password = "), "domain": domain});
    let login = json!({"auth": {
        "identity": {"methods": ["password"], "password": {"user": user}},
        "scope": {"project": {"name": setting(&conf, "tenant-name = "), "domain": domain}},
    }});
    assert_eq!(Api::new(setting(&conf, "auth-url = ")).post("/auth/tokens", &login).await.status, 201);
}

#[tokio::test]
async fn bad_arguments_are_explained() {
    for (arguments, explanation) in [
        (["proxmox", "--listen", "192.0.2.1:0"], "not a loopback address"),
        (["proxmox", "--latency", "soon"], "--latency"),
    ] {
        let output = command(&arguments).output().await.unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(explanation), "{output:?}");
    }
}
