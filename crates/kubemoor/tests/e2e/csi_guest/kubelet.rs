//! A real kubelet in the guest, with which the node plugin registers itself.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::{CSIDriver, CSINode};
use kube::Api;
use kubemoor_testbed::fixtures::{IMAGE, serve_attachments};
use kubemoor_testbed::{IN_GUEST_KUBELET, Kubelet, eventually, rbac};
use serde_json::json;

use super::clouds::{connect, guest_for};
use super::{PATIENCE, reaching};
use crate::csi::{create, persistent_volume, pod_with, volume_controllers};
use crate::harness::{REGION, TestCluster, ZONE};
use crate::volumes::{Kind, Rig, on_both};

on_both! {
    #[ignore = "needs root: cargo xtask test --all"]
    async fn a_kubelet_registers_the_plugin_and_runs_pods_on_a_volume(kind) {
        let rig = Rig::without_nodes(kind, TestCluster::start(rbac::csi_sidecars()).await).await;
        let (cluster, server) = (&rig.k8s.control_plane, &rig.servers[0]);
        let (client, _controllers) = (cluster.client(), volume_controllers(&rig.k8s));
        let guest = reaching(cluster, guest_for(&rig)).for_kubelet().start().await.unwrap();
        connect(&rig, &guest);
        create(Api::<CSIDriver>::all(client.clone()), json!({"metadata": {"name": kind.driver()}, "spec": {}})).await;
        Kubelet::builder("a").start_in(&guest, cluster).await.unwrap();

        let user = cluster.user("csi-node", rbac::proxmox_csi_node()).await.unwrap();
        let (directory, program) = (format!("/var/lib/kubelet/plugins/{}", kind.driver()), env!("CARGO_BIN_EXE_kubemoor"));
        let script = format!(
            "{IN_GUEST_KUBELET} mkdir -p {directory}
             ENABLE_METRICS=false NO_COLOR=1 setsid {IN_GUEST_KUBELET} '{program}' csi node --cloud-provider={} --node-id=a \
                 --kubeconfig='{}' --csi-address={directory}/csi.sock --kubelet-registration-path={directory}/csi.sock \
                 --plugin-registration-path=/var/lib/kubelet/plugins_registry --health-address=127.0.0.1:9808 >/dev/console 2>&1 &",
            kind.provider(),
            user.kubeconfig().display()
        );
        guest.sh(&script).await.unwrap();
        let health = async |path: &str, words: &str| {
            let ask = format!("printf 'GET {path} HTTP/1.0\\r\\n\\r\\n' | socat -t 30 - TCP:127.0.0.1:9808,shut-none");
            let check = async || guest.sh(&ask).await.and_then(|answer| answer.contains(words).then_some(()).context(answer));
            eventually(words, PATIENCE, check).await;
        };
        health("/healthz", "200 OK").await;
        health("/readyz", "waits for its Node's topology").await;
        let labelled = json!({"metadata": {"labels": {REGION: "fsn1", ZONE: "nova"}}, "spec": {"taints": []}});
        rig.k8s.edit("a", labelled).await;
        health("/readyz", "200 OK").await;
        let registered = Api::<CSINode>::all(client.clone()).get("a").await.unwrap().spec.drivers.remove(0);
        assert_eq!((&*registered.name, &registered.node_id), (kind.driver(), server));
        assert_eq!(registered.topology_keys.unwrap(), Vec::from_iter(kind.topology().into_keys()));

        let volume = rig.create("pvc-1", "").await.unwrap();
        let mut record = persistent_volume("pvc-1", &volume);
        record["spec"]["csi"]["driver"] = json!(kind.driver());
        let claim = json!({"volumeName": "pvc-1", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        create(Api::<PersistentVolume>::all(client.clone()), record).await;
        create(Api::<PersistentVolumeClaim>::default_namespaced(client.clone()), json!({"metadata": {"name": "data"}, "spec": claim})).await;

        let attach = async |_: &str| Ok(rig.publish(&volume, server).await.map(drop)?);
        let detach = async |_: &str| Ok(rig.unpublish(&volume, server).await?);
        let pods = Api::<Pod>::default_namespaced(client.clone());
        // The file as the pod's own process sees it.
        let file = "$(ls -d /proc/[0-9]*/root/data | head -1)/ledger";
        for (name, script) in [("first", format!("echo kept >{file}; cat {file}")), ("second", format!("cat {file}"))] {
            let mut pod = pod_with(name, "data");
            (pod["spec"]["nodeName"], pod["spec"]["hostNetwork"]) = (json!("a"), json!(true));
            (pod["spec"]["containers"][0]["image"], pod["spec"]["automountServiceAccountToken"]) = (json!(IMAGE), json!(false));
            pod["spec"]["terminationGracePeriodSeconds"] = json!(1);
            eventually("the pod to be admitted", PATIENCE, async || Ok(pods.create(&Default::default(), &serde_json::from_value(pod.clone())?).await?)).await;
            let runs = async || {
                serve_attachments(&client, attach, detach).await?;
                let status = pods.get(name).await?.status.unwrap_or_default();
                ensure!(status.phase.as_deref() == Some("Running"), "{status:?}");
                Ok(())
            };
            eventually("the pod to run", PATIENCE, runs).await;
            assert_eq!(guest.sh(&script).await.unwrap(), "kept");
            pods.delete(name, &Default::default()).await.unwrap();
            let is_detached = async || {
                serve_attachments(&client, attach, detach).await?;
                ensure!(rig.holders(&volume).is_empty(), "it is attached");
                Ok(())
            };
            eventually("the volume to be detached", PATIENCE, is_detached).await;
        }
    }
}
