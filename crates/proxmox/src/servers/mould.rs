//! Cloning a template, and giving the clone its size and its user data.

use kubemoor_core::cloud::WriteError;
use kubemoor_core::label;
use kubemoor_core::servers::{ProxmoxServers, ServersSpec, Shape, Sighting};
use kubemoor_provider::{Mould, Order, async_trait};

use super::{Clones, UNFINISHED, description, iso_name, seed, sorted, vmid_of};
use crate::api::{Setting, VmAddress};
use crate::volumes::DEFAULT_OWNER;

const SEED_SLOTS: [&str; 4] = ["ide2", "ide0", "ide1", "ide3"];

pub(super) struct Template<'a> {
    clones: &'a Clones,
    spec: &'a ServersSpec,
    own: ProxmoxServers,
    host: String,
    vmid: u32,
    /// The host of the clones.
    target: &'a str,
    cpus: u32,
    memory_gib: u32,
}

/// `4VCPU-8GB`, as the Node's instance type label has it.
fn size(server_type: &str) -> Option<(u32, u32)> {
    let (cpus, memory) = server_type.strip_suffix("GB")?.split_once("VCPU-")?;
    Some((cpus.parse().ok()?, memory.parse().ok()?))
}

/// Proxmox's own cloud-init drive has the same label as the seed, so the seed takes its place.
fn seed_slot<'s>(settings: &'s [Setting], iso: &str) -> Option<&'s str> {
    let is_seed = |setting: &&Setting| {
        let volume = setting.value.as_deref().and_then(|value| value.split(',').next()).unwrap_or_default();
        ["ide", "sata", "scsi"].iter().any(|bus| setting.key.starts_with(bus))
            && (volume == iso || volume.contains("-cloudinit"))
    };
    let free = || SEED_SLOTS.into_iter().find(|slot| settings.iter().all(|setting| setting.key != *slot));
    settings.iter().find(is_seed).map(|setting| &*setting.key).or_else(free)
}

impl<'a> Template<'a> {
    pub async fn find(clones: &'a Clones, spec: &'a ServersSpec) -> Result<Self, WriteError> {
        let (own, target) =
            (spec.proxmox.clone().unwrap_or_default(), spec.zone.as_deref().unwrap_or_default());
        let malformed = || {
            WriteError::refused(
                format!("{:?} is no size", spec.server_type),
                "write servers.type as 4VCPU-8GB",
            )
        };
        let (cpus, memory_gib) = size(&spec.server_type).ok_or_else(malformed)?;
        let owner = clones.features.disk_owner.unwrap_or(DEFAULT_OWNER);
        if (own.vmids.first..=own.vmids.last).contains(&owner) {
            return Err(WriteError::refused(
                format!("VMID {owner} owns the CSI driver's disks"),
                "leave it out of servers.proxmox.vmids",
            ));
        }
        let resources = clones.api.resources(&mut Vec::new()).await?;
        if !resources.iter().any(|resource| resource.kind == "node" && resource.host == target) {
            return Err(WriteError::refused(
                format!("there is no host {target:?}"),
                "set servers.zone to the name of a Proxmox host",
            ));
        }
        let mut templates = Vec::new();
        for guest in resources.iter().filter(|guest| guest.kind == "qemu" && guest.template == Some(1)) {
            let is_meant =
                |vmid: &u32| guest.name.as_ref() == Some(&spec.image) || vmid.to_string() == spec.image;
            templates.extend(guest.vmid.filter(is_meant).map(|vmid| (&guest.host, vmid)));
        }
        // On local storage, each host has a template of its own.
        if templates.iter().any(|(host, _)| *host == target) {
            templates.retain(|(host, _)| *host == target);
        }
        let [(host, vmid)] = *templates else {
            let cause = format!("{} templates are called {:?}", templates.len(), spec.image);
            return Err(WriteError::refused(
                cause,
                "set servers.image to a template's VMID, and grant VM.Audit on it",
            ));
        };
        Ok(Self { clones, spec, own, host: host.clone(), vmid, target, cpus, memory_gib })
    }
}

#[async_trait]
impl Mould for Template<'_> {
    fn shape(&self) -> Shape {
        Shape {
            cpus: self.cpus,
            memory_bytes: u64::from(self.memory_gib) << 30,
            region: label::to_value(&self.clones.region),
            zone: label::to_value(self.target).filter(|_| !self.clones.features.ha_group_zones),
            instance_type: Some(self.spec.server_type.clone()),
            ..Shape::default()
        }
    }

    async fn create(&self, order: &Order<'_>) -> Result<Sighting, WriteError> {
        let (vmid, description) =
            (vmid_of(order.record.id.as_deref())?, description(order.mark) + UNFINISHED);
        let newid = vmid.to_string();
        let mut form = vec![("newid", &*newid), ("name", &order.record.name), ("description", &description)];
        form.extend(self.own.pool.as_deref().map(|pool| ("pool", pool)));
        form.extend(self.own.storage.iter().flat_map(|storage| [("full", "1"), ("storage", storage)]));
        form.extend((self.host != self.target).then_some(("target", self.target)));
        let template = VmAddress { host: &self.host, vmid: self.vmid };
        self.clones.finish(self.clones.api.clone_with(template, &form).await).await?;
        Ok(self.clones.sight(VmAddress { host: self.target, vmid }).await?)
    }

    async fn complete(&self, order: &Order<'_>, server: &Sighting) -> Result<(), WriteError> {
        let (clones, api) = (self.clones, &self.clones.api);
        let vm = VmAddress { host: self.target, vmid: vmid_of(Some(&server.id))? };
        // It is started last, so a VM that runs is complete.
        if api.power_status(vm.host, vm.vmid).await?.status != "stopped" {
            return Ok(());
        }
        let settings = api.vm_settings(vm.host, vm.vmid).await?;
        let value = |key: &str| settings.iter().find(|setting| setting.key == key)?.value.as_deref();
        let (cores, memory) = (self.cpus.to_string(), (u64::from(self.memory_gib) << 10).to_string());
        let mut form = vec![("cores", &*cores), ("sockets", "1"), ("memory", &memory), ("onboot", "1")];
        let description = description(order.mark);
        form.push(("description", &description));
        form.extend(value("vcpus").map(|_| ("delete", "vcpus")));
        form.extend(value("digest").map(|digest| ("digest", digest)));
        // The template's protection is copied, and would refuse a change of drives in the same call.
        if value("protection") == Some("1") {
            api.configure_vm(vm, &[("protection", "0")]).await.map_err(sorted)?;
            form.retain(|(key, _)| *key != "digest");
        }

        let place = order.record.iso.as_deref().and_then(|place| place.split_once('/'));
        let drive;
        if let Some(((host, storage), user_data)) = place.zip(order.user_data) {
            let name = iso_name(order.record);
            let volume = format!("{storage}:iso/{name}");
            let slot = seed_slot(&settings, &volume)
                .ok_or_else(|| WriteError::refused("the template has no free IDE slot", "free one"))?;
            clones
                .finish(
                    api.upload_iso(host, storage, &name, &seed::image(&order.record.name, user_data)).await,
                )
                .await?;
            drive = format!("{volume},media=cdrom");
            form.push((slot, &drive));
        }
        api.configure_vm(vm, &form).await.map_err(sorted)?;
        clones.finish(api.switch_vm(vm, true).await).await
    }
}
