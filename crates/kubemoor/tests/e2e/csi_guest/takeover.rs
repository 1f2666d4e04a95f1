//! Volumes that the plugin finds in a state that it did not make.

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_testbed::ScsiDisk;
use tonic::Code::{AlreadyExists, FailedPrecondition, InvalidArgument, NotFound};

use super::disks::By;
use super::{Claim, MIB, Map, Node, PASSPHRASE, assert_refused, map};

/// The mounts are made by hand, as the Go driver's source makes them.
pub async fn what_the_go_driver_mounted_is_served(node: &Node) {
    let locked =
        node.attach(Claim::new("go-luks", "ext4").with_passphrase(PASSPHRASE), 11, 48 * MIB, By::Go).await;
    let (claim, name) = (&locked.claim, &locked.name);
    let Claim { staging, target, .. } = claim;
    node.encrypt(&locked, PASSPHRASE).await;
    let open = format!("printf '{PASSPHRASE}' | cryptsetup open -d - /dev/{name} {name}-encrypted");
    node.sh(&format!(
        "{open}; mkfs.ext4 -q /dev/mapper/{name}-encrypted; mkdir -p '{staging}' '{target}'
         mount /dev/mapper/{name}-encrypted '{staging}'; mount --bind '{staging}' '{target}'; echo kept >'{target}/file'"
    ))
    .await;
    node.set_up(claim).await;
    node.guest.resize(11, 96 * MIB).await.unwrap();
    let without_secret = Claim { secrets: Map::new(), ..claim.clone() };
    assert_refused(node.expand(&without_secret, 96 * MIB).await, InvalidArgument, "node-expand-secret");
    node.expand(claim, 96 * MIB).await.unwrap();
    assert!(node.size(claim).await > 64 * MIB);
    node.tear_down(claim).await;
    assert_eq!(node.mappings().await, "");

    // It leaves the mapping open when a mount fails.
    node.sh(&open).await;
    node.unstage(claim).await.unwrap();
    assert_eq!(node.mappings().await, "");
    node.sh(&open).await;
    node.set_up(claim).await;
    assert_eq!(node.sh(&format!("cat '{target}/file'")).await, "kept");
    node.tear_down(claim).await;
    node.detach(&locked).await;

    // It mounts a raw volume once more for each repeated call, and sets an unstaged disk offline.
    let raw = node.attach(Claim::new("go-raw", "block"), 11, 32 * MIB, By::Go).await;
    let (target, name) = (&raw.claim.target, &raw.name);
    let bind = format!("mount --bind /dev/{name} '{target}'");
    node.sh(&format!("mkdir /run/kubelet/pods/go-raw; touch '{target}'; {bind}; {bind}")).await;
    node.set_up(&raw.claim).await;
    assert_eq!(node.size(&raw.claim).await, 32 * MIB);
    node.tear_down(&raw.claim).await;
    node.sh(&format!("echo offline >/sys/block/{name}/device/state")).await;
    let mounted = Claim { kind: "ext4", ..raw.claim.clone() };
    node.set_up(&mounted).await;
    node.tear_down(&mounted).await;
    node.detach(&raw).await;
}

pub async fn read_only_is_kept(node: &Node) {
    let claim = Claim { mount_flags: vec!["nosuid".into()], ..Claim::new("shared", "ext4") };
    let attached = node.attach(claim, 12, 32 * MIB, By::Kubemoor).await;
    let writer = &attached.claim;
    let reader =
        Claim { is_read_only: true, target: "/run/kubelet/pods/reader/mount".into(), ..writer.clone() };
    let raw_reader = Claim { kind: "block", ..reader.clone() };
    assert_refused(node.publish(&raw_reader).await, FailedPrecondition, "cannot be made read-only");
    node.set_up(writer).await;
    let alone = Claim { mode: Mode::SingleNodeSingleWriter, ..reader.clone() };
    assert_refused(node.publish(&alone).await, FailedPrecondition, "ReadWriteOncePod");
    node.set_up(&reader).await;
    assert!(node.mounted(&reader.target, "OPTIONS").await.starts_with("ro,nosuid"));
    node.sh(&format!("echo kept >'{}/file'", writer.target)).await;
    assert_refused(
        node.publish(&Claim { is_read_only: false, ..reader.clone() }).await,
        AlreadyExists,
        "read-only",
    );
    node.guest.resize(12, 64 * MIB).await.unwrap();
    node.expand(&reader, 64 * MIB).await.unwrap();
    assert!(node.size(&reader).await > 48 * MIB);
    node.unpublish(&reader).await.unwrap();
    node.tear_down(writer).await;
    node.detach(&attached).await;

    let attached = node.plug(writer.clone(), ScsiDisk { is_read_only: true, ..attached.disk.clone() }).await;
    node.set_up(writer).await;
    assert!(node.mounted(&writer.target, "OPTIONS").await.starts_with("ro,"));
    assert_eq!(node.sh(&format!("cat '{}/file'", writer.target)).await, "kept");
    node.tear_down(writer).await;
    node.detach(&attached).await;
}

