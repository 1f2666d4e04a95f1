use super::*;
use crate::harness::ZONE;
use crate::proxmox::in_service;

const MASTER: &str = "node-role.kubernetes.io/master";

pub fn k3s_nodes() -> [NodeBuilder; 3] {
    let server = |vmid| go_node(vmid).label(CONTROL_PLANE, "true").taint(MASTER, "", "NoSchedule");
    [server(100), server(101), go_node(102)]
}

/// As the Go CSI driver's manifest has it.
pub fn csi_controller_spec() -> Value {
    json!({
        "nodeSelector": {CONTROL_PLANE: ""},
        "tolerations": [{"key": CONTROL_PLANE, "effect": "NoSchedule"}],
        "containers": [{"name": "driver", "image": "registry.example/proxmox-csi-controller:v1"}],
    })
}

fn on_k3s(objects: impl IntoIterator<Item = Value>) -> Ask {
    Ask::dump(k3s_nodes().map(node).into_iter().chain(objects))
}

#[tokio::test]
async fn a_controller_that_is_pending_on_k3s_gets_the_patch_for_its_selector_and_the_taint() {
    let ask = on_k3s([replica("proxmox-csi-plugin-controller", "x2x7k", &csi_controller_spec())]);
    assert_snapshot!("pending_on_k3s", findings_of(&ask.text(&["doctor"], 1).await));

    let bare =
        on_k3s([pod("default/any", json!({"nodeSelector": {CONTROL_PLANE: ""}}))]).json(&["doctor"]).await;
    let fix = bare["findings"][0]["fix"].as_str().unwrap();
    assert!(
        fix.contains(&format!(r#""nodeSelector":{{"{CONTROL_PLANE}":"true"}}"#)) && fix.contains(MASTER),
        "{fix}"
    );
}

#[tokio::test]
async fn a_daemon_set_that_fits_no_node_is_the_root_of_all_that_waits() {
    let spec = with(controller_spec("proxmox", &[]), json!({"nodeSelector": {CONTROL_PLANE: ""}}));
    let server = crate::proxmox::joining(100).label(CONTROL_PLANE, "true");
    let ask = Ask::dump([node(server), workload("DaemonSet", "ccm", &spec), pod("default/web", json!({}))]);
    assert_snapshot!("daemon_set", findings_of(&ask.text(&["doctor"], 1).await));
}

#[tokio::test]
async fn a_pod_that_waits_for_reasons_of_its_own_is_explained_but_is_no_fault_of_the_cluster() {
    let scheduler = json!({"type": "PodScheduled", "reason": "Unschedulable", "message": "Insufficient cpu"});
    let term = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["pve-9"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let volume = json!({"claimRef": {"namespace": "default", "name": "data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
    let ask = on_k3s([
        with(pod("default/big", json!({})), json!({"status": {"conditions": [scheduler]}})),
        pod("shop/far", json!({"affinity": {"nodeAffinity": required}})),
        pod(
            "default/db",
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}),
        ),
        object("v1", "PersistentVolumeClaim", "default/data", json!({"spec": {"volumeName": "pv-1"}})),
        object("v1", "PersistentVolume", "pv-1", json!({"spec": volume})),
        running(pod("default/fine", json!({}))),
    ]);
    ask.assert_healthy().await;
    for (topic, code, words) in [
        (&["pod/big"][..], 1, "Insufficient cpu"),
        (&["po", "far", "-n", "shop"], 1, "the affinity wants topology.kubernetes.io/zone In [\"pve-9\"]"),
        (&["pod/default/db"], 1, "Nodes that can use it: none"),
        (&["pod/fine"], 0, "The cloud does not hold it up"),
    ] {
        let text = ask.text(&[&["explain"], topic].concat(), code).await;
        assert!(text.contains(words), "{text}");
    }
    let missed = ask.run(&["explain", "pod/far"]).await;
    assert!(missed.code == 2 && missed.err.contains("did you mean shop/far?"), "{missed:#?}");
}

#[tokio::test]
async fn a_pod_that_wants_a_zone_waits_for_the_node_that_lacks_its_labels() {
    let ask = Ask::dump([node(in_service(100)), pod("default/db", json!({"nodeSelector": {ZONE: "pve-1"}}))]);
    assert_eq!(ask.findings().await, ["[LabelsMissing] vm-100", "[PodUnschedulable] db"]);
}
