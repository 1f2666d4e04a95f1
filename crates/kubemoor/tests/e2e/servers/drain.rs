//! Draining, under the real scheduler and the real controllers of Deployments and disruption budgets.

use serde_json::{Value, json};

use super::rig::role;
use super::{Kind, Rig, on_each};
use crate::harness::TestCluster;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub(super) fn pod_spec() -> Value {
    let container = json!({"name": "main", "image": "none", "resources": {"requests": {"cpu": "500m"}}});
    json!({"containers": [container], "nodeSelector": {"role": "games"}, "tolerations": [{"key": "games"}]})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> String {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}).to_string()
}

async fn cordon_of(rig: &Rig, node: &str) -> (bool, bool) {
    let node = rig.k8s.nodes.get(node).await.unwrap();
    (node.spec.unwrap().unschedulable == Some(true), node.metadata.labels.unwrap().contains_key(EXCLUDED))
}

on_each! {
    also real: async fn a_budget_keeps_the_last_server_and_a_roll_moves_its_pod(kind) {
        let rig = Rig::on(kind, TestCluster::with_scheduler(role()).await, &[]).await;
        let _controllers = rig.k8s.control_plane.run_controllers(&["deployment", "replicaset", "daemonset", "disruption"]).unwrap();
        let names = rig.with_servers(1, 2).await.names();
        let workload = |app| json!({"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}, "spec": pod_spec()}});
        rig.k8s.apply(&object("apps/v1", "Deployment", "web", workload("web"))).await;
        rig.k8s.apply(&object("apps/v1", "DaemonSet", "agent", workload("agent"))).await;
        rig.k8s.apply(&object("policy/v1", "PodDisruptionBudget", "one-web", json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}))).await;
        let runs_on = async |node: &str| {
            let check = async || {
                rig.look().await?;
                let query = "jsonpath={.items[*].spec.nodeName} {.items[*].status.phase}";
                let seen = rig.k8s.kubectl(&["get", "pods", "-l", "app=web", "-o", query], "").await.out;
                let budget = rig.k8s.kubectl(&["get", "pdb", "one-web", "-o", "jsonpath={.status.currentHealthy}"], "").await.out;
                anyhow::ensure!(seen == format!("{node} Running") && budget == "1", "{seen}");
                Ok(())
            };
            kubemoor_testbed::eventually("the pod to run", crate::harness::PATIENCE, check).await;
        };
        runs_on(&names[0]).await;

        rig.scale(0).await;
        let told = rig.finding("DrainBlocked", "The disruption budget one-web needs 1 healthy pods").await;
        assert!(told.contains("pod default/web-") && !told.contains("agent"), "{told}");
        assert!(rig.ask(&["doctor"]).await.contains("one-web"));
        assert_eq!(cordon_of(&rig, &names[0]).await, (true, true));
        rig.keeps(&names).await;
        rig.scale(1).await;
        rig.k8s.until(&names[0], "no drain", |node| !node.annotations.contains_key("kubemoor.dev/draining")).await;
        assert_eq!((rig.settled(1).await.names(), cordon_of(&rig, &names[0]).await), (names.clone(), (false, false)));

        rig.change(json!({"image": rig.cloud.other_image()})).await;
        rig.finding("DrainBlocked", "one-web").await;
        rig.k8s.kubectl(&["patch", "pdb", "one-web", "--type=merge", "-p", r#"{"spec":{"minAvailable":0}}"#], "").await.ok();
        runs_on(&rig.replaced(1, &names).await.names()[0]).await;
    }
}

#[tokio::test]
async fn a_local_volume_a_pod_of_no_controller_and_an_attachment_each_keep_the_server() {
    let rig = Rig::start(Kind::Hetzner).await;
    let names = rig.with_servers(1, 1).await.names();
    let term =
        json!({"matchExpressions": [{"key": "topology.topolvm.io/node", "operator": "In", "values": names}]});
    let volume = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/data"},
        "claimRef": {"namespace": "default", "name": "ledger"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    let mut pod = pod_spec();
    pod["nodeName"] = json!(names[0]);
    let attachment = json!({"attacher": "disks.example", "nodeName": names[0], "source": {"persistentVolumeName": "remote"}});
    rig.k8s.apply(&object("v1", "PersistentVolume", "local", volume)).await;
    rig.k8s
        .kubectl(
            &["patch", "pv", "local", "--subresource=status", "-p", r#"{"status":{"phase":"Bound"}}"#],
            "",
        )
        .await
        .ok();
    rig.k8s.apply(&object("v1", "Pod", "bare", pod)).await;
    rig.k8s.apply(&object("storage.k8s.io/v1", "VolumeAttachment", "held", attachment)).await;
    rig.k8s.kubectl(&["cordon", &names[0]], "").await.ok();

    rig.scale(0).await;
    rig.finding("DrainBlocked", "default/ledger").await;
    assert_eq!(cordon_of(&rig, &names[0]).await, (true, false));
    rig.k8s.kubectl(&["delete", "pv", "local"], "").await.ok();
    rig.finding("DrainBlocked", "no controller would make it again").await;
    rig.scale(1).await;
    rig.k8s.until(&names[0], "no drain", |node| node.label(EXCLUDED).is_none()).await;
    assert_eq!(cordon_of(&rig, &names[0]).await, (true, false), "the person's own cordon stays");

    rig.scale(0).await;
    rig.k8s.kubectl(&["delete", "pod", "bare", "--wait=false"], "").await.ok();
    let error = r#"{"status":{"attached":true,"detachError":{"message":"it is busy"}}}"#;
    rig.k8s
        .kubectl(&["patch", "volumeattachment", "held", "--subresource=status", "-p", error], "")
        .await
        .ok();
    rig.finding("DrainBlocked", "it is busy").await;
    rig.keeps(&names).await;
    rig.k8s.kubectl(&["delete", "volumeattachment", "held"], "").await.ok();
    rig.settled(0).await;
}
