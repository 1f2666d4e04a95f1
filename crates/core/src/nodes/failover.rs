//! The out-of-service taint, on which Kubernetes deletes a Node's pods and detaches their volumes without asking its
//! kubelet. That corrupts data if the guest still runs, so it takes two direct reads that say off or gone.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::Draft;
use super::matching::InstanceMatch;
use super::plan::LeftoversRequest;
use super::power_off;
use crate::cloud::{Instance, Power, Question, ReadRequest, ReadTarget, Streak, Verdict};
use crate::cluster::{Leftovers, Node, Readiness, Taint, Volume, Volumes};
use crate::finding::abridged;
use crate::{Code, FailoverMode, Finding, Fix, keys};

/// The time between the two reads, which is to outlast a reboot. A shorter deletion grace shortens it too.
const READ_GAP: Duration = Duration::from_secs(10);
/// The taint follows the last read within this time, or the read is repeated.
pub(super) const PROOF_LIFE: Duration = Duration::from_secs(5);
/// How long the Node of an instance that is gone is kept for its volumes. After six minutes, Kubernetes detaches them anyway.
pub(super) const LONGEST_HOLD: Duration = Duration::from_secs(6 * 60);
/// The shortest time between two reads of pods and attachments, as a fraction of the period.
const POLLS_PER_PERIOD: u32 = 10;

