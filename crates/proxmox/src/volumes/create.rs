//! Making a volume.

use kubemoor_core::{Code, abridged};
use tokio::time::Instant;

use super::disks::{not_found, without_images};
use super::duplicate::CopyMethod;
use super::handle::{disk_name, stem_for};
use super::in_use::Writers;
use super::layout::{Storage, StorageLayout};
use super::placement::{REGION_KEY, Zone, nowhere};
use super::vm_configs::lock;
use super::vm_copy::CopyOrder;
use super::{Disk, Handle, Kubernetes, LabelTerm, Parameters, Refusal, Region, Result, Size, VolumeError};

pub struct CreateOrder {
    pub name: String,
    pub size: Size,
    pub parameters: Parameters,
    /// In order of preference. `None` stands for Nodes that have no zone; an empty list for anywhere.
    pub zones: Vec<Option<String>>,
    /// The volume or snapshot to copy.
    pub source: Option<Handle>,
}

pub struct Created {
    pub handle: Handle,
    pub size: u64,
    /// The disk is smaller than `size`: a copy has its source's size until it is grown at its first attach.
    pub is_short: bool,
    /// The volume's node affinity. A Node that matches any one of these terms can use the volume.
    pub terms: Vec<LabelTerm>,
    pub origin: Origin,
}

/// What a new volume holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Zeros,
    /// Whatever an earlier disk left there. Thick LVM clears only the first 4 KiB.
    Leftovers,
    Copy,
}

/// Where a volume may be made.
pub(super) struct Site {
    pub zone: Zone,
    pub hosts: Vec<String>,
}

impl Region {
    /// Creates the volume. Kubernetes retries after `Busy` and `Unavailable` but gives up after other errors, so those
    /// are returned only if no disk can have been left behind.
    pub async fn create(&self, order: &CreateOrder, nodes: &dyn Kubernetes) -> Result<Created> {
        let outcome = self.make(order, nodes).await;
        let is_in_doubt = lock(&self.memory.unfinished).contains(&stem_for(&order.name));
        outcome.map_err(|error| {
            if is_in_doubt && !error.may_pass() { error.refused_as(Refusal::Unavailable) } else { error }
        })
    }

    async fn make(&self, order: &CreateOrder, nodes: &dyn Kubernetes) -> Result<Created> {
        let parameters = &order.parameters;
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage_for(&layout, parameters).await?;
        let source = match &order.source {
            Some(source) => Some(self.source(&layout, &storage, source, order).await?),
            None => None,
        };
        let format = storage.format(parameters.qcow2);
        let is_everywhere = storage.is_everywhere(&layout) && !self.api.is_restricted(&storage.id).await?;
        let site = self.site(&layout, &storage, order, is_everywhere, nodes).await?;

        let stem = stem_for(&order.name);
        let (disk, usable_on) = if parameters.replicate {
            let disk =
                self.create_replicated(&layout, &storage, order, &site, source.as_ref(), nodes).await?;
            (disk, storage.hosts_for(parameters))
        } else {
            let disk = disk_name(self.owner, &stem, format);
            let named = Handle { region: self.name.clone(), host: None, storage: storage.id.clone(), disk };
            let earlier = self.earlier(&layout, &storage, &site.hosts, &named).await?;
            let host = match &earlier {
                Some(disk) => disk.host().to_owned(),
                None => self.choose(&layout, &storage, &site.hosts, &site.zone, &order.name, nodes).await?,
            };
            let method =
                source.as_ref().map(|source| self.method(&storage, source, format, earlier.is_some()));
            let disk = match (&source, method.transpose()?) {
                (_, Some(CopyMethod::ThroughVms))
                    if format == Some("qcow2") && !storage.can_clone_to_qcow2() =>
                {
                    let cause = format!("Proxmox makes only raw copies on storage {:?}", storage.id);
                    return Err(VolumeError::invalid(cause, "use a StorageClass without `storageFormat`"));
                }
                (Some(source), Some(CopyMethod::ThroughVms)) => {
                    let writers = Writers::through_vms(&storage, parameters.copies_in_use);
                    let copy =
                        CopyOrder { storage: &storage, source, stem: &stem, host: &host, format, writers };
                    self.copy_through_vms(&copy).await.and_then(|progress| progress.finished(source))
                }
                _ => {
                    if earlier.is_none() {
                        self.check_owner(&layout).await?;
                    }
                    self.fill(&layout, &storage, &named.on(Some(&host)), earlier, source.as_ref(), order)
                        .await
                }
            };
            if disk.as_ref().is_err_and(VolumeError::may_pass) {
                lock(&self.memory.unfinished).insert(stem)
            } else {
                lock(&self.memory.unfinished).remove(&stem)
            };
            let disk = disk?;
            let usable_on =
                if storage.is_shared { storage.hosts.clone() } else { vec![disk.host().to_owned()] };
            (disk, usable_on)
        };
        let has_no_host = storage.is_shared || parameters.replicate;
        Ok(Created {
            handle: if has_no_host { disk.handle.on(None) } else { disk.handle },
            size: if source.is_some() { disk.size.max(order.size.bytes) } else { disk.size },
            is_short: source.is_some() && disk.size < order.size.bytes,
            terms: if is_everywhere {
                vec![[(REGION_KEY.to_owned(), self.label())].into()]
            } else {
                site.zone.terms(&self.label(), &usable_on)
            },
            origin: match (&source, &*storage.kind) {
                (Some(_), _) => Origin::Copy,
                (None, "lvm") => Origin::Leftovers,
                (None, _) => Origin::Zeros,
            },
        })
    }

