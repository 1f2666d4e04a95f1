//! Attaching, detaching and resizing, and the changes that stay pending.

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Content, DoublePlug, Power, Vm};
use serde_json::{Value, json};

use super::{GIB, VM, edit_vm, run, start_with_storages};
use crate::client::{Answer, Api};

const A: &str = "rbd:vm-9999-a";
const B: &str = "rbd:vm-9999-b";
const OWN: &str = "rbd:vm-100-disk-1";

struct Bench {
    sim: ProxmoxSim,
    api: Api,
}

impl Bench {
    async fn start() -> Self {
        let (sim, api) = start_with_storages().await;
        sim.edit(|pve| [A, B, OWN].map(|id| pve.add_volume("pve-1", id, GIB).owner));
        Self { sim, api }
    }

    async fn put(&self, parameters: Value) -> Answer {
        self.api.form("PUT", &format!("{VM}/config"), &parameters).await
    }

    async fn write(&self, parameters: Value) {
        let answer = self.put(parameters).await;
        assert_eq!(answer.status, 200, "{answer:?}");
    }

    async fn key(&self, query: &str, key: &str) -> Value {
        self.api.get(&format!("{VM}/config{query}")).await.json["data"][key].clone()
    }

    /// Whether `scsi1` is in the plain view, in the configuration in effect, and in the guest.
    async fn views(&self) -> [bool; 3] {
        let in_guest = self.sim.read(|pve| pve.vms[&100].plugged().contains_key(&1));
        [self.key("", "scsi1").await.is_string(), self.key("?current=1", "scsi1").await.is_string(), in_guest]
    }

    async fn row(&self) -> Value {
        let rows = self.api.get(&format!("{VM}/pending")).await.json["data"].clone();
        rows.as_array().unwrap().iter().find(|row| row["key"] == "scsi1").cloned().unwrap_or_default()
    }
}

#[tokio::test]
async fn a_drive_is_normalised_and_an_occupied_slot_is_replaced_unless_the_digest_is_stale() {
    let bench = Bench::start().await;
    let digest = bench.key("", "digest").await;
    bench.write(json!({"scsi1": format!("{A},wwn=0x5056432d49443031,backup=off"), "digest": digest})).await;
    assert_eq!(bench.key("", "scsi1").await, format!("{A},backup=0,size=1G,wwn=0x5056432d49443031"));
    let stale = bench.put(json!({"scsi1": B, "digest": digest})).await;
    assert_eq!(stale.reason, "checksum mismatch (file change by other user?)");
    bench.write(json!({"scsi1": B})).await;
    assert_eq!(bench.sim.read(|pve| (pve.plugged_into(A), pve.plugged_into(B))), (vec![], vec![100]));
    assert_eq!(bench.key("", "unused0").await, json!(null));
}

#[tokio::test]
async fn bad_drives_change_nothing() {
    let bench = Bench::start().await;
    for (options, problem) in [
        ("colour=red", "colour: property is not defined"),
        ("cache=fast", "does not have a value in the enumeration"),
        ("wwn=5056432d49443031", "wwn: value does not match"),
        ("serial=a b", "invalid urlencoded string"),
        ("ssd=1,ssd=1", "duplicate key"),
        ("iops_rd=many", "type check ('integer') failed"),
        ("iops=1,iops_rd=1", "unable to parse drive options"),
    ] {
        let answer = bench.put(json!({"scsi1": format!("{A},{options}")})).await;
        assert!(answer.json["errors"]["scsi1"].as_str().unwrap().contains(problem), "{answer:?}");
    }
    assert_eq!(bench.put(json!({"scsi31": A})).await.status, 400);
    assert_eq!(
        bench.put(json!({"scsi1": "lvm:vm-9999-x"})).await.reason,
        "no such logical volume pve/vm-9999-x"
    );
    bench.sim.edit(|pve| pve.set_acl(Acl::none().grant("/vms/100", &["VM.Audit", "VM.Config.Disk"])));
    assert_eq!(
        bench.put(json!({"scsi1": A})).await.reason,
        "Permission check failed (/storage/rbd, Datastore.Audit)"
    );
    assert_eq!(bench.views().await, [false; 3]);

    let long = bench.put(json!({"scsi1": format!("{OWN},serial={}", "x".repeat(21))})).await;
    assert!(long.text.contains("hotplug problem - The serial number"), "{long:?}");
}

