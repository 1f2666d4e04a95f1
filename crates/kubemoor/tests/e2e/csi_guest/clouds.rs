//! Hetzner's and Cinder's drivers, whole. The node plugin has what the Go charts give it: no name, and no role.

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::{NodeGetInfoRequest, Volume};
use kubemoor_testbed::{Guest, GuestBuilder, ScsiDisk, eventually};
use tonic::Code;

use super::driver::expose;
use super::{Claim, Node, PASSPHRASE, PATIENCE, assert_refused};
use crate::volumes::{Kind, Rig, SIZE, Sidecar, on_both};

pub struct CloudDriver {
    pub node: Node,
    pub rig: Rig,
    /// Where the guest reaches the controller, on 127.0.0.1.
    pub port: u16,
}

/// A guest with the SMBIOS table of the rig's first server.
pub fn guest_for(rig: &Rig) -> GuestBuilder {
    let (guest, server) = (Guest::builder(), &rig.servers[0]);
    match rig.kind {
        Kind::Hetzner => guest.smbios("manufacturer", "Hetzner").smbios("serial", server),
        Kind::Cinder => guest.smbios("uuid", server),
    }
}

/// Has the cloud plug the first server's volumes into the guest.
pub fn connect(rig: &Rig, guest: &Guest) {
    rig.cloud.backing(|backing| {
        backing.directory = Some(guest.dir().path().to_owned());
        backing.monitors.insert(rig.servers[0].clone(), guest.monitor());
    });
}

impl Claim {
    pub fn of(name: &str, kind: &'static str, volume: Volume) -> Self {
        Self { id: volume.volume_id, volume_context: volume.volume_context, ..Self::new(name, kind) }
    }

    pub fn volume(&self) -> Volume {
        Volume {
            volume_id: self.id.clone(),
            volume_context: self.volume_context.clone(),
            ..Volume::default()
        }
    }
}

impl CloudDriver {
    pub async fn start(kind: Kind) -> Self {
        Self::start_with(kind, |guest| guest).await
    }

    pub async fn start_with(kind: Kind, change: impl FnOnce(GuestBuilder) -> GuestBuilder) -> Self {
        let rig = Rig::start(kind).await;
        let port = expose(rig.socket()).await;
        let command = kind.pick(
            "ENABLE_METRICS=false HCLOUD_VOLUME_DEFAULT_LOCATION=fsn1 kubemoor -node",
            "kubemoor /bin/cinder-csi-plugin --provide-controller-service=false --cloud-config=/etc/config/cloud.conf",
        );
        let node = Node::run(change(guest_for(&rig).reach(port)), command).await;
        connect(&rig, &node.guest);
        if kind == Kind::Cinder {
            let waits = async || {
                node.guest
                    .console()
                    .contains("finds no config drive; to let the plugin read its Node")
                    .then_some(())
                    .ok_or(anyhow::anyhow!("it has not"))
            };
            eventually("the plugin to say what it lacks", PATIENCE, waits).await;
            add_config_drive(&node.guest, &rig.servers[0]).await;
        }
        Self { node, rig, port }
    }

    pub async fn claim(&self, name: &str, kind: &'static str, class: &str) -> Claim {
        Claim::of(name, kind, self.rig.provision(name, class).await)
    }

    pub async fn attach(&self, claim: &mut Claim) {
        self.attach_by(&self.rig, claim).await;
    }

    pub async fn attach_by(&self, controller: &Sidecar, claim: &mut Claim) {
        claim.publish_context = controller.publish(&claim.volume(), &self.rig.servers[0]).await.unwrap();
    }

    pub async fn detach(&self, claim: &Claim) {
        self.rig.unpublish(&claim.volume(), &self.rig.servers[0]).await.unwrap();
    }

    /// The first call that would format the disk.
    async fn first_use(&self, claim: &Claim) -> tonic::Result<()> {
        self.node.stage(claim).await?;
        self.node.publish(claim).await
    }

    /// Overwrites the start of a volume that is not mounted, as a damaged superblock would.
    async fn damage(&self, claim: &Claim) {
        use std::os::unix::fs::FileExt;
        let file = self.rig.cloud.backing(|backing| backing.file(&claim.id).unwrap());
        std::fs::File::options().write(true).open(file).unwrap().write_all_at(&[7; 1 << 17], 0).unwrap();
        self.node.sh("echo 3 >/proc/sys/vm/drop_caches").await;
    }
}

