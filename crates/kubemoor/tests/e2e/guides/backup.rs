//! The guide to snapshots, with Kubernetes' own snapshot controller and sidecars under the chart's role.

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Content};
use kubemoor_testbed::{Process, Program, host};
use serde_json::json;

use super::stage::installing;
use super::*;
use crate::csi::{self, Fixture, bare, disk, volume_controllers};

fn start(fixture: &Fixture, variable: &str, flags: &[String]) -> Process {
    let log = fixture.k8s.control_plane.dir().path().join(variable);
    Program::new(host::required_path(variable).unwrap()).args(flags).spawn(log).unwrap()
}

#[tokio::test]
#[ignore = "needs the files in KUBEMOOR_CSI_PROVISIONER, KUBEMOOR_CSI_SNAPSHOTTER, KUBEMOOR_SNAPSHOT_CONTROLLER and KUBEMOOR_SNAPSHOT_CRDS"]
async fn a_snapshot_s_data_comes_back_under_the_claim_s_name() {
    let ([turn_on, take, restore, swap], guide) = (commands("backup"), installing());
    let (k8s, mut pve) = (TestCluster::with_workloads().await, csi::cluster());
    pve.set_acl(Acl::csi_with_copies());
    let shell = Shell::of(&k8s);
    let crds = host::required_path("KUBEMOOR_SNAPSHOT_CRDS").unwrap();
    shell.run_with(r#"kubectl apply -k "$CRDS""#, &[("CRDS", crds.to_str().unwrap())]).await;
    // No kubelet runs the chart's pods, so the test runs their programs.
    shell.always_set("--wait=hookOnly");
    shell.save("config.yaml", "clusters: []");
    for step in [&guide.on_proxmox, &guide.add_volumes, &turn_on] {
        shell.run(step).await;
    }
    let bind = "kubectl create clusterrolebinding test --clusterrole=kubemoor-csi-controller --serviceaccount=kube-system:existing";
    shell.run(bind).await;
    let fixture = Fixture::without_nodes(k8s, pve, ProxmoxSim::cloud_config).await;
    let k8s = &fixture.k8s;
    k8s.add(csi::node(101)).await;
    fixture.register("vm-101/101").await;
    let as_user = |kubeconfig: &std::path::Path| format!("--kubeconfig={}", kubeconfig.display());
    let sidecar = [format!("--csi-address={}", fixture.socket.display()), as_user(k8s.user.kubeconfig())];
    let _programs = [
        volume_controllers(k8s),
        start(&fixture, "KUBEMOOR_CSI_PROVISIONER", &sidecar),
        start(&fixture, "KUBEMOOR_CSI_SNAPSHOTTER", &sidecar),
        start(&fixture, "KUBEMOOR_SNAPSHOT_CONTROLLER", &[as_user(k8s.control_plane.kubeconfig())]),
    ];

    let disk_of = async |claim: &str| {
        let volume = format!("$(kubectl get pvc {claim} -o 'jsonpath={{.spec.volumeName}}')");
        let handle = format!(r#"kubectl get "pv/{volume}" -o 'jsonpath={{.spec.csi.volumeHandle}}'"#);
        disk(&bare(&shell.until_it_prints(&handle, "lab/").await))
    };
    let write =
        |disk: &str, data| fixture.sim.edit(|pve| _ = pve.volume_mut("pve-1", disk).unwrap().write(data));
    // The scheduler sets this annotation when a pod first uses a claim.
    fixture.add_claim("data", "proxmox", json!({"volume.kubernetes.io/selected-node": "vm-101"})).await;
    let original = disk_of("data").await;
    write(&original, "good");
    shell.run(&take).await;
    write(&original, "damaged");

    shell.run(&restore).await;
    shell.run("kubectl annotate pvc data-restored volume.kubernetes.io/selected-node=vm-101").await;
    disk_of("data-restored").await;
    shell.run(&swap).await;
    for (claim, data) in [("data", "good"), ("data-restored", "damaged")] {
        let disk = disk_of(claim).await;
        assert_eq!(
            fixture.sim.read(|pve| pve.volume("pve-1", &disk).unwrap().content.clone()),
            Content::Data(data.into())
        );
    }
}
