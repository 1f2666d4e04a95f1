//! Simulated Proxmox VE, Hetzner and OpenStack APIs, served on loopback.
//!
//! Each simulator behaves as its vendor does, quirks included. Its state is plain data that a test
//! edits while the simulator runs. [`Sim`] holds what they share: latency, [`Fault`]s, outages, TLS
//! and a count of [`Calls`].
//!
//! ```
//! use kubemoor_sim::proxmox::{Cluster, Version, Vm};
//! use kubemoor_sim::{Fault, ProxmoxSim};
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! let sim = ProxmoxSim::start(Cluster::new(Version::Pve9)).await?;
//! sim.edit(|pve| pve.vms.insert(100, Vm::new("worker-1").on("pve-2").ip("192.0.2.10")));
//! sim.inject(Fault::status(500).path("/cluster/resources").times(2));
//! assert!(sim.url().ends_with("/api2/json"));
//! # Ok(()) }
//! ```

#![warn(missing_docs)]

pub mod hetzner;
pub mod openstack;
pub mod proxmox;

mod backing;
mod calls;
mod endpoint;
mod fault;
mod http;
mod ids;
mod json;
mod lock;
mod qmp;
mod sim;
mod tls;

pub use backing::Backing;
pub use calls::Calls;
pub use endpoint::Endpoint;
pub use fault::Fault;
pub use hetzner::HetznerSim;
pub use openstack::OpenStackSim;
pub use proxmox::ProxmoxSim;
pub use sim::{Options, Sim};
