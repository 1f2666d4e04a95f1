//! Pods as the Go programs' manifests have them, with nothing changed but the image.

use kubemoor_sim::hetzner::Hetzner;
use kubemoor_sim::openstack::OpenStack;
use kubemoor_sim::{HetznerSim, OpenStackSim};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac;

use super::*;
use crate::proxmox::joining;

impl Fixture {
    /// Returns a volume of the Secret that only its owner, root, may read.
    async fn secret(&self, name: &str, key: &str, text: &str) -> Value {
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: text}});
        self.k8s.apply(&secret.to_string()).await;
        json!({"name": "config", "secret": {"secretName": name, "defaultMode": 0o400}})
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn each_cloud_controller_starts_in_its_own_way() {
    let fixture = Fixture::start(Kubelet::builder("host").flag("--provider-id=testbed://host")).await;
    fixture.k8s.control_plane.set_rules(&fixture.k8s.user, rbac::openstack_ccm()).await.unwrap();
    let proxmox = crate::proxmox::sim([100]).await;
    let hetzner = HetznerSim::start(Hetzner::seeded(1)).await.unwrap();
    let openstack = OpenStackSim::start(OpenStack::seeded(2)).await.unwrap();
    let mut variables = hetzner.cloud_env();
    variables.push(("HCLOUD_METRICS_ENABLED", "false".to_owned()));
    let variables: Value =
        variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    let shared = ["--leader-elect=false", "--secure-port=0", "--controllers=cloud-node"];

    // Through the entry point, with its path as the command, and with its path as the first argument.
    let cases = [
        (
            json!({"args": ["--v=2", "--cloud-provider=proxmox", "--cloud-config=/etc/config/config"]}),
            (proxmox.cloud_config(), joining(100), "vm-100"),
        ),
        (
            json!({"command": ["/bin/hcloud-cloud-controller-manager"], "args": ["--cloud-provider=hcloud"], "env": variables}),
            (String::new(), NodeBuilder::new("node-1").uninitialized(), "node-1"),
        ),
        (
            json!({"args": ["/bin/openstack-cloud-controller-manager", "--cloud-provider=openstack", "--cloud-config=/etc/config/config"]}),
            (openstack.cloud_config(), NodeBuilder::new("node-2").uninitialized(), "node-2"),
        ),
    ];
    for (mut container, (config, node, name)) in cases {
        container["args"].as_array_mut().unwrap().extend(shared.map(Value::from));
        (container["name"], container["image"]) = (json!("manager"), json!(image("")));
        container["volumeMounts"] = json!([{"name": "config", "mountPath": "/etc/config"}]);
        let volume = fixture.secret(name, "config", &config).await;
        fixture.k8s.add(node).await;
        fixture.run_pod(name, json!({"containers": [container], "volumes": [volume]})).await;
        fixture.logs(name, "starting").await;
        fixture.k8s.synced(name).await;
        fixture.k8s.kubectl(&["delete", "pod", name, "--namespace", NAMESPACE], "").await.ok();
    }

    let by_path = |cloud| {
        let command = [format!("/bin/{cloud}-cloud-controller-manager"), "--version".to_owned()];
        json!({"name": cloud, "image": image(""), "command": command})
    };
    fixture.run_pod("paths", json!({"containers": (["proxmox", "openstack"].map(by_path))})).await;
    assert_eq!(fixture.succeeds("paths").await.matches(VERSION).count(), 2);
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn each_csi_plugin_starts_through_the_entry_point_and_by_its_path() {
    let fixture = Fixture::with_node_image(Kubelet::builder("vm-100")).await;
    let sim = crate::proxmox::sim([100]).await;
    let config = fixture.secret("csi", "config.yaml", &sim.cloud_config()).await;
    let sockets = ScratchDir::new().unwrap();
    let plugins = [
        ("controller", "", "--cloud-config=/etc/proxmox/config.yaml"),
        ("node", "-csi-node", "--node-id=vm-100"),
    ];

    let (mut containers, mut names) = (Vec::new(), Vec::new());
    for (plugin, suffix, flag) in plugins {
        for (way, command) in [("entry", Vec::new()), ("path", vec![format!("/bin/proxmox-csi-{plugin}")])] {
            let name = format!("{plugin}-{way}");
            containers.push(json!({
                "name": name,
                "image": image(suffix),
                "command": command,
                "args": ["-v=5", format!("--csi-address=unix:///csi/{name}"), flag],
                "volumeMounts": [{"name": "socket", "mountPath": "/csi"}, {"name": "config", "mountPath": "/etc/proxmox/"}],
            }));
            names.push(name);
        }
    }
    let volumes = json!([config, {"name": "socket", "hostPath": {"path": sockets.path()}}]);
    fixture.run_pod("plugins", json!({"containers": containers, "volumes": volumes})).await;
    for name in names {
        let listens = async || Ok(tokio::net::UnixStream::connect(sockets.path().join(&name)).await?);
        eventually(&format!("{name} to listen"), POD_PATIENCE, listens).await;
    }
}
