//! `cargo xtask live`, on each simulator and on real OpenStack.

#![cfg(test)]

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use kubemoor_sim::hetzner::Hetzner;
use kubemoor_sim::proxmox::{Acl, Cluster, Storage, TOKEN_SECRET, TaskFault, Version, Vm};
use kubemoor_sim::{Fault, HetznerSim, OpenStackSim, ProxmoxSim, openstack};
use kubemoor_testbed::{OpenStack, Process, Program, ScratchDir, Signal};

const PATIENCE: Duration = Duration::from_secs(400);
const PLACE: &str = "--pool=scratch --storage=ceph --vmids=9000-9009";

struct Live {
    process: Process,
    _dir: ScratchDir,
}

impl Live {
    /// `config` goes to `--cloud-config`, unless it is empty.
    fn start(line: &str, config: &str, env: Vec<(&str, String)>) -> Self {
        let (xtask, dir) = (Path::new(env!("CARGO_BIN_EXE_xtask")), ScratchDir::new().unwrap());
        let kubemoor = xtask.with_file_name("kubemoor");
        assert!(kubemoor.exists(), "these tests need the package kubemoor to be built too");
        // It finds the control plane's programs by these.
        let tools = ["HOME", "XDG_CACHE_HOME", "KUBEMOOR_CACHE_DIR", "KUBEBUILDER_ASSETS"];
        let tools = tools.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut program = Program::new(xtask).arg("live").args(line.split(' ')).flag("--binary", kubemoor);
        if !config.is_empty() {
            program = program.flag("--cloud-config", dir.write("config", config).unwrap());
        }
        Self { process: program.envs(tools).envs(env).spawn(dir.path().join("live.log")).unwrap(), _dir: dir }
    }

    /// Returns all that it printed.
    async fn ends(&self, succeeds: bool, words: &[&str]) -> String {
        let (status, said) = (self.process.wait(PATIENCE).await.unwrap(), self.process.log());
        assert!(status.success() == succeeds && words.iter().all(|word| said.contains(word)), "{said}");
        said
    }

    async fn passes(&self) {
        let said = self.ends(true, &["ok      All that was made is gone", "Every check passed."]).await;
        assert!(!said.contains("skipped"), "{said}");
    }

    async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        self.process
            .wait_until(what, PATIENCE, async || holds().then_some(()).context("not yet"))
            .await
            .unwrap();
    }

    async fn interrupt_when(&self, what: &str, holds: impl Fn() -> bool) {
        self.until(what, holds).await;
        self.process.signal(Signal::INT).unwrap();
    }
}

/// With a stranger's VM and disk just beside what the run may use.
async fn proxmox(version: Version) -> ProxmoxSim {
    let mut pve = Cluster::seeded(version, 2);
    pve.set_acl(Acl::administrator());
    pve.storages.insert("ceph".into(), Storage::images("rbd"));
    pve.vms.extend([9003, 200_000_000].map(|vmid| (vmid, Vm::new("theirs").stopped())));
    pve.add_volume("pve-1", "ceph:vm-9999-theirs", 1 << 30);
    ProxmoxSim::start(pve).await.unwrap()
}

fn holdings(sim: &ProxmoxSim) -> String {
    sim.read(|pve| format!("{:?} {:?}", pve.vms, pve.volumes))
}

#[tokio::test]
async fn on_proxmox_every_check_passes_and_nothing_else_is_touched() {
    let sim = proxmox(Version::Pve9).await;
    let before = holdings(&sim);
    Live::start(&format!("proxmox --yes --copies {PLACE}"), &sim.cloud_config(), vec![]).passes().await;
    assert_eq!(holdings(&sim), before);
}

