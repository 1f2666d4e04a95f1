//! The volume report for `doctor`. It only reads, and needs the same proof as the driver to call a disk gone.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use kubemoor_core::Fix;
use kubemoor_core::cloud::{
    CloudError, DiskPresence, DiskReport, DiskSurvey, Holder, Plug, Power, Reason, StorageReport, StrayDisk,
};
use kubemoor_core::{Code, Finding, shell_word};
use kubemoor_provider::{Storages, async_trait};
use tokio::time::Instant;

use super::layout::{Storage, StorageLayout};
use super::{CachedVm, Disk, Handle, Hardware, Refusal, Region, Result, VolumeContext};
use crate::CSI_DRIVER;

/// Caches API results during one survey, so that volumes on the same storage share the calls.
#[derive(Default)]
struct Answers<'h> {
    storages: BTreeMap<&'h str, Result<Storage>>,
    /// By storage and host.
    lists: BTreeMap<(&'h str, Option<&'h str>), Result<Vec<Disk>>>,
    /// By storage and owner.
    proofs: BTreeMap<(&'h str, Option<u32>), Result<()>>,
    may_allocate: BTreeMap<&'h str, bool>,
}

async fn once<K: Ord, V>(known: &mut BTreeMap<K, V>, key: K, ask: impl Future<Output = V>) -> &V {
    match known.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(ask.await),
    }
}

#[async_trait]
impl Storages for Region {
    fn driver(&self) -> &'static str {
        CSI_DRIVER
    }

    async fn inspect(
        &self,
        classes: &[&VolumeContext],
    ) -> std::result::Result<Vec<StorageReport>, CloudError> {
        self.storages.inspect(classes).await
    }

    async fn survey(
        &self,
        handles: &[&str],
        instances: &[&str],
    ) -> std::result::Result<DiskSurvey, CloudError> {
        let parsed = handles.iter().filter_map(|text| Some((*text, text.parse::<Handle>().ok()?)));
        let handles: Vec<_> =
            parsed.filter(|(_, one)| one.region == self.name || one.region == self.label()).collect();
        let (began, layout) =
            (Instant::now(), StorageLayout { resources: self.api.resources(&mut Vec::new()).await? });
        let (mut answers, owners) = (Answers::default(), self.owners(&layout, &handles));
        let (strays, strays_unlisted) = self.strays(&layout, &handles, &owners).await;
        // Any VM may hold a disk, not only a Node's.
        let is_wanted = |vm: &CachedVm| {
            !handles.is_empty() || !strays.is_empty() || instances.contains(&&*vm.vmid.to_string())
        };
        let machines = self.vm_configs.survey(&layout, |vm| is_wanted(vm).then_some(began)).await;

        let lost = self.lost_slots(machines.iter().filter(|_| !handles.is_empty()).collect()).await;

        let (mut survey, mut by_disk) = (DiskSurvey::default(), BTreeMap::<&str, BTreeMap<_, _>>::new());
        for vm in &machines {
            survey
                .unread
                .extend(vm.unread.as_ref().map(|error| (format!("VM {}", vm.vmid), error.cause.clone())));
            let Some(hardware) = vm.hardware.as_deref().filter(|_| vm.unread.is_none()) else { continue };
            survey.obstacles.insert(vm.vmid.to_string(), obstacles(vm.vmid, hardware));
            let slots = hardware.slots.iter().filter(|slot| !lost.contains(&(vm.vmid, slot.key.clone())));
            for drive in slots.flat_map(|slot| slot.current.iter().chain(&slot.pending)) {
                by_disk.entry(&drive.volume_id).or_default().insert(vm.vmid, vm);
            }
        }
        let holders_of = |handle: &Handle| -> Vec<_> {
            let storage = layout.storage(&handle.storage);
            let naming = by_disk.get(&*handle.volume_id()).into_iter().flat_map(BTreeMap::values);
            naming.filter_map(|vm| holding(vm, handle, storage.as_ref())).collect()
        };
        for (text, handle) in &handles {
            let presence = self.presence(&layout, handle, &mut answers).await;
            survey.disks.insert((*text).to_owned(), DiskReport { presence, holders: holders_of(handle) });
        }
        survey.strays = strays.iter().map(|disk| stray(&layout, disk, holders_of(&disk.handle))).collect();
        survey.strays_unlisted = strays_unlisted;
        for vmid in owners {
            survey.findings.extend(self.living_owner(&layout, vmid).await?);
        }
        Ok(survey)
    }
}

