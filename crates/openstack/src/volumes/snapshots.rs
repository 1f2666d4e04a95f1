//! VolumeSnapshots. Each is a Cinder snapshot or a backup, and its ID does not say which.

use std::time::SystemTime;

use kubemoor_core::parse_bool;
use kubemoor_provider::volumes::{
    GIB, Kubernetes, Refusal, Result, VolumeBackend, VolumeContext, VolumeError, VolumeSnapshot,
};
use kubemoor_support::Patience;
use kubemoor_support::http::StatusCode;

use super::backend::{CinderVolumes, PATIENCE, refused};
use super::{DESCRIPTION, uuid};
use crate::api::cinder::{CopyKind, NewCopy, VolumeCopy};

const NAME_KEYS: [&str; 3] = [
    "csi.storage.k8s.io/volumesnapshot/name",
    "csi.storage.k8s.io/volumesnapshot/namespace",
    "csi.storage.k8s.io/volumesnapshotcontent/name",
];

impl From<VolumeCopy> for VolumeSnapshot {
    fn from(copy: VolumeCopy) -> Self {
        Self {
            is_ready: matches!(&*copy.status, "available" | "backing-up" | "restoring"),
            id: copy.id,
            source_id: copy.volume_id,
            size: copy.size.saturating_mul(GIB),
            taken_at: copy
                .data_timestamp
                .or(copy.created_at)
                .map_or(SystemTime::UNIX_EPOCH, SystemTime::from),
        }
    }
}

fn class_error(key: &str, expected: &str) -> VolumeError {
    VolumeError::invalid(format!("the parameter {key} is not {expected}"), "correct the VolumeSnapshotClass")
}

impl CinderVolumes {
    /// A backup is made from a snapshot, which fixes the moment. It is returned at once, and is ready on a later call.
    pub async fn take_snapshot(
        &self,
        name: &str,
        volume: &str,
        parameters: &VolumeContext,
    ) -> Result<VolumeSnapshot> {
        let parameter = |key: &str| parameters.get(key).map(String::as_str).filter(|value| !value.is_empty());
        let force = parameter("force-create").map_or(Some(false), parse_bool);
        let mut wanted = NewCopy {
            name,
            description: DESCRIPTION,
            volume_id: volume,
            force: force.ok_or_else(|| class_error("force-create", "true or false"))?,
            metadata: self.metadata(parameters, &NAME_KEYS),
            snapshot_id: None,
            availability_zone: None,
        };
        match parameter("type") {
            None | Some("snapshot") => return self.ready_snapshot(&wanted).await.map(Into::into),
            Some("backup") => {}
            Some(_) => return Err(class_error("type", "snapshot or backup")),
        }

        let earlier = self.earlier(CopyKind::Backup, &wanted).await?;
        let is_new = earlier.is_none();
        let backup = match earlier {
            Some(backup) => backup,
            None => {
                let snapshot = self.ready_snapshot(&wanted).await?;
                wanted.metadata.insert("type".to_owned(), "backup".to_owned());
                wanted.metadata.retain(|_, _| !self.settings.ignores_microversions);
                let wanted = NewCopy {
                    snapshot_id: Some(&snapshot.id),
                    availability_zone: parameter("availability"),
                    ..wanted
                };
                self.make_copy(CopyKind::Backup, &wanted).await?
            }
        };
        if backup.status.starts_with("error") {
            // One whose ID Kubernetes may have stays until its VolumeSnapshot is deleted.
            if is_new {
                self.remove_interim_snapshot(&backup).await?;
                self.remove_copy(CopyKind::Backup, &backup).await?;
            }
            let reason = backup.fail_reason.as_deref().unwrap_or("Cinder gives no reason");
            let fix =
                "delete the VolumeSnapshot and make another; if that fails too, ask the cloud's operator";
            return Err(VolumeError::new(
                Refusal::Failed,
                format!("backup {} has failed: {reason}", backup.id),
                fix,
            ));
        }
        if backup.status == "available" {
            self.remove_interim_snapshot(&backup).await?;
        }
        Ok(backup.into())
    }

    async fn ready_snapshot(&self, wanted: &NewCopy<'_>) -> Result<VolumeCopy> {
        let mut snapshot = match self.earlier(CopyKind::Snapshot, wanted).await? {
            Some(snapshot) => snapshot,
            None => self.make_copy(CopyKind::Snapshot, wanted).await?,
        };
        let (id, mut patience) = (snapshot.id.clone(), Patience::new(PATIENCE));
        while snapshot.status == "creating" {
            let next =
                if patience.wait().await { self.api.copy(CopyKind::Snapshot, &id).await? } else { None };
            snapshot = next.ok_or_else(|| VolumeError::busy(format!("snapshot {id} is not ready yet")))?;
        }
        if snapshot.status == "error" {
            // No call has returned its ID.
            let cause = self.failure("snapshot", &id, &snapshot.status).await;
            self.remove_copy(CopyKind::Snapshot, &snapshot).await?;
            return Err(VolumeError::new(
                Refusal::Failed,
                cause,
                "wait; if it lasts, ask the cloud's operator",
            ));
        }
        Ok(snapshot)
    }

