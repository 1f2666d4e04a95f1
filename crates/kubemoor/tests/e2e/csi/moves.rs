//! `kubemoor volume`, beside Kubernetes' own binder.

use std::process::Command;

use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kubemoor_csi::proto::Volume;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_sim::proxmox::{Acl, Content, TaskFault};
use kubemoor_testbed::{Process, Program, eventually, rbac};
use serde_json::json;

use super::*;
use crate::harness::{PATIENCE, Ran, TestCluster, ZONE};

pub struct Stage {
    pub fixture: Fixture,
    _binder: Process,
}

impl Stage {
    pub async fn start() -> Self {
        let k8s = TestCluster::start(rbac::proxmox_csi_controller()).await;
        let _binder = volume_controllers(&k8s);
        let fixture = Fixture::without_nodes(k8s, cluster(), root_config).await;
        fixture.k8s.add(node(101)).await;
        Self { fixture, _binder }
    }

    /// A bound claim on `pve-1`, whose disk holds its name.
    pub async fn claim(&self, name: &str, policy: &str) -> Volume {
        self.claim_of("storage=zfs", name, policy).await
    }

    async fn claim_of(&self, class: &str, name: &str, policy: &str) -> Volume {
        let fixture = &self.fixture;
        let volume = fixture.volume(&format!("pvc-{name}"), class).await;
        fixture.sim.edit(|pve| _ = pve.volume_mut("pve-1", &disk(&volume)).unwrap().write(name));
        let rules = json!([{ "key": ZONE, "operator": "In", "values": ["pve-1"] }]);
        let spec = json!({
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "storageClassName": "fast",
            "persistentVolumeReclaimPolicy": policy,
            "claimRef": { "namespace": "default", "name": name },
            "csi": { "driver": CSI_DRIVER, "volumeHandle": volume.volume_id },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": rules }] } },
        });
        create(fixture.volumes(), json!({ "metadata": { "name": format!("pvc-{name}") }, "spec": spec }))
            .await;
        fixture.add_claim(name, "fast", json!({ "made-as": name })).await;
        let is_bound = async || {
            let phase = fixture.claims().get(name).await?.status.and_then(|status| status.phase);
            ensure!(phase.as_deref() == Some("Bound"), "it is {phase:?}");
            Ok(())
        };
        eventually("the claim to be bound", PATIENCE, is_bound).await;
        volume
    }

    fn arguments(&self, line: &str) -> Vec<String> {
        let files = [
            ("kubeconfig", self.fixture.k8s.control_plane.kubeconfig().to_owned()),
            ("config", self.fixture.k8s.control_plane.dir().path().join("config")),
        ];
        let flags = files.map(|(flag, path)| format!("--{flag}={}", path.display()));
        format!("volume {line}").split(' ').map(str::to_owned).chain(flags).collect()
    }

    pub async fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor"));
        command.env_clear().args(self.arguments(&format!("{line} --timeout=120")));
        crate::harness::run(command, "").await
    }

    async fn fails(&self, line: &str, words: &str) {
        let ran = self.run(line).await;
        assert!(ran.code == 2 && ran.err.contains(words), "{ran:#?}");
    }

    /// Kills the command once it has said `words`, unless it has ended.
    async fn kill_at(&self, line: &str, words: &str) {
        self.run_until(line, words).await.kill();
    }

    async fn run_until(&self, line: &str, words: &str) -> Process {
        self.run_binary_until(THIS_BUILD.as_ref(), line, words).await
    }

    pub async fn run_binary_until(&self, binary: &std::path::Path, line: &str, words: &str) -> Process {
        let log =
            self.fixture.k8s.control_plane.dir().path().join(format!("{line} {words}.log").replace('/', "-"));
        let process = Program::new(binary).args(self.arguments(line)).spawn(log).unwrap();
        let has_said = async || {
            ensure!(process.log().contains(words), "{}", process.log());
            Ok(())
        };
        eventually(words, PATIENCE, has_said).await;
        process
    }

    pub async fn is_unfinished(&self) -> bool {
        json!(self.fixture.volumes().list(&Default::default()).await.unwrap().items)
            .to_string()
            .contains("kubemoor.dev/volume-job")
    }

    /// Each claim as `name, as it was first made: what its disk holds, where, and its policy`.
    pub async fn state(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for claim in self.fixture.claims().list(&Default::default()).await.unwrap() {
            let claim = json!(claim);
            let volume = json!(
                self.fixture.volumes().get(claim["spec"]["volumeName"].as_str().unwrap()).await.unwrap()
            );
            let (spec, handle) = (&volume["spec"], volume["spec"]["csi"]["volumeHandle"].as_str().unwrap());
            let host = handle.split('/').nth(1).unwrap();
            assert_eq!(
                (&claim["status"]["phase"], &spec["claimRef"]["uid"]),
                (&json!("Bound"), &claim["metadata"]["uid"])
            );
            assert_eq!(
                spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"][0],
                host
            );
            let content =
                self.fixture.sim.read(|pve| pve.volume(host, &disk(&bare(handle))).unwrap().content.clone());
            let Content::Data(data) = content else { panic!("{handle} holds {content:?}") };
            let (name, first) = (&claim["metadata"]["name"], &claim["metadata"]["annotations"]["made-as"]);
            lines.push(
                format!("{name}, {first}: {data} {host} {}", spec["persistentVolumeReclaimPolicy"])
                    .replace('"', ""),
            );
        }
        lines
    }
}

