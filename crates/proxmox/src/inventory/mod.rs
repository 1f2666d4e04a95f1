//! Takes the inventory: one list call, and for each VM only the reads that are due.

mod describe;
mod schedule;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use kubemoor_core::Fix;
use kubemoor_core::cloud::{CloudError, Demand, ErrorKind, Listing, Scope};
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, Severity, label};
use kubemoor_support::Cached;

use self::describe::Describer;
pub(crate) use self::describe::HOST_LABEL;
use self::schedule::Interest;
use crate::api::{HaGroup, ProxmoxApi, Resource, VmConfig, ask_agents, read_each};
use crate::config::{ClusterConfig, FeatureConfig};

/// A guest can report any number of addresses, and each is compared with the others, so the number is capped.
const MAX_GUEST_IPS: usize = 10_000;
/// For how many sync periods HA groups are cached when they are used only for labels, and not as zones.
const HA_PERIODS: u32 = 10;

pub(crate) struct Collector {
    account: String,
    region: String,
    features: Arc<FeatureConfig>,
    grant_command: String,
    vms: BTreeMap<u32, Vm>,
    ha_groups: Option<Vec<HaGroup>>,
    ha_attempt: Option<Cached<Option<CloudError>>>,
}

/// A VM's latest list entry, with the facts that cost a call of their own.
#[derive(Default)]
struct Vm {
    listed: Resource,
    is_host_down: bool,
    is_host_in_maintenance: bool,
    config: Option<Cached<VmConfig>>,
    config_error: Option<CloudError>,
    agent: Option<Cached<Result<Vec<GuestIp>, CloudError>>>,
}

struct GuestIp {
    ip: IpAddr,
    /// It is on an interface that never carries a Node's address.
    is_virtual: bool,
}

impl Collector {
    pub fn new(cluster: &ClusterConfig, features: Arc<FeatureConfig>, grant_command: String) -> Self {
        let (account, region) = (cluster.account_id(), cluster.region.clone());
        Self {
            account,
            region,
            features,
            grant_command,
            vms: BTreeMap::new(),
            ha_groups: None,
            ha_attempt: None,
        }
    }

    pub async fn collect(&mut self, api: &ProxmoxApi, demand: &Demand) -> Result<Listing, CloudError> {
        let mut gaps = Vec::new();
        let (resources, ()) = futures::join!(api.resources(&mut gaps), self.read_ha_groups(api, demand));
        let resources = resources.inspect_err(|_| self.ha_attempt = None)?;
        let hosts: Vec<_> = resources.iter().filter(|resource| resource.kind == "node").cloned().collect();
        self.update_vms(resources, &hosts);

        let interest = Interest::new(demand, &self.vms);
        let due = self.targets(|vmid, vm| interest.wants_config(vmid, vm));
        for (vmid, outcome) in
            read_each(due, |host, vmid| async move { api.vm_config(&host, vmid).await }).await
        {
            self.vms.entry(vmid).or_default().record_config(outcome);
        }
        if self.features.agent_addresses {
            let mut due = self.targets(|vmid, vm| interest.wants_agent(vmid, vm));
            schedule::longest_unasked_first(&mut due, &self.vms);
            for (vmid, outcome) in ask_agents(due, |host, vmid| guest_ips(api, host, vmid)).await {
                self.vms.entry(vmid).or_default().agent = Some(Cached::new(outcome));
            }
        }
        Ok(self.listing(&hosts, demand, gaps))
    }

    async fn read_ha_groups(&mut self, api: &ProxmoxApi, demand: &Demand) {
        let last_error = self.ha_attempt.as_ref().and_then(|attempt| attempt.value.as_ref());
        // Retry soon after a failure, unless it was a missing privilege, which will not fix itself.
        let is_pressing = self.features.ha_group_zones
            || last_error.is_some_and(|error| error.kind != ErrorKind::Forbidden);
        let max_age = if is_pressing { demand.period / 2 } else { demand.period * HA_PERIODS };
        if Cached::is_due(self.ha_attempt.as_ref(), max_age) {
            let outcome = api.ha_groups().await.map(|groups| self.ha_groups = Some(groups));
            self.ha_attempt = Some(Cached::new(outcome.err()));
        }
    }

