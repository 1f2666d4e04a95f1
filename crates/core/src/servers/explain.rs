//! The Findings and Events about a group's servers.

use super::draft::{Draft, Member};
use super::{Departure, Ledger, Obstacle, Phase, Report, progress};
use crate::cloud::{Power, Reason};
use crate::groups::NodeGroup;
use crate::nodes::Notice;
use crate::{Code, Finding, Fix, World, abridged, keys, shell_word};

/// How many servers of one group, and how many obstacles of one server, are spelt out.
const SHOWN: usize = 8;

pub(super) fn not_managed(group: &NodeGroup) -> Finding {
    let message = format!("NodeGroup {} has servers, but none is made or destroyed", group.name);
    Finding::new(
        Code::ServersNotManaged,
        message,
        "run the controller with --manage-servers, the chart's servers.enabled",
    )
}

fn held(group: &NodeGroup, cause: &str, fix: impl Into<Fix>) -> Finding {
    Finding::new(Code::ServersHeld, format!("NodeGroup {} is held, as {cause}", group.name), fix)
}

pub(super) fn copied(group: &NodeGroup) -> Finding {
    let command = format!("kubectl annotate nodegroup {} {}-", shell_word(&group.name), keys::GROUP_UID);
    let lead = "if it is to make servers of its own, check that its user data joins this cluster, and run: ";
    held(group, "it is a restored copy of another group", Fix::command(lead, command))
}

pub(super) fn unreadable(group: &NodeGroup, cause: &str) -> Finding {
    held(group, "its status.servers cannot be read", "run the release that wrote it, with that release's CRD")
        .with("cause", cause)
}

pub(super) fn no_account(world: &World, group: &NodeGroup, ledger: &Ledger) -> Finding {
    let finding = if ledger.list.is_empty() {
        held(
            group,
            "no single account fits it",
            "give servers the section of a configured cloud; if it has several accounts, set servers.account",
        )
    } else {
        let cause = format!("its servers are in account {}, which no longer fits it", ledger.account);
        held(group, &cause, "restore that account and the group's spec; to move servers, make a second group")
    };
    finding.with("accounts", abridged(world.accounts.iter().map(|account| &account.profile.id)))
}

pub(super) fn unheard(group: &NodeGroup, names: &[&str]) -> Finding {
    let fix = "mend the network, or stop the machines that hang. If this is a restored copy of a cluster, none is needed";
    held(group, "running servers do not report to this cluster", fix).with("silent", abridged(names))
}

pub(super) fn no_room(draft: &Draft<'_>, orphans: u32, limit: u32) -> Finding {
    match (limit, orphans) {
        (0, 0) => held(
            draft.group,
            "a new server would exceed servers.max and the surge",
            "raise servers.max or servers.maxSurge",
        ),
        (0, _) => held(
            draft.group,
            &format!("{orphans} servers on no record count against servers.max"),
            "delete them, or raise servers.max",
        ),
        _ => held(
            draft.group,
            "no old server goes until new ones are Ready",
            "see why the group's Nodes are not Ready",
        ),
    }
}

pub(super) fn no_vmid(group: &NodeGroup) -> Finding {
    held(group, "no VMID of its range is free", "widen servers.proxmox.vmids")
}

pub(super) fn why_not_joined(draft: &Draft<'_>, member: &Member<'_>) -> (Departure, Box<Reason>) {
    if let (Phase::Requested, Some(Report::Doubt(reason))) = (member.record.phase, member.report()) {
        return (Departure::NotCreated, reason.clone());
    }
    let within = format!("within {} s", draft.servers.join_timeout_seconds);
    let reason = match (member.node, member.instance.map(|instance| instance.power)) {
        (Some(node), _) if node.is_uninitialized() => {
            let cause = node.condition.as_ref().map_or("it has no Finding", |condition| &condition.message);
            Reason::because(format!("its Node was not initialised {within}: {cause}"), "mend what that says")
        }
        (Some(node), _) => {
            let cause = node.unready_message.as_deref().unwrap_or("its kubelet does not report");
            Reason::because(
                format!("its Node was not Ready {within}: {cause}"),
                "check the kubelet and the network plugin",
            )
        }
        (None, Some(Power::Running)) => Reason::because(
            format!("it ran, but no kubelet registered {within}"),
            "read the next server's console, and check the image, the user data, its token and the way to the API server",
        ),
        (None, Some(Power::Stopped)) => {
            Reason::because("it was stopped, and had no Node", "check that the image boots")
        }
        (None, _) => Reason::because(
            format!("the cloud did not show it running {within}"),
            "look at the next server in the cloud",
        ),
    };
    (Departure::NotJoined, reason)
}

pub(super) fn long_overdue(draft: &Draft<'_>, member: &Member<'_>) -> Finding {
    let message = format!(
        "server {} of NodeGroup {} has no Ready Node, and is kept",
        member.record.name, draft.group.name
    );
    Finding::new(
        Code::ServerNotJoined,
        message,
        "restart its kubelet; if it never joined, delete it in the cloud",
    )
    .with("cause", "it was overdue before this controller saw it, so its record may come from a backup")
}

