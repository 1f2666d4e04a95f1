//! QEMU's monitor, and disks plugged in without a Proxmox.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Guest, OWN_MONITOR, TIMEOUT};
use crate::wait_for;

/// A disk for [`Guest::plug`].
#[derive(Clone, Debug, Default)]
pub struct ScsiDisk {
    /// Its LUN.
    pub slot: u8,
    /// Its raw image.
    pub file: PathBuf,
    /// Its World Wide Name.
    pub wwn: u64,
    /// Its serial.
    pub serial: Option<String>,
    /// Its vendor and product, if not QEMU's.
    pub product: Option<(&'static str, &'static str)>,
    /// Whether it refuses writes.
    pub is_read_only: bool,
    /// Whether every read fails, while writes succeed.
    pub is_unreadable: bool,
}

impl Guest {
    /// Hot-plugs a disk. The guest's kernel notices a moment later.
    pub async fn plug(&self, disk: &ScsiDisk) -> Result<()> {
        let node = format!("disk{}", disk.slot);
        let mut file = json!({"driver": "file", "filename": disk.file, "locking": "off"});
        if disk.is_unreadable {
            file = json!({"driver": "blkdebug", "image": file, "inject-error": [{"event": "read_aio", "errno": 5}]});
        }
        let drive = json!({"driver": "raw", "node-name": node, "read-only": disk.is_read_only, "file": file});
        self.command("blockdev-add", drive).await?;
        let mut device = json!({
            "driver": "scsi-hd", "bus": "scsihw0.0", "scsi-id": 0, "lun": disk.slot,
            "id": node, "drive": node, "wwn": disk.wwn,
        });
        if let Some(serial) = &disk.serial {
            device["serial"] = json!(serial);
        }
        if let Some((vendor, product)) = disk.product {
            (device["vendor"], device["product"]) = (json!(vendor), json!(product));
        }
        self.command("device_add", device).await.map(drop)
    }

    /// Pulls a disk that [`Self::plug`] put in, whether or not it is in use.
    pub async fn unplug(&self, slot: u8) -> Result<()> {
        let node = format!("disk{slot}");
        self.command("device_del", json!({"id": node})).await?;
        let release = async || self.command("blockdev-del", json!({"node-name": node})).await.map(drop);
        wait_for("QEMU to let go of the disk", TIMEOUT, release).await
    }

    /// Grows a disk that [`Self::plug`] put in.
    pub async fn resize(&self, slot: u8, bytes: u64) -> Result<()> {
        self.command("block_resize", json!({"node-name": format!("disk{slot}"), "size": bytes}))
            .await
            .map(drop)
    }

    pub(super) async fn command(&self, name: &str, arguments: Value) -> Result<Value> {
        let exchange = async {
            let mut stream = BufReader::new(UnixStream::connect(self.dir.path().join(OWN_MONITOR)).await?);
            let request = json!({"execute": name, "arguments": arguments, "id": 1});
            stream
                .write_all(format!("{}\n{request}\n", json!({"execute": "qmp_capabilities"})).as_bytes())
                .await?;
            let mut lines = stream.lines();
            loop {
                let mut message: Value =
                    serde_json::from_str(&lines.next_line().await?.context("QEMU hung up")?)?;
                if let Some(error) = message.get("error") {
                    bail!("{name}: {error}");
                }
                if message["id"] == 1 {
                    return Ok(message["return"].take());
                }
            }
        };
        tokio::time::timeout(TIMEOUT, exchange).await?
    }
}
