//! Which instance a Node is: by provider ID, system UUID, name or address, in that order.

use std::fmt;

use crate::cloud::{AccountView, Instance, InstanceRef, Power, Reason};
use crate::cluster::Node;
use crate::index::Clue;
use crate::{AddressKind, Uuid, World};

/// What a match rests on, the strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Basis {
    ProviderId,
    SystemUuid,
    Name,
    SimilarName,
    Address,
}

impl Basis {
    /// Names and addresses are reused, so they may point at another machine.
    pub fn is_weak(self) -> bool {
        self > Self::SystemUuid
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ProviderId => "provider ID",
            Self::SystemUuid => "system UUID",
            Self::Name | Self::SimilarName => "name",
            Self::Address => "address",
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct InstanceMatch<'a> {
    pub account: &'a AccountView,
    pub instance: &'a Instance,
    pub basis: Basis,
}

impl InstanceMatch<'_> {
    pub fn is_same_instance(&self, other: &InstanceMatch<'_>) -> bool {
        std::ptr::eq(self.instance, other.instance)
    }

    /// Both have a UUID, and they differ.
    pub fn uuid_differs(&self, node: &Node) -> bool {
        matches!((self.instance.uuid, node.system_uuid), (Some(a), Some(b)) if a != b)
    }

    pub fn is_vetoed(&self, node: &Node) -> bool {
        self.account.profile.uuid_is_certain && self.uuid_differs(node)
    }

    /// Whether the Node has both the instance's name and its public address. Names and private addresses repeat
    /// from one cloud to the next, but no other machine has those two.
    pub fn is_confirmed_by_public_address(&self, node: &Node) -> bool {
        let claimed = node.claimed_ips();
        let mut public = self.instance.addresses.iter().filter(|one| one.kind == AddressKind::ExternalIp);
        matches!(self.basis, Basis::Name | Basis::SimilarName)
            && public.any(|address| address.ip().is_some_and(|ip| claimed.contains(&ip)))
    }

    pub fn provider_id(&self) -> Option<String> {
        self.account.profile.conventions.provider_ids(self.instance).into_iter().next()
    }
}

impl fmt::Display for InstanceMatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (profile, Instance { id, name, .. }) = (&self.account.profile, self.instance);
        write!(f, "{} {id}", profile.noun)?;
        if !name.is_empty() {
            write!(f, " ({name})")?;
        }
        write!(f, " in {}", profile.title)
    }
}

/// An account that a provider ID may belong to, with what the ID means there.
pub(super) type CandidateAccount<'a> = (&'a AccountView, InstanceRef);

pub(super) enum InstanceLocation<'a> {
    Found(InstanceMatch<'a>),
    Ambiguous(Vec<InstanceMatch<'a>>),
    /// The Node has no provider ID, and no instance matches. `vetoed` are the matches that a different UUID ruled out.
    Unmatched {
        vetoed: Vec<InstanceMatch<'a>>,
    },
    /// No inventory has the instance that the provider ID names. `successor` is a different machine that now has its
    /// ID.
    Absent {
        candidates: Vec<CandidateAccount<'a>>,
        successor: Option<InstanceMatch<'a>>,
    },
    Unserved(Box<Reason>),
    Foreign,
}

pub(super) fn locate<'a>(world: &'a World, node: &Node) -> InstanceLocation<'a> {
    if node.provider_id.is_some() { by_provider_id(world, node) } else { search(world, node) }
}

/// Whether the instance that a Node's provider ID names is in an inventory.
pub(crate) enum InstancePresence<'a> {
    Listed(&'a AccountView),
    /// The instance is not listed. These are the accounts that could have it.
    Missing(Vec<&'a AccountView>),
    /// The Node has no provider ID that an account serves.
    NotApplicable,
}

pub(crate) fn presence<'a>(world: &'a World, node: &Node) -> InstancePresence<'a> {
    match by_provider_id(world, node) {
        InstanceLocation::Found(found) => InstancePresence::Listed(found.account),
        InstanceLocation::Ambiguous(hits) => {
            hits.first().map_or(InstancePresence::NotApplicable, |hit| InstancePresence::Listed(hit.account))
        }
        InstanceLocation::Absent { candidates, .. } => {
            InstancePresence::Missing(candidates.into_iter().map(|(account, _)| account).collect())
        }
        InstanceLocation::Unmatched { .. } | InstanceLocation::Unserved(_) | InstanceLocation::Foreign => {
            InstancePresence::NotApplicable
        }
    }
}

/// The instance that `account` lists for a Node that has a provider ID.
pub(crate) fn bound_instance<'a>(account: &'a AccountView, node: &Node) -> Option<&'a Instance> {
    let hits = referenced(account, &account.reference(node)?);
    hits.into_iter().find(|hit| !hit.is_vetoed(node)).map(|hit| hit.instance)
}

fn referenced<'a>(account: &'a AccountView, reference: &InstanceRef) -> Vec<InstanceMatch<'a>> {
    let Some(inventory) = &account.inventory else { return Vec::new() };
    let hit = |instance| InstanceMatch { account, instance, basis: Basis::ProviderId };
    match reference {
        InstanceRef::Id(id) => inventory.instance(id).map(hit).into_iter().collect(),
        InstanceRef::Uuid { uuid, .. } => inventory.find(&Clue::Uuid(*uuid)).map(hit).collect(),
        InstanceRef::Unserved(_) => Vec::new(),
    }
}

