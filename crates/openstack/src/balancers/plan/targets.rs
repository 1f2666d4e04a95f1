//! Which Nodes are pool members, under which addresses, and the status of each.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use kubemoor_core::cloud::InstanceRef;
use kubemoor_core::cluster::{Family, Node};
use kubemoor_core::services::{
    self, Admission, BackendAddress, Candidate, NodeInstance, TargetHealth, TargetRow, TargetStatus,
};
use kubemoor_core::{AddressKind, Uuid};

use super::OctaviaContext;
use super::shape::Shape;
use crate::api::member::{Member, MemberStatus};
use crate::api::networking::SecuredPort;
use crate::balancers::snapshot::PoolTree;

/// An address of a Node that the pools should have.
#[derive(Clone, Copy)]
pub(super) struct MemberTarget<'w> {
    pub node: &'w Node,
    pub address: IpAddr,
}

pub(super) struct Targets<'w> {
    pub wanted: Vec<MemberTarget<'w>>,
    pub rows: Vec<TargetRow<'w>>,
}

pub(super) fn address_of(node: &Node, family: Family) -> Option<IpAddr> {
    node.ips(AddressKind::InternalIp, family).chain(node.ips(AddressKind::ExternalIp, family)).next()
}

/// Whether this is the Node's server. It uses no inventory, so an incomplete listing cannot change the answer.
pub(super) fn is_server_of(node: &Node, server_id: &str) -> bool {
    let named = node.provider_id.as_deref().and_then(|id| Uuid::parse(id.rsplit('/').next()?));
    named.or(node.system_uuid).is_some_and(|own| Uuid::parse(server_id) == Some(own))
}

impl<'a> OctaviaContext<'a, '_> {
    /// The port of the Node's own server that holds `address`; failing that, one that `fits`.
    pub fn port_of(
        &self,
        node: &Node,
        address: IpAddr,
        fits: impl Fn(&SecuredPort) -> bool,
    ) -> Option<&'a SecuredPort> {
        let mut holders = self.neutron.ports.holding(address);
        holders
            .clone()
            .find(|port| is_server_of(node, &port.device_id))
            .or_else(|| holders.find(|port| fits(port)))
    }

    fn admission(&self, candidate: &Candidate<'_>) -> Admission {
        let elsewhere = || TargetStatus::LeftOut {
            why: "it is in another region than the load balancer".into(),
            fix: "keep such Nodes out with node-selector; balancers are made in the first region",
        };
        let is_of_other_region = || {
            let reference = self.account().and_then(|account| account.reference(candidate.node));
            matches!(reference, Some(InstanceRef::Unserved(_)))
        };
        let general = candidate.admission(&self.options.node_selector);
        if !matches!(general, Admission::Welcome) {
            return general;
        }
        match candidate.node_instance() {
            NodeInstance::Listed(account, _) if account.profile.own_id() != self.snapshot.account => {
                Admission::Barred(elsewhere())
            }
            NodeInstance::Unlisted if is_of_other_region() => Admission::Barred(elsewhere()),
            NodeInstance::Unlisted | NodeInstance::Unbound if self.regions().count() > 1 => {
                Admission::Tolerated(TargetStatus::LeftOut {
                    why: "its region is not known".into(),
                    fix: "see the Node's CloudSynced condition",
                })
            }
            _ => Admission::Welcome,
        }
    }
}

/// The Go controller's serial mode names a member `member_<node>_<address>_<port>`.
fn node_name(member: &Member) -> &str {
    member.name.strip_prefix("member_").and_then(|rest| rest.split('_').next()).unwrap_or(&member.name)
}

/// With no monitor, some providers call every member `ONLINE`.
pub(in crate::balancers) fn backend(member: &Member, is_monitored: bool) -> services::Backend {
    let health = match member.operating_status {
        MemberStatus::Online if is_monitored => TargetHealth::Healthy,
        MemberStatus::Error => TargetHealth::Unhealthy,
        _ => TargetHealth::Unknown,
    };
    let endpoint = BackendAddress::Address { ip: member.address, node: Some(node_name(member).to_owned()) };
    services::Backend { endpoint, health }
}

impl<'w> Targets<'w> {
    /// `backends` are the pools that the Service has now.
    pub fn of<'b>(
        cx: &OctaviaContext<'_, 'w>,
        shape: &Shape,
        backends: impl Iterator<Item = &'b PoolTree>,
    ) -> Self {
        let (mut by_address, mut by_node) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        for member in backends.flat_map(PoolTree::members) {
            by_address.entry(member.address).or_default().push(member);
            by_node.insert((node_name(member), member.address.is_ipv4()), member.address);
        }
        let is_served = |family: &Family| {
            shape.frontends.iter().any(|frontend| frontend.member_families.contains(family))
        };
        let families: Vec<_> = cx.families().iter().copied().filter(is_served).collect();

        let (mut wanted, mut seen) = (Vec::new(), HashSet::new());
        let shortlist = cx.request.nodes.shortlist(&cx.options.node_selector);
        let mut rows = Vec::with_capacity(shortlist.len());
        for candidate in shortlist.iter() {
            let (node, admission) = (candidate.node, cx.admission(candidate));
            if let Admission::Barred(status) = admission {
                rows.push(TargetRow { node, status });
                continue;
            }
            // A Node whose status has lost its address may still run pods, so keep its member's address.
            let address = |&family: &Family| {
                address_of(node, family)
                    .or_else(|| by_node.get(&(&*node.name, family == Family::V4)).copied())
            };
            let addresses: Vec<_> = families.iter().filter_map(address).collect();
            let members: Vec<_> =
                addresses.iter().filter_map(|address| by_address.get(address)).flatten().copied().collect();
            let status = match admission {
                Admission::Tolerated(status) if members.is_empty() => status,
                _ if addresses.is_empty() => TargetStatus::LeftOut {
                    why: format!("it has no {} address", cx.primary_family()).into(),
                    fix: "give the Node's server an address of that family, or change the Service's ipFamilies",
                },
                _ => {
                    // Octavia refuses an address twice in a pool.
                    let new = addresses.into_iter().filter(|address| seen.insert(*address));
                    wanted.extend(new.map(|address| MemberTarget { node, address }));
                    status_of(&members)
                }
            };
            rows.push(TargetRow { node, status });
        }
        Self { wanted, rows }
    }
}

fn status_of(members: &[&Member]) -> TargetStatus {
    let any = |status| members.iter().any(|member| member.operating_status == status);
    if members.is_empty() {
        TargetStatus::Missing
    } else if members.iter().any(|member| member.provisioning_status == MemberStatus::Error) {
        TargetStatus::LeftOut {
            why: "Octavia could not set up its member, which is in ERROR".into(),
            fix: "check that Octavia can reach the member's subnet, and delete the member: it is added again",
        }
    } else if any(MemberStatus::Error) {
        TargetStatus::Target(TargetHealth::Unhealthy)
    } else {
        TargetStatus::Target(if any(MemberStatus::Online) {
            TargetHealth::Healthy
        } else {
            TargetHealth::Unknown
        })
    }
}
