//! The images on a real kubelet. A pod on the host's network reaches the simulators on loopback, and each test
//! gives its pods ports of their own.

mod chart;
mod swap;
mod tools;

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::ContainerState;
use kubemoor_testbed::{Kubelet, KubeletBuilder};

use super::*;

/// A container starts with a copy of its whole image.
const POD_PATIENCE: Duration = Duration::from_secs(180);

struct Fixture {
    kubelet: Kubelet,
    k8s: TestCluster,
}

impl Fixture {
    async fn start(kubelet: KubeletBuilder) -> Self {
        let k8s = TestCluster::with_workloads().await;
        Self {
            kubelet: kubelet
                .image(packed("kubemoor-{arch}.oci.tar"))
                .start(&k8s.control_plane)
                .await
                .unwrap(),
            k8s,
        }
    }

    async fn with_node_image(kubelet: KubeletBuilder) -> Self {
        Self::start(kubelet.image(packed("kubemoor-csi-node-{arch}.oci.tar"))).await
    }

    async fn rolled_out(&self) {
        eventually("the controller to be ready", POD_PATIENCE, async || self.k8s.is_rolled_out(1).await)
            .await;
    }

    async fn logs(&self, pod: &str, text: &str) {
        let check = async || {
            ensure!(self.kubelet.pod_log(NAMESPACE, pod).contains(text), "it has not");
            Ok(())
        };
        eventually(&format!("{pod} to log {text:?}"), POD_PATIENCE, check).await;
    }

    /// Starts a pod on the Node, and gives it the API server's address, as nothing serves its Service here.
    async fn run_pod(&self, name: &str, mut spec: Value) {
        let url = self.k8s.control_plane.url();
        let (host, port) = url.trim_start_matches("https://").split_once(':').unwrap();
        let address = [("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", port)];
        for container in spec["containers"].as_array_mut().unwrap() {
            let own = container["env"].as_array().cloned().unwrap_or_default();
            container["env"] = address
                .iter()
                .map(|(name, value)| json!({"name": name, "value": value}))
                .chain(own)
                .collect();
        }
        spec["nodeName"] = json!(self.kubelet.node_name());
        spec["serviceAccountName"] = json!("existing");
        (spec["hostNetwork"], spec["dnsPolicy"], spec["restartPolicy"]) =
            (json!(true), json!("Default"), json!("Never"));
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": NAMESPACE}, "spec": spec});
        self.k8s.apply(&pod.to_string()).await;
    }

    /// Waits for the pod's containers to end, and fails unless all succeeded. Returns what they printed.
    async fn succeeds(&self, name: &str) -> String {
        let pods = Api::<Pod>::namespaced(self.k8s.control_plane.client(), NAMESPACE);
        let ended = async || {
            let status = pods.get(name).await?.status.context("it has no status")?;
            ensure!(matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")), "{status:?}");
            Ok(status)
        };
        let status = eventually(&format!("{name} to end"), POD_PATIENCE, ended).await;
        let all = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let states: Vec<Option<&ContainerState>> = all.map(|one| one.state.as_ref()).collect();
        assert_eq!(status.phase.as_deref(), Some("Succeeded"), "{states:#?}");
        self.kubelet.pod_log(NAMESPACE, name)
    }

    fn assert_never_forbidden(&self, account: &str) {
        let requests = self
            .k8s
            .control_plane
            .requests_of(&format!("system:serviceaccount:{NAMESPACE}:{account}"))
            .unwrap();
        assert!(!requests.is_empty() && requests.forbidden().is_empty(), "{:#?}", requests.forbidden());
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the pods' logs ----\n{}", self.kubelet.pod_log(NAMESPACE, ""));
        }
    }
}

fn image(suffix: &str) -> String {
    format!("{REPOSITORY}{suffix}:{VERSION}")
}
