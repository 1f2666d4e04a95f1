//! Matching a Node to its VM, by the same rules as the controller manager.

use kubemoor_core::Uuid;
use kubemoor_core::cloud::{Instance, InstanceRef, Listing, Power, Scope};
use kubemoor_core::cluster::Node;
use kubemoor_core::nodes::{Identifier, NodeIdentity};
use tokio::time::Instant;

use super::node_id::NodeId;
use super::{CachedVm, Refusal, Region, Result, VolumeError};
use crate::conventions::annotated_vmid;

/// A Node, as a CSI call names it.
#[derive(Clone, Debug)]
pub struct TargetNode {
    pub name: String,
    /// The VMID in the CSI node ID. A cloned VM inherits its template's, so this never overrides a UUID that disagrees.
    pub claimed_vmid: Option<u32>,
    /// `None` if Kubernetes has no such Node.
    pub node: Option<Node>,
}

impl TargetNode {
    /// `node_id` is what the Node's plugin has registered.
    pub fn registered(node_id: &str, node: Node) -> Self {
        Self { claimed_vmid: node_id.parse::<NodeId>().ok().and_then(|id| id.vmid), ..node.into() }
    }
}

impl From<Node> for TargetNode {
    fn from(node: Node) -> Self {
        Self { name: node.name.clone(), claimed_vmid: None, node: Some(node) }
    }
}

pub(super) struct Matcher<'a> {
    region: &'a Region,
    machines: &'a [CachedVm],
    identifier: Identifier,
}

impl Region {
    pub(super) fn matcher<'a>(&'a self, machines: &'a [CachedVm]) -> Matcher<'a> {
        let instance = |vm: &CachedVm| Instance {
            id: vm.vmid.to_string(),
            name: vm.name().to_owned(),
            uuid: vm.hardware.as_ref().and_then(|hardware| hardware.uuid),
            power: vm.power,
            ..Instance::default()
        };
        let instances = machines.iter().filter(|vm| !vm.is_template).map(instance).collect();
        let listing = Listing::new(Scope::Named(self.profile.id.to_string()), instances);
        Matcher { region: self, machines, identifier: Identifier::new(self.profile.clone(), listing) }
    }

    /// Fails if a running VM that may have this UUID cannot be read.
    pub async fn has_running_vm(&self, uuid: Uuid) -> Result<bool> {
        let likeliest = self.running_vms(uuid).await?.into_iter().min_by_key(|vm| vm.unread.is_some());
        likeliest.map_or(Ok(false), |vm| vm.unread.map_or(Ok(true), Err))
    }

    /// The running VMs that have this UUID, and those that may have it but cannot be read.
    pub async fn running_vms(&self, uuid: Uuid) -> Result<Vec<CachedVm>> {
        let began = Instant::now();
        let may_be_it = |vm: &CachedVm| {
            vm.power == Power::Running
                && vm.hardware.as_ref().is_none_or(|hardware| hardware.uuid == Some(uuid))
        };
        let layout = self.vm_configs.layout(began).await?;
        let machines = self.vm_configs.survey(&layout, |vm| may_be_it(vm).then_some(began)).await;
        Ok(machines.into_iter().filter(may_be_it).collect())
    }

    /// The VMID that the Node claims to have: from its provider ID, else its annotation, else its CSI node ID.
    pub(super) fn stated_vmid(&self, to: &TargetNode) -> Option<u32> {
        let of_node = to.node.as_ref().and_then(|node| {
            let reference =
                node.provider_id.as_ref().and_then(|id| self.profile.conventions.read_provider_id(id, node));
            match reference {
                Some(InstanceRef::Id(id)) => id.parse().ok(),
                _ => annotated_vmid(node),
            }
        });
        of_node.or(to.claimed_vmid)
    }
}

impl<'a> Matcher<'a> {
    /// Whether the Node may belong to this Proxmox cluster but matches none of the VMs that were read.
    pub fn misses(&self, to: &TargetNode) -> bool {
        let is_elsewhere = |node| matches!(self.identifier.identify(node), NodeIdentity::Elsewhere);
        !to.node.as_ref().is_some_and(is_elsewhere) && self.vm_of(to).is_err()
    }

    /// `NotFound` if no VM that was read is the Node's.
    pub fn vm_of(&self, to: &TargetNode) -> Result<&'a CachedVm> {
        let (name, title) = (&to.name, &self.region.profile.title);
        let missing = |cause: String, fix: &str| VolumeError::new(Refusal::NotFound, cause, fix);
        let node = to
            .node
            .as_ref()
            .ok_or_else(|| missing(format!("Node {name} does not exist"), "check the node ID"))?;
        let with_id =
            |vmid: Option<u32>| self.machines.iter().find(|vm| Some(vm.vmid) == vmid && !vm.is_template);
        let stated = || with_id(self.region.stated_vmid(to)).filter(|vm| !is_another_machine(vm, node));
        let found = match self.identifier.identify(node) {
            NodeIdentity::Certain(id) => with_id(id.parse().ok()),
            NodeIdentity::Likely(id) => stated().or(with_id(id.parse().ok())),
            NodeIdentity::Unknown => stated(),
            NodeIdentity::Ambiguous(ids) => {
                let cause = format!("Node {name} could be any of the VMs {} in {title}", ids.join(", "));
                return Err(VolumeError::blocked(
                    cause,
                    "give each VM a UUID of its own, or stop all but one",
                ));
            }
            NodeIdentity::Elsewhere => {
                let cause = format!("Node {name} is not in {title}, where the volume is");
                return Err(missing(cause, "run the pod in the volume's region"));
            }
        };
        found.ok_or_else(|| {
            let uuid = node.system_uuid.map_or("none".to_owned(), |uuid| uuid.to_string());
            let cause =
                format!("Node {name} (UUID {uuid}) is none of the {} VMs in {title}", self.machines.len());
            missing(cause, &self.region.profile.scope_advice)
        })
    }
}

pub(super) fn is_another_machine(vm: &CachedVm, node: &Node) -> bool {
    matches!((vm.hardware.as_ref().and_then(|hardware| hardware.uuid), node.system_uuid), (Some(a), Some(b)) if a != b)
}
