//! Reading and writing the Lease, with only `get`, `create` and `update`.

use std::collections::BTreeMap;

use kube::api::{GetParams, PostParams};
use kube::core::Request;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ApiError, Cluster};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct LeaseObject {
    pub metadata: LeaseMeta,
    pub spec: LeaseSpec,
}

/// A Lease's metadata. Fields that Kubemoor does not use are written back unchanged.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseMeta {
    name: String,
    /// Empty for a Lease that does not exist yet.
    pub resource_version: String,
    pub annotations: BTreeMap<String, String>,
    /// The server keeps these if an update leaves them out.
    #[serde(skip_serializing, rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// A Lease's spec. Its times are only compared for equality with earlier reads, so they are kept as text and cannot
/// fail to parse.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseSpec {
    pub holder_identity: Option<String>,
    pub lease_duration_seconds: Option<i32>,
    pub acquire_time: Option<String>,
    pub renew_time: Option<String>,
    pub lease_transitions: Option<i32>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone)]
pub(super) struct LeaseRecord {
    pub cluster: Cluster,
    pub namespace: String,
    pub name: String,
}

impl LeaseObject {
    pub fn exists(&self) -> bool {
        !self.metadata.resource_version.is_empty()
    }
}

impl LeaseRecord {
    fn requests(&self) -> Request {
        Request::new(format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace))
    }

    /// Returns an empty Lease if there is none.
    pub async fn read(&self) -> Result<LeaseObject, ApiError> {
        match self.cluster.call(self.requests().get(&self.name, &GetParams::default())).object().await {
            Err(ApiError::NotFound(_)) => Ok(LeaseObject::default()),
            outcome => outcome,
        }
    }

    /// Fails with a conflict if the Lease has changed, or has been made, since it was read.
    pub async fn write(&self, mut lease: LeaseObject) -> Result<LeaseObject, ApiError> {
        lease.metadata.name.clone_from(&self.name);
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease.metadata, "spec": lease.spec,
        });
        let (body, params) = (body.to_string().into_bytes(), PostParams::default());
        let request = if lease.exists() {
            self.requests().replace(&self.name, &params, body)
        } else {
            self.requests().create(&params, body)
        };
        self.cluster.call(request).object().await
    }
}
