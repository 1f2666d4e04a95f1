//! Hot-plug into a real QEMU, as a second monitor sees it.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use kubemoor_sim::proxmox::Vm;
use serde_json::{Value, json};

use super::{GIB, VM, as_root, run, start_with_storages};
use crate::client::eventually;

/// A machine whose processor never starts.
struct Qemu {
    process: Child,
    observer: PathBuf,
}

impl Qemu {
    async fn start(directory: &Path) -> Self {
        let monitor = |name| format!("unix:{},server=on,wait=off", directory.join(name).display());
        let process = Command::new("qemu-system-x86_64")
            .args([
                "-S",
                "-nodefaults",
                "-display",
                "none",
                "-m",
                "32",
                "-device",
                "virtio-scsi-pci,id=scsihw0",
            ])
            .args(["-qmp", &monitor("qmp"), "-qmp", &monitor("observer")])
            .stdin(Stdio::null())
            .spawn()
            .expect("cargo xtask test --all installs QEMU");
        let qemu = Self { process, observer: directory.join("observer") };
        eventually("QEMU listens", async || UnixStream::connect(&qemu.observer).is_ok()).await;
        qemu
    }

    fn ask(&self, command: &str, arguments: Value) -> Value {
        let mut stream = UnixStream::connect(&self.observer).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let request = json!({"execute": command, "arguments": arguments, "id": 1});
        writeln!(stream, "{}\n{request}", json!({"execute": "qmp_capabilities"})).unwrap();
        let mut messages = BufReader::new(stream).lines().map(|line| line.unwrap().parse::<Value>().unwrap());
        messages.find(|message| message["id"] == 1).unwrap()["return"].take()
    }

    fn disks(&self) -> Vec<Value> {
        let blocks = self.ask("query-block", json!({}));
        let facts = |block: &Value| {
            json!([block["qdev"], block["inserted"]["ro"], block["inserted"]["image"]["virtual-size"]])
        };
        blocks.as_array().unwrap().iter().map(facts).collect()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_disk_is_really_plugged_resized_copied_and_unplugged() {
    let directory = tempfile::tempdir().unwrap();
    let qemu = Qemu::start(directory.path()).await;
    let (sim, api) = start_with_storages().await;
    let file = |id| sim.read(|pve| pve.volume("pve-1", id).unwrap().file.clone().unwrap());
    sim.edit(|pve| {
        pve.volume_directory = Some(directory.path().into());
        pve.vms.insert(100, Vm::new("real").qmp(directory.path().join("qmp")));
        pve.add_volume("pve-1", "lvm:vm-9999-a", GIB / 8);
    });
    let config = format!("{VM}/config");
    let drive = "lvm:vm-9999-a,wwn=0x5056432d49443033,serial=pvc%2D1,ssd=1";
    assert_eq!(run(&api, "POST", &config, json!({"scsi3": drive})).await, "OK");
    let property = |name| qemu.ask("qom-get", json!({"path": "scsi3", "property": name}));
    assert_eq!(
        json!(["wwn", "serial", "device_id", "scsi-id", "lun", "rotation_rate"].map(property)),
        json!([0x5056_432d_4944_3033_u64, "pvc-1", "drive-scsi3", 0, 3, 1])
    );
    assert_eq!(
        run(&api, "PUT", &format!("{VM}/resize"), json!({"disk": "scsi3", "size": "256M"})).await,
        "OK"
    );
    assert_eq!(qemu.disks(), [json!(["scsi3", false, GIB / 4])]);

    let (source, mut copied) = (file("lvm:vm-9999-a"), [0; 6]);
    File::options().write(true).open(&source).unwrap().write_all_at(b"ledger", GIB / 8).unwrap();
    let volume = "/nodes/pve-1/storage/lvm/content/vm-9999-a";
    assert_eq!(run(&as_root(&sim).await, "POST", volume, json!({"target": "vm-9999-b"})).await, "OK");
    File::open(file("lvm:vm-9999-b")).unwrap().read_exact_at(&mut copied, GIB / 8).unwrap();
    assert_eq!(&copied, b"ledger");

    assert_eq!(run(&api, "POST", &config, json!({"scsi3": "lvm:vm-9999-b,ro=1"})).await, "OK");
    assert_eq!(qemu.disks(), [json!(["scsi3", true, GIB / 4])]);
    assert_eq!(run(&api, "POST", &config, json!({"delete": "scsi3"})).await, "OK");
    assert_eq!(qemu.ask("query-named-block-nodes", json!({})), json!([]));
    assert_eq!(run(&api, "DELETE", volume, json!({})).await, "OK");
    assert!(!source.exists());

    drop(qemu);
    let orphaned = api.form("PUT", &config, &json!({"scsi1": "lvm:vm-9999-b"})).await;
    assert!(orphaned.text.contains("hotplug problem - unable to connect to qmp socket"), "{orphaned:?}");
}
