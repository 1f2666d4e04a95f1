//! The Node planner: initialisation, labels, addresses, groups, the shutdown taint, failover and deletion.

mod address_order;
mod addresses;
mod assignments;
mod claims;
mod deletion;
mod draft;
mod explain;
mod failover;
mod freshness;
mod identity;
mod labels;
mod matching;
mod plan;
mod power_off;
mod volumes;

use jiff::Timestamp;

use self::assignments::Reach;
use self::draft::{ConditionPolicy, Draft};
pub use self::identity::{Identifier, NodeIdentity};
use self::matching::{InstanceLocation, InstanceMatch};
pub(crate) use self::matching::{InstancePresence, bound_instance, presence};
pub use self::plan::{LeftoversRequest, NodePlan, Notice, SpecChange, StatusChange};
use crate::cloud::{AccountView, CloudId, Instance, Power};
use crate::cluster::{Node, Taint};
use crate::{Settings, Severity, World, keys};

/// Plans one Node. Applying the plan and planning again gives no changes.
pub fn plan(world: &World, settings: &Settings, node: &Node, now: Timestamp) -> NodePlan {
    let is_in_scope = settings.describe_nodes || (settings.node_lifecycle && node.provider_id.is_some());
    if node.deleting || !(is_in_scope || world.routes.contains_key(&node.name)) {
        return NodePlan::default();
    }
    let mut draft = Draft::new(world, settings, node, now);
    if !is_in_scope {
        return draft.finish();
    }
    let location = matching::locate(world, node);
    // With a match, wait here only for its own cloud. `may_bind` decides whether to wait for the other clouds too.
    let cloud = if let InstanceLocation::Found(found) = &location {
        &found.account.profile.cloud
    } else {
        &CloudId::UNNAMED
    };
    if node.provider_id.is_none()
        && let Some(account) = world.accounts_in(cloud).find(|account| !account.has_answered())
    {
        draft.wait_for(account);
        return draft.finish();
    }

    if node.is_ready() || matches!(location, InstanceLocation::Found(_)) {
        draft.marks.mass_loss = None;
    }
    let instance = if let InstanceLocation::Found(found) = &location { Some(found.instance) } else { None };
    match location {
        InstanceLocation::Foreign => plan_foreign(&mut draft),
        InstanceLocation::Unserved(why) => draft.report(explain::unserved(node, &why)),
        InstanceLocation::Found(found) => plan_found(&mut draft, &found),
        InstanceLocation::Ambiguous(hits) => plan_ambiguous(&mut draft, &hits),
        InstanceLocation::Unmatched { vetoed } => plan_unmatched(&mut draft, &vetoed),
        InstanceLocation::Absent { candidates, successor } => {
            deletion::plan(&mut draft, &candidates, successor)
        }
    }
    let is_ours = node.provider_id.is_some() && draft.condition == ConditionPolicy::Write;
    let rival = node.rival.as_ref().filter(|_| is_ours && settings.describe_nodes);
    if let Some((finding, until)) = rival.and_then(|rival| rival.finding(world, now)) {
        draft.report(finding);
        draft.plan.wake_by(until);
    }
    if is_ours && settings.node_lifecycle && node.is_ready() {
        draft.remove_taints(|taint| taint.key == keys::SHUTDOWN_TAINT);
    }
    if is_ours {
        failover::tend_taint(&mut draft, instance);
    }
    draft.finish()
}

/// The instance that a Node is taken to be.
pub struct Identified<'a> {
    pub account: &'a AccountView,
    pub instance: &'a Instance,
    /// For messages: `VM 100 (web) in Proxmox cluster "lab"`.
    pub title: String,
    /// What the match rests on: `system UUID`.
    pub basis: String,
}

/// The match that [`plan`] goes by.
pub fn identify<'a>(world: &'a World, node: &Node) -> Option<Identified<'a>> {
    let location = matching::locate_any(world, node)?;
    let InstanceLocation::Found(found @ InstanceMatch { account, instance, basis }) = location else {
        return None;
    };
    Some(Identified { account, instance, title: found.to_string(), basis: basis.to_string() })
}

/// The instance of an initialised Node, unless another Node has a better claim to it.
pub fn held_instance<'a>(world: &'a World, node: &Node) -> Option<Identified<'a>> {
    let Some(InstanceLocation::Found(found)) = matching::locate_any(world, node) else { return None };
    let is_held = node.provider_id.is_some() && claims::stronger_claimant(world, node, &found).is_none();
    identify(world, node).filter(|_| is_held)
}

