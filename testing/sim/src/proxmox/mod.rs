//! Proxmox VE 8 and 9.

mod access;
mod api;
mod backend;
mod cluster;
mod disks;
mod drive;
mod pending;
mod qmp;
mod replication;
mod snapshot;
mod storage;
mod task;
mod vm;
mod volume;

use std::io;

pub use access::{Acl, Grant, Token, User};
pub use cluster::{Cluster, HaGroup, HaRule, HaRuleKind, Host, HostState, Version};
pub use disks::{DoublePlug, Hotplug, Pending};
pub use drive::Drive;
pub use replication::ReplicationJob;
pub use snapshot::Snapshot;
pub use storage::Storage;
pub use task::{Task, TaskFault};
pub use vm::{Agent, GuestInterface, GuestKind, Hardware, Nic, Power, Smbios, Vm};
pub use volume::{Content, Volume};

use crate::{Endpoint, Options, Sim};

/// The ID of the API token that every new [`Cluster`] has.
pub const TOKEN_ID: &str = "kubernetes@pve!ccm";
/// The secret of [`TOKEN_ID`].
pub const TOKEN_SECRET: &str = "00000000-0000-4000-8000-00000000c0de";
/// The user that every new [`Cluster`] has.
pub const USERNAME: &str = "kubernetes@pve";
/// The password of [`USERNAME`].
pub const PASSWORD: &str = "simulated-pve-password";
/// The one user who may copy volumes. Its password is [`PASSWORD`] too.
pub const ROOT: &str = "root@pam";

/// A running Proxmox VE cluster.
pub type ProxmoxSim = Sim<Cluster>;

impl ProxmoxSim {
    /// Serves `cluster` with the default [`Options`].
    pub async fn start(cluster: Cluster) -> io::Result<Self> {
        Self::start_with(cluster, Options::default()).await
    }

    /// Serves `cluster` on one endpoint.
    pub async fn start_with(cluster: Cluster, options: Options) -> io::Result<Self> {
        let mut sim = Self::new(cluster, options)?;
        sim.add_endpoint()?;
        Ok(sim)
    }

    /// Serves the same cluster on one more URL, as another of its hosts does.
    pub fn add_endpoint(&mut self) -> io::Result<&Endpoint> {
        self.serve(api::Api { position: self.endpoints().len() }, api::BASE_PATH)
    }

    /// The first endpoint's URL, which ends in `/api2/json`.
    pub fn url(&self) -> &str {
        self.endpoints()[0].url()
    }

    /// A controller's configuration file for this cluster, with the cluster's name as the region.
    pub fn cloud_config(&self) -> String {
        let (url, region) = (self.url(), self.read(|cluster| cluster.name.clone()));
        [
            "clusters:\n".to_owned(),
            format!("  - url: {url}\n"),
            format!("    region: {region}\n"),
            format!("    token_id: {TOKEN_ID}\n"),
            format!("    token_secret: {TOKEN_SECRET}\n"),
        ]
        .concat()
    }
}

/// The method and path template of every call that `version` serves.
pub fn routes(version: Version) -> Vec<(&'static str, &'static str)> {
    api::routes(version).collect()
}
