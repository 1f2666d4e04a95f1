//! Single requests on any kind, for the CSI driver and the commands that work on volumes.

use kube::api::{DeleteParams, GetParams, ListParams, Patch, PostParams, Preconditions};
use kube::core::Request;
use kubemoor_core::cluster::Node;
use kubemoor_core::cluster::OddObject;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::call::Built;
use crate::wire::{Wire, WireNode};
use crate::writer::patch_params;
use crate::{ApiError, Cluster, decode};

pub(crate) const PAGE_SIZE: u32 = 500;

/// One collection. Callers decode only the fields that they read, or a `Value` to lose none.
pub struct Objects<'a> {
    cluster: &'a Cluster,
    requests: Request,
    params: ListParams,
}

impl Cluster {
    /// `path` is the collection's, such as `/api/v1/persistentvolumes`.
    pub fn objects(&self, path: impl Into<String>) -> Objects<'_> {
        Objects { cluster: self, requests: Request::new(path), params: ListParams::default() }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>, ApiError> {
        let mut odd = Vec::new();
        let nodes = self.models::<WireNode>(&mut odd).await;
        log_left_out(&odd);
        nodes
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.objects(WireNode::requests().url_path).get(name).await?.map(WireNode::reduce))
    }

    /// Lists a kind across the cluster. Objects that are odd are added to `odd`.
    pub async fn models<W: Wire>(&self, odd: &mut Vec<OddObject>) -> Result<Vec<W::Model>, ApiError> {
        self.list(&W::requests(), &ListParams::default(), W::KIND, W::reduce, odd).await
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    /// Lists a collection page by page. Objects that are odd are added to `odd`.
    async fn list<T: DeserializeOwned, Model>(
        &self,
        requests: &Request,
        params: &ListParams,
        kind: &str,
        reduce: impl Fn(T) -> Model,
        odd: &mut Vec<OddObject>,
    ) -> Result<Vec<Model>, ApiError> {
        let (mut all, mut params) = (Vec::new(), params.clone().limit(PAGE_SIZE));
        loop {
            self.pace().await;
            let page = decode::page(kind, &self.call(requests.list(&params)).bytes().await?)?;
            all.extend(page.items.into_iter().filter_map(|item| item.sort(odd)).map(&reduce));
            params.continue_token = page.next;
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }
}

impl Objects<'_> {
    /// Narrows its lists to the objects in which `field` has this value. The value must be the name of an object, as
    /// those need no escaping.
    pub(crate) fn having(self, field: &str, name: &str) -> Self {
        Self { params: self.params.fields(&format!("{field}={name}")), ..self }
    }

    /// Lists a single object, to find out whether the role allows a list.
    pub(crate) async fn try_list(&self) -> Result<(), ApiError> {
        self.send::<IgnoredAny>(self.requests.list(&self.params.clone().limit(1))).await.map(drop)
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        match self.send(self.requests.get(name, &GetParams::default())).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// An object that cannot be decoded is left out, and named in the log.
    pub async fn list<T: DeserializeOwned>(&self) -> Result<Vec<T>, ApiError> {
        let (plural, mut odd) = (self.requests.url_path.rsplit('/').next().unwrap_or_default(), Vec::new());
        let objects =
            self.cluster.list(&self.requests, &self.params, plural, |object| object, &mut odd).await;
        log_left_out(&odd);
        objects
    }

    /// Like [`Self::list`], but fails if any object cannot be decoded. Use it to conclude that an object does not
    /// exist.
    pub async fn list_whole<T: DeserializeOwned>(&self) -> Result<Vec<T>, ApiError> {
        let (plural, mut odd) = (self.requests.url_path.rsplit('/').next().unwrap_or_default(), Vec::new());
        let objects =
            self.cluster.list(&self.requests, &self.params, plural, |object| object, &mut odd).await?;
        let left_out = odd.iter().find(|object| object.is_left_out);
        left_out.map_or(Ok(objects), |object| Err(ApiError::Unavailable(object.finding().message)))
    }

    pub async fn create(&self, object: &Value) -> Result<Value, ApiError> {
        self.send(self.requests.create(&PostParams::default(), object.to_string().into_bytes())).await
    }

    /// A JSON merge patch. A `resourceVersion` or `uid` in it is a precondition.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        self.send(self.requests.patch(name, &patch_params(), &Patch::Merge(patch))).await
    }

    /// Deletes the object only if it has this UID, so that a newer object of the same name is safe.
    pub async fn delete(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        self.send::<IgnoredAny>(self.requests.delete(name, &params)).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(&self, request: Built) -> Result<T, ApiError> {
        self.cluster.pace().await;
        self.cluster.call(request).object().await
    }
}

fn log_left_out(odd: &[OddObject]) {
    for finding in odd.iter().filter(|object| object.is_left_out).map(OddObject::finding) {
        tracing::warn!(code = finding.code.as_str(), "{finding}");
    }
}
