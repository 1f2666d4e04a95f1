//! Hot-plug into a real QEMU, through its monitor.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// For one whole operation. An emulated guest on a busy machine is slow to let its monitor speak.
const DEADLINE: Duration = Duration::from_secs(25);

/// A connection that lasts for one operation.
pub(crate) struct Monitor {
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

    /// `drive` has the `node-name`, and `device` names that as its `drive`.
    pub fn plug(mut self, file: &Path, mut drive: Value, device: Value) -> Result<(), String> {
        // No cloud's QEMU takes a lock that would keep a second VM from the disk.
        drive["file"] = json!({"driver": "file", "filename": file.to_string_lossy(), "locking": "off"});
        drive["driver"] = json!("raw");
        let node = drive["node-name"].clone();
        self.execute("blockdev-add", drive)?;
        self.execute("device_add", device).map(drop).inspect_err(|_| {
            // The first error is the one to report.
            let _ = self.execute("blockdev-del", json!({"node-name": node}));
        })
    }

    /// Succeeds if the device is gone already.
    pub fn unplug(mut self, device: &str, node: &str) -> Result<(), String> {
        if self.lists("qom-list", json!({"path": "/machine/peripheral"}), "name", device)? {
            self.execute("device_del", json!({"id": device}))?;
        }
        // The device gives up its node a moment after it has gone.
        while self.lists("query-named-block-nodes", json!({}), "node-name", node)? {
            if self.execute("blockdev-del", json!({"node-name": node})).is_err() {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(())
    }

    pub fn resize(mut self, node: &str, bytes: u64) -> Result<(), String> {
        self.execute("block_resize", json!({"node-name": node, "size": bytes})).map(drop)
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
