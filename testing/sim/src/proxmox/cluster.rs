//! A cluster, its hosts and its HA placement.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::access::{Acl, Ticket, Token, User};
use super::storage::Storage;
use super::vm::Vm;
use super::{DoublePlug, ReplicationJob, Task, TaskFault, Volume};
use crate::ids;

/// How long the cluster keeps a host's last statistics.
const STATISTICS_LIFETIME: Duration = Duration::from_secs(5 * 60);

/// A release of Proxmox VE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// 8.2, whose error bodies have no `message`.
    Pve8Early,
    /// 8.4.
    Pve8,
    /// 9.1.
    Pve9,
}

/// The whole state of a cluster.
#[derive(Clone, Debug)]
pub struct Cluster {
    /// The cluster's name.
    pub name: String,
    /// The release that all hosts run.
    pub version: Version,
    /// Hosts by name.
    pub hosts: BTreeMap<String, Host>,
    /// VMs, templates and containers by VMID.
    pub vms: BTreeMap<u32, Vm>,
    /// Storages by ID.
    pub storages: BTreeMap<String, Storage>,
    /// The volumes of all storages, oldest first; see [`add_volume`](Self::add_volume).
    pub volumes: Vec<Volume>,
    /// The content of each ISO image, by host and volume ID.
    pub isos: BTreeMap<(String, String), Vec<u8>>,
    /// Where new volumes get a sparse file each, for a real QEMU to use.
    pub volume_directory: Option<PathBuf>,
    /// Every task so far, oldest first.
    pub tasks: Vec<Task>,
    /// What goes wrong in tasks.
    pub task_faults: Vec<TaskFault>,
    /// How long a task runs; no time by default. It ends at the first call after that.
    pub task_duration: Duration,
    /// Replication jobs by ID.
    pub replication: BTreeMap<String, ReplicationJob>,
    /// When true, jobs wait for [`replicate`](Self::replicate), as real ones wait for the next minute.
    pub replication_paused: bool,
    /// When false, a VM that the API creates is listed with no name, as a real one is for some seconds.
    pub new_vms_have_statistics: bool,
    /// Users by `name@realm`.
    pub users: BTreeMap<String, User>,
    /// API tokens by `name@realm!token`.
    pub tokens: BTreeMap<String, Token>,
    /// HA groups by name. With none, PVE 9 refuses to list them.
    pub ha_groups: BTreeMap<String, HaGroup>,
    /// HA rules by name; served by PVE 9 only.
    pub ha_rules: BTreeMap<String, HaRule>,
    /// Whether the hosts have quorum. Reads work without it.
    pub quorate: bool,
    /// When false, the cluster file system gives no VM list: no VM is found and every VMID is free.
    pub vm_list_available: bool,
    /// How long a 401 is held back; 3 s as on a real host.
    pub unauthorized_delay: Duration,
    /// How long a ticket is valid; 2 h as on a real host.
    pub ticket_lifetime: Duration,
    /// The steps in which `uptime` advances in `/cluster/resources`; 1 s here, 10 s on a real host.
    pub statistics_period: Duration,
    pub(super) tickets: HashMap<String, Ticket>,
    pub(super) past_double_plugs: Vec<DoublePlug>,
}

