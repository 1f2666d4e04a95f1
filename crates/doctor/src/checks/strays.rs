//! Disks that a driver made, and that no PersistentVolume names.

use std::collections::HashSet;

use kubemoor_core::cloud::{AccountId, DiskPresence, StrayDisk};
use kubemoor_core::{Code, Finding, Fix, Severity, abridged};

use crate::Report;
use crate::input::DoctorInput;
use crate::object::gibibytes;
use crate::volumes::Followed;

const WHAT: &str = "disks with no PersistentVolume";

pub(super) fn check(input: &DoctorInput, followed: &[Followed<'_>], report: &mut Report) {
    if input.disks.is_empty() {
        return;
    }
    if !input.knows_every_volume() {
        return report
            .skip(WHAT, "a dump, or a list with an unreadable object, may lack some PersistentVolumes");
    }
    let seats: HashSet<_> = input.seats().into_values().map(|seat| (seat.account, seat.instance)).collect();
    for (account, survey) in &input.disks {
        let Some(rules) = input.surveyed_drivers.get(account).and_then(|driver| input.rules_of(driver))
        else {
            continue;
        };
        match &survey.strays_unlisted {
            Some(why) => report.skip(WHAT, why),
            None => report.checked.push(WHAT.to_owned()),
        }
        // Disks do not say which cluster made them. One that is in use outside this cluster shows that there is another.
        let is_anothers = |disk: &&StrayDisk| {
            disk.holders.iter().any(|holder| !seats.contains(&(account, &*holder.instance)))
        };
        let is_shared = survey.strays.iter().any(|disk| is_anothers(&disk));
        // A disk that has the name of a volume's missing one may be that volume's data, so no one is told to delete it.
        let missing = followed.iter().filter(|one| {
            one.disk.is_some_and(|(_, disk)| !matches!(disk.presence, DiskPresence::Present { .. }))
        });
        let missing: HashSet<_> = missing.map(Followed::disk_name).collect();
        for disk in input.strays(account).filter(|disk| !is_anothers(disk) && !missing.contains(&*disk.name))
        {
            let finding = leaked(disk, rules.removal_lead);
            report.add(
                None,
                if is_shared {
                    finding.with("note", rules.shared_account_note).at(Severity::Info)
                } else {
                    finding
                },
                None,
            );
        }
    }
}

fn leaked(disk: &StrayDisk, removal_lead: &str) -> Finding {
    let keep = format!("to use its data, create a PersistentVolume with the handle {}; ", disk.handle);
    let fix = Fix::command(keep + "if no cluster needs it, " + removal_lead, &disk.removal);
    let message =
        format!("disk {}, of {} {}, has no PersistentVolume", disk.name, gibibytes(disk.bytes), disk.place);
    let finding = Finding::new(Code::DiskLeaked, message, fix);
    match &disk.holders[..] {
        [] => finding,
        holders => finding.with("attached to", abridged(holders.iter().map(|holder| &holder.title))),
    }
}

impl DoctorInput {
    pub(crate) fn knows_every_volume(&self) -> bool {
        let snapshot = &self.snapshot;
        snapshot.has_every("PersistentVolume", &snapshot.volumes) && snapshot.claims.is_known()
    }

    /// A disk is made before its PersistentVolume, and is named after the claim. Such a disk is no stray.
    pub(crate) fn strays(&self, account: &AccountId) -> impl Iterator<Item = &StrayDisk> + use<'_> {
        let volumes: HashSet<_> = self.snapshot.volumes.iter().map(|volume| &volume.name).collect();
        let waiting = self
            .snapshot
            .claims
            .iter()
            .filter(|claim| claim.volume.as_ref().is_none_or(|name| !volumes.contains(name)));
        let being_made: HashSet<_> = waiting.map(|claim| format!("pvc-{}", claim.uid)).collect();
        let listed = self.disks.get(account).into_iter().flat_map(|survey| &survey.strays);
        listed.filter(move |disk| !being_made.contains(&disk.volume))
    }
}
