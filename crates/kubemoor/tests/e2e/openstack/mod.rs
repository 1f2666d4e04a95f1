mod balancers;
mod deletion;
pub mod fixture;
mod login;
mod nodes;
mod real;
mod real_accidents;
mod real_failover;
mod real_network;
mod routes;

use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::{OpenStack, Server};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac;

use crate::harness::{Controller, TestCluster};

pub const HOST_ID: &str = "topology.openstack.org/host-id";

async fn start() -> (TestCluster, OpenStackSim) {
    (
        TestCluster::start(rbac::openstack_ccm()).await,
        OpenStackSim::start(OpenStack::default()).await.unwrap(),
    )
}

/// `extra` continues the config in `[Global]`.
fn run(k8s: &TestCluster, sim: &OpenStackSim, extra: &str) -> Controller {
    k8s.launch("openstack", &format!("{}{extra}", sim.cloud_config())).start()
}

/// Adds a server and its joining Node, and returns the server's ID.
async fn join(k8s: &TestCluster, sim: &OpenStackSim, server: Server) -> String {
    let name = server.name.clone();
    let id = sim.edit(|cloud| cloud.region().add_server(server));
    k8s.add(NodeBuilder::new(name).uninitialized().system_uuid(&id)).await;
    id
}

fn server(name: &str) -> Server {
    Server::new(name).ip("192.0.2.10")
}