pub(super) fn troubles(draft: &mut Draft<'_>) {
    let group = &draft.group.name;
    let mut findings = Vec::new();
    if let Some((generation, _, Err(reason))) = &draft.memory.described
        && *generation == draft.group.generation
    {
        let message = format!("NodeGroup {group} cannot make servers");
        findings.push(
            Finding::new(Code::ServerCreationFailed, message, &reason.fix).with("cause", &reason.cause),
        );
    }
    findings.extend(draft.ledger.failure.iter().map(|failure| {
        let (code, predicate) = match failure.departure {
            Departure::NotJoined => (Code::ServerNotJoined, "never joined"),
            Departure::Gone => (Code::ServerGone, "is gone"),
            _ => (Code::ServerCreationFailed, "could not be made"),
        };
        Finding::new(
            code,
            format!("server {} of NodeGroup {group} {predicate}", failure.server),
            &*failure.fix,
        )
        .with("cause", &failure.cause)
        .with(
            "back-off",
            format!("failure {}; one server is tried from {:.0}", failure.count, failure.retry_at),
        )
    }));
    findings.extend(draft.members.iter().filter_map(|member| trouble_of(draft, member)).take(SHOWN));
    draft.plan.findings.extend(findings);
}

fn trouble_of(draft: &Draft<'_>, member: &Member<'_>) -> Option<Finding> {
    let subject = format!("server {} of NodeGroup {}", member.record.name, draft.group.name);
    let report = member.attempt.report.as_ref().map(|(_, report)| report);
    let blocked =
        |fix: Fix| Finding::new(Code::DrainBlocked, format!("{subject} cannot be drained, and is kept"), fix);
    match (member.record.phase, report) {
        (Phase::Requested, Some(Report::Doubt(reason))) => {
            let message = format!("the request for {subject} has had no clear answer");
            Some(Finding::new(Code::ServerCreationFailed, message, &reason.fix).with("cause", &reason.cause))
        }
        (Phase::Destroying, Some(Report::Doubt(reason) | Report::Refused(reason))) => {
            let message = format!("{subject} cannot be destroyed");
            Some(Finding::new(Code::ServerNotDestroyed, message, &reason.fix).with("cause", &reason.cause))
        }
        (Phase::Requested | Phase::Destroying, _) => None,
        _ if member.stays() => None,
        _ => match (progress::local_volumes(draft, member), report) {
            (Err(cause), _) => Some(
                blocked("let the controller list and watch persistentvolumes".into()).with("cause", cause),
            ),
            (Ok(claims), _) if !claims.is_empty() => {
                let fix = "move the data, and delete the claim and its PersistentVolume";
                Some(blocked(fix.into()).with("local volumes that would be lost", abridged(claims)))
            }
            (_, Some(Report::Doubt(reason))) => {
                Some(blocked(reason.fix.clone()).with("cause", &reason.cause))
            }
            (_, Some(Report::Left(left))) => {
                let is_silent = member.node.is_some_and(|node| !node.is_live());
                let stuck: Vec<_> =
                    left.iter().filter_map(|obstacle| evidence(obstacle, is_silent)).take(SHOWN).collect();
                let finding = blocked(stuck.first()?.2.into());
                Some(
                    stuck
                        .into_iter()
                        .fold(finding, |finding, (subject, cause, _)| finding.with(subject, cause)),
                )
            }
            _ => None,
        },
    }
}

/// The subject, the cause and the remedy, unless the obstacle goes by itself.
fn evidence(obstacle: &Obstacle, is_silent: bool) -> Option<(String, &str, &'static str)> {
    Some(match obstacle {
        Obstacle::EvictionRefused(pod, answer) => (
            format!("pod {pod}"),
            answer,
            "add replicas, or loosen the disruption budget; Kubemoor keeps trying",
        ),
        Obstacle::Unmanaged(pod) => {
            (format!("pod {pod}"), "no controller would make it again", "delete the pod yourself")
        }
        Obstacle::Terminating(pod) if is_silent => (
            format!("pod {pod}"),
            "its kubelet does not report",
            "stop the server, so that a failover frees its pods",
        ),
        Obstacle::Attached(volume, Some(error)) => {
            (format!("volume {volume}"), error, "mend what keeps the CSI driver from detaching it")
        }
        Obstacle::Terminating(_) | Obstacle::Attached(_, None) => return None,
    })
}

/// The Events for a change of the ledger.
pub fn notices(stored: Option<&Ledger>, next: &Ledger) -> Vec<Notice> {
    let (made, leaving) = stored.unwrap_or(&Ledger::default()).changes_to(next);
    let made = (!made.is_empty())
        .then(|| Notice { reason: "CreatingServers", message: format!("Creating {}", abridged(made)) });
    let leaving = leaving.into_iter().map(|(departure, names)| Notice {
        reason: "RemovingServers",
        message: format!("Removing {}, as {}", abridged(names), departure.cause()),
    });
    made.into_iter().chain(leaving).collect()
}
