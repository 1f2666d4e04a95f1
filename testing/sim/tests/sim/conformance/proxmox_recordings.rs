//! Calls that were recorded on Proxmox's own code, made again to the simulator in the same situation.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Agent, Cluster, Content, Power, Storage, TOKEN_ID, Version, Vm};
use serde_json::{Value, json};

use super::{folder, read_json};
use crate::client::{Answer, Api};
use crate::proxmox::{GIB, run, start, with_token};

const DAMAGED: &str = "local:9999/vm-9999-pvc-bad.qcow2";
const OLD: &str = "local:9999/vm-9999-pvc-old.raw";

/// What sets the scene of a recording.
type Scene = fn(&mut Cluster);

fn as_it_is(_: &mut Cluster) {}

fn blind(pve: &mut Cluster) {
    pve.set_acl(Acl::none());
}

fn damaged(pve: &mut Cluster) {
    pve.add_volume("pve-1", DAMAGED, GIB).content = Content::Damaged;
}

fn attached(pve: &mut Cluster) {
    pve.attach(102, 1, OLD);
}

fn ejected(pve: &mut Cluster) {
    attached(pve);
    pve.vm(102).eject(1);
}

/// The status, its text and the errors about parameters must be the same. Some were recorded on one version only.
const REFUSALS: &[(&str, Scene)] = &[
    ("agent-forbidden", blind),
    ("agent-not-configured", |pve| pve.vm(103).agent = Agent::NotConfigured),
    ("agent-vm-stopped", |pve| pve.vm(103).power = Power::Stopped),
    ("bad-token-secret", |pve| pve.tokens.get_mut(TOKEN_ID).unwrap().secret = "another".into()),
    ("cluster-status-forbidden", blind),
    ("config-forbidden", blind),
    ("config-missing", as_it_is),
    ("content-nope", as_it_is),
    ("content-with-damaged-qcow2", damaged),
    ("copy-with-token", as_it_is),
    ("destroy-running", |pve| _ = pve.vms.insert(500, Vm::new("running"))),
    ("ha-groups-forbidden", blind),
    ("kubemoor-delete-volume-403-permission-check-failed-datastore-allocate", |pve| {
        pve.set_acl(Acl::csi().without("Datastore.Allocate"));
    }),
    ("kubemoor-post-content-403-permission-check-failed-datastore-allocatespace", |pve| {
        pve.set_acl(Acl::csi().without("Datastore.AllocateSpace"));
    }),
    ("kubemoor-put-config-delete-400-hotplug-problem-error-on-hot-unplugging-device", |pve| {
        attached(pve);
        pve.vm(102).pause();
    }),
    ("kubemoor-put-config-delete-500-vm-is-locked-backup", |pve| {
        for vm in pve.vms.values_mut() {
            vm.lock = Some("backup".into());
        }
    }),
    ("kubemoor-put-config-scsi-400-hotplug-problem-vm-qmp-command-object-add", |pve| {
        ejected(pve);
        pve.vm(102).config.remove("scsi1");
    }),
    ("kubemoor-put-config-scsi-500-qemu-img-could-not-open-unsupported-cluster", damaged),
    ("kubemoor-put-config-scsi-500-vm-is-locked-snapshot-delete", |pve| {
        pve.add_volume("pve-1", "local:9999/vm-9999-pvc-r.raw", GIB);
        pve.vm(101).lock = Some("snapshot-delete".into());
    }),
    ("kubemoor-put-config-scsi-500-volume-does-not-exist", as_it_is),
    ("nextid-low", as_it_is),
    ("nextid-taken", as_it_is),
    ("stale-digest", as_it_is),
    ("storage-status-forbidden", blind),
    ("storage-status-nope", as_it_is),
    ("task-unknown", as_it_is),
];

/// Each member that is served must have been recorded too, with the same type.
const ANSWERS: &[(&str, Scene)] = &[
    ("kubemoor-get-content-raw-200", as_it_is),
    ("kubemoor-post-content-200", as_it_is),
    ("nextid-free", as_it_is),
    ("status-current-attached", attached),
    ("status-current-disk-ejected", ejected),
    ("storage-status-local", as_it_is),
    ("version", as_it_is),
];

struct Recordings {
    folder: PathBuf,
    version: Version,
}

impl Recordings {
    fn of_each_version() -> [Self; 2] {
        [Version::Pve8, Version::Pve9]
            .map(|version| Self { folder: folder().join("proxmox-samples"), version })
    }