fn by_provider_id<'a>(world: &'a World, node: &Node) -> InstanceLocation<'a> {
    let mut candidates = Vec::new();
    let mut unserved = None;
    for account in &world.accounts {
        match account.reference(node) {
            Some(InstanceRef::Unserved(why)) => unserved = unserved.or(Some(why)),
            Some(reference) => candidates.push((account, reference)),
            None => {}
        }
    }
    if candidates.is_empty() {
        return unserved.map_or(InstanceLocation::Foreign, InstanceLocation::Unserved);
    }
    let hits = candidates.iter().flat_map(|(account, reference)| referenced(account, reference));
    let (successors, hits): (Vec<_>, Vec<_>) = hits.partition(|hit| hit.is_vetoed(node));
    choose(node, hits)
        .unwrap_or(InstanceLocation::Absent { candidates, successor: successors.first().copied() })
}

pub(super) fn by_uuid<'a>(world: &'a World, node: &Node, uuid: Option<Uuid>) -> Option<InstanceLocation<'a>> {
    choose(node, hits(world, uuid.map(Clue::Uuid).as_slice(), Basis::SystemUuid))
}

fn search<'a>(world: &'a World, node: &Node) -> InstanceLocation<'a> {
    if let Some(location) = by_uuid(world, node, node.system_uuid) {
        return location;
    }
    let similar = hits(world, &Clue::seeking_name(&node.name), Basis::SimilarName);
    let (exact, similar): (Vec<_>, Vec<_>) =
        similar.into_iter().partition(|hit| hit.instance.name == node.name);
    let exact = exact.into_iter().map(|hit| InstanceMatch { basis: Basis::Name, ..hit }).collect();

    // An address that several instances have, such as that of a container bridge, says nothing.
    let mut by_address: Vec<InstanceMatch<'a>> = Vec::new();
    for ip in node.claimed_ips() {
        if let [only] = hits(world, &[Clue::Ip(ip)], Basis::Address)[..]
            && !by_address.iter().any(|earlier| earlier.is_same_instance(&only))
        {
            by_address.push(only);
        }
    }

    let mut vetoed = Vec::new();
    for tier in [exact, similar, by_address] {
        let (ruled_out, hits): (Vec<_>, Vec<_>) = tier.into_iter().partition(|hit| hit.is_vetoed(node));
        if let Some(location) = choose(node, hits) {
            return location;
        }
        vetoed.extend(ruled_out);
    }
    InstanceLocation::Unmatched { vetoed }
}

/// As [`locate`], but a Node whose provider ID is its distribution's is looked for by its system UUID.
pub(super) fn locate_any<'a>(world: &'a World, node: &Node) -> Option<InstanceLocation<'a>> {
    if node.has_distribution_id() {
        by_uuid(world, node, node.system_uuid)
    } else {
        Some(locate(world, node))
    }
}

/// The instance that has taken the place of one which is no longer listed: it has the Node's UUID, or its name. A
/// kubelet that reports another UUID runs on some other machine, so the name alone then shows nothing. Nor does it
/// in what seems to be another project, which may have the same names.
pub(super) fn replacement<'a>(world: &'a World, node: &Node) -> Option<InstanceMatch<'a>> {
    let hits = match search(world, node) {
        InstanceLocation::Found(hit) => vec![hit],
        InstanceLocation::Unmatched { vetoed } => vetoed,
        _ => Vec::new(),
    };
    hits.into_iter().find(|hit| match hit.basis {
        Basis::SystemUuid => true,
        Basis::Name => {
            !node.is_ready()
                && hit.instance.power == Power::Running
                && !world.census.is_another_project(hit.account)
        }
        _ => false,
    })
}

fn hits<'a>(world: &'a World, clues: &[Clue], basis: Basis) -> Vec<InstanceMatch<'a>> {
    let mut hits = Vec::new();
    for account in &world.accounts {
        let instances =
            account.inventory.iter().flat_map(|inventory| clues.iter().flat_map(|clue| inventory.find(clue)));
        hits.extend(instances.map(|instance| InstanceMatch { account, instance, basis }));
    }
    hits
}

/// Among several hits, the only one that is not switched off wins; failing that, the one that an
/// annotation on the Node points at.
fn choose<'a>(node: &Node, hits: Vec<InstanceMatch<'a>>) -> Option<InstanceLocation<'a>> {
    let only = |keep: &dyn Fn(&InstanceMatch<'a>) -> bool| {
        let mut kept = hits.iter().filter(|hit| keep(hit));
        kept.next().filter(|_| kept.next().is_none()).copied()
    };
    let is_pointed_at = |hit: &InstanceMatch<'a>| {
        let id = node.provider_id.clone().or_else(|| hit.provider_id()).unwrap_or_default();
        let annotation = hit.account.profile.conventions.annotation(&id, hit.instance);
        annotation.is_some_and(|(key, value)| node.annotation(key) == Some(&value))
    };
    let winner = only(&|_| true)
        .or_else(|| {
            only(&|hit| hit.instance.power != Power::Stopped)
                .filter(|hit| hit.instance.power == Power::Running)
        })
        .or_else(|| only(&is_pointed_at));
    match winner {
        Some(winner) => Some(InstanceLocation::Found(winner)),
        None => (!hits.is_empty()).then_some(InstanceLocation::Ambiguous(hits)),
    }
}
