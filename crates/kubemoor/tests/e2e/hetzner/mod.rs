pub mod balancers;
mod cloud;
pub mod drill;
mod robot;
mod routes;

use std::fmt::Debug;

use anyhow::ensure;
use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, Project};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{eventually, rbac};

use crate::harness::{Launch, PATIENCE, TestCluster, with_volumes};

/// Servers `node-1` and on, from ID 1001.
async fn start(servers: u16) -> (TestCluster, HetznerSim) {
    (
        TestCluster::start(with_volumes(rbac::hcloud_ccm())).await,
        HetznerSim::start(Hetzner::seeded(servers)).await.unwrap(),
    )
}

pub fn launch(k8s: &TestCluster, sim: &HetznerSim) -> Launch {
    sim.cloud_env()
        .into_iter()
        .fold(Launch::new(k8s, "hcloud"), |launch, (name, value)| launch.env(name, value))
}

/// Waits until `look` finds the project as `expected`.
async fn until<T: PartialEq + Debug>(sim: &HetznerSim, expected: T, look: impl Fn(&mut Project) -> T) {
    let check = async || {
        let seen = sim.edit(|hetzner| look(hetzner.project()));
        ensure!(seen == expected, "it has {seen:#?}");
        Ok(())
    };
    eventually(&format!("the project to have {expected:?}"), PATIENCE, check).await;
}

pub fn joining(name: &str) -> NodeBuilder {
    NodeBuilder::new(name).uninitialized()
}
