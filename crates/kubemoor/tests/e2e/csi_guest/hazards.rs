//! Situations in which a node plugin could destroy data, or expose it.

use kubemoor_testbed::{ScsiDisk, eventually};
use tonic::Code::{Aborted, FailedPrecondition, Internal, InvalidArgument};

use super::disks::By;
use super::{Claim, MIB, Node, PASSPHRASE, PATIENCE, assert_refused, map};

const SIZE: u64 = 32 * MIB;

pub async fn a_stale_publish_context_is_refused(node: &Node) {
    let first = node.attach(Claim::new("first", "ext4"), 1, SIZE, By::Kubemoor).await;
    node.detach(&first).await;
    let second = node.attach(Claim::new("second", "ext4"), 1, SIZE, By::Kubemoor).await;
    let mut from_go = first.claim.clone();
    from_go.publish_context.remove("serial");
    for stale in [&first.claim, &from_go] {
        node.assert_untouched(&second, stale, FailedPrecondition, "is another volume").await;
        let raw = Claim { kind: "block", ..stale.clone() };
        assert_refused(node.publish(&raw).await, FailedPrecondition, "is another volume");
    }
    // Its own serial is proof, even where the context is older than the serial.
    node.set_up(&Claim { publish_context: from_go.publish_context.clone(), ..second.claim.clone() }).await;
    node.tear_down(&second.claim).await;
    node.detach(&second).await;

    // With no serial on either side, only its being in use gives the disk away. This one is blank, too.
    let third = node.attach(Claim::new("third", "block"), 1, SIZE, By::Go).await;
    node.assert_untouched(&third, &first.claim, FailedPrecondition, "it has no serial").await;
    node.set_up(&third.claim).await;
    node.assert_untouched(&third, &from_go, FailedPrecondition, "is in use at").await;
    node.tear_down(&third.claim).await;
    node.detach(&third).await;
}

pub async fn a_disk_that_may_be_another_is_not_used(node: &Node) {
    for (by, boot, words) in [
        (By::Go, None, "it has no serial"),
        (By::Go, Some("an earlier one"), "has restarted"),
        (By::Kubemoor, Some("an earlier one"), "has restarted"),
    ] {
        let attached = node.attach(Claim::new("doubtful", "ext4"), 1, SIZE, by).await;
        let mut claim = attached.claim.clone();
        claim.publish_context.remove("bootID");
        claim.publish_context.extend(boot.map(|boot| ("bootID".to_owned(), boot.to_owned())));
        node.assert_untouched(&attached, &claim, FailedPrecondition, words).await;
        assert_refused(node.publish(&Claim { kind: "block", ..claim }).await, FailedPrecondition, words);
        node.detach(&attached).await;
    }
}

pub async fn only_a_blank_disk_is_formatted(node: &Node) {
    let used = node.attach(Claim::new("used", "ext4"), 2, SIZE, By::Kubemoor).await;
    let (plain, encrypted) = (&used.claim, &used.claim.with_passphrase(PASSPHRASE));
    let mut table = [0; 66];
    (table[4], table[9], table[13], table[64], table[65]) = (0x83, 8, 8, 0x55, 0xaa);
    for (offset, bytes, words) in [
        (446, &table[..], "dos partition table"),
        (0, b"a database's own header", "no known format"),
        (SIZE / 2, b"a spare superblock", "no known format"),
        (SIZE - 9, b"a trailer", "no known format"),
    ] {
        used.write(offset, bytes);
        node.assert_untouched(&used, plain, FailedPrecondition, words).await;
        node.assert_untouched(&used, encrypted, FailedPrecondition, words).await;
        used.write(offset, &vec![0; bytes.len()]);
    }

    node.sh(&format!("mkfs.ext4 -q /dev/{}", used.name)).await;
    let as_xfs = Claim { kind: "xfs", ..plain.clone() };
    node.assert_untouched(&used, &as_xfs, FailedPrecondition, "holds ext4, not xfs").await;
    // blkid finds nothing in a filesystem that has lost its first superblock.
    used.write(0, &[0; 4096]);
    node.assert_untouched(&used, plain, FailedPrecondition, "no known format").await;
    node.detach(&used).await;
}

pub async fn a_failed_probe_formats_nothing(node: &Node) {
    let mut claim = Claim::new("unreadable", "ext4");
    let disk = ScsiDisk { is_unreadable: true, ..node.disk_for(&mut claim, 3, SIZE, By::Kubemoor) };
    let unreadable = node.plug(claim, disk).await;
    for claim in [&unreadable.claim, &unreadable.claim.with_passphrase(PASSPHRASE)] {
        node.assert_untouched(&unreadable, claim, Internal, "cannot tell what").await;
    }
    node.detach(&unreadable).await;

    let blank = node.attach(Claim::new("blank", "ext4"), 3, SIZE, By::Kubemoor).await;
    for (blkid, words) in [("exit 4", "cannot tell what"), ("kill -9 $$", "cannot run blkid")] {
        node.shim("blkid", blkid).await;
        node.assert_untouched(&blank, &blank.claim, Internal, words).await;
    }
    node.unshim().await;
    node.detach(&blank).await;
}