#[tokio::test]
async fn a_migration_goes_on_after_a_kill_at_any_step_and_the_source_goes_last() {
    let stage = Stage::start().await;
    let (fixture, volume) = (&stage.fixture, stage.claim("db", "Delete").await);
    fixture.sim.reset_calls();
    let steps = stage.run("migrate db pve-2 --delete-source --dry-run").await.ok();
    assert!(steps.contains("5/5 delete the disk lab/pve-1/zfs/vm-9999-pvc-db"), "{steps}");
    assert!(fixture.sim.calls().writes == 0 && !stage.is_unfinished().await);

    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("imgcopy")));
    stage.kill_at("migrate db pve-2 --delete-source", "Proxmox is copying").await;
    refused(
        fixture.publish(&volume, "vm-101").await,
        Code::FailedPrecondition,
        &["kubemoor volume migrate db pve-2"],
    );
    stage.fails("rename db other", "unfinished").await;
    fixture.sim.edit(|pve| pve.release_tasks());
    stage.run("migrate db pve-2").await.ok();
    assert_eq!(stage.state().await, ["db, db: db pve-2 Delete"]);

    for (step, host) in [("2/5", "pve-3"), ("3/5", "pve-1"), ("4/5", "pve-2"), ("5/5", "pve-3")] {
        stage.kill_at(&format!("migrate db {host} --delete-source"), step).await;
        stage.run(&format!("migrate db {host}")).await.ok();
        assert_eq!(stage.state().await, [format!("db, db: db {host} Delete")]);
        assert_eq!((fixture.disks().len(), stage.is_unfinished().await), (1, false));
    }

    let said = stage.run("migrate db pve-1").await.ok();
    assert!(said.ends_with("run on pve-3: pvesm free zfs:vm-9999-pvc-db\n"), "{said}");
    assert_eq!((stage.state().await, fixture.disks().len()), (vec!["db, db: db pve-1 Delete".into()], 2));
}

#[tokio::test]
async fn several_claims_are_all_checked_and_then_migrate_in_turn() {
    let stage = Stage::start().await;
    for name in ["a", "b"] {
        stage.claim(name, "Delete").await;
    }
    stage.fails("migrate a b typo pve-2", "claim typo").await;
    assert_eq!(stage.state().await, ["a, a: a pve-1 Delete", "b, b: b pve-1 Delete"]);
    let ran = stage.run("migrate a b pve-2").await;
    assert!(ran.code == 0 && ran.err.matches("pvesm free").count() == 2, "{ran:#?}");
    assert_eq!(stage.state().await, ["a, a: a pve-2 Delete", "b, b: b pve-2 Delete"]);
}

#[tokio::test]
async fn a_token_migrates_a_volume_and_again_from_where_that_left_it() {
    let stage = Stage::start().await;
    let fixture = &stage.fixture;
    fixture.sim.edit(|pve| pve.set_acl(Acl::csi_with_copies()));
    fixture.k8s.write("config", &fixture.sim.cloud_config());
    stage.claim_of("storage=local-lvm", "db", "Delete").await;
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmclone")));
    stage.kill_at("migrate db pve-2 --delete-source", "Proxmox is copying").await;
    fixture.sim.edit(|pve| pve.release_tasks());
    stage.run("migrate db pve-2").await.ok();
    assert_eq!((stage.state().await, fixture.disks().len()), (vec!["db, db: db pve-2 Delete".into()], 1));

    let said = stage.run("migrate db pve-3").await.ok();
    assert!(said.contains("run on pve-2: qm set ") && said.contains("&& qm destroy "), "{said}");
    assert_eq!((stage.state().await, fixture.disks().len()), (vec!["db, db: db pve-3 Delete".into()], 2));
}

