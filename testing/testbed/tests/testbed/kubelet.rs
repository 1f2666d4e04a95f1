use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use kubemoor_testbed::fixtures::{PodBuilder, UNINITIALIZED_TAINT};
use kubemoor_testbed::{ControlPlane, Kubelet, eventually};

use crate::TIMEOUT;
use crate::fixtures::ready_condition;

const UUID: &str = "5f0c7a52-93b1-4c0e-8a41-0d6f3b9e27e1";

fn cgroups_named(dir: &Path, name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|entry| {
            if entry.file_name() == name { vec![entry.path()] } else { cgroups_named(&entry.path(), name) }
        })
        .collect()
}

fn kernel_settings() -> [Option<String>; 3] {
    ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops"]
        .map(|name| fs::read_to_string(Path::new("/proc/sys").join(name)).ok())
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn it_registers_uninitialized_runs_a_tolerating_pod_and_cleans_up() {
    let settings = kernel_settings();
    let cluster = ControlPlane::builder().scheduler().start().await.unwrap();
    let kubelet = Kubelet::builder("real").system_uuid(UUID).start(&cluster).await.unwrap();

    let node = Api::<Node>::all(cluster.client()).get(kubelet.node_name()).await.unwrap();
    let status = node.status.unwrap();
    assert_eq!(node.spec.unwrap().taints.unwrap()[0].key, UNINITIALIZED_TAINT);
    assert_eq!(status.node_info.unwrap().system_uuid, UUID);
    assert!(status.addresses.unwrap_or_default().iter().all(|address| address.type_ == "Hostname"));

    PodBuilder::new("tolerant").tolerate(UNINITIALIZED_TAINT).create(&cluster.client()).await.unwrap();
    let container = eventually("the pod to run", TIMEOUT, async || {
        let status = Api::<Pod>::default_namespaced(cluster.client()).get("tolerant").await?.status;
        let container = status.and_then(|status| status.container_statuses?.pop()).context("no container")?;
        ensure!(container.ready, "{:?}", container.state);
        container.container_id.context("no container ID")
    })
    .await;

    // A cgroup can be removed only once its processes have ended.
    let cgroups = cgroups_named(Path::new("/sys/fs/cgroup"), container.trim_start_matches("containerd://"));
    assert!(!cgroups.is_empty());
    drop(kubelet);
    assert!(cgroups.iter().all(|cgroup| !cgroup.exists()), "{cgroups:?}");
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(&container["containerd://".len()..]));
    assert_eq!(kernel_settings(), settings);
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn it_passes_on_its_node_ip() {
    let cluster = ControlPlane::start().await.unwrap();
    let kubelet = Kubelet::builder("addressed").node_ip("192.0.2.77").start(&cluster).await.unwrap();

    let provided = eventually("the Node to be Ready, with the annotation", TIMEOUT, async || {
        let node = Api::<Node>::all(cluster.client()).get("addressed").await?;
        let ready = ready_condition(&node);
        ensure!(ready.is_some_and(|ready| ready.status == "True"), "{ready:?}");
        node.annotations().get("alpha.kubernetes.io/provided-node-ip").cloned().context("no annotation")
    });
    assert_eq!(provided.await, "192.0.2.77");

    drop(kubelet);
    let ip = kubemoor_testbed::host::find_program("ip").unwrap();
    let addresses = Command::new(ip).arg("address").output().unwrap().stdout;
    assert!(!String::from_utf8_lossy(&addresses).contains("192.0.2.77"));
}
