//! `doctor`, `volume list` and the controller's own checks.

use k8s_openapi::api::storage::v1::{StorageClass, VolumeAttachment};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubemoor_sim::openstack::Server;
use serde_json::json;

use super::{Cloud, Kind, Rig, on_both};
use crate::csi::{create, map};
use crate::harness::{PATIENCE, ZONE};

impl Rig {
    /// The output, with single spaces.
    async fn ask(&self, words: &[&str]) -> String {
        let program = kubemoor_testbed::Program::new(env!("CARGO_BIN_EXE_kubemoor"))
            .args(words)
            .flag("--cloud-provider", self.kind.provider())
            .flag("--kubeconfig", self.k8s.control_plane.kubeconfig());
        let directory = self.k8s.control_plane.dir().path();
        let process = self.cloud.configure(program, directory).spawn(directory.join("asked.log")).unwrap();
        process.wait(PATIENCE).await.unwrap();
        process.log().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    async fn add_class(&self, name: &str, parameters: &str) {
        let class = json!({"metadata": {"name": name}, "provisioner": self.kind.driver(), "parameters": map(parameters)});
        create(Api::<StorageClass>::all(self.k8s.control_plane.client()), class).await;
    }
}

#[track_caller]
fn assert_says(output: &str, words: &[&str]) {
    assert!(words.iter().all(|word| output.contains(word)), "{words:?} are not all in: {output}");
}

on_both! {
    async fn a_lost_a_dropped_and_a_leaked_volume_are_found(kind) {
        let mut rig = Rig::start(kind).await;
        rig.add_class("plain", "").await;
        let (dropped, lost, leaked) = (rig.attached("1").await, rig.provision("2", "").await, rig.create("pvc-3", "").await.unwrap());
        let attachments = Api::<VolumeAttachment>::all(rig.k8s.control_plane.client());
        let spec = json!({"attacher": kind.driver(), "nodeName": "a", "source": {"persistentVolumeName": "pvc-1"}});
        create(attachments.clone(), json!({"metadata": {"name": "one"}, "spec": spec})).await;
        let attached = Patch::Merge(json!({"status": {"attached": true}}));
        attachments.patch_status("one", &PatchParams::default(), &attached).await.unwrap();
        let before = rig.ask(&["doctor"]).await;
        assert!(!before.contains("DiskMissing") && !before.contains("DiskDropped"), "{before}");
        assert_says(&rig.ask(&["volume", "list"]).await, &[&dropped.volume_id, "pvc-3", "10 GiB"]);

        rig.cloud.detach(&dropped.volume_id, &rig.servers[0]);
        rig.delete(&lost).await.unwrap();
        let removal = format!("{} volume delete {}", kind.provider(), leaked.volume_id);
        assert_says(&rig.ask(&["doctor"]).await, &["DiskDropped", "DiskMissing", "DiskLeaked", &removal]);

        let spec = json!({"volumeName": "pvc-2", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claims = Api::<k8s_openapi::api::core::v1::PersistentVolumeClaim>::default_namespaced(rig.k8s.control_plane.client());
        let uid = create(claims, json!({"metadata": {"name": "data"}, "spec": spec})).await.metadata.uid;
        let bound = json!({"spec": {"claimRef": {"name": "data", "uid": uid}}}).to_string();
        rig.k8s.kubectl(&["patch", "persistentvolume", "pvc-2", "--type=merge", "--patch", &bound], "").await.ok();
        rig.restart(&["--check-period=200ms"]).await;
        assert_says(&rig.k8s.event("data", "DiskMissing").await, &[&lost.volume_id]);
    }
}

#[tokio::test]
async fn nova_s_zones_and_each_class_s_type_are_compared_with_cinder_s() {
    let rig = Rig::start(Kind::Cinder).await;
    let Cloud::Cinder(sim) = &rig.cloud else { unreachable!() };
    rig.add_class("plain", "").await;
    assert!(!rig.ask(&["doctor"]).await.contains("StorageUnusable"));

    let far = sim.edit(|cloud| cloud.region().add_server(Server::new("c").zone("far")));
    let node = kubemoor_testbed::fixtures::NodeBuilder::new("c").provider_id(Kind::Cinder.provider_id(&far));
    rig.k8s.add(node.label(ZONE, "far")).await;
    rig.add_class("gold", "type=gold").await;
    let words =
        ["StorageUnusable", "Cinder has only nova", "ignore-volume-az", "StorageNotFound", "`type`", "multi"];
    assert_says(&rig.ask(&["doctor"]).await, &words);

    rig.k8s.kubectl(&["delete", "storageclass", "plain", "gold"], "").await.ok();
    rig.add_class("plain", "availability=nova").await;
    assert_says(&rig.ask(&["doctor"]).await, &["StorageUnusable", "matches no Node there"]);
    rig.k8s.write("config", &format!("{}[BlockStorage]\nignore-volume-az = true\n", sim.cloud_config()));
    assert!(!rig.ask(&["doctor"]).await.contains("StorageUnusable"));
}