#[tokio::test]
async fn a_migration_that_cannot_work_leaves_the_volume_as_it_was() {
    let stage = Stage::start().await;
    let (fixture, volume) = (&stage.fixture, stage.claim("db", "Retain").await);
    fixture.sim.edit(|pve| {
        pve.add_volume("pve-3", &disk(&volume), 1 << 30).write("stale");
        pve.task_faults.push(TaskFault::kill("imgcopy").times(1));
    });
    stage.fails("migrate db pve-3", "exists already").await;
    stage.fails("migrate db ../x", "pve-1, pve-2, pve-3").await;
    stage.fails("migrate ../db pve-2", "cannot be a claim's name").await;
    stage.fails("migrate db pve-2", "called off").await;
    assert_eq!((fixture.disks().len(), stage.is_unfinished().await), (2, false));

    let mut pod = pod_with("user", "db");
    pod["spec"]["nodeName"] = json!("no-such-node");
    let pods = Api::<Pod>::default_namespaced(fixture.k8s.control_plane.client());
    create(pods.clone(), pod).await;
    fixture.publish(&volume, "vm-101").await.unwrap();
    stage.fails("migrate db pve-2", "used by pod user").await;
    let waiting = stage.run_until("migrate db pve-2 --force", "attached to VM 101").await;
    assert!(pods.get_opt("user").await.unwrap().is_none());
    stage.fails("--dry-run migrate db pve-2 --abort", "--dry-run").await;
    stage.run("migrate db pve-2 --abort").await.ok();
    assert!(
        !waiting.wait(PATIENCE).await.unwrap().success() && waiting.log().contains("taken this job over")
    );
    assert_eq!(
        (stage.state().await, stage.is_unfinished().await),
        (vec!["db, db: db pve-1 Retain".into()], false)
    );

    fixture.unpublish(&volume, "vm-101").await.unwrap();
    stage.run("m db pve-2 --delete-source").await.ok();
    assert_eq!((stage.state().await, fixture.disks().len()), (vec!["db, db: db pve-2 Retain".into()], 3));
}

#[tokio::test]
async fn rename_and_swap_go_on_after_a_kill_at_any_step() {
    let stage = Stage::start().await;
    tokio::join!(stage.claim("a", "Delete"), stage.claim("b", "Retain"));
    stage.fails("rename a b", "exists already").await;
    let states =
        [["a, a: b pve-1 Retain", "b, b: a pve-1 Delete"], ["a, a: a pve-1 Delete", "b, b: b pve-1 Retain"]];
    for (step, state) in ["3/10", "5/10", "7/10", "8/10"].into_iter().zip(states.iter().cycle()) {
        stage.kill_at("swap a b", step).await;
        if stage.is_unfinished().await {
            stage.run("swap b a").await.ok();
        }
        assert_eq!(stage.state().await, state);
    }
    stage.kill_at("rename a c", "4/5").await;
    if stage.is_unfinished().await {
        stage.run("rename a c").await.ok();
    }
    assert_eq!(stage.state().await, ["b, b: b pve-1 Retain", "c, a: a pve-1 Delete"]);
    assert!(!stage.is_unfinished().await);
}

#[tokio::test]
async fn a_migration_can_use_the_installed_controller_s_config() {
    let stage = Stage::start().await;
    stage.claim("data", "Delete").await;
    let k8s = &stage.fixture.k8s;
    let kubeconfig = format!("--kubeconfig={}", k8s.control_plane.kubeconfig().display());
    let migrate = ["volume", "migrate", "data", "pve-2", "--credentials-from-cluster", &kubeconfig];
    assert!(crate::harness::kubemoor(&migrate, "").await.err.contains("found no CSI controller"));

    let manifests = include_str!("../../../../../deploy/proxmox-csi.yaml");
    k8s.apply(manifests).await;
    let config = format!("--from-literal=config.yaml={}", root_config(&stage.fixture.sim));
    k8s.kubectl(&["-n", "kube-system", "create", "secret", "generic", "kubemoor", &config], "").await.ok();
    let ran = crate::harness::kubemoor(&migrate, "").await;
    assert!(
        ran.code == 0 && ran.err.contains("credentials of Deployment kube-system/kubemoor-csi-controller"),
        "{ran:?}"
    );
    assert!(stage.state().await[0].contains("pve-2"));
}