fn plan_foreign(draft: &mut Draft<'_>) {
    let (world, node) = (draft.world, draft.node);
    let is_labelled =
        draft.settings.describe_nodes && draft.settings.label_foreign_nodes && node.has_distribution_id();
    if let Some(distribution) = node.built_in_provider().filter(|_| draft.settings.describe_nodes) {
        // Kubemoor may have written the condition before the distribution's controller initialised the Node.
        draft.condition = ConditionPolicy::Remove;
        draft.report(explain::built_in(node, distribution, is_labelled));
    } else {
        draft.condition = ConditionPolicy::Leave;
        draft.plan.findings.extend((!is_labelled).then(|| explain::foreign(node)));
    }
    if !is_labelled {
        return;
    }
    match matching::by_uuid(world, node, node.system_uuid) {
        Some(InstanceLocation::Found(found)) => label_foreign(draft, &found),
        Some(InstanceLocation::Ambiguous(hits)) => plan_ambiguous(draft, &hits),
        _ if draft.require_current(&world.accounts) => draft.report(explain::foreign_unmatched(node)),
        _ => {}
    }
}

fn label_foreign<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>) {
    if is_usable(draft, found) {
        labels::plan(draft, found);
        announce_updates(draft);
        assignments::plan(draft, found, Reach::LabelsOnly);
    }
}

fn plan_ambiguous(draft: &mut Draft<'_>, hits: &[InstanceMatch<'_>]) {
    let is_hit = |account: &&_| hits.iter().any(|hit| std::ptr::eq(hit.account, *account));
    if draft.require_current(draft.world.accounts.iter().filter(is_hit)) {
        draft.report(explain::ambiguous(draft.node, hits));
    }
}

fn plan_unmatched(draft: &mut Draft<'_>, vetoed: &[InstanceMatch<'_>]) {
    let (world, node) = (draft.world, draft.node);
    let is_certain = draft.require_current(&world.accounts);
    if !node.is_uninitialized() {
        // It asked for no cloud controller and matches nothing: bare metal, as far as anyone can tell.
        draft.condition = ConditionPolicy::Remove;
        draft.plan.findings = vec![explain::foreign(node)];
        return;
    }
    if is_certain {
        draft.report(explain::not_found(node, &world.accounts, vetoed));
    }
    draft.look_again_soon(&world.accounts);
}

fn plan_found<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>) {
    let (node, account) = (draft.node, found.account);
    if may_bind(draft, found) && is_usable(draft, found) {
        let provider_id = node.provider_id.clone().or_else(|| found.provider_id());
        let is_described = draft.settings.describe_nodes && describe(draft, found, provider_id.as_deref());
        if let Some(provider_id) = provider_id.filter(|_| is_described || node.provider_id.is_some()) {
            record_whereabouts(draft, found, &provider_id);
            if draft.settings.node_lifecycle {
                follow_maintenance(draft, found);
                follow_life(draft, found);
            }
        }
    } else if draft.settings.node_lifecycle && is_on_dead_host(draft, found) {
        follow_life(draft, found);
    }
    if account.failure.is_none() && !draft.plan.findings.is_empty() && !draft.has_seen_node(account) {
        draft.wait_for(account);
    } else if draft.settings.describe_nodes && draft.stays_uninitialized() {
        draft.look_again_soon([account]);
    }
}

/// Whether the instance is unreadable only because its host went down before this process first listed it.
fn is_on_dead_host(draft: &Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    let instance = found.instance;
    draft.node.provider_id.is_some()
        && found.account.is_up()
        && instance.unreadable.is_some()
        && instance.host_outage.is_some()
}

fn follow_life(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    let power_off = power_off::plan(draft, found);
    if !draft.node.is_ready() {
        follow_power(draft, found);
        failover::taint_if_off(draft, found, power_off);
    }
}

/// Whether the Node may be bound to this instance. A provider ID cannot be changed, so a doubtful match must first be
/// confirmed by a new inventory: the instance may just have been replaced by one of the same name.
fn may_bind(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    let node = draft.node;
    if node.provider_id.is_some() {
        return true;
    }
    if !found.basis.is_weak() {
        return found.instance.power == Power::Running || draft.require_current([found.account]);
    }
    let is_confirmed = match found.uuid_differs(node) {
        // The instance with the Node's own UUID may be in an account that has not answered.
        true => draft.require_current(&draft.world.accounts),
        false if found.is_confirmed_by_public_address(node) => {
            return draft.require_current([found.account]) && is_new(draft, found);
        }
        false => draft.require_current([found.account]) & draft.has_heard_other_clouds(found),
    };
    if is_confirmed && draft.world.census.is_another_project(found.account) {
        draft.report(explain::in_another_project(node, found));
        return false;
    }
    is_confirmed && is_new(draft, found)
}