    fn update_vms(&mut self, resources: Vec<Resource>, hosts: &[Resource]) {
        let mut previous = std::mem::take(&mut self.vms);
        let offline: BTreeSet<_> =
            hosts.iter().filter(|host| host.status == "offline").map(|host| &host.host).collect();
        let in_maintenance = hosts.iter().filter(|host| host.hastate.as_deref() == Some("maintenance"));
        let in_maintenance: BTreeSet<_> = in_maintenance.map(|host| &host.host).collect();
        for listed in resources.into_iter().filter(Resource::is_vm) {
            let Some(vmid) = listed.vmid else { continue };
            let kept =
                previous.remove(&vmid).filter(|vm| !schedule::may_be_another_machine(&vm.listed, &listed));
            // The VMs of a dead host go on being listed as running for five minutes.
            let is_host_down = offline.contains(&listed.host);
            let is_host_in_maintenance = in_maintenance.contains(&listed.host);
            self.vms.insert(
                vmid,
                Vm { listed, is_host_down, is_host_in_maintenance, ..kept.unwrap_or_default() },
            );
        }
    }

    fn targets(&self, is_due: impl Fn(u32, &Vm) -> bool) -> Vec<(u32, String)> {
        let due = self.vms.iter().filter(|&(&vmid, vm)| !vm.is_host_down && is_due(vmid, vm));
        due.map(|(&vmid, vm)| (vmid, vm.listed.host.clone())).collect()
    }

    fn listing(&self, hosts: &[Resource], demand: &Demand, mut gaps: Vec<Finding>) -> Listing {
        let ha_error = self.ha_attempt.as_ref().and_then(|attempt| attempt.value.as_ref());
        let describer = Describer {
            region: &self.region,
            features: &self.features,
            reads_addresses: self.features.agent_addresses && demand.address_period.is_some(),
            ha_groups: self.ha_groups.as_deref().ok_or(ha_error),
            grant_command: &self.grant_command,
        };
        let instances = self.vms.iter().filter_map(|(&vmid, vm)| describer.instance(vmid, vm)).collect();

        if let Some(error) = ha_error {
            let is_optional = error.kind == ErrorKind::Forbidden && !self.features.ha_group_zones;
            let message = format!("the HA groups of Proxmox cluster {:?} cannot be read", self.region);
            let fix = Fix::command("HA group labels and zones need Sys.Audit on /: ", &self.grant_command);
            let finding = Finding::new(Code::InventoryIncomplete, message, fix).with("cause", &error.detail);
            gaps.push(finding.at(if is_optional { Severity::Info } else { Severity::Warning }));
        }
        let unread = self
            .vms
            .values()
            .filter(|vm| vm.config.is_none() && (vm.is_host_down || vm.config_error.is_some()));
        for host in unread.map(|vm| &vm.listed.host).collect::<BTreeSet<_>>() {
            let message = format!("the UUIDs of some VMs on host {host} cannot be read");
            gaps.push(Finding::new(Code::InventoryIncomplete, message, format!("check host {host}")));
        }

        let groups = self.ha_groups.iter().flatten().map(|group| &group.name);
        let zones =
            hosts.iter().map(|host| &host.host).chain(groups).filter_map(|zone| label::to_value(zone));
        let vocabulary = zones.map(|zone| (Topology::Zone, zone)).collect();
        Listing { vocabulary, gaps, ..Listing::new(Scope::Named(self.account.clone()), instances) }
    }
}

impl Vm {
    /// A failed read leaves the earlier config in use, as nothing says that it has changed.
    fn record_config(&mut self, outcome: Result<VmConfig, CloudError>) {
        self.config_error = outcome.map(|config| self.config = Some(Cached::new(config))).err();
    }
}

async fn guest_ips(api: &ProxmoxApi, host: String, vmid: u32) -> Result<Vec<GuestIp>, CloudError> {
    let mut ips = Vec::new();
    for interface in api.agent_interfaces(&host, vmid).await? {
        let name = interface.name.as_str();
        let is_virtual = matches!(name, "lo" | "cilium_net" | "cilium_host") || name.starts_with("dummy");
        let is_routable =
            |ip: &IpAddr| !ip.is_loopback() && !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        ips.extend(interface.ips().filter(is_routable).map(|ip| GuestIp { ip, is_virtual }));
    }
    if ips.len() > MAX_GUEST_IPS {
        let detail = format!("the guest agent reports more than {MAX_GUEST_IPS} addresses");
        return Err(CloudError::new(ErrorKind::BadAnswer, detail));
    }
    Ok(ips)
}
