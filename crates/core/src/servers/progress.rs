//! Moves each record on by what has become of its server.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::{Draft, Member};
use super::{Departure, Failure, Phase, Report, ServerRecord, Sighting, explain, orphans};
use crate::cloud::{Instance, Reason};
use crate::cluster::{Node, Operator, Term, Volumes};
use crate::{Backoff, keys, printable};

/// The longest back-off, in periods.
const SLOWEST_RETRY: u32 = 60;
/// A drain that ended longer ago than this, or a period, is checked again.
const DRAIN_LIFE: Duration = Duration::from_secs(10);

/// Records what tasks have brought and which Nodes have joined. None of it makes or destroys anything.
pub(super) fn note_results(draft: &mut Draft<'_>) {
    if let Some((_, _, Ok(shape))) = &draft.memory.described
        && shape.revision == draft.revision
    {
        draft.ledger.shape = Some(shape.clone());
    }
    for mut member in std::mem::take(&mut draft.members) {
        match (member.record.phase, member.report()) {
            (Phase::Requested, Some(Report::Seen(seen))) => {
                member = draft.member(accepted(draft, member.record, seen))
            }
            (Phase::Requested, Some(Report::NotSent(reason))) => {
                reason.iter().for_each(|reason| fail(draft, &member, Departure::NotCreated, reason));
                continue;
            }
            (Phase::Requested, Some(Report::Taken)) => continue,
            // A refusal can come after a first step, such as Proxmox's clone, so the server is searched for.
            (Phase::Requested, Some(Report::Refused(reason))) if member.stays() => {
                fail(draft, &member, Departure::NotCreated, reason);
                member.leave(Departure::NotCreated);
            }
            (Phase::Requested, Some(Report::Absent)) if !member.stays() => continue,
            (Phase::Requested, None) if member.attempt.is_unsent && !member.stays() => continue,
            (Phase::Destroying, Some(Report::Destroyed | Report::Stranger(_))) => continue,
            // One read proves nothing, so a Node that is left waits for the proof that deleting any Node needs.
            (Phase::Destroying, Some(Report::Absent)) if member.node.or(member.stray).is_none() => continue,
            _ => {}
        }
        if let Some(node) = member.node.filter(|node| node.provider_id.is_some() && member.instance.is_some())
        {
            (member.record.node, member.record.provider_id) =
                (Some(node.name.clone()), node.provider_id.clone());
        }
        if member.record.phase == Phase::Joining && member.is_ready() {
            member.record.phase = Phase::Running;
            draft.ledger.failure.take_if(|_| !member.is_outdated);
        }
        draft.members.push(member);
    }
}

fn accepted(draft: &Draft<'_>, record: ServerRecord, seen: &Sighting) -> ServerRecord {
    let instance = Instance { id: seen.id.clone(), uuid: seen.uuid, ..Instance::default() };
    ServerRecord {
        phase: Phase::Joining,
        provider_id: draft.account.profile.conventions.provider_ids(&instance).into_iter().next(),
        uuid: seen.uuid.map(|uuid| uuid.to_string()),
        id: Some(instance.id),
        ..record
    }
}

/// Gives up on the servers that have failed, and lets go of those that are drained.
pub(super) fn conclude(draft: &mut Draft<'_>) {
    separate_twins(draft);
    // Servers that are gone are replaced one at a time.
    let mut may_repair = draft.count(Member::is_pending) == 0 && draft.ledger.failure.is_none();
    for mut member in std::mem::take(&mut draft.members) {
        let fault = member.instance.and_then(|instance| instance.made.as_ref()?.fault.as_ref());
        if member.stays() && is_gone(draft, &member) {
            if member.is_pending() || std::mem::take(&mut may_repair) {
                let reason =
                    Reason::because("two direct reads do not find it", "none is needed: it is replaced");
                fail(draft, &member, Departure::Gone, &reason);
                (member.record.leaving, member.record.phase) = (Some(Departure::Gone), Phase::Destroying);
            }
        } else if let Some(fault) = fault.filter(|_| member.is_pending() && member.node.is_none()) {
            let fix = "make room, or choose another type or zone; Kubemoor keeps trying";
            fail(draft, &member, Departure::NotCreated, &Reason::because(fault, fix));
            member.leave(Departure::NotCreated);
        } else if member.is_pending() && is_overdue(draft, &member) {
            let (departure, reason) = explain::why_not_joined(draft, &member);
            fail(draft, &member, departure, &reason);
            member.leave(departure);
        }
        if !member.stays()
            && matches!(member.record.phase, Phase::Joining | Phase::Running)
            && is_drained(draft, &member)
        {
            member.record.phase = Phase::Destroying;
        }
        draft.members.push(member);
    }
}

/// A Node is deleted only on proof, or by a person. Without one, two reads of our own must agree.
fn is_gone(draft: &Draft<'_>, member: &Member<'_>) -> bool {
    let reads = member.attempt.absent_since.zip(member.attempt.report.as_ref());
    member.record.phase != Phase::Requested
        && member.node.is_none()
        && member.instance.is_none()
        && reads
            .is_some_and(|(first, (last, _))| first < *last && first + draft.settings.deletion_grace <= *last)
}

