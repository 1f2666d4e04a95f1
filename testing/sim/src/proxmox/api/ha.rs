//! HA groups, and the rules that replace them in PVE 9.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::ids;
use crate::json::Object;
use crate::proxmox::{Cluster, HaGroup, HaRule, HaRuleKind, Version};

pub(super) fn groups(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.require_sys_audit(cluster)?;
    call.accept(&[])?;
    if cluster.version >= Version::Pve9 && cluster.ha_groups.is_empty() {
        return Err(Error::died("cannot index groups: ha groups have been migrated to rules"));
    }
    let digest = ids::digest(&format!("{:?}", cluster.ha_groups), 40);
    let entry = |(name, group): (&String, &HaGroup)| {
        json!({
            "group": name,
            "type": "group",
            "nodes": group.hosts.join(","),
            "restricted": u8::from(group.restricted),
            "nofailback": 0,
            "digest": digest,
        })
    };
    Ok(cluster.ha_groups.iter().map(entry).collect())
}

pub(super) fn rules(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.require_sys_audit(cluster)?;
    call.accept(&["type", "resource"])?;
    let kind = call.choice("type", &["node-affinity", "resource-affinity"])?;
    let resource = call.params.get("resource");
    let digest = ids::digest(&format!("{:?}", cluster.ha_rules), 40);
    Ok(cluster
        .ha_rules
        .iter()
        .filter(|(_, rule)| resource.is_none_or(|wanted| resources(rule).iter().any(|id| id == wanted)))
        .map(|(name, rule)| rule_entry(name, rule, &digest))
        .filter(|entry| kind.is_none_or(|kind| entry["type"] == kind))
        .collect())
}

fn resources(rule: &HaRule) -> Vec<String> {
    rule.vmids.iter().map(|vmid| format!("vm:{vmid}")).collect()
}

fn rule_entry(name: &str, rule: &HaRule, digest: &str) -> Value {
    let mut entry = json!({"rule": name, "resources": resources(rule).join(","), "digest": digest});
    entry.merge(match &rule.kind {
        HaRuleKind::NodeAffinity { hosts, strict } => {
            json!({"type": "node-affinity", "nodes": hosts.join(","), "strict": u8::from(*strict)})
        }
        HaRuleKind::NegativeNodeAffinity { hosts } => {
            json!({"type": "node-affinity", "affinity": "negative", "nodes": hosts.join(","), "strict": 0})
        }
        HaRuleKind::ResourceAffinity { positive } => {
            json!({"type": "resource-affinity", "affinity": if *positive { "positive" } else { "negative" }})
        }
    });
    entry.set_some("disable", rule.disabled.then_some(1));
    entry
}
