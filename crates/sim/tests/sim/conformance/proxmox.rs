//! Proxmox's answers against its own API description.

use std::collections::BTreeSet;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{self, Acl, HaGroup, HaRule, HostState, PASSWORD, USERNAME, Version, Vm};
use serde_json::{Map, Value, json};

use super::{folder, read_json, spoiled, violations};
use crate::client::Api;
use crate::proxmox::start;

/// What Proxmox's handlers return and its schema leaves out. Any other extra member is an error.
const UNDOCUMENTED: [(&str, &[&str]); 4] = [
    ("/access/ticket", &["cap", "NeedTFA"]),
    ("/cluster/ha/groups", &["type", "nodes", "restricted", "nofailback", "digest"]),
    ("/cluster/ha/rules", &["type", "nodes", "resources", "strict", "affinity", "disable", "digest"]),
    ("/nodes/{node}/qemu/{vmid}/status/current", &["disk"]),
];

struct Description {
    document: Value,
    version: Version,
}

impl Description {
    fn load(version: Version) -> Option<Self> {
        Some(Self { document: read_json(folder()?.join("proxmox-api.json")), version })
    }

    fn check(&self, method: &str, template: &str, data: &Value) -> Vec<String> {
        let operation = &self.document["endpoints"][template][method];
        let difference = match self.version {
            Version::Pve9 => &Value::Null,
            _ => &self.document["pve8_differences"][template][method],
        };
        if operation.is_null() || difference["absent"] == true {
            return vec![format!("{:?} has no {method} {template}", self.version)];
        }

        let mut schema = to_json_schema(&operation["returns"]);
        let object = if schema["type"] == "array" { &mut schema["items"] } else { &mut schema };
        if let Some(properties) = object.get_mut("properties").and_then(Value::as_object_mut) {
            // PVE 8 sends the same status of a storage, but describes none of it.
            let is_undescribed = template.ends_with("{storage}/status");
            for name in
                difference["returns_only_in_9"].as_array().into_iter().flatten().filter(|_| !is_undescribed)
            {
                properties.remove(name.as_str().unwrap());
            }
            for name in
                UNDOCUMENTED.iter().filter(|(path, _)| *path == template).flat_map(|(_, names)| *names)
            {
                properties.insert((*name).into(), true.into());
            }
        }
        if template == "/cluster/nextid" {
            // Declared an integer, but sent as a string.
            schema = json!({"type": "string", "pattern": "^[0-9]+$"});
        }
        violations(&schema, data)
    }
}

/// In Proxmox's dialect members are required unless `optional`, booleans are 0 and 1, patterns
/// match whole strings, and `net[n]` stands for `net0`, `net1` and so on.
fn to_json_schema(dialect: &Value) -> Value {
    if dialect["type"] == "boolean" {
        return json!({"enum": [0, 1]});
    }
    let kept = ["type", "enum", "minimum", "maximum", "maxLength"];
    let mut schema: Value =
        kept.into_iter().filter_map(|key| Some((key, dialect.get(key)?.clone()))).collect();
    for bound in ["minimum", "maximum"] {
        if let Some(text) = dialect[bound].as_str() {
            schema[bound] = text.parse::<f64>().unwrap().into();
        }
    }
    if let Some(pattern) = dialect["pattern"].as_str() {
        // Perl's groups that reset flags or forbid backtracking become plain ones.
        let portable = pattern.replace("(?^:", "(?:").replace("(?^i:", "(?i:").replace("(?>", "(?:");
        schema["pattern"] = format!("^(?:{portable})$").into();
    }
    if let Some(items) = dialect.get("items") {
        schema["items"] = to_json_schema(items);
    }
    if let Some(members) = dialect["properties"].as_object() {
        let (mut named, mut numbered, mut required) = (Map::new(), Map::new(), Vec::new());
        for (name, member) in members {
            match name.strip_suffix("[n]") {
                Some(stem) => numbered.insert(format!("^{stem}[0-9]+$"), to_json_schema(member)),
                None => named.insert(name.clone(), to_json_schema(member)),
            };
            required.extend((member["optional"] != 1).then_some(name));
        }
        schema["properties"] = named.into();
        schema["patternProperties"] = numbered.into();
        schema["required"] = json!(required);
        schema["additionalProperties"] = false.into();
    }
    schema
}