#[tokio::test]
async fn a_server_is_made_and_destroyed_and_a_wrong_type_makes_nothing() {
    let sim = proxmox(Version::Pve9).await;
    sim.edit(|pve| pve.vms.insert(9100, Vm::template("worker")));
    let before = holdings(&sim);
    let spec = r#"--spec={"type":"2VCPU-4GB","image":"worker","zone":"pve-1","proxmox":{"vmids":{"first":9003,"last":9005}}}"#;
    Live::start(&format!("servers --yes {spec}"), &sim.cloud_config(), vec![]).passes().await;
    assert_eq!(holdings(&sim), before);

    let sim = HetznerSim::start(Hetzner::seeded(1)).await.unwrap();
    let line =
        |kind| format!(r#"servers --yes --spec={{"type":"{kind}","image":"debian-12","hetzner":{{}}}}"#);
    let env = || sim.cloud_env().into_iter().collect();
    Live::start(&line("cx23"), "", env()).passes().await;
    Live::start(&line("huge"), "", env())
        .ends(false, &["FAILED  A server is made", "no server type", "ok      All that was"])
        .await;
    assert_eq!(sim.edit(|account| account.project().servers.len()), 1);
}

#[tokio::test]
async fn nothing_is_made_without_a_yes_or_where_something_is() {
    let sim = proxmox(Version::Pve8).await;
    for (line, words) in [
        (PLACE, &["the VMs 9000 to 9002 on host pve-1, in pool scratch", "nothing was made"][..]),
        ("--yes --pool=p --storage=ceph --vmids=9001-9009", &["VMID 9003 is taken"]),
        ("--yes --pool=p --storage=ceph --vmids=9999-10001", &["has disks of VMID 9999"]),
        ("--yes --pool=p --storage=none --vmids=9000-9002", &["pvesm status"]),
    ] {
        Live::start(&format!("proxmox {line}"), &sim.cloud_config(), vec![]).ends(false, words).await;
    }
    assert_eq!(sim.calls().writes, 0);
}

#[tokio::test]
async fn a_proxmox_that_breaks_an_assumption_fails_that_check_and_is_cleaned_up() {
    let sim = proxmox(Version::Pve8).await;
    let before = holdings(&sim);
    sim.edit(|pve| pve.task_faults.push(TaskFault::fail("resize", "it cannot")));
    let live = Live::start(&format!("proxmox --yes {PLACE}"), &sim.cloud_config(), vec![]);
    let said =
        live.ends(false, &["FAILED  It grows", "it cannot", "ok      All that was made is gone"]).await;
    assert!(!said.contains(TOKEN_SECRET) && holdings(&sim) == before, "{said}");
}

#[tokio::test]
async fn ctrl_c_during_a_copy_leaves_nothing_on_proxmox() {
    let sim = proxmox(Version::Pve9).await;
    let before = holdings(&sim);
    sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmclone")));
    let live = Live::start(&format!("proxmox --yes --copies {PLACE}"), &sim.cloud_config(), vec![]);
    live.interrupt_when("the clone", || sim.read(|pve| pve.tasks.iter().any(|task| task.kind == "qmclone")))
        .await;
    live.until("the clean-up", || live.process.log().contains("Cleaning up")).await;
    sim.edit(|pve| pve.release_tasks());
    live.ends(false, &["ok      All that was made is gone", "interrupted"]).await;
    assert_eq!(holdings(&sim), before);
}

#[tokio::test]
async fn on_hetzner_every_check_passes_and_ctrl_c_leaves_no_balancer() {
    let sim = HetznerSim::start(Hetzner::seeded(2)).await.unwrap();
    let start = || {
        Live::start(
            "hcloud --yes --volumes --location=fsn1 --server=node-1 --server=node-2",
            "",
            sim.cloud_env(),
        )
    };
    let balancers = || sim.edit(|hetzner| hetzner.project().load_balancers.len());
    start().passes().await;
    assert_eq!(balancers(), 0);

    // The balancer is made, and can get no target.
    sim.cloud().inject(Fault::status(500).path("add_target"));
    let live = start();
    live.interrupt_when("the balancer", || balancers() == 1).await;
    live.ends(false, &["ok      All that was made is gone", "interrupted"]).await;
    assert_eq!(balancers(), 0);
}

#[tokio::test]
async fn on_simulated_openstack_every_check_passes() {
    let mut cloud = openstack::OpenStack::default();
    cloud.region().set_up_project("192.0.2.0/24");
    for n in 1..=2 {
        cloud.region().add_server(openstack::Server::new(&format!("node-{n}")).ip(&format!("192.0.2.1{n}")));
    }
    let sim = OpenStackSim::start(cloud).await.unwrap();
    Live::start("openstack --yes --volumes --server=node-1 --server=node-2", &sim.cloud_config(), vec![])
        .passes()
        .await;
    assert!(sim.edit(|cloud| cloud.region().balancers.is_empty()));
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn on_real_openstack_every_check_passes() {
    let project = OpenStack::shared().await.unwrap().create_project("live").await.unwrap();
    for name in ["a", "b"] {
        project.server(name).create().await.unwrap();
    }
    let config = std::fs::read_to_string(project.cloud_conf()).unwrap();
    Live::start("openstack --yes --volumes --server=a --server=b", &config, vec![]).passes().await;
    assert!(project.octavia().list("loadbalancers").await.unwrap().is_empty());
    assert!(project.neutron().list("floatingips").await.unwrap().is_empty());
}
