//! A cluster with one real kubelet, which runs the chart's pods. Any other Node is only an object.

use std::sync::atomic::{AtomicU16, Ordering};

use kubemoor_sim::ProxmoxSim;
use kubemoor_testbed::{Kubelet, KubeletBuilder};

use super::*;
use crate::proxmox::uuid;

pub struct Stage {
    pub shell: Shell,
    pub kubelet: Kubelet,
    pub k8s: TestCluster,
}

/// The blocks of the guide to installing.
pub struct Installing {
    pub on_proxmox: String,
    pub on_hetzner: String,
    pub on_openstack: String,
    pub check: String,
    pub add_volumes: String,
    pub without_helm: String,
}

pub fn installing() -> Installing {
    let [on_proxmox, on_hetzner, on_openstack, check, add_volumes, without_helm] = commands("install");
    Installing { on_proxmox, on_hetzner, on_openstack, check, add_volumes, without_helm }
}

/// The tests share a network, so each takes a port and an address of its own by this.
fn next_number() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Stage {
    /// `flags` are further ones of `helm install`.
    pub async fn start(kubelet: KubeletBuilder, flags: &str) -> Self {
        let k8s = TestCluster::with_workloads().await;
        let kubelet =
            kubelet.image(packed("kubemoor-{arch}.oci.tar")).start(&k8s.control_plane).await.unwrap();
        let shell = Shell::of(&k8s);
        let sidecars = ["attacher", "provisioner", "resizer", "livenessProbe"];
        let sidecars = sidecars.map(|name| format!("csi.sidecars.{name}=testbed.invalid/absent:1")).join(",");
        // No kube-proxy serves the Service `kubernetes`, and no sidecar can be pulled.
        shell.always_set(&format!(
            r"--set 'apiServer={},port={},nodeSelector.kubernetes\.io/hostname={},{sidecars}' {flags}",
            k8s.control_plane.url(),
            10300 + next_number(),
            kubelet.node_name(),
        ));
        Self { shell, kubelet, k8s }
    }

    /// The kubelet is that of VM 100.
    pub async fn for_proxmox(sim: &ProxmoxSim, flags: &str) -> Self {
        let address = format!("198.18.200.{}", next_number());
        let stage =
            Self::start(Kubelet::builder("vm-100").system_uuid(uuid(100)).node_ip(address), flags).await;
        stage.shell.save("config.yaml", &sim.cloud_config());
        stage
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the pods' logs ----\n{}", self.kubelet.pod_log("kube-system", ""));
        }
    }
}