/// Whether the Node is still uninitialised. An initialised Node gets a Finding, not a provider ID, on a weak match.
fn is_new(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    if !draft.node.is_uninitialized() {
        draft.report(explain::withheld(draft.node, found));
    }
    draft.node.is_uninitialized()
}

/// Whether what the inventory says of the instance may be applied to this Node.
fn is_usable(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    let obstacle = if draft.is_outdated(found.account) {
        found.account.failure_finding()
    } else if let Some(holder) = claims::stronger_claimant(draft.world, draft.node, found) {
        draft.plan.depends_on_others = true;
        Some(explain::taken(draft.node, found, holder))
    } else {
        found.instance.unreadable.as_ref().map(|why| explain::unreadable(&found.to_string(), why))
    };
    obstacle.map(|finding| draft.report(finding)).is_none()
}

/// Gives the Node its addresses, labels, taints and provider ID. A new Node gets all of them or none.
fn describe<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>, provider_id: Option<&str>) -> bool {
    let node = draft.node;
    draft.plan.findings.extend(found.instance.findings.iter().cloned());
    let addresses = addresses::wanted(draft, found);
    let is_whole =
        addresses.is_some() && found.instance.findings.iter().all(|f| f.severity < Severity::Error);
    if node.is_uninitialized() && !(is_whole && assignments::are_taints_known(draft, found)) {
        return false;
    }
    if let Some(addresses) = addresses {
        draft.set_addresses(&addresses);
        address_order::record_lost(draft);
    }
    labels::plan(draft, found);
    if node.provider_id.is_none() {
        draft.plan.spec.provider_id = provider_id.map(str::to_owned);
    }
    draft.remove_taints(|taint| taint.key == keys::UNINITIALIZED_TAINT);

    if node.is_uninitialized() || node.provider_id.is_none() {
        let labels = draft.label_summary().map(|summary| format!("; set {summary}")).unwrap_or_default();
        draft.notice("Synced", format!("Node is {found}, matched by {}{labels}", found.basis));
    } else {
        announce_updates(draft);
    }
    assignments::plan(draft, found, Reach::Everything);
    true
}

fn announce_updates(draft: &mut Draft<'_>) {
    if let Some(summary) = draft.label_summary() {
        draft.notice("LabelsUpdated", format!("Labels follow the cloud: {summary}"));
    }
    if let Some(addresses) = draft.plan.status.addresses.as_ref().map(crate::finding::abridged) {
        draft.notice("AddressesUpdated", format!("Addresses follow the cloud: {addresses}"));
    }
}

/// Annotates the Node with its account and instance, which are needed later to prove that the instance is gone.
fn record_whereabouts(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, provider_id: &str) {
    if let Some(mark) = &found.account.mark {
        draft.annotate(keys::ACCOUNT, mark);
    }
    if let Some((key, value)) = found.account.profile.conventions.annotation(provider_id, found.instance) {
        draft.annotate(key, &value);
    }
}

/// Keeps new pods off a Node whose host is being emptied, as a local volume made for one would pin the instance there.
fn follow_maintenance(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    if !found.instance.is_host_in_maintenance {
        draft.remove_taints(|taint| taint.key == keys::MAINTENANCE_TAINT);
    } else if !draft.node.has_taint(keys::MAINTENANCE_TAINT) {
        draft.add_taint(Taint::no_schedule(keys::MAINTENANCE_TAINT));
        draft.notice("HostInMaintenance", format!("The host of {found} is in maintenance"));
    }
}

/// Adds or removes the shutdown taint of a Node that is not Ready, according to its instance's power state.
fn follow_power(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    if let Some(failure) = found.account.failure_finding() {
        return draft.report(failure);
    }
    match found.instance.power {
        Power::Stopped if !draft.node.has_taint(keys::SHUTDOWN_TAINT) => {
            draft.add_taint(Taint::no_schedule(keys::SHUTDOWN_TAINT));
            draft.notice("InstanceShutDown", format!("{found} is switched off"));
        }
        Power::Running => draft.remove_taints(|taint| taint.key == keys::SHUTDOWN_TAINT),
        Power::Unknown => draft.report(explain::state_unknown(draft.node, found)),
        Power::Stopped | Power::Indefinite => {}
    }
}
