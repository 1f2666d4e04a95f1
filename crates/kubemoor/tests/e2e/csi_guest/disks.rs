//! Disks that a test attaches itself, in the controller's place.

use std::fs::File;
use std::os::unix::fs::FileExt;

use kubemoor_proxmox::volumes::Handle;
use kubemoor_testbed::{ScsiDisk, eventually};
use tonic::Code;

use super::{Claim, Node, PATIENCE, assert_refused, map};

/// Who attached a disk. Only Kubemoor gives it a serial; for the Go driver's, its controller vouches until the next boot.
#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Kubemoor,
    Go,
}

pub struct Attached {
    pub claim: Claim,
    pub disk: ScsiDisk,
    /// Such as `sda`.
    pub name: String,
}

impl Node {
    /// A blank disk for the claim, not yet plugged in. Sets the claim's publish context.
    pub fn disk_for(&self, claim: &mut Claim, slot: u8, bytes: u64, by: By) -> ScsiDisk {
        let handle: Handle = claim.id.parse().unwrap();
        let file = self.guest.dir().path().join(&handle.disk);
        File::create(&file).unwrap().set_len(bytes).unwrap();
        let wwn = u64::from_be_bytes(format!("PVC-ID{slot:02}").into_bytes().try_into().unwrap());
        let serial = (by == By::Kubemoor).then(|| handle.serial());
        claim.publish_context = map([("DevicePath", &format!("/dev/disk/by-id/wwn-0x{wwn:x}"))]);
        claim.publish_context.extend(match &serial {
            Some(serial) => map([("serial", serial)]),
            None => map([("bootID", &self.boot_id)]),
        });
        ScsiDisk { slot, file, wwn, serial, ..ScsiDisk::default() }
    }

    pub async fn attach(&self, mut claim: Claim, slot: u8, bytes: u64, by: By) -> Attached {
        let disk = self.disk_for(&mut claim, slot, bytes, by);
        self.plug(claim, disk).await
    }

    pub async fn plug(&self, claim: Claim, disk: ScsiDisk) -> Attached {
        self.guest.plug(&disk).await.unwrap();
        let script = format!("cd /sys/bus/scsi/devices/*:0:0:{}/block; test -b /dev/$(ls); ls", disk.slot);
        let name = eventually("the disk to appear", PATIENCE, async || self.guest.sh(&script).await).await;
        Attached { claim, disk, name }
    }

    pub async fn detach(&self, attached: &Attached) {
        self.guest.unplug(attached.disk.slot).await.unwrap();
        let script = format!("test ! -e /sys/bus/scsi/devices/*:0:0:{}", attached.disk.slot);
        eventually("the disk to go", PATIENCE, async || self.guest.sh(&script).await).await;
    }

    /// Staging `claim` fails so, mounts nothing and leaves every byte of the disk as it was.
    pub async fn assert_untouched(&self, attached: &Attached, claim: &Claim, code: Code, words: &str) {
        let before = std::fs::read(&attached.disk.file).unwrap();
        assert_refused(self.stage(claim).await, code, words);
        assert_eq!(self.sh(&format!("sync; findmnt -n -M '{}' || true", claim.staging)).await, "");
        assert!(before == std::fs::read(&attached.disk.file).unwrap(), "the disk has changed");
    }

    /// Has the plugin run `script` in place of a program.
    pub async fn shim(&self, program: &str, script: &str) {
        self.sh(&format!(
            "cd /run/shims; cat >{program} <<'END'\n#!/bin/sh\n{script}\nEND\nchmod +x {program}"
        ))
        .await;
    }

    pub async fn unshim(&self) {
        self.sh("rm /run/shims/*").await;
    }

    /// LUKS as the Go driver lays it out, but with a key that is quick to derive.
    pub async fn encrypt(&self, attached: &Attached, passphrase: &str) {
        let quick = "--pbkdf pbkdf2 --pbkdf-force-iterations 1000 --luks2-keyslots-size 256k --offset 32768";
        let format = format!("cryptsetup luksFormat -q --type luks2 -c aes-xts-plain64 -s 512 {quick} -d -");
        self.sh(&format!("printf '{passphrase}' | {format} /dev/{}", attached.name)).await;
    }
}

impl Attached {
    /// Writes past the guest, which keeps nothing of a disk that nobody has open.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        File::options().write(true).open(&self.disk.file).unwrap().write_all_at(bytes, offset).unwrap();
    }
}
