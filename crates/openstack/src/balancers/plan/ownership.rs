//! Finds a Service's balancer, and the parts of it that belong to that Service.

use kubemoor_core::cluster::Ingress;
use kubemoor_core::services::ClusterMark;
use kubemoor_core::services::{Candidate, Intent, NodeInstance, Ownership, OwnershipAdvice, TargetOwner};
use kubemoor_core::{Finding, abridged};

use super::targets::is_server_of;
use super::{Halt, OctaviaContext, misconfigured};
use crate::api::member::Member;
use crate::api::networking::SecuredPort;
use crate::api::octavia::{Balancer, Listener, Version};
use crate::balancers::marks;
use crate::balancers::marks::with_tags;
use crate::balancers::snapshot::{PoolTree, Tree};

const ADVICE: OwnershipAdvice = OwnershipAdvice {
    if_marked: "remove the annotation load-balancer-id",
    if_unmarked: "give the clusters different --cluster-name values",
};

/// The result of the search for a Service's balancer.
pub(super) enum Search<'a> {
    Found(&'a Balancer),
    Nothing,
    /// There is one, but the Service may not have it.
    Denied(Finding),
}

/// The part of a balancer that is one Service's.
pub(super) struct Share<'a> {
    pub balancer: &'a Balancer,
    pub tree: &'a Tree,
    pub listeners: Vec<&'a Listener>,
    /// Its pools that have lost their listener.
    pub orphans: Vec<&'a PoolTree>,
}

pub(super) fn search<'a>(cx: &OctaviaContext<'a, '_>) -> Result<Search<'a>, Halt> {
    let named_id = cx.options.balancer_id.as_deref();
    if let Some(error) = named_id.and_then(|id| cx.snapshot.unreadable_ids.get(id)) {
        return Err(error.finding("Octavia").into());
    }
    if let Some(id) = named_id.filter(|id| cx.snapshot.foreign_ids.contains(*id)) {
        let message = format!("load balancer {id} is in another project");
        return Ok(Search::Denied(misconfigured(
            message,
            "correct or remove the annotation load-balancer-id",
        )));
    }
    if let Some(balancer) = named_id.and_then(|id| cx.snapshot.balancer(id)) {
        return Ok(match judge(cx, balancer)? {
            Ownership::Taken(finding) => Search::Denied(finding),
            Ownership::Ours | Ownership::Vacant => Search::Found(balancer),
        });
    }

    let mut by_name = cx.snapshot.related(&cx.marks, None);
    by_name.retain(|balancer| balancer.name == cx.marks.name || balancer.name == cx.marks.legacy_name);
    let marked =
        |mark| by_name.iter().copied().filter(move |balancer| cx.marks.mark_in(&balancer.tags) == mark);
    // Among duplicates, prefer the one that may be in use, and then the older.
    let rank = |balancer: &&Balancer| {
        (balancer.provisioning_status == "PENDING_DELETE", !cx.has_floating_ip(balancer))
    };
    if let Some(balancer) = marked(ClusterMark::Ours).min_by_key(rank) {
        return Ok(Search::Found(balancer));
    }
    let (mut serving, mut vacant, mut denial) = (Vec::new(), Vec::new(), None);
    for balancer in
        marked(ClusterMark::Unmarked).filter(|balancer| balancer.provisioning_status != "PENDING_DELETE")
    {
        match judge(cx, balancer)? {
            Ownership::Ours => serving.push(balancer),
            Ownership::Vacant => vacant.push(balancer),
            Ownership::Taken(finding) => denial = Some(finding),
        }
    }
    Ok(match if serving.is_empty() { &vacant[..] } else { &serving[..] } {
        [] => denial.map_or(Search::Nothing, Search::Denied),
        [only] => Search::Found(only),
        several => {
            let fix = "name the right one in the annotation load-balancer-id, and delete the others";
            let finding = misconfigured(format!("several load balancers are named {:?}", cx.marks.name), fix);
            Search::Denied(finding.with("IDs", abridged(several.iter().map(|balancer| &balancer.id))))
        }
    })
}