pub async fn a_clone_is_grown_beside_its_source(node: &Node) {
    let volume_context = map([("ssd", "1"), ("blockSize", "2048"), ("inodeSize", "1024")]);
    let source = node
        .attach(Claim { volume_context, ..Claim::new("source", "xfs") }, 13, 320 * MIB, By::Kubemoor)
        .await;
    node.set_up(&source.claim).await;
    assert!(node.mounted(&source.claim.target, "OPTIONS").await.contains("noatime"));
    let geometry = node.sh(&format!("xfs_growfs -n '{}'", source.claim.target)).await;
    assert!(geometry.contains("isize=1024") && geometry.contains("bsize=2048"), "{geometry}");
    node.tear_down(&source.claim).await;

    let mut claim = Claim::new("clone", "xfs");
    let disk = node.disk_for(&mut claim, 14, 0, By::Kubemoor);
    let (from, to) = (source.disk.file.display(), disk.file.display());
    let copy = format!("cp --sparse=always '{from}' '{to}' && truncate -s 640M '{to}'");
    assert!(std::process::Command::new("sh").args(["-c", &copy]).status().unwrap().success());
    claim.publish_context.insert("resizeRequired".into(), "true".into());
    node.set_up(&source.claim).await;
    let clone = node.plug(claim, disk).await;
    node.set_up(&clone.claim).await;
    assert!(node.size(&clone.claim).await > 500 * MIB);

    let at_source = Claim { staging: source.claim.staging.clone(), ..clone.claim.clone() };
    assert_refused(node.stage(&at_source).await, AlreadyExists, "another mount");
    assert_refused(node.publish(&at_source).await, FailedPrecondition, "another volume");
    let at_source = Claim { target: source.claim.target.clone(), ..clone.claim.clone() };
    assert_refused(node.publish(&at_source).await, AlreadyExists, "another mount");
    assert_refused(node.expand(&at_source, 0).await, NotFound, "is not at");
    for attached in [source, clone] {
        node.tear_down(&attached.claim).await;
        node.detach(&attached).await;
    }
}

pub async fn faults_show_in_the_condition(node: &Node) {
    let attached = node.attach(Claim::new("faulty", "ext4"), 15, 32 * MIB, By::Kubemoor).await;
    let claim = &attached.claim;
    let fault = async || {
        let condition = node.statistics(claim).await.unwrap().volume_condition.unwrap();
        condition.abnormal.then_some(condition.message)
    };
    node.set_up(claim).await;
    let before = node.statistics(claim).await.unwrap().usage;
    node.sh(&format!("head -c 1M /dev/zero >'{}/file'; sync", claim.target)).await;
    let after = node.statistics(claim).await.unwrap().usage;
    assert_eq!((after[0].used - before[0].used, after[1].used - before[1].used), (1 << 20, 1));
    assert_eq!(fault().await, None);

    node.sh(&format!("echo test >/sys/fs/ext4/{}/trigger_fs_error; sync", attached.name)).await;
    let recorded = async || anyhow::Context::context(fault().await, "it seems healthy");
    assert!(
        kubemoor_testbed::eventually("the error to count", super::PATIENCE, recorded)
            .await
            .contains("errors")
    );
    node.detach(&attached).await;
    assert!(fault().await.unwrap().contains("detached"));
    node.tear_down(claim).await;
}
