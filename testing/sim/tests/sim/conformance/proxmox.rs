//! Proxmox's answers against its own API description.

use std::collections::BTreeSet;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{
    self, Acl, HaGroup, HaRule, HostState, PASSWORD, Pending, Storage, USERNAME, Version, Vm,
};
use reqwest::multipart::{Form, Part};
use serde_json::{Map, Value, json};

use super::{folder, read_json, spoiled, violations};
use crate::proxmox::{as_root, start, with_token};

/// What Proxmox's handlers return and its schema leaves out. Any other extra member is an error.
const UNDOCUMENTED: [(&str, &[&str]); 12] = [
    ("/access/ticket", &["cap", "NeedTFA"]),
    ("/cluster/ha/groups", &["type", "nodes", "restricted", "nofailback", "digest"]),
    ("/cluster/ha/rules", &["type", "nodes", "resources", "strict", "affinity", "disable", "digest"]),
    ("/nodes/{node}/qemu/{vmid}/status/current", &["disk", "blockstat"]),
    ("/nodes/{node}/qemu/{vmid}/config", &["parent"]),
    ("/nodes", &["id", "type", "disk", "maxdisk"]),
    ("/storage", &["type", "content", "shared", "disable", "nodes", "digest"]),
    ("/storage", &["path", "vgname", "thinpool", "pool", "datastore"]),
    ("/nodes/{node}/storage/{storage}/content", &["content"]),
    ("/nodes/{node}/tasks", &["tokenid"]),
    ("/nodes/{node}/tasks/{upid}/status", &["tokenid"]),
    (
        "/nodes/{node}/replication",
        &["type", "guest", "jobnum", "source", "target", "schedule", "vmtype", "last_sync", "fail_count"],
    ),
];

/// Missing from the excerpt of the description.
const UNDESCRIBED: [&str; 7] = [
    "/nodes/{node}/qemu/{vmid}/status/start",
    "/nodes/{node}/qemu/{vmid}/status/stop",
    "/nodes/{node}/qemu/{vmid}/clone",
    "/nodes/{node}/qemu/{vmid}/snapshot/{snapname}",
    "/nodes/{node}/status",
    "/nodes/{node}/qemu/{vmid}/snapshot",
    "/nodes/{node}/qemu/{vmid}/snapshot/{snapname}/config",
];

struct Description {
    document: Value,
    version: Version,
}