/// Finds the balancer whose address this cluster has published for the Service, but whose cluster mark looks foreign.
/// That happens if `default/kubernetes` was recreated before any Service had recorded the cluster's identity.
pub(super) fn under_lost_identity<'a>(cx: &OctaviaContext<'a, '_>) -> Option<&'a Balancer> {
    let balancer = cx.snapshot.balancer(cx.options.balancer_id.as_deref()?)?;
    let is_in_doubt = matches!(cx.marks.mark_in(&balancer.tags), ClusterMark::Foreign(_))
        && cx.request.identity.may_have_changed_for(cx.service, cx.request.world)
        && !cx.service.has_foreign_address();
    let is_published = || {
        let floating = cx.floating_ips_on(balancer).into_iter().map(|floating| floating.address);
        let mut addresses = floating.chain(balancer.vips().map(|vip| vip.address));
        addresses.any(|own| {
            cx.service.ingress.iter().any(|entry| matches!(entry, Ingress::Ip { ip, .. } if *ip == own))
        })
    };
    (is_in_doubt && is_published()).then_some(balancer)
}

/// The other balancers that carry both this cluster's mark and the Service's tag: one that the Service has moved away
/// from, or a duplicate from a creation that was repeated.
pub(super) fn former<'a>(cx: &OctaviaContext<'a, '_>, current: Option<&Balancer>) -> Vec<&'a Balancer> {
    let mut all = cx.snapshot.related(&cx.marks, cx.options.balancer_id.as_deref());
    all.retain(|balancer| {
        cx.marks.mark_in(&balancer.tags) == ClusterMark::Ours
            && balancer.tags.contains(&cx.marks.name)
            && current.is_none_or(|current| current.id != balancer.id)
    });
    all
}

fn judge(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Result<Ownership, Halt> {
    ADVICE.judge(cx.request, &balancer.title(), cx.marks.mark_in(&balancer.tags), || {
        trace_members(cx, balancer)
    })
}

/// Follows each member to its server through Neutron's ports. A member that leads to no live server counts for nobody.
fn trace_members(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Result<TargetOwner, Halt> {
    let candidates = || cx.request.nodes.candidates().iter();
    let mut strangers = Vec::new();
    for member in cx.tree(balancer)?.pools.iter().flat_map(PoolTree::members) {
        let server = server_port(cx, balancer, member);
        let is_on_other_network = server.is_none() && server_ports(cx, member).next().is_some();
        let is_member = |candidate: &Candidate<'_>| match server {
            Some(port) if is_server_of(candidate.node, &port.device_id) => true,
            // Networks can overlap, so match by address alone only if the Node cannot be matched by its server.
            Some(_)
                if matches!(candidate.node_instance(), NodeInstance::Listed(..) | NodeInstance::Unlisted) =>
            {
                false
            }
            Some(_) if candidate.node.is_uninitialized() => false,
            _ => !is_on_other_network && candidate.node.claimed_ips().contains(&member.address),
        };
        if candidates().any(is_member) {
            return Ok(TargetOwner::ThisCluster);
        }
        strangers.extend(server.map(|port| (member.address, &port.device_id)));
    }
    strangers.sort_unstable();
    strangers.dedup();
    if strangers.is_empty() {
        return Ok(TargetOwner::Nobody);
    }

    let inventory = cx.account().and_then(|account| account.inventory.as_ref());
    let could_be_one = |candidate: &&Candidate<'_>| {
        let could_be = |id: &str| {
            let server = inventory.and_then(|inventory| inventory.instance(id));
            server.is_none_or(|server| server.unreadable.is_some() || candidate.could_be(server))
        };
        matches!(candidate.node_instance(), NodeInstance::Unbound)
            && strangers.iter().any(|(_, id)| could_be(id))
    };
    if let Some(candidate) = candidates().find(could_be_one) {
        let name = &candidate.node.name;
        return Err(Halt::Wait(format!(
            "whose it is cannot be told until Node {name} is matched to its server"
        )));
    }
    Ok(TargetOwner::Others(
        strangers.iter().map(|(address, id)| format!("{address} (server {id})")).collect(),
    ))
}

/// The ports of live servers that have a member's address, on whatever network.
fn server_ports<'a>(
    cx: &OctaviaContext<'a, '_>,
    member: &Member,
) -> impl Iterator<Item = &'a SecuredPort> + Clone {
    cx.neutron.ports.holding(member.address).filter(|port| port.device_owner.starts_with("compute:"))
}

/// The port of the live server that a member leads to.
fn server_port<'a>(
    cx: &OctaviaContext<'a, '_>,
    balancer: &Balancer,
    member: &Member,
) -> Option<&'a SecuredPort> {
    let mut holders = server_ports(cx, member);
    let subnet_id = member.subnet_id.as_ref().unwrap_or(&balancer.vip_subnet_id);
    let on_subnet = holders.clone().find(|port| port.subnet_of(member.address) == Some(subnet_id));
    // A member may also be reached through a router, but not if its own subnet has that address.
    let is_routed =
        cx.neutron.layout.subnet(subnet_id).is_none_or(|subnet| !subnet.cidr.contains(&member.address));
    on_subnet.or_else(|| holders.next().filter(|_| is_routed))
}

