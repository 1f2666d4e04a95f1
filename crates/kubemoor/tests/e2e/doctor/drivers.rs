//! Any CSI driver: whether it is installed whole, and what its claims wait for.

use super::*;
use crate::harness::TestCluster;

const DRIVER: &str = "csi.hetzner.cloud";
const STORAGE_API: &str = "storage.k8s.io/v1";

fn class(driver: &str) -> Value {
    object(
        STORAGE_API,
        "StorageClass",
        "volumes",
        json!({"provisioner": driver, "volumeBindingMode": "WaitForFirstConsumer"}),
    )
}

fn claim(rest: Value) -> Value {
    let spec = json!({"storageClassName": "volumes", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}});
    with(object("v1", "PersistentVolumeClaim", "default/data", json!({"spec": spec})), rest)
}

fn volume(driver: &str) -> Value {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "default", "name": "data"},
        "csi": {"driver": driver, "volumeHandle": "1"},
    });
    object("v1", "PersistentVolume", "pvc-1", json!({"spec": spec}))
}

fn user(spec: Value) -> Value {
    pod(
        "default/db",
        with(json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}), spec),
    )
}

fn csi_node(drivers: &[&str]) -> Value {
    let drivers: Vec<_> = drivers.iter().map(|name| json!({"name": name, "nodeID": "1"})).collect();
    object(STORAGE_API, "CSINode", "vm-100", json!({"spec": {"drivers": drivers}}))
}

fn csi_driver(name: &str, tracks_capacity: bool) -> Value {
    object(STORAGE_API, "CSIDriver", name, json!({"spec": {"storageCapacity": tracks_capacity}}))
}

fn driver_spec() -> Value {
    json!({"containers": [{"name": "driver", "image": "example/hcloud-csi-driver:2"}]})
}

#[tokio::test]
async fn a_pod_and_its_claim_lead_to_the_driver_whichever_it_is() {
    const OTHER: &str = "csi.example.com";
    let selected =
        || claim(json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "vm-100"}}}));
    let quota =
        warning("PersistentVolumeClaim", "default/data", "ProvisioningFailed", "rpc error: quota exceeded");
    let cases = [
        (vec![selected(), csi_node(&[])], "DriverMissing", "csi.example.com, which is not installed"),
        (vec![claim(json!({})), csi_node(&[]), csi_driver(OTHER, true)], "DriverMissing", "runs on no Node"),
        (
            vec![claim(json!({})), csi_node(&[OTHER]), csi_driver(OTHER, true)],
            "ClaimPending",
            "publishes no capacity",
        ),
        (vec![selected(), csi_node(&[OTHER]), quota], "ClaimPending", "raise that quota"),
        (vec![selected(), csi_node(&[OTHER])], "ClaimPending", "start the controller of csi.example.com"),
        (
            vec![claim(json!({"spec": {"storageClassName": "gone"}}))],
            "ClaimPending",
            "StorageClass gone, which does not exist",
        ),
        (vec![claim(json!({"spec": {"storageClassName": null}}))], "ClaimPending", "is-default-class"),
    ];
    for (objects, code, words) in cases {
        let ask = Ask::dump(objects.into_iter().chain([node(go_node(100)), class(OTHER), user(json!({}))]));
        ask.finding(code, &[words]).await;
        for topic in ["pod/db", "pvc/data"] {
            assert!(ask.text(&["explain", topic], 1).await.contains(&format!("error[{code}]")), "{words}");
        }
    }
    // A claim that no pod uses is meant to wait.
    Ask::dump([node(go_node(100)), class(OTHER), claim(json!({})), csi_node(&[])]).assert_healthy().await;
}

