//! A volume's life on Proxmox, through the CSI controller.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kubemoor_csi::proto::volume_content_source::{SnapshotSource, Type};
use kubemoor_csi::proto::*;
use kubemoor_proxmox::api::VmAddress;
use tokio::time::{Instant, sleep};
use tonic::Code;

use super::lab::PATIENCE;
use super::proxmox::NODES;
use super::report::Report;
use super::scratch_vms::Scratch;
use crate::sidecars::{GIB, Refused, Sidecars, answer, order};

pub struct VolumeChecks<'a> {
    pub scratch: &'a Scratch,
    pub sidecars: Sidecars,
    pub region: &'a str,
    /// Those of [`NODES`].
    pub vmids: [u32; 2],
    pub is_qcow2: bool,
}

fn code<T>(outcome: &Result<T>) -> Option<Code> {
    outcome.as_ref().err()?.downcast_ref().map(|Refused(status)| status.code())
}

/// Succeeds if the call was refused, for the reason that has these words.
pub fn refused<T>(outcome: Result<T>, words: &str) -> Result<&'static str> {
    match outcome {
        Ok(_) => bail!("it was not refused"),
        Err(error) if error.to_string().contains(words) => Ok(""),
        Err(error) => Err(error),
    }
}

/// Repeats a call while the driver says that its work goes on.
pub async fn awaited<T>(call: impl AsyncFn() -> Result<T>) -> Result<T> {
    let end = Instant::now() + PATIENCE;
    loop {
        match call().await {
            outcome if code(&outcome) == Some(Code::Aborted) && Instant::now() < end => {
                sleep(Duration::from_secs(1)).await;
            }
            outcome => return outcome,
        }
    }
}

