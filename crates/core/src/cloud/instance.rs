use std::borrow::Cow;
use std::net::IpAddr;

use crate::Fix;
use crate::keys::Topology;
use crate::kops::KopsServer;
use crate::servers::MadeServer;
use crate::{Address, Finding, Uuid};

/// A VM or server, as its cloud describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    /// Unique within its account.
    pub id: String,
    pub name: String,
    pub uuid: Option<Uuid>,
    pub power: Power,
    pub is_host_in_maintenance: bool,
    pub host_outage: Option<Box<HostOutage>>,
    /// Why too little is known of the instance to say anything about its Node.
    pub unreadable: Option<Box<Reason>>,

    pub region: Option<String>,
    pub zone: Option<String>,
    pub instance_type: Option<String>,
    /// The provider's own labels.
    pub labels: Vec<CloudLabel>,
    /// Whether `labels` may be incomplete. If so, no label is removed from the Node.
    pub labels_partial: bool,
    pub traits: Traits,
    /// Set if it has the mark of a NodeGroup, which does not make it that group's.
    pub made: Option<Box<MadeServer>>,

    /// In the order in which a Node gets them.
    pub addresses: Vec<Address>,
    /// Why `addresses` may be incomplete. If this is set, no address is removed from the Node.
    pub addresses_unknown: Option<Box<Reason>>,
    /// Every IP that the instance is known to have, including those that settings leave out.
    pub ips: Vec<IpAddr>,

    /// The provider's Findings about the instance. An error among them keeps a new Node tainted.
    pub findings: Vec<Finding>,
}

/// The labels, tags and groups that the instance's owner has given it in the cloud.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traits {
    /// Its labels or metadata.
    pub labels: Vec<(String, String)>,
    pub tags: Vec<String>,
    pub placement_group: Option<String>,
    pub pool: Option<String>,
    pub kops: Option<Box<KopsServer>>,
}

impl Traits {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    Running,
    Stopped,
    /// The instance is between running and stopped, or this cloud does not report power states.
    #[default]
    Indefinite,
    /// The cloud has lost track of it.
    Unknown,
}

/// The instance's hypervisor is down, or out of the cloud's reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostOutage {
    pub cause: String,
    /// How the cloud brings the instance back. `None` if it has no way, so that a person must declare the host off.
    pub recovery: Option<Fix>,
}

/// A fact that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub cause: String,
    pub fix: Fix,
}

impl Reason {
    pub fn because(cause: impl Into<String>, fix: impl Into<Fix>) -> Box<Self> {
        Box::new(Self { cause: cause.into(), fix: fix.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudLabel {
    pub key: Cow<'static, str>,
    pub value: String,
    pub rule: LabelRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelRule {
    /// Always has the cloud's value.
    Follow,
    /// Is added when missing; a present value stays.
    Fill,
    /// A label of an old Go controller. A new Node gets it if another Node has it, as workloads may then
    /// select on it. It follows the cloud only where Kubemoor set it.
    Legacy,
    /// Like `Legacy`, but a Node that has it gets a new value only when its zone label changes.
    WithZone,
}

impl CloudLabel {
    pub fn new(key: impl Into<Cow<'static, str>>, value: &str, rule: LabelRule) -> Self {
        Self { key: key.into(), value: value.to_owned(), rule }
    }
}

impl Instance {
    pub fn topology(&self, topology: Topology) -> Option<&str> {
        match topology {
            Topology::Region => self.region.as_deref(),
            Topology::Zone => self.zone.as_deref(),
            Topology::InstanceType => self.instance_type.as_deref(),
        }
    }
}