impl Description {
    fn load(version: Version) -> Self {
        Self { document: read_json(folder().join("proxmox-api.json")), version }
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
            // PVE 8 sends these members too, but does not describe them.
            let is_undescribed = template.ends_with("{storage}/status") || template.contains("/replication");
            let only_in_9 = difference["returns_only_in_9"].as_array().into_iter().flatten();
            for name in only_in_9.filter(|name| !is_undescribed && *name != "shared") {
                properties.remove(name.as_str().unwrap());
            }
            if template.ends_with("/pending") {
                // Declared strings, but numbers stay numbers.
                properties["value"] = json!({"type": ["string", "integer"]});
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
        if data.is_null() && operation["returns"]["optional"] == 1 {
            return Vec::new();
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
async fn varied_cluster(version: Version) -> ProxmoxSim {
    let (sim, _) = start(version).await;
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
        pve.set_acl(Acl::administrator());
        pve.storages.insert("zfs".into(), Storage::images("zfspool").on(&["pve-1", "pve-3"]));
        pve.storages.insert("nfs".into(), Storage::images("nfs"));
        pve.vms.insert(300, Vm::new("holder").stopped());
        pve.add_volume("pve-1", "zfs:vm-300-a", 1 << 30);
        pve.attach(300, 1, "zfs:vm-300-a");
        pve.add_volume("pve-1", "local-lvm:vm-9999-a", 1 << 30);
        pve.attach(100, 1, "local-lvm:vm-9999-a,backup=0");
        let vm = pve.vm(100);
        vm.config.insert("protection".into(), "0".into());
        vm.pending_config.insert("scsihw".into(), Pending::Set("lsi".into()));
        vm.pending_config.insert("ostype".into(), Pending::Delete { force: false });
        pve.storages.get_mut("local").unwrap().disabled = true;
        for vm in pve.vms.values_mut() {
            vm.snapshot("s1");
        }
    });
    sim
}

/// Every write, with its VMID and parameters, in an order in which each succeeds. Reads come before the first `DELETE`.
fn writes() -> Vec<(&'static str, &'static str, &'static str, Value)> {
    vec![
        ("POST", "/access/ticket", "", json!({"username": USERNAME, "password": PASSWORD})),
        (
            "POST",
            "/nodes/{node}/storage/{storage}/content",
            "",
            json!({"vmid": 9999, "filename": "vm-9999-b", "size": "1G"}),
        ),
        ("POST", "/nodes/{node}/storage/{storage}/content/{volume}", "", json!({"target": "vm-9999-c"})),
        ("POST", "/nodes/{node}/qemu/{vmid}/config", "100", json!({"scsi2": "local-lvm:vm-9999-b"})),
        ("PUT", "/nodes/{node}/qemu/{vmid}/config", "100", json!({"scsi3": "local-lvm:vm-9999-c"})),
        ("PUT", "/nodes/{node}/qemu/{vmid}/resize", "100", json!({"disk": "scsi2", "size": "2G"})),
        ("PUT", "/nodes/{node}/qemu/{vmid}/unlink", "100", json!({"idlist": "scsi3"})),
        ("POST", "/nodes/{node}/qemu", "", json!({"vmid": 301, "name": "new"})),
        ("POST", "/nodes/{node}/qemu/{vmid}/status/start", "301", json!({})),
        ("POST", "/nodes/{node}/qemu/{vmid}/status/stop", "301", json!({})),
        ("POST", "/nodes/{node}/qemu/{vmid}/snapshot", "301", json!({"snapname": "s1"})),
        ("POST", "/nodes/{node}/qemu/{vmid}/clone", "301", json!({"newid": 302, "full": 1})),
        ("POST", "/cluster/replication", "", json!({"id": "300-0", "type": "local", "target": "pve-3"})),
        ("PUT", "/cluster/replication/{id}", "", json!({"schedule": "*/5"})),
        ("POST", "/nodes/{node}/replication/{id}/schedule_now", "", json!({})),
        ("DELETE", "/cluster/replication/{id}", "", json!({})),
        ("DELETE", "/nodes/{node}/storage/{storage}/content/{volume}", "", json!({})),
        ("DELETE", "/nodes/{node}/qemu/{vmid}/snapshot/{snapname}", "301", json!({})),
        ("DELETE", "/nodes/{node}/qemu/{vmid}", "301", json!({})),
        ("POST", "/nodes/{node}/qemu/{vmid}/migrate", "300", json!({"target": "pve-3"})),
    ]
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn every_route_exists_in_its_version_and_answers_as_described() {
    for version in [Version::Pve8Early, Version::Pve8, Version::Pve9] {
        let description = Description::load(version);
        let sim = varied_cluster(version).await;
        let (api, root) = (with_token(sim.url()), as_root(&sim).await);
        let reads = proxmox::routes(version).into_iter().filter(|(method, _)| *method == "GET");
        let reads = reads.flat_map(|(method, template)| {
            // A template runs no guest agent.
            let vmids = &["100", "200", "201"][..if template.contains("/agent/") { 2 } else { 3 }];
            vmids.iter().map(move |vmid| (method, template, *vmid, json!({})))
        });
        let mut calls = writes();
        let first_delete = calls.iter().position(|(method, ..)| *method == "DELETE").unwrap();
        calls.splice(first_delete..first_delete, reads);

        for (method, template, vmid, parameters) in calls {
            let upid = sim.read(|pve| pve.tasks.last().map(|task| task.upid.clone())).unwrap_or_default();
            let path = template
                .replace("{node}", "pve-1")
                .replace("{vmid}", vmid)
                .replace("{storage}", "local-lvm")
                .replace("{volume}", "vm-9999-b")
                .replace("{snapname}", "s1")
                .replace("{id}", "300-0")
                .replace("{upid}", &upid);
            let caller = if parameters["target"] == "vm-9999-c" { &root } else { &api };
            let answer = caller.form(method, &path, &parameters).await;
            assert_eq!(answer.status, 200, "{version:?} {path}: {answer:?}");
            if !UNDESCRIBED.contains(&template) {
                let problems = description.check(method, template, &answer.json["data"]);
                assert_eq!(problems, [""; 0], "{version:?} {path}");
            }
        }
        sim.edit(|pve| pve.storages.insert("isos".into(), proxmox::Storage::new("dir", &["iso"])));
        let file = Part::bytes(vec![7; 9]).file_name("a.iso").mime_str("application/octet-stream").unwrap();
        let upload = api.request(reqwest::Method::POST, "/nodes/pve-1/storage/isos/upload");
        let answer =
            crate::client::send(upload.multipart(Form::new().text("content", "iso").part("filename", file)))
                .await
                .unwrap();
        assert!(answer.json["data"].as_str().is_some_and(|upid| upid.contains(":imgcopy:")), "{answer:?}");
        sim.read(|pve| pve.tasks.iter().for_each(|task| assert_eq!(task.exit_status.as_deref(), Some("OK"))));
        let served =
            proxmox::routes(version).into_iter().map(|(method, template)| format!("{method} {template}"));
        assert_eq!(sim.calls().by_route.into_keys().collect::<BTreeSet<_>>(), served.collect());
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn a_vm_s_snapshots_have_the_members_and_types_that_were_recorded() {
    let samples = folder().join("proxmox-samples");
    let shape = |object: &Value, only: &dyn Fn(&str) -> bool| -> Vec<_> {
        let members = object.as_object().unwrap().iter().filter(|(name, _)| only(name));
        members
            .map(|(name, value)| (name.clone(), value.is_string()))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    for (version, prefix) in [(Version::Pve8, "pve8"), (Version::Pve9, "pve9")] {
        let sim = varied_cluster(version).await;
        let both = async |path: &str, sample: &str| {
            let served = with_token(sim.url()).get(&format!("/nodes/pve-1/qemu/100/{path}")).await;
            let recorded = read_json(samples.join(format!("{prefix}-{sample}.json")));
            [served.json["data"].clone(), recorded["body"]["data"].clone()]
        };
        // The simulator keeps no tree of snapshots.
        let [served, recorded] = both("snapshot", "snapshot-list")
            .await
            .map(|list| [0, 1].map(|at| shape(&list[at], &|name| name != "parent")));
        assert_eq!(served, recorded);
        let [served, recorded] = both("snapshot/s1/config", "snapshot-config")
            .await
            .map(|config| shape(&config, &|name| ["scsi1", "snaptime", "digest", "cores"].contains(&name)));
        assert_eq!(served, recorded);
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn the_check_rejects_wrong_answers_and_routes() {
    let description = Description::load(Version::Pve8);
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
