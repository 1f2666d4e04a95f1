//! Users who may do only what they are granted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{from_value, json};

use super::ControlPlane;
use crate::{hex, wait_for};

const NAMESPACE: &str = "kube-system";
const TOKEN_SECONDS: u32 = 30 * 24 * 3600;
const GRANT_TIMEOUT: Duration = Duration::from_secs(30);

/// A ServiceAccount in `kube-system`, with a token.
#[derive(Clone)]
pub struct User {
    name: String,
    kubeconfig: PathBuf,
    client: Client,
}

impl User {
    /// The name by which the API server knows this user.
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{NAMESPACE}:{}", self.name)
    }

    /// A kubeconfig with this user's token.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A client that acts as this user.
    pub fn client(&self) -> Client {
        self.client.clone()
    }
}

impl ControlPlane {
    /// Creates a user with `rules` in every namespace, and waits until they are in force.
    pub async fn user(&self, name: &str, rules: impl IntoIterator<Item = PolicyRule>) -> Result<User> {
        let post = PostParams::default();
        let accounts = Api::<ServiceAccount>::namespaced(self.client(), NAMESPACE);
        accounts.create(&post, &from_value(json!({"metadata": {"name": name}}))?).await?;
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let issued: TokenRequest = accounts.create_subresource("token", name, &post, &request).await?;
        let token = issued.status.context("the API server issued no token")?.token;

        let role = role_name(name);
        let binding: ClusterRoleBinding = from_value(json!({
            "metadata": {"name": role},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": NAMESPACE, "name": name}],
        }))?;
        Api::all(self.client()).create(&post, &binding).await?;

        let (kubeconfig, client) =
            self.backend().connect(self.dir(), &format!("user-{name}"), &token).await?;
        let user = User { name: name.to_owned(), kubeconfig, client };
        self.set_rules(&user, rules).await?;
        Ok(user)
    }

    /// Replaces the user's rules, and waits until the new ones are in force and the old ones are not.
    pub async fn set_rules(&self, user: &User, rules: impl IntoIterator<Item = PolicyRule>) -> Result<()> {
        // The authorizer sees a role change all at once. When it allows a path that only this version of
        // the role names, and at which nothing is served, the rest of the change has arrived too.
        let marker = format!("/testbed/{}", hex::random()?);
        let marker_rule = from_value(json!({"nonResourceURLs": [marker], "verbs": ["get"]}))?;
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": role_name(&user.name)},
            "rules": rules.into_iter().chain([marker_rule]).collect::<Vec<_>>(),
        });
        Api::<ClusterRole>::all(self.client())
            .patch(&role_name(&user.name), &PatchParams::apply("testbed").force(), &Patch::Apply(role))
            .await?;

        let review: SubjectAccessReview = from_value(json!({
            "spec": {"user": user.username(), "nonResourceAttributes": {"path": marker, "verb": "get"}},
        }))?;
        wait_for(&format!("the rules of {} to be in force", user.name), GRANT_TIMEOUT, async || {
            let status = Api::all(self.client()).create(&PostParams::default(), &review).await?.status;
            ensure!(status.as_ref().is_some_and(|status| status.allowed), "{status:?}");
            Ok(())
        })
        .await
    }
}

fn role_name(user: &str) -> String {
    format!("testbed:{user}")
}
