//! Turning a request into a job. It only reads.

use kubemoor_core::{abridged, shell_word};
use kubemoor_provider::volumes::{Refusal, Result, VolumeError, VolumeMover};
use serde_json::Value;

use super::api::{check_name, failed};
use super::job::{ClaimBinding, Copy, JOB, MoveJob, MoveRequest, moved_volume, name, reservation, set, text};
use super::{MovePlan, Mover};
use crate::controller::is_kept;

impl Mover<'_> {
    /// `None` if there is nothing to do.
    pub async fn plan(&self, request: &MoveRequest) -> Result<Option<MovePlan>> {
        request.claims().into_iter().try_for_each(|claim| check_name("claim", claim))?;
        if let Some(job) = self.job_under_way(request).await? {
            return Ok(Some(MovePlan { job, is_resumed: true }));
        }
        let (bindings, copy) = match request {
            MoveRequest::Migrate { claim, host } => match self.migration(claim, host).await? {
                Some((binding, copy)) => (vec![binding], Some(copy)),
                None => return Ok(None),
            },
            MoveRequest::Rename { claim, to } => {
                let (claim, volume) = self.bound(claim).await?;
                if self.api.claim(to).await?.is_some() {
                    return Err(VolumeError::blocked(
                        format!("claim {to} exists already"),
                        "choose another name, or swap",
                    ));
                }
                (vec![ClaimBinding::new(&claim, &volume, to, &claim)], None)
            }
            MoveRequest::Swap { claim, with } if claim == with => return Ok(None),
            MoveRequest::Swap { claim, with } => {
                let (a, b) = (self.bound(claim).await?, self.bound(with).await?);
                (
                    vec![
                        ClaimBinding::new(&a.0, &a.1, with, &b.0),
                        ClaimBinding::new(&b.0, &b.1, claim, &a.0),
                    ],
                    None,
                )
            }
        };
        self.api.require("persistentvolumeclaims", &["create", "delete"]).await?;
        self.api
            .require(
                "persistentvolumes",
                if copy.is_some() { &["patch", "create", "delete"] } else { &["patch"] },
            )
            .await?;
        self.api.require("pods", if self.is_forced { &["delete"] } else { &[] }).await?;
        for binding in bindings.iter().filter(|_| !self.is_forced) {
            self.refuse_if_used(&binding.claim).await?;
        }
        let job =
            MoveJob { namespace: self.api.namespace.to_owned(), request: request.clone(), bindings, copy };
        Ok(Some(MovePlan { job, is_resumed: false }))
    }

    async fn job_under_way(&self, request: &MoveRequest) -> Result<Option<MoveJob>> {
        for volume in self.api.volumes.list::<Value>().await.map_err(failed)? {
            let stored = volume["metadata"]["annotations"][JOB].as_str().unwrap_or_default();
            let Ok(job) = serde_json::from_str::<MoveJob>(stored) else { continue };
            let overlaps = job.request.claims().iter().any(|claim| request.claims().contains(claim));
            match job.namespace == self.api.namespace && overlaps {
                true if job.request.is_like(request) => return Ok(Some(job)),
                true => {
                    let cause = format!("another job on PersistentVolume {} is unfinished", name(&volume));
                    return Err(VolumeError::blocked(
                        cause,
                        format!("run: {} -n {}", job.request, shell_word(&job.namespace)),
                    ));
                }
                false => {}
            }
        }
        Ok(None)
    }

    /// A claim and its volume.
    async fn bound(&self, claim: &str) -> Result<(Value, Value)> {
        let missing = || {
            VolumeError::new(
                Refusal::NotFound,
                format!("namespace {} has no claim {claim}", self.api.namespace),
                "check its name and --namespace",
            )
        };
        let object = self.api.claim(claim).await?.ok_or_else(missing)?;
        let is_bound =
            text(&object, "/status/phase") == "Bound" && object["metadata"]["deletionTimestamp"].is_null();
        let volume = if is_bound { self.api.volume(text(&object, "/spec/volumeName")).await? } else { None };
        match volume.filter(|volume| volume["spec"]["claimRef"]["uid"] == object["metadata"]["uid"]) {
            Some(volume) if volume["metadata"]["annotations"][JOB].is_null() => Ok((object, volume)),
            Some(volume) => Err(VolumeError::blocked(
                format!("PersistentVolume {} has an annotation {JOB} that cannot be read", name(&volume)),
                "finish that job with the release that began it",
            )),
            None => Err(VolumeError::blocked(
                format!("claim {claim} is not bound, or is being deleted"),
                "wait until it is Bound",
            )),
        }
    }

    async fn migration(&self, claim: &str, host: &str) -> Result<Option<(ClaimBinding, Copy)>> {
        let (object, volume) = self.bound(claim).await?;
        let driver = self.backend()?.driver();
        if text(&volume, "/spec/csi/driver") != driver {
            return Err(VolumeError::invalid(
                format!("the volume of claim {claim} is not {driver}'s"),
                "check the name",
            ));
        }
        let source = text(&volume, "/spec/csi/volumeHandle").to_owned();
        let Some(planned) = self.backend()?.plan_move(&source, host).await? else { return Ok(None) };
        let new_volume = moved_volume(&volume, &planned, reservation(self.api.namespace, claim));
        check_name("PersistentVolume", name(&new_volume))?;
        if self.api.volume(name(&new_volume)).await?.is_some() {
            let cause = format!("the copy's PersistentVolume, {}, exists already", name(&new_volume));
            return Err(VolumeError::blocked(cause, "delete it if it is left over"));
        }
        let mut binding = ClaimBinding::new(&object, &volume, claim, &object);
        set(&mut binding.new_claim["spec"], "volumeName", name(&new_volume).into());
        let asks_to_keep = is_kept(driver, |key| volume["metadata"]["annotations"][key].as_str());
        let keeps_source = !self.deletes_source || binding.reclaim_policy != "Delete" || asks_to_keep;
        Ok(Some((binding, Copy { source, target: planned.target_id, new_volume, keeps_source })))
    }

    pub(super) fn backend(&self) -> Result<&dyn VolumeMover> {
        self.backend.ok_or_else(|| VolumeError::invalid("a migration needs the cloud", "pass --cloud-config"))
    }

    pub(super) async fn refuse_if_used(&self, claim: &str) -> Result<()> {
        match &self.api.pods_using(claim).await?[..] {
            [] => Ok(()),
            pods => Err(VolumeError::blocked(
                format!("claim {claim} is used by pod {}", abridged(pods.iter().map(name))),
                "scale the workload down, or pass --force to delete its pods",
            )),
        }
    }
}
