//! Turns what is known of a VM into an [`Instance`].

use std::net::IpAddr;

use kubemoor_core::Fix;
use kubemoor_core::cloud::{
    CloudError, CloudLabel, ErrorKind, HostOutage, Instance, LabelRule, Power, Reason, Traits,
};
use kubemoor_core::servers::MadeServer;
use kubemoor_core::{Address, Code, Finding, label, push_unique};

use super::{GuestIp, Vm};
use crate::api::{HaGroup, Resource, VmConfig};
use crate::config::{FeatureConfig, ORDER_IS_UNSETTLED, SETTLE_ORDER};

pub(crate) const HOST_LABEL: &str = "kubemoor.dev/host";
const REGION_LABEL: &str = "topology.proxmox.sinextra.dev/region";
const ZONE_LABEL: &str = "topology.proxmox.sinextra.dev/zone";
const GROUP_LABEL_PREFIX: &str = "group.topology.proxmox.sinextra.dev/";
/// Only v0.11 of the Go controller wrote this label. The Go CSI driver reports it as the zone, and the kubelet refuses
/// the driver if it differs from the zone label. So it is written only while the zone label is correct.
const CSI_ZONE_LABEL: &str = "topology.proxmox.sinextra.dev/node";
/// Only v0.11 of the Go controller wrote this.
const OLD_GROUP_LABEL: &str = "topology.proxmox.sinextra.dev/ha-group";

pub(super) struct Describer<'a> {
    pub region: &'a str,
    pub features: &'a FeatureConfig,
    pub reads_addresses: bool,
    pub ha_groups: Result<&'a [HaGroup], Option<&'a CloudError>>,
    pub grant_command: &'a str,
}

