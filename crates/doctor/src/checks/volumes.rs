//! Volumes that exist: their disks, and their attachments.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::snapshot::{Claim, VolumeAttachment};
use kubemoor_core::Fix;
use kubemoor_core::cloud::{DiskPresence, Holder, Plug, Reason, StrayDisk};
use kubemoor_core::{Code, Finding, Severity, abridged};

use super::driver_parts::DriverFaults;
use super::remedies::for_driver;
use crate::Report;
use crate::input::DoctorInput;
use crate::object::counted;
use crate::volumes::{Followed, Seat};

/// The volumes whose disks were not looked for, by the reason.
type Unchecked = BTreeMap<String, Vec<String>>;

/// `obstacles` has, by Node name, the index of the report entry that says why that Node cannot attach disks.
pub(super) fn check(
    input: &DoctorInput,
    followed: &[Followed<'_>],
    faults: &DriverFaults,
    obstacles: &HashMap<&str, usize>,
    report: &mut Report,
) {
    if followed.is_empty() {
        return;
    }
    let (seats, mut unchecked) = (input.seats(), Unchecked::default());
    let is_shared =
        |claim: &&Claim| claim.is_block && claim.access_modes.iter().any(|mode| mode.ends_with("Many"));
    let shared: HashSet<_> =
        input.snapshot.claims.iter().filter(is_shared).filter_map(|claim| claim.volume.as_deref()).collect();
    for one in followed {
        let object = one.object();
        let of_disk = one.address.as_ref().err().cloned().or_else(|| presence(input, one, &mut unchecked));
        let of_disk = of_disk.map(|finding| report.add(Some(object.clone()), finding, None));
        let twice = held_twice(one)
            .filter(|_| !shared.contains(&*one.volume.name))
            .map(|finding| report.add(Some(object.clone()), finding, None));
        let mut stuck = None;
        for holder in one.holders() {
            let node = one.attachments.iter().map(|attachment| &*attachment.node).find(|node| {
                seats
                    .get(node)
                    .and_then(|seat| one.held_at(*seat))
                    .is_some_and(|own| own.instance == holder.instance)
            });
            let cause = node.and_then(|node| obstacles.get(node).copied());
            stuck = pending(one, holder)
                .map(|finding| report.add(Some(object.clone()), finding, cause))
                .or(stuck);
        }
        for attachment in &one.attachments {
            let fault = faults.get(&*one.source.driver).copied();
            let cause = of_disk.or(stuck).or(twice).or(fault).or(obstacles.get(&*attachment.node).copied());
            if let Some(finding) = failure(input, one, attachment) {
                report.add(Some(object.clone()), finding, cause);
            } else if let Some(finding) =
                dropped(input, one, attachment, seats.get(&*attachment.node).copied())
            {
                report.add(Some(object.clone()), finding, of_disk);
            }
        }
    }
    note_coverage(input, followed, unchecked, report);
}

fn note_coverage(input: &DoctorInput, followed: &[Followed<'_>], unchecked: Unchecked, report: &mut Report) {
    let volumes = counted(followed.len(), "PersistentVolume");
    match input.snapshot.attachments.unread() {
        Some(why) => report.skip("VolumeAttachments", why.explain("volumeattachments")),
        None => report.checked.push(format!("the attachments of {volumes}")),
    }
    let is_found = |one: &&Followed<'_>| {
        one.disk.is_some_and(|(_, disk)| matches!(disk.presence, DiskPresence::Present { .. }))
    };
    match followed.iter().filter(is_found).count() {
        0 => {}
        found => report.checked.push(format!("the disks of {}", counted(found, "PersistentVolume"))),
    }
    for (why, names) in unchecked {
        report.skip(&format!("whether the disks of {} exist", abridged(names)), why);
    }
    let mut unread = BTreeMap::<_, Vec<_>>::new();
    for (instance, why) in input.disks.values().flat_map(|survey| &survey.unread) {
        unread.entry(why).or_default().push(instance);
    }
    for (why, instances) in unread {
        report.fail(&format!("the disks in {}", abridged(instances)), why);
    }
}

fn presence(input: &DoctorInput, one: &Followed<'_>, unchecked: &mut Unchecked) -> Option<Finding> {
    let object = one.object();
    let mut skip = |why: String| unchecked.entry(why).or_default().push(object.key());
    let Some((account, disk)) = one.disk else {
        if input.surveyed_drivers.values().any(|driver| *driver == one.source.driver) {
            skip("the configuration lacks their region or cloud".to_owned());
        }
        return None;
    };
    let unlisted = |why: &Reason| {
        Finding::new(Code::DiskUnlisted, format!("the disk of {object} cannot be listed"), &why.fix)
            .with("cause", &why.cause)
    };
    let finding = match &disk.presence {
        DiskPresence::Present { .. } => return None,
        // When a volume is deleted, its disk is removed before the PersistentVolume.
        DiskPresence::Gone(_) if one.volume.claim.is_none() && one.volume.is_leaving => return None,
        DiskPresence::Gone(proof) => {
            let fix = match input.strays(account).find(|stray| stray.name == one.disk_name()) {
                Some(StrayDisk { place, handle, .. }) => format!(
                    "a disk of that name is {place}: move it back, or make the PersistentVolume anew with the handle {handle}"
                ),
                None => "restore the disk under that name, or delete the claim and its PersistentVolume"
                    .to_owned(),
            };
            Finding::new(Code::DiskMissing, format!("the disk of {object} does not exist"), fix)
                .with("proof", proof)
        }
        DiskPresence::Hidden { why, may_allocate } if *may_allocate || input.has_driver_credentials => {
            unlisted(why)
        }
        // A cloud controller's credentials do not need to see disks, so this alone is not a fault.
        DiskPresence::Hidden { why, .. } => {
            skip(why.cause.clone());
            return None;
        }
        DiskPresence::Unreachable(why) => unlisted(why),
    };
    Some(finding.with("disk", one.disk_name()))
}

fn held_twice(one: &Followed<'_>) -> Option<Finding> {
    let holders @ [_, _, ..] = one.holders() else { return None };
    let finding = Finding::new(
        Code::DiskAttachedTwice,
        format!("the disk of {} is in {} instances", one.object(), holders.len()),
        "stop what writes to it, take it out of each that should not have it, and check its filesystem",
    );
    let finding = holders.iter().fold(finding, |finding, holder| {
        finding.with_command(
            &holder.title,
            &format!("{}; to take it out, run: ", describe(holder)),
            &holder.removal,
        )
    });
    let writers = holders.iter().filter(|holder| holder.is_running && holder.state != Plug::Arriving);
    Some(if writers.count() > 1 { finding } else { finding.at(Severity::Warning) })
}

pub(crate) fn describe(holder: &Holder) -> String {
    let state = match holder.state {
        _ if !holder.is_running => ", stopped",
        Plug::In => "",
        Plug::Changing => ", with options that wait for a restart",
        Plug::Arriving => ", pending: the guest does not have it",
        Plug::Leaving => ", pending removal: the guest still has it",
    };
    format!("{}{state}", holder.slot)
}

fn pending(one: &Followed<'_>, holder: &Holder) -> Option<Finding> {
    let (change, fix) = match holder.state {
        Plug::In | Plug::Changing => return None,
        Plug::Arriving => {
            ("hot-plug", "mend hot-plug, or stop and start the instance; to withdraw the change")
        }
        Plug::Leaving => ("hot-unplug", "unmount it in the guest, or stop the instance; to ask again"),
    };
    let message = format!("the {change} of the disk of {} is pending in {}", one.object(), holder.title);
    let finding = Finding::new(
        Code::DiskChangePending,
        message,
        Fix::command(format!("{fix}, run: "), &holder.removal),
    );
    Some(finding.with(one.disk_name(), describe(holder)))
}

fn failure(input: &DoctorInput, one: &Followed<'_>, attachment: &VolumeAttachment) -> Option<Finding> {
    let (code, verb, error, since) = match attachment.deleted {
        Some(since) => (Code::DetachFailed, "detached from", &attachment.detach_error, since),
        None if attachment.is_attached => return None,
        None => (Code::AttachFailed, "attached to", &attachment.attach_error, attachment.created),
    };
    let message = format!("the volume of {} cannot be {verb} Node {}", one.object(), attachment.node);
    let finding = match error {
        Some(error) => Finding::new(code, message, for_driver(error)).with("the driver", error),
        None if input.is_new(since) => return None,
        None => Finding::new(
            code,
            message,
            format!("start the controller of {}, or restart it if it runs", one.source.driver),
        )
        .with("the driver", "it has not answered"),
    };
    Some(finding.with("VolumeAttachment", &attachment.name))
}

fn dropped(
    input: &DoctorInput,
    one: &Followed<'_>,
    attachment: &VolumeAttachment,
    seat: Option<Seat<'_>>,
) -> Option<Finding> {
    let seat = seat.filter(|seat| seat.was_read() && one.disk.is_some())?;
    let cause = if input.finds_nodes_by_name(&one.source.driver) {
        "the instance was restored from a backup, which leaves such disks out"
    } else {
        "someone detached the volume in the cloud"
    };
    (attachment.is_attached && attachment.deleted.is_none() && one.held_at(seat).is_none()).then(|| {
        Finding::new(
            Code::DiskDropped,
            format!("the volume of {} counts as attached to Node {}, which lacks the disk", one.object(), attachment.node),
            "Kubemoor's driver attaches it again, and its pods then need a restart; otherwise, move them to another Node",
        )
        .with("disk", one.disk_name())
        .with("VolumeAttachment", &attachment.name)
        .with("usual cause", cause)
    })
}