    /// What an earlier try has made: the oldest of that name.
    async fn earlier(&self, kind: CopyKind, wanted: &NewCopy<'_>) -> Result<Option<VolumeCopy>> {
        let all = self.api.copies(kind, Some(("name", wanted.name))).await?.into_iter();
        let named = all.filter(|copy| copy.name == wanted.name && !copy.status.ends_with("deleting"));
        match named.min_by_key(|copy| (copy.created_at, copy.id.clone())) {
            Some(copy) if copy.volume_id != wanted.volume_id => {
                let cause = format!("{} {} exists, of volume {}", kind.noun(), copy.name, copy.volume_id);
                Err(VolumeError::new(Refusal::Conflict, cause, "make the VolumeSnapshot anew"))
            }
            copy => Ok(copy),
        }
    }

    async fn make_copy(&self, kind: CopyKind, wanted: &NewCopy<'_>) -> Result<VolumeCopy> {
        let id = self.api.create_copy(kind, wanted).await?.map_err(|rejection| match rejection.status {
            StatusCode::NOT_FOUND => {
                refused(&rejection, Refusal::NotFound, "check that the claim's volume exists")
            }
            _ if wanted.force => {
                refused(&rejection, Refusal::Blocked, "wait; if it lasts, ask the cloud's operator")
            }
            _ => refused(
                &rejection,
                Refusal::Blocked,
                "for a volume that is attached, set force-create: \"true\" in the VolumeSnapshotClass",
            ),
        })?;
        self.api
            .copy(kind, &id)
            .await?
            .ok_or_else(|| VolumeError::busy(format!("{} {id} does not show yet", kind.noun())))
    }

    pub async fn find_copy(&self, id: &str) -> Result<Option<(CopyKind, VolumeCopy)>> {
        for kind in [CopyKind::Snapshot, CopyKind::Backup] {
            if let Some(copy) = self.api.copy(kind, id).await? {
                return Ok(Some((kind, copy)));
            }
        }
        Ok(None)
    }

    pub async fn remove_snapshot(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let Some((kind, copy)) = self.find_copy(id).await? else {
            return self.confirm_project(kubernetes).await;
        };
        // The backup is all that leads to its snapshot, so that goes first.
        self.remove_interim_snapshot(&copy).await?;
        self.remove_copy(kind, &copy).await
    }

    /// Removes the snapshot that a backup was made from, if it has the backup's name and so was made only for that.
    async fn remove_interim_snapshot(&self, backup: &VolumeCopy) -> Result<()> {
        let Some(id) = &backup.snapshot_id else { return Ok(()) };
        match self.api.copy(CopyKind::Snapshot, id).await? {
            Some(snapshot) if snapshot.name == backup.name && snapshot.description == DESCRIPTION => {
                self.remove_copy(CopyKind::Snapshot, &snapshot).await
            }
            _ => Ok(()),
        }
    }

    async fn remove_copy(&self, kind: CopyKind, copy: &VolumeCopy) -> Result<()> {
        let (id, noun) = (&copy.id, kind.noun());
        if copy.status != "deleting"
            && let Err(rejection) = self.api.delete_copy(kind, id).await?
            && rejection.status != StatusCode::NOT_FOUND
        {
            return Err(refused(
                &rejection,
                Refusal::Blocked,
                "wait until nothing uses it; it is tried again",
            ));
        }
        let mut patience = Patience::new(PATIENCE);
        while patience.wait().await {
            match self.api.copy(kind, id).await? {
                None => return Ok(()),
                Some(copy) if copy.status == "deleting" => {}
                Some(copy) => {
                    let fix = "delete the volumes that were made from it, or ask the cloud's operator";
                    return Err(VolumeError::blocked(self.failure(noun, id, &copy.status).await, fix));
                }
            }
        }
        Err(VolumeError::busy(format!("{noun} {id} is still being deleted")))
    }

    pub async fn list_snapshots(&self, id: Option<&str>) -> Result<Vec<VolumeSnapshot>> {
        let copies = match id.map(|id| uuid(id, "volume snapshot")) {
            Some(Ok(id)) => Vec::from_iter(self.find_copy(&id).await?.map(|(_, copy)| copy)),
            Some(Err(_)) => Vec::new(),
            None => {
                let mut all = self.api.copies(CopyKind::Snapshot, None).await?;
                all.extend(self.api.copies(CopyKind::Backup, None).await?);
                all
            }
        };
        Ok(copies.into_iter().map(Into::into).collect())
    }
}
