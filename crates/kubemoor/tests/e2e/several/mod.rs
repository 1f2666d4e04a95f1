//! Several clouds under one `--config`.

mod config;
mod nodes;
mod real;
mod services;

use std::fmt::Debug;
use std::path::PathBuf;

use anyhow::ensure;
use kubemoor_sim::hetzner::{Hetzner, NETWORK_ID, NETWORK_NAME, Project, Server, TOKEN};
use kubemoor_sim::{Fault, HetznerSim};
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::{eventually, rbac};
use serde_json::{Value, json};

use crate::harness::{Controller, Launch, PATIENCE, Ran, TestCluster, kubemoor, with_volumes};

const ACCOUNT: &str = "kubemoor.dev/account";
const CLOUD: &str = "kubemoor.dev/cloud";
const SERVED_IN: &str = "kubemoor.dev/served-in";
const HEADER: &str = "apiVersion: kubemoor.dev/v1alpha1\nkind: Config\n";

async fn start_cluster() -> TestCluster {
    TestCluster::start(with_volumes(rbac::hcloud_ccm())).await
}

/// Server `id` is called `node-<id>`. Projects use the same private addresses, as real ones do.
async fn project(ids: &[u64]) -> HetznerSim {
    let server = |id: u64| {
        Server::new(&format!("node-{id}"))
            .ipv4(&format!("203.0.113.{id}"))
            .private_ip(NETWORK_ID, &format!("198.19.0.{}", id % 10 + 1))
    };
    let mut hetzner = Hetzner::default();
    hetzner.project().servers = ids.iter().map(|&id| (id, server(id))).collect();
    HetznerSim::start(hetzner).await.unwrap()
}

fn joining(id: u64) -> NodeBuilder {
    NodeBuilder::new(format!("node-{id}")).uninitialized()
}

/// An entry of `clouds`, with the token in a file beside the config.
fn hetzner(k8s: &TestCluster, name: &str, sim: &HetznerSim) -> String {
    k8s.write(&format!("{name}.token"), &format!("{TOKEN}\n"));
    [
        format!("- name: {name}\n  provider: hcloud\n  variables:\n"),
        format!("    HCLOUD_TOKEN: {{file: {name}.token}}\n"),
        format!("    HCLOUD_ENDPOINT: {}\n", sim.cloud().url()),
        format!("    HCLOUD_NETWORK: {NETWORK_NAME}\n"),
        "    HCLOUD_LOAD_BALANCERS_LOCATION: fsn1\n".to_owned(),
    ]
    .concat()
}

/// An entry of `clouds`, for a provider that reads a file.
fn with_file(k8s: &TestCluster, name: &str, provider: &str, content: &str) -> String {
    k8s.write(&format!("{name}.conf"), content);
    format!("- name: {name}\n  provider: {provider}\n  configFile: {name}.conf\n")
}

/// An empty `default` is none.
fn configure(k8s: &TestCluster, default: &str, clouds: &[&str]) -> PathBuf {
    k8s.write(
        "kubemoor.yaml",
        &format!("{HEADER}defaultLoadBalancerCloud: {default}\nclouds:\n{}", clouds.concat()),
    )
}

fn run(k8s: &TestCluster, default: &str, clouds: &[&str]) -> Controller {
    Launch::with_short_times(k8s)
        .arg(&format!("--config={}", configure(k8s, default, clouds).display()))
        .arg("--cluster-cidr=10.244.0.0/16")
        .arg("--leader-elect=false")
        .start()
}

/// `doctor`, `explain` or `plan`, with the config file as it stands.
async fn ask(k8s: &TestCluster, args: &[&str]) -> Ran {
    let config = format!("--config={}", k8s.control_plane.dir().path().join("kubemoor.yaml").display());
    let kubeconfig = format!("--kubeconfig={}", k8s.control_plane.kubeconfig().display());
    kubemoor(&[args, &[&config, &kubeconfig, "--cluster-cidr=10.244.0.0/16"]].concat(), "").await
}

async fn has<T: PartialEq<E> + Debug, E: Debug>(sim: &HetznerSim, look: fn(&mut Project) -> T, expected: E) {
    let check = async || {
        let seen = sim.edit(|hetzner| look(hetzner.project()));
        ensure!(seen == expected, "it has {seen:?}");
        Ok(())
    };
    eventually(&format!("the project to have {expected:?}"), PATIENCE, check).await;
}

/// The targets of each balancer.
fn targets(project: &mut Project) -> Vec<Vec<u64>> {
    project.load_balancers.values().map(|one| one.server_targets().into_iter().collect()).collect()
}

fn balancer_ids(sim: &HetznerSim) -> Vec<u64> {
    sim.edit(|hetzner| hetzner.project().load_balancers.keys().copied().collect())
}

fn routes(project: &mut Project) -> Vec<String> {
    let all = project.networks[&NETWORK_ID].routes.iter();
    let mut lines: Vec<_> = all.map(|route| format!("{} via {}", route.destination, route.gateway)).collect();
    lines.sort();
    lines
}
