//! `--failover=power-off`: switches off the instance of a Node that stays silent, and on again once its pods have left.
//!
//! Each call to the cloud closely follows a write of its intent to the Node. That write shows that the Node is still as
//! it was planned, and lets the next process finish the work.

use std::time::Duration;

use jiff::Timestamp;

use super::draft::Draft;
use super::failover::{self, LONGEST_HOLD, PROOF_LIFE};
use super::matching::InstanceMatch;
use crate::cloud::{CloudChange, Power, PowerSwitch, Streak, SwitchAttempt, Verdict, WriteError};
use crate::cluster::{Node, NodeMarks, PowerCycle, PowerStage, Readiness};
use crate::{AddressKind, Code, FailoverMode, Finding, World, keys};

/// A restart has helped if the Node is Ready this long after it.
const PROBATION: Duration = Duration::from_secs(3600);
/// How many periods a switch has to take effect before it is given up or repeated.
const PERIODS_TO_TAKE_EFFECT: u32 = 4;
/// How often to look whether the Node watch has shown the intent.
const WATCH_POLL: Duration = Duration::from_millis(100);
/// In a large cluster, up to this many Nodes may be down together without counting as many.
const FEW: usize = 3;

/// Returns what to say of the power-off, if the Node is waiting for one.
pub(super) fn plan(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> Option<String> {
    if draft.node.is_ready() {
        draft.marks.restarted_at.take_if(|at| *at + PROBATION <= draft.now);
    }
    report_failure(draft, found);
    // One stage may lead straight to the next, so none of these is an `else`.
    if let Some(since) = since(draft, PowerStage::Stopping) {
        stop(draft, found, since);
    }
    if let Some(since) = since(draft, PowerStage::Starting) {
        start(draft, found, since);
    }
    if since(draft, PowerStage::LeftOff).is_some() {
        leave_off(draft, found);
    }
    let obstacle = match draft.marks.power_cycle {
        None if is_wanted(draft, found) => begin(draft, found),
        _ => None,
    };
    if let Some(PowerCycle { stage: PowerStage::Stopping | PowerStage::Starting, at }) =
        draft.marks.power_cycle
    {
        let pause =
            if draft.now < deadline(draft, at) { failover::read_gap(draft) } else { draft.settings.period };
        let due = failover::power_reads(draft, found).map_or(draft.now, |reads| reads.last_at + pause);
        failover::read_power_at(draft, found, due);
    }
    obstacle.or_else(|| is_stopping(draft).then(|| "it is under way".to_owned()))
}

pub(super) fn is_stopping(draft: &Draft<'_>) -> bool {
    since(draft, PowerStage::Stopping).is_some()
}

fn since(draft: &Draft<'_>, stage: PowerStage) -> Option<Timestamp> {
    draft.marks.power_cycle.filter(|cycle| cycle.stage == stage).map(|cycle| cycle.at)
}

/// It counts from the end of the call, which may itself take periods. Only the intent is known of another process's call.
fn deadline(draft: &Draft<'_>, intent: Timestamp) -> Timestamp {
    let ended = |attempt: &SwitchAttempt| attempt.outcome.as_ref().map_or(draft.now, |(at, _)| *at);
    attempt(draft, intent).map_or(intent, ended) + draft.settings.period * PERIODS_TO_TAKE_EFFECT
}

fn is_wanted(draft: &Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    failover::mode(draft) == FailoverMode::PowerOff
        && draft.node.readiness == Readiness::Silent
        && !draft.node.has_taint(keys::OUT_OF_SERVICE_TAINT)
        && draft.world.leftovers.is_allowed == Some(true)
        && found.account.failure.is_none()
        && found.instance.power == Power::Running
}

/// Stores the intent once two reads, `--power-off-after` apart, say that the instance runs. Until then, returns why
/// not. The reads are forgotten while a brake holds, so the whole wait follows the end of a storm.
fn begin(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> Option<String> {
    draft.plan.depends_on_others = true;
    if let Some(brake) = brake(draft, found) {
        return Some(format!("withheld, as {brake}"));
    }
    let (wait, period) = (draft.settings.power_off_after, draft.settings.period);
    let waiting = || format!("it follows once the Node has been silent for {wait:?}");
    let (due, obstacle) = match failover::power_reads(draft, found) {
        None => (draft.now, waiting()),
        Some(reads) if has_waited(draft, reads) && draft.now <= reads.last_at + PROOF_LIFE => {
            intend(draft, found, PowerStage::Stopping);
            return None;
        }
        Some(Streak { verdict: Verdict::Running, first_at, .. }) => (*first_at + wait, waiting()),
        Some(Streak { verdict, last_at, .. }) => {
            (*last_at + period, format!("withheld, as {}", verdict.doubt().unwrap_or("it seems off already")))
        }
    };
    failover::read_power_at(draft, found, due);
    Some(obstacle)
}

fn has_waited(draft: &Draft<'_>, reads: &Streak) -> bool {
    reads.verdict == Verdict::Running && reads.first_at + draft.settings.power_off_after <= reads.last_at
}

fn brake(draft: &Draft<'_>, found: &InstanceMatch<'_>) -> Option<String> {
    let (world, node) = (draft.world, draft.node);
    let is_named = |own: &String| {
        let host_names = node.addresses.iter().filter(|address| address.kind == AddressKind::Hostname);
        host_names
            .map(|address| &address.value)
            .chain([&node.name])
            .any(|name| name.eq_ignore_ascii_case(own))
    };
    if !found.account.profile.can_switch_power {
        Some(format!("{} has no safe way to cut the power", found.account.profile.title))
    } else if node.is_control_plane() {
        Some("the Node is part of the control plane".to_owned())
    } else if draft.settings.own_node.as_ref().is_some_and(is_named) {
        Some("Kubemoor itself runs on the Node".to_owned())
    } else if let Some((down, all)) = storm(world) {
        Some(format!(
            "{down} of {all} Nodes are not Ready, so the network or the control plane may be at fault"
        ))
    } else {
        let busy = world.cluster.nodes().find(|other| other.name != node.name && is_being_cycled(other))?;
        Some(format!("Node {} is being restarted, and only one is at a time", busy.name))
    }
}

/// How many Nodes are down, and out of how many, if that is many. Those that are joining or proved off do not count.
fn storm(world: &World) -> Option<(usize, usize)> {
    let counts = |node: &&Node| !node.is_uninitialized() && !node.has_taint(keys::OUT_OF_SERVICE_TAINT);
    let in_service = || world.cluster.nodes().filter(counts);
    let (down, all) = (in_service().filter(|node| !node.is_ready()).count(), in_service().count());
    (3 * down > all || (down > FEW && 10 * down > all)).then_some((down, all))
}

fn is_being_cycled(node: &Node) -> bool {
    let marks = node.annotation(keys::MANAGED).filter(|marks| marks.contains("\"powerCycle\""));
    NodeMarks::parse(marks).power_cycle.is_some_and(|cycle| cycle.stage != PowerStage::LeftOff)
}

fn stop(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, intent: Timestamp) {
    let (reads, attempt) = (failover::power_reads(draft, found), attempt(draft, intent));
    match attempt {
        Some(SwitchAttempt { outcome: None, .. }) => return,
        Some(SwitchAttempt {
            outcome: Some((_, Err(WriteError::Refused(_) | WriteError::Stale(_)))),
            ..
        }) => {
            return draft.marks.power_cycle = None;
        }
        None if draft.now <= intent + PROOF_LIFE
            && reads.is_some_and(|reads| has_waited(draft, reads))
            && is_wanted(draft, found)
            && brake(draft, found).is_none() =>
        {
            // A watch that has shown the intent has also shown every Node that went down before it.
            if draft.node.resource_version.parse().ok() > draft.world.watched_version {
                return draft.plan.wake_by(draft.now + WATCH_POLL);
            }
            return draft.plan.switch = Some(switch(draft, found, false, intent));
        }
        _ => {}
    }
    match reads {
        Some(Streak { verdict: Verdict::Running, last_at, .. }) if *last_at >= deadline(draft, intent) => {
            draft.marks.power_cycle = None
        }
        Some(Streak { verdict: Verdict::Off(_), .. }) => match stage_once_off(draft) {
            Some(PowerStage::LeftOff) => {
                draft.marks.power_cycle = Some(PowerCycle { stage: PowerStage::LeftOff, at: draft.now })
            }
            Some(stage) => intend(draft, found, stage),
            None => {}
        },
        _ => {}
    }
}

/// `None` while the Node's pods have yet to leave.
fn stage_once_off(draft: &mut Draft<'_>) -> Option<PowerStage> {
    if draft.node.is_declared_off() {
        return Some(PowerStage::LeftOff);
    }
    let Some(tainted) = failover::own_taint(draft) else {
        let is_taint_coming = failover::mode(draft) != FailoverMode::Off
            && draft.world.leftovers.is_allowed != Some(false)
            && !draft.node.is_ready();
        return (!is_taint_coming).then_some(PowerStage::Starting);
    };
    // Kubernetes gets a period to evict the pods. Until then, they look like pods that tolerate the taint.
    let evicted = tainted + draft.settings.period;
    if draft.now < evicted {
        draft.plan.wake_by(evicted);
        return None;
    }
    if draft.marks.restarted_at.is_some() {
        return Some(PowerStage::LeftOff);
    }
    let has_emptied = failover::leftovers(draft, evicted).is_some_and(|left| left.are_cleared());
    (has_emptied || tainted + LONGEST_HOLD <= draft.now).then_some(PowerStage::Starting)
}

fn start(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, intent: Timestamp) {
    let Some(reads) = failover::power_reads(draft, found) else { return };
    match (&reads.verdict, attempt(draft, intent)) {
        (Verdict::Running, _) => {
            (draft.marks.power_cycle, draft.marks.restarted_at) = (None, Some(draft.now))
        }
        (Verdict::Off(_), None) if draft.plan.intent.is_some() => {}
        (Verdict::Off(_), None) if draft.now <= intent + PROOF_LIFE => {
            draft.plan.switch = Some(switch(draft, found, true, intent))
        }
        (Verdict::Off(_), attempt) if attempt.is_none() || reads.last_at >= deadline(draft, intent) => {
            intend(draft, found, PowerStage::Starting)
        }
        _ => {}
    }
}

fn leave_off(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    if draft.node.is_live() {
        return draft.marks.power_cycle = None;
    }
    let cause = if draft.node.is_declared_off() {
        "someone else has given the Node the out-of-service taint"
    } else {
        "the Node fell silent again within an hour of its last restart"
    };
    let message = format!("Kubemoor has switched {found} off, and leaves it so");
    let fix = "find out why the Node fails, and then start the machine or delete the Node";
    draft.report(Finding::new(Code::InstanceLeftOff, message, fix).with("cause", cause));
}

fn attempt<'a>(draft: &Draft<'a>, intent: Timestamp) -> Option<&'a SwitchAttempt> {
    draft.world.switches.get(&draft.node.name).filter(|attempt| attempt.intent == intent)
}

