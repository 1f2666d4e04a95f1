//! A volume's whole life, through both plugins.

use kubemoor_csi::proto::*;

use super::driver::{Driver, VMID};
use super::{Claim, MIB, PASSPHRASE, map};

const SIZE: u64 = 512 * MIB;

fn range(bytes: u64) -> Option<CapacityRange> {
    Some(CapacityRange { required_bytes: bytes.cast_signed(), limit_bytes: 0 })
}

struct Life {
    driver: Driver,
    info: NodeGetInfoResponse,
}

impl Life {
    async fn create(&self, name: &str, claim: &mut Claim) {
        let topologies: Vec<_> = self.info.accessible_topology.clone().into_iter().collect();
        let request = CreateVolumeRequest {
            name: name.to_owned(),
            capacity_range: range(SIZE),
            volume_capabilities: claim.capability().into_iter().collect(),
            parameters: map([("storage", "local-lvm")]),
            accessibility_requirements: Some(TopologyRequirement {
                requisite: topologies.clone(),
                preferred: topologies,
            }),
            ..Default::default()
        };
        let volume =
            self.driver.fixture.client().create_volume(request).await.unwrap().into_inner().volume.unwrap();
        (claim.id, claim.volume_context) = (volume.volume_id, volume.volume_context);
    }

    async fn attach(&self, claim: &mut Claim) {
        let request = ControllerPublishVolumeRequest {
            volume_id: claim.id.clone(),
            node_id: self.info.node_id.clone(),
            volume_capability: claim.capability(),
            volume_context: claim.volume_context.clone(),
            ..Default::default()
        };
        let attached = self.driver.fixture.client().controller_publish_volume(request).await.unwrap();
        claim.publish_context = attached.into_inner().publish_context;
        assert!(claim.publish_context.contains_key("serial"));
        self.driver.node.set_up(claim).await;
    }

    async fn expand(&self, claim: &Claim) {
        let node = &self.driver.node;
        assert!(node.size(claim).await <= SIZE);
        let request = ControllerExpandVolumeRequest {
            volume_id: claim.id.clone(),
            capacity_range: range(2 * SIZE),
            volume_capability: claim.capability(),
            ..Default::default()
        };
        self.driver.fixture.client().controller_expand_volume(request).await.unwrap();
        for _ in 0..2 {
            assert_eq!(node.expand(claim, 2 * SIZE).await.unwrap().cast_unsigned(), 2 * SIZE);
        }
        assert!(node.size(claim).await > SIZE * 3 / 2);
    }

    async fn detach(&self, claim: &Claim) {
        self.driver.node.tear_down(claim).await;
        let (volume_id, node_id) = (claim.id.clone(), self.info.node_id.clone());
        let request = ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        self.driver.fixture.client().controller_unpublish_volume(request).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn data_survives_expansion_and_a_second_attachment() {
    let driver = Driver::start().await;
    let info = driver.node.client().node_get_info(NodeGetInfoRequest {}).await.unwrap().into_inner();
    assert_eq!(info.node_id, format!("vm-{VMID}/{VMID}"));
    let life = Life { driver, info };
    let node = &life.driver.node;

    let mut claims = Vec::new();
    for (name, kind) in [("ext4", "ext4"), ("xfs", "xfs"), ("luks", "ext4"), ("raw", "block")] {
        let claim = Claim::new(name, kind);
        let mut claim = if name == "luks" { claim.with_passphrase(PASSPHRASE) } else { claim };
        life.create(name, &mut claim).await;
        life.attach(&mut claim).await;
        let written = node.write(&claim).await;
        life.expand(&claim).await;
        assert_eq!(node.checksum(&claim).await, written, "{name}");
        claims.push((claim, written));
    }

    let mapping = node.mappings().await;
    let disk = mapping.strip_suffix("-encrypted").unwrap();
    assert_eq!(node.mounted(&claims[2].0.target, "SOURCE").await, format!("/dev/mapper/{mapping}"));
    assert_eq!(node.mounted(&claims[1].0.target, "FSTYPE").await, "xfs");
    let header = node.sh(&format!("cryptsetup luksDump /dev/{disk} | tr -s ' \\t' ' '")).await;
    for fact in ["Version: 2", "cipher: aes-xts-plain64", "Key: 512 bits", "PBKDF: argon2"] {
        assert!(header.contains(fact), "{header}");
    }

    for (claim, _) in &claims {
        life.detach(claim).await;
    }
    assert_eq!(node.mappings().await, "");
    // In reverse, so that each finds itself in a slot that another has just left.
    for (claim, written) in claims.iter_mut().rev() {
        let slot = claim.publish_context["lun"].clone();
        life.attach(claim).await;
        assert_ne!(claim.publish_context["lun"], slot);
        assert_eq!(&node.checksum(claim).await, written, "{}", claim.id);
        assert!(node.size(claim).await > SIZE * 3 / 2);
    }

    for (claim, _) in &claims {
        life.detach(claim).await;
        let request = DeleteVolumeRequest { volume_id: claim.id.clone(), ..Default::default() };
        life.driver.fixture.client().delete_volume(request).await.unwrap();
    }
    assert!(life.driver.fixture.sim.read(|pve| pve.volumes.is_empty()));
    assert!(!node.guest.console().contains(PASSPHRASE.trim()));
}
