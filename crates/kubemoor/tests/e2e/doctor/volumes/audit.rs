//! Disks that have no volume, and the checks that the CSI controller repeats.

use anyhow::ensure;
use kubemoor_testbed::{Program, eventually, rbac};

use super::*;
use crate::harness::PATIENCE;

impl Environment {
    fn add_disk(&self, id: &str) {
        self.pve.edit(|pve| _ = pve.add_volume("pve-1", id, 3 * GIB));
    }
}

#[tokio::test]
async fn a_disk_with_no_volume_is_reported_and_listed_and_never_deleted() {
    let environment = Environment::start().await;
    let (k8s, pve) = (&environment.k8s, &environment.pve);
    environment.attached("data", "local-lvm", 1).await;
    k8s.create([claim("new", json!({}))]).await;
    let uid = k8s.shell("kubectl get pvc/new -o jsonpath={.metadata.uid}").await.ok();
    for id in
        [&format!("local-lvm:vm-9999-pvc-{uid}"), "local-lvm:vm-9999-pvc-lost", "ceph:vm-8888-pvc-theirs"]
    {
        environment.add_disk(id);
    }

    let ask = environment.ask();
    assert_eq!(ask.storage_findings().await, ["[DiskLeaked] cluster", "[MigrationBlocked] vm-100"]);
    let handle = "lab/pve-1/local-lvm/vm-9999-pvc-lost";
    ask.finding("DiskLeaked", &["vm-9999-pvc-lost, of 3 GiB on pve-1", handle]).await;
    let config = k8s.write("config.yaml", &pve.cloud_config());
    assert_snapshot!(
        "volume_list",
        k8s.shell(&format!("kubemoor volume list --cloud-config={}", config.display())).await.ok()
    );
    assert_eq!(pve.calls().writes, 0);

    // A disk that a stranger's VM holds shows that another cluster has the same owner.
    pve.edit(|pve| pve.vms.insert(300, crate::proxmox::vm(300)));
    environment.add_disk("ceph:vm-9999-pvc-busy");
    pve.edit(|pve| pve.attach(300, 1, "ceph:vm-9999-pvc-busy"));
    assert_eq!(ask.finding("DiskLeaked", &["pvc-lost", "another cluster"]).await["severity"], "info");
    k8s.create(bound("lost", handle)).await;
    ask.assert_cleared("DiskLeaked").await;
}

#[tokio::test]
async fn the_csi_controller_s_checks_reach_its_metrics_and_the_claim_s_events() {
    let environment = Environment::start().await;
    let (k8s, pve) = (&environment.k8s, &environment.pve);
    let disk = environment.attached("data", "ceph", 1).await;
    pve.edit(|pve| pve.attach(101, 1, &disk));
    environment.add_disk("ceph:vm-9999-pvc-lost");
    let (user, dir) = (
        k8s.control_plane.user("csi", rbac::proxmox_csi_controller()).await.unwrap(),
        k8s.control_plane.dir().path(),
    );
    let address = format!("127.251.{}.1:8080", std::process::id() % 250);
    let _driver = Program::new(env!("CARGO_BIN_EXE_kubemoor"))
        .args(["csi", "controller", "--check-period=100ms"])
        .flag("--csi-address", dir.join("csi.sock"))
        .flag("--metrics-address", &address)
        .flag("--kubeconfig", user.kubeconfig())
        .flag("--cloud-config", k8s.write("config.yaml", &pve.cloud_config()))
        .spawn(dir.join("csi.log"))
        .unwrap();
    let http = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build().unwrap();
    let shows = async |code: &str, count: u8| {
        let check = async || {
            let text = http.get(format!("http://{address}/metrics")).send().await?.text().await?;
            ensure!(text.contains(&format!("kubemoor_faults{{code=\"{code}\"}} {count}\n")), "{text}");
            Ok(text)
        };
        eventually(code, PATIENCE, check).await
    };

    shows("DiskLeaked", 1).await;
    let scraped = shows("DiskAttachedTwice", 1).await;
    assert!(
        scraped.contains("kubemoor_build_info{")
            && !scraped.contains("kubemoor_nodes")
            && !scraped.contains("AttachFailed")
    );
    assert!(k8s.event("data", "DiskAttachedTwice").await.contains("qm set 101 --delete scsi1"));
    k8s.event(DRIVER, "DiskLeaked").await;
    pve.edit(|pve| pve.vms.remove(&101));
    shows("DiskAttachedTwice", 0).await;
    assert_eq!(k8s.events("data", "DiskAttachedTwice").await.len(), 1);
}
