//! Volumes: where they are and what they hold.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::backend::Backend;
use super::{Cluster, Storage};
use crate::ids;

/// A disk image on a storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Its volume ID, `<storage>:<name>`.
    pub id: String,
    /// The host that has it; none on shared storage.
    pub host: Option<String>,
    /// The VMID in its name.
    pub owner: u32,
    /// Its size.
    pub size_bytes: u64,
    /// What it holds. A whole copy is equal to its source in this.
    pub content: Content,
    /// The sparse file behind it, if the cluster has a [`volume_directory`](Cluster::volume_directory).
    pub file: Option<PathBuf>,
}

/// Stands for the bytes of a volume.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Content {
    /// As allocated.
    Blank,
    /// What a test has written.
    Data(String),
    /// The target of a copy that is under way, or that broke off.
    Partial,
    /// A qcow2 file whose header QEMU cannot read.
    Damaged,
}

impl Volume {
    /// Replaces its [`content`](Self::content), as a workload would. Its file stays as it is.
    pub fn write(&mut self, data: &str) -> &mut Self {
        self.content = Content::Data(data.into());
        self
    }

    pub(super) fn storage(&self) -> &str {
        self.id.split_once(':').map_or("", |(storage, _)| storage)
    }

    pub(super) fn is_on(&self, host: &str) -> bool {
        self.host.as_deref().is_none_or(|own| own == host)
    }
}

/// A volume ID whose storage exists and whose name that storage can read.
pub(super) struct Parsed<'a> {
    pub storage: &'a str,
    pub name: &'a str,
    pub owner: u32,
    pub backend: Backend,
    pub is_shared: bool,
}

impl Cluster {
    /// Makes a blank volume, such as `local-lvm:vm-9999-data`. On shared storage any host will do.
    ///
    /// # Panics
    /// If Proxmox would refuse to.
    pub fn add_volume(&mut self, host: &str, id: &str, size_bytes: u64) -> &mut Volume {
        self.allocate(host, id, size_bytes).unwrap_or_else(|error| panic!("cannot add {id}: {error}"))
    }

    /// The volume that `host` knows by this ID.
    pub fn volume(&self, host: &str, id: &str) -> Option<&Volume> {
        self.volumes.iter().find(|volume| volume.id == id && volume.is_on(host))
    }

    /// The same, to change it.
    pub fn volume_mut(&mut self, host: &str, id: &str) -> Option<&mut Volume> {
        self.volumes.iter_mut().find(|volume| volume.id == id && volume.is_on(host))
    }

    /// The IDs of all volumes, oldest first. One that two hosts have comes twice.
    pub fn volume_ids(&self) -> Vec<String> {
        self.volumes.iter().map(|volume| volume.id.clone()).collect()
    }

    /// Deletes a volume and its file, whether or not a VM uses it.
    pub fn remove_volume(&mut self, host: &str, id: &str) -> Option<Volume> {
        let position = self.volumes.iter().position(|volume| volume.id == id && volume.is_on(host))?;
        let volume = self.volumes.remove(position);
        if let Some(file) = &volume.file {
            // Its name is never used again, so a file that stays does no harm.
            let _ = fs::remove_file(file);
        }
        Some(volume)
    }

    pub(super) fn storage(&self, id: &str) -> Result<&Storage, String> {
        self.storages.get(id).ok_or_else(|| format!("storage '{id}' does not exist"))
    }

    pub(super) fn activate(&self, host: &str, id: &str) -> Result<&Storage, String> {
        match self.storage(id)? {
            storage if storage.disabled => Err(format!("storage '{id}' is disabled")),
            storage if !storage.is_enabled_on(host) => {
                Err(format!("storage '{id}' is not available on node '{host}'"))
            }
            storage if !storage.activates => Err(storage.backend().inactive(id)),
            storage => Ok(storage),
        }
    }

