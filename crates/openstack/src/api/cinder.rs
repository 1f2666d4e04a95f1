//! Volumes, snapshots and backups.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::{Method, StatusCode};
use kubemoor_support::lenient::{or_default, scalar};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::{Attempt, CatalogCall, CatalogService, OpenStackApi, object_in};

pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, Deserialize)]
pub struct CinderVolume {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub status: String,
    /// In GiB.
    pub size: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub availability_zone: String,
    #[serde(default, deserialize_with = "or_default")]
    pub multiattach: bool,
    /// Only the completed ones.
    pub attachments: Vec<CompletedAttachment>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: Metadata,
    pub snapshot_id: Option<String>,
    pub source_volid: Option<String>,
    #[serde(default, deserialize_with = "utc")]
    pub created_at: Option<Timestamp>,
    #[serde(default, deserialize_with = "utc")]
    pub updated_at: Option<Timestamp>,
}

#[derive(Clone, Deserialize)]
pub struct CompletedAttachment {
    /// `None` if it is attached to something other than a server.
    pub server_id: Option<String>,
    pub device: Option<String>,
}

/// An attachment in any state.
#[derive(Deserialize)]
pub struct CinderAttachment {
    pub id: String,
    pub status: String,
    pub instance: Option<String>,
    pub volume_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKind {
    Snapshot,
    Backup,
}

/// A snapshot or a backup.
#[derive(Deserialize)]
pub struct VolumeCopy {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub size: u64,
    pub volume_id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    #[serde(default, deserialize_with = "utc")]
    pub created_at: Option<Timestamp>,
    /// The rest are a backup's.
    #[serde(default, deserialize_with = "utc")]
    pub data_timestamp: Option<Timestamp>,
    pub snapshot_id: Option<String>,
    pub fail_reason: Option<String>,
}

#[derive(Default, Serialize)]
pub struct NewVolume {
    pub name: String,
    pub description: &'static str,
    pub size: u64,
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_volid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_id: Option<String>,
    /// For Cinder's scheduler: lists of volume IDs.
    #[serde(skip)]
    pub hints: BTreeMap<&'static str, Vec<String>>,
}

#[derive(Serialize)]
pub struct NewCopy<'a> {
    pub name: &'a str,
    pub description: &'static str,
    pub volume_id: &'a str,
    pub force: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability_zone: Option<&'a str>,
}

#[derive(Deserialize)]
pub struct VolumeType {
    pub id: String,
    pub name: String,
    /// Older clouds show these to administrators only.
    pub extra_specs: Option<Metadata>,
}

/// The project's quotas, where a negative limit is none.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quotas {
    pub max_total_volumes: i64,
    pub total_volumes_used: i64,
    pub max_total_volume_gigabytes: i64,
    pub total_gigabytes_used: i64,
}

/// Cinder's times are UTC, and do not say so.
fn utc<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(scalar::<D, DateTime>(deserializer)?.and_then(|time| Offset::UTC.to_timestamp(time).ok()))
}

impl CinderVolume {
    /// Each server once. During a live migration, Cinder lists it twice.
    pub fn servers(&self) -> Vec<String> {
        let mut servers: Vec<_> = self.attachments.iter().filter_map(|one| one.server_id.clone()).collect();
        servers.sort();
        servers.dedup();
        servers
    }

    pub fn is_attached_to(&self, server: &str) -> bool {
        self.attachments.iter().any(|one| one.server_id.as_deref() == Some(server))
    }
}

impl CopyKind {
    pub fn noun(self) -> &'static str {
        if self == Self::Snapshot { "snapshot" } else { "backup" }
    }

    fn collection(self) -> &'static str {
        if self == Self::Snapshot { "snapshots" } else { "backups" }
    }

    /// The name of an operation for the metrics, from those for a snapshot and for a backup.
    fn operation(self, [snapshot, backup]: [&'static str; 2]) -> &'static str {
        if self == Self::Snapshot { snapshot } else { backup }
    }
}

fn call<'a>(operation: &'static str, path: &'a [&'a str]) -> CatalogCall<'a> {
    CatalogCall::new(CatalogService::BlockStorage, operation, path)
}

impl OpenStackApi {
    async fn post<T: DeserializeOwned>(&self, call: CatalogCall<'_>, key: &str, json: &Value) -> Attempt<T> {
        match self.attempt(Method::POST, call, Some(json)).await? {
            Ok(answer) => object_in(&answer, key).map(Ok),
            Err(rejection) => Ok(Err(rejection)),
        }
    }

    pub async fn volumes(&self, name: Option<&str>) -> Result<Vec<CinderVolume>, CloudError> {
        let query = name.map(|name| ("name", name));
        self.whole_list(call("list_volumes", &["volumes", "detail"]).query(query.as_slice()), "volumes", None)
            .await
    }

