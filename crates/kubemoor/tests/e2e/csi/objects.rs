//! The Kubernetes objects around a volume.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass, VolumeAttachment};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubemoor_csi::proto::Volume;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_testbed::{Process, VOLUME_CONTROLLERS};
use serde_json::{Value, json};

use super::{Fixture, Map, map, order};
use crate::harness::{REGION, TestCluster, ZONE};

pub async fn create<K>(api: Api<K>, object: Value) -> K
where
    K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned,
{
    api.create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap()
}

/// No kubelet runs it, so it goes at once when deleted.
pub fn pod_with(name: &str, claim: &str) -> Value {
    let spec = json!({
        "terminationGracePeriodSeconds": 0,
        "containers": [{ "name": "main", "image": "none", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] }],
        "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }],
    });
    json!({ "metadata": { "name": name }, "spec": spec })
}

/// That of the PersistentVolume which [`Rig::provision`] made.
pub fn record_name(volume: &Volume) -> &str {
    volume.volume_id.split_once("vm-9999-").unwrap().1.trim_end_matches(".raw")
}

pub fn persistent_volume(name: &str, volume: &Volume) -> Value {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": { "storage": "1Gi" },
        "csi": { "driver": CSI_DRIVER, "volumeHandle": volume.volume_id, "volumeAttributes": volume.volume_context },
    });
    json!({ "metadata": { "name": name }, "spec": spec })
}

impl Fixture {
    pub fn volumes(&self) -> Api<PersistentVolume> {
        Api::all(self.k8s.control_plane.client())
    }

    pub fn claims(&self) -> Api<PersistentVolumeClaim> {
        Api::default_namespaced(self.k8s.control_plane.client())
    }

    pub async fn add_class(&self, name: &str, parameters: &str) {
        let class = json!({
            "metadata": { "name": name },
            "provisioner": CSI_DRIVER,
            "parameters": map(parameters),
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        create(Api::<StorageClass>::all(self.k8s.control_plane.client()), class).await;
    }

    /// Returns its UID.
    pub async fn add_claim(&self, name: &str, class: &str, annotations: Value) -> String {
        let spec = json!({
            "storageClassName": class,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        });
        let metadata = json!({ "name": name, "annotations": annotations, "finalizers": ["kubernetes.io/pvc-protection"] });
        let claim = json!({ "metadata": metadata, "spec": spec });
        create(self.claims(), claim).await.metadata.uid.unwrap()
    }

    pub async fn add_record(&self, name: &str, volume: &Volume, phase: &str, annotations: Value) {
        let mut record = persistent_volume(name, volume);
        record["metadata"]["annotations"] = annotations;
        create(self.volumes(), record).await;
        let status = Patch::Merge(json!({ "status": { "phase": phase } }));
        self.volumes().patch_status(name, &PatchParams::default(), &status).await.unwrap();
    }

    /// A claim with its disk and its PersistentVolume, named as the provisioner names them.
    pub async fn provision(&self, claim: &str, class: &str) -> Volume {
        let uid = self.add_claim(claim, "fast", json!({})).await;
        let name = format!("pvc-{uid}");
        let volume = self.create(order(&name, class, "pve-1")).await.unwrap();
        self.add_record(&name, &volume, "Bound", json!({})).await;
        let bound = json!({ "spec": { "claimRef": { "namespace": "default", "name": claim, "uid": uid } } });
        self.volumes().patch(&name, &PatchParams::default(), &Patch::Merge(bound)).await.unwrap();
        volume
    }

    /// The VolumeAttachment of a PersistentVolume, as the attacher leaves it.
    pub async fn set_attachment(&self, volume: &str, node: &str, publish_context: &Map) {
        let api = Api::<VolumeAttachment>::all(self.k8s.control_plane.client());
        let spec =
            json!({ "attacher": CSI_DRIVER, "nodeName": node, "source": { "persistentVolumeName": volume } });
        if api.get_opt(volume).await.unwrap().is_none() {
            create(api.clone(), json!({ "metadata": { "name": volume }, "spec": spec })).await;
        }
        let status = json!({ "status": { "attached": true, "attachmentMetadata": publish_context } });
        api.patch_status(volume, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
    }

    pub async fn register(&self, node_id: &str) {
        register(&self.k8s, node_id).await;
    }
}

/// As the kubelet does for the node plugin.
pub async fn register(k8s: &TestCluster, node_id: &str) {
    let driver = json!({ "name": CSI_DRIVER, "nodeID": node_id, "topologyKeys": [REGION, ZONE] });
    let node = json!({ "metadata": { "name": node_id.split('/').next() }, "spec": { "drivers": [driver] } });
    create(Api::<CSINode>::all(k8s.control_plane.client()), node).await;
}

/// Kubernetes' own controllers that bind, protect and attach volumes.
pub fn volume_controllers(k8s: &TestCluster) -> Process {
    k8s.control_plane.run_controllers(VOLUME_CONTROLLERS).unwrap()
}
