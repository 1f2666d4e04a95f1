//! The cluster at one moment, from its API or from a dump. It holds more kinds than `run` watches.

mod ingress;
mod placement;
mod rbac;
mod sources;
mod storage;
mod workload;

use jiff::Timestamp;
use kubemoor_core::PublishedFindings;
use kubemoor_core::cluster::{Node, OddObject, Service};
use kubemoor_core::groups::NodeGroup;

pub use self::ingress::IngressController;
pub use self::placement::{Misfit, PodPlacement, Toleration};
pub use self::rbac::{Permission, PolicyRule, RbacRole, RoleBinding, ServiceAccount};
pub use self::sources::{CLUSTER_CA, Reference, Source, SourceContent, Sources, Store};
pub use self::storage::{
    Claim, CsiDriver, CsiNode, CsiNodeDriver, CsiSource, CsiStorageCapacity, PersistentVolume, StorageClass,
    VolumeAttachment,
};
pub(crate) use self::workload::go_driver_of;
pub use self::workload::{
    Container, ContainerExit, Mount, Owner, Pod, PodLabels, Program, Trouble, Variable, Workload,
};
use crate::Object;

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
    /// Whether it was read from the API server.
    pub is_live: bool,
    pub odd: Vec<OddObject>,
    pub nodes: Listed<Node>,
    pub services: Listed<Service>,
    pub volumes: Listed<PersistentVolume>,
    pub groups: Listed<NodeGroup>,
    pub pods: Listed<Pod>,
    pub deployments: Listed<Workload>,
    pub daemon_sets: Listed<Workload>,
    pub stateful_sets: Listed<Workload>,
    pub claims: Listed<Claim>,
    pub classes: Listed<StorageClass>,
    pub capacities: Listed<CsiStorageCapacity>,
    pub attachments: Listed<VolumeAttachment>,
    pub csi_nodes: Listed<CsiNode>,
    pub csi_drivers: Listed<CsiDriver>,
    pub leases: Listed<Lease>,
    /// `None` is an Event of no interest.
    pub events: Listed<Option<Box<Event>>>,
    pub sources: Sources,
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
    pub published: Option<PublishedFindings>,
}

/// A warning, or an Event that carries a controller's Findings.
#[derive(Clone, Debug)]
pub struct Event {
    /// For a ReplicaSet, this is its Deployment.
    pub object: Object,
    pub reason: String,
    pub message: String,
    pub last_seen: Timestamp,
    pub published: Option<PublishedFindings>,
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
        self.deployments.iter().chain(self.daemon_sets.iter()).chain(self.stateful_sets.iter())
    }

    /// The kinds that the API server was asked for and did not list, by their plural names.
    pub fn unreadable(&self) -> Vec<&'static str> {
        let kinds = [
            ("services", self.services.unread()),
            ("persistentvolumes", self.volumes.unread()),
            ("nodegroups", self.groups.unread()),
            ("pods", self.pods.unread()),
            ("deployments", self.deployments.unread()),
            ("daemonsets", self.daemon_sets.unread()),
            ("statefulsets", self.stateful_sets.unread()),
            ("persistentvolumeclaims", self.claims.unread()),
            ("storageclasses", self.classes.unread()),
            ("csistoragecapacities", self.capacities.unread()),
            ("volumeattachments", self.attachments.unread()),
            ("csinodes", self.csi_nodes.unread()),
            ("csidrivers", self.csi_drivers.unread()),
            ("leases", self.leases.unread()),
            ("events", self.events.unread()),
            ("roles", self.roles.unread()),
            ("clusterroles", self.cluster_roles.unread()),
            ("rolebindings", self.bindings.unread()),
            ("clusterrolebindings", self.cluster_bindings.unread()),
        ];
        let failed =
            kinds.into_iter().filter(|(_, why)| matches!(why, Some(Unread::Forbidden | Unread::Failed(_))));
        failed.map(|(plural, _)| plural).collect()
    }

    /// Whether an object of this kind that is not here does not exist. A dump may cover one namespace.
    pub fn has_every<T>(&self, kind: &str, listed: &Listed<T>) -> bool {
        self.is_live && listed.is_known() && !self.odd.iter().any(|odd| odd.is_left_out && odd.kind == kind)
    }

    pub fn class(&self, name: &str) -> Option<&StorageClass> {
        self.classes.iter().find(|class| class.name == name)
    }

    /// `None` if it was not read, and `Some(None)` if it does not exist.
    pub fn source(&self, namespace: &str, source: &Source) -> Option<Option<&SourceContent>> {
        self.sources.get(&(namespace.to_owned(), source.clone())).map(Option::as_ref)
    }
}
