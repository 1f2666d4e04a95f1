//! A volume leaves a guest that loses its power, with the filesystem mounted.

use kubemoor_sim::proxmox::Power;
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::{Guest, rbac};

use super::driver::{Driver, VMID};
use super::{Claim, Node, PASSPHRASE};
use crate::harness::with_failover;
use crate::proxmox::{self, uuid};

const NEXT: u32 = 102;

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn what_was_synced_before_a_hard_stop_is_read_in_the_next_guest() {
    let Driver { node: first, fixture, .. } = &Driver::start().await;
    let (k8s, sim, names) = (&fixture.k8s, &fixture.sim, [VMID, NEXT].map(|vmid| format!("vm-{vmid}")));
    let second =
        Node::start(&k8s.control_plane, &names[1], Guest::builder().smbios("uuid", &uuid(NEXT))).await;
    sim.edit(|pve| pve.vm(NEXT).hotplug.qmp = Some(second.guest.monitor()));
    let rules = with_failover([rbac::proxmox_csi_controller(), rbac::proxmox_ccm()].concat());
    k8s.control_plane.set_rules(&k8s.user, rules).await.unwrap();
    let _kubemoor = proxmox::run(k8s, sim, "");

    let mut written = Vec::new();
    for mut claim in [Claim::new("plain", "xfs"), Claim::new("luks", "ext4").with_passphrase(PASSPHRASE)] {
        let volume = fixture.volume(claim.kind, "storage=ceph").await;
        (claim.id, claim.volume_context) = (volume.volume_id.clone(), volume.volume_context.clone());
        claim.publish_context = fixture.publish(&volume, &names[0]).await.unwrap();
        first.set_up(&claim).await;
        let write =
            "head -c 4M /dev/urandom >data; sync data .; head -c 1M /dev/urandom >unsynced; sha256sum <data";
        written.push((first.sh(&format!("cd '{}'; {write}", claim.target)).await, volume, claim));
    }

    first.guest.cut_power();
    sim.edit(|pve| (pve.vm(VMID).power, pve.vm(VMID).hotplug.qmp) = (Power::Stopped, None));
    k8s.set_ready(&names[0], Ready::Unknown).await;
    k8s.out_of_service(&names[0]).await;
    for (checksum, volume, mut claim) in written {
        fixture.unpublish(&volume, &names[0]).await.unwrap();
        claim.publish_context = fixture.publish(&volume, &names[1]).await.unwrap();
        second.set_up(&claim).await;
        assert_eq!(second.sh(&format!("sha256sum <'{}/data'", claim.target)).await, checksum);
    }
}
