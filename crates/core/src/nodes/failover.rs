//! The out-of-service taint, on which Kubernetes deletes a Node's pods and detaches their volumes without asking its
//! kubelet. That corrupts data if the guest still runs, so it takes two direct reads that say off or gone.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::Draft;
use super::matching::InstanceMatch;
use super::plan::LeftoversRequest;
use crate::cloud::{Power, Question, ReadRequest, ReadTarget, Streak, Verdict};
use crate::cluster::{Leftovers, Node, Readiness, Taint, Volume, Volumes};
use crate::finding::abridged;
use crate::{Code, FailoverMode, Finding, Fix, keys};

/// The time between the two reads, which is to outlast a reboot. A shorter deletion grace shortens it too.
const READ_GAP: Duration = Duration::from_secs(10);
/// The taint follows the last read within this time, or the read is repeated.
const PROOF_LIFE: Duration = Duration::from_secs(5);
/// How long the Node of an instance that is gone is kept for its volumes. After six minutes, Kubernetes detaches them anyway.
const LONGEST_HOLD: Duration = Duration::from_secs(6 * 60);
/// The shortest time between two reads of pods and attachments, as a fraction of the period.
const POLLS_PER_PERIOD: u32 = 10;

/// For a Node that is not Ready, and whose instance is listed.
pub(super) fn taint_if_off(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    let node = draft.node;
    let is_listed = found.account.failure.is_none();
    let seems_off = is_listed && found.instance.power == Power::Stopped;
    let is_down = seems_off || node.readiness == Readiness::Silent;
    if !is_down || node.has_taint(keys::OUT_OF_SERVICE_TAINT) || !is_enabled(draft) {
        return;
    }
    match is_allowed(draft, seems_off) {
        Some(true) if seems_off => seek_proof(draft, found),
        Some(true) => {
            let state = match found.instance.power {
                _ if !is_listed => "the cloud cannot be listed",
                Power::Running => "it runs, or is paused",
                Power::Unknown => "the cloud has lost track of it, as when its host is down",
                Power::Stopped | Power::Indefinite => "the cloud calls it neither running nor off",
            };
            draft.report(withheld(node, found, state));
        }
        Some(false) if seems_off => draft.report(forbidden(found)),
        Some(false) | None => {}
    }
}

/// For a Node whose instance is proved gone. Returns whether it may be deleted now: Kubernetes reads the taint from the
/// Node, so the Node has to outlast its attachments.
pub(super) fn release_volumes(draft: &mut Draft<'_>, proof: &str) -> bool {
    if draft.node.volumes.is_empty() || draft.node.is_declared_off() || !is_enabled(draft) {
        return true;
    }
    let Some(is_allowed) = is_allowed(draft, false) else { return false };
    if !is_allowed {
        return true;
    }
    let since = own_taint(draft).unwrap_or_else(|| add_taint(draft, proof));
    draft.plan.wake_by(since + LONGEST_HOLD);
    // Attachments that are in use count too, as Kubernetes may not have begun to evict their pods.
    let is_detached = leftovers(draft, since).is_some_and(|left| left.attachments.is_empty());
    is_detached || since + LONGEST_HOLD <= draft.now
}

/// Explains Kubemoor's own taint, and removes it once the Node is back and holds nothing old. It does so with failover
/// switched off too, so that no Node stays tainted.
pub(super) fn tend_taint(draft: &mut Draft<'_>, is_running: bool) {
    let node = draft.node;
    let Some(since) = own_taint(draft) else {
        draft.marks.out_of_service = None;
        return;
    };
    // Do not insist on Ready: the network plugin may not tolerate the taint.
    let is_back = node.is_ready() || (is_running && node.readiness == Readiness::NotReady);
    if !is_back {
        let fix = "start the machine, or delete the Node; Kubemoor removes the taint when the Node is back";
        let message = "the Node's machine was proved off or gone, so its pods and volumes are free to move";
        draft.report(Finding::new(Code::NodeOutOfService, message, fix));
        return report_confined_volumes(draft);
    }
    // Without the permission, there is nothing to wait for. The kubelet is back, and ends the old pods itself.
    if draft.world.leftovers.is_allowed != Some(false) {
        let Some(left) = leftovers(draft, since) else {
            return draft.report(still_held(&Leftovers::default()));
        };
        if !left.pods.is_empty() || left.attachments.iter().any(|attachment| !attachment.is_used) {
            return draft.report(still_held(left));
        }
    }
    let own = Taint::out_of_service(since);
    draft.remove_taints(|taint| *taint == own);
    draft.marks.out_of_service = None;
    draft.notice("BackInService", "The Node is back, so the out-of-service taint is removed".to_owned());
}

