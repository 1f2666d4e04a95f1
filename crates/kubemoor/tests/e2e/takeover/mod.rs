//! Only the image changes: the binary runs under a Go program's name, with the command line, Secret and role of
//! an existing installation, on what that program has left.

mod hetzner;
mod openstack;
mod proxmox;
mod second_writer;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::Context;
use kube::api::{Patch, PatchParams};
use kubemoor_sim::Calls;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{Program, eventually, rbac};
use serde_json::{Value, json};

use crate::harness::{Controller, Launch, PATIENCE, REGION, Seen, TYPE, TestCluster, ZONE};

/// An installation's container.
struct Container<'a> {
    k8s: &'a TestCluster,
    /// The Go program's name.
    program: &'a str,
}

fn as_manager(name: &str) -> PatchParams {
    PatchParams { field_manager: Some(name.to_owned()), ..PatchParams::default() }
}

impl Container<'_> {
    fn root(&self) -> PathBuf {
        self.k8s.control_plane.dir().path().join("rootfs")
    }

    /// A Secret's one key, through the links that the kubelet makes.
    fn mount(&self, path: &str, content: &str) {
        let file = self.root().join(path.trim_start_matches('/'));
        let (folder, key) = (file.parent().unwrap(), file.file_name().unwrap());
        std::fs::create_dir_all(folder.join("..2026")).unwrap();
        std::fs::write(folder.join("..2026").join(key), content).unwrap();
        symlink("..2026", folder.join("..data")).unwrap();
        symlink(Path::new("..data").join(key), &file).unwrap();
    }

    /// Beyond `args`, it gets a short period, an address of its own, and a kubeconfig for the pod's account.
    fn launch(&self, args: &str) -> Launch {
        let binary = self.root().join("bin").join(self.program);
        if !binary.exists() {
            std::fs::create_dir_all(self.root().join("bin")).unwrap();
            symlink(env!("CARGO_BIN_EXE_kubemoor"), &binary).unwrap();
        }
        let in_root = format!("={}/etc/", self.root().display());
        let program = Program::new(binary)
            .args(args.split_whitespace().map(|arg| arg.replace("=/etc/", &in_root)))
            .args(["--cloud-sync-period=200ms", "--node-deletion-grace=400ms"])
            .env("KUBECONFIG", self.k8s.user.kubeconfig());
        Launch::of(self.k8s, program)
    }

    /// A Node that the Go program has initialised and given its route.
    async fn leave_node(&self, name: &str, node: NodeBuilder, topology: [&str; 3], is_routed: bool) -> Seen {
        let beta = [
            "failure-domain.beta.kubernetes.io/region",
            "failure-domain.beta.kubernetes.io/zone",
            "beta.kubernetes.io/instance-type",
        ];
        let labels = [REGION, ZONE, TYPE].into_iter().zip(topology).chain(beta.into_iter().zip(topology));
        self.k8s.add(labels.fold(node, |node, (key, value)| node.label(key, value))).await;
        if is_routed {
            let condition =
                json!({"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"});
            let patch = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
            self.k8s.nodes.patch_status(name, &as_manager(self.program), &patch).await.unwrap();
        }
        self.k8s.node(name).await
    }

    /// The finalizer and status that the Go program gives a Service.
    async fn serve(&self, name: &str, ips: &[&str]) {
        self.k8s.services().add_finalizer(name, self.program).await;
        self.k8s.services().publish(name, self.program, ips).await;
    }

    /// It has gained Kubemoor's own keys and condition, and nothing else.
    async fn assert_node_is_as_before(&self, name: &str, before: &Seen) {
        let mut now = self.k8s.synced(name).await;
        for map in [&mut now.annotations, &mut now.labels] {
            map.retain(|key, _| !key.starts_with("kubemoor.dev/") && key != crate::openstack::HOST_ID);
        }
        assert_eq!(&Seen { is_synced: false, reason: String::new(), message: String::new(), ..now }, before);
    }

    /// The role has sufficed, and nothing has been said but that it lacks what is optional.
    async fn assert_all_is_well(&self, kubemoor: &Controller, calls: impl Fn() -> Calls) {
        // Its metrics are as closed as the installation has them.
        let target = calls().total + 30;
        let has_gone_on = async || (calls().total >= target).then_some(()).context("too few calls");
        eventually("some periods to pass", PATIENCE, has_gone_on).await;
        for probe in ["/healthz", "/livez", "/readyz"] {
            assert_eq!(kubemoor.answers(probe, None, 200).await, "ok");
        }
        let requests = self.k8s.control_plane.requests(&self.k8s.user).unwrap();
        assert_eq!(requests.forbidden().except("persistentvolumes").except("nodegroups").to_vec(), []);
        assert_eq!(requests.count("create", "serviceaccounts/token") + requests.count("delete", "nodes"), 0);
        let log = kubemoor.process.log();
        assert!(!log.contains(" WARN ") && !log.contains(" ERROR "), "{log}");
    }
}
