//! The bodies of patches. Each carries the version that it was planned for, as a precondition.

use jiff::Timestamp;
use kubemoor_core::cluster::{ConditionChange, Ingress, Service, ServiceRecord};
use kubemoor_core::keys;
use kubemoor_core::nodes::{SpecChange, StatusChange};
use kubemoor_core::services::ServicePatch;
use serde_json::{Value, json};

use crate::NodeRef;

pub(crate) fn in_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

fn truth(is_true: bool) -> &'static str {
    if is_true { "True" } else { "False" }
}

/// `was_synced` is the condition's current status. `lastTransitionTime` is set only if that changes.
fn cloud_synced(change: &ConditionChange, was_synced: Option<bool>, now: Timestamp) -> Value {
    let ConditionChange::Set(condition) = change else {
        return json!({ "type": keys::CONDITION, "$patch": "delete" });
    };
    let mut entry = json!({
        "type": keys::CONDITION,
        "status": truth(condition.synced),
        "reason": condition.reason,
        "message": condition.message,
    });
    if was_synced != Some(condition.synced) {
        entry["lastTransitionTime"] = in_seconds(now).into();
    }
    entry
}

fn network_unavailable(is_routed: bool, now: Timestamp) -> Value {
    let (reason, message) = if is_routed {
        ("RouteCreated", "The cloud routes the pod CIDRs to this Node")
    } else {
        ("NoRouteCreated", "A pod CIDR has no route; the CloudSynced condition says why")
    };
    json!({
        "type": keys::NETWORK_UNAVAILABLE,
        "status": truth(!is_routed),
        "reason": reason,
        "message": message,
        "lastTransitionTime": in_seconds(now),
    })
}

/// A strategic merge patch.
pub(crate) fn node_status(node: &NodeRef, change: &StatusChange, now: Timestamp) -> Value {
    let mut patch = json!({ "metadata": { "resourceVersion": node.resource_version }, "status": {} });
    if let Some(addresses) = &change.addresses {
        // Replace the whole list, because a merge goes by type and would collapse two addresses of the same type into
        // one.
        let entries = addresses
            .iter()
            .map(|address| json!({ "type": address.kind.as_str(), "address": address.value }));
        patch["status"]["addresses"] = entries.chain([json!({ "$patch": "replace" })]).collect();
    }
    let synced = change.condition.iter().map(|change| cloud_synced(change, node.synced, now));
    let mut conditions: Vec<_> =
        synced.chain(change.is_routed.map(|is_routed| network_unavailable(is_routed, now))).collect();
    for entry in conditions.iter_mut().filter(|entry| entry.get("status").is_some()) {
        entry["lastHeartbeatTime"] = in_seconds(now).into();
    }
    if !conditions.is_empty() {
        patch["status"]["conditions"] = conditions.into();
    }
    patch
}

/// A strategic merge patch, which costs the API server less than a JSON one. Taints have no merge key, so
/// they are replaced.
pub(crate) fn node_spec(node: &NodeRef, change: &SpecChange) -> Value {
    let mut patch = json!({
        "metadata": { "resourceVersion": node.resource_version, "labels": change.labels, "annotations": change.annotations },
    });
    if let Some(provider_id) = &change.provider_id {
        patch["spec"]["providerID"] = provider_id.as_str().into();
    }
    if let Some(taints) = &change.taints {
        patch["spec"]["taints"] = json!(taints);
    }
    patch
}

/// A strategic merge patch.
pub(crate) fn service(service: &Service, change: &ServicePatch, now: Timestamp) -> Value {
    let mut patch = json!({ "metadata": { "resourceVersion": service.resource_version, "annotations": change.annotations } });
    if let Some(has_finalizer) = change.has_finalizer {
        let list = if has_finalizer { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
        patch["metadata"][list] = json!([keys::BALANCER_FINALIZER]);
    }
    if let Some(ingress) = &change.ingress {
        let entry = |ingress: &Ingress| match ingress {
            Ingress::Ip { ip, is_proxy } => {
                json!({ "ip": ip, "ipMode": if *is_proxy { "Proxy" } else { "VIP" } })
            }
            Ingress::Hostname(name) => json!({ "hostname": name }),
        };
        patch["status"]["loadBalancer"]["ingress"] = ingress.iter().map(entry).collect();
    }
    let was_synced = service.condition.as_ref().map(|condition| condition.synced);
    let synced = change.condition.iter().map(|condition| cloud_synced(condition, was_synced, now));
    let conditions: Vec<_> =
        synced.chain(change.record.iter().map(|record| service_record(record.as_ref(), now))).collect();
    if !conditions.is_empty() {
        patch["status"]["conditions"] = conditions.into();
    }
    patch
}

fn service_record(record: Option<&ServiceRecord>, now: Timestamp) -> Value {
    let Some(record) = record else { return json!({ "type": keys::SERVICE_RECORD, "$patch": "delete" }) };
    json!({
        "type": keys::SERVICE_RECORD,
        "status": "True",
        "reason": "Recorded",
        "message": json!(record).to_string(),
        "lastTransitionTime": in_seconds(now),
    })
}
