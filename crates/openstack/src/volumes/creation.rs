//! Making a volume. Cinder's names are not unique, so every try looks for an earlier one's volume first.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kubemoor_core::cloud::ErrorKind;
use kubemoor_core::{abridged, label};
use kubemoor_provider::volumes::first_attachment::{BLANK, ORIGIN};
use kubemoor_provider::volumes::{
    ContentSource, CreateRequest, CreatedVolume, GIB, Kubernetes, Refusal, Result, VolumeContext,
    VolumeError, create_metadata,
};
use kubemoor_support::Patience;
use kubemoor_support::http::StatusCode;
use tokio::time::Instant;

use super::backend::{CinderVolumes, not_found, refused};
use super::{CLUSTER_KEY, DESCRIPTION, RESIZE_REQUIRED, ZONE_KEY, uuid};
use crate::api::cinder::{CinderVolume, CopyKind, Metadata, NewVolume};
use crate::api::{CatalogService, Rejection};

/// In the volume context: the volume's `updated_at` once it was made. Every attach changes that.
const UPDATED_AT: &str = "kubemoor.dev/updated-at";
/// Cinder saves a new volume once more just after it has become available.
const LAST_TOUCHES: SignedDuration = SignedDuration::from_secs(2);
/// A volume that an earlier try has made counts as blank only if nothing has touched it later than this.
const LONGEST_CREATION: SignedDuration = SignedDuration::from_mins(10);
/// How long a create whose answer was lost may take to show.
const LOST_ANSWER_GRACE: Duration = Duration::from_secs(5);
/// Each claim annotation, with its key in the volume context and its scheduler hint.
const AFFINITIES: [(&str, &str, &str); 2] = [
    ("cinder.csi.openstack.org/affinity", "affinity", "same_host"),
    ("cinder.csi.openstack.org/anti-affinity", "anti-affinity", "different_host"),
];

/// Whether Cinder's record of the volume is as it was when the volume was made.
pub(super) fn is_untouched(volume: &CinderVolume, context: &VolumeContext) -> bool {
    let made = context.get(UPDATED_AT).and_then(|text| text.parse::<Timestamp>().ok());
    let change = made.zip(volume.updated_at).map(|(made, updated)| updated.duration_since(made));
    volume.status == "available" && change.is_some_and(|change| change <= LAST_TOUCHES)
}

/// The fixed choice among volumes of one name: the oldest that works, or else the oldest that has failed.
fn pick(volumes: impl Iterator<Item = CinderVolume>) -> Option<CinderVolume> {
    let alive = volumes.filter(|volume| !volume.status.ends_with("deleting"));
    alive.min_by_key(|volume| (volume.status.starts_with("error"), volume.created_at, volume.id.clone()))
}

fn is_made_from(volume: &CinderVolume, source: Option<&ContentSource>) -> bool {
    // Cinder names a backup only in the metadata.
    let sources =
        [volume.snapshot_id.as_ref(), volume.source_volid.as_ref(), volume.metadata.get("src_backup_id")];
    let mut sources = sources.into_iter().flatten();
    match source {
        Some(source) => sources.any(|id| id.eq_ignore_ascii_case(source.id())),
        None => sources.next().is_none(),
    }
}

impl CinderVolumes {
    pub async fn create_volume(
        &self,
        request: &CreateRequest,
        kubernetes: &dyn Kubernetes,
    ) -> Result<CreatedVolume> {
        let (name, _operation) = (&request.name, self.listing.join());
        let mut context = self.affinities(request, kubernetes).await?;
        let (mut volume, is_found) = match self.named(name).await? {
            Some(volume) => (volume, true),
            None => (self.make(request, &context).await?, false),
        };
        let id = volume.id.clone();
        let mut watch = self.watch(&id);
        while matches!(&*volume.status, "creating" | "downloading" | "restoring-backup") {
            volume = watch.next_present("being made").await?;
        }

        if matches!(&*volume.status, "error" | "error_restoring") {
            let cause = self.failure("volume", &id, &volume.status).await;
            let fix = "check the class's type and availability; if they are right, ask the cloud's operator";
            return Err(self
                .discard(&volume, VolumeError::new(Refusal::Failed, cause, fix), kubernetes)
                .await);
        }
        if is_found
            && !(request.size.admits(volume.size.saturating_mul(GIB))
                && is_made_from(&volume, request.source.as_ref()))
        {
            let cause = format!("volume {name} exists, with {} GiB or from another source", volume.size);
            let fix = "make the claim anew; `kubemoor volume list` then shows the volume that is left over";
            return Err(VolumeError::new(Refusal::Conflict, cause, fix));
        }
        if request.is_shared && !volume.multiattach {
            return Err(self.discard(&volume, cannot_be_shared(), kubernetes).await);
        }

        let is_recent = |updated: &Timestamp| {
            !is_found
                || volume
                    .created_at
                    .is_some_and(|created| updated.duration_since(created) <= LONGEST_CREATION)
        };
        if request.source.is_some() {
            context.insert(RESIZE_REQUIRED.to_owned(), "true".to_owned());
        } else if let Some(updated) =
            volume.updated_at.filter(is_recent).filter(|_| volume.status == "available")
        {
            context.extend([
                (ORIGIN.to_owned(), BLANK.to_owned()),
                (UPDATED_AT.to_owned(), updated.to_string()),
            ]);
        }
        let topologies = self.topologies(request, &volume);
        Ok(CreatedVolume { id, size: volume.size.saturating_mul(GIB), context, topologies })
    }

