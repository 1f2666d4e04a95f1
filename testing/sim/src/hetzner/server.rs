//! A Cloud server.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::ids;

/// A server. Its ID is its key in [`Project::servers`](super::Project::servers).
#[derive(Clone, Debug)]
pub struct Server {
    /// Its name.
    pub name: String,
    /// `running`, `off`, `initializing`, `starting`, `stopping`, `deleting`, `migrating`,
    /// `rebuilding` or `unknown`.
    pub status: String,
    /// The name of its type, such as `cx23`.
    pub server_type: String,
    /// The name of its location, such as `fsn1`.
    pub location: String,
    /// Its public IPv4 address.
    pub ipv4: Option<String>,
    /// Its public IPv6 network, such as `2001:db8:1::/64`.
    pub ipv6: Option<String>,
    /// The private networks that it is attached to.
    pub private_nets: Vec<PrivateNet>,
    /// Whether Hetzner has locked it.
    pub locked: bool,
    /// Whether it has delete protection.
    pub is_protected: bool,
    /// What it was given at its creation.
    pub user_data: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

/// A server's attachment to a private network.
#[derive(Clone, Debug)]
pub struct PrivateNet {
    /// The network's ID.
    pub network: u64,
    /// The server's address there.
    pub ip: String,
    /// Its further addresses there.
    pub alias_ips: Vec<String>,
    /// The interface's MAC address.
    pub mac: String,
}

impl Server {
    /// A running `cx23` in `fsn1` with no addresses.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            status: "running".into(),
            server_type: "cx23".into(),
            location: "fsn1".into(),
            ipv4: None,
            ipv6: None,
            private_nets: Vec::new(),
            locked: false,
            is_protected: false,
            user_data: String::new(),
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }

    /// Sets its location.
    pub fn at(self, location: &str) -> Self {
        Self { location: location.into(), ..self }
    }

    /// Sets its type.
    pub fn of_type(self, server_type: &str) -> Self {
        Self { server_type: server_type.into(), ..self }
    }

    /// Sets its status.
    pub fn status(self, status: &str) -> Self {
        Self { status: status.into(), ..self }
    }

    /// Gives it a public IPv4 address.
    pub fn ipv4(self, address: &str) -> Self {
        Self { ipv4: Some(address.into()), ..self }
    }

    /// Gives it a public IPv6 network, in CIDR notation.
    pub fn ipv6(self, network: &str) -> Self {
        Self { ipv6: Some(network.into()), ..self }
    }

    /// Attaches it to a private network.
    pub fn private_ip(mut self, network: u64, ip: &str) -> Self {
        self.private_nets.push(PrivateNet {
            network,
            ip: ip.into(),
            alias_ips: Vec::new(),
            mac: ids::mac("86:00:00"),
        });
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }
}
