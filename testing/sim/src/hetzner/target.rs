//! What a load balancer sends traffic to.

use std::collections::BTreeMap;

/// A load balancer's target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What it points at. A balancer has at most one target of each value.
    pub kind: TargetKind,
    /// Whether servers are reached through the private network. An `ip` target ignores this.
    pub use_private_ip: bool,
    /// `healthy`, `unhealthy` or `unknown`. A server that is not `running` always reads `unhealthy`.
    pub health: String,
    /// Exceptions to `health`, by the listener's port.
    pub health_by_port: BTreeMap<u16, String>,
}

/// What a target points at.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetKind {
    /// The Cloud server with this ID.
    Server(u64),
    /// A Robot server's public or vSwitch address.
    Ip(String),
    /// The Cloud servers that this selects.
    LabelSelector(String),
}

impl Target {
    /// A healthy target that is reached on its public address.
    pub fn new(kind: TargetKind) -> Self {
        Self { kind, use_private_ip: false, health: "healthy".into(), health_by_port: BTreeMap::new() }
    }

    /// A Cloud server.
    pub fn server(id: u64) -> Self {
        Self::new(TargetKind::Server(id))
    }

    /// A Robot server's address.
    pub fn ip(address: &str) -> Self {
        Self::new(TargetKind::Ip(address.into()))
    }

    /// The Cloud servers with certain labels.
    pub fn label_selector(selector: &str) -> Self {
        Self::new(TargetKind::LabelSelector(selector.into()))
    }

    /// Reaches it through the private network.
    pub fn private(self) -> Self {
        Self { use_private_ip: true, ..self }
    }

    /// Sets its health for all listeners.
    pub fn health(self, health: &str) -> Self {
        Self { health: health.into(), ..self }
    }
}
