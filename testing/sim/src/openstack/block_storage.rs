//! What Cinder holds, and how it and Nova behave towards volumes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::volume_work::Step;
use crate::{Backing, ids};

/// A region's block storage.
#[derive(Clone, Debug)]
pub struct BlockStorage {
    /// Volumes by ID.
    pub volumes: BTreeMap<String, Volume>,
    /// Snapshots and backups by ID.
    pub copies: BTreeMap<String, VolumeCopy>,
    /// By name, whether each volume type allows multi-attach: `__DEFAULT__` does not, and `multi` does.
    pub types: BTreeMap<String, bool>,
    /// Cinder's zones, its default first; `nova`.
    pub zones: Vec<String>,
    /// How many volumes a project may have; 100.
    pub volume_quota: usize,
    /// How many GiB a project's volumes and snapshots may have; 1000.
    pub gigabyte_quota: u64,
    /// How many volumes Nova attaches to one server; no limit.
    pub attach_limit: usize,
    /// The minor part of Cinder's highest microversion; 71.
    pub max_microversion: u32,
    /// The cap on a page; 1000.
    pub page_size: usize,
    /// How long each step takes. With zero, it is over before the next call. [`Duration::MAX`] holds it until
    /// [`Self::finish_steps`].
    pub duration: Duration,
    /// Each entry fails the next step of its name: `create`, `delete`, `extend`, `attach`, `detach`, `snapshot` or `backup`.
    pub failures: Vec<&'static str>,
    /// The volumes' data.
    pub backing: Backing,
    /// By an object's ID, why it failed.
    pub(super) messages: BTreeMap<String, &'static str>,
    /// Nova's record of requests: the server, the action and the request's ID.
    pub(super) requests: Vec<(String, &'static str, String)>,
    /// Each with when it began, and how long it takes.
    pub(super) steps: Vec<(Instant, Duration, Step)>,
}

/// A volume.
#[derive(Clone, Debug)]
pub struct Volume {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its description.
    pub description: Option<String>,
    /// The project that owns it.
    pub project_id: String,
    /// `available`, `in-use`, `creating`, `error` and so on.
    pub status: String,
    /// Its size in GiB.
    pub size: u64,
    /// Its zone.
    pub zone: String,
    /// Its type's name.
    pub volume_type: String,
    /// Its metadata.
    pub metadata: BTreeMap<String, String>,
    /// The snapshot that it was made from.
    pub snapshot_id: Option<String>,
    /// The volume that it is a clone of.
    pub source_volid: Option<String>,
    /// The scheduler hints that it was made with.
    pub hints: BTreeMap<String, Vec<String>>,
    /// Cinder's record of its attachments.
    pub attachments: Vec<Attachment>,
    /// Nova's record: the servers that it is attached to, or on its way to or from.
    pub in_nova: BTreeSet<String>,
    /// When it was made.
    pub created: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
}

/// Cinder's record of an attachment.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// Its ID.
    pub id: String,
    /// The server's ID.
    pub server: String,
    /// Whether it is `attached`, and not only `reserved`.
    pub is_complete: bool,
}

/// A snapshot or a backup.
#[derive(Clone, Debug)]
pub struct VolumeCopy {
    /// Whether it is a backup.
    pub is_backup: bool,
    /// Its name.
    pub name: String,
    /// Its description.
    pub description: Option<String>,
    /// The project that owns it.
    pub project_id: String,
    /// The volume that it is a copy of.
    pub volume_id: String,
    /// The snapshot that a backup was made from.
    pub snapshot_id: Option<String>,
    /// `creating`, `available`, `deleting` or `error`.
    pub status: String,
    /// Its size in GiB.
    pub size: u64,
    /// Its metadata.
    pub metadata: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

impl Default for BlockStorage {
    fn default() -> Self {
        Self {
            volumes: BTreeMap::new(),
            copies: BTreeMap::new(),
            types: [(DEFAULT_TYPE.into(), false), ("multi".into(), true)].into(),
            zones: vec!["nova".into()],
            volume_quota: 100,
            gigabyte_quota: 1000,
            attach_limit: usize::MAX,
            max_microversion: 71,
            page_size: 1000,
            duration: Duration::ZERO,
            failures: Vec::new(),
            backing: Backing::default(),
            messages: BTreeMap::new(),
            requests: Vec::new(),
            steps: Vec::new(),
        }
    }
}

pub(super) const DEFAULT_TYPE: &str = "__DEFAULT__";

impl BlockStorage {
    /// Adds a volume, unchecked, and returns its new ID.
    pub fn add_volume(&mut self, volume: Volume) -> String {
        let id = ids::uuid();
        self.volumes.insert(id.clone(), volume);
        id
    }

    pub(super) fn is_multi_attach(&self, volume: &Volume) -> bool {
        self.types.get(&volume.volume_type) == Some(&true)
    }

    pub(super) fn free_volumes_of(&mut self, server: &str) {
        for volume in self.volumes.values_mut().filter(|volume| volume.in_nova.contains(server)) {
            volume.forget(server);
        }
    }
}

impl Volume {
    /// An available one of 1 GiB, of the default project, type and zone.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            description: None,
            project_id: super::PROJECT_ID.into(),
            status: "available".into(),
            size: 1,
            zone: "nova".into(),
            volume_type: DEFAULT_TYPE.into(),
            metadata: BTreeMap::new(),
            snapshot_id: None,
            source_volid: None,
            hints: BTreeMap::new(),
            attachments: Vec::new(),
            in_nova: BTreeSet::new(),
            created: Timestamp::now(),
            updated: Timestamp::now(),
        }
    }

    /// The servers of its completed attachments.
    pub fn servers(&self) -> Vec<String> {
        self.attachments.iter().filter(|one| one.is_complete).map(|one| one.server.clone()).collect()
    }

    /// Makes a reservation in Cinder alone.
    pub fn reserve(&mut self, server: &str) {
        self.attachments.push(Attachment { id: ids::uuid(), server: server.into(), is_complete: false });
        self.set_status("reserved");
    }

    /// Removes a server from both Cinder's and Nova's records.
    pub fn forget(&mut self, server: &str) {
        self.in_nova.remove(server);
        self.attachments.retain(|one| one.server != server);
        self.come_to_rest();
    }

    pub(super) fn set_status(&mut self, status: &str) {
        (self.status, self.updated) = (status.into(), Timestamp::now());
    }

    pub(super) fn come_to_rest(&mut self) {
        self.set_status(match self.attachments.iter().map(|one| one.is_complete).max() {
            None => "available",
            Some(false) => "reserved",
            Some(true) => "in-use",
        });
    }
}
