//! A Nova server and its flavor.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::ids;

pub(super) const IMAGE_ID: &str = "1a6e1a6e-0000-4000-8000-000000000001";

/// A server. Its ID is its key in [`Region::servers`](super::Region::servers).
#[derive(Clone, Debug)]
pub struct Server {
    /// Its name, which need not be unique.
    pub name: String,
    /// The project that owns it.
    pub project_id: String,
    /// `ACTIVE`, `SHUTOFF`, `PAUSED`, `SUSPENDED`, `SHELVED_OFFLOADED`, `BUILD`, `ERROR` and so on.
    pub status: String,
    /// What Nova is doing to it, such as `powering-on`.
    pub task_state: Option<String>,
    /// Its availability zone, which may be empty.
    pub zone: String,
    /// Its own copy of its flavor, which outlives the original.
    pub flavor: Flavor,
    /// Its image; none if it booted from a volume, which Nova shows as `"image": ""`.
    pub image_id: Option<String>,
    /// Its addresses as Nova shows them. Neutron's ports follow at [`Region::replug`](super::Region::replug).
    pub addresses: Vec<Address>,
    /// `accessIPv4`, usually empty.
    pub access_ipv4: String,
    /// `accessIPv6`, usually empty.
    pub access_ipv6: String,
    /// Its metadata.
    pub metadata: BTreeMap<String, String>,
    /// Its tags, shown from microversion 2.26.
    pub tags: Vec<String>,
    /// Its compute host in that zone; `compute-1`. A member sees only a hash of it.
    pub host: String,
    /// Whether that host is down. Nova then accepts a stop, which waits as a task, and refuses a detach.
    pub is_host_down: bool,
    /// Why its status is `ERROR`.
    pub fault: Option<String>,
    /// Whether it is locked, which refuses a delete.
    pub is_locked: bool,
    /// What it was given at its creation.
    pub user_data: Vec<u8>,
    /// The cell that holds it; `cell1`.
    pub cell: String,
    /// When it was made. Lists begin with the newest.
    pub created: Timestamp,
}

/// One address of a server.
#[derive(Clone, Debug)]
pub struct Address {
    /// The name of its network.
    pub network: String,
    /// The address.
    pub ip: String,
    /// Floating rather than fixed.
    pub floating: bool,
    /// The MAC address of its port. Addresses with the same one share a port.
    pub mac: String,
}

impl Server {
    /// An active `m1.small` of the default project in the zone `nova`, with no addresses.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            project_id: super::PROJECT_ID.into(),
            status: "ACTIVE".into(),
            zone: "nova".into(),
            flavor: Flavor::new("1", "m1.small"),
            image_id: Some(IMAGE_ID.into()),
            addresses: Vec::new(),
            access_ipv4: String::new(),
            access_ipv6: String::new(),
            metadata: BTreeMap::new(),
            tags: Vec::new(),
            host: "compute-1".into(),
            is_host_down: false,
            fault: None,
            is_locked: false,
            user_data: Vec::new(),
            cell: "cell1".into(),
            task_state: None,
            created: Timestamp::now(),
        }
    }

    /// Gives it to another project.
    pub fn project(self, project_id: &str) -> Self {
        Self { project_id: project_id.into(), ..self }
    }

    /// Sets its status.
    pub fn status(self, status: &str) -> Self {
        Self { status: status.into(), ..self }
    }

    /// Sets its availability zone.
    pub fn zone(self, zone: &str) -> Self {
        Self { zone: zone.into(), ..self }
    }

    /// Sets its flavor.
    pub fn flavor(self, flavor: Flavor) -> Self {
        Self { flavor, ..self }
    }

    /// Sets its cell.
    pub fn cell(self, cell: &str) -> Self {
        Self { cell: cell.into(), ..self }
    }

    /// Has it booted from a volume, with no image.
    pub fn from_volume(self) -> Self {
        Self { image_id: None, ..self }
    }

    /// Adds a fixed address on the network `private`.
    pub fn ip(self, ip: &str) -> Self {
        self.ip_on("private", ip)
    }

    /// Adds a fixed address on the network of that name.
    pub fn ip_on(self, network: &str, ip: &str) -> Self {
        self.with_address(network, ip, false)
    }

    /// Adds a floating address to its first network.
    pub fn floating_ip(self, ip: &str) -> Self {
        let network = self.addresses.first().map_or("private", |address| &address.network).to_owned();
        self.with_address(&network, ip, true)
    }

    /// Adds a metadata entry.
    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.metadata.insert(key.into(), value.into());
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.push(tag.into());
        self
    }

    fn with_address(mut self, network: &str, ip: &str, floating: bool) -> Self {
        let sibling = self.addresses.iter().find(|address| address.network == network);
        let mac = sibling.map_or_else(|| ids::mac("fa:16:3e"), |address| address.mac.clone());
        self.addresses.push(Address { network: network.into(), ip: ip.into(), floating, mac });
        self
    }
}

/// A flavor.
#[derive(Clone, Debug)]
pub struct Flavor {
    /// Its ID, which is free text.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Virtual CPUs.
    pub vcpus: u32,
    /// Memory in MiB.
    pub ram_mib: u64,
    /// The root disk in GiB.
    pub disk_gib: u64,
    /// For a private flavor, the projects that can see it.
    pub private_to: Option<BTreeSet<String>>,
}

impl Flavor {
    /// A public flavor with 2 CPUs, 4 GiB of memory and a 20 GiB disk.
    pub fn new(id: &str, name: &str) -> Self {
        Self { id: id.into(), name: name.into(), vcpus: 2, ram_mib: 4096, disk_gib: 20, private_to: None }
    }

    /// Hides it from all but these projects.
    pub fn private_to(self, project_ids: &[&str]) -> Self {
        Self { private_to: Some(project_ids.iter().map(|&id| id.into()).collect()), ..self }
    }
}