impl VolumeChecks<'_> {
    pub async fn run(&self, report: &Report, tries_copies: bool) -> Result<()> {
        let (sidecars, [first, second]) = (&self.sidecars, NODES);
        let mut volume = Volume::default();
        report.check("The storage tells its free room", self.capacity()).await?;
        let create = async {
            volume = sidecars.create(self.order("volume")).await?;
            ensure!(sidecars.create(self.order("volume")).await? == volume, "the repeat gave another");
            Ok(volume.volume_id.clone())
        };
        report.check("A disk is made, and found again", create).await?;
        let volume = &volume;
        let mut slot = String::new();
        let attach = async { self.attach(volume, 0).await.inspect(|own| slot.clone_from(own)) };
        report.check("It is hot-plugged, and QEMU has it", attach).await?;
        let rival = async { refused(sidecars.attach(volume, second).await, "still attached") };
        report.check("A second VM does not get it", rival).await?;
        report
            .check("It is not deleted meanwhile", async {
                refused(sidecars.delete(volume).await, "attached to")
            })
            .await?;
        report.check("It grows", self.expand(volume)).await?;
        report
            .check("It is unplugged, and a slot that failed is not used again", self.replug(volume, &slot))
            .await?;
        self.scratch.switch(self.vmids[0], false).await?;
        let has_snapshot = self.snapshot_vm().await;
        self.detach(volume, first).await?;

        let claim = "A VM's snapshot that names it keeps it";
        match has_snapshot {
            Ok(()) => {
                report
                    .check(claim, async { refused(sidecars.delete(volume).await, "snapshot \"live\"") })
                    .await?;
                let Scratch { api, host, .. } = self.scratch;
                self.scratch
                    .finish(api.delete_snapshot(VmAddress { host, vmid: self.vmids[0] }, "live").await?)
                    .await?;
            }
            Err(error) => report.skip(claim, &format!("{error:#}")),
        }
        let hand_over = async {
            let slot = self.attach(volume, 1).await?;
            self.detach(volume, second).await.map(|_| slot)
        };
        report.check("It moves to the second VM", hand_over).await?;
        let claim = "A snapshot is taken, restored and deleted";
        if tries_copies {
            report.check(claim, self.copy(volume)).await?
        } else {
            report.skip(claim, "it takes --copies")
        }
        report.check("It is deleted, and proved gone", self.delete(volume)).await
    }

    fn order(&self, name: &str) -> CreateVolumeRequest {
        let Scratch { host, storage, tag, .. } = self.scratch;
        let class = [("storage", &**storage), ("storageFormat", if self.is_qcow2 { "qcow2" } else { "raw" })];
        order(&format!("{tag}-{name}"), &class, (self.region, host))
    }

    async fn capacity(&self) -> Result<String> {
        let CreateVolumeRequest { parameters, accessibility_requirements, .. } = self.order("");
        let accessible_topology = accessibility_requirements.and_then(|mut places| places.requisite.pop());
        let request = GetCapacityRequest { parameters, accessible_topology, ..Default::default() };
        let free = answer(self.sidecars.client().get_capacity(request).await)?.available_capacity;
        ensure!(free > 0, "it has none");
        Ok(format!("{} MiB", free >> 20))
    }

    /// To the Node at this position. Returns the slot.
    async fn attach(&self, volume: &Volume, node: usize) -> Result<String> {
        let slot = format!("scsi{}", self.sidecars.attach(volume, NODES[node]).await?);
        let live = self.scratch.api.live_slots(&self.scratch.host, self.vmids[node]).await?;
        ensure!(
            live.as_ref().is_some_and(|slots| slots.contains(&slot)),
            "QEMU has {live:?}, and not {slot}"
        );
        Ok(slot)
    }

    /// A VM that has booted nothing may not eject the disk's controller, which fails the first try. Tells whether it did.
    async fn detach(&self, volume: &Volume, node: &str) -> Result<bool> {
        let outcome = self.sidecars.detach(volume, node).await;
        if code(&outcome) != Some(Code::Unavailable) {
            return outcome.map(|()| false);
        }
        self.sidecars.detach(volume, node).await.map(|()| true)
    }

    async fn replug(&self, volume: &Volume, slot: &str) -> Result<String> {
        let has_failed = self.detach(volume, NODES[0]).await?;
        let next = self.attach(volume, 0).await?;
        ensure!(!has_failed || next != slot, "the unplug of {slot} failed once, and it is used again");
        Ok(format!("{slot} {}, then {next}", if has_failed { "failed once" } else { "did not fail" }))
    }

    async fn expand(&self, volume: &Volume) -> Result<&'static str> {
        self.sidecars.expand(volume, 2 * GIB).await?;
        let size = self.size(&volume.volume_id).await?;
        ensure!(size == 2 * GIB, "the storage says that it has {size} bytes");
        Ok("")
    }

    async fn size(&self, handle: &str) -> Result<i64> {
        Ok(self.sidecars.status(handle).await?.0)
    }

    /// Not every storage can.
    async fn snapshot_vm(&self) -> Result<()> {
        let Scratch { api, host, .. } = self.scratch;
        self.scratch.finish(api.take_snapshot(VmAddress { host, vmid: self.vmids[0] }, "live").await?).await
    }

    async fn copy(&self, volume: &Volume) -> Result<String> {
        let (name, source_volume_id) = (format!("{}-snapshot", self.scratch.tag), volume.volume_id.clone());
        let request = CreateSnapshotRequest { name, source_volume_id, ..Default::default() };
        let taken =
            awaited(async || answer(self.sidecars.client().create_snapshot(request.clone()).await)).await?;
        let snapshot_id = taken.snapshot.context("the answer has no snapshot")?.snapshot_id;
        let source = Type::Snapshot(SnapshotSource { snapshot_id: snapshot_id.clone() });
        let restore = CreateVolumeRequest {
            volume_content_source: Some(VolumeContentSource { r#type: Some(source) }),
            ..self.order("restored")
        };
        let restored = awaited(async || self.sidecars.create(restore.clone()).await).await?;
        ensure!(self.size(&restored.volume_id).await? == 2 * GIB, "the restored disk has another size");
        self.attach(&restored, 1).await?;
        self.detach(&restored, NODES[1]).await?;
        self.delete(&restored).await?;
        let request = DeleteSnapshotRequest { snapshot_id: snapshot_id.clone(), ..Default::default() };
        answer(self.sidecars.client().delete_snapshot(request).await)?;
        refused(self.size(&snapshot_id).await, "does not exist").map(|_| snapshot_id)
    }

    async fn delete(&self, volume: &Volume) -> Result<&'static str> {
        self.sidecars.delete(volume).await?;
        self.sidecars.delete(volume).await?;
        refused(self.size(&volume.volume_id).await, "does not exist")
    }
}