impl Cluster {
    /// The cluster `lab`: hosts `pve-1` to `pve-3`, no VMs, the storages of a new installation, the default token and user, and `root@pam`.
    pub fn new(version: Version) -> Self {
        Self {
            name: "lab".into(),
            version,
            hosts: (1..=3).map(|n| (format!("pve-{n}"), Host::new(&format!("198.51.100.{n}")))).collect(),
            vms: BTreeMap::new(),
            storages: [
                ("local".into(), Storage::new("dir", &["backup", "iso", "vztmpl"])),
                ("local-lvm".into(), Storage::new("lvmthin", &["images", "rootdir"])),
            ]
            .into(),
            volumes: Vec::new(),
            isos: BTreeMap::new(),
            volume_directory: None,
            tasks: Vec::new(),
            task_faults: Vec::new(),
            task_duration: Duration::ZERO,
            replication: BTreeMap::new(),
            replication_paused: false,
            new_vms_have_statistics: true,
            users: [
                (super::USERNAME.into(), User::new(super::PASSWORD, Acl::controller())),
                (super::ROOT.into(), User::new(super::PASSWORD, Acl::administrator())),
            ]
            .into(),
            tokens: [(super::TOKEN_ID.into(), Token::new(super::TOKEN_SECRET, Acl::controller()))].into(),
            ha_groups: BTreeMap::new(),
            ha_rules: BTreeMap::new(),
            quorate: true,
            vm_list_available: true,
            unauthorized_delay: Duration::from_secs(3),
            ticket_lifetime: Duration::from_secs(2 * 3600),
            statistics_period: Duration::from_secs(1),
            tickets: HashMap::new(),
            past_double_plugs: Vec::new(),
        }
    }

    /// [`new`](Self::new) with the VMs `node-1`, `node-2`, … at VMIDs from 100, spread over the hosts.
    pub fn seeded(version: Version, instances: u16) -> Self {
        let vm = |n: u16| {
            let vm = Vm::new(&format!("node-{n}")).on(&format!("pve-{}", (n - 1) % 3 + 1));
            (99 + u32::from(n), vm.ip(&ids::private_ip(n)).up_for(Duration::from_secs(24 * 3600)))
        };
        Self { vms: (1..=instances).map(vm).collect(), ..Self::new(version) }
    }

    /// Destroys a VM as Proxmox does, along with the ACL entries on it and the disks that it has and owns.
    pub fn destroy_vm(&mut self, vmid: u32) -> Option<Vm> {
        let path = format!("/vms/{vmid}");
        let of_users = self.users.values_mut().map(|user| &mut user.acl);
        for acl in self.tokens.values_mut().map(|token| &mut token.acl).chain(of_users) {
            acl.grants.remove(&path);
        }
        let vm = self.vms.remove(&vmid)?;
        for volume in vm.referenced_volumes() {
            if self.parse_volume(&volume).is_ok_and(|id| id.owner == vmid) {
                self.remove_volume(&vm.host, &volume);
            }
        }
        Some(vm)
    }

    /// Replaces what the default token and user may do.
    pub fn set_acl(&mut self, acl: Acl) {
        if let Some(user) = self.users.get_mut(super::USERNAME) {
            user.acl = acl.clone();
        }
        if let Some(token) = self.tokens.get_mut(super::TOKEN_ID) {
            token.acl = acl;
        }
    }

    /// Invalidates every ticket issued so far.
    pub fn expire_tickets(&mut self) {
        self.tickets.clear();
    }

    pub(super) fn check_quorum(&self) -> Result<(), String> {
        if self.quorate { Ok(()) } else { Err("cluster not ready - no quorum?".into()) }
    }

    /// The host behind the endpoint at `position`, which is never an offline one.
    pub(super) fn answering_host(&self, position: usize) -> Option<(&String, &Host)> {
        self.hosts.iter().filter(|(_, host)| host.is_online()).cycle().nth(position)
    }

    /// The VMs as the answering host knows them.
    pub(super) fn listed_vms(&self) -> &BTreeMap<u32, Vm> {
        static NONE: BTreeMap<u32, Vm> = BTreeMap::new();
        if self.vm_list_available { &self.vms } else { &NONE }
    }
}

/// A member of the cluster, which Proxmox calls a node.
#[derive(Clone, Debug)]
pub struct Host {
    /// Its address in the cluster.
    pub ip: String,
    /// Its CPU count, which caps that of its VMs.
    pub cpus: u32,
    /// Whether it is reachable and reports statistics.
    pub state: HostState,
    /// When false, its `pve-cluster` service is down, and every call that reaches it fails.
    pub has_cluster_file_system: bool,
    /// What the HA manager makes of it, such as `online` or `maintenance`. None if HA is not in use.
    pub ha_state: Option<String>,
}