/// The time of Kubemoor's taint, if the Node has it once the plan is applied.
fn own_taint(draft: &Draft<'_>) -> Option<Timestamp> {
    draft.marks.out_of_service.filter(|&since| draft.taints().contains(&Taint::out_of_service(since)))
}

/// The taint and the mark that claims it go in one write.
fn add_taint(draft: &mut Draft<'_>, proof: &str) -> Timestamp {
    // Kubernetes keeps only whole seconds.
    let since = Timestamp::from_second(draft.now.as_second()).unwrap_or_default();
    draft.add_taint(Taint::out_of_service(since));
    draft.marks.out_of_service = Some(since);
    draft.notice("FailingOver", format!("The Node gets the out-of-service taint: {proof}"));
    since
}

fn is_enabled(draft: &mut Draft<'_>) -> bool {
    let Some(text) = draft.node.annotation(keys::FAILOVER) else {
        return draft.settings.failover == FailoverMode::Taint;
    };
    if text.parse() != Ok(FailoverMode::Off) {
        let message = format!("annotation {} is {text:?}, and is read as \"off\"", keys::FAILOVER);
        draft.report(Finding::new(Code::AnnotationInvalid, message, "set it to \"off\", or remove it"));
    }
    false
}

/// Whether the role may list pods and attachments, without which the taint is not set. `None` until that is known.
fn is_allowed(draft: &mut Draft<'_>, retries_denial: bool) -> Option<bool> {
    let (reads, period) = (&draft.world.leftovers, draft.settings.period);
    let pause = match reads.is_allowed {
        None => period / POLLS_PER_PERIOD,
        Some(false) if retries_denial => period,
        known => return known,
    };
    // Keep the Node's earlier Findings until the first answer, so that a restart does not change its condition.
    draft.plan.waiting |= reads.is_allowed.is_none() && reads.failed_at.is_none();
    request_at(draft, LeftoversRequest::Permission, reads.failed_at.map(|at| at + pause));
    reads.is_allowed
}

/// The latest read since the taint was set. Reads go on, and slow down as the taint gets older.
fn leftovers<'a>(draft: &mut Draft<'a>, since: Timestamp) -> Option<&'a Leftovers> {
    let (reads, period) = (&draft.world.leftovers, draft.settings.period);
    let latest = reads.of(&draft.node.name).filter(|(began, _)| *began >= since);
    let age = draft.now.duration_since(since).unsigned_abs();
    let pause = (age / POLLS_PER_PERIOD).clamp(period / POLLS_PER_PERIOD, period);
    let last_try = latest.map(|(began, _)| *began).max(reads.failed_at);
    request_at(draft, LeftoversRequest::OfThisNode, last_try.map(|at| at + pause));
    latest.map(|(_, leftovers)| leftovers)
}

fn request_at(draft: &mut Draft<'_>, request: LeftoversRequest, due: Option<Timestamp>) {
    match due {
        Some(due) if due > draft.now => draft.plan.wake_by(due),
        _ => draft.plan.leftovers = Some(request),
    }
}