impl Region {
    async fn presence<'h>(
        &self,
        layout: &StorageLayout,
        handle: &'h Handle,
        answers: &mut Answers<'h>,
    ) -> DiskPresence {
        let error = match self.look_for(layout, handle, answers).await {
            Ok(Some(disk)) => return DiskPresence::Present { bytes: disk.size, place: place(layout, &disk) },
            Ok(None) => {
                return DiskPresence::Gone(
                    "its storage lists no such disk, to credentials that may see it".to_owned(),
                );
            }
            Err(error) => error,
        };
        let why = Reason::because(error.cause, error.fix);
        if error.refusal != Refusal::Denied {
            return DiskPresence::Unreachable(why);
        }
        let ask = async {
            let held = self.api.privileges(&format!("/storage/{}", handle.storage)).await;
            held.iter().flatten().any(|privilege| privilege == "Datastore.AllocateSpace")
        };
        DiskPresence::Hidden {
            why,
            may_allocate: *once(&mut answers.may_allocate, &handle.storage, ask).await,
        }
    }

    /// Like [`Self::find`], but checks a shared list of the storage first, so that most disks need no call of their
    /// own.
    async fn look_for<'h>(
        &self,
        layout: &StorageLayout,
        handle: &'h Handle,
        answers: &mut Answers<'h>,
    ) -> Result<Option<Disk>> {
        let (id, owner) = (&*handle.storage, handle.owner());
        let storage = once(&mut answers.storages, id, self.storage(layout, id)).await.clone()?;
        let host = handle.host.as_deref().filter(|_| !storage.is_shared);
        if storage.is_shared || host.is_some() {
            let listed = once(&mut answers.lists, (id, host), self.list(layout, &storage, host, None)).await;
            let listed = match listed {
                // One damaged file fails the whole list, but the disks can still be looked up one by one.
                Err(_) if storage.keeps_files() => &Vec::new(),
                listed => listed.as_ref().map_err(Clone::clone)?,
            };
            if let Some(disk) = listed.iter().find(|disk| disk.handle.disk == handle.disk) {
                return Ok(Some(disk.clone()));
            }
        }
        once(&mut answers.proofs, (id, owner), self.prove_listable(&storage, owner)).await.clone()?;
        self.locate(layout, &storage, handle).await
    }

    /// The provisioned disks of `owners` that no handle names, and the reason if a storage could not be searched.
    async fn strays(
        &self,
        layout: &StorageLayout,
        handles: &[(&str, Handle)],
        owners: &BTreeSet<u32>,
    ) -> (Vec<Disk>, Option<String>) {
        let ids: BTreeSet<_> = layout.storage_ids().collect();
        let mut obstacle = ids.is_empty().then(|| "the credentials see no storage".to_owned());
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for (_, handle) in handles {
            named.entry(handle.volume_id()).or_default().push(handle.host.as_deref());
        }
        let mut strays = Vec::new();
        for storage in ids.into_iter().filter_map(|id| layout.storage(id)).filter(|one| one.holds_vm_disks) {
            let is_stray = |disk: &Disk| {
                let means_it =
                    |host: &Option<&str>| storage.is_shared || host.is_none_or(|host| host == disk.host());
                disk.handle.stem().is_some_and(|stem| stem.starts_with("pvc-"))
                    && !named.get(&disk.handle.volume_id()).is_some_and(|hosts| hosts.iter().any(means_it))
            };
            for &owner in owners {
                let listed = async {
                    self.prove_listable(&storage, Some(owner)).await?;
                    self.list(layout, &storage, None, Some(owner)).await
                };
                match listed.await {
                    Ok(disks) => strays.extend(disks.into_iter().filter(is_stray)),
                    Err(error) => obstacle = obstacle.or(Some(error.cause)),
                }
            }
        }
        (strays, obstacle)
    }

    /// The VMIDs that own the driver's disks, which only a protected VM should have. They come from the disks' names
    /// where possible, because `doctor` may have been given a different config from the driver's.
    fn owners(&self, layout: &StorageLayout, handles: &[(&str, Handle)]) -> BTreeSet<u32> {
        let is_provisioned = |handle: &&Handle| handle.stem().is_some_and(|stem| stem.starts_with("pvc-"));
        let provisioned: Vec<_> = handles.iter().map(|(_, handle)| handle).filter(is_provisioned).collect();
        // Skip replicated volumes: their owner is a holder VM, which is meant to exist.
        let plain = provisioned.iter().filter(|handle| {
            handle.host.is_some() || layout.storage(&handle.storage).is_some_and(|storage| storage.is_shared)
        });
        plain
            .filter_map(|handle| handle.owner())
            .chain(provisioned.is_empty().then_some(self.owner))
            .collect()
    }

    async fn living_owner(
        &self,
        layout: &StorageLayout,
        vmid: u32,
    ) -> std::result::Result<Option<Finding>, CloudError> {
        if self.is_protected(layout, vmid).await == Some(true) {
            return Ok(None);
        }
        let guest = match layout.resources.iter().find(|one| one.vmid == Some(vmid)) {
            Some(guest) => format!("{}, on {}", guest.name.as_deref().unwrap_or(&guest.kind), guest.host),
            None if self.api.is_vmid_taken(vmid).await? => "hidden from these credentials".to_owned(),
            None => return Ok(None),
        };
        let finding = Finding::new(
            Code::DiskOwnerExists,
            format!("a guest in {} has the VMID {vmid}, which owns the driver's disks", self.profile.title),
            Fix::command("if it is a VM and no Node, run: ", format!("qm set {vmid} --protection 1")).then(
                ". Otherwise set features.controllerVmID \
                 to a free VMID, and never destroy that guest with \"Destroy unreferenced disks\" or a volume attached"
            ),
        );
        Ok(Some(finding.with("the guest", guest).with("risk", "Proxmox can delete them all along with it")))
    }
}

