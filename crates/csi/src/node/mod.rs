//! The node plugin.

mod id;
mod registration;

use kubemoor_cluster::Cluster;
use tonic::{Request, Response, Result};

pub use self::id::NodeId;
use self::registration::Registration;
use crate::proto::{NodeGetInfoRequest, NodeGetInfoResponse, node_server};

const SMBIOS_SERIAL: &str = "/sys/class/dmi/id/product_serial";

pub struct NodePlugin {
    registration: Registration,
}

impl NodePlugin {
    pub fn new(id: NodeId, cluster: &Cluster) -> Self {
        let id = id.with_serial(&std::fs::read_to_string(SMBIOS_SERIAL).unwrap_or_default());
        Self { registration: Registration::new(id, cluster) }
    }

    /// Reports what the Node's labels lack, until they lack nothing.
    pub async fn await_topology(&self) {
        self.registration.follow().await;
    }
}

#[tonic::async_trait]
impl node_server::Node for NodePlugin {
    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Result<Response<NodeGetInfoResponse>> {
        self.registration.info().await.map(Response::new)
    }
}