    /// The storage that a class names, if it can hold the class's volumes.
    pub(super) async fn storage_for(&self, layout: &StorageLayout, class: &Parameters) -> Result<Storage> {
        let Some(storage) = layout.storage(&class.storage) else {
            return Err(self.why_unlisted(&class.storage).await);
        };
        let Storage { id, kind, .. } = &storage;
        let unfit = |why: String, fix: &str| Err(VolumeError::invalid(why, fix).coded(Code::StorageUnusable));
        let strays: Vec<_> = class.replicate_hosts.iter().filter(|host| !storage.is_on(host)).collect();
        match &**kind {
            "cifs" | "pbs" => {
                unfit(format!("storage {id:?} is of type {kind}, which is not supported"), "use another")
            }
            // Proxmox 9 can keep qcow2 on LVM, so silently making a raw disk would go against the class.
            "lvm" if class.qcow2 => unfit(
                format!("the driver makes no qcow2 disk on LVM storage {id:?}"),
                "make the StorageClass anew without `storageFormat`",
            ),
            _ if !storage.holds_vm_disks => Err(without_images(&storage)),
            _ if !class.replicate => Ok(storage),
            "zfspool" if strays.is_empty() => Ok(storage),
            "zfspool" => unfit(
                format!("replicateZones names hosts that lack storage {id:?}: {}", abridged(strays)),
                &format!("choose among {}", abridged(&storage.hosts)),
            ),
            _ => unfit(
                format!("only ZFS is replicated, and storage {id:?} is of type {kind}"),
                "remove `replicate`",
            ),
        }
    }

    async fn source(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        source: &Handle,
        order: &CreateOrder,
    ) -> Result<Disk> {
        if (&source.region, &source.storage) != (&self.name, &storage.id) {
            let cause =
                format!("{source} cannot be copied to storage {:?} of region {:?}", storage.id, self.name);
            return Err(VolumeError::invalid(cause, "use a StorageClass with the source's storage"));
        }
        let disk = self.locate(layout, storage, source).await?.ok_or_else(|| not_found(source))?;
        if order.parameters.replicate {
            self.check_direct(storage, &disk, None)?;
        }
        if order.size.range.limit.is_some_and(|limit| limit < disk.size) {
            let cause = format!("{source} has {} bytes, more than the limit", disk.size);
            return Err(VolumeError::new(Refusal::OutOfRange, cause, "ask for at least the source's size"));
        }
        Ok(disk)
    }

    async fn site(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        order: &CreateOrder,
        is_everywhere: bool,
        nodes: &dyn Kubernetes,
    ) -> Result<Site> {
        let eligible = storage.hosts_for(&order.parameters);
        let zones = self.zones(layout, if is_everywhere { &[] } else { &order.zones }, nodes).await?;
        let site = |zone: &Zone| {
            let hosts: Vec<_> = eligible.iter().filter(|host| zone.has(host)).cloned().collect();
            (!hosts.is_empty()).then(|| Site { zone: zone.clone(), hosts })
        };
        zones.iter().find_map(site).ok_or_else(|| nowhere(storage, &eligible, &zones))
    }