    /// With the simulator's name for the host.
    fn get(&self, name: &str) -> Option<Value> {
        let file = self.folder.join(format!("{:?}-{name}.json", self.version).to_lowercase());
        file.exists()
            .then(|| serde_json::from_str(&read_json(file).to_string().replace("pve1", "pve-1")).unwrap())
    }

    /// One host, with a `dir` storage and three VMs that have no disk.
    async fn stage(&self, scene: Scene) -> (ProxmoxSim, Api) {
        let (sim, _) = start(self.version).await;
        sim.edit(|pve| {
            pve.set_acl(Acl::administrator());
            pve.storages.insert("local".into(), Storage::images("dir"));
            pve.vms = (101..=103).map(|vmid| (vmid, Vm::new("worker"))).collect();
            for vm in pve.vms.values_mut() {
                vm.boot_storage = None;
            }
            pve.add_volume("pve-1", OLD, GIB);
            scene(pve);
        });
        let api = with_token(sim.url());
        (sim, api)
    }

    /// The recording, and the simulator's answer to the same call.
    async fn replay(&self, name: &str, scene: Scene) -> Option<(Value, Answer)> {
        let (recorded, (_sim, api)) = (self.get(name)?, self.stage(scene).await);
        let mut parameters = recorded["params"].as_object().cloned().unwrap_or_default();
        parameters.retain(|key, _| key != "digest" || name == "stale-digest");
        let path = recorded["path"].as_str().unwrap().trim_start_matches("/api2/json");
        let answer = api.form(recorded["method"].as_str().unwrap(), path, &parameters.into()).await;
        Some((recorded, answer))
    }
}

/// The type of each member of an object, or of a list's first.
fn types(value: &Value) -> BTreeMap<&str, std::mem::Discriminant<Value>> {
    match value.get(0).unwrap_or(value) {
        Value::Object(members) => {
            members.iter().map(|(name, one)| (&**name, std::mem::discriminant(one))).collect()
        }
        other => [("", std::mem::discriminant(other))].into(),
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn refusals_have_the_recorded_status_and_words() {
    let (all, mut wrong) = (Recordings::of_each_version(), Vec::new());
    for (name, scene) in REFUSALS {
        let mut replays = 0;
        for recordings in &all {
            let Some((recorded, served)) = recordings.replay(name, *scene).await else { continue };
            let expected = json!([recorded["status"], recorded["reason"], recorded["body"]["errors"]]);
            let found = json!([served.status, served.reason, served.json["errors"]]);
            wrong.extend(
                (expected != found)
                    .then(|| format!("{:?} {name}: {found} for {expected}", recordings.version)),
            );
            replays += 1;
        }
        assert!(replays > 0, "{name} was not recorded");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn answers_have_no_member_that_was_not_recorded() {
    for recordings in Recordings::of_each_version() {
        for (name, scene) in ANSWERS {
            let (recorded, served) = recordings.replay(name, *scene).await.expect(name);
            let (expected, found) = (types(&recorded["body"]["data"]), types(&served.json["data"]));
            let odd: Vec<_> =
                found.iter().filter(|(member, kind)| expected.get(*member) != Some(kind)).collect();
            assert!(
                served.status == 200 && odd.is_empty(),
                "{:?} {name}: {odd:?} in {served:?}",
                recordings.version
            );
            assert_eq!(found.contains_key("blockstat"), expected.contains_key("blockstat"), "{name}");
        }
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn tasks_fail_with_the_recorded_words() {
    let (resize, read_only): (_, Scene) =
        (("PUT", "resize", json!({"disk": "scsi1", "size": "2G"})), |pve| {
            pve.attach(102, 1, &format!("{OLD},ro=1"))
        });
    for recordings in Recordings::of_each_version() {
        let lost = match recordings.version {
            Version::Pve9 => "kubemoor-get-task-status-resize-200-no-block-node-inserted-for-drive-scsi",
            _ => "kubemoor-get-task-status-resize-200-vm-qmp-command-block-resize-failed-cannot",
        };
        let cases: [(_, Scene, _); 3] = [
            (lost, ejected, resize.clone()),
            (
                "kubemoor-get-task-status-resize-200-vm-qmp-command-block-resize-failed-image",
                read_only,
                resize.clone(),
            ),
            (
                "vm-snapshot-with-raw-volume-task-status",
                attached,
                ("POST", "snapshot", json!({"snapname": "s1"})),
            ),
        ];
        for (name, scene, (method, call, parameters)) in cases {
            let (_sim, api) = recordings.stage(scene).await;
            let exit = run(&api, method, &format!("/nodes/pve-1/qemu/102/{call}"), parameters).await;
            assert_eq!(exit, recordings.get(name).unwrap()["body"]["data"]["exitstatus"], "{name}");
        }
    }
}