impl<'a> OctaviaContext<'a, '_> {
    /// Whether the balancer was made for this Service. Any other Service on it is a guest.
    pub fn owns(&self, balancer: &Balancer) -> bool {
        self.is_own_tag(balancer, &balancer.name) || balancer.name == self.marks.legacy_name
    }

    /// Whether a tag is this Service's. One with another cluster name counts as dating from before `--cluster-name`
    /// was changed, unless the balancer has both tags or its listeners lead to none of our Nodes. Then the tag
    /// belongs to a Service of the same name in another cluster.
    pub fn is_own_tag(&self, balancer: &Balancer, tag: &str) -> bool {
        let has = |tag: &str| balancer.tags.iter().any(|own| own == tag);
        tag == self.marks.name
            || (self.marks.is_own(tag)
                && !(has(tag) && has(&self.marks.name))
                && !self.leads_elsewhere(balancer, tag))
    }

    fn leads_elsewhere(&self, balancer: &Balancer, tag: &str) -> bool {
        let is_adopting = self.request.adopts() && self.request.intent == Intent::Serve;
        let (Some(Ok(tree)), false) = (self.snapshot.trees.get(&balancer.id), is_adopting) else {
            return false;
        };
        let tagged = tree.listeners().filter(|listener| listener.tags.iter().any(|own| own == tag));
        let members = tagged.filter_map(|listener| tree.backend(listener)).flat_map(PoolTree::members);
        let addresses: Vec<_> = members.map(|member| member.address).collect();
        let mut of_nodes = self.request.nodes.candidates().iter().flat_map(|one| one.node.claimed_ips());
        !addresses.is_empty() && !of_nodes.any(|ip| addresses.contains(&ip))
    }

    pub fn has_joined(&self, balancer: &Balancer) -> bool {
        self.owns(balancer) || balancer.tags.iter().any(|tag| self.is_own_tag(balancer, tag))
    }

    /// The tags of the other Services on a balancer.
    pub fn sharers<'b>(&self, balancer: &'b Balancer) -> Vec<&'b String> {
        balancer
            .tags
            .iter()
            .filter(|tag| marks::is_service_name(tag) && !self.is_own_tag(balancer, tag))
            .collect()
    }

    pub fn is_live(&self, key: &str) -> bool {
        self.request.world.cluster.services.get(key).is_some_and(|other| self.request.is_neighbour(other))
    }

    /// `tags` with the Service's tag updated to its current name, and with `extra` added. `None` if nothing changes.
    pub fn retagged(&self, balancer: &Balancer, tags: &[String], extra: &[String]) -> Option<Vec<String>> {
        let is_outdated =
            |tag: &str| tag.is_empty() || (tag != self.marks.name && self.is_own_tag(balancer, tag));
        let kept = tags.iter().filter(|tag| !is_outdated(tag)).cloned().collect();
        let wanted = with_tags(kept, [&self.marks.name].into_iter().chain(extra));
        (self.has(Version::TAGS) && wanted != tags).then_some(wanted)
    }

    pub fn share(&self, balancer: &'a Balancer) -> Result<Share<'a>, Halt> {
        let tree = self.tree(balancer)?;
        let has_own_name =
            |name: &str| name.splitn(3, '_').nth(2).is_some_and(|rest| self.is_own_tag(balancer, rest));
        let is_own = |listener: &&Listener| {
            if listener.tags.iter().any(|tag| marks::is_service_name(tag)) {
                listener.tags.iter().any(|tag| self.is_own_tag(balancer, tag))
            } else {
                has_own_name(&listener.name) || (listener.tags.is_empty() && self.owns(balancer))
            }
        };
        let is_orphan =
            |backend: &&PoolTree| backend.pool.listeners.is_empty() && has_own_name(&backend.pool.name);
        let (listeners, orphans) =
            (tree.listeners().filter(is_own).collect(), tree.pools.iter().filter(is_orphan).collect());
        Ok(Share { balancer, tree, listeners, orphans })
    }
}

impl<'a> Share<'a> {
    pub fn backends(&self) -> impl Iterator<Item = &'a PoolTree> {
        self.listeners.iter().filter_map(|listener| self.tree.backend(listener))
    }
}
