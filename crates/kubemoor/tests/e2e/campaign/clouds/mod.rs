//! Each simulated cloud, with objects in it that are not the cluster's, behind one face.

mod hetzner;
mod openstack;
mod proxmox;

use std::collections::BTreeSet;
use std::time::Duration;

use kubemoor_sim::{Endpoint, ProxmoxSim};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac::PolicyRule;
use serde_json::{Value, json};

use super::model::Machine;
use super::script::Vendor;

/// So that the list of instances has several pages.
const PAGE_SIZE: usize = 3;
/// How many servers the other project has, which is more than the cluster's ever does.
pub const OTHER_SERVERS: u8 = 12;
const FOREIGN_VOLUME: &str = "pvc-theirs";
const TAG: &str = "games";
/// One inside `--cluster-cidr` and one outside. Both lead to a foreign server.
const FOREIGN_ROUTES: [&str; 2] = ["10.244.250.0/24", "10.9.0.0/24"];

/// How Kubemoor reaches a cloud.
#[derive(Default)]
pub struct Access {
    pub provider: &'static str,
    /// The file with the credentials, and the same for another project.
    pub config: String,
    pub other_config: Option<String>,
    /// The variable that names that file, in place of `--cloud-config`.
    pub config_variable: Option<&'static str>,
    /// That of the CSI controller, which never gets another project's.
    pub csi_config: String,
    pub env: Vec<(&'static str, String)>,
    pub rules: Vec<PolicyRule>,
    /// What no output may hold: credentials, and the beginning of every token or ticket.
    pub secrets: Vec<&'static str>,
}

/// Parts of paths, by which faults select calls.
#[derive(Default)]
pub struct Paths {
    pub instances: &'static str,
    pub later_pages: &'static str,
    pub details: &'static [&'static str],
    pub balancers: &'static [&'static str],
}

/// One thing that the cluster has in the cloud. Nodes go by number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Balancer {
        service: String,
        address: Option<String>,
        listeners: Vec<Forwarding>,
    },
    Route {
        destination: String,
        node: Option<u8>,
    },
    Disk {
        volume: u8,
        nodes: Vec<u8>,
    },
    /// It serves nothing.
    Stray(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Forwarding {
    pub port: u16,
    /// Each Node, with its node port.
    pub targets: BTreeSet<(Option<u8>, u16)>,
}

pub trait Cloud {
    fn endpoints(&self) -> &[Endpoint];
    fn access(&self) -> Access;
    fn paths(&self) -> Paths;

    /// Starts an instance, and returns the Node that its kubelet would register.
    fn create(&self, n: u8) -> NodeBuilder;
    fn provider_id(&self, n: u8) -> String;
    fn update(&self, n: u8, machine: Machine);
    fn destroy(&self, n: u8);

    /// What expires stays so. What a person has to renew works again with `false`.
    fn set_tokens_expired(&self, are_expired: bool);
    fn set_write_time(&self, time: Option<Duration>);

    /// A description of each foreign object, which must never change.
    fn foreign(&self) -> Vec<String>;
    /// Everything else but instances.
    fn holdings(&self) -> Vec<Holding>;

    fn proxmox(&self) -> Option<&ProxmoxSim> {
        None
    }

    /// The disks that two guests have ever had at once.
    fn double_plugs(&self) -> Vec<String> {
        Vec::new()
    }

    /// A NodeGroup's selector of the tagged instances.
    fn selector(&self) -> Value {
        json!({ "tags": [TAG] })
    }

    /// An annotation with a value that means nothing, for a setting that does not decide the targets.
    fn bad_annotation(&self) -> Value {
        json!({})
    }

    /// The annotations of a Service that wants its own balancer, or with `None` the foreign one.
    fn annotations(&self, _service: Option<&str>) -> Value {
        json!({})
    }
}

/// The ID by which the cloud's CSI driver knows Node `n`.
pub fn node_id(vendor: Vendor, n: u8) -> String {
    match vendor {
        Vendor::Proxmox => format!("{}/{}", super::model::node_name(n), super::sidecars::vmid(n)),
        Vendor::Hetzner => hetzner::id(n).to_string(),
        Vendor::OpenStack => openstack::id(n),
    }
}

/// A volume of Hetzner or Cinder, with the servers that have it.
fn disk(vendor: Vendor, name: &str, servers: impl IntoIterator<Item = String>) -> Holding {
    let node = |server: String| (0..u8::MAX).find(|&n| node_id(vendor, n) == server).unwrap_or(u8::MAX);
    match super::sidecars::volume_number(name) {
        Some(volume) => Holding::Disk { volume, nodes: servers.into_iter().map(node).collect() },
        None => Holding::Stray(name.to_owned()),
    }
}

pub async fn start(vendor: Vendor) -> Box<dyn Cloud> {
    match vendor {
        Vendor::Proxmox => Box::new(proxmox::start().await),
        Vendor::Hetzner => Box::new(hetzner::start().await),
        Vendor::OpenStack => Box::new(openstack::start().await),
    }
}

/// Node `n` has the address that ends in `10 + n`.
fn address(prefix: &str, n: u8) -> String {
    format!("{prefix}.{}", 10 + n)
}

fn node_at(address: &str) -> Option<u8> {
    address.rsplit('.').next()?.parse::<u8>().ok()?.checked_sub(10)
}