async fn add_config_drive(guest: &Guest, server: &str) {
    let (tree, file) = (guest.dir().path().join("drive"), guest.dir().path().join("drive.iso"));
    std::fs::create_dir_all(tree.join("openstack/latest")).unwrap();
    let metadata = serde_json::json!({"uuid": server, "availability_zone": "nova"});
    std::fs::write(tree.join("openstack/latest/meta_data.json"), metadata.to_string()).unwrap();
    let mut make = tokio::process::Command::new("genisoimage");
    make.args(["-quiet", "-r", "-V", "config-2", "-o"]).args([&file, &tree]);
    assert!(make.status().await.unwrap().success());
    guest.plug(&ScsiDisk { slot: 1, file, wwn: 1, is_read_only: true, ..ScsiDisk::default() }).await.unwrap();
}

on_both! {
    #[ignore = "needs root: cargo xtask test --all"]
    async fn data_survives_and_only_a_new_volume_is_formatted(kind) {
        let driver = CloudDriver::start(kind).await;
        let info = driver.node.client().node_get_info(NodeGetInfoRequest {}).await.unwrap().into_inner();
        assert_eq!((&info.node_id, info.max_volumes_per_node), (&driver.rig.servers[0], kind.pick(16, 0)));
        assert_eq!(info.accessible_topology.unwrap().segments, kind.topology());
        data_survives_expansion_and_a_second_attachment(&driver).await;
        noise_is_formatted_once_and_only_on_the_controller_s_word(&driver).await;
        a_late_or_unreadable_device_is_never_formatted(&driver).await;
        match kind {
            Kind::Hetzner => pods_share_a_device_and_the_last_closes_its_mapping(&driver).await,
            Kind::Cinder => a_clone_is_grown_and_never_formatted(&driver).await,
        }
        assert!(!driver.node.guest.console().contains(PASSPHRASE.trim()));
    }
}

async fn data_survives_expansion_and_a_second_attachment(driver: &CloudDriver) {
    let (node, size) = (&driver.node, SIZE.cast_unsigned());
    let own = driver.rig.kind.pick(("luks-raw", "block"), ("ext3", "ext3"));
    for (name, kind) in
        [("ext4", "ext4"), ("xfs", "xfs"), ("btrfs", "btrfs"), ("raw", "block"), ("luks", "ext4"), own]
    {
        let claim = driver.claim(name, kind, "").await;
        let mut claim = if name.starts_with("luks") { claim.with_passphrase(PASSPHRASE) } else { claim };
        driver.attach(&mut claim).await;
        node.set_up(&claim).await;
        assert_eq!(node.mappings().await.is_empty(), claim.secrets.is_empty());
        let written = node.write(&claim).await;
        driver.rig.expand(&claim.volume(), 2 * SIZE).await.unwrap();
        for _ in 0..2 {
            assert_eq!(node.expand(&claim, 2 * size).await.unwrap(), 2 * SIZE, "{name}");
        }
        let seen = match kind {
            "block" => node.sh(&format!("blockdev --getsize64 '{}'", claim.target)).await.parse().unwrap(),
            _ => node.size(&claim).await,
        };
        assert!(seen > size * 3 / 2, "{name} has {seen} bytes");

        for is_last in [false, true] {
            assert_eq!(node.checksum(&claim).await, written, "{name}");
            node.tear_down(&claim).await;
            assert_eq!(node.mappings().await, "");
            driver.detach(&claim).await;
            if !is_last {
                driver.attach(&mut claim).await;
                node.set_up(&claim).await;
            }
        }
        driver.rig.delete(&claim.volume()).await.unwrap();
    }
}

async fn noise_is_formatted_once_and_only_on_the_controller_s_word(driver: &CloudDriver) {
    driver.rig.cloud.backing(|backing| backing.has_noise = true);
    let (mut new, mut passed_on) =
        (driver.claim("new", "ext4", "").await, driver.claim("passed-on", "ext4", "").await);
    driver.rig.cloud.backing(|backing| backing.has_noise = false);
    driver.attach(&mut new).await;
    driver.node.set_up(&new).await;
    driver.node.tear_down(&new).await;
    driver.damage(&new).await;
    assert_refused(driver.first_use(&new).await, Code::FailedPrecondition, "no known format");

    driver.rig.publish(&passed_on.volume(), &driver.rig.servers[1]).await.unwrap();
    driver.rig.unpublish(&passed_on.volume(), &driver.rig.servers[1]).await.unwrap();
    driver.attach(&mut passed_on).await;
    assert_refused(driver.first_use(&passed_on).await, Code::FailedPrecondition, "no known format");
    driver.detach(&new).await;
    driver.detach(&passed_on).await;
}

