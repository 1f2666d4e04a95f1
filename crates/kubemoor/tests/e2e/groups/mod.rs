mod import;
mod kops;
mod lifecycle;
mod openstack;
mod selection;

use anyhow::ensure;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kubemoor_testbed::eventually;
use kubemoor_testbed::rbac::{self, PolicyRule};
use serde_json::{Value, json};

use crate::harness::{PATIENCE, TestCluster, kubemoor, with_volumes};

/// A role with what NodeGroups need beyond it.
pub fn with_groups(rules: Vec<PolicyRule>) -> Vec<PolicyRule> {
    let mut rules = with_volumes(rules);
    rules.push(rbac::rule("kubemoor.dev", "nodegroups", &["list", "watch"]));
    rules.push(rbac::rule("kubemoor.dev", "nodegroups/status", &["patch"]));
    rules
}

/// With the CRD installed.
async fn k8s(rules: Vec<PolicyRule>) -> TestCluster {
    let k8s = TestCluster::start(with_groups(rules)).await;
    k8s.install_crds().await;
    k8s
}

fn manifest(name: &str, spec: Value) -> String {
    json!({"apiVersion": "kubemoor.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

impl TestCluster {
    pub async fn install_crds(&self) {
        self.apply(&kubemoor(&["crds"], "").await.ok()).await;
        self.kubectl(&["wait", "--for=condition=Established", "crd/nodegroups.kubemoor.dev"], "").await.ok();
    }

    pub async fn group(&self, name: &str, spec: Value) {
        self.apply(&manifest(name, spec)).await;
    }

    async fn import(&self, kops_objects: &str) {
        self.apply(&kubemoor(&["import", "kops", "-"], kops_objects).await.ok()).await;
    }

    pub async fn delete_group(&self, name: &str) {
        self.kubectl(&["delete", "nodegroup", name], "").await.ok();
    }

    /// Waits for a status of the group's present generation that has all of `fields`.
    pub async fn group_status(&self, name: &str, fields: Value) -> Value {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kubemoor.dev", "v1alpha1", "NodeGroup"));
        let groups = Api::<DynamicObject>::all_with(self.control_plane.client(), &kind);
        let check = async || {
            let group = groups.get(name).await?;
            let status = &group.data["status"];
            ensure!(status["observedGeneration"].as_i64() == group.metadata.generation, "{status}");
            ensure!(fields.as_object().unwrap().iter().all(|(key, value)| status[key] == *value), "{status}");
            Ok(status.clone())
        };
        eventually(&format!("the status of {name} to have {fields}"), PATIENCE, check).await
    }

    pub async fn unlabelled(&self, name: &str, key: &str) -> crate::harness::Seen {
        self.until(name, &format!("no {key}"), |node| node.label(key).is_none()).await
    }
}
