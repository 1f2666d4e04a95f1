//! The command line, and what reaches the terminal.

use std::process::Stdio;

use super::*;
use crate::harness::kubemoor;
use crate::proxmox::{bare_node, in_service, sim};

const BINARY: &str = env!("CARGO_BIN_EXE_kubemoor");

#[tokio::test]
async fn a_code_s_page_needs_no_cluster() {
    assert_snapshot!("page", Ask::new().text(&["explain", "builtinproviderid"], 0).await);
    assert_eq!(Ask::new().json(&["explain", "ForeignNode"]).await["severity"], "info");
}

#[tokio::test]
async fn what_cannot_be_run_exits_with_2_and_says_what_to_do() {
    let nodes = list([node(go_node(100))]);
    for (args, input, words) in [
        (&["explain", "InstanceNotFund"][..], "", "did you mean InstanceNotFound?"),
        (&["explain", "ingress/a"], "", "the kinds are"),
        (&["explain", "node"], "", "KIND/NAME"),
        (&["explain", "node/vm-10", "-f", "-"], &nodes, "did you mean vm-100?"),
        (&["explain", "pod/a", "-f", "-"], &nodes, "the dump has no pods"),
        (&["plan", "-f", "-"], &nodes, "--credentials-from-cluster"),
        (&["doctor", "-f", "-", "--cloud-provider=proxmox"], &nodes, "--cloud-config"),
        (
            &["doctor", "-f", "-"],
            &nodes[..900],
            "standard input:1: the dump is cut short\n  to make a good dump, run:\n  kubectl get nodes,",
        ),
        (&["doctor", "-f", "/nonexistent"], "", "cannot read /nonexistent"),
        (&["doctor", "--kubeconfig=/nonexistent"], "", "the file that --kubeconfig names"),
    ] {
        let ran = kubemoor(args, input).await;
        assert!(ran.code == 2 && ran.out.is_empty() && ran.err.contains(words), "{args:?}: {ran:#?}");
    }
}

#[tokio::test]
async fn text_from_the_cluster_or_the_cloud_cannot_steer_the_terminal() {
    let evil = "a\u{1b}[2J\u{9b}31m\u{202e}\r\nb";
    let pve = sim([100]).await;
    crate::proxmox::edit_vm(&pve, 100, |vm| vm.name = evil.into());
    let victim = in_service(100).label(evil, evil).taint(evil, evil, evil).address(evil, evil);
    let ask = Ask::dump([
        with(node(victim), json!({"metadata": {"name": evil}})),
        pod(&format!("{evil}/{evil}"), json!({"nodeSelector": {evil: evil}})),
    ]);
    let (ask, node, pod) = (ask.proxmox(&pve), format!("node/{evil}"), format!("pod/{evil}/{evil}"));
    for args in [&["doctor"][..], &["plan"], &["explain", &node], &["explain", &pod], &["explain", "node/a"]]
    {
        for format in ["text", "json"] {
            let Ran { code, out, err } = ask.run(&[args, &["-o", format]].concat()).await;
            assert_eq!(code, if args.contains(&"node/a") { 2 } else { 1 }, "{err}");
            assert!(
                !(out + &err).contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'),
                "{args:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_narrow_terminal_gets_short_lines_and_whole_commands() {
    let pve = sim([100]).await;
    let ask = Ask::dump([node(in_service(100))]).proxmox(&pve).env("COLUMNS", "50");
    for args in [&["doctor"][..], &["explain", "node/vm-100"], &["explain", "LabelsMissing"]] {
        let text = ask.run(args).await.out;
        let is_unbreakable = |line: &str| {
            line.trim().starts_with("kubectl ")
                || line.split_whitespace().last().is_some_and(|word| word.len() > 30)
        };
        assert!(text.lines().all(|line| line.chars().count() <= 50 || is_unbreakable(line)), "{text}");
    }
    let command =
        "kubectl label node vm-100 topology.kubernetes.io/region=lab topology.kubernetes.io/zone=pve-1";
    assert!(ask.text(&["doctor"], 1).await.contains(command));
}

#[tokio::test]
async fn colour_is_for_a_terminal_that_does_not_decline_it() {
    let dir = ScratchDir::new().unwrap();
    let dump = dir.write("dump", list([node(in_service(100))])).unwrap();
    for (no_color, has_colour) in [("", true), ("1", false)] {
        let mut command = Command::new("script");
        let line = format!("{BINARY} doctor -f {} 2>/dev/null", dump.display());
        command.args(["-qec", &line, "/dev/null"]).env("TERM", "xterm").env("NO_COLOR", no_color);
        let ran = run(command, "").await;
        assert!(ran.out.contains("LabelsMissing") && ran.out.contains('\u{1b}') == has_colour, "{ran:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let dir = ScratchDir::new().unwrap();
    let dump = dir.write("dump", list([node(bare_node(100).provider_id("k3s://vm-100"))])).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Command::new(BINARY)
        .args(["doctor", "-f"])
        .arg(dump)
        .stdout(writer)
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    assert_eq!((ran.status.code(), &*ran.stderr), (Some(1), &b""[..]));
}

#[tokio::test]
async fn shells_get_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(kubemoor(&["completions", shell], "").await.ok().contains("credentials-from-cluster"));
    }
}
