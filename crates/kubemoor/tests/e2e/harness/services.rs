//! Services in the namespace `default`.

use std::collections::BTreeMap;

use anyhow::ensure;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kubemoor_testbed::eventually;
use serde_json::{Value, json};

use super::{PATIENCE, TestCluster};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub struct Services<'a> {
    k8s: &'a TestCluster,
    pub api: Api<Service>,
    pub patience: std::time::Duration,
}

/// What a test looks at in a Service.
#[derive(Debug, PartialEq)]
pub struct SeenService {
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
    pub has_finalizer: bool,
    pub node_ports: Vec<u16>,
    pub health_check_node_port: u16,
    /// As `192.0.2.1 VIP`, or a host name.
    pub ingress: Vec<String>,
    /// Of `CloudSynced`; the reason is empty if there is none.
    pub is_synced: bool,
    pub reason: String,
    pub message: String,
    /// What Kubemoor keeps in a condition of its own, or null.
    pub record: Value,
}

impl From<Service> for SeenService {
    fn from(service: Service) -> Self {
        let (spec, status) = (service.spec.unwrap_or_default(), service.status.unwrap_or_default());
        let record = status.conditions.iter().flatten().find(|one| one.type_ == "kubemoor.dev/Record");
        let record = record.map(|one| serde_json::from_str(&one.message).unwrap()).unwrap_or_default();
        let condition = status.conditions.into_iter().flatten().find(|one| one.type_ == "CloudSynced");
        let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).into_iter().flatten();
        let port = |port: Option<i32>| u16::try_from(port.unwrap_or(0)).unwrap();
        Self {
            record,
            uid: service.metadata.uid.unwrap_or_default(),
            annotations: service.metadata.annotations.unwrap_or_default(),
            has_finalizer: (service.metadata.finalizers.iter().flatten())
                .any(|finalizer| finalizer == FINALIZER),
            node_ports: spec.ports.iter().flatten().map(|one| port(one.node_port)).collect(),
            health_check_node_port: port(spec.health_check_node_port),
            ingress: ingress
                .filter_map(|one| {
                    one.ip.zip(one.ip_mode).map(|(ip, mode)| format!("{ip} {mode}")).or(one.hostname)
                })
                .collect(),
            is_synced: condition.as_ref().is_some_and(|condition| condition.status == "True"),
            reason: condition.as_ref().map(|condition| condition.reason.clone()).unwrap_or_default(),
            message: condition.map(|condition| condition.message).unwrap_or_default(),
        }
    }
}

impl TestCluster {
    pub fn services(&self) -> Services<'_> {
        Services { k8s: self, api: Api::default_namespaced(self.control_plane.client()), patience: PATIENCE }
    }
}

impl Services<'_> {
    /// A LoadBalancer on port 80, apart from what the fields of `spec` say.
    pub async fn add(&self, name: &str, annotations: Value, spec: Value) -> SeenService {
        let mut service = json!({
            "metadata": { "name": name, "annotations": annotations },
            "spec": { "type": "LoadBalancer", "ports": [{ "name": "http", "port": 80 }] },
        });
        for (field, value) in spec.as_object().unwrap() {
            service["spec"][field] = value.clone();
        }
        let service = serde_json::from_value(service).unwrap();
        self.api.create(&PostParams::default(), &service).await.unwrap().into()
    }

    pub async fn edit(&self, name: &str, patch: Value) {
        self.api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn annotate(&self, name: &str, annotations: Value) {
        self.edit(name, json!({ "metadata": { "annotations": annotations } })).await;
    }

    async fn edit_status(&self, name: &str, manager: &str, patch: Value) {
        let params = PatchParams { field_manager: Some(manager.to_owned()), ..PatchParams::default() };
        self.api.patch_status(name, &params, &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn wipe_status(&self, name: &str) {
        self.edit_status(name, "kubectl", json!({ "status": { "loadBalancer": null, "conditions": null } }))
            .await;
    }

    /// Leaves the Service as a controller would that keeps no conditions.
    pub async fn forget_conditions(&self, name: &str) {
        self.edit_status(name, "kubectl", json!({ "status": { "conditions": null } })).await;
    }

    /// As the controller with this field manager.
    pub async fn publish(&self, name: &str, manager: &str, ips: &[&str]) {
        let ingress: Vec<_> = ips.iter().map(|ip| json!({ "ip": ip, "ipMode": "VIP" })).collect();
        self.edit_status(name, manager, json!({ "status": { "loadBalancer": { "ingress": ingress } } }))
            .await;
    }

    pub async fn add_finalizer(&self, name: &str, manager: &str) {
        self.edit_status(name, manager, json!({ "metadata": { "finalizers": [FINALIZER] } })).await;
    }

    /// Deletes `default/kubernetes`, and waits until the API server has made it anew, which takes up to 10 s.
    pub async fn recreate_api_service(&self) {
        let uid = self.get("kubernetes").await.uid;
        self.begin_deleting("kubernetes").await;
        self.until("kubernetes", "a new UID", |seen| seen.uid != uid).await;
    }

    /// Copies another cluster's Service as Velero does, with its finalizers and its status, under a new UID.
    pub async fn restore(&self, backup: &Services<'_>, name: &str) {
        let mut service = backup.api.get(name).await.unwrap();
        let (metadata, spec) = (&mut service.metadata, service.spec.get_or_insert_default());
        (metadata.uid, metadata.resource_version, metadata.managed_fields) = (None, None, None);
        (spec.cluster_ip, spec.cluster_ips) = (None, None);
        self.api.create(&PostParams::default(), &service).await.unwrap();
        self.edit_status(name, "velero", json!({ "status": service.status })).await;
    }

    pub async fn get(&self, name: &str) -> SeenService {
        self.api.get(name).await.unwrap().into()
    }

    pub async fn until(&self, name: &str, what: &str, holds: impl Fn(&SeenService) -> bool) -> SeenService {
        let check = async || {
            let seen = SeenService::from(self.api.get(name).await?);
            ensure!(holds(&seen), "{seen:#?}");
            Ok(seen)
        };
        eventually(&format!("Service {name}: {what}"), self.patience, check).await
    }

    /// Waits until the Service has an address and nothing to complain of.
    pub async fn synced(&self, name: &str) -> SeenService {
        let is_done = |seen: &SeenService| seen.has_finalizer && !seen.ingress.is_empty();
        self.until(name, "synced", |seen| seen.is_synced && seen.reason == "Synced" && is_done(seen)).await
    }

    /// Waits for a Finding with all of `words`, in the condition and as an Event.
    pub async fn finding(&self, name: &str, code: &str, words: &[&str]) -> SeenService {
        let holds = |seen: &SeenService| {
            (seen.reason == code || seen.message.contains(&format!("Also {code}: ")))
                && words.iter().all(|word| seen.message.contains(word))
        };
        let seen = self.until(name, &format!("{code} with {words:?}"), holds).await;
        self.k8s.event(name, code).await;
        seen
    }

    pub async fn begin_deleting(&self, name: &str) {
        self.api.delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub async fn gone(&self, name: &str) {
        let check = async || {
            let seen = self.api.get_opt(name).await?.map(SeenService::from);
            ensure!(seen.is_none(), "{seen:#?}");
            Ok(())
        };
        eventually(&format!("Service {name} to be deleted"), self.patience, check).await;
    }

    /// Deletes the Service, and waits until it has been let go.
    pub async fn delete(&self, name: &str) {
        self.begin_deleting(name).await;
        self.gone(name).await;
    }
}