fn intend(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, stage: PowerStage) {
    draft.marks.power_cycle = Some(PowerCycle { stage, at: draft.now });
    draft.plan.intent = Some(switch(draft, found, stage == PowerStage::Starting, draft.now).change);
}

fn switch(draft: &Draft<'_>, found: &InstanceMatch<'_>, is_on: bool, intent: Timestamp) -> PowerSwitch {
    let change = if is_on {
        CloudChange::update("power", format!("switch {found} on again"))
    } else {
        CloudChange::update("power", format!("switch {found} off, as its Node stays silent")).destructive()
    };
    PowerSwitch {
        account: found.account.profile.id.clone(),
        instance: found.instance.id.clone(),
        is_on,
        intent,
        change: change.for_node(&draft.node.name),
    }
}

fn report_failure(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    let attempt = draft.world.switches.get(&draft.node.name).filter(|_| !draft.node.is_ready());
    let Some(SwitchAttempt { is_on, outcome: Some((_, Err(error))), .. }) = attempt else { return };
    // A call whose answer was lost may have worked.
    if found.instance.power == if *is_on { Power::Running } else { Power::Stopped } {
        return;
    }
    let fix = match error {
        WriteError::Refused(why) => why.fix.clone(),
        WriteError::Failed(error) => error.finding("").fix,
        WriteError::Stale(_) => "wait; Kubemoor tries again".into(),
    };
    let message = format!("{found} could not be switched {}", if *is_on { "on again" } else { "off" });
    draft.report(Finding::new(Code::PowerSwitchFailed, message, fix).with("answer", error.cause()));
}