#[tokio::test]
async fn a_failed_hot_plug_stays_pending_until_reverted() {
    let bench = Bench::start().await;
    edit_vm(&bench.sim, |vm| vm.fail_hotplug_in(1));
    assert_eq!(
        run(&bench.api, "POST", &format!("{VM}/config"), json!({"scsi1": A})).await,
        "400 Parameter verification failed. scsi1: hotplug problem - error on hotplug device 'virtioscsi1'"
    );
    assert_eq!(bench.views().await, [true, false, false]);
    assert_eq!(bench.row().await, json!({"key": "scsi1", "pending": format!("{A},size=1G")}));
    bench.write(json!({"scsi2": B})).await;
    bench.write(json!({"revert": "scsi1"})).await;
    assert_eq!(bench.views().await, [false; 3]);
}

#[tokio::test]
async fn a_failed_unplug_hides_a_disk_that_the_guest_still_has() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": A})).await;
    edit_vm(&bench.sim, |vm| vm.hotplug.is_stuck = true);
    let answer = bench.api.form("PUT", &format!("{VM}/unlink"), &json!({"idlist": "scsi1"})).await;
    assert!(answer.status == 400 && answer.text.contains("got timeout"), "{answer:?}");
    assert_eq!((bench.views().await, &bench.row().await["delete"]), ([false, true, true], &json!(1)));

    assert_eq!(bench.sim.read(|pve| pve.double_plugs()), []);
    bench.api.form("PUT", "/nodes/pve-2/qemu/101/config", &json!({"scsi1": A})).await;
    edit_vm(&bench.sim, |vm| vm.hotplug.is_stuck = false);
    bench.write(json!({"delete": "scsi1"})).await;
    assert_eq!(bench.views().await, [false; 3]);
    assert_eq!(
        bench.sim.read(|pve| pve.double_plugs()),
        [DoublePlug { volume: A.into(), vmids: [100, 101].into() }]
    );
}

#[tokio::test]
async fn a_paused_guest_fails_one_unplug_and_later_ejects_the_next_disk_in_that_slot() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": A})).await;
    edit_vm(&bench.sim, Vm::pause);
    assert_eq!(bench.put(json!({"delete": "scsi1"})).await.status, 400);
    assert_eq!(bench.views().await, [false, true, false]);
    bench.write(json!({"delete": "scsi1"})).await;
    bench.write(json!({"scsi1": B})).await;
    assert_eq!(bench.views().await, [true; 3]);
    edit_vm(&bench.sim, Vm::resume);
    assert_eq!(bench.views().await, [true, true, false]);
    let status = bench.api.get(&format!("{VM}/status/current")).await.json["data"].clone();
    assert!(status["blockstat"]["scsi0"].is_object() && status["blockstat"]["scsi1"].is_null(), "{status}");
}

#[tokio::test]
async fn a_rollback_reverts_a_disk_that_has_moved_on_and_locks_the_vm_if_the_disk_is_gone() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": format!("{A},backup=0")})).await;
    bench.sim.edit(|pve| pve.take_snapshot(100, "monday")).unwrap();
    bench.write(json!({"delete": "scsi1"})).await;
    bench.sim.edit(|pve| {
        pve.attach(101, 1, A);
        pve.volume_mut("pve-2", A).unwrap().write("friday");
        pve.roll_back(100, "monday").unwrap();
        assert_eq!(
            (pve.plugged_into(A), &pve.volume("pve-2", A).unwrap().content),
            (vec![100, 101], &Content::Blank)
        );
        pve.remove_volume("pve-1", A);
        assert!(pve.roll_back(100, "monday").is_err());
        assert_eq!((pve.vms[&100].power, pve.vms[&100].lock.as_deref()), (Power::Stopped, Some("rollback")));
    });
}