pub async fn a_failed_format_can_be_repeated(node: &Node) {
    let plain = node.attach(Claim::new("plain", "ext4"), 4, SIZE, By::Kubemoor).await;
    let locked = Claim::new("locked", "ext4").with_passphrase(PASSPHRASE);
    let locked = node.attach(locked, 5, SIZE, By::Kubemoor).await;
    node.encrypt(&locked, PASSPHRASE).await;
    for attached in [plain, locked] {
        let half_way = r#"for device; do :; done; echo inodes | dd of="$device" seek=9 conv=fsync; exit 1"#;
        node.shim("mkfs.ext4", half_way).await;
        assert_refused(node.stage(&attached.claim).await, Internal, "mkfs.ext4 gave exit status 1");
        assert_eq!(node.mappings().await, "");
        node.unshim().await;
        node.set_up(&attached.claim).await;
        node.tear_down(&attached.claim).await;
        node.detach(&attached).await;
    }
}

pub async fn no_path_or_option_leads_elsewhere(node: &Node) {
    let attached = node.attach(Claim::new("paths", "ext4"), 6, SIZE, By::Kubemoor).await;
    let claim = || attached.claim.clone();
    let with_flag = |flag: &str| Claim { mount_flags: vec![flag.to_owned()], ..claim() };
    let at_device = |path: &str| Claim { publish_context: map([("DevicePath", path)]), ..claim() };
    for (bad, words) in [
        (Claim { id: "r1/pve1/local-lvm/../vm-9999-paths".into(), ..claim() }, "no volume handle"),
        (Claim { id: "r1/pve1/local-lvm/vm-9999-paths,ro=1".into(), ..claim() }, "no volume handle"),
        (Claim { id: "r1/pve1/local-lvm/vm-9999-paths x".into(), ..claim() }, "no volume handle"),
        (Claim { staging: "/run/kubelet/../elsewhere".into(), ..claim() }, "without `..`"),
        (at_device(&format!("/dev/disk/by-id/wwn-0x/../../../{}", attached.name)), "DevicePath"),
        (at_device(&format!("/dev/{}", attached.name)), "DevicePath"),
        (with_flag("noatime,bind"), "mountOptions"),
        (with_flag("journal_path=../sdb"), "mountOptions"),
        (with_flag("ro /run/elsewhere"), "mountOptions"),
    ] {
        node.assert_untouched(&attached, &bad, InvalidArgument, words).await;
    }
    let unseen = Claim { staging: "/run/other-kubelet/globalmount".into(), ..claim() };
    assert_refused(node.stage_only(&unseen).await, FailedPrecondition, "kubeletDir");

    assert_refused(node.publish(&claim()).await, FailedPrecondition, "not staged");
    node.set_up(&with_flag("nodev, commit=7")).await;
    let options = node.mounted(&claim().target, "OPTIONS").await;
    assert!(options.starts_with("rw,nodev") && options.contains("commit=7"), "{options}");
    node.sh("ln -s /run/elsewhere /run/link; echo data >/run/file").await;
    let at = |target: &str| Claim { target: target.to_owned(), ..claim() };
    assert_refused(node.publish(&at("/run/link")).await, FailedPrecondition, "no plain directory");
    assert_refused(node.unpublish(&at("/run/file")).await, FailedPrecondition, "left as it is");
    assert_refused(node.unstage(&claim()).await, FailedPrecondition, "still mounted at");
    node.tear_down(&claim()).await;
    node.detach(&attached).await;
}

pub async fn nothing_is_silently_unencrypted(node: &Node) {
    node.shim(
        "cryptsetup",
        r#"(echo "$@"; env) >>/run/cryptsetup.log; PATH=${PATH#*:} exec cryptsetup "$@""#,
    )
    .await;
    let attached = node.attach(Claim::new("secret", "ext4"), 7, SIZE, By::Kubemoor).await;
    let (plain, encrypted) = (&attached.claim, &attached.claim.with_passphrase(PASSPHRASE));
    for (claim, words) in [
        (Claim { kind: "block", ..encrypted.clone() }, "raw block volume cannot be encrypted"),
        (Claim { secrets: map([("passphrase", PASSPHRASE)]), ..plain.clone() }, "lacks the key"),
        (plain.with_passphrase(""), "is empty"),
    ] {
        node.assert_untouched(&attached, &claim, InvalidArgument, words).await;
    }

    node.set_up(plain).await;
    assert_refused(node.stage(encrypted).await, FailedPrecondition, "unencrypted ext4");
    node.tear_down(plain).await;
    node.assert_untouched(&attached, encrypted, FailedPrecondition, "unencrypted ext4").await;

    attached.write(0, &vec![0; SIZE as usize]);
    node.encrypt(&attached, PASSPHRASE).await;
    node.assert_untouched(&attached, plain, FailedPrecondition, "no passphrase came").await;
    let trimmed = plain.with_passphrase(PASSPHRASE.trim_end());
    node.assert_untouched(&attached, &trimmed, InvalidArgument, "does not open the disk").await;
    attached.write(16 * MIB, b"ciphertext of something unknown");
    node.assert_untouched(&attached, encrypted, FailedPrecondition, "no known format").await;
    assert_eq!(node.mappings().await, "");

    let calls = node.sh("cat /run/cryptsetup.log").await;
    assert!(calls.contains("open /dev/") && !calls.contains(PASSPHRASE.trim()), "{calls}");
    node.unshim().await;
    node.detach(&attached).await;
}