async fn a_late_or_unreadable_device_is_never_formatted(driver: &CloudDriver) {
    let mut claim = driver.claim("late", "ext4", "").await;
    claim.publish_context = super::map([("neverUsed", "true")]);
    assert_refused(driver.first_use(&claim).await, Code::NotFound, "has no disk with");
    let file = driver.rig.cloud.backing(|backing| backing.file(&claim.id).unwrap());
    let is_hetzner = driver.rig.kind == Kind::Hetzner;
    let product = is_hetzner.then_some(("HC", "Volume"));
    let disk = ScsiDisk {
        slot: 20,
        file: file.clone(),
        wwn: 20,
        serial: Some(claim.id.clone()),
        product,
        is_unreadable: true,
        ..ScsiDisk::default()
    };
    driver.node.guest.plug(&disk).await.unwrap();
    assert_refused(driver.first_use(&claim).await, Code::Internal, "left as it is");
    driver.node.guest.unplug(20).await.unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::blocks(&file.metadata().unwrap()), 0, "it was written to");
}

async fn pods_share_a_device_and_the_last_closes_its_mapping(driver: &CloudDriver) {
    let node = &driver.node;
    let mut first =
        driver.claim("shared", "xfs", "fsFormatOptions=-Lshop").await.with_passphrase("secret\nignored");
    driver.attach(&mut first).await;
    let reader = Claim { target: format!("{}-2", first.target), is_read_only: true, ..first.clone() };
    node.set_up(&reader).await;
    node.set_up(&first).await;
    assert_eq!(node.write(&first).await, node.checksum(&reader).await);
    assert!(node.mounted(&reader.target, "OPTIONS").await.starts_with("ro"));
    let mapping = format!("scsi-0HC_Volume_{}", first.id);
    assert_eq!(node.sh(&format!("blkid -p -o value -s LABEL /dev/mapper/{mapping}")).await, "shop");
    let status = node.sh(&format!("cryptsetup status {mapping}")).await;
    assert!(status.contains("LUKS1") && status.contains("discards"), "{status}");
    let alone =
        Claim { target: format!("{}-3", first.target), mode: Mode::SingleNodeSingleWriter, ..first.clone() };
    assert_refused(node.publish(&alone).await, Code::FailedPrecondition, "ReadWriteOncePod");

    node.tear_down(&first).await;
    assert_eq!(node.mappings().await, mapping);
    node.tear_down(&reader).await;
    assert_eq!(node.mappings().await, "");
    assert_refused(
        node.publish(&first.with_passphrase("")).await,
        Code::FailedPrecondition,
        "no passphrase came",
    );

    // A mapping that was left open lies on the disk of an earlier attachment.
    node.set_up(&first.with_passphrase("secret")).await;
    node.sh(&format!("umount '{}'", first.target)).await;
    driver.detach(&first).await;
    driver.attach(&mut first).await;
    node.set_up(&first).await;
    node.checksum(&first).await;
}

async fn a_clone_is_grown_and_never_formatted(driver: &CloudDriver) {
    let (node, rig) = (&driver.node, &driver.rig);
    let mut source = driver.claim("source", "xfs", "").await;
    source.secrets = super::map([("cloud", "")]);
    driver.attach(&mut source).await;
    node.set_up(&source).await;
    let written = node.write(&source).await;
    let mut clone = Claim::of("clone", "xfs", rig.copy("pvc-clone", &source.id, false).await.unwrap());
    rig.expand(&clone.volume(), 2 * SIZE).await.unwrap();
    driver.attach(&mut clone).await;
    node.set_up(&clone).await;
    assert_eq!(node.checksum(&clone).await, written);
    assert!(node.size(&clone).await > SIZE.cast_unsigned() * 3 / 2);

    let blank = rig.create("pvc-blank", "").await.unwrap();
    let mut copy = Claim::of("copy", "ext4", rig.copy("pvc-copy", &blank.volume_id, false).await.unwrap());
    driver.attach(&mut copy).await;
    assert_refused(node.stage(&copy).await, Code::FailedPrecondition, "a clone or a restore");
}
