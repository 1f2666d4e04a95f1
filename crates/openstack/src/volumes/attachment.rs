//! Attaching and detaching. An attach is done when both Nova and Cinder have it, and a detach when neither has.
//!
//! A volume's status speaks of its latest change, not of one server, so decisions go by the server's own attachment.

use kubemoor_core::abridged;
use kubemoor_provider::volumes::{
    Kubernetes, PublishRequest, Refusal, Result, VolumeBackend, VolumeContext, VolumeError, first_attachment,
};
use kubemoor_support::http::StatusCode;
use tokio::time::Instant;

use super::backend::{CinderVolumes, refused};
use super::creation::{cannot_be_shared, is_untouched};
use super::uuid;
use crate::api::Rejection;
use crate::api::cinder::CinderVolume;
use crate::conventions::evacuation;

fn is_at_rest(volume: &CinderVolume) -> bool {
    matches!(&*volume.status, "available" | "in-use")
}

fn attach_refused(rejection: &Rejection) -> VolumeError {
    let (refusal, fix) = match rejection.status {
        StatusCode::NOT_FOUND => {
            (Refusal::NotFound, "check that cloud.conf names this server's project and region")
        }
        StatusCode::FORBIDDEN => (
            Refusal::Exhausted,
            "if the server has too many disks, set node-volume-attach-limit; otherwise give the user the role member",
        ),
        StatusCode::CONFLICT => (Refusal::Blocked, "unlock the server, or bring it back to ACTIVE"),
        _ => {
            (Refusal::Blocked, "if the answer names two zones, keep the pod in the volume's; otherwise wait")
        }
    };
    VolumeError::new(refusal, &rejection.detail, fix)
}

