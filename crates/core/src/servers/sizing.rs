//! Decides which servers are requested and which leave.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::draft::{Draft, Member};
use super::{Departure, Phase, ServerRecord, VmidRange, explain, orphans, progress};

/// For so many periods, a VMID that turned out to be taken is not tried again.
const TAKEN_PERIODS: u32 = 100;
/// Kubernetes' own choice for generated names, which spells no words.
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub(super) fn decide(draft: &mut Draft<'_>) {
    for member in draft.members.iter_mut().filter(|member| member.is_pending() && member.is_outdated) {
        member.leave(Departure::Outdated);
    }
    call_back(draft);
    for is_of_kind in [Member::is_old, Member::is_current] {
        let excess = draft.count(is_of_kind).saturating_sub(draft.ledger.size);
        for at in cheapest_first(draft, is_of_kind).into_iter().take(excess as usize) {
            draft.members[at].leave(Departure::ScaledDown);
        }
    }
    retire(draft);
    request(draft);
}

/// A server that is still draining stays after all if the group needs it again.
fn call_back(draft: &mut Draft<'_>) {
    let missing = draft.ledger.size.saturating_sub(draft.count(Member::stays));
    let may_return = |member: &&mut Member<'_>| match member.record.leaving {
        _ if member.record.phase != Phase::Running => false,
        Some(Departure::ScaledDown) => true,
        Some(Departure::Outdated) => !member.is_outdated,
        _ => false,
    };
    for member in draft.members.iter_mut().filter(may_return).take(missing as usize) {
        member.record.leaving = None;
    }
}

/// Positions in `members`: first those that do no work, last those that a local volume holds, and else the newest first.
fn cheapest_first<'a>(draft: &Draft<'a>, is_candidate: fn(&Member<'a>) -> bool) -> Vec<usize> {
    let mut candidates: Vec<_> =
        (0..draft.members.len()).filter(|&at| is_candidate(&draft.members[at])).collect();
    candidates.sort_by_cached_key(|&at| {
        let member = &draft.members[at];
        let is_held = progress::local_volumes(draft, member).is_ok_and(|volumes| !volumes.is_empty());
        (is_held, !member.is_pending(), member.is_ready(), Reverse(member.record.serial))
    });
    candidates
}

fn is_proved(draft: &Draft<'_>) -> bool {
    draft.members.iter().any(|member| member.is_current() && member.is_ready())
}

/// Lets old servers go, as far as new ones have taken their place.
fn retire(draft: &mut Draft<'_>) {
    if !is_proved(draft) {
        return;
    }
    let least = draft.ledger.size.saturating_sub(draft.servers.max_unavailable);
    // A failing image or a full cloud must not eat into `maxUnavailable` again and again.
    let least = if draft.ledger.failure.is_some() { draft.ledger.size } else { least };
    let mut spare = draft.count(Member::is_ready).saturating_sub(least);
    let mut is_calm = draft.count(|member| member.is_pending() || !member.stays()) == 0;
    for at in cheapest_first(draft, Member::is_old) {
        let member = &mut draft.members[at];
        if member.is_ready() && spare > 0 {
            spare -= 1;
            member.leave(Departure::Outdated);
        } else if !member.is_ready() && std::mem::take(&mut is_calm) {
            member.leave(Departure::Outdated);
        }
    }
}

fn request(draft: &mut Draft<'_>) {
    let (servers, size) = (draft.servers, draft.ledger.size);
    let (wanted, pending) =
        (size.saturating_sub(draft.count(Member::is_current)), draft.count(Member::is_pending));
    let retry_at =
        draft.ledger.failure.as_ref().filter(|failure| failure.generation == draft.group.generation);
    if retry_at.map(|failure| failure.retry_at).is_some_and(|at| !draft.has_come(at)) {
        return;
    }
    if wanted == 0 {
        draft.ledger.failure.take_if(|_| pending == 0);
        return;
    }
    let is_described = draft.is_described();
    if !is_described && draft.world.leading_since.is_some() {
        return;
    }

    let needs_proof = draft.count(Member::is_old) > 0 && !is_proved(draft);
    let most = if needs_proof || draft.ledger.failure.is_some() { u32::from(pending == 0) } else { wanted };
    let (all, orphans) =
        (draft.count(|_| true), orphans::of_group(draft).len().try_into().unwrap_or(u32::MAX));
    // Even with no surge, one new server must be Ready before an old one goes.
    let surge = servers.max_surge.max(needs_proof.into());
    let room = size.saturating_add(surge).saturating_sub(all);
    let limit = servers.max.saturating_add(servers.max_surge).saturating_sub(all).saturating_sub(orphans);
    let granted = most.min(room).min(limit);
    if granted == 0 && pending == 0 && all == draft.count(Member::stays) {
        let finding = explain::no_room(draft, orphans, limit);
        draft.plan.findings.push(finding);
    }
    for _ in 0..granted {
        let Some(record) = new_record(draft) else {
            return draft.plan.findings.push(explain::no_vmid(draft.group));
        };
        draft.members.push(draft.member(record));
    }
}

fn new_record(draft: &mut Draft<'_>) -> Option<ServerRecord> {
    let (id, iso) = match &draft.servers.proxmox {
        Some(proxmox) => {
            let place = draft.servers.zone.as_ref().zip(proxmox.iso_storage.as_ref());
            (Some(next_vmid(draft, proxmox.vmids)?), place.map(|(host, storage)| format!("{host}/{storage}")))
        }
        None => (None, None),
    };
    draft.ledger.last_serial = draft.ledger.last_serial.wrapping_add(1);
    draft.ledger.last_vmid = id;
    // Serials repeat after etcd is restored, and names must not.
    let mut hasher = DefaultHasher::new();
    (&draft.group.uid, draft.ledger.last_serial, draft.now).hash(&mut hasher);
    let letters = hasher
        .finish()
        .to_le_bytes()
        .map(|byte| SUFFIX_CHARACTERS[usize::from(byte) % SUFFIX_CHARACTERS.len()]);
    Some(ServerRecord {
        serial: draft.ledger.last_serial,
        name: format!("{}-{}", draft.group.name, String::from_iter(letters.map(char::from))),
        revision: draft.revision.clone(),
        requested: draft.now,
        id: id.map(|vmid| vmid.to_string()),
        iso,
        ..ServerRecord::default()
    })
}

/// The range is used in turn, so that an ID rests for as long as it can before it names another VM.
fn next_vmid(draft: &Draft<'_>, VmidRange { first, last }: VmidRange) -> Option<u32> {
    let start =
        draft.ledger.last_vmid.filter(|vmid| (first..last).contains(vmid)).map_or(first, |vmid| vmid + 1);
    let ledgers = draft.world.groups.by_name.values().filter_map(|group| group.ledger());
    let stored =
        ledgers.filter(|ledger| ledger.account == draft.ledger.account).flat_map(|ledger| &ledger.list);
    let records = stored.chain(draft.members.iter().map(|member| &member.record));
    let on_record: HashSet<_> = records.filter_map(|record| record.id.as_deref()).collect();
    (start..=last).chain(first..start).find(|vmid| {
        let id = vmid.to_string();
        let is_hidden = draft
            .memory
            .taken
            .get(&id)
            .is_some_and(|at| draft.now < *at + draft.settings.period * TAKEN_PERIODS);
        !is_hidden && !on_record.contains(&*id) && draft.inventory.instance(&id).is_none()
    })
}
