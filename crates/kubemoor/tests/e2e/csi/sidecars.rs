//! With Kubernetes' own provisioner and attacher, whose paths are given in variables.

use anyhow::{Context, ensure};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_sim::ProxmoxSim;
use kubemoor_testbed::{Process, Program, eventually, host, rbac};
use serde_json::json;

use super::*;
use crate::harness::{PATIENCE, TestCluster};

const VARIABLES: [&str; 2] = ["KUBEMOOR_CSI_PROVISIONER", "KUBEMOOR_CSI_ATTACHER"];

fn sidecar(fixture: &Fixture, path: &std::path::Path, name: &str, flags: &[&str]) -> Process {
    let program = Program::new(path)
        .flag("--csi-address", &fixture.socket)
        .flag("--kubeconfig", fixture.k8s.user.kubeconfig());
    program.args(flags).spawn(fixture.k8s.control_plane.dir().path().join(format!("{name}.log"))).unwrap()
}

#[tokio::test]
#[ignore = "needs the programs in KUBEMOOR_CSI_PROVISIONER and KUBEMOOR_CSI_ATTACHER"]
async fn the_real_sidecars_take_a_claim_to_bound_and_attached_and_back() {
    let [provisioner, attacher] = VARIABLES.map(|variable| host::required_path(variable).unwrap());
    let k8s = TestCluster::with_scheduler(rbac::proxmox_csi_controller()).await;
    let _binder = volume_controllers(&k8s);
    let fixture = Fixture::without_nodes(k8s, cluster(), ProxmoxSim::cloud_config).await;
    fixture
        .k8s
        .add(node(103).annotation("volumes.kubernetes.io/controller-managed-attach-detach", "true"))
        .await;
    fixture.register("vm-103/103").await;
    let _sidecars = [
        sidecar(&fixture, &provisioner, "provisioner", &[]),
        sidecar(&fixture, &attacher, "attacher", &["--reconcile-sync=1s"]),
    ];

    fixture.add_class("fast", "storage=zfs").await;
    let uid = fixture.add_claim("data", "fast", json!({})).await;
    let client = fixture.k8s.control_plane.client();
    let pod = pod_with("db", "data");
    let pods = Api::<k8s_openapi::api::core::v1::Pod>::default_namespaced(client.clone());
    create(pods.clone(), pod).await;

    let attachments = Api::<VolumeAttachment>::all(client);
    let volume = bare(&format!("lab/pve-2/zfs/vm-9999-pvc-{uid}"));
    let is_attached = async || {
        let phase = fixture.claims().get("data").await?.status.and_then(|status| status.phase);
        ensure!(phase.as_deref() == Some("Bound"), "the claim is {phase:?}");
        let attachment =
            attachments.list(&Default::default()).await?.items.pop().context("there is no attachment")?;
        ensure!(
            attachment.spec.attacher == CSI_DRIVER
                && attachment.status.as_ref().is_some_and(|status| status.attached),
            "{attachment:?}"
        );
        ensure!(fixture.guests(&volume) == [103], "the guest lacks the disk");
        Ok(())
    };
    eventually("the claim to be bound and attached", PATIENCE * 2, is_attached).await;

    fixture.sim.edit(|pve| {
        pve.restore_from_backup(103);
        assert_eq!(pve.plugged_into(&disk(&volume)), [0; 0]);
    });
    eventually("the attacher to repair the restore", PATIENCE, is_attached).await;

    fixture.add_class("wrong", "storage=data").await;
    fixture.add_claim("stuck", "wrong", json!({ "volume.kubernetes.io/selected-node": "vm-103" })).await;
    assert!(fixture.k8s.event("stuck", "ProvisioningFailed").await.contains("ceph, files, local-lvm"));

    pods.delete("db", &kube::api::DeleteParams::default().grace_period(0)).await.unwrap();
    fixture.claims().delete("data", &Default::default()).await.unwrap();
    let is_gone = async || {
        ensure!(fixture.disks().is_empty(), "it is there");
        Ok(())
    };
    eventually("the disk to be deleted", PATIENCE * 2, is_gone).await;
    assert!(fixture.sim.read(|pve| pve.vms[&103].drives().is_empty()));
}