impl CinderVolumes {
    pub async fn attach(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext> {
        let (id, server) = (uuid(request.volume_id, "volume")?, uuid(request.node_id, "server")?);
        let _operation = self.listing.join();
        let mut volume = self.get(&id).await?;
        if request.is_shared && !volume.multiattach {
            return Err(cannot_be_shared());
        }
        let untouched = async { Ok(is_untouched(&volume, request.volume_context)) };
        let mut context = first_attachment::begin(request, kubernetes, untouched).await?;

        let (mut watch, mut is_asked) = (self.watch(&id), false);
        loop {
            let is_idle = is_at_rest(&volume);
            // Nova need not be asked before a first attach, nor while Cinder shows it under way.
            let is_plain = if is_asked { !is_idle } else { volume.status == "available" };
            if volume.is_attached_to(&server) && volume.status != "detaching" {
                if self.api.nova_has(&server, &id).await? {
                    break;
                }
                self.release_stale(&volume, Some(&server)).await?;
            } else if !is_asked && is_idle {
                self.begin_attach(&volume, &server, request.is_shared).await?;
                (watch, is_asked) = (self.watch(&id), true);
            } else if !is_plain && !self.api.nova_has(&server, &id).await? {
                if is_asked {
                    return Err(self.undone("attach_volume", &id, &server).await);
                }
                self.wait_for_others(&volume).await?;
            }
            volume = watch
                .next_present(&format!("{}, and not attached to server {server}", volume.status))
                .await?;
        }
        let own = volume.attachments.iter().find(|one| one.server_id.as_ref() == Some(&server));
        context
            .extend(own.and_then(|one| one.device.clone()).map(|device| ("DevicePath".to_owned(), device)));
        Ok(context)
    }

    async fn begin_attach(&self, volume: &CinderVolume, server: &str, is_shared: bool) -> Result<()> {
        let id = &volume.id;
        // Nova would attach a volume of a multi-attach type a second time, whatever the claim's access mode.
        if !is_shared && !volume.attachments.is_empty() {
            let cause = format!("volume {id} is attached to server {}", abridged(volume.servers()));
            let fix = format!(
                "wait until its pod there has ended; if it has none, run: openstack server remove volume SERVER {id}"
            );
            return Err(VolumeError::blocked(cause, fix));
        }
        match self.api.attach_volume(server, id, volume.multiattach).await? {
            // An earlier try's attach may have reached Nova, and not Cinder yet.
            Err(rejection) if !self.api.nova_has(server, id).await? => Err(attach_refused(&rejection)),
            _ => Ok(()),
        }
    }

    /// For a volume that is neither at rest nor on its way to this server.
    async fn wait_for_others(&self, volume: &CinderVolume) -> Result<()> {
        match &*volume.status {
            "reserved" | "attaching" => self.release_stale(volume, None).await,
            status if status.starts_with("error") || status == "maintenance" => {
                let cause = self.failure("volume", &volume.id, status).await;
                Err(VolumeError::blocked(cause, "ask the cloud's operator, who can reset its state"))
            }
            _ => Ok(()),
        }
    }

    /// Nova undoes what it cannot finish, and tells only an administrator why.
    async fn undone(&self, action: &str, id: &str, server: &str) -> VolumeError {
        let request = self.api.latest_request(server, action).await.ok().flatten();
        let fix = match request {
            Some(request) => {
                format!("an administrator sees why with: openstack server event show {server} {request}")
            }
            None => format!("an administrator sees why with: openstack server event list {server}"),
        };
        let cause = if action == "attach_volume" {
            format!("Nova has accepted to attach volume {id} to server {server}, and has undone that")
        } else {
            format!(
                "Nova has given up detaching volume {id} from server {server}, whose guest may not let go of it"
            )
        };
        VolumeError::new(Refusal::Failed, cause, fix)
    }

    pub async fn detach(
        &self,
        handle: &str,
        node_id: Option<&str>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<()> {
        let (id, _operation) = (uuid(handle, "volume")?, self.listing.join());
        let Some(volume) = self.look(&id, Instant::now()).await? else {
            return self.confirm_project(kubernetes).await;
        };
        first_attachment::end(handle, node_id, kubernetes).await?;
        let servers =
            node_id.map_or_else(|| volume.servers(), |node_id| Vec::from_iter(uuid(node_id, "server").ok()));
        for server in servers {
            self.detach_from(volume.clone(), &server).await?;
        }
        Ok(())
    }

    async fn detach_from(&self, mut volume: CinderVolume, server: &str) -> Result<()> {
        let id = volume.id.clone();
        let (mut watch, mut is_asked) = (self.watch(&id), false);
        loop {
            let is_under_way = is_asked && volume.status == "detaching";
            if !is_under_way && !self.api.nova_has(server, &id).await? {
                // Nova may have finished since the volume was read.
                volume = self.get(&id).await?;
                if !self.has_record_for(&volume, server).await? {
                    return Ok(());
                }
                self.release_stale(&volume, Some(server)).await?;
            } else if is_at_rest(&volume) && !is_asked {
                is_asked = self.begin_detach(&id, server).await?;
                watch = if is_asked { self.watch(&id) } else { watch };
            } else if is_at_rest(&volume) && volume.is_attached_to(server) {
                return Err(self.undone("detach_volume", &id, server).await);
            }
            match watch.next(&format!("{}, and not detached from server {server}", volume.status)).await? {
                Some(next) => volume = next,
                None => return Ok(()),
            }
        }
    }

    /// Returns false if the volume's state has changed meanwhile.
    async fn begin_detach(&self, id: &str, server: &str) -> Result<bool> {
        let Err(rejection) = self.api.detach_volume(server, id).await? else { return Ok(true) };
        match rejection.status {
            StatusCode::NOT_FOUND => Ok(false),
            StatusCode::CONFLICT => {
                let fix =
                    format!("unlock the server if it is locked. If its host is down, {}", evacuation(server));
                Err(VolumeError::blocked(&rejection.detail, fix))
            }
            _ => Err(refused(&rejection, Refusal::Busy, "wait; if it lasts, ask the cloud's operator")),
        }
    }
}
