//! The cluster at one moment, from its API or from a dump. It holds more kinds than `run` watches.

mod placement;
mod rbac;
mod storage;
mod workload;

use jiff::Timestamp;

pub use self::placement::{Misfit, PodPlacement, Toleration};
pub use self::rbac::{Permission, PolicyRule, RbacRole, RoleBinding, ServiceAccount};
pub use self::storage::{
    Claim, CsiNode, CsiNodeDriver, CsiSource, CsiStorageCapacity, PersistentVolume, StorageClass,
    VolumeAttachment,
};
pub use self::workload::{Container, Mount, Owner, Pod, Program, Source, Store, Variable, Workload};
use kubemoor_core::cluster::{Node, OddObject, Service};
use kubemoor_core::groups::NodeGroup;

/// Every object of a kind, or why they are not known.
#[derive(Clone, Debug)]
pub struct Listed<T>(pub Result<Vec<T>, Unread>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unread {
    /// A dump cannot tell "none exist" from "none were asked for".
    NotDumped,
    NotInstalled,
    Forbidden,
    Failed(String),
}

#[derive(Debug, Default)]
pub struct Snapshot {
    /// Whether it was read from the API server, so that a missing object does not exist. A dump may cover one
    /// namespace.
    pub is_live: bool,
    pub odd: Vec<OddObject>,
    pub nodes: Listed<Node>,
    pub services: Listed<Service>,
    pub volumes: Listed<PersistentVolume>,
    pub groups: Listed<NodeGroup>,
    pub pods: Listed<Pod>,
    pub deployments: Listed<Workload>,
    pub daemon_sets: Listed<Workload>,
    pub claims: Listed<Claim>,
    pub classes: Listed<StorageClass>,
    pub capacities: Listed<CsiStorageCapacity>,
    pub attachments: Listed<VolumeAttachment>,
    pub csi_nodes: Listed<CsiNode>,
    pub leases: Listed<Lease>,
    pub roles: Listed<RbacRole>,
    pub cluster_roles: Listed<RbacRole>,
    pub bindings: Listed<RoleBinding>,
    pub cluster_bindings: Listed<RoleBinding>,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub namespace: String,
    pub name: String,
    /// Empty once it is released.
    pub holder: String,
    /// By the holder's clock.
    pub renewed: Timestamp,
    pub seconds: u32,
}

impl<T> Default for Listed<T> {
    fn default() -> Self {
        Self(Err(Unread::NotDumped))
    }
}

impl<T> Listed<T> {
    pub fn iter(&self) -> std::slice::Iter<'_, T> {
        self.0.as_deref().unwrap_or_default().iter()
    }

    pub fn unread(&self) -> Option<&Unread> {
        self.0.as_ref().err()
    }

    pub fn is_known(&self) -> bool {
        self.0.is_ok()
    }

    pub fn push(&mut self, item: T) {
        match &mut self.0 {
            Ok(items) => items.push(item),
            Err(_) => self.0 = Ok(vec![item]),
        }
    }
}

impl Unread {
    /// `plural` is the kind's plural name, for the message.
    pub fn explain(&self, plural: &str) -> String {
        match self {
            Self::NotDumped => format!("the dump has no {plural}"),
            Self::NotInstalled => format!("the API server does not serve {plural}"),
            Self::Forbidden => format!("you may not list {plural}"),
            Self::Failed(cause) => format!("{plural} cannot be listed: {cause}"),
        }
    }
}

impl Snapshot {
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.deployments.iter().chain(self.daemon_sets.iter())
    }
}
