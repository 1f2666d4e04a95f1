mod cloud;
mod robot;

use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::Hetzner;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac;

use crate::bed::{Bed, Launch, with_volumes};

/// Servers `node-1` and on, from ID 1001.
async fn start(servers: u16) -> (Bed, HetznerSim) {
    (
        Bed::start(with_volumes(rbac::hcloud_ccm())).await,
        HetznerSim::start(Hetzner::seeded(servers)).await.unwrap(),
    )
}

pub fn launch(bed: &Bed, sim: &HetznerSim) -> Launch {
    sim.cloud_env()
        .into_iter()
        .fold(Launch::new(bed, "hcloud"), |launch, (name, value)| launch.env(name, value))
}

fn joining(name: &str) -> NodeBuilder {
    NodeBuilder::new(name).uninitialized()
}
