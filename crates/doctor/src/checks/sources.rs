//! The Secrets and ConfigMaps that controllers, drivers and classes refer to.

use std::collections::BTreeSet;

use kubemoor_core::{Code, Finding, abridged};

use crate::input::DoctorInput;
use crate::snapshot::{Reference, Source, Store};
use crate::{Installation, Report};

pub(super) fn check(input: &DoctorInput, installed: &[Installation<'_>], report: &mut Report) {
    let mut unread = BTreeSet::new();
    for installation in installed.iter().filter(|one| !one.is_switched_off()) {
        let (object, mut missing) = (&installation.object, BTreeSet::new());
        for reference in &installation.program.references {
            let title = reference.source.title(&object.namespace);
            let finding = match (input.snapshot.source(&object.namespace, &reference.source), &reference.key)
            {
                (None, _) => {
                    unread.insert(title);
                    continue;
                }
                (Some(None), _) if missing.insert(title.clone()) => {
                    let fix = remedy(&object.namespace, &Reference { key: None, ..reference.clone() });
                    Finding::new(
                        Code::SecretMissing,
                        format!("{object} needs {title}, which does not exist"),
                        fix,
                    )
                }
                (Some(Some(content)), Some(key)) if !content.keys.contains(key) => {
                    let message = format!("{object} needs the key {key} of {title}, which lacks it");
                    Finding::new(Code::SecretMissing, message, remedy(&object.namespace, reference))
                        .with("its keys", abridged(&content.keys))
                }
                _ => continue,
            };
            let finding = match installation.running() {
                0 => finding,
                _ => finding.with("effect", "its pods run until they next start"),
            };
            report.add(Some(object.clone()), finding, None);
        }
    }
    if !unread.is_empty() {
        let why = if input.snapshot.is_live { "you may not get" } else { "the dump does not have" };
        report.skip("Secrets and ConfigMaps", format!("{why} {}", abridged(unread)));
    }
    for class in input.snapshot.classes.iter() {
        let Some((namespace, name)) = class.stage_secret() else { continue };
        let source = Source { store: Store::Secret, name: name.to_owned() };
        if matches!(input.snapshot.source(namespace, &source), Some(None)) {
            let message = format!(
                "StorageClass {} needs {}, which does not exist",
                class.name,
                source.title(namespace)
            );
            let fix = "restore it from a backup; volumes that are encrypted open only with the passphrase that it had";
            report.add(Some(class.into()), Finding::new(Code::SecretMissing, message, fix), None);
        }
    }
}

pub(super) fn remedy(namespace: &str, Reference { source, key, user }: &Reference) -> String {
    let title = source.title(namespace);
    match key {
        Some(key) => format!("add the key {key} to {title}, or remove {user}"),
        None => format!(
            "create {title}, or correct its name in {user}; if it went with a Helm release, install that chart again"
        ),
    }
}
