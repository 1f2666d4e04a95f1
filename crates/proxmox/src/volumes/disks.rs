//! Finding a disk, or proof that there is none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use kubemoor_core::cloud::{CloudError, StorageState};
use kubemoor_core::{Code, abridged};
use tokio::time::Instant;

use super::layout::{Storage, StorageLayout};
use super::vm_configs::{host_down, lock};
use super::{CachedVm, Handle, Refusal, Region, Result, VolumeError};
use crate::api::MAKE_ROOM;
use crate::api::StorageContent;
use kubemoor_support::SharedRead;

/// A disk that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// The disk's handle, with `host` set to the host that listed it.
    pub handle: Handle,
    pub size: u64,
    /// Why QEMU cannot open it. Its size is then unknown.
    pub damage: Option<String>,
}

impl Disk {
    pub fn host(&self) -> &str {
        self.handle.host.as_deref().unwrap_or_default()
    }

    /// Fails if the disk is damaged, because the only thing the driver can do with such a disk is delete it.
    pub(super) fn undamaged(self) -> Result<Self> {
        match &self.damage {
            Some(damage) => Err(VolumeError::blocked(
                format!("{} is damaged: {damage}", self.handle),
                "restore the file or repair it with qemu-img check; or delete the volume",
            )),
            None => Ok(self),
        }
    }
}

/// A host, a storage and an owner.
type ListKey = (String, String, Option<u32>);
type SharedList = SharedRead<std::result::Result<Vec<StorageContent>, CloudError>>;

/// The disk list calls in progress, so that concurrent callers can share one.
#[derive(Default)]
pub(super) struct DiskLists(Mutex<BTreeMap<ListKey, Weak<SharedList>>>);

impl DiskLists {
    fn join(&self, key: ListKey) -> Arc<SharedList> {
        let mut lists = lock(&self.0);
        lists.retain(|_, list| list.strong_count() > 0);
        let list = lists.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        lists.insert(key, Arc::downgrade(&list));
        list
    }
}

pub fn not_found(handle: &Handle) -> VolumeError {
    let fix = "check the volume handle; if the disk was deleted, restore it under this name";
    VolumeError::new(Refusal::NotFound, format!("the disk of {handle} does not exist"), fix)
}

impl Storage {
    /// Whether the volume ID of `handle` means this same disk in the config of `vm`. Local disks on two hosts can have
    /// the same volume ID.
    pub(super) fn reaches(&self, handle: &Handle, vm: &CachedVm) -> bool {
        self.is_shared || handle.host.as_ref().is_none_or(|host| *host == vm.host)
    }
}

