use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::StatusCode;
use kubemoor_support::lenient::or_default;
use serde::Deserialize;

use super::errors::{body, is_not_found, rejection};
use super::requests::{HcloudLabels, HcloudRequest};
use super::servers::HcloudName;
use super::{HcloudAction, HcloudApi, HcloudError};

#[derive(Clone, Deserialize)]
pub(crate) struct HcloudVolume {
    pub id: u64,
    pub name: String,
    /// In GiB.
    pub size: u64,
    pub status: String,
    /// The key must be there, so that an odd answer does not pass for a detached volume.
    #[serde(deserialize_with = "Option::deserialize")]
    pub server: Option<u64>,
    pub location: HcloudName,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: HcloudLabels,
    #[serde(default, deserialize_with = "or_default")]
    pub protection: Protection,
}

#[derive(Clone, Default, Deserialize)]
pub(crate) struct Protection {
    pub delete: bool,
}

/// A write that Hetzner has accepted.
#[derive(Default, Deserialize)]
pub(crate) struct Started {
    pub volume: Option<HcloudVolume>,
    pub server: Option<super::HcloudServer>,
    pub action: Option<HcloudAction>,
}

impl HcloudApi {
    /// All of them, or an error: a volume that is missing here is taken for detached.
    pub async fn volumes(&self, name: Option<&str>) -> Result<Vec<HcloudVolume>, CloudError> {
        let mut listed = self.list("list_volumes", "volumes", name.map(|name| ("name", name))).await?;
        match listed.gaps.pop() {
            Some(gap) => Err(CloudError::new(ErrorKind::BadAnswer, gap.message).with_fix(gap.fix)),
            None if listed.has_shrunk => {
                Err(CloudError::new(ErrorKind::BadAnswer, "volumes were deleted while they were listed"))
            }
            None => Ok(listed.items),
        }
    }

    /// `None` only if Hetzner itself says that the project has no such volume.
    pub async fn volume(&self, id: u64) -> Result<Option<HcloudVolume>, CloudError> {
        #[derive(Deserialize)]
        struct One {
            volume: HcloudVolume,
        }
        let answer = self.get("get_volume", &["volumes", &id.to_string()], &[]).await?;
        if is_not_found(&answer) { Ok(None) } else { body(&answer).map(|One { volume }| Some(volume)) }
    }

    /// The latest 50, newest first.
    pub async fn volume_actions(&self, id: u64) -> Result<Vec<HcloudAction>, CloudError> {
        #[derive(Deserialize)]
        struct Many {
            actions: Vec<HcloudAction>,
        }
        let (id, query) = (id.to_string(), [("sort", "id:desc"), ("per_page", "50")]);
        body(&self.get("list_volume_actions", &["volumes", &id, "actions"], &query).await?)
            .map(|Many { actions }| actions)
    }

    /// Sends a write. After the outer error it may have happened; after the inner one it has not.
    pub async fn start(&self, request: &HcloudRequest) -> Result<Result<Started, HcloudError>, CloudError> {
        let answer = self.send(request).await?;
        match answer.status {
            StatusCode::NO_CONTENT => Ok(Ok(Started::default())),
            StatusCode::OK | StatusCode::CREATED => answer.json().map(Ok),
            _ => rejection(&answer).map(Err),
        }
    }
}