pub async fn a_call_outlives_its_caller_and_holds_its_volume(node: &Node) {
    let slow = node.attach(Claim::new("slow", "ext4"), 8, SIZE, By::Go).await;
    let other = node.attach(Claim::new("other", "block"), 9, SIZE, By::Kubemoor).await;
    node.sh("mkfifo /run/gate").await;
    node.shim("mkfs.ext4", r#"echo >>/run/formats; read go </run/gate; PATH=${PATH#*:} exec mkfs.ext4 "$@""#)
        .await;
    let is_formatting = async || node.guest.sh("test -e /run/formats").await;
    tokio::select! {
        outcome = node.stage(&slow.claim) => panic!("it passed the gate: {outcome:?}"),
        _ = eventually("the format to begin", PATIENCE, is_formatting) => {}
    }

    assert_refused(node.stage(&slow.claim).await, Aborted, "under way");
    assert_refused(node.unstage(&slow.claim).await, Aborted, "under way");
    let same_slot =
        Claim { publish_context: slow.claim.publish_context.clone(), ..Claim::new("stale", "ext4") };
    assert_refused(node.stage(&same_slot).await, Aborted, "WWN");
    node.set_up(&other.claim).await;

    node.sh("echo >/run/gate").await;
    eventually("the repeat to succeed", PATIENCE, async || Ok(node.stage(&slow.claim).await?)).await;
    assert_eq!(node.sh("wc -l </run/formats").await, "1");
    node.unshim().await;
    for attached in [slow, other] {
        node.tear_down(&attached.claim).await;
        node.detach(&attached).await;
    }
}

pub async fn a_disk_that_is_swapped_during_a_call_is_not_formatted(node: &Node) {
    let pulled = node.attach(Claim::new("pulled", "ext4"), 8, SIZE, By::Kubemoor).await;
    node.shim("mkfs.ext4", r#"touch /run/probed; read go </run/gate; PATH=${PATH#*:} exec mkfs.ext4 "$@""#)
        .await;
    let swap = async {
        eventually("the probe to end", PATIENCE, async || node.guest.sh("test -e /run/probed").await).await;
        node.detach(&pulled).await;
        let successor = node.attach(Claim::new("successor", "ext4"), 8, SIZE, By::Kubemoor).await;
        node.sh("echo >/run/gate").await;
        successor
    };
    let (outcome, successor) = tokio::join!(node.stage(&pulled.claim), swap);
    assert_refused(outcome, Internal, "mkfs.ext4 gave");
    assert!(std::fs::read(&successor.disk.file).unwrap() == vec![0; SIZE as usize]);
    node.unshim().await;
    node.detach(&successor).await;
}

pub async fn a_disk_that_was_never_used_is_formatted_once(node: &Node) {
    let new = node.attach(Claim::new("thick", "ext4"), 10, SIZE, By::Kubemoor).await;
    new.write(4096, &b"old bytes ".repeat(1000));
    node.assert_untouched(&new, &new.claim, FailedPrecondition, "no known format").await;
    let mut vouched = new.claim.clone();
    vouched.publish_context.insert("neverUsed".into(), "true".into());
    node.set_up(&vouched).await;
    node.tear_down(&vouched).await;

    // The context stays as it is for as long as the volume is attached.
    new.write(0, &[0; 4096]);
    node.assert_untouched(&new, &vouched, FailedPrecondition, "no known format").await;
    node.detach(&new).await;
}

pub async fn recycled_disks_are_formatted_on_request(node: &Node) {
    node.restart("--format-recycled-disks").await;
    let recycled = node.attach(Claim::new("recycled", "ext4"), 10, SIZE, By::Kubemoor).await;
    recycled.write(0, &b"old bytes ".repeat(1000));
    node.assert_untouched(&recycled, &recycled.claim, FailedPrecondition, "no known format").await;
    recycled.write(0, &[0; 4096]);
    node.set_up(&recycled.claim).await;
    assert_eq!(node.mounted(&recycled.claim.target, "FSTYPE").await, "ext4");
}
