//! The archive that a release offers for download, and the workflow that would publish it.

use kubemoor_testbed::Program;

use super::*;
use crate::proxmox::{joining, sim, start_cluster};

#[tokio::test]
async fn the_workflows_pass_actionlint() {
    let workflows = std::fs::read_dir(in_checkout(".github/workflows")).unwrap();
    let mut command = Command::new(tools::locate(Tool::Actionlint).unwrap());
    command.args(workflows.map(|entry| entry.unwrap().path()));
    run(command, "").await.ok();
}

#[tokio::test]
#[ignore = "needs the packed build: cargo xtask test --all"]
async fn the_archive_installs_elsewhere_and_its_program_runs_and_doctors() {
    let stem = format!("kubemoor-{VERSION}-linux-{{arch}}");
    let (archive, dir) = (packed(&format!("{stem}.tar.gz")), ScratchDir::new().unwrap());
    let mut verify = Command::new("sha256sum");
    verify.current_dir(archive.with_file_name("")).arg("--check").arg(archive.with_added_extension("sha256"));
    run(verify, "").await.ok();
    let mut unpack = Command::new("tar");
    unpack.current_dir(dir.path()).args(["--strip-components=1", "-xzf"]).arg(&archive);
    run(unpack, "").await.ok();
    let notices = std::fs::read_to_string(dir.path().join("NOTICES-crates.txt")).unwrap();
    assert!(notices.contains("\nrustls ") && notices.contains("Permission is hereby granted"));

    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(joining(100)).await;
    dir.write("config.yaml", sim.cloud_config()).unwrap();
    let cloud = ["--cloud-provider=proxmox", "--cloud-config=config.yaml"];
    let ask = async |program: &str, args: &[&str]| {
        let mut command = Command::new(dir.path().join(program));
        command
            .env_clear()
            .env("KUBECONFIG", k8s.control_plane.kubeconfig())
            .current_dir(dir.path())
            .args(args);
        run(command, "").await
    };
    let before = ask("kubemoor", &[&["doctor"], &cloud[..]].concat()).await;
    assert!(before.code == 1 && before.out.contains("[ControllerDown]"), "{before:#?}");
    assert!(ask("kubectl-moor", &["explain", "ControllerDown"]).await.ok().contains("ControllerDown"));

    let program = Program::new(dir.path().join("kubemoor")).current_dir(dir.path()).arg("run").args(cloud);
    let program = program.arg("--secure-port=0").flag("--kubeconfig", k8s.user.kubeconfig());
    let _kubemoor = program.spawn(dir.path().join("log")).unwrap();
    k8s.synced("vm-100").await;
    let after = ask("kubemoor", &[&["doctor"], &cloud[..]].concat()).await.ok();
    assert!(after.contains("Nothing is wrong"), "{after}");
}
