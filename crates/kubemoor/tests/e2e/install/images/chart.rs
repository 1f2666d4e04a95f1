//! The chart's own pods, under its own roles.

use kubemoor_sim::hetzner::{Hetzner, NETWORK_ID};
use kubemoor_sim::openstack::OpenStack;
use kubemoor_sim::proxmox::Version;
use kubemoor_sim::{HetznerSim, OpenStackSim, Options, ProxmoxSim};
use kubemoor_testbed::fixtures::{NodeBuilder, PodBuilder, Ready};
use kubemoor_testbed::rbac::PolicyRule;

use super::*;
use crate::harness::kubemoor;
use crate::proxmox::{cluster, in_service, uuid};

impl Fixture {
    async fn helm(&self, verb: &str, port: u16, more: &Value) {
        let mut values = values(more.clone());
        (values["apiServer"], values["port"]) = (json!(self.k8s.control_plane.url()), json!(port));
        self.k8s.helm(verb, &values).await;
    }

    async fn doctor(&self) -> Ran {
        let kubeconfig = format!("--kubeconfig={}", self.k8s.control_plane.kubeconfig().display());
        kubemoor(&["doctor", "--credentials-from-cluster", &kubeconfig], "").await
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn helm_install_initialises_the_real_node_and_a_waiting_pod_runs() {
    let sim = ProxmoxSim::start_with(cluster(Version::Pve9, [100, 101]), Options::tls()).await.unwrap();
    let kubelet = Kubelet::builder("vm-100").system_uuid(uuid(100)).node_ip("192.0.2.71").without_network();
    let fixture = Fixture::start(kubelet).await;
    let k8s = &fixture.k8s;
    let create = async || PodBuilder::new("web").create(&k8s.control_plane.client()).await;
    eventually("the default service account", PATIENCE, create).await;
    k8s.unschedulable("web", "untolerated taint").await;
    assert!(k8s.node("vm-100").await.is_uninitialized());

    // By name and over TLS, so that the image must resolve the one and verify the other.
    let config = sim.cloud_config().replace("127.0.0.1", "localhost") + "    ca_file: /etc/proxmox/ca.pem\n";
    let mut values = json!({"config": config, "configFiles": {"ca.pem": sim.ca_pem()}, "extraArgs": ["--node-deletion-grace=1s"]});
    fixture.helm("install", 10271, &values).await;
    fixture.rolled_out().await;
    let node = k8s.synced("vm-100").await;
    assert_eq!((&*node.provider_id, node.topology()[1]), ("proxmox://lab/100", "pve-1"));
    assert!(node.has_taint("node.kubernetes.io/not-ready"), "{node:#?}");

    fixture.kubelet.install_network().unwrap();
    let runs = async || {
        let status = k8s.pod("web").await.status.unwrap_or_default();
        ensure!(status.phase.as_deref() == Some("Running"), "{status:?}");
        Ok(())
    };
    eventually("the waiting pod to run", POD_PATIENCE, runs).await;

    // The new pod needs the port and the Lease of the old one, on the only Node.
    values["podAnnotations"] = json!({"revision": 2});
    fixture.helm("upgrade", 10271, &values).await;
    fixture.rolled_out().await;
    k8s.group("all", json!({"selector": {"names": ["vm-*"]}, "labels": {"role": "any"}})).await;
    k8s.labelled("vm-100", "role", "any").await;
    k8s.add(in_service(101)).await;
    k8s.synced("vm-101").await;
    sim.edit(|pve| pve.vms.remove(&101));
    k8s.set_ready("vm-101", Ready::Unknown).await;
    eventually("the Node of a destroyed VM to go", POD_PATIENCE, async || {
        ensure!(k8s.nodes.get_opt("vm-101").await?.is_none(), "it is there");
        Ok(())
    })
    .await;

    fixture.assert_never_forbidden("kubemoor");
    let is_clean = async || {
        let report = fixture.doctor().await;
        ensure!(report.code == 0, "{report:#?}");
        Ok(report.out)
    };
    let report = eventually("doctor to find nothing", PATIENCE, is_clean).await;
    assert!(report.contains("service account kube-system/kubemoor"), "{report}");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn on_hetzner_a_crash_is_told_in_the_status_and_then_balancers_and_metrics_are_served() {
    let sim = HetznerSim::start(Hetzner::seeded(1)).await.unwrap();
    // With no --node-ip, the Node has no address until it is initialised.
    let fixture = Fixture::start(Kubelet::builder("node-1")).await;
    let (k8s, variables) = (&fixture.k8s, std::collections::BTreeMap::from_iter(sim.cloud_env()));
    let mut values = json!({
        "cloud": "hcloud",
        "config": {"token": variables["HCLOUD_TOKEN"], "network": NETWORK_ID},
        "env": {
            "HCLOUD_ENDPOINT": variables["HCLOUD_ENDPOINT"],
            "HCLOUD_LOAD_BALANCERS_LOCATION": "fsn1",
            "HCLOUD_INSTANCES_ADDRESS_FAMILY": "ipv5",
        },
        "clusterCIDR": "198.19.0.0/17",
        "metrics": {"enabled": true},
    });
    fixture.helm("install", 10272, &values).await;
    let is_told = async || {
        let described = k8s.kubectl(&["describe", "pods", "--namespace", NAMESPACE], "").await.ok();
        ensure!(described.contains("Fix: "), "{described}");
        Ok(())
    };
    eventually("the error to be in the pod's status", POD_PATIENCE, is_told).await;

    values["env"]["HCLOUD_INSTANCES_ADDRESS_FAMILY"] = json!("ipv4");
    fixture.helm("upgrade", 10272, &values).await;
    fixture.rolled_out().await;
    let addresses = k8s.synced("node-1").await.addresses;
    assert!(addresses.iter().any(|address| address.starts_with("InternalIP")), "{addresses:?}");
    k8s.services().add("web", json!({}), json!({})).await;
    k8s.services().synced("web").await;

    let rule = PolicyRule {
        non_resource_urls: Some(vec!["/metrics".into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    k8s.control_plane.user("prometheus", [rule]).await.unwrap();
    let token = k8s.kubectl(&["create", "token", "prometheus", "--namespace", NAMESPACE], "").await.ok();
    let http = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(PATIENCE);
    let http = http.build().unwrap();
    let scrape = || http.get("https://127.0.0.2:10272/metrics");
    assert_eq!(scrape().send().await.unwrap().status(), 401);
    let metrics = scrape().bearer_auth(token.trim()).send().await.unwrap().text().await.unwrap();
    assert!(metrics.contains("kubemoor_cloud_up{"), "{metrics}");
    fixture.assert_never_forbidden("kubemoor");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_plain_manifests_run_on_openstack() {
    let sim = OpenStackSim::start(OpenStack::seeded(1)).await.unwrap();
    let fixture = Fixture::start(Kubelet::builder("node-1")).await;
    let file =
        format!("--from-file=cloud.conf={}", fixture.k8s.write("config", &sim.cloud_config()).display());
    fixture
        .k8s
        .kubectl(&["create", "secret", "generic", "kubemoor", "--namespace", NAMESPACE, &file], "")
        .await
        .ok();
    let manifests = std::fs::read_to_string(in_checkout("deploy/openstack.yaml")).unwrap();
    let run = "            - run\n";
    fixture
        .k8s
        .apply(
            &manifests
                .replace(run, &format!("{run}            - --master={}\n", fixture.k8s.control_plane.url())),
        )
        .await;

    fixture.rolled_out().await;
    assert!(fixture.k8s.synced("node-1").await.provider_id.starts_with("openstack:///"));
    fixture.assert_never_forbidden("kubemoor");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn several_clouds_and_the_csi_driver_share_one_secret() {
    let home = crate::proxmox::sim([100]).await;
    let hetzner = HetznerSim::start(Hetzner::seeded(1)).await.unwrap();
    let fixture =
        Fixture::with_node_image(Kubelet::builder("vm-100").system_uuid(uuid(100)).node_ip("192.0.2.74"))
            .await;
    let variables = std::collections::BTreeMap::from_iter(hetzner.cloud_env());
    let clouds = json!([
        {"name": "home", "provider": "proxmox", "configFile": "proxmox.yaml"},
        {"name": "hetzner", "provider": "hcloud", "variables": variables},
    ]);
    // No sidecar can be pulled.
    let absent = "testbed.invalid/absent:1";
    let values = json!({
        "cloud": "several",
        "config": {"apiVersion": "kubemoor.dev/v1alpha1", "kind": "Config", "clouds": clouds},
        "configFiles": {"proxmox.yaml": home.cloud_config()},
        "csi": {
            "enabled": true,
            "configKey": "proxmox.yaml",
            "sidecars": {"attacher": absent, "provisioner": absent, "resizer": absent, "registrar": absent, "livenessProbe": absent},
        },
    });
    fixture.helm("install", 10274, &values).await;
    fixture.rolled_out().await;
    assert_eq!(fixture.k8s.synced("vm-100").await.provider_id, "proxmox://lab/100");
    for pod in ["kubemoor-csi-controller", "kubemoor-csi-node"] {
        fixture.logs(pod, "/csi/csi.sock").await;
    }
    fixture.k8s.add(NodeBuilder::new("node-1").uninitialized()).await;
    assert_eq!(fixture.k8s.synced("node-1").await.provider_id, "hcloud://1001");
    fixture.assert_never_forbidden("kubemoor");
}
