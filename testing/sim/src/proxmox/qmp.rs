//! Hot-plug into a real QEMU, through its monitor.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Version;
use super::drive::{Drive, key_of};
use crate::json::Object;

/// For one whole operation. An emulated guest on a busy machine is slow to let its monitor speak.
const DEADLINE: Duration = Duration::from_secs(25);

/// A connection that lasts for one operation.
pub(super) struct Monitor {
    stream: BufReader<UnixStream>,
    deadline: Instant,
}

impl Monitor {
    pub fn connect(socket: &Path) -> Result<Self, String> {
        let stream = UnixStream::connect(socket)
            .and_then(|stream| stream.set_write_timeout(Some(DEADLINE)).map(|()| stream))
            .map_err(|error| format!("unable to connect to qmp socket {} - {error}", socket.display()))?;
        let mut monitor = Self { stream: BufReader::new(stream), deadline: Instant::now() + DEADLINE };
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn plug(mut self, version: Version, slot: u8, drive: &Drive, file: &Path) -> Result<(), String> {
        let (node, read_only) = (node_name(slot), drive.is("ro", false));
        let discard = if drive.option("discard") == Some("on") { "unmap" } else { "ignore" };
        // Proxmox's QEMU takes no lock that would keep a second VM from the disk.
        let file = json!({"driver": "file", "filename": file.to_string_lossy(), "locking": "off"});
        self.execute(
            "blockdev-add",
            json!({"driver": "raw", "node-name": node, "read-only": read_only, "discard": discard, "file": file}),
        )?;

        let mut device = json!({"driver": "scsi-hd", "id": key_of(slot), "drive": node});
        device.merge(json!({"bus": "scsihw0.0", "channel": 0, "scsi-id": 0, "lun": slot}));
        device.set_some("device_id", (version >= Version::Pve9).then_some(&*node));
        device
            .set_some("wwn", drive.option("wwn").and_then(|wwn| u64::from_str_radix(wwn.get(2..)?, 16).ok()));
        device.set_some("serial", drive.serial());
        device.set_some("rotation_rate", drive.is("ssd", false).then_some(1));
        device.set_some("vendor", drive.option("vendor"));
        device.set_some("product", drive.option("product"));
        self.execute("device_add", device).map(drop).inspect_err(|_| {
            // The first error is the one to report.
            let _ = self.execute("blockdev-del", json!({"node-name": node}));
        })
    }

    /// Succeeds if the slot is empty already.
    pub fn unplug(mut self, slot: u8) -> Result<(), String> {
        let (device, node) = (key_of(slot), node_name(slot));
        if self.lists("qom-list", json!({"path": "/machine/peripheral"}), "name", &device)? {
            self.execute("device_del", json!({"id": device}))?;
        }
        // The device gives up its node a moment after it has gone.
        while self.lists("query-named-block-nodes", json!({}), "node-name", &node)? {
            if self.execute("blockdev-del", json!({"node-name": node})).is_err() {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(())
    }

    pub fn resize(mut self, slot: u8, bytes: u64) -> Result<(), String> {
        self.execute("block_resize", json!({"node-name": node_name(slot), "size": bytes})).map(drop)
    }

    fn lists(&mut self, command: &str, arguments: Value, key: &str, wanted: &str) -> Result<bool, String> {
        let entries = self.execute(command, arguments)?;
        Ok(entries.as_array().into_iter().flatten().any(|entry| entry[key] == wanted))
    }

    fn execute(&mut self, command: &str, arguments: Value) -> Result<Value, String> {
        let outcome = self.exchange(&json!({"execute": command, "arguments": arguments}));
        outcome.map_err(|error| format!("qmp command '{command}' failed - {error}"))
    }

    /// Skips the greeting and events.
    fn exchange(&mut self, request: &Value) -> io::Result<Value> {
        self.stream.get_mut().write_all(format!("{request}\n").as_bytes())?;
        loop {
            let left = self.deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
            self.stream.get_ref().set_read_timeout(Some(left))?;
            let mut line = String::new();
            self.stream.read_line(&mut line)?;
            let mut message: Value = serde_json::from_str(&line)?;
            if let Some(problem) = message["error"]["desc"].as_str() {
                return Err(io::Error::other(problem));
            }
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
        }
    }
}

fn node_name(slot: u8) -> String {
    format!("drive-{}", key_of(slot))
}
