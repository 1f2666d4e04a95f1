//! Claims that ask for what the driver refuses.

use std::collections::HashMap;

use crate::snapshot::Claim;
use kubemoor_core::{Code, Finding};

use crate::input::DoctorInput;
use crate::volumes::Followed;
use crate::{Object, Report};

pub(super) fn check(input: &DoctorInput, followed: &[Followed<'_>], report: &mut Report) {
    let volumes: HashMap<_, _> = followed.iter().map(|one| (&one.volume.name, one.source)).collect();
    let classes: HashMap<_, _> = input.snapshot.classes.iter().map(|class| (&class.name, class)).collect();
    for claim in input.snapshot.claims.iter() {
        // For a bound claim, look at its volume, as the StorageClass may have been replaced since.
        let source = match &claim.volume {
            Some(volume) => {
                volumes.get(volume).map(|source| (&source.driver, source.stage_secret.as_deref()))
            }
            None => (claim.class.as_ref().and_then(|class| classes.get(class)))
                .map(|class| (&class.provisioner, class.stage_secret().map(|(_, name)| name))),
        };
        let Some((rules, secret)) =
            source.and_then(|(driver, secret)| Some((input.rules_of(driver)?, secret)))
        else {
            continue;
        };
        let unencrypted =
            secret.filter(|_| rules.stage_secret_encrypts).and_then(|secret| unencrypted(claim, secret));
        for finding in many_nodes(claim, rules.multi_attach).into_iter().chain(unencrypted) {
            report.add(Some(claim.into()), finding, None);
        }
    }
}

fn many_nodes(claim: &Claim, multi_attach: bool) -> Option<Finding> {
    let mode = claim.access_modes.iter().find(|mode| mode.ends_with("Many"))?;
    let obstacle = match (multi_attach, claim.is_block) {
        (true, true) => return None,
        (true, false) => "only a raw block volume can be shared between Nodes",
        (false, _) => "a disk is attached to one Node at a time",
    };
    Some(Finding::new(
        Code::AccessModeUnsupported,
        format!("{} asks for {mode}, but {obstacle}", Object::from(claim)),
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