impl Region {
    /// Finds the disk. Returns `None` only if it is proved not to exist.
    pub async fn find(&self, handle: &Handle) -> Result<Option<Disk>> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        self.locate(&layout, &self.storage(&layout, &handle.storage).await?, handle).await
    }

    pub async fn is_shared(&self, storage: &str) -> Result<bool> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        Ok(self.storage(&layout, storage).await?.is_shared)
    }

    /// Finds the disk that has the current data. For a replicated volume, that is the one on its holder VM's host.
    pub(super) async fn locate(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        handle: &Handle,
    ) -> Result<Option<Disk>> {
        let holder = layout.vms().find(|(vmid, _)| Some(*vmid) == handle.owner());
        let copies = match holder.filter(|_| handle.host.is_none() && !storage.is_shared) {
            Some((_, vm)) => self.copies_of(layout, storage, &handle.on(Some(&vm.host))).await?,
            None => self.copies_of(layout, storage, handle).await?,
        };
        copies.into_iter().next().map(Disk::undamaged).transpose()
    }

    /// Finds the disk on every host that has a copy of it. The result is empty only if it is proved not to exist.
    pub(super) async fn copies_of(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        handle: &Handle,
    ) -> Result<Vec<Disk>> {
        self.disks_called(layout, storage, handle.host.as_deref(), &[handle]).await
    }

    /// Returns the disks in `wanted` that exist. All must have the same owner VMID. A disk is left out only if it is
    /// proved not to exist.
    pub(super) async fn disks_called(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        host: Option<&str>,
        wanted: &[&Handle],
    ) -> Result<Vec<Disk>> {
        if storage.keeps_files() {
            return on_hosts(layout, storage, host, |host| self.disk_files(host, storage, wanted)).await;
        }
        let owner = wanted.first().and_then(|handle| handle.owner());
        let mut disks = self.list(layout, storage, host, owner).await?;
        if disks.is_empty() {
            self.prove_listable(storage, owner).await?;
        }
        disks.retain(|disk| wanted.iter().any(|handle| handle.disk == disk.handle.disk));
        Ok(disks)
    }

    /// The disks of `owner` on one host, or with `None` on all.
    pub(super) async fn list(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        host: Option<&str>,
        owner: Option<u32>,
    ) -> Result<Vec<Disk>> {
        on_hosts(layout, storage, host, |host| self.content(host, &storage.id, owner)).await
    }

    /// Lists a storage's disks. Concurrent callers share one call, because volumes are often created in batches and
    /// each call makes Proxmox scan the storage.
    async fn content(&self, host: &str, storage: &str, owner: Option<u32>) -> Result<Vec<Disk>> {
        let shared = self.disk_lists.join((host.to_owned(), storage.to_owned(), owner));
        let listed = shared.since(Instant::now(), self.api.disks(host, storage, owner)).await?;
        let disk = |content: StorageContent| {
            let handle = self.handle(host, &content.volume_id).ok()?;
            Some(Disk { handle, size: content.size.unwrap_or(0), damage: None })
        };
        Ok(listed.into_iter().filter_map(disk).collect())
    }

    pub(super) fn handle(&self, host: &str, volume_id: &str) -> Result<Handle> {
        format!("{}/{host}/{}", self.name, volume_id.replacen(':', "/", 1)).parse()
    }

    /// Succeeds if a list of this storage would include the disks of `owner`. Proxmox silently leaves out disks that
    /// the credentials may not see, and all disks of a storage that is not set to hold them.
    pub(super) async fn prove_listable(&self, storage: &Storage, owner: Option<u32>) -> Result<()> {
        if !storage.holds_vm_disks {
            return Err(without_images(storage));
        }
        let path = format!("/storage/{}", storage.id);
        let on_storage = self.api.privileges(&path).await?;
        let has = |privileges: &[String], wanted: &str| privileges.iter().any(|held| held == wanted);
        if has(&on_storage, "Datastore.Allocate") {
            return Ok(());
        }
        match owner.filter(|_| has(&on_storage, "Datastore.Audit")) {
            Some(vmid) if has(&self.api.privileges(&format!("/vms/{vmid}")).await?, "VM.Config.Disk") => {
                Ok(())
            }
            _ => Err(self.lacks("Datastore.Allocate", &path, "whether the disk exists cannot be told")),
        }
    }

    /// Looks up the storage of an existing volume. A storage that is missing from Proxmox's config blocks the
    /// operation, because its disks may still exist.
    pub(super) async fn storage(&self, layout: &StorageLayout, id: &str) -> Result<Storage> {
        match layout.storage(id) {
            Some(storage) => Ok(storage),
            None => Err(match self.why_unlisted(id).await {
                error if error.code == Some(Code::StorageNotFound) => {
                    let fix = "add the storage to Proxmox again; if its disks are gone for good, remove the \
                               PersistentVolume's finalizers";
                    VolumeError::blocked(error.cause, fix)
                }
                error => error,
            }),
        }
    }

    /// Why no host lists a storage.
    pub(super) async fn why_unlisted(&self, id: &str) -> VolumeError {
        let class = [("storage".to_owned(), id.to_owned())].into();
        let report = match self.storages.inspect(&[&class]).await.map(|reports| reports.into_iter().next()) {
            Ok(Some(report)) => report,
            Ok(None) => return VolumeError::busy(format!("storage {id:?} could not be looked at")),
            Err(error) => return error.into(),
        };
        // One host's answer is enough, because all hosts share the storage config.
        let state = report.zones.iter().min_by_key(|zone| matches!(zone.state, StorageState::Unknown(_)));
        match state.map(|zone| free_bytes(id, &zone.zone, &zone.state, &report.alternatives)) {
            Some(Err(error)) => error,
            _ => self.why_hidden(id).await,
        }
    }

    /// `Datastore.AllocateSpace` is enough to read a storage's status, but not to have it listed.
    async fn why_hidden(&self, id: &str) -> VolumeError {
        let path = format!("/storage/{id}");
        match self.api.privileges(&path).await {
            Ok(held) if held.iter().any(|privilege| privilege == "Datastore.Audit") => {
                VolumeError::busy(format!("no host lists storage {id:?} yet"))
            }
            Ok(_) => {
                let effect = format!("storage {id:?} is not listed");
                self.lacks("Datastore.Audit", &path, &effect).coded(Code::StorageForbidden)
            }
            Err(error) => error.into(),
        }
    }
}