#[tokio::test]
async fn a_bound_volume_that_does_not_mount_grow_or_go_has_the_driver_s_words() {
    let bound =
        |size| claim(json!({"spec": {"volumeName": "pvc-1"}, "status": {"capacity": {"storage": size}}}));
    let ask = |objects: Vec<Value>| Ask::dump(objects.into_iter().chain([node(go_node(100)), class(DRIVER)]));
    let mount =
        warning("Pod", "default/db", "FailedMount", "MountDevice failed: wrong fs type, bad superblock");
    let placed = user(json!({"nodeName": "vm-100"}));
    ask(vec![bound("2Gi"), volume(DRIVER), placed, mount])
        .finding("PodWaitsForVolume", &["bad superblock", "copy the disk"])
        .await;

    let resize = warning("PersistentVolumeClaim", "default/data", "VolumeResizeFailed", "limit exceeded");
    ask(vec![bound("1Gi"), resize.clone()])
        .finding("VolumeResizeFailed", &["stays at 1Gi", "raise that quota"])
        .await;
    ask(vec![bound("2Gi"), resize]).assert_healthy().await;

    let released = with(
        volume(DRIVER),
        json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}, "status": {"phase": "Released"}}),
    );
    let undeleted =
        ask(vec![released, warning("PersistentVolume", "pvc-1", "VolumeFailedDelete", "volume is locked")]);
    undeleted.finding("VolumeDeleteFailed", &["volume is locked"]).await;
    assert_snapshot!("volume", findings_of(&undeleted.text(&["explain", "pv/pvc-1"], 1).await));
}

#[tokio::test]
async fn what_went_with_an_old_release_and_a_second_controller_are_named_until_they_are_mended() {
    let k8s = TestCluster::start(Vec::new()).await;
    let ask = Ask::by(&live::reader(&k8s).await).impatient();
    let is_ready = async |name: &str, count: u8| {
        k8s.set_status(
            "kube-system",
            &format!("deployment/{name}"),
            json!({"replicas": count, "readyReplicas": count}),
        )
        .await;
    };
    let deployments = ["new", "old"].map(|name| workload("Deployment", name, &driver_spec()));
    k8s.create(
        deployments.into_iter().chain([volume(DRIVER), claim(json!({"spec": {"volumeName": "pvc-1"}}))]),
    )
    .await;

    ask.finding("DriverDown", &["the controller of csi.hetzner.cloud"]).await;
    is_ready("new", 1).await;
    is_ready("old", 1).await;
    k8s.follow(&ask.finding("DriverDuplicated", &["kube-system/new", "kube-system/old"]).await, 1).await;
    assert_eq!(
        k8s.shell("kubectl -n kube-system get deployment/old -o jsonpath={.spec.replicas}").await.ok(),
        "0"
    );
    is_ready("old", 0).await;
    ask.finding("DriverObjectMissing", &["CSIDriver csi.hetzner.cloud"]).await;
    ask.finding("StorageClassMissing", &["StorageClass volumes", "default/data"]).await;

    k8s.create([csi_driver(DRIVER, false), class(DRIVER)]).await;
    ask.assert_healthy().await;
}

#[tokio::test]
async fn a_node_plugin_that_is_wrong_about_its_machine_or_its_kubelet_is_named() {
    let server = |id: u8| {
        node(placed(NodeBuilder::new("vm-100").provider_id(format!("hcloud://{id}")), ["a", "b", "c"]))
    };
    let ask =
        |objects: Vec<Value>| Ask::dump(objects.into_iter().chain([class(DRIVER), csi_node(&[DRIVER])]));
    ask(vec![server(2)])
        .finding("DriverMistakesNode", &["for instance 1", "names instance 2", "169.254.169.254"])
        .await;
    ask(vec![server(1)]).assert_healthy().await;

    let mut spec = driver_spec();
    spec["containers"][0]["volumeMounts"] = json!([{"name": "kubelet", "mountPath": "/var/lib/kubelet"}]);
    let failed = warning(
        "Pod",
        "default/db",
        "FailedMount",
        "lstat /var/lib/k0s/kubelet/pods/1/volumes/a: no such file",
    );
    let bound = claim(json!({"spec": {"volumeName": "pvc-1"}}));
    let objects = vec![
        server(1),
        workload("DaemonSet", "plugin", &spec),
        bound,
        volume(DRIVER),
        user(json!({"nodeName": "vm-100"})),
        failed,
    ];
    ask(objects).finding("PodWaitsForVolume", &["kubeletDir to /var/lib/k0s/kubelet"]).await;

    let (pve, driver) = (storage::seeing_storage().await, "csi.proxmox.sinextra.dev");
    let in_region = |region| {
        let node = node(go_node(100).label(crate::harness::REGION, region));
        Ask::dump([node, storage::class("local-lvm"), csi_node(&[driver])]).proxmox(&pve)
    };
    in_region("home").finding("DriverMistakesNode", &["home", "the config calls its cluster"]).await;
    in_region("lab").assert_healthy().await;
}
