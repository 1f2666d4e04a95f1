//! Attachments that Cinder has and Nova does not know. One that is left over keeps its volume from every server.

use jiff::{SignedDuration, Timestamp};
use kubemoor_provider::volumes::{Refusal, Result};
use kubemoor_support::http::StatusCode;

use super::backend::{CinderVolumes, refused};
use crate::api::cinder::{CinderAttachment, CinderVolume};

/// Nova records an attachment before Cinder does, and drops it afterwards. The age only guards against the moments
/// between.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(1);

impl CinderVolumes {
    /// The volume's attachments in every state, as far as the cloud shows them.
    async fn records(&self, volume: &CinderVolume) -> Result<Vec<CinderAttachment>> {
        if volume.status == "available" || self.settings.ignores_microversions {
            return Ok(Vec::new());
        }
        Ok(self.api.attachments_of(&volume.id).await?.unwrap_or_default())
    }

    pub async fn has_record_for(&self, volume: &CinderVolume, server: &str) -> Result<bool> {
        let is_its = |record: &CinderAttachment| record.instance.as_deref() == Some(server);
        Ok(volume.is_attached_to(server) || self.records(volume).await?.iter().any(is_its))
    }

    /// Deletes the records that Nova does not know, once the volume has not changed for a while: those of `server`, or
    /// without one the unfinished ones of any server. Nova knows the volume throughout a migration, so none goes then.
    pub async fn release_stale(&self, volume: &CinderVolume, server: Option<&str>) -> Result<()> {
        if volume.updated_at.is_none_or(|updated| Timestamp::now().duration_since(updated) < STALE_AFTER) {
            return Ok(());
        }
        for record in self.records(volume).await? {
            let is_suspect =
                |instance: &&str| server.map_or(record.status != "attached", |server| server == *instance);
            let Some(instance) = record.instance.as_deref().filter(is_suspect) else { continue };
            if self.api.nova_has(instance, &volume.id).await? {
                continue;
            }
            match self.api.delete_attachment(&record.id).await? {
                Err(rejection) if rejection.status != StatusCode::NOT_FOUND => {
                    let fix = format!("ask the cloud's operator to delete the attachment {}", record.id);
                    let attempt = format!(
                        "freeing volume {} from server {instance}, which Nova does not have it on",
                        volume.id
                    );
                    return Err(refused(&rejection, Refusal::Blocked, &fix).during(attempt));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
