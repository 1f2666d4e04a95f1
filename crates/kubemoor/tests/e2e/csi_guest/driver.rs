//! The whole driver: the controller on a simulated Proxmox, one of whose VMs is the guest.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Storage};
use kubemoor_testbed::Guest;
use serde_json::json;
use tokio::net::{TcpListener, UnixStream};

use super::Node;
use crate::csi::{Fixture, cluster};
use crate::proxmox::uuid;

pub const VMID: u32 = 101;

pub struct Driver {
    pub node: Node,
    pub fixture: Fixture,
    /// Where the guest reaches the controller, on 127.0.0.1.
    pub port: u16,
}

impl Driver {
    pub async fn start() -> Self {
        // csi-sanity asks for no topology, and expects to attach what it gets.
        let mut pve = cluster();
        pve.storages.insert("local-lvm".into(), Storage::images("lvmthin").on(&["pve-1"]));
        pve.set_acl(Acl::csi_with_copies());
        let (fixture, name) = (Fixture::on(pve, ProxmoxSim::cloud_config).await, format!("vm-{VMID}"));
        // As many as there are slots, so that one more must be refused.
        let labels = json!({"csi.proxmox.sinextra.dev/max-volume-attachments": "30"});
        fixture.k8s.edit(&name, json!({"metadata": {"labels": labels}})).await;

        let port = expose(fixture.socket.clone()).await;
        let guest = Guest::builder().smbios("uuid", &uuid(VMID)).smbios("serial", &format!("h=vm;i={VMID}"));
        let node = Node::start(&fixture.k8s.control_plane, &name, guest.reach(port)).await;
        fixture.sim.edit(|pve| {
            pve.volume_directory = Some(node.guest.dir().path().to_owned());
            pve.vm(VMID).hotplug.qmp = Some(node.guest.monitor());
        });
        Self { node, fixture, port }
    }
}

/// Returns a port that leads to the socket.
pub async fn expose(socket: PathBuf) -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(relay(listener, socket));
    port
}

async fn relay(listener: TcpListener, socket: PathBuf) {
    while let Ok((mut guest, _)) = listener.accept().await {
        guest.set_nodelay(true).unwrap();
        let mut controller = UnixStream::connect(&socket).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut guest, &mut controller).await });
    }
}
