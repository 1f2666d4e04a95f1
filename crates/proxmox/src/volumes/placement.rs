//! Which host a new volume goes to, and which Nodes can then use it.

use std::collections::BTreeMap;

use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, abridged, label};

use super::layout::{Storage, StorageLayout};
use super::{Kubernetes, Refusal, Region, Result, VolumeError};
use crate::inventory::HOST_LABEL;

pub const REGION_KEY: &str = Topology::Region.keys()[0];
pub const ZONE_KEY: &str = Topology::Zone.keys()[0];

/// Labels that a Node must have.
pub type LabelTerm = BTreeMap<String, String>;

/// Where a volume is wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Zone {
    /// Kubernetes leaves it to the driver.
    Anywhere,
    Host(String),
    /// A zone that is not a single host: an HA group or a user-defined zone. `name` is `None` for Nodes without a zone.
    Group {
        name: Option<String>,
        members: Vec<GroupMember>,
    },
}

/// A Node of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct GroupMember {
    pub node: String,
    pub host: String,
}

impl Zone {
    pub fn has(&self, host: &str) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Host(own) => own == host,
            Self::Group { members, .. } => members.iter().any(|member| member.host == host),
        }
    }

    pub fn host_of(&self, node: &str) -> Option<&str> {
        let Self::Group { members, .. } = self else { return None };
        members.iter().find(|member| member.node == node).map(|member| &*member.host)
    }

    /// The node affinity of a volume that only `hosts` can use.
    pub fn terms(&self, region: &str, hosts: &[String]) -> Vec<LabelTerm> {
        let key = if matches!(self, Self::Group { .. }) { HOST_LABEL } else { ZONE_KEY };
        let hosts: std::collections::BTreeSet<_> =
            hosts.iter().filter_map(|host| label::to_value(host)).collect();
        hosts
            .into_iter()
            .map(|host| [(REGION_KEY.into(), region.into()), (key.into(), host)].into())
            .collect()
    }
}

/// Works out a zone's hosts from the labels of its Nodes, so that it does not matter who assigned the zone.
fn group(layout: &StorageLayout, nodes: &[Node], region: &str, name: Option<&str>) -> Zone {
    let is_member = |node: &&Node| {
        node.label(REGION_KEY) == Some(region) && name.is_none_or(|name| node.label(ZONE_KEY) == Some(name))
    };
    let member = |node: &Node| {
        Some(GroupMember {
            node: node.name.clone(),
            host: layout.host_called(node.label(HOST_LABEL)?)?.to_owned(),
        })
    };
    Zone::Group {
        name: name.map(str::to_owned),
        members: nodes.iter().filter(is_member).filter_map(member).collect(),
    }
}

impl Region {
    /// `names` are in order of preference, with `None` for a topology that has no zone.
    pub(super) async fn zones(
        &self,
        layout: &StorageLayout,
        names: &[Option<String>],
        nodes: &dyn Kubernetes,
    ) -> Result<Vec<Zone>> {
        if names.is_empty() {
            return Ok(vec![Zone::Anywhere]);
        }
        let as_host = |name: &Option<String>| {
            layout.host_called(name.as_deref()?).map(|host| Zone::Host(host.to_owned()))
        };
        let has_groups = self.zones_are_groups || names.iter().any(|name| as_host(name).is_none());
        let nodes = if has_groups { nodes.nodes().await? } else { Vec::new() };
        let zone = |name: &Option<String>| match (
            group(layout, &nodes, &self.label(), name.as_deref()),
            as_host(name),
        ) {
            // An HA group can have a host's name. Treat the zone as that host only if all its Nodes are there.
            (Zone::Group { members, .. }, Some(host))
                if members.iter().all(|member| host.has(&member.host)) =>
            {
                host
            }
            (group, _) => group,
        };
        Ok(names.iter().map(zone).collect())
    }
}

/// Why none of `zones` has one of the `eligible` hosts.
pub(super) fn nowhere(storage: &Storage, eligible: &[String], zones: &[Zone]) -> VolumeError {
    let unlabelled = zones.iter().find_map(|zone| match zone {
        Zone::Group { name, members } if members.is_empty() => Some(name.as_deref().unwrap_or("none")),
        _ => None,
    });
    let error = match unlabelled {
        Some(zone) => VolumeError::blocked(
            format!(
                "storage {:?} is not on every host, and nothing says which hosts zone {zone:?} has",
                storage.id
            ),
            format!("run Kubemoor's controller manager, which gives each Node the label {HOST_LABEL}"),
        ),
        None => VolumeError::new(
            Refusal::Exhausted,
            format!(
                "a volume on storage {:?} can be on these hosts, and none is where it is wanted: {}",
                storage.id,
                abridged(eligible)
            ),
            "run the pod on a Node of those hosts, or enable the storage on more hosts",
        ),
    };
    error.coded(Code::StorageUnusable)
}
