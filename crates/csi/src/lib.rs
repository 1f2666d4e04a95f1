//! The Proxmox CSI driver: a controller that talks to Proxmox VE, and a plugin on each Node that does not.

pub mod busy;
pub mod capability;
pub mod controller;
mod identity;
pub mod moves;
pub mod node;
mod publish_context;
pub mod server;

/// Messages, servers and clients, generated from `csi.proto`.
pub mod proto {
    tonic::include_proto!("csi.v1");
}
