//! The guide to restoring a cluster, on Hetzner.

use std::collections::BTreeMap;

use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::Hetzner;
use kubemoor_testbed::Kubelet;
use serde_json::json;

use super::stage::installing;
use super::*;
use crate::csi::volume_controllers;

const VOLUME: &str = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: pvc-1}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  persistentVolumeReclaimPolicy: Delete
  csi: {driver: csi.hetzner.cloud, volumeHandle: '7'}
";

fn claim(name: &str) -> String {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

async fn installed(sim: &HetznerSim, node: &str) -> Stage {
    let variables = BTreeMap::from_iter(sim.cloud_env());
    let flags = format!("--set env.HCLOUD_ENDPOINT={}", variables["HCLOUD_ENDPOINT"]);
    let (stage, guide) = (Stage::start(Kubelet::builder(node), &flags).await, installing());
    // A control plane that is used again would have the identity of its last cluster.
    stage.k8s.services().recreate_api_service().await;
    stage.shell.save("token", &format!("{}\n", variables["HCLOUD_TOKEN"]));
    stage.shell.run(&guide.on_hetzner).await;
    stage.shell.until_it_prints(&guide.check, "Nothing is wrong").await;
    stage
}

/// Applies the workloads, and returns the Service's addresses once it is served and the claim has the disk.
async fn serves_workloads(Stage { shell, k8s, .. }: &Stage) -> Vec<String> {
    k8s.apply(&claim("data")).await;
    k8s.services().add("web", json!({"load-balancer.hetzner.cloud/name": "web"}), json!({})).await;
    shell
        .until_it_prints(
            "kubectl get pvc data -o 'jsonpath={.status.phase} {.spec.volumeName}'",
            "Bound pvc-1",
        )
        .await;
    k8s.services().synced("web").await.ingress
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_new_cluster_gets_the_old_one_s_address_and_disk() {
    let [list_leftovers, save, take_identity, bring_volumes] = commands("restore-cluster");
    let sim = HetznerSim::start(Hetzner::seeded(2)).await.unwrap();
    let old = installed(&sim, "node-1").await;
    let mut disk = kubemoor_sim::hetzner::Volume::new("pvc-newer");
    disk.labels.insert("managed-by".into(), "csi-driver".into());
    sim.edit(|hetzner| hetzner.project().volumes.insert(8, disk));
    old.shell
        .run("helm upgrade kubemoor charts/kubemoor -n kube-system --reuse-values --set csi.enabled=true")
        .await;
    // `doctor` rightly finds that the driver's pods do not run.
    old.shell.until_it_prints(&format!("set +e\n{list_leftovers}"), "pvc-newer").await;

    let binder = volume_controllers(&old.k8s);
    old.k8s.apply(VOLUME).await;
    let address = serves_workloads(&old).await;
    old.shell.run(&save).await;
    let saved = ["cluster-id", "volumes.yaml"]
        .map(|name| (name, std::fs::read_to_string(old.shell.home.path().join(name)).unwrap()));
    drop((binder, old));
    sim.edit(|hetzner| hetzner.project().servers.get_mut(&1001).unwrap().status = "off".into());

    let new = installed(&sim, "node-2").await;
    let _binder = volume_controllers(&new.k8s);
    saved.iter().for_each(|(name, text)| new.shell.save(name, text));
    new.shell.run(&take_identity).await;
    new.shell.run(&bring_volumes).await;
    // The volume is reserved, so this older claim must not get it.
    new.k8s.apply(&claim("another")).await;
    assert_eq!(serves_workloads(&new).await, address);
    let targets = |hetzner: &mut Hetzner| {
        Vec::from_iter(hetzner.project().load_balancers.values().map(|one| one.server_targets()))
    };
    assert_eq!(sim.edit(targets), [[1002].into()]);
}
