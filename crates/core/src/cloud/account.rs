use std::fmt::Debug;
use std::sync::Arc;

use ipnet::IpNet;

use super::{AccountId, CloudError, CloudId, Instance, Inventory, Reason};
use crate::cluster::Node;
use crate::keys::Topology;
use crate::{Address, Finding, Fix, Uuid};

/// What does not change about an account: one set of credentials in one region of one cloud.
#[derive(Clone, Debug)]
pub struct Profile {
    pub id: AccountId,
    /// A provider leaves it unnamed.
    pub cloud: CloudId,
    /// For messages: `Proxmox cluster "lab"`.
    pub title: String,
    /// What the cloud calls an instance: `VM`.
    pub noun: &'static str,
    /// Whether a guest always reports its instance's UUID. If so, a different UUID proves that it is a different
    /// machine.
    pub uuid_is_certain: bool,
    /// Whether its instances can be switched off and on by calls that are safe to repeat.
    pub can_switch_power: bool,
    /// The form of a provider ID, for messages: `proxmox://lab/<VMID>`.
    pub id_form: String,
    /// What to check when an instance cannot be found.
    pub scope_advice: Fix,
    pub conventions: Arc<dyn NodeConventions>,
}

impl Profile {
    /// The ID as its provider gave it.
    pub fn own_id(&self) -> &str {
        let id = self.id.as_str();
        self.cloud.name().and_then(|name| id.strip_prefix(name)?.strip_prefix(':')).unwrap_or(id)
    }
}

/// The instance that a provider ID names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceRef {
    Id(String),
    Uuid {
        uuid: Uuid,
        /// The ID under which the instance was last seen, which a direct read needs.
        last_id: Option<String>,
    },
    /// The provider ID has this cloud's scheme, but this account cannot serve it.
    Unserved(Box<Reason>),
}

/// The addresses that a provider would give a Node, before `--node-ip` narrows them.
#[derive(Clone, Debug, Default)]
pub struct AddressOffer {
    pub addresses: Vec<Address>,
    pub findings: Vec<Finding>,
}

/// The conventions in which clouds differ. Every method is a pure function.
pub trait NodeConventions: Debug + Send + Sync {
    /// Reads `node`'s provider ID. `None` means that it is another cloud's.
    fn read_provider_id(&self, provider_id: &str, node: &Node) -> Option<InstanceRef>;

    /// Every provider ID that names `instance`. The first is the one that Kubemoor writes on a Node.
    fn provider_ids(&self, instance: &Instance) -> Vec<String>;

    fn addresses(&self, _node: &Node, instance: &Instance) -> AddressOffer {
        AddressOffer { addresses: instance.addresses.clone(), findings: Vec::new() }
    }

    /// The networks whose addresses the configuration puts first, in that order.
    fn sort_order(&self) -> &[IpNet] {
        &[]
    }

    /// What to do about a Node that gets no IP.
    fn address_advice(&self) -> &'static str;

    /// What to do if an instance's host is down, in a cloud that goes on calling the instance running.
    fn hidden_outage_advice(&self, _instance: &Instance) -> Option<Fix> {
        None
    }

    /// The annotation that a Node with `provider_id` carries to say which instance it is, if any.
    fn annotation(&self, _provider_id: &str, _instance: &Instance) -> Option<(&'static str, String)> {
        None
    }

    /// Whether `value` looks like a region, zone or instance type of this cloud, even if no inventory has it.
    fn is_native(&self, _topology: Topology, _value: &str) -> bool {
        false
    }
}

/// What is known of one account.
#[derive(Clone, Debug)]
pub struct AccountView {
    pub profile: Profile,
    /// The inventory from the last listing that succeeded.
    pub inventory: Option<Inventory>,
    /// Why the latest attempt failed.
    pub failure: Option<CloudError>,
    /// The value of the account annotation on this account's Nodes.
    pub mark: Option<String>,
    /// The latest `mark` that the account has had under its current credentials.
    pub(crate) last_mark: Option<String>,
}

impl AccountView {
    pub fn new(profile: Profile) -> Self {
        Self { profile, inventory: None, failure: None, mark: None, last_mark: None }
    }

    /// Whether the latest attempt gave an inventory.
    pub fn is_up(&self) -> bool {
        self.inventory.is_some() && self.failure.is_none()
    }

    pub fn has_answered(&self) -> bool {
        self.inventory.is_some() || self.failure.is_some()
    }

    pub fn reference(&self, node: &Node) -> Option<InstanceRef> {
        self.profile.conventions.read_provider_id(node.provider_id.as_deref()?, node)
    }

    pub fn failure_finding(&self) -> Option<Finding> {
        self.failure.as_ref().map(|failure| failure.finding(&self.profile.title))
    }

    /// What is wrong with the account as a whole.
    pub fn findings(&self) -> Vec<Finding> {
        let gaps = self.inventory.iter().flat_map(|inventory| inventory.gaps.iter().cloned());
        self.failure_finding().into_iter().chain(gaps).collect()
    }

    pub fn instance_count(&self) -> usize {
        self.inventory.as_ref().map_or(0, |inventory| inventory.instances().len())
    }
}