/// Runs `look` on one host, or on all if `host` is `None`. For shared storage, the first host to answer is enough.
async fn on_hosts<'a, F: Future<Output = Result<Vec<Disk>>>>(
    layout: &StorageLayout,
    storage: &'a Storage,
    host: Option<&'a str>,
    look: impl Fn(&'a str) -> F,
) -> Result<Vec<Disk>> {
    let hosts = match host.filter(|_| !storage.is_shared) {
        Some(host) if !storage.is_on(host) => return Err(not_on_host(layout, storage, host)),
        Some(host) => vec![host],
        None => storage.hosts.iter().map(String::as_str).collect(),
    };
    let (mut disks, mut failure) = (Vec::new(), None);
    for host in hosts {
        let found = if layout.is_up(host) { look(host).await } else { Err(host_down(host)) };
        match found {
            Ok(found) if storage.is_shared => return Ok(found),
            Ok(found) => disks.extend(found),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(disks), |error| Err(error.during(format!("cannot list storage {}", storage.id))))
}

/// What is free on a storage that can take a volume, or why it cannot.
pub(super) fn free_bytes(id: &str, host: &str, state: &StorageState, usable: &[String]) -> Result<u64> {
    let unusable = |why: &str, fix: &str| {
        VolumeError::new(
            Refusal::Exhausted,
            format!("storage {id:?} takes no volume on host {host}: {why}"),
            fix,
        )
    };
    Err(match state {
        StorageState::Usable { free_bytes } => return Ok(*free_bytes),
        StorageState::Missing => VolumeError::invalid(
            format!("storage {id:?} does not exist; the usable storages are: {}", abridged(usable)),
            "make the StorageClass anew with a `storage` that exists, as its parameters cannot be changed",
        )
        .coded(Code::StorageNotFound),
        StorageState::Unusable { why, fix } => unusable(why, fix).coded(Code::StorageUnusable),
        StorageState::Full { .. } => unusable("it is full", MAKE_ROOM).coded(Code::StorageFull),
        StorageState::Forbidden { why, fix } => VolumeError::new(
            Refusal::Denied,
            format!("the credentials cannot see storage {id:?}: {why}"),
            fix,
        )
        .coded(Code::StorageForbidden),
        StorageState::Unknown(error) => error.clone().into(),
    })
}

pub(super) fn without_images(storage: &Storage) -> VolumeError {
    let cause = format!("storage {:?} is not set to hold VM disks, and lists none", storage.id);
    VolumeError::blocked(cause, "add \"images\" to its content with pvesm set").coded(Code::StorageUnusable)
}

fn not_on_host(layout: &StorageLayout, storage: &Storage, host: &str) -> VolumeError {
    if layout.hosts().any(|known| known == host) {
        VolumeError::blocked(
            format!("storage {:?} is not enabled on host {host}", storage.id),
            "add the host to the storage's nodes",
        )
    } else {
        VolumeError::blocked(
            format!("the disk is on local storage of host {host}, which is not in the Proxmox cluster"),
            "bring the host back; if it is gone for good, remove the PersistentVolume's finalizers",
        )
    }
}
