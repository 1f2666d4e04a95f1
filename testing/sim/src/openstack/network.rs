//! Neutron's networks and ports.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::security_group::default_group_id;
use crate::ids;

/// A network. Its ID is its key in [`Region::networks`](super::Region::networks).
#[derive(Clone, Debug)]
pub struct Network {
    /// Its name, which need not be unique.
    pub name: String,
    /// The project that owns it.
    pub project_id: String,
    /// Whether all projects can see and use it.
    pub shared: bool,
    /// `router:external`. All projects can see such a network.
    pub external: bool,
    /// When it was made.
    pub created: Timestamp,
}

impl Network {
    /// A private network of a project.
    pub fn new(name: &str, project_id: &str) -> Self {
        Self {
            name: name.into(),
            project_id: project_id.into(),
            shared: false,
            external: false,
            created: Timestamp::now(),
        }
    }

    pub(super) fn is_open_to(&self, project_id: &str) -> bool {
        self.shared || self.external || self.project_id == project_id
    }
}

/// A port.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name, often empty.
    pub name: String,
    /// Its network.
    pub network_id: String,
    /// The project that owns it.
    pub project_id: String,
    /// The server that it is plugged into; for a subport, the trunk.
    pub device_id: String,
    /// `compute:<zone>`, `trunk:subport` and so on.
    pub device_owner: String,
    /// `ACTIVE`, `DOWN`, `BUILD` or `ERROR`.
    pub status: String,
    /// Its MAC address.
    pub mac: String,
    /// Its fixed addresses.
    pub fixed_ips: Vec<String>,
    /// `admin_state_up`.
    pub enabled: bool,
    /// The IDs of its security groups; its project's default group.
    pub security_groups: Vec<String>,
    /// The further addresses that it may send from.
    pub allowed_address_pairs: Vec<AddressPair>,
    /// Without port security it can have neither groups nor pairs; true.
    pub port_security_enabled: bool,
    /// Its description.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// `revision_number`, which [`Ports::edit`] raises.
    pub revision: u64,
    /// The trunk whose parent it is, shown as `trunk_details`.
    pub trunk: Option<Trunk>,
    /// When it was made.
    pub created: Timestamp,
}

impl Port {
    /// An active port that belongs to no device.
    pub fn new(network_id: &str, project_id: &str, fixed_ips: &[&str]) -> Self {
        Self {
            name: String::new(),
            network_id: network_id.into(),
            project_id: project_id.into(),
            device_id: String::new(),
            device_owner: String::new(),
            status: "ACTIVE".into(),
            mac: ids::mac("fa:16:3e"),
            fixed_ips: fixed_ips.iter().map(|&ip| ip.into()).collect(),
            enabled: true,
            security_groups: vec![default_group_id(project_id)],
            allowed_address_pairs: Vec::new(),
            port_security_enabled: true,
            description: String::new(),
            tags: Vec::new(),
            revision: 1,
            trunk: None,
            created: Timestamp::now(),
        }
    }
}

/// An allowed address pair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddressPair {
    /// An address or a CIDR.
    pub ip: String,
    /// Its MAC address; none for the port's own.
    pub mac: Option<String>,
}

impl AddressPair {
    /// A pair with the port's own MAC address.
    pub fn new(ip: &str) -> Self {
        Self { ip: ip.into(), mac: None }
    }
}

/// A trunk, which carries other ports as VLANs.
#[derive(Clone, Debug)]
pub struct Trunk {
    /// Its ID.
    pub id: String,
    /// The ports that it carries.
    pub subports: Vec<Subport>,
}

/// A port on a trunk.
#[derive(Clone, Debug)]
pub struct Subport {
    /// The port.
    pub port_id: String,
    /// Its VLAN.
    pub vlan: u16,
}

/// Ports by ID, indexed so that those of one device are found without a scan.
#[derive(Clone, Debug, Default)]
pub struct Ports {
    by_id: BTreeMap<String, Port>,
    /// Pairs of device ID and port ID.
    by_device: BTreeSet<(String, String)>,
}

impl Ports {
    /// Adds a port and returns its new ID.
    pub fn add(&mut self, port: Port) -> String {
        let id = ids::uuid();
        self.insert(&id, port);
        id
    }

    /// Removes a port.
    pub fn remove(&mut self, id: &str) -> Option<Port> {
        let port = self.by_id.remove(id)?;
        self.by_device.remove(&(port.device_id.clone(), id.into()));
        Some(port)
    }

    /// Changes a port, if it exists, and raises its revision.
    pub fn edit<T>(&mut self, id: &str, change: impl FnOnce(&mut Port) -> T) -> Option<T> {
        let mut port = self.remove(id)?;
        port.revision += 1;
        let result = change(&mut port);
        self.insert(id, port);
        Some(result)
    }

    /// All ports by ID.
    pub fn all(&self) -> &BTreeMap<String, Port> {
        &self.by_id
    }

    /// The IDs of a device's ports, in ascending order.
    pub fn of_device(&self, device_id: &str) -> Vec<String> {
        let from_device = self.by_device.range((device_id.to_owned(), String::new())..);
        from_device.take_while(|(device, _)| device == device_id).map(|(_, port)| port.clone()).collect()
    }

    fn insert(&mut self, id: &str, port: Port) {
        self.by_device.insert((port.device_id.clone(), id.into()));
        self.by_id.insert(id.into(), port);
    }
}
