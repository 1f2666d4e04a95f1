//! One VM's configuration, status and guest agent.

use std::time::SystemTime;

use kubemoor_sim::proxmox::{Agent, Power, Smbios, Version, Vm};
use serde_json::json;

use super::{VM, edit_vm, start};

#[tokio::test]
async fn pending_changes_show_unless_current_is_asked_for() {
    let (sim, api) = start(Version::Pve9).await;
    let memory = async |query| api.get(&format!("{VM}/config{query}")).await.json["data"]["memory"].clone();
    edit_vm(&sim, |vm| vm.pending_mut().memory_mib = 16384);
    assert_eq!([memory("").await, memory("?current=1").await], ["16384", "8192"]);
    assert_eq!(api.get(&format!("{VM}/status/current")).await.json["data"]["maxmem"], 8_u64 << 30);
    edit_vm(&sim, Vm::reboot);
    assert_eq!(memory("?current=1").await, "16384");
}

#[tokio::test]
async fn smbios1_comes_in_every_form() {
    let (sim, api) = start(Version::Pve9).await;
    for (uuid, sku, base64, expected) in [
        (Some("5F0C"), None, false, json!("uuid=5F0C")),
        (Some("5f0c"), Some("c1.m"), false, json!("sku=c1.m,uuid=5f0c")),
        (None, Some("c1.m"), true, json!("base64=1,sku=YzEubQ==")),
        (None, None, false, json!(null)),
    ] {
        let smbios = Smbios { uuid: uuid.map(Into::into), sku: sku.map(Into::into), base64 };
        edit_vm(&sim, |vm| vm.hardware.smbios = smbios);
        assert_eq!(api.get(&format!("{VM}/config")).await.json["data"]["smbios1"], expected);
    }
}

#[tokio::test]
async fn the_status_caps_cpus_and_calls_a_paused_vm_running() {
    let (sim, api) = start(Version::Pve9).await;
    let status = async || api.get(&format!("{VM}/status/current")).await.json["data"].clone();
    edit_vm(&sim, |vm| (vm.hardware.sockets, vm.power) = (32, Power::Paused(SystemTime::now())));
    let paused = status().await;
    assert_eq!(
        json!([paused["status"], paused["qmpstatus"], paused["cpus"]]),
        json!(["running", "paused", 64])
    );
    edit_vm(&sim, |vm| vm.hardware.vcpus = Some(3));
    assert_eq!(status().await["cpus"], 3);
}

#[tokio::test]
async fn the_agent_reports_a_cards_mac_in_the_other_case() {
    let (sim, api) = start(Version::Pve9).await;
    let vm = Vm::new("a").ip("192.0.2.7").ip("2001:db8::7").guest_interface("cni0", &[]);
    sim.edit(|pve| pve.vms.insert(100, vm));
    let interfaces = &api.get(&format!("{VM}/agent/network-get-interfaces")).await.json["data"]["result"];
    assert_eq!(
        interfaces[1]["ip-addresses"],
        json!([
            {"ip-address": "192.0.2.7", "ip-address-type": "ipv4", "prefix": 24},
            {"ip-address": "2001:db8::7", "ip-address-type": "ipv6", "prefix": 64},
        ])
    );
    assert_eq!((&interfaces[2]["name"], interfaces[2].get("ip-addresses")), (&json!("cni0"), None));

    let mac = interfaces[1]["hardware-address"].as_str().unwrap();
    let config = &api.get(&format!("{VM}/config")).await.json["data"];
    assert!(mac.starts_with("bc:24:11:"));
    assert_eq!(config["net0"], format!("virtio={},bridge=vmbr0", mac.to_uppercase()));
    assert_eq!(config.get("net1"), None);
}

#[tokio::test]
async fn the_agent_fails_in_three_ways() {
    let (sim, api) = start(Version::Pve9).await;
    for (vm, reason) in [
        (Vm { agent: Agent::NotConfigured, ..Vm::new("a") }, "No QEMU guest agent configured"),
        (Vm::new("a").stopped(), "VM 100 is not running"),
        (Vm { agent: Agent::NotRunning, ..Vm::new("a") }, "QEMU guest agent is not running"),
    ] {
        sim.edit(|pve| pve.vms.insert(100, vm));
        let answer = api.get(&format!("{VM}/agent/network-get-interfaces")).await;
        assert_eq!((answer.status, &*answer.reason), (500, reason));
    }
}
