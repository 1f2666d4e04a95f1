//! Real files behind Hetzner's and Cinder's volumes, hot-plugged into real guests.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::ids;
use crate::json::Object;
use crate::qmp::Monitor;

/// How much of a new volume's start is noise.
const NOISE_BYTES: usize = 8 << 20;

/// Where volumes have their data. By default they have none.
#[derive(Clone, Debug, Default)]
pub struct Backing {
    /// Each new volume is a sparse file here.
    pub directory: Option<PathBuf>,
    /// The QMP socket of each server that is a real guest, by the server's ID.
    pub monitors: BTreeMap<String, PathBuf>,
    /// Whether a new volume begins with noise, as one of an encrypted type does.
    pub has_noise: bool,
}

impl Backing {
    /// The file of a volume, snapshot or backup.
    pub fn file(&self, id: &str) -> Option<PathBuf> {
        Some(self.directory.as_ref()?.join(format!("{id}.raw")))
    }

    pub(crate) fn create(&self, id: &str, gibibytes: u64, source: Option<&str>) -> Result<(), String> {
        let Some(path) = self.file(id) else { return Ok(()) };
        let make = || {
            if let Some(source) = source.and_then(|source| self.file(source)) {
                // Unlike `fs::copy`, it keeps the holes.
                let copied = Command::new("cp").arg("--sparse=always").arg(source).arg(&path).status()?;
                copied.success().then_some(()).ok_or_else(|| io::Error::other("cp failed"))?;
            }
            let file = File::options().write(true).create(true).truncate(false).open(&path)?;
            if self.has_noise && source.is_none() {
                file.write_all_at(ids::digest(&id, 1 << 16).repeat(NOISE_BYTES >> 16).as_bytes(), 0)?;
            }
            file.set_len(gibibytes << 30)
        };
        make().map_err(|error: io::Error| error.to_string())
    }

    pub(crate) fn delete(&self, id: &str) {
        // A volume that a test has put in the state has no file.
        _ = self.file(id).map(fs::remove_file);
    }

    /// `device` is QEMU's description of the disk, without its ID and drive.
    pub(crate) fn plug(&self, server: &str, id: &str, mut device: Value) -> Result<(), String> {
        let (Some(monitor), Some(file)) = (self.monitor(server)?, self.file(id)) else { return Ok(()) };
        let node = node_name(id);
        device.merge(json!({"id": node, "drive": node}));
        monitor.plug(&file, json!({"node-name": node, "discard": "unmap"}), device)
    }

    pub(crate) fn unplug(&self, server: &str, id: &str) -> Result<(), String> {
        self.monitor(server)?.map_or(Ok(()), |monitor| monitor.unplug(&node_name(id), &node_name(id)))
    }

    pub(crate) fn resize(&self, server: Option<&str>, id: &str, gibibytes: u64) -> Result<(), String> {
        let Some(path) = self.file(id) else { return Ok(()) };
        match server.map(|server| self.monitor(server)).transpose()?.flatten() {
            Some(monitor) => monitor.resize(&node_name(id), gibibytes << 30),
            None => (OpenOptions::new().write(true).open(path))
                .and_then(|file| file.set_len(gibibytes << 30))
                .map_err(|error| error.to_string()),
        }
    }

    fn monitor(&self, server: &str) -> Result<Option<Monitor>, String> {
        self.monitors.get(server).map(|socket| Monitor::connect(socket)).transpose()
    }
}

/// QEMU takes at most 31 characters.
fn node_name(id: &str) -> String {
    format!("v{}", ids::digest(&id, 16))
}
