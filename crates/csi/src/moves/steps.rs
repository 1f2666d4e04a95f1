//! The steps of a job. Each does nothing if it has been done.

use std::time::Duration;

use kubemoor_cluster::ApiError;
use kubemoor_core::abridged;
use kubemoor_provider::volumes::{Refusal, Result, VolumeError};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{failed, remove};
use super::job::{ClaimBinding, Copy, JOB, MoveJob, RUNNER, name, reservation, text};
use super::{MovePlan, Mover};
use crate::controller::ClusterAccess;

const POLL: Duration = Duration::from_millis(500);

pub struct MoveStep<'a> {
    pub summary: String,
    action: MoveAction<'a>,
}

#[derive(Clone, Copy)]
enum MoveAction<'a> {
    Record(&'a ClaimBinding),
    Copy(&'a ClaimBinding, &'a Copy),
    Reserve(&'a ClaimBinding),
    DeleteClaim(&'a ClaimBinding),
    CreateClaim(&'a ClaimBinding),
    DeleteSource(&'a ClaimBinding, &'a Copy),
    Restore(&'a ClaimBinding),
}

impl MovePlan {
    pub fn steps(&self) -> Vec<MoveStep<'_>> {
        let MoveJob { bindings, copy, .. } = &self.job;
        let each =
            |action: fn(&ClaimBinding) -> MoveAction<'_>| bindings.iter().map(action).collect::<Vec<_>>();
        let (middle, last) = match (copy, bindings.first()) {
            (Some(copy), Some(only)) => {
                (vec![MoveAction::Copy(only, copy)], vec![MoveAction::DeleteSource(only, copy)])
            }
            _ => (each(|binding| MoveAction::Reserve(binding)), each(|binding| MoveAction::Restore(binding))),
        };
        let stages = [
            each(|binding| MoveAction::Record(binding)),
            middle,
            each(|binding| MoveAction::DeleteClaim(binding)),
            each(|binding| MoveAction::CreateClaim(binding)),
            last,
        ];
        stages.concat().into_iter().map(|action| MoveStep { summary: action.summary(), action }).collect()
    }
}

impl MoveAction<'_> {
    fn summary(self) -> String {
        match self {
            Self::Record(ClaimBinding { volume, .. }) => {
                format!("set PersistentVolume {volume} to Retain, and note the job on it")
            }
            Self::Copy(binding, Copy { source, target, .. }) => {
                format!("copy {source} to {target}, and create PersistentVolume {}", binding.new_volume())
            }
            Self::Reserve(ClaimBinding { volume, new_claim, .. }) => {
                format!("reserve PersistentVolume {volume} for claim {}", name(new_claim))
            }
            Self::DeleteClaim(ClaimBinding { claim, .. }) => format!("delete claim {claim}"),
            Self::CreateClaim(binding) => {
                format!("create claim {}, bound to {}", name(&binding.new_claim), binding.new_volume())
            }
            Self::DeleteSource(ClaimBinding { volume, .. }, Copy { source, keeps_source: false, .. }) => {
                format!("delete the disk {source}, and PersistentVolume {volume}")
            }
            Self::DeleteSource(ClaimBinding { volume, .. }, Copy { source, .. }) => {
                format!("delete PersistentVolume {volume}, and keep the disk {source}")
            }
            Self::Restore(ClaimBinding { volume, reclaim_policy, .. }) => {
                format!("set PersistentVolume {volume} back to {reclaim_policy}")
            }
        }
    }
}

impl Mover<'_> {
    /// What to tell a person about the disk that a migration leaves behind.
    pub fn leftover(&self, plan: &MovePlan) -> Option<String> {
        let copy = plan.job.copy.as_ref().filter(|copy| copy.keeps_source)?;
        let advice = self.backend?.removal_advice(&copy.source)?;
        Some(format!("The old disk is kept. Once you have checked the data, {advice}"))
    }

    pub async fn take(&self, plan: &MovePlan, step: &MoveStep<'_>) -> Result<()> {
        self.hold(plan).await?;
        match step.action {
            MoveAction::Record(binding) => self.record(&plan.job, binding).await,
            MoveAction::Copy(binding, copy) => match self.copy(binding, copy).await {
                // Abort: the claim has not been touched yet, and the volume must not stay locked for a copy that cannot
                // succeed.
                Err(error) if !error.may_pass() => Err(self
                    .abort(plan)
                    .await
                    .map_or(error.clone(), |()| error.during("the migration is called off"))),
                outcome => outcome,
            },
            MoveAction::Reserve(binding) => self.reserve(binding).await,
            MoveAction::DeleteClaim(binding) => self.delete_claim(binding).await,
            MoveAction::CreateClaim(binding) => self.create_claim(binding).await,
            MoveAction::DeleteSource(binding, copy) => self.delete_source(binding, copy).await,
            MoveAction::Restore(binding) => self.restore(binding).await,
        }
    }

    /// Undoes a migration whose copy is not yet in use.
    pub async fn abort(&self, plan: &MovePlan) -> Result<()> {
        let (Some(copy), [binding]) = (&plan.job.copy, &plan.job.bindings[..]) else {
            return Err(VolumeError::invalid(
                "only a migration can be called off",
                "finish the job, and then undo it",
            ));
        };
        let check_early =
            async || match (self.api.volume(binding.new_volume()).await?, self.old_claim(binding).await?) {
                (None, Some(_)) => Ok(()),
                _ => Err(VolumeError::blocked("the migration is too far on", "finish it, and migrate back")),
            };
        check_early().await?;
        self.hold(plan).await?;
        let (backend, target) = (self.backend()?, &copy.target);
        self.until(async || {
            check_early().await?;
            busy_as_reason(backend.remove_copy(target).await)
        })
        .await?;
        check_early().await?;
        self.restore(binding).await
    }

    /// Repeats `attempt` for as long as it gives a reason to wait.
    async fn until(&self, attempt: impl AsyncFn() -> Result<Option<String>>) -> Result<()> {
        while let Some(reason) = attempt().await? {
            if Instant::now() >= self.deadline {
                return Err(VolumeError::new(
                    Refusal::Busy,
                    format!("the time is up: {reason}"),
                    "run the same command again",
                ));
            }
            self.progress_sink.waiting(&reason);
            sleep(POLL).await;
            self.check_held().await?;
        }
        Ok(())
    }

    async fn old_claim(&self, binding: &ClaimBinding) -> Result<Option<Value>> {
        Ok(self
            .api
            .claim(&binding.claim)
            .await?
            .filter(|claim| text(claim, "/metadata/uid") == binding.claim_uid))
    }

    async fn patch(&self, volume: &str, patch: Value) -> Result<()> {
        self.api.volumes.patch(volume, &patch).await.map(drop).map_err(failed)
    }

    async fn record(&self, job: &MoveJob, binding: &ClaimBinding) -> Result<()> {
        let volume = self.api.volume(&binding.volume).await?.unwrap_or_default();
        let is_recorded = volume["metadata"]["annotations"][JOB].is_string();
        if is_recorded || text(&volume, "/spec/claimRef/uid") != binding.claim_uid {
            return Ok(());
        }
        let metadata = json!({ "resourceVersion": volume["metadata"]["resourceVersion"], "annotations": { JOB: json!(job).to_string() } });
        self.patch(
            &binding.volume,
            json!({ "metadata": metadata, "spec": { "persistentVolumeReclaimPolicy": "Retain" } }),
        )
        .await
    }

    async fn restore(&self, binding: &ClaimBinding) -> Result<()> {
        let spec = json!({ "persistentVolumeReclaimPolicy": binding.reclaim_policy });
        self.patch(
            &binding.volume,
            json!({ "metadata": { "annotations": { JOB: null, RUNNER: null } }, "spec": spec }),
        )
        .await
    }

    /// Copies the disk, then creates the new PersistentVolume. If that already exists, the copy was finished and
    /// checked.
    async fn copy(&self, binding: &ClaimBinding, copy: &Copy) -> Result<()> {
        if self.api.volume(binding.new_volume()).await?.is_some() {
            return Ok(());
        }
        let (backend, Copy { source, target, .. }) = (self.backend()?, copy);
        let in_use = async || -> Result<Option<String>> {
            let nodes = self.api.nodes_attached_to(&binding.volume).await?;
            if !nodes.is_empty() {
                return Ok(Some(format!("the volume is attached to Node {}", abridged(nodes))));
            }
            Ok(backend.attached_to(source).await?.map(|vm| format!("the disk is attached to {vm}")))
        };
        if in_use().await?.is_some() {
            // An earlier run's copy may be out of date.
            self.until(async || busy_as_reason(backend.remove_copy(target).await)).await?;
            self.clear_pods(&binding.claim).await?;
            self.until(in_use).await?;
        }
        self.until(async || busy_as_reason(backend.copy(source, target).await)).await?;
        if let Some(reason) = in_use().await? {
            return Err(VolumeError::blocked(
                format!("{reason}, so the copy may be out of date"),
                "scale the workload down first",
            ));
        }
        self.check_held().await?;
        self.api.volumes.create(&copy.new_volume).await.map(drop).map_err(failed)
    }

    async fn clear_pods(&self, claim: &str) -> Result<()> {
        if !self.is_forced {
            return self.refuse_if_used(claim).await;
        }
        for pod in self
            .api
            .pods_using(claim)
            .await?
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        {
            remove(&self.api.pods, pod).await?;
        }
        Ok(())
    }

    async fn reserve(&self, binding: &ClaimBinding) -> Result<()> {
        let volume = self.api.volume(&binding.volume).await?.unwrap_or_default();
        if text(&volume, "/spec/claimRef/uid") != binding.claim_uid {
            return Ok(());
        }
        let mut claim = reservation(self.api.namespace, name(&binding.new_claim));
        (claim["uid"], claim["resourceVersion"]) = (Value::Null, Value::Null);
        // With this annotation, Kubernetes would treat the new `claimRef` as its own mistake, and undo it.
        let metadata = json!({ "annotations": { "pv.kubernetes.io/bound-by-controller": null } });
        self.patch(&binding.volume, json!({ "metadata": metadata, "spec": { "claimRef": claim } })).await
    }

    async fn delete_claim(&self, binding: &ClaimBinding) -> Result<()> {
        self.until(async || {
            let Some(claim) = self.old_claim(binding).await? else { return Ok(None) };
            if claim["metadata"]["deletionTimestamp"].is_null() {
                self.refuse_unless_retained(binding).await?;
                remove(&self.api.claims, &claim).await?;
            }
            // No new pod is scheduled with a claim that is being deleted.
            self.clear_pods(&binding.claim).await?;
            Ok(self.old_claim(binding).await?.map(|_| format!("claim {} is being deleted", binding.claim)))
        })
        .await
    }

    /// Fails if something, such as a GitOps tool, has reset the reclaim policy. Deleting the claim would then delete
    /// the disk.
    async fn refuse_unless_retained(&self, binding: &ClaimBinding) -> Result<()> {
        let volume = self.api.volume(&binding.volume).await?.unwrap_or_default();
        match text(&volume, "/spec/persistentVolumeReclaimPolicy") {
            "Retain" => Ok(()),
            _ => Err(VolumeError::blocked(
                format!("PersistentVolume {} is no longer set to Retain", binding.volume),
                "pause whatever changed it, set it to Retain, and run the same command again",
            )),
        }
    }

    async fn create_claim(&self, binding: &ClaimBinding) -> Result<()> {
        let (claim, volume) = (name(&binding.new_claim), binding.new_volume());
        self.until(async || {
            let Some(found) = self.api.claim(claim).await? else {
                return match self.api.claims.create(&binding.new_claim).await {
                    Ok(_) | Err(ApiError::Conflict) => Ok(Some(format!("claim {claim} is being bound"))),
                    Err(error) => Err(failed(error)),
                };
            };
            match text(&found, "/spec/volumeName") {
                bound if bound == volume && text(&found, "/status/phase") == "Bound" => Ok(None),
                bound if bound == volume || (bound.is_empty() && found["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null()) => {
                    Ok(Some(format!("claim {claim} is being bound")))
                }
                _ => Err(VolumeError::blocked(
                    format!("something else has made a claim {claim}, for another volume; the data is safe in {volume}"),
                    "scale the workload down, delete that claim, and run the same command again",
                )),
            }
        })
        .await
    }

    async fn delete_source(&self, binding: &ClaimBinding, copy: &Copy) -> Result<()> {
        let (backend, Copy { source, target, .. }) = (self.backend()?, copy);
        if !copy.keeps_source {
            if !backend.is_whole(target).await? {
                let cause = format!("the copy {target} is gone or unfinished, so {source} is kept");
                return Err(VolumeError::blocked(cause, "find out what changed it"));
            }
            let kubernetes = ClusterAccess::new(self.api.cluster, backend.driver());
            self.until(async || busy_as_reason(backend.remove_source(source, &kubernetes).await)).await?;
        }
        match self.api.volume(&binding.volume).await? {
            Some(volume) => remove(&self.api.volumes, &volume).await,
            None => Ok(()),
        }
    }
}

fn busy_as_reason(outcome: Result<()>) -> Result<Option<String>> {
    match outcome {
        Err(error) if error.refusal == Refusal::Busy => Ok(Some(error.cause)),
        outcome => outcome.map(|()| None),
    }
}