impl Describer<'_> {
    /// `None` for a template that the list did not show to be one.
    pub fn instance(&self, vmid: u32, vm: &Vm) -> Option<Instance> {
        let config = vm.config.as_ref().map(|config| &config.value);
        if config.is_some_and(|config| config.template == Some(1)) {
            return None;
        }
        let mut instance = Instance {
            id: vmid.to_string(),
            name: vm.listed.name.clone().or_else(|| config?.name.clone()).unwrap_or_default(),
            power: match vm.is_host_down {
                _ if vm.listed.is_fenced() => Power::Stopped,
                true => Power::Unknown,
                false => vm.listed.power(),
            },
            host_outage: vm.is_host_down.then(|| Box::new(host_outage(&vm.listed))),
            is_host_in_maintenance: vm.is_host_in_maintenance,
            traits: Traits {
                tags: vm.listed.tags().map(str::to_owned).collect(),
                pool: vm.listed.pool.clone(),
                ..Traits::default()
            },
            ..Instance::default()
        };
        let Some(config) = config else {
            let cause = match &vm.config_error {
                _ if vm.is_host_down => format!("host {} is offline", vm.listed.host),
                Some(error) => error.detail.clone(),
                None => "its config has not been read yet".to_owned(),
            };
            instance.unreadable = Some(Reason::because(cause, format!("check host {}", vm.listed.host)));
            return Some(instance);
        };
        instance.uuid = config.uuid();
        instance.made =
            config.mark.clone().map(|mark| Box::new(MadeServer { mark: *mark, ..MadeServer::default() }));
        instance.instance_type = instance_type(vm, config);
        self.place(&mut instance, &vm.listed.host);
        if self.reads_addresses {
            self.address(&mut instance, vm);
        }
        Some(instance)
    }

    fn place(&self, instance: &mut Instance, host: &str) {
        let groups = self
            .ha_groups
            .unwrap_or_default()
            .iter()
            .filter(|group| group.hosts.iter().any(|member| member == host));
        let groups: Vec<_> = groups.filter_map(|group| label::to_value(&group.name)).collect();
        let host_value = label::to_value(host);
        instance.region = label::to_value(self.region);
        instance.zone =
            if self.features.ha_group_zones { groups.first().cloned() } else { host_value.clone() };
        if instance.zone.is_none() && self.features.ha_group_zones {
            instance.findings.push(self.zone_unknown(host));
        }

        let own = [
            (REGION_LABEL, instance.region.as_ref(), LabelRule::Follow),
            (ZONE_LABEL, instance.zone.as_ref(), LabelRule::Follow),
            (HOST_LABEL, host_value.as_ref(), LabelRule::Follow),
            (CSI_ZONE_LABEL, host_value.as_ref(), LabelRule::WithZone),
            (OLD_GROUP_LABEL, groups.first(), LabelRule::Legacy),
        ];
        let own = own.into_iter().filter_map(|(key, value, rule)| Some(CloudLabel::new(key, value?, rule)));
        let memberships = groups
            .iter()
            .map(|group| CloudLabel::new(format!("{GROUP_LABEL_PREFIX}{group}"), "", LabelRule::Follow));
        instance.labels = own.chain(memberships).collect();
        instance.labels_partial = self.ha_groups.is_err();
    }

    fn zone_unknown(&self, host: &str) -> Finding {
        match self.ha_groups {
            Ok(_) => Finding::new(
                Code::ZoneUnknown,
                format!("zones are HA groups, and host {host} is in none"),
                "add the host to an HA group or node affinity rule, or turn features.ha_group off",
            ),
            Err(error) => Finding::new(
                Code::ZoneUnknown,
                "zones are HA groups, and those cannot be read",
                Fix::command("they need Sys.Audit on /: ", self.grant_command),
            )
            .with("cause", error.map_or("not read yet", |error| &error.detail)),
        }
    }

    fn address(&self, instance: &mut Instance, vm: &Vm) {
        let install =
            "enable the QEMU guest agent on the VM and run it in the guest, or give the kubelet a --node-ip";
        let unknown = match vm.agent.as_ref().map(|agent| &agent.value) {
            _ if instance.power == Power::Stopped => Reason::because("the VM is not running", "start it"),
            Some(Ok(ips)) if ips.iter().any(|ip| !ip.is_virtual) => return self.add_guest_ips(instance, ips),
            Some(Ok(_)) => Reason::because("the guest agent reports no address", "check the guest's network"),
            Some(Err(error)) if error.kind == ErrorKind::Forbidden => {
                Reason::because(&error.detail, "grant VM.GuestAgent.Audit on the VM (on PVE 8, VM.Monitor)")
            }
            Some(Err(error)) => Reason::because(&error.detail, install),
            None => Reason::because("the guest agent has not been asked yet", install),
        };
        instance.addresses_unknown = Some(unknown);
    }

    fn add_guest_ips(&self, instance: &mut Instance, ips: &[GuestIp]) {
        for &GuestIp { ip, is_virtual } in ips {
            instance.ips.push(ip);
            let is_unwanted =
                matches!(ip, IpAddr::V6(ip) if self.features.ipv6_disabled || ip.is_unique_local());
            if !is_virtual && !is_unwanted {
                let address =
                    if self.features.external.includes(ip) { Address::external } else { Address::internal };
                push_unique(&mut instance.addresses, address(ip));
            }
        }
        // The ambiguous sort order matches an address: one reading would put it first and the other would remove it.
        // Report no addresses rather than guess.
        let is_at_stake =
            |ip: IpAddr| self.features.unsettled_order.iter().any(|network| network.contains(&ip));
        if instance.addresses.iter().filter_map(Address::ip).any(is_at_stake) {
            instance.addresses.clear();
            instance.addresses_unknown = Some(Reason::because(ORDER_IS_UNSETTLED, SETTLE_ORDER));
        }
    }
}

fn host_outage(vm: &Resource) -> HostOutage {
    let cause = format!("host {} is offline", vm.host);
    let recovery = match vm.hastate.as_deref() {
        Some("started" | "fence") => Some(Fix::command(
            "none is needed: HA fences the host and restarts the VM elsewhere, usually within two minutes; to follow that, run: ",
            "ha-manager status",
        )),
        _ if vm.is_fenced() => Some(Fix::command(
            "HA has fenced the host, and finds no other for the VM; bring the host back, or check the HA rules: ",
            "ha-manager status",
        )),
        _ => None,
    };
    HostOutage { cause, recovery }
}

/// The SMBIOS SKU if it can be a label, else the size that the VM runs with.
fn instance_type(vm: &Vm, config: &VmConfig) -> Option<String> {
    if let Some(sku) =
        config.sku().filter(|sku| sku.chars().all(label::is_value_char)).and_then(|sku| label::to_value(&sku))
    {
        return Some(sku);
    }
    let (cpus, memory) = match (vm.listed.maxcpu, vm.listed.maxmem) {
        (Some(cpus), Some(memory)) => (cpus as u32, memory),
        // The cached config may predate a resize, so using it could revert the label to the old size.
        _ if vm.is_host_down => return None,
        _ => (config.cpus(), config.memory_bytes()),
    };
    Some(format!("{cpus}VCPU-{}GB", memory >> 30))
}
