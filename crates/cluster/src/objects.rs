//! Single requests on any kind, for the CSI driver and the commands that work on volumes.

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PostParams, Preconditions};
use kube::core::Request;
use kubemoor_core::cluster::Node;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::client::with_deadline;
use crate::snapshot::PAGE_SIZE;
use crate::wire::WireNode;
use crate::writer::patch_params;
use crate::{ApiError, Cluster};

/// One collection. Callers decode only the fields that they read, or a `Value` to lose none.
pub struct Objects<'a> {
    cluster: &'a Cluster,
    requests: Request,
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    metadata: PageMetadata,
}

#[derive(Deserialize)]
struct PageMetadata {
    #[serde(default, rename = "continue")]
    next: String,
}

impl Cluster {
    /// `path` is the collection's, such as `/api/v1/persistentvolumes`.
    pub fn objects(&self, path: impl Into<String>) -> Objects<'_> {
        Objects { cluster: self, requests: Request::new(path) }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>, ApiError> {
        self.list::<WireNode>().await
    }
}

impl Objects<'_> {
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        match self.send(self.requests.get(name, &GetParams::default())).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub async fn list<T: DeserializeOwned>(&self) -> Result<Vec<T>, ApiError> {
        let (mut all, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        loop {
            let Page { items, metadata } = self.send(self.requests.list(&params)).await?;
            all.extend::<Vec<T>>(items);
            if metadata.next.is_empty() {
                return Ok(all);
            }
            params.continue_token = Some(metadata.next);
        }
    }

    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        self.send(self.requests.create(&PostParams::default(), object.to_string().into_bytes())).await
    }

    /// A JSON merge patch. A `resourceVersion` or `uid` in it is a precondition.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(self.requests.patch(name, &patch_params(), &Patch::Merge(patch))).await
    }

    /// Deletes the object with this UID, and no successor of it.
    pub async fn delete(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        self.send::<IgnoredAny>(self.requests.delete(name, &params)).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<T, ApiError> {
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.cluster.pace().await;
        with_deadline(self.cluster.client.request(request)).await
    }
}
