//! `--keep`: opens the API server to the user's shell, which is outside the namespace.

use std::fs;
use std::net::TcpListener;
use std::path::{self, Path};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubemoor_testbed::relay;
use kubemoor_testbed::tools::{self, Tool};

use super::scenes::STRANGER;
use super::stage::Stage;

/// Relays `listener`, which is the host's, to the API server. Returns only if that fails, or Kubemoor ends.
pub async fn serve(stage: &Stage, listener: TcpListener) -> Result<()> {
    let url = stage.cluster.url();
    let api_server = url.trim_start_matches("https://").parse()?;

    // The server's certificate names 127.0.0.1, whatever the port.
    let host_url = format!("https://{}", listener.local_addr()?);
    let kubeconfig = fs::read_to_string(stage.cluster.kubeconfig())?.replace(&url, &host_url);
    invite(stage, &stage.cluster.dir().write("host.kubeconfig", kubeconfig)?)?;

    let kubemoor = stage.kubemoor()?;
    tokio::select! {
        error = relay(listener, api_server) => Err(error).context("accepting a connection to the API server"),
        status = kubemoor.wait(Duration::MAX) => bail!("Kubemoor ended ({})\n{}", status?, kubemoor.log_tail()),
    }
}

fn invite(stage: &Stage, kubeconfig: &Path) -> Result<()> {
    let narrator = &stage.narrator;
    narrator.title("The cluster stays up until Ctrl-C");
    narrator.say("In another shell:");
    narrator.gap();
    for line in [
        format!("export KUBECONFIG={}", shell_word(kubeconfig)),
        format!("kubectl={}", shell_word(&path::absolute(tools::locate(Tool::Kubectl)?)?)),
        r#""$kubectl" get nodes -L topology.kubernetes.io/zone,node.kubernetes.io/instance-type"#.to_owned(),
        format!(r#""$kubectl" describe node {STRANGER}"#),
        r#""$kubectl" label node worker-2 topology.kubernetes.io/zone-   # Kubemoor puts it back"#.to_owned(),
        r#""$kubectl" get nodegroups"#.to_owned(),
        r#""$kubectl" get events"#.to_owned(),
        format!("tail -f {}", shell_word(&stage.log())),
    ] {
        narrator.command(&line);
    }
    Ok(())
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