#[tokio::test]
async fn without_disk_hotplug_a_write_succeeds_and_waits_for_a_restart() {
    let bench = Bench::start().await;
    bench.write(json!({"hotplug": "network,usb"})).await;
    bench.write(json!({"scsi1": A})).await;
    assert_eq!(bench.views().await, [true, false, false]);
    edit_vm(&bench.sim, Vm::reboot);
    bench.write(json!({"delete": "scsi1"})).await;
    assert_eq!(bench.views().await, [false, true, true]);
    bench.write(json!({"revert": "scsi1"})).await;
    assert_eq!(bench.views().await, [true; 3]);

    edit_vm(&bench.sim, |vm| vm.power = Power::Stopped);
    bench.write(json!({"delete": "scsi1"})).await;
    assert_eq!(bench.views().await, [false; 3]);
}

#[tokio::test]
async fn limits_apply_live_unless_another_option_holds_them_back() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": A})).await;
    bench.write(json!({"scsi1": format!("{A},iops_rd=100")})).await;
    bench.write(json!({"scsi1": format!("{A},iops_rd=200,cache=none")})).await;
    let (value, pending) =
        (format!("{A},iops_rd=100,size=1G"), format!("{A},cache=none,iops_rd=200,size=1G"));
    assert_eq!(bench.row().await, json!({"key": "scsi1", "value": value, "pending": pending}));
}

#[tokio::test]
async fn locks_and_protection_refuse_and_only_an_own_disk_becomes_unused() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": OWN, "scsi2": A, "protection": 1})).await;
    let detach = json!({"delete": "scsi1,scsi2"});
    assert_eq!(
        bench.put(detach.clone()).await.reason,
        "can't remove drive 'scsi1' - protection mode enabled"
    );
    bench.write(json!({"protection": 0})).await;
    edit_vm(&bench.sim, |vm| vm.lock = Some("backup".into()));
    assert_eq!(bench.api.post(&format!("{VM}/config"), &detach).await.reason, "VM is locked (backup)");
    edit_vm(&bench.sim, |vm| vm.lock = None);

    bench.write(detach).await;
    assert_eq!([bench.key("", "unused0").await, bench.key("", "unused1").await], [json!(OWN), json!(null)]);
    bench.write(json!({"scsi1": OWN, "scsi2": A})).await;
    assert_eq!(bench.key("", "unused0").await, json!(null));
    bench.write(json!({"delete": "scsi1,scsi2", "force": 1})).await;
    assert_eq!(bench.sim.read(|pve| pve.volume_ids()), [A, B]);
}

#[tokio::test]
async fn a_disk_only_grows() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": A})).await;
    for (disk, size, exit_status) in [
        ("scsi1", "2147483648", "OK"),
        ("scsi1", "2G", "OK"),
        ("scsi1", "+512M", "OK"),
        ("scsi1", "1G", "shrinking disks is not supported"),
        ("scsi2", "9G", "disk 'scsi2' does not exist"),
    ] {
        assert_eq!(
            run(&bench.api, "PUT", &format!("{VM}/resize"), json!({"disk": disk, "size": size})).await,
            exit_status
        );
    }
    assert_eq!(bench.key("", "scsi1").await, format!("{A},size=2560M"));
    assert_eq!(bench.sim.read(|pve| pve.volume("pve-1", A).unwrap().size_bytes), 2560 << 20);
}

#[tokio::test]
async fn a_restore_drops_disks_without_backup_and_destruction_spares_those_of_others() {
    let bench = Bench::start().await;
    bench.write(json!({"scsi1": format!("{A},backup=0"), "scsi2": B, "scsi3": OWN})).await;
    bench.sim.edit(|pve| {
        pve.restore_from_backup(100);
        assert_eq!(pve.vm(100).plugged(), [(2, B.into()), (3, OWN.into())].into());
        pve.destroy_vm(100);
        assert_eq!(pve.volume_ids(), [A, B]);
    });
}
