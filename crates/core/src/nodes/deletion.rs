//! A Node whose instance is in no inventory. Absence from a list proves nothing; the Node goes only
//! when two direct reads, a grace period apart, say so to credentials that still see another Node.
//!
//! When many instances seem gone together, the cloud is more likely wrong than the machines lost, so the two
//! reads are further apart.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::Draft;
use super::matching::{CandidateAccount, InstanceMatch, bound_instance, replacement};
use super::{explain, failover};
use crate::Fix;
use crate::cloud::{AccountView, InstanceRef, Question, ReadRequest, ReadTarget, Streak, Verdict};
use crate::cluster::MassLoss;
use crate::finding::abridged;
use crate::{Code, Finding, keys};

/// Without a witness a read proves nothing, so such reads slow down from one a period to one in this many periods.
const SLOWEST_RETRY: u32 = 10;
/// How many times longer the grace is when many instances seem gone at once.
const MASS_LOSS_FACTOR: u32 = 10;
/// The second read stays valid as proof for a period, and for at least this long. After that it is repeated.
const MIN_PROOF_LIFE: Duration = Duration::from_secs(10);

pub(super) fn plan(
    draft: &mut Draft<'_>,
    candidates: &[CandidateAccount<'_>],
    successor: Option<InstanceMatch<'_>>,
) {
    let node = draft.node;
    let mark = node.annotation(keys::ACCOUNT);
    let judges: Vec<_> =
        candidates.iter().filter(|(account, _)| mark.is_none() || account.mark.as_deref() == mark).collect();
    let consulted: Vec<&AccountView> = if judges.is_empty() {
        candidates.iter().map(|(account, _)| *account).collect()
    } else {
        judges.iter().map(|(account, _)| *account).collect()
    };
    if !draft.require_current(consulted.iter().copied()) {
        return;
    }
    if node.is_uninitialized() {
        draft.look_again_soon(consulted.iter().copied());
    }

    // A kubelet that is still registering with another UUID has a wrong provider ID, not a lost machine.
    let is_misdirected = successor.is_some() && node.is_uninitialized() && node.is_live();
    if node.is_ready() || is_misdirected || !draft.settings.node_lifecycle {
        let finding = (successor.map(|other| mismatch(draft, &other)))
            .or_else(|| replaced(draft, &consulted))
            .unwrap_or_else(|| missing(draft, &consulted));
        return draft.report(finding);
    }
    if judges.is_empty() {
        let cause = format!(
            "the Node was found in account {}, and nothing shows that these credentials are that account's",
            mark.unwrap_or_default()
        );
        return draft.report(unproven(draft, &consulted).with("cause", cause));
    }

    draft.plan.seeks_proof = true;
    let proofs: Vec<_> =
        judges.iter().map(|(account, reference)| seek_proof(draft, account, reference)).collect();
    let Some(proof) = proofs.into_iter().collect::<Option<Vec<_>>>().map(|proofs| proofs.join("; ")) else {
        return;
    };
    if failover::release_volumes(draft, &proof) {
        draft.plan.delete = true;
        draft.plan.reads.clear();
        draft.notice("DeletingNode", format!("Deleting Node {}: {proof}", node.name));
    }
}

/// Returns this account's proof that the instance is gone. Until that is complete, requests the next read and reports
/// why the Node is kept.
fn seek_proof(draft: &mut Draft<'_>, account: &AccountView, reference: &InstanceRef) -> Option<String> {
    let (world, node, profile) = (draft.world, draft.node, &account.profile);
    let (id, uuid) = match reference {
        InstanceRef::Id(id) => (id, node.system_uuid.filter(|_| profile.uuid_is_certain)),
        InstanceRef::Uuid { uuid, last_id: Some(id) } => (id, Some(*uuid)),
        InstanceRef::Uuid { last_id: None, .. } | InstanceRef::Unserved(_) => {
            let cause = format!(
                "the Node does not say which {} had its UUID, so none can be asked for",
                profile.noun
            );
            draft.report(unproven(draft, &[account]).with("cause", cause));
            return None;
        }
    };

    let streak = world.reads.streak(&node.name, &profile.id, Question::IsGone);
    if streak
        .is_some_and(|streak| matches!(streak.verdict, Verdict::Gone { .. } | Verdict::Unwitnessed { .. }))
    {
        // The count falls as the first Nodes are deleted, so each Node records that it was one of many.
        draft.marks.mass_loss = draft.marks.mass_loss.or_else(|| world.census.many_down(account));
    }
    let due = streak.map_or(draft.now, |streak| next_read(draft, account, streak));
    if due <= draft.now {
        let subject = ReadTarget { node: node.name.clone(), id: id.clone(), uuid };
        let witness = witness(draft, account);
        draft.plan.reads.push(ReadRequest {
            account: profile.id.clone(),
            node_uid: node.uid.clone(),
            question: Question::IsGone,
            subject,
            witness,
        });
    } else {
        draft.plan.wake_by(due);
    }
    let Some(streak) = streak else {
        draft.plan.waiting = true;
        return None;
    };

    let subject = format!("{} {id} in {}", profile.noun, profile.title);
    draft.report(match &streak.verdict {
        Verdict::Gone { evidence, witness } => {
            let finding = gone(draft, account, &subject).with("read", evidence);
            if is_complete(draft, account, streak) && due > draft.now {
                draft.report(finding);
                return Some(format!("{subject} is gone ({evidence}), and the credentials still see Node {witness}"));
            }
            finding
        }
        Verdict::Unwitnessed { evidence } => replaced(draft, &[account]).unwrap_or_else(|| {
            unproven(draft, &[account]).with("read", evidence).with(
                "cause",
                "the credentials see the instance of no other Node of this cluster, so they may be for another project",
            )
        }),
        Verdict::Exists | Verdict::Off(_) | Verdict::Running | Verdict::NotOff(_) => missing(draft, &[account]).with("read", "asked for directly, it exists, so the list is incomplete"),
        Verdict::Hidden(why) => {
            let message = format!("{subject} exists, but the credentials may not see it, so the Node is kept");
            Finding::new(Code::InstanceHidden, message, &why.fix).with("read", &why.cause)
        }
        Verdict::Unreadable(why) => explain::unreadable(&subject, why),
        Verdict::Failed(error) => error.finding(&profile.title).with(subject, "not listed; the Node is kept"),
    });
    None
}

/// Whether many instances seem gone at once. Ready Nodes count too, as a Node stays Ready for a while after its
/// instance is gone.
fn mass_loss(draft: &Draft<'_>, account: &AccountView) -> Option<MassLoss> {
    draft.marks.mass_loss.or_else(|| draft.world.census.many_missing(account))
}

fn grace(draft: &Draft<'_>, account: &AccountView) -> Duration {
    draft.settings.deletion_grace * mass_loss(draft, account).map_or(1, |_| MASS_LOSS_FACTOR)
}

fn is_complete(draft: &Draft<'_>, account: &AccountView, streak: &Streak) -> bool {
    streak.reads >= 2 && streak.first_at + grace(draft, account) <= streak.last_at
}

fn gone(draft: &Draft<'_>, account: &AccountView, subject: &str) -> Finding {
    let deletion =
        format!("the Node is deleted when a second read, {:?} later, agrees", grace(draft, account));
    let Some(MassLoss { gone, of }) = mass_loss(draft, account) else {
        return Finding::new(
            Code::InstanceGone,
            format!("{subject} is gone"),
            format!("none is needed: {deletion}"),
        );
    };
    Finding::new(
        Code::DeletionSlowed,
        format!(
            "{subject} seems gone, but so do many others, so deletion waits {MASS_LOSS_FACTOR} times as long"
        ),
        Fix::command(
            format!("check the cloud; {deletion}; if the machine is really gone, run: "),
            explain::delete_command(draft.node),
        ),
    )
    .with("gone at once", format!("the instances of {gone} of {of} Nodes"))
}

fn next_read(draft: &Draft<'_>, account: &AccountView, streak: &Streak) -> Timestamp {
    let period = draft.settings.period;
    match streak.verdict {
        Verdict::Gone { .. } if is_complete(draft, account, streak) => {
            streak.last_at + period.max(MIN_PROOF_LIFE)
        }
        Verdict::Gone { .. } => streak.first_at + grace(draft, account),
        _ if witness(draft, account).is_some() => streak.last_at + period,
        _ => {
            let length = streak.last_at.duration_since(streak.first_at).unsigned_abs();
            streak.last_at + (length / 2).clamp(period, period * SLOWEST_RETRY)
        }
    }
}

/// Another Node whose instance this account lists; a Ready one is the least likely to vanish too.
fn witness(draft: &Draft<'_>, account: &AccountView) -> Option<ReadTarget> {
    let others = || draft.world.cluster.nodes().filter(|other| other.name != draft.node.name);
    others().filter(|other| other.is_ready()).chain(others()).find_map(|other| {
        let instance = bound_instance(account, other).filter(|instance| instance.unreadable.is_none())?;
        let uuid = other.system_uuid.filter(|_| account.profile.uuid_is_certain);
        Some(ReadTarget { node: other.name.clone(), id: instance.id.clone(), uuid })
    })
}

fn not_listed(draft: &Draft<'_>, accounts: &[&AccountView]) -> String {
    let id = draft.node.provider_id.as_deref().unwrap_or_default();
    format!("{id} is not among the {}", abridged(accounts.iter().copied().map(explain::census)))
}

fn advice(accounts: &[&AccountView]) -> Fix {
    accounts.first().map(|account| account.profile.scope_advice.clone()).unwrap_or_default()
}

/// A provider ID cannot be changed, so a Node cannot follow its machine to a new instance.
fn replaced(draft: &Draft<'_>, accounts: &[&AccountView]) -> Option<Finding> {
    let is_consulted =
        |found: &InstanceMatch<'_>| accounts.iter().any(|one| std::ptr::eq(*one, found.account));
    let found = replacement(draft.world, draft.node).filter(is_consulted)?;
    let finding = Finding::new(
        Code::InstanceReplaced,
        format!("Node {} is now {found}, which its provider ID does not name", draft.node.name),
        Fix::command("register the Node again; run: ", explain::delete_command(draft.node))
            .then(", and restart its kubelet"),
    );
    Some(finding.with("matched by", found.basis.to_string()).with("provider ID", not_listed(draft, accounts)))
}

fn missing(draft: &Draft<'_>, accounts: &[&AccountView]) -> Finding {
    let message = format!("{}; the Node is left as it is", not_listed(draft, accounts));
    explain::with_gaps(
        Finding::new(Code::InstanceMissing, message, advice(accounts)),
        accounts.iter().copied(),
    )
}

fn unproven(draft: &Draft<'_>, accounts: &[&AccountView]) -> Finding {
    let message =
        format!("{}, but that does not prove it gone, so the Node is kept", not_listed(draft, accounts));
    let fix = Fix::command(
        advice(accounts).then("; if the machine is really gone, run: "),
        explain::delete_command(draft.node),
    );
    explain::with_gaps(Finding::new(Code::DeletionUnproven, message, fix), accounts.iter().copied())
}

fn mismatch(draft: &Draft<'_>, other: &InstanceMatch<'_>) -> Finding {
    let show = |uuid: Option<crate::Uuid>| abridged(uuid);
    Finding::new(
        Code::InstanceMismatch,
        format!("the provider ID names {other}, which is another machine; the Node is left as it is"),
        Fix::command("correct the kubelet's --provider-id, run: ", explain::delete_command(draft.node))
            .then(", and restart the kubelet"),
    )
    .with("the Node's system UUID", show(draft.node.system_uuid))
    .with("the instance's", show(other.instance.uuid))
}
