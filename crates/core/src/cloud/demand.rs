//! Which instances the cluster cares about, so that a provider spends calls on those alone.

use std::time::Duration;

use super::{InstanceRef, Profile};
use crate::cluster::{ClusterView, Node};
use crate::{Settings, Uuid};

#[derive(Clone, Debug)]
pub struct Demand {
    pub wants: Vec<Want>,
    /// The time between two inventories. Slower refreshes are multiples of it.
    pub period: Duration,
    /// How long addresses may be cached, in clouds where reading them costs a call for each instance. `None` means that
    /// they are not read.
    pub address_period: Option<Duration>,
    /// A Node is waiting for this inventory, so a cached list will not do.
    pub urgent: bool,
    /// NodeGroups make servers, so the mark of every instance is wanted.
    pub reads_marks: bool,
}

/// What one Node says about its instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    /// `None` when the instance has to be searched for.
    pub id: Option<String>,
    pub uuid: Option<Uuid>,
    pub name: String,
    pub attention: Attention,
}

/// How fresh the facts about an instance should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attention {
    Settled,
    NotReady,
    Uninitialized,
}

impl Demand {
    pub fn new(profile: &Profile, cluster: &ClusterView, settings: &Settings, urgent: bool) -> Self {
        let mut wants: Vec<_> = cluster.nodes().filter_map(|node| want(profile, node, settings)).collect();
        wants.shrink_to_fit();
        Self {
            wants,
            period: settings.period,
            address_period: settings.describe_nodes.then_some(settings.address_period),
            urgent,
            reads_marks: settings.manage_servers,
        }
    }
}

fn want(profile: &Profile, node: &Node, settings: &Settings) -> Option<Want> {
    let (id, uuid) = match &node.provider_id {
        None => settings.describe_nodes.then_some((None, node.system_uuid))?,
        Some(_) if node.has_distribution_id() => {
            settings.label_foreign_nodes.then_some((None, node.system_uuid))?
        }
        Some(provider_id) => match profile.conventions.read_provider_id(provider_id, node)? {
            InstanceRef::Id(id) => (Some(id), node.system_uuid),
            InstanceRef::Uuid { uuid, .. } => (None, Some(uuid)),
            InstanceRef::Unserved(_) => return None,
        },
    };
    let attention = match node {
        _ if node.is_uninitialized() => Attention::Uninitialized,
        _ if node.is_ready() => Attention::Settled,
        _ => Attention::NotReady,
    };
    Some(Want { id, uuid, name: node.name.clone(), attention })
}