fn is_shared(layout: &StorageLayout, disk: &Disk) -> bool {
    layout.storage(&disk.handle.storage).is_some_and(|storage| storage.is_shared)
}

fn place(layout: &StorageLayout, disk: &Disk) -> String {
    format!("on {}", if is_shared(layout, disk) { "shared storage" } else { disk.host() })
}

fn stray(layout: &StorageLayout, disk: &Disk, holders: Vec<Holder>) -> StrayDisk {
    let Disk { handle, size, .. } = disk;
    let path = format!("/nodes/{}/storage/{}/content/{}", disk.host(), handle.storage, handle.volume_id());
    StrayDisk {
        name: handle.volume_id(),
        volume: handle.stem().unwrap_or_default().to_owned(),
        handle: handle.on((!is_shared(layout, disk)).then(|| disk.host())).to_string(),
        bytes: *size,
        place: place(layout, disk),
        holders,
        removal: format!("pvesh delete {}", shell_word(&path)),
    }
}

fn obstacles(vmid: u32, hardware: &Hardware) -> Vec<Reason> {
    let all = [
        (
            !hardware.has_virtio_scsi(),
            format!("its SCSI controller is {}, and not VirtIO SCSI", hardware.controller),
            Fix::command(
                "change it, and then stop and start the VM; run: ",
                format!("qm set {vmid} --scsihw virtio-scsi-single"),
            ),
        ),
        (
            !hardware.hot_plugs_disks,
            "its hotplug setting leaves out disks".to_owned(),
            Fix::command(
                "turn it on; for the default, run: ",
                format!("qm set {vmid} --hotplug network,disk,usb"),
            ),
        ),
        (
            hardware.is_protected,
            "its protection is on, which forbids every detach".to_owned(),
            Fix::command("turn it off; run: ", format!("qm set {vmid} --protection 0")),
        ),
    ];
    all.into_iter().filter_map(|(applies, cause, fix)| applies.then_some(Reason { cause, fix })).collect()
}

/// `storage` is `None` if the credentials cannot see it.
fn holding(vm: &CachedVm, handle: &Handle, storage: Option<&Storage>) -> Option<Holder> {
    let (vmid, id) = (vm.vmid, handle.volume_id());
    let is_owner = handle.owner() == Some(vmid);
    // The VMs that the driver makes to own or to copy a disk never run.
    let is_its_carrier = vm.holds(handle) || vm.is_reader();
    let slot =
        vm.slot_of(&id).filter(|_| !is_its_carrier && storage.is_none_or(|one| one.reaches(handle, vm)))?;
    let state = match &slot.pending {
        _ if slot.plugged(&id).is_none() => Plug::Arriving,
        _ if slot.is_leaving => Plug::Leaving,
        Some(next) if next.volume_id != id => Plug::Leaving,
        Some(_) => Plug::Changing,
        None => Plug::In,
    };
    let is_local = storage.map_or(handle.host.as_ref() == Some(&vm.host), |storage| !storage.is_shared);
    let verb = if state == Plug::Arriving { "revert" } else { "delete" };
    Some(Holder {
        instance: vmid.to_string(),
        title: vm.to_string(),
        slot: slot.key.clone(),
        state,
        is_running: vm.power != Power::Stopped,
        is_pinned: is_local && !is_owner,
        removal: format!("qm set {vmid} --{verb} {}", shell_word(&slot.key)),
    })
}
