//! The CSI services, for any cloud: a controller that calls the cloud's backend, and a plugin on each Node that does not.

mod authority;
pub mod busy;
pub mod capability;
pub mod controller;
mod identity;
pub mod moves;
pub mod node;
pub mod registrar;
pub mod server;
mod status;

/// The key of a CSI secret that chooses among several clouds.
const CLOUD_KEY: &str = "cloud";

/// Messages, servers and clients, generated from `csi.proto`.
pub mod proto {
    tonic::include_proto!("csi.v1");
}
