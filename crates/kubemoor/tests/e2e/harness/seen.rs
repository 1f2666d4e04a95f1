use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kubemoor_testbed::fixtures::UNINITIALIZED_TAINT;

/// What a test looks at in a Node.
#[derive(Debug, PartialEq)]
pub struct Seen {
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    /// Keys.
    pub taints: Vec<String>,
    /// As `key=value:Effect`.
    pub whole_taints: Vec<String>,
    /// As `InternalIP 192.0.2.1`.
    pub addresses: Vec<String>,
    /// `NetworkUnavailable`, as `False RouteCreated`; empty if there is none.
    pub network_unavailable: String,
    /// Of `CloudSynced`; the reason is empty if there is none.
    pub is_synced: bool,
    pub reason: String,
    pub message: String,
}

impl From<Node> for Seen {
    fn from(node: Node) -> Self {
        let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let network = status.conditions.iter().flatten().find(|one| one.type_ == "NetworkUnavailable");
        let network_unavailable =
            network.map(|one| format!("{} {}", one.status, one.reason.as_deref().unwrap_or_default()));
        let condition = status
            .conditions
            .into_iter()
            .flatten()
            .find(|one| one.type_ == "CloudSynced")
            .unwrap_or_default();
        Self {
            provider_id: spec.provider_id.unwrap_or_default(),
            labels: node.metadata.labels.unwrap_or_default(),
            annotations: node.metadata.annotations.unwrap_or_default(),
            whole_taints: (spec.taints.iter().flatten())
                .map(|taint| {
                    format!("{}={}:{}", taint.key, taint.value.as_deref().unwrap_or_default(), taint.effect)
                })
                .collect(),
            taints: spec.taints.into_iter().flatten().map(|taint| taint.key).collect(),
            addresses: status
                .addresses
                .into_iter()
                .flatten()
                .map(|one| format!("{} {}", one.type_, one.address))
                .collect(),
            network_unavailable: network_unavailable.unwrap_or_default(),
            is_synced: condition.status == "True",
            reason: condition.reason.unwrap_or_default(),
            message: condition.message.unwrap_or_default(),
        }
    }
}

impl Seen {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint == key)
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(UNINITIALIZED_TAINT)
    }

    /// Region, zone and instance type, after checking that each beta key agrees.
    pub fn topology(&self) -> [&str; 3] {
        let beta = [
            "failure-domain.beta.kubernetes.io/region",
            "failure-domain.beta.kubernetes.io/zone",
            "beta.kubernetes.io/instance-type",
        ];
        let values = |keys: [&str; 3]| keys.map(|key| self.label(key).unwrap_or_default());
        assert_eq!(values([super::REGION, super::ZONE, super::TYPE]), values(beta));
        values(beta)
    }
}