/// A cluster in which every optional member appears somewhere, and is absent somewhere.
async fn varied_cluster(version: Version) -> (ProxmoxSim, Api) {
    let (sim, api) = start(version).await;
    sim.edit(|pve| {
        let mut busy = Vm::new("busy").sku("c1.m").tag("k8s").in_pool("k8s").nic("eth1", &["192.0.2.7"]);
        (busy.lock, busy.ha_state, busy.hardware.vcpus) =
            (Some("backup".into()), Some("started".into()), Some(2));
        pve.vms.extend([(200, busy), (201, Vm::template("base")), (202, Vm::container("dns"))]);
        pve.hosts.get_mut("pve-2").unwrap().state = HostState::offline();
        pve.hosts.get_mut("pve-3").unwrap().state = HostState::Silent;
        pve.ha_groups.insert("rack".into(), HaGroup::new(&["pve-1"]));
        pve.ha_rules.insert("near".into(), HaRule::node_affinity(&["pve-1"], &[200]));
        pve.ha_rules.insert("apart".into(), HaRule { disabled: true, ..HaRule::keep_apart(&[100, 200]) });
        pve.set_acl(
            Acl::controller().grant("/pool", &["Pool.Audit"]).grant("/storage", &["Datastore.Audit"]),
        );
        pve.storages.get_mut("local").unwrap().disabled = true;
    });
    (sim, api)
}

#[tokio::test]
async fn every_route_exists_in_its_version_and_answers_as_described() {
    for version in [Version::Pve8Early, Version::Pve8, Version::Pve9] {
        let Some(description) = Description::load(version) else { return };
        let (sim, api) = varied_cluster(version).await;
        for (method, template) in proxmox::routes(version) {
            // A template runs no guest agent.
            let vmids: &[&str] =
                if template.contains("/agent/") { &["100", "200"] } else { &["100", "200", "201"] };
            for vmid in vmids {
                let path = template
                    .replace("{node}", "pve-1")
                    .replace("{vmid}", vmid)
                    .replace("{storage}", "local-lvm");
                let answer = match method {
                    "GET" => api.get(&path).await,
                    _ => api.post(&path, &json!({"username": USERNAME, "password": PASSWORD})).await,
                };
                assert_eq!(answer.status, 200, "{version:?} {path}: {answer:?}");
                assert_eq!(
                    description.check(method, template, &answer.json["data"]),
                    [""; 0],
                    "{version:?} {path}"
                );
            }
        }
        let served =
            proxmox::routes(version).into_iter().map(|(method, template)| format!("{method} {template}"));
        assert_eq!(sim.calls().by_route.into_keys().collect::<BTreeSet<_>>(), served.collect());
    }
}

#[tokio::test]
async fn the_check_rejects_wrong_answers_and_routes() {
    let Some(description) = Description::load(Version::Pve8) else { return };
    let (_sim, api) = start(Version::Pve8).await;
    let list = api.get("/cluster/resources?type=vm").await.json["data"].clone();
    let defects = [
        ("/0/id", None),
        ("/0/vmid", Some(json!("100"))),
        ("/0/template", Some(json!(false))),
        ("/0/type", Some(json!("vm"))),
        ("/0/uuid", Some(json!("5f0c"))),
        ("/0/memhost", Some(json!(0))),
    ];
    for wrong in spoiled(&list, &defects) {
        assert_eq!(description.check("GET", "/cluster/resources", &wrong).len(), 1, "{wrong}");
    }
    for template in ["/cluster/ha/rules", "/cluster/vms"] {
        assert_eq!(description.check("GET", template, &json!([])).len(), 1);
    }
}
