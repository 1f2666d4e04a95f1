mod balancers;
mod deletion;
mod login;
mod nodes;
mod real;
mod real_accidents;
mod real_network;
pub mod rig;
mod routes;

use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::{OpenStack, Server};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac;

use crate::bed::{Bed, Controller};

async fn start() -> (Bed, OpenStackSim) {
    (Bed::start(rbac::openstack_ccm()).await, OpenStackSim::start(OpenStack::default()).await.unwrap())
}

/// `extra` continues the config in `[Global]`.
fn run(bed: &Bed, sim: &OpenStackSim, extra: &str) -> Controller {
    bed.launch("openstack", &format!("{}{extra}", sim.cloud_config())).start()
}

/// Adds a server and its joining Node, and returns the server's ID.
async fn join(bed: &Bed, sim: &OpenStackSim, server: Server) -> String {
    let name = server.name.clone();
    let id = sim.edit(|cloud| cloud.region().add_server(server));
    bed.add(NodeBuilder::new(name).uninitialized().system_uuid(&id)).await;
    id
}

fn server(name: &str) -> Server {
    Server::new(name).ip("192.0.2.10")
}