    pub(super) fn parse_volume<'a>(&self, id: &'a str) -> Result<Parsed<'a>, String> {
        let (storage, name) =
            id.split_once(':').ok_or_else(|| format!("unable to parse volume ID '{id}'"))?;
        let definition = self.storage(storage)?;
        let backend = definition.backend();
        Ok(Parsed { storage, name, owner: backend.owner(name)?, backend, is_shared: definition.shared })
    }

    /// The volume, or the words in which its storage says that it cannot be had.
    pub(super) fn open_volume(&self, host: &str, id: &str) -> Result<&Volume, String> {
        let parsed = self.parse_volume(id)?;
        self.activate(host, parsed.storage)?;
        match self.volume(host, id) {
            Some(volume) if volume.content == Content::Damaged => {
                let path = parsed.backend.path(parsed.storage, parsed.name);
                Err(format!("qemu-img: Could not open '{path}': Unsupported cluster size: 2^99"))
            }
            found => found.ok_or_else(|| parsed.backend.missing(parsed.storage, parsed.name)),
        }
    }

    pub(super) fn used_bytes(&self, host: &str, storage: &str) -> u64 {
        let others = self.storages.get(storage).map_or(0, |storage| storage.used_bytes);
        let volumes = self.volumes.iter().filter(|volume| volume.storage() == storage && volume.is_on(host));
        volumes.fold(others, |sum, volume| sum.saturating_add(volume.size_bytes))
    }

    fn make_room(&self, host: &str, volume: &Parsed, bytes: u64) -> Result<(), String> {
        let total = self.activate(host, volume.storage)?.total_bytes;
        let free = total.saturating_sub(self.used_bytes(host, volume.storage));
        if bytes > free { Err(volume.backend.no_space(volume.name, free, bytes)) } else { Ok(()) }
    }

    pub(super) fn allocate(&mut self, host: &str, id: &str, bytes: u64) -> Result<&mut Volume, String> {
        let parsed = self.parse_volume(id)?;
        if self.volume(host, id).is_some() {
            return Err(parsed.backend.already_exists(parsed.storage, parsed.name));
        }
        let size_bytes = parsed.backend.round_up(bytes);
        self.make_room(host, &parsed, size_bytes)?;
        // No part of the file's name comes from the caller.
        let name = format!("volume-{}-{}.raw", std::process::id(), ids::serial());
        let file = self.volume_directory.as_ref().map(|directory| directory.join(name));
        if let Some(path) = &file {
            File::create(path).and_then(|file| file.set_len(size_bytes)).map_err(about(path))?;
        }
        let host = (!parsed.is_shared).then(|| host.into());
        let (owner, content) = (parsed.owner, Content::Blank);
        Ok(self.volumes.push_mut(Volume { id: id.into(), host, owner, size_bytes, content, file }))
    }

    /// Gives the size that the storage rounded up to.
    pub(super) fn grow(&mut self, host: &str, id: &str, bytes: u64) -> Result<u64, String> {
        let (parsed, volume) = (self.parse_volume(id)?, self.open_volume(host, id)?);
        let size_bytes = parsed.backend.round_up(bytes);
        self.make_room(host, &parsed, size_bytes.saturating_sub(volume.size_bytes))?;
        if let Some(path) = &volume.file {
            File::options()
                .write(true)
                .open(path)
                .and_then(|file| file.set_len(size_bytes))
                .map_err(about(path))?;
        }
        if let Some(volume) = self.volume_mut(host, id) {
            volume.size_bytes = size_bytes;
        }
        Ok(size_bytes)
    }

    /// Fills a volume that has been allocated with what `source` holds.
    pub(super) fn fill(&mut self, host: &str, id: &str, source: &Volume) -> Result<(), String> {
        let target = self.volume_mut(host, id).ok_or_else(|| format!("volume '{id}' does not exist"))?;
        if let (Some(from), Some(to)) = (&source.file, &target.file) {
            copy_sparsely(from, to).map_err(about(to))?;
        }
        target.content = source.content.clone();
        Ok(())
    }

    /// Makes `to`'s volume of this ID equal to `from`'s.
    pub(super) fn send_volume(&mut self, id: &str, from: &str, to: &str) -> Result<(), String> {
        let source = self.open_volume(from, id)?.clone();
        self.remove_volume(to, id);
        self.allocate(to, id, source.size_bytes)?;
        self.fill(to, id, &source)
    }
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("{}: {error}", path.display())
}

/// The target is blank, so blocks of zeros are skipped and stay holes.
fn copy_sparsely(from: &Path, to: &Path) -> io::Result<()> {
    use std::io::{Read, Seek, Write};
    const BLOCK: usize = 1 << 20;
    let (mut from, mut to) = (File::open(from)?, File::options().write(true).open(to)?);
    let (mut block, zeros) = (vec![0; BLOCK], vec![0; BLOCK]);
    loop {
        match from.read(&mut block)? {
            0 => return Ok(()),
            length if block[..length] == zeros[..length] => to.seek_relative(length as i64)?,
            length => to.write_all(&block[..length])?,
        }
    }
}