    pub async fn volume(&self, id: &str) -> Result<Option<CinderVolume>, CloudError> {
        self.find(call("get_volume", &["volumes", id]), "volume").await
    }

    pub async fn create_volume(&self, volume: &NewVolume) -> Attempt<CinderVolume> {
        let mut json = json!({"volume": volume});
        if !volume.hints.is_empty() {
            json["OS-SCH-HNT:scheduler_hints"] = json!(volume.hints);
        }
        let version = volume.backup_id.as_ref().map(|_| "3.47");
        self.post(call("create_volume", &["volumes"]).version(version), "volume", &json).await
    }

    pub async fn delete_volume(&self, id: &str) -> Attempt {
        Ok(self.attempt(Method::DELETE, call("delete_volume", &["volumes", id]), None).await?.map(drop))
    }

    pub async fn extend_volume(&self, id: &str, size: u64, is_attached: bool) -> Attempt {
        let (path, json) = (["volumes", id, "action"], json!({"os-extend": {"new_size": size}}));
        let call = call("extend_volume", &path).version(is_attached.then_some("3.42"));
        Ok(self.attempt(Method::POST, call, Some(&json)).await?.map(drop))
    }

    /// `None` if the cloud is too old to show them.
    pub async fn attachments_of(&self, volume: &str) -> Result<Option<Vec<CinderAttachment>>, CloudError> {
        let query = [("volume_id", volume)];
        let call = call("list_attachments", &["attachments"]).query(&query).version(Some("3.27"));
        let first = self.get(call).await?;
        if first.status == StatusCode::NOT_ACCEPTABLE {
            return Ok(None);
        }
        let mut all: Vec<CinderAttachment> = self.whole_list(call, "attachments", Some(first)).await?;
        // Cinder ignores a filter that its operator has not allowed.
        all.retain(|attachment| attachment.volume_id == volume);
        Ok(Some(all))
    }

    pub async fn delete_attachment(&self, id: &str) -> Attempt {
        let path = ["attachments", id];
        Ok(self
            .attempt(Method::DELETE, call("delete_attachment", &path).version(Some("3.27")), None)
            .await?
            .map(drop))
    }

    /// Cinder's latest word on why something has failed.
    pub async fn message_about(&self, id: &str) -> Result<Option<String>, CloudError> {
        #[derive(Deserialize)]
        struct Message {
            resource_uuid: Option<String>,
            user_message: String,
        }
        let query = [("resource_uuid", id)];
        let call = call("list_messages", &["messages"]).query(&query).version(Some("3.5"));
        let messages: Vec<Message> = self.whole_list(call, "messages", None).await?;
        Ok(messages
            .into_iter()
            .find(|one| one.resource_uuid.as_deref() == Some(id))
            .map(|one| one.user_message))
    }

    pub async fn quotas(&self) -> Result<Quotas, CloudError> {
        #[derive(Deserialize)]
        struct Limits {
            absolute: Quotas,
        }
        object_in(&self.get(call("get_limits", &["limits"])).await?, "limits")
            .map(|Limits { absolute }| absolute)
    }

    pub async fn volume_types(&self) -> Result<Vec<VolumeType>, CloudError> {
        self.whole_list(call("list_volume_types", &["types"]), "volume_types", None).await
    }

    /// The filter is only a hint to Cinder, so check the result.
    pub async fn copies(
        &self,
        kind: CopyKind,
        filter: Option<(&str, &str)>,
    ) -> Result<Vec<VolumeCopy>, CloudError> {
        let path = [kind.collection(), "detail"];
        let call = call(kind.operation(["list_snapshots", "list_backups"]), &path).query(filter.as_slice());
        self.whole_list(call, kind.collection(), None).await
    }

    pub async fn copy(&self, kind: CopyKind, id: &str) -> Result<Option<VolumeCopy>, CloudError> {
        self.find(call(kind.operation(["get_snapshot", "get_backup"]), &[kind.collection(), id]), kind.noun())
            .await
    }

    /// Returns its ID.
    pub async fn create_copy(&self, kind: CopyKind, copy: &NewCopy<'_>) -> Attempt<String> {
        #[derive(Deserialize)]
        struct Made {
            id: String,
        }
        let version = match kind {
            CopyKind::Backup if copy.availability_zone.is_some() => Some("3.51"),
            CopyKind::Backup if !copy.metadata.is_empty() => Some("3.43"),
            _ => None,
        };
        let path = [kind.collection()];
        let call = call(kind.operation(["create_snapshot", "create_backup"]), &path).version(version);
        Ok(self.post(call, kind.noun(), &json!({kind.noun(): copy})).await?.map(|Made { id }| id))
    }

    pub async fn delete_copy(&self, kind: CopyKind, id: &str) -> Attempt {
        let path = [kind.collection(), id];
        let call = call(kind.operation(["delete_snapshot", "delete_backup"]), &path);
        Ok(self.attempt(Method::DELETE, call, None).await?.map(drop))
    }
}