/// How a host is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostState {
    /// Healthy.
    Online,
    /// It answers, but its statistics daemon is stuck: it and its VMs are listed as `unknown`.
    Silent,
    /// Unreachable since this time. Its VMs keep their last statistics for five minutes.
    Offline(SystemTime),
}

impl HostState {
    /// Just gone offline: its VMs still look as they did.
    pub fn offline() -> Self {
        Self::Offline(SystemTime::now())
    }

    /// Offline for so long that its VMs are `unknown`.
    pub fn long_offline() -> Self {
        Self::Offline(SystemTime::now() - 2 * STATISTICS_LIFETIME)
    }
}

impl Host {
    /// An online host with 64 CPUs.
    pub fn new(ip: &str) -> Self {
        Self {
            ip: ip.into(),
            cpus: 64,
            state: HostState::Online,
            has_cluster_file_system: true,
            ha_state: None,
        }
    }

    pub(super) fn is_online(&self) -> bool {
        !matches!(self.state, HostState::Offline(_))
    }

    /// When it last published statistics, unless they have expired.
    pub(super) fn last_report(&self, now: SystemTime) -> Option<SystemTime> {
        match self.state {
            HostState::Online => Some(now),
            HostState::Silent => None,
            HostState::Offline(since) => (now < since + STATISTICS_LIFETIME).then_some(since),
        }
    }
}

/// An HA group.
#[derive(Clone, Debug)]
pub struct HaGroup {
    /// Its hosts, each as `host` or `host:priority`.
    pub hosts: Vec<String>,
    /// Whether its resources may run nowhere else.
    pub restricted: bool,
}

impl HaGroup {
    /// An unrestricted group of `hosts`.
    pub fn new(hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|&host| host.into()).collect(), restricted: false }
    }
}

/// An HA rule.
#[derive(Clone, Debug)]
pub struct HaRule {
    /// What it asks for.
    pub kind: HaRuleKind,
    /// The VMIDs that it applies to.
    pub vmids: Vec<u32>,
    /// A disabled rule is still listed.
    pub disabled: bool,
}

/// What an HA rule asks for.
#[derive(Clone, Debug)]
pub enum HaRuleKind {
    /// Run the VMs on these hosts.
    NodeAffinity {
        /// Each as `host` or `host:priority`.
        hosts: Vec<String>,
        /// Whether they may run nowhere else.
        strict: bool,
    },
    /// Run the VMs on any other hosts; from PVE 9.2 on.
    NegativeNodeAffinity {
        /// The hosts to avoid.
        hosts: Vec<String>,
    },
    /// Keep the VMs together or apart. Such a rule names no hosts.
    ResourceAffinity {
        /// Together if true.
        positive: bool,
    },
}

impl HaRule {
    /// A rule that prefers `hosts` for `vmids`.
    pub fn node_affinity(hosts: &[&str], vmids: &[u32]) -> Self {
        let hosts = hosts.iter().map(|&host| host.into()).collect();
        Self { kind: HaRuleKind::NodeAffinity { hosts, strict: false }, vmids: vmids.into(), disabled: false }
    }

    /// A rule that keeps `vmids` off `hosts`.
    pub fn avoid(hosts: &[&str], vmids: &[u32]) -> Self {
        let hosts = hosts.iter().map(|&host| host.into()).collect();
        Self { kind: HaRuleKind::NegativeNodeAffinity { hosts }, vmids: vmids.into(), disabled: false }
    }

    /// A rule that keeps `vmids` on different hosts.
    pub fn keep_apart(vmids: &[u32]) -> Self {
        Self { kind: HaRuleKind::ResourceAffinity { positive: false }, vmids: vmids.into(), disabled: false }
    }
}
