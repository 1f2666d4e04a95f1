//! Claims that ask for what the driver refuses.

use std::collections::HashMap;

use crate::snapshot::Claim;
use kubemoor_core::{Code, Finding};

use crate::input::DoctorInput;
use crate::volumes::Followed;
use crate::{Object, Report};

pub(super) fn check(input: &DoctorInput, followed: &[Followed<'_>], report: &mut Report) {
    let volumes: HashMap<_, _> = followed
        .iter()
        .filter(|one| input.rules_of(&one.source.driver).is_some())
        .map(|one| (&one.volume.name, one.source))
        .collect();
    let ours = input.snapshot.classes.iter().filter(|class| input.rules_of(&class.provisioner).is_some());
    let classes: HashMap<_, _> = ours.map(|class| (&class.name, class)).collect();
    for claim in input.snapshot.claims.iter() {
        // For a bound claim, look at its volume, as the StorageClass may have been replaced since.
        let secret = match &claim.volume {
            Some(volume) => volumes.get(volume).map(|source| source.stage_secret.as_deref()),
            None => claim
                .class
                .as_ref()
                .and_then(|class| classes.get(class))
                .map(|class| class.stage_secret().map(|(_, name)| name)),
        };
        let Some(secret) = secret else { continue };
        for finding in
            [many_nodes(claim), secret.and_then(|secret| unencrypted(claim, secret))].into_iter().flatten()
        {
            report.add(Some(claim.into()), finding, None);
        }
    }
}

fn many_nodes(claim: &Claim) -> Option<Finding> {
    let mode = claim.access_modes.iter().find(|mode| mode.ends_with("Many"))?;
    Some(Finding::new(
        Code::AccessModeUnsupported,
        format!("{} asks for {mode}, but a disk is attached to one Node at a time", Object::from(claim)),
        "make the claim anew with ReadWriteOnce or ReadWriteOncePod, or use a network filesystem",
    ))
}

fn unencrypted(claim: &Claim, secret: &str) -> Option<Finding> {
    claim.is_block.then(|| {
        Finding::new(
            Code::BlockNotEncrypted,
            format!(
                "{} is a raw block volume, which its encryption secret cannot protect",
                Object::from(claim)
            ),
            "use volumeMode Filesystem, or a class with no node-stage secret and encrypt in the pod",
        )
        .with("Secret", secret)
        .with("effect", "Kubemoor's driver refuses to stage it; the Go driver leaves it unencrypted")
    })
}