    /// Finds the disk that an earlier attempt created, on whichever host that attempt chose.
    async fn earlier(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        hosts: &[String],
        named: &Handle,
    ) -> Result<Option<Disk>> {
        // A host that is down is not waited for: it would hold up every new volume of its group.
        for host in hosts.iter().filter(|host| layout.is_up(host)).take(if storage.is_shared {
            1
        } else {
            hosts.len()
        }) {
            let disks = match self.peek(layout, storage, host, named).await {
                Ok(disks) => disks,
                // If the storage is inactive, its status gives a clearer error than the failed lookup does.
                Err(error) => {
                    let status = self.roomiest(layout, storage, std::slice::from_ref(host)).await;
                    match status.err().filter(|fault| fault.code == Some(Code::StorageUnusable)) {
                        Some(_) if hosts.len() > 1 && !storage.is_shared => continue,
                        fault => return Err(fault.unwrap_or(error)),
                    }
                }
            };
            if let Some(disk) = disks.into_iter().find(|disk| disk.handle.disk == named.disk) {
                return Ok(Some(disk));
            }
        }
        Ok(None)
    }

    /// Returns some disks that include `named` if it is visible. Missing it does no harm, because allocating the same
    /// name again would fail.
    async fn peek(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        host: &str,
        named: &Handle,
    ) -> Result<Vec<Disk>> {
        if storage.keeps_files() {
            return Ok(self.disk_file(host, named).await?.into_iter().collect());
        }
        self.list(layout, storage, Some(host), named.owner()).await
    }

    /// The host of the Node that the scheduler chose, else the one with the most room.
    pub(super) async fn choose(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        hosts: &[String],
        zone: &Zone,
        name: &str,
        nodes: &dyn Kubernetes,
    ) -> Result<String> {
        match hosts {
            [host, rest @ ..] if (rest.is_empty() || storage.is_shared) && layout.is_up(host) => {
                return Ok(host.clone());
            }
            _ => {}
        }
        if matches!(zone, Zone::Group { .. })
            && let Some(node) = nodes.selected_node(name).await?
            && let Some(host) = zone.host_of(&node).filter(|host| hosts.iter().any(|own| own == host))
        {
            return Ok(host.to_owned());
        }
        Ok(self.roomiest(layout, storage, hosts).await?.0)
    }

    /// Allocates or copies the disk, unless an earlier attempt has already created it (`earlier`).
    pub(super) async fn fill(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        handle: &Handle,
        earlier: Option<Disk>,
        source: Option<&Disk>,
        CreateOrder { size, parameters, .. }: &CreateOrder,
    ) -> Result<Disk> {
        if let Some(source) = source {
            let writers = Writers::on(storage, parameters.copies_in_use);
            return self.copy_within(layout, storage, source, handle, writers).await?.finished(source);
        }
        match earlier.map(Disk::undamaged).transpose()? {
            Some(disk) if size.range.admits(disk.size) => Ok(disk),
            Some(disk) => Err(VolumeError::new(
                Refusal::Conflict,
                format!("{} exists already, with {} bytes", disk.handle, disk.size),
                "use another name",
            )),
            None => self.allocate(storage, handle, size.bytes).await,
        }
    }

    pub(super) async fn allocate(&self, storage: &Storage, handle: &Handle, size: u64) -> Result<Disk> {
        let (host, owner) =
            (handle.host.as_deref().unwrap_or_default(), handle.owner().unwrap_or(self.owner));
        match self.api.allocate_disk(host, &storage.id, owner, handle.file_name(), size).await {
            Ok(volume_id) => Ok(Disk { handle: self.handle(host, &volume_id)?, size, damage: None }),
            Err(error) => {
                // An earlier attempt made the disk, but it was not listed. Check that the credentials can list disks at
                // all.
                if error.detail.contains("already exists") {
                    self.prove_listable(storage, Some(owner))
                        .await
                        .map_err(|error| error.refused_as(Refusal::Unavailable))?;
                } else if storage.keeps_files()
                    && let Err(fault) = self.prove_mounted(host, storage).await
                    && fault.code == Some(Code::StorageUnusable)
                {
                    return Err(fault);
                }
                Err(VolumeError::from(error).during(format!("cannot allocate {}", handle.volume_id())))
            }
        }
    }
}