    async fn named(&self, name: &str) -> Result<Option<CinderVolume>> {
        let is_named = |volume: &CinderVolume| volume.name == name;
        Ok(match self.listing.since(Instant::now(), self.api.volumes(None)).await {
            Some(all) => pick(all.iter().filter(|volume| is_named(volume)).cloned()),
            None => pick(self.api.volumes(Some(name)).await?.into_iter().filter(is_named)),
        })
    }

    /// Deletes a new volume that cannot serve, unless it was ever handed out. Returns the error to give.
    async fn discard(
        &self,
        volume: &CinderVolume,
        error: VolumeError,
        kubernetes: &dyn Kubernetes,
    ) -> VolumeError {
        let records = kubernetes.volumes_whole().await;
        let is_unknown =
            records.is_ok_and(|records| records.iter().all(|record| record.volume_id != volume.id));
        let is_unused =
            is_unknown && volume.attachments.is_empty() && volume.metadata.contains_key(CLUSTER_KEY);
        // After an error that is not final, the provisioner calls again even if the claim has gone.
        if is_unused && !matches!(self.api.delete_volume(&volume.id).await, Ok(Ok(()))) {
            return error.refused_as(Refusal::Unavailable);
        }
        error
    }

    async fn make(&self, request: &CreateRequest, affinities: &VolumeContext) -> Result<CinderVolume> {
        let mut wanted = self.describe(request, affinities).await?;
        if request.is_shared {
            self.check_type_is_shared(wanted.volume_type.as_deref()).await?;
        }
        let rejection = match self.post(&wanted).await? {
            Ok(volume) => return Ok(volume),
            Err(rejection) => rejection,
        };
        let zones =
            match wanted.availability_zone.as_ref().filter(|_| rejection.status == StatusCode::BAD_REQUEST) {
                Some(zone) => Some((zone, self.api.zones_of(CatalogService::BlockStorage).await?)),
                None => None,
            };
        let Some((zone, zones)) = zones.filter(|(zone, zones)| !zones.contains(zone)) else {
            return Err(refused(
                &rejection,
                Refusal::Invalid,
                "check the class's type, and the claim's size and source",
            ));
        };
        // A Node's label has the zone's name without the characters that a label cannot hold.
        let Some(spelt) = zones.iter().find(|one| label::to_value(one).as_ref() == Some(zone)) else {
            let fix = format!(
                "set the class's `availability` to one of Cinder's zones ({}), and ignore-volume-az in [BlockStorage]",
                abridged(&zones)
            );
            return Err(VolumeError::invalid(&rejection.detail, fix));
        };
        wanted.availability_zone = Some(spelt.clone());
        self.post(&wanted)
            .await?
            .map_err(|rejection| refused(&rejection, Refusal::Invalid, "check the class's type"))
    }

    /// Without an answer, it waits a moment for the volume to show. A repeat that came sooner would make a second one.
    async fn post(&self, wanted: &NewVolume) -> Result<std::result::Result<CinderVolume, Rejection>> {
        let lost = match self.api.create_volume(wanted).await {
            Ok(outcome) => return Ok(outcome),
            // These were turned away at the door, so no volume will show.
            Err(error) if matches!(error.kind, ErrorKind::RateLimited | ErrorKind::Unauthorized) => {
                return Err(error.into());
            }
            Err(error) => error,
        };
        let mut patience = Patience::new(LOST_ANSWER_GRACE);
        while patience.wait().await {
            if let Ok(Some(volume)) = self.named(&wanted.name).await {
                return Ok(Ok(volume));
            }
        }
        Err(lost.into())
    }

