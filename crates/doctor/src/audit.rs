//! The storage checks by themselves: for the CSI controller, which repeats them, and for `kubemoor volume list`.

use kubemoor_cluster::EventSubject;
use kubemoor_core::{Finding, abridged};

use crate::input::DoctorInput;
use crate::object::gibibytes;
use crate::report::{ReportForm, ReportTable};
use crate::stories::volumes::whereabouts;
use crate::{Object, Report, checks};

const STORAGE_API: &str = "storage.k8s.io/v1";

impl DoctorInput {
    /// Each Finding with the object to put its Event on. One about no object goes on the CSIDriver.
    pub fn audit_storage(&self, driver: &str) -> Vec<(EventSubject, Finding)> {
        let on_driver = || EventSubject::new(STORAGE_API, "CSIDriver", None, driver, "");
        let entries = checks::diagnose_storage(self).entries.into_iter();
        entries
            .map(|entry| {
                (
                    entry.object.and_then(|object| self.subject(&object)).unwrap_or_else(on_driver),
                    entry.finding,
                )
            })
            .collect()
    }

    fn subject(&self, Object { kind, namespace, name }: &Object) -> Option<EventSubject> {
        let snapshot = &self.snapshot;
        Some(match &**kind {
            "Node" => EventSubject::new("v1", "Node", None, name, &self.world.cluster.node(name)?.uid),
            "StorageClass" => {
                EventSubject::new(STORAGE_API, "StorageClass", None, name, &snapshot.class(name)?.uid)
            }
            "PersistentVolume" => {
                let volume = snapshot.volumes.iter().find(|volume| volume.name == *name)?;
                EventSubject::new("v1", "PersistentVolume", None, name, &volume.uid)
            }
            "PersistentVolumeClaim" => {
                let claim = snapshot
                    .claims
                    .iter()
                    .find(|claim| (&claim.namespace, &claim.name) == (namespace, name))?;
                EventSubject::new("v1", "PersistentVolumeClaim", Some(namespace), name, &claim.uid)
            }
            _ => return None,
        })
    }

    /// Each disk beside its claim. With a `namespace`, only the claims in it.
    pub fn list_volumes(&self, namespace: Option<&str>) -> Report {
        let mut followed = self.followed();
        followed.retain(|one| self.cloud_of_driver(&one.source.driver).is_some());
        followed.retain(|one| namespace.is_none_or(|namespace| one.object().namespace == namespace));
        followed.sort_by_cached_key(|one| one.object());
        let mut rows = Vec::new();
        for one in &followed {
            let claim = if one.volume.claim.is_some() { one.object().key() } else { "none".to_owned() };
            let nodes = abridged(one.attachments.iter().map(|attachment| &attachment.node));
            rows.push(vec![
                claim,
                one.volume.name.clone(),
                one.disk_name().to_owned(),
                whereabouts(one),
                nodes,
            ]);
        }
        let accounts = self.disks.keys().filter(|_| namespace.is_none() && self.knows_every_volume());
        for disk in accounts.flat_map(|account| self.strays(account)) {
            let (size, holders) = (
                format!("{} {}", gibibytes(disk.bytes), disk.place),
                disk.holders.iter().map(|one| &one.title),
            );
            rows.push(vec!["none".to_owned(), "none".to_owned(), disk.name.clone(), size, abridged(holders)]);
        }

        let mut report = checks::begin(self);
        report.form = ReportForm::Table(ReportTable {
            columns: &["CLAIM", "VOLUME", "DISK", "IN THE CLOUD", "ATTACHED TO"],
            rows,
        });
        if let Some(why) = self.snapshot.volumes.unread() {
            report.skip("PersistentVolumes", why.explain("persistentvolumes"));
        }
        if !self.has_cloud() {
            report.skip("the disks", "give --cloud-config, with the CSI driver's credentials");
        }
        for why in self.disks.values().filter_map(|survey| survey.strays_unlisted.as_ref()) {
            report.skip("disks with no PersistentVolume", why);
        }
        report
    }
}