/// A record that was overdue before this leader saw it may come from a backup of etcd, and its server may have been at
/// work for long. So it is reported, and left.
fn is_overdue(draft: &mut Draft<'_>, member: &Member<'_>) -> bool {
    let (requested, timeout) = (member.record.requested, draft.servers.join_timeout());
    let Some(watched) = draft.world.leading_since else { return false };
    if requested + timeout < watched && member.record.phase == Phase::Joining {
        let finding = explain::long_overdue(draft, member);
        draft.plan.findings.push(finding);
        return false;
    }
    draft.has_come(requested.max(watched) + timeout) && !member.attempt.is_busy
}

fn is_drained(draft: &Draft<'_>, member: &Member<'_>) -> bool {
    let is_recent = |at: Timestamp| draft.now < at + draft.settings.period.max(DRAIN_LIFE);
    let is_empty =
        matches!(&member.attempt.report, Some((at, Report::Left(left))) if left.is_empty() && is_recent(*at));
    let is_cordoned = |node: &Node| node.annotation(keys::DRAINING).is_some();
    !member.attempt.is_busy
        && member.node.is_none_or(|node| is_empty && is_cordoned(node))
        && (is_gone(draft, member) || local_volumes(draft, member).is_ok_and(|volumes| volumes.is_empty()))
}

/// The claims that only this Node can serve, whose data would die with its server. Fails if they cannot be read.
pub(super) fn local_volumes<'a>(draft: &Draft<'a>, member: &Member<'_>) -> Result<Vec<&'a str>, &'a str> {
    let Some(name) = member.record.node.as_deref() else { return Ok(Vec::new()) };
    let volumes = match &draft.world.cluster.volumes {
        Volumes::Known(volumes) => volumes.values(),
        Volumes::Unreadable(cause) => return Err(cause),
    };
    let host_name = member.node.and_then(|node| node.label(keys::HOST_NAME)).unwrap_or(name);
    // Drivers of local disks use keys of their own, but all of them give the Node's name as the value.
    let is_pinned = |term: &Term| {
        let mut values = term.labels.iter().chain(&term.name).filter(|one| one.operator == Operator::In);
        values.any(|one| one.values.iter().any(|value| value == name || value == host_name))
    };
    Ok(volumes.filter(|volume| volume.terms.iter().any(is_pinned)).map(|volume| &*volume.claim).collect())
}

/// Nova's names are not unique, so a request that reached it twice has made two servers. The one with no Node goes.
/// Only a new server can have such a twin; a later one is somebody's copy.
fn separate_twins(draft: &mut Draft<'_>) {
    if draft.servers.openstack.is_none() {
        return;
    }
    for twin in orphans::of_group(draft) {
        let is_twin = |member: &Member<'_>| {
            let record = &member.record;
            member.stays()
                && record.phase != Phase::Requested
                && draft.now < record.requested + draft.servers.join_timeout()
                && twin.name == record.name
                && twin.made.as_ref().is_some_and(|made| {
                    made.mark == draft.ledger.mark(&draft.group.name, &draft.group.uid, record)
                })
        };
        let Some(at) = draft.members.iter().position(is_twin) else { continue };
        let own = draft.members[at].record.clone();
        let other = accepted(draft, own.clone(), &Sighting { id: twin.id.clone(), ..Sighting::default() });
        let has_node =
            |record: &ServerRecord| record.id.as_deref().is_some_and(|id| draft.nodes.contains_key(id));
        let (kept, spare) = match (has_node(&own), has_node(&other)) {
            (true, false) => (own, other),
            (false, true) if own.node.is_none() => (other, own),
            _ => continue,
        };
        draft.ledger.last_serial = draft.ledger.last_serial.wrapping_add(1);
        let spare = ServerRecord {
            serial: draft.ledger.last_serial,
            leaving: Some(Departure::Duplicate),
            node: None,
            ..spare
        };
        draft.members[at] = draft.member(kept);
        draft.members.push(draft.member(spare));
    }
}

/// Servers that fail together lengthen the back-off once.
fn fail(draft: &mut Draft<'_>, member: &Member<'_>, departure: Departure, reason: &Reason) {
    let (period, generation) = (draft.settings.period, draft.group.generation);
    let earlier = draft.ledger.failure.as_ref();
    if earlier.is_some_and(|failure| draft.now < failure.retry_at && failure.generation == generation) {
        return;
    }
    let count = earlier.map_or(0, |failure| failure.count);
    draft.ledger.failure = Some(Failure {
        count: count.saturating_add(1),
        retry_at: draft.now + Backoff::new(period, period * SLOWEST_RETRY).delay(count, &member.record.name),
        generation,
        server: member.record.name.clone(),
        departure,
        cause: printable(&reason.cause),
        fix: reason.fix.to_string(),
    });
}