/// For a Node that is not Ready, and whose instance is listed. `power_off` says how far that has come, if it applies.
pub(super) fn taint_if_off(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, power_off: Option<String>) {
    let node = draft.node;
    let is_listed = found.account.failure.is_none();
    let seems_off = (is_listed && found.instance.power == Power::Stopped) || power_off::is_stopping(draft);
    let is_down = seems_off || node.readiness == Readiness::Silent;
    if !is_down || node.has_taint(keys::OUT_OF_SERVICE_TAINT) || !is_enabled(draft) {
        return;
    }
    let is_needed = seems_off || mode(draft) == FailoverMode::PowerOff;
    let state = match is_allowed(draft, is_needed) {
        Some(true) if seems_off => seek_proof(draft, found),
        Some(true) => Some(match found.instance.power {
            _ if !is_listed => "the cloud cannot be listed",
            Power::Running => "it runs, or is paused",
            Power::Unknown => "the cloud has lost track of it, as when its host is down",
            Power::Stopped | Power::Indefinite => "the cloud calls it neither running nor off",
        }),
        Some(false) if is_needed => return draft.report(forbidden(found)),
        Some(false) | None => None,
    };
    if let Some(state) = state {
        draft.report(
            power_off.into_iter().fold(withheld(node, found, state), |one, note| one.with("power-off", note)),
        );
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
pub(super) fn tend_taint(draft: &mut Draft<'_>, instance: Option<&Instance>) {
    let node = draft.node;
    let Some(since) = own_taint(draft) else {
        draft.marks.out_of_service = None;
        return;
    };
    // Do not insist on Ready: the network plugin may not tolerate the taint.
    let is_running = instance.is_some_and(|instance| instance.power == Power::Running);
    let is_back = node.is_ready() || (is_running && node.readiness == Readiness::NotReady);
    if !is_back {
        let fix = "start the machine, or delete the Node; Kubemoor removes the taint when the Node is back";
        let message = "the Node's machine was proved off or gone, so its pods and volumes are free to move";
        let outage = instance.and_then(|instance| instance.host_outage.as_ref());
        let fix = outage.and_then(|outage| outage.recovery.clone()).unwrap_or_else(|| fix.into());
        draft.report(Finding::new(Code::NodeOutOfService, message, fix));
        report_failed_detaches(draft, since);
        return report_confined_volumes(draft);
    }
    // Without the permission, there is nothing to wait for. The kubelet is back, and ends the old pods itself.
    if draft.world.leftovers.is_allowed != Some(false) {
        let Some(left) = leftovers(draft, since) else {
            return draft.report(still_held(&Leftovers::default()));
        };
        if !left.are_cleared() {
            return draft.report(still_held(left));
        }
    }
    let own = Taint::out_of_service(since);
    draft.remove_taints(|taint| *taint == own);
    draft.marks.out_of_service = None;
    draft.notice("BackInService", "The Node is back, so the out-of-service taint is removed".to_owned());
}

/// The time of Kubemoor's taint, if the Node has it once the plan is applied.
pub(super) fn own_taint(draft: &Draft<'_>) -> Option<Timestamp> {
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

pub(super) fn mode(draft: &Draft<'_>) -> FailoverMode {
    draft.node.annotation(keys::FAILOVER).map_or(draft.settings.failover, |_| FailoverMode::Off)
}

fn is_enabled(draft: &mut Draft<'_>) -> bool {
    if let Some(text) =
        draft.node.annotation(keys::FAILOVER).filter(|text| text.parse() != Ok(FailoverMode::Off))
    {
        let message = format!("annotation {} is {text:?}, and is read as \"off\"", keys::FAILOVER);
        draft.report(Finding::new(Code::AnnotationInvalid, message, "set it to \"off\", or remove it"));
    }
    mode(draft) != FailoverMode::Off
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
pub(super) fn leftovers<'a>(draft: &mut Draft<'a>, since: Timestamp) -> Option<&'a Leftovers> {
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

/// Adds the taint once the proof is complete. Returns what the last read said, if that was not "off".
fn seek_proof<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'_>) -> Option<&'a str> {
    let gap = read_gap(draft);
    let (due, state) = match power_reads(draft, found) {
        None => (draft.now, None),
        Some(&Streak { verdict: Verdict::Off(ref evidence), reads, first_at, last_at }) => {
            if reads >= 2 && first_at + gap <= last_at && draft.now <= last_at + PROOF_LIFE {
                add_taint(draft, &format!("two reads say that {found} is off ({evidence})"));
                // Keep the reads, in case the write fails.
                draft.plan.seeks_proof = true;
                return None;
            }
            (first_at + gap, None)
        }
        Some(Streak { verdict, last_at, .. }) => {
            (*last_at + draft.settings.period, Some(verdict.doubt().unwrap_or("it runs")))
        }
    };
    read_power_at(draft, found, due);
    state
}

pub(super) fn read_gap(draft: &Draft<'_>) -> Duration {
    READ_GAP.min(draft.settings.deletion_grace)
}

pub(super) fn power_reads<'a>(draft: &Draft<'a>, found: &InstanceMatch<'_>) -> Option<&'a Streak> {
    draft.world.reads.streak(&draft.node.name, &found.account.profile.id, Question::IsOff)
}

pub(super) fn read_power_at(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, due: Timestamp) {
    let (node, profile) = (draft.node, &found.account.profile);
    draft.plan.seeks_proof = true;
    if due > draft.now {
        return draft.plan.wake_by(due);
    }
    let uuid = node.system_uuid.filter(|_| profile.uuid_is_certain);
    draft.plan.reads = vec![ReadRequest {
        account: profile.id.clone(),
        node_uid: node.uid.clone(),
        question: Question::IsOff,
        subject: ReadTarget { node: node.name.clone(), id: found.instance.id.clone(), uuid },
        witness: None,
    }];
}

/// Follows the Node's attachments until they are gone, and names those that the driver cannot detach.
fn report_failed_detaches(draft: &mut Draft<'_>, since: Timestamp) {
    let latest = draft.world.leftovers.of(&draft.node.name).filter(|(began, _)| *began >= since);
    if draft.node.volumes.is_empty() || latest.is_some_and(|(_, left)| left.attachments.is_empty()) {
        return;
    }
    let attachments = leftovers(draft, since).into_iter().flat_map(|left| &left.attachments);
    let failed: Vec<_> = attachments
        .filter_map(|attachment| {
            Some(format!("{} ({})", attachment.volume, attachment.detach_error.as_ref()?))
        })
        .collect();
    if !failed.is_empty() {
        let finding = Finding::new(
            Code::FailoverBlocked,
            "some of the Node's pods cannot move, as their volumes cannot be detached",
            "remove the cause that the CSI driver names; Kubernetes keeps trying",
        );
        draft.report(finding.with("cause", abridged(failed)));
    }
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
    let (instance, conventions) = (found.instance, &found.account.profile.conventions);
    let lead = "bring the Node back, or switch its machine off; if the cloud cannot confirm that, make sure of it and run: ";
    let by_hand =
        Fix::command(lead, node.out_of_service_command()).then("; take that taint off when the Node is back");
    let fix = match instance.host_outage.as_ref().and_then(|outage| outage.recovery.clone()) {
        Some(recovery) => recovery,
        None => conventions
            .hidden_outage_advice(instance)
            .into_iter()
            .fold(by_hand, |fix, more| fix.then("; ").then(more)),
    };
    let message = format!("the Node's pods and volumes stay, as nothing proves that {found} is off");
    Finding::new(Code::FailoverWithheld, message, fix).with("cause", state)
}

fn forbidden(found: &InstanceMatch<'_>) -> Finding {
    Finding::new(
        Code::FailoverForbidden,
        format!("the Node of {found} is down, but the controller's role does not allow a failover"),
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