fn seek_proof(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    let (node, profile) = (draft.node, &found.account.profile);
    let gap = READ_GAP.min(draft.settings.deletion_grace);
    let due = match draft.world.reads.streak(&node.name, &profile.id, Question::IsOff) {
        None => draft.now,
        Some(&Streak { verdict: Verdict::Off(ref evidence), reads, first_at, last_at }) => {
            if reads >= 2 && first_at + gap <= last_at && draft.now <= last_at + PROOF_LIFE {
                add_taint(draft, &format!("two reads say that {found} is off ({evidence})"));
                // Keep the reads, in case the write fails.
                draft.plan.seeks_proof = true;
                return;
            }
            first_at + gap
        }
        Some(Streak { verdict, last_at, .. }) => {
            match verdict {
                Verdict::Failed(error) => draft.report(withheld(node, found, &error.detail)),
                Verdict::NotOff(state) => draft.report(withheld(node, found, state)),
                _ => {}
            }
            *last_at + draft.settings.period
        }
    };
    draft.plan.seeks_proof = true;
    if due > draft.now {
        return draft.plan.wake_by(due);
    }
    let uuid = node.system_uuid.filter(|_| profile.uuid_is_certain);
    draft.plan.reads.push(ReadRequest {
        account: profile.id.clone(),
        node_uid: node.uid.clone(),
        question: Question::IsOff,
        subject: ReadTarget { node: node.name.clone(), id: found.instance.id.clone(), uuid },
        witness: None,
    });
}

fn report_confined_volumes(draft: &mut Draft<'_>) {
    let (world, node) = (draft.world, draft.node);
    let Volumes::Known(volumes) = &world.cluster.volumes else { return };
    let admits = |volume: &Volume, node: &Node| volume.admits(&node.name, |key| node.label(key));
    let can_serve = |other: &&Node| other.is_ready() && !other.has_taint(keys::OUT_OF_SERVICE_TAINT);
    let is_held = |volume: &&Volume| match &volume.unique_name {
        Some(name) => node.volumes.contains(name),
        None => admits(volume, node),
    };
    let confined: Vec<_> = (volumes.values().filter(is_held))
        .filter(|volume| !world.cluster.nodes().filter(can_serve).any(|other| admits(volume, other)))
        .map(|volume| {
            let needs = volume.terms.iter().flat_map(|term| term.labels.iter().chain(&term.name));
            format!("volume {} of claim {} needs {}", volume.name, volume.claim, abridged(needs))
        })
        .collect();
    draft.plan.depends_on_others = true;
    if !confined.is_empty() {
        let finding = Finding::new(
            Code::FailoverBlocked,
            "some of the Node's pods cannot move, as no Node in service can use their volumes",
            "start this Node, or another one that has those labels",
        );
        draft.report(finding.with("cause", abridged(confined)));
    }
}

fn withheld(node: &Node, found: &InstanceMatch<'_>, state: &str) -> Finding {
    let lead = "bring the Node back, or switch its machine off; if the cloud cannot confirm that, make sure of it and run: ";
    Finding::new(
        Code::FailoverWithheld,
        format!("the Node's pods and volumes stay, as nothing proves that {found} is off"),
        Fix::command(lead, node.out_of_service_command()).then("; take that taint off when the Node is back"),
    )
    .with("cause", state)
}

fn forbidden(found: &InstanceMatch<'_>) -> Finding {
    Finding::new(
        Code::FailoverForbidden,
        format!("{found} is switched off, but the controller's role does not allow a failover"),
        "let the controller list pods and volumeattachments, or run it with --failover=off",
    )
}

fn still_held(left: &Leftovers) -> Finding {
    let mut finding = Finding::new(
        Code::NodeOutOfService,
        "the Node is back, and keeps its out-of-service taint until its old pods and attachments are gone",
        "none is needed unless it lasts; then repair what keeps them, or remove the taint",
    );
    if !left.pods.is_empty() {
        finding = finding.with("Terminating", abridged(&left.pods));
    }
    let unused = left.attachments.iter().filter(|attachment| !attachment.is_used);
    let attached: Vec<_> = unused
        .map(|attachment| match &attachment.detach_error {
            Some(error) => format!("{} ({error})", attachment.volume),
            None => attachment.volume.clone(),
        })
        .collect();
    if attached.is_empty() { finding } else { finding.with("still attached", abridged(attached)) }
}
