//! A load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::atomic::{AtomicU32, Ordering};

use jiff::Timestamp;

use super::{Listener, Target, TargetKind};

const DOCUMENTATION_RANGES: [[u8; 3]; 3] = [[203, 0, 113], [198, 51, 100], [192, 0, 2]];
/// The end of the range for benchmarks, above every seeded server.
const OVERFLOW_RANGE: Ipv4Addr = Ipv4Addr::new(198, 18, 240, 0);
pub(super) const PUBLIC_ADDRESSES: u32 = 3 * 254 + 4096;

/// A load balancer. Its ID is its key in [`Project::load_balancers`](super::Project::load_balancers).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadBalancer {
    /// Its name.
    pub name: String,
    /// A key of [`Hetzner::load_balancer_types`](super::Hetzner::load_balancer_types).
    pub load_balancer_type: String,
    /// The name of its location.
    pub location: String,
    /// `round_robin` or `least_connections`.
    pub algorithm: String,
    /// Whether its public interface is on. It keeps its public addresses either way.
    pub public_interface: bool,
    /// Its public IPv4 address; none while it is being created.
    pub ipv4: Option<String>,
    /// Its public IPv6 address; none while it is being created.
    pub ipv6: Option<String>,
    /// The PTR records that were set, by public address.
    pub dns_ptrs: BTreeMap<String, String>,
    /// The one network that it may be attached to.
    pub private_net: Option<Attachment>,
    /// Its listeners by port.
    pub listeners: BTreeMap<u16, Listener>,
    /// Its targets, oldest first.
    pub targets: Vec<Target>,
    /// Whether deleting it is refused.
    pub protected: bool,
    /// Whether Hetzner has locked it, so that every write gives `resource_locked`.
    pub locked_by_support: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

/// A load balancer's place in a private network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The network's ID.
    pub network: u64,
    /// The balancer's address there.
    pub ip: String,
}

impl LoadBalancer {
    /// An `lb11` in `fsn1` with new public addresses, and no listeners or targets.
    pub fn new(name: &str) -> Self {
        let (ipv4, ipv6) = next_public_addresses();
        Self {
            name: name.into(),
            load_balancer_type: "lb11".into(),
            location: "fsn1".into(),
            algorithm: "round_robin".into(),
            public_interface: true,
            ipv4: Some(ipv4.to_string()),
            ipv6: Some(ipv6.to_string()),
            dns_ptrs: BTreeMap::new(),
            private_net: None,
            listeners: BTreeMap::new(),
            targets: Vec::new(),
            protected: false,
            locked_by_support: false,
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }

    /// A balancer with the name and label that Hetzner's Go controller gives to that of a Service.
    pub fn of_go_controller(service_uid: &str) -> Self {
        let name: String = "a".chars().chain(service_uid.chars().filter(|&c| c != '-')).take(32).collect();
        Self::new(&name).label("hcloud-ccm/service-uid", service_uid)
    }

    /// Sets its location.
    pub fn at(self, location: &str) -> Self {
        Self { location: location.into(), ..self }
    }

    /// Sets its type.
    pub fn of_type(self, load_balancer_type: &str) -> Self {
        Self { load_balancer_type: load_balancer_type.into(), ..self }
    }

    /// Attaches it to a private network.
    pub fn private_ip(self, network: u64, ip: &str) -> Self {
        Self { private_net: Some(Attachment { network, ip: ip.into() }), ..self }
    }

    /// Turns its public interface off.
    pub fn private_only(self) -> Self {
        Self { public_interface: false, ..self }
    }

    /// Protects it from deletion.
    pub fn protected(self) -> Self {
        Self { protected: true, ..self }
    }

    /// Adds a listener on `port`.
    pub fn listener(mut self, port: u16, listener: Listener) -> Self {
        self.listeners.insert(port, listener);
        self
    }

    /// Adds a target.
    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// The IDs in its `server` targets.
    pub fn server_targets(&self) -> BTreeSet<u64> {
        let id = |target: &Target| match target.kind {
            TargetKind::Server(id) => Some(id),
            _ => None,
        };
        self.targets.iter().filter_map(id).collect()
    }

    /// The target that points at `kind`.
    pub fn target_mut(&mut self, kind: &TargetKind) -> Option<&mut Target> {
        self.targets.iter_mut().find(|target| target.kind == *kind)
    }

    /// Removes the target that points at `kind`, if there is one.
    pub fn remove_target(&mut self, kind: &TargetKind) {
        self.targets.retain(|target| target.kind != *kind);
    }

    /// The IDs of the certificates that its listeners use.
    pub fn certificates(&self) -> BTreeSet<u64> {
        self.listeners.values().flat_map(|listener| &listener.http.certificates).copied().collect()
    }

    pub(super) fn network(&self) -> Option<u64> {
        self.private_net.as_ref().map(|attachment| attachment.network)
    }

    pub(super) fn has_public_ip(&self, address: &str) -> bool {
        [&self.ipv4, &self.ipv6].into_iter().flatten().any(|own| own == address)
    }
}

/// Counts through the whole process, so that no balancer gets the address of one just deleted.
fn next_public_addresses() -> (Ipv4Addr, Ipv6Addr) {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let serial = NEXT.fetch_add(1, Ordering::Relaxed);
    let n = serial % PUBLIC_ADDRESSES;
    let ipv4 = match DOCUMENTATION_RANGES.get(n as usize / 254) {
        Some(&[a, b, c]) => Ipv4Addr::new(a, b, c, (n % 254 + 1) as u8),
        None => Ipv4Addr::from_bits(OVERFLOW_RANGE.to_bits() + n - 3 * 254),
    };
    let ipv6 = Ipv6Addr::new(0x2001, 0xdb8, 0xb000 | (serial >> 16) as u16, serial as u16, 0, 0, 0, 1);
    (ipv4, ipv6)
}