    async fn describe(&self, request: &CreateRequest, affinities: &VolumeContext) -> Result<NewVolume> {
        let parameter = |key: &str| request.parameters.get(key).filter(|value| !value.is_empty()).cloned();
        let names = [create_metadata::CLAIM, create_metadata::NAMESPACE, create_metadata::VOLUME];
        let zone =
            || request.topologies().find_map(|one| one.get(ZONE_KEY)).filter(|_| self.options.with_topology);
        let hint = |(_, key, hint): (&str, &str, &'static str)| {
            Some((hint, affinities.get(key)?.split(',').map(str::to_owned).collect()))
        };
        let mut wanted = NewVolume {
            name: request.name.clone(),
            description: DESCRIPTION,
            size: request.size.gibibytes(1)?,
            metadata: self.metadata(&request.parameters, &names),
            volume_type: parameter("type"),
            availability_zone: parameter("availability").or_else(|| zone().cloned()),
            hints: AFFINITIES.into_iter().filter_map(hint).collect(),
            ..NewVolume::default()
        };
        match &request.source {
            None => {}
            Some(ContentSource::Volume(id)) => {
                wanted.source_volid = Some(self.get(&uuid(id, "volume")?).await?.id)
            }
            Some(ContentSource::Snapshot(id)) => {
                let (kind, copy) = self.find_copy(&uuid(id, "volume snapshot")?).await?.ok_or_else(|| {
                    VolumeError::new(
                        Refusal::NotFound,
                        format!("no snapshot or backup has the ID {id}"),
                        not_found(id).fix,
                    )
                })?;
                if copy.status != "available" {
                    let cause = format!("{} {id} has the status {}", kind.noun(), copy.status);
                    return Err(VolumeError::unavailable(
                        cause,
                        "wait until it is available, or use another",
                    ));
                }
                *(if kind == CopyKind::Backup { &mut wanted.backup_id } else { &mut wanted.snapshot_id }) =
                    Some(copy.id);
            }
        }
        Ok(wanted)
    }

    /// The cluster's name, and those of the `keys` that the sidecar has sent.
    pub fn metadata(&self, parameters: &VolumeContext, keys: &[&str]) -> Metadata {
        let given = keys.iter().filter_map(|key| Some(((*key).to_owned(), parameters.get(*key)?.clone())));
        given.chain([(CLUSTER_KEY.to_owned(), self.options.cluster.clone())]).collect()
    }

    /// Refuses before a volume exists, if the cloud shows enough of the type to tell.
    async fn check_type_is_shared(&self, name: Option<&str>) -> Result<()> {
        let Some(name) = name else { return Ok(()) };
        let types = self.api.volume_types().await?;
        match types.into_iter().find(|one| one.name == name || one.id == name).and_then(|one| one.extra_specs)
        {
            Some(specs) if !specs.contains_key("multiattach") => Err(cannot_be_shared()),
            _ => Ok(()),
        }
    }

    /// The volumes that the claim's annotations name, as entries of the volume context.
    async fn affinities(
        &self,
        request: &CreateRequest,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        let claim = request
            .parameters
            .get(create_metadata::NAMESPACE)
            .zip(request.parameters.get(create_metadata::CLAIM));
        let Some((namespace, name)) = claim.filter(|_| self.options.reads_claim_annotations) else {
            return Ok(VolumeContext::new());
        };
        let (annotations, mut context) =
            (kubernetes.claim_annotations(namespace, name).await?, VolumeContext::new());
        for (annotation, key, _) in AFFINITIES {
            let Some(list) = annotations.get(annotation).filter(|list| !list.trim().is_empty()) else {
                continue;
            };
            let volumes = self.api.volumes(None).await?;
            let resolve = |wanted: &str| match *Vec::from_iter(
                volumes.iter().filter(|one| one.id == wanted || one.name == wanted),
            ) {
                [volume] => Ok(&*volume.id),
                _ => Err(VolumeError::invalid(
                    format!("{wanted:?} in the claim's annotation {annotation} names no single volume"),
                    "give each volume's ID",
                )),
            };
            let ids: Result<Vec<_>> =
                list.split(',').map(str::trim).filter(|one| !one.is_empty()).map(resolve).collect();
            context.insert(key.to_owned(), ids?.join(","));
        }
        Ok(context)
    }

    /// The zone that the volume really has, as Cinder may fall back to another than the one asked for.
    fn topologies(&self, request: &CreateRequest, volume: &CinderVolume) -> Vec<VolumeContext> {
        match label::to_value(&volume.availability_zone) {
            _ if !self.options.with_topology => Vec::new(),
            _ if self.settings.ignores_zone => request.preferred.clone(),
            zone => Vec::from_iter(zone.map(|zone| VolumeContext::from([(ZONE_KEY.to_owned(), zone)]))),
        }
    }
}

pub(super) fn cannot_be_shared() -> VolumeError {
    VolumeError::invalid(
        "the claim's access mode needs a volume that several servers can attach, and its type does not allow that",
        "use a class whose `type` has multiattach, or the access mode ReadWriteOnce",
    )
}
