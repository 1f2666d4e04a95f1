//! Attaching and detaching. The controller holds the volume's lock throughout.

use std::sync::Arc;

use kubemoor_provider::volumes::{
    Kubernetes, PublishRequest, Refusal, Result, VolumeBackend, VolumeContext, VolumeError, first_attachment,
};
use kubemoor_support::Patience;
use tokio::sync::OwnedMutexGuard;

use super::backend::{HetznerVolumes, LOCK_PATIENCE, is_busy, not_found, refused};
use super::creation::CREATION;
use super::{DEVICE_PREFIX, VOLUMES_PER_SERVER, volume_id};
use crate::cloud::api::requests::HcloudRequest;
use crate::cloud::api::{HcloudAction, HcloudError};

/// Whether a volume's latest actions reach back to its creation, and have no attach among them.
pub(super) fn was_never_attached(actions: &[HcloudAction]) -> bool {
    let has = |command| actions.iter().any(|action| action.command == command);
    has(CREATION) && !has("attach_volume")
}

fn no_server(server: &str) -> VolumeError {
    let fix = "check that HCLOUD_TOKEN is for this server's project";
    VolumeError::new(Refusal::NotFound, format!("server {server} does not exist"), fix)
}

impl HetznerVolumes {
    pub async fn attach(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        let id = volume_id(request.volume_id)?;
        let server = request.node_id.parse().map_err(|_| no_server(request.node_id))?;
        if request.is_read_only {
            let fix = "remove readOnly from the PersistentVolume, and set it on the pod's mount";
            return Err(VolumeError::invalid("Hetzner cannot attach a volume read-only", fix));
        }
        let _operation = self.listing.join();
        let mut holder = self.get(id).await?.server;
        let is_own = self.unattached.lock().await.remove(&id);
        let is_untouched = async {
            Ok(holder.is_none() && (is_own || was_never_attached(&self.api.volume_actions(id).await?)))
        };
        let mut context = first_attachment::begin(request, kubernetes, is_untouched).await?;
        context.insert("devicePath".to_owned(), format!("/dev/disk/by-id/{DEVICE_PREFIX}{id}"));

        let (_turn, mut patience) = (self.turn(server).await, Patience::new(LOCK_PATIENCE));
        loop {
            match holder {
                None => match self.perform(&HcloudRequest::AttachVolume { id, server }).await? {
                    Ok(()) => return Ok(context),
                    Err(error) if is_busy(&error) || error.code == "volume_already_attached" => {}
                    Err(error) => return Err(self.explain_attach(id, server, &error).await),
                },
                // The field may be set while its action runs, and that may yet fail. So it is read again afterwards.
                Some(_) => {
                    self.settle(id).await?;
                    match self.read_now(id).await?.ok_or_else(|| not_found(id))?.server {
                        Some(holder) if holder == server => return Ok(context),
                        Some(other) => {
                            let fix = format!(
                                "wait until its pod there has ended; if it has none, run: hcloud volume detach {id}"
                            );
                            return Err(VolumeError::blocked(
                                format!("volume {id} is attached to server {other}"),
                                fix,
                            ));
                        }
                        None => {}
                    }
                }
            }
            if !patience.wait().await {
                return Err(VolumeError::busy(format!(
                    "server {server} or volume {id} is locked by another action"
                )));
            }
            holder = self.get(id).await?.server;
        }
    }

    /// Hetzner has no error code for a full server, and the same one for a missing server and a missing volume.
    async fn explain_attach(&self, id: u64, server: u64, error: &HcloudError) -> VolumeError {
        match self.api.server(server).await {
            Ok(None) => no_server(&server.to_string()),
            Ok(Some(found)) if found.volumes.len() >= VOLUMES_PER_SERVER.into() => VolumeError::new(
                Refusal::Exhausted,
                format!("server {server} has {} volumes, and takes no more", found.volumes.len()),
                "move a pod to another Node, or detach a volume that Kubernetes does not know",
            ),
            _ => refused(error).during(format!("attaching volume {id} to server {server}")),
        }
    }

    /// Hetzner's detach names no server. So the volume is read just before each try, and left alone if it has moved on.
    pub async fn detach(&self, id: u64, node_id: Option<&str>, kubernetes: &dyn Kubernetes) -> Result<()> {
        let server = match node_id.map(str::parse) {
            Some(Ok(server)) => Some(server),
            Some(Err(_)) => return Ok(()),
            None => None,
        };
        let _turn = match server {
            Some(server) => Some(self.turn(server).await),
            None => None,
        };
        first_attachment::end(&id.to_string(), node_id, kubernetes).await?;
        let (mut patience, mut is_settled) = (Patience::new(LOCK_PATIENCE), false);
        loop {
            let Some(volume) = self.read_now(id).await? else {
                return self.confirm_project(kubernetes).await;
            };
            let is_held = volume.server.is_some() && (server.is_none() || server == volume.server);
            if is_held {
                match self.perform(&HcloudRequest::DetachVolume { id }).await? {
                    Ok(()) => return Ok(()),
                    Err(error) if is_busy(&error) => is_settled = false,
                    Err(error) => return Err(refused(&error).during(format!("detaching volume {id}"))),
                }
            } else if is_settled || volume.server.is_some() {
                return Ok(());
            } else {
                // An attach that was begun before a restart may not show yet, nor a detach be over.
                self.settle(id).await?;
                is_settled = true;
                continue;
            }
            if !patience.wait().await {
                return Err(VolumeError::busy(format!(
                    "volume {id} or its server is locked by another action"
                )));
            }
        }
    }

    async fn turn(&self, server: u64) -> OwnedMutexGuard<()> {
        let mut turns = self.turns.lock().await;
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = Arc::clone(turns.entry(server).or_default());
        drop(turns);
        turn.lock_owned().await
    }
}
