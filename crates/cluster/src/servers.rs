//! What making servers reads and writes in the cluster.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PostParams, Preconditions};
use kube::core::Request;
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::keys;
use kubemoor_core::servers::{Ledger, SecretKey};
use serde_json::{Value, json};

use crate::patches::in_seconds;
use crate::wire::{Wire, WireGroup, WireNode};
use crate::writer::patch_params;
use crate::{ApiError, Cluster, Writer, decode};

impl Cluster {
    pub async fn group(&self, name: &str) -> Result<Option<NodeGroup>, ApiError> {
        Ok(self.objects(WireGroup::requests().url_path).get(name).await?.map(WireGroup::reduce))
    }

    /// The UID of the Service `default/kubernetes`.
    pub async fn api_service_uid(&self) -> Result<Option<String>, ApiError> {
        let service: Option<Value> =
            self.objects("/api/v1/namespaces/default/services").get("kubernetes").await?;
        Ok(service.and_then(|service| service["metadata"]["uid"].as_str().map(str::to_owned)))
    }

    /// `None` if there is no such Secret, or it has no such key.
    pub async fn secret_value(
        &self,
        namespace: &str,
        SecretKey { name, key }: &SecretKey,
    ) -> Result<Option<Vec<u8>>, ApiError> {
        let secret: Option<Value> =
            self.objects(format!("/api/v1/namespaces/{namespace}/secrets")).get(name).await?;
        Ok(secret.and_then(|secret| STANDARD.decode(secret["data"][key].as_str()?).ok()))
    }
}

impl Writer {
    /// Fails if the group has changed since it was read.
    pub async fn store_ledger(&self, group: &NodeGroup, ledger: &Ledger) -> Result<NodeGroup, ApiError> {
        let metadata = json!({"uid": group.uid, "resourceVersion": group.resource_version});
        let patch = Patch::Merge(json!({"metadata": metadata, "status": {"servers": ledger}}));
        let request = WireGroup::requests().patch_subresource("status", &group.name, &patch_params(), &patch);
        decode::answer(&self.write(request).await?).map(WireGroup::reduce)
    }

    pub async fn stamp_group(&self, group: &NodeGroup) -> Result<NodeGroup, ApiError> {
        let patch = Patch::Merge(
            json!({"metadata": {"uid": group.uid, "annotations": {keys::GROUP_UID: group.uid}}}),
        );
        let request = WireGroup::requests().patch(&group.name, &patch_params(), &patch);
        decode::answer(&self.write(request).await?).map(WireGroup::reduce)
    }

    /// The controller manager deletes the token once it has expired.
    pub async fn create_bootstrap_token(
        &self,
        (id, secret): (&str, &str),
        group: &str,
        server: &str,
        expiry: Timestamp,
    ) -> Result<(), ApiError> {
        let token = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "bootstrap.kubernetes.io/token",
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "stringData": {
                "description": format!("Made by Kubemoor for server {server}"),
                "token-id": id,
                "token-secret": secret,
                "expiration": in_seconds(expiry),
                "usage-bootstrap-authentication": "true",
                "usage-bootstrap-signing": "true",
                "auth-extra-groups": group,
            },
        });
        let secrets = Request::new("/api/v1/namespaces/kube-system/secrets");
        self.write(secrets.create(&PostParams::default(), token.to_string().into_bytes())).await.map(drop)
    }

    /// For a Node whose server has just been destroyed, whatever its status says.
    pub async fn delete_node_of_destroyed_server(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        match self.write(WireNode::requests().delete(name, &params)).await {
            Ok(_) | Err(ApiError::NotFound(_) | ApiError::Conflict) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
