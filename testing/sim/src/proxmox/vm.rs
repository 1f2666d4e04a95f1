//! A guest: a VM, a template or a container.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use super::{Hotplug, Pending, Snapshot};
use crate::ids;

/// A guest. Its VMID is its key in [`Cluster::vms`](super::Cluster::vms).
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its name, which need not be unique. It has none if this is empty.
    pub name: String,
    /// The host that it is on. Change it to migrate the VM.
    pub host: String,
    /// VM, template or container.
    pub kind: GuestKind,
    /// Whether it runs, and since when.
    pub power: Power,
    /// The configuration in effect.
    pub hardware: Hardware,
    /// The configuration that takes effect at the next start, if it differs.
    pub pending: Option<Hardware>,
    /// The other keys in effect, as text: `scsiN`, `unusedN`, `scsihw`, `hotplug`, `protection`, ….
    pub config: BTreeMap<String, String>,
    /// Changes to those keys that have not taken effect.
    pub pending_config: BTreeMap<String, Pending>,
    /// Its snapshots, by name.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// The storage of its boot disk, `scsi0`, which is a line in its configuration and no volume.
    pub boot_storage: Option<String>,
    /// How its guest takes hot-plug.
    pub hotplug: Hotplug,
    /// The state of its guest agent.
    pub agent: Agent,
    /// What the guest agent reports.
    pub interfaces: Vec<GuestInterface>,
    /// False as just after creation: it is listed as `unknown`, with no name or size.
    pub has_statistics: bool,
    /// Its tags.
    pub tags: Vec<String>,
    /// The pool that it belongs to.
    pub pool: Option<String>,
    /// Its lock, such as `backup` or `migrate`.
    pub lock: Option<String>,
    /// Its state as an HA resource, such as `started`.
    pub ha_state: Option<String>,
}

/// The things that share the space of VMIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestKind {
    /// A QEMU virtual machine.
    Qemu,
    /// A QEMU template.
    Template,
    /// An LXC container.
    Container,
}

/// Whether a guest runs. `uptime` counts from the time held here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// Started at this time.
    Running(SystemTime),
    /// Started at this time and now paused, which only `qmpstatus` tells from running.
    Paused(SystemTime),
    /// Not running.
    Stopped,
}

/// The state of the QEMU guest agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// It answers while the VM runs.
    Running,
    /// It answers, but the guest has blocked the command that lists interfaces.
    Restricted,
    /// Enabled in the VM's configuration, but silent.
    NotRunning,
    /// Not enabled in the VM's configuration.
    NotConfigured,
}

/// The part of a VM's configuration that changes only at a start.
#[derive(Clone, Debug, Hash)]
pub struct Hardware {
    /// Cores in each socket.
    pub cores: u32,
    /// CPU sockets.
    pub sockets: u32,
    /// The CPUs plugged in, if not all.
    pub vcpus: Option<u32>,
    /// Memory in MiB.
    pub memory_mib: u64,
    /// The `smbios1` key.
    pub smbios: Smbios,
    /// The keys `net0`, `net1`, ….
    pub nics: Vec<Nic>,
}

/// SMBIOS type 1 data. With neither a UUID nor a SKU, the `smbios1` key is absent.
#[derive(Clone, Debug, Hash)]
pub struct Smbios {
    /// The system UUID, served in the case that it has here.
    pub uuid: Option<String>,
    /// The SKU, in plain text.
    pub sku: Option<String>,
    /// Whether the SKU is served in base64.
    pub base64: bool,
}

/// A virtual network card.
#[derive(Clone, Debug, Hash)]
pub struct Nic {
    /// Its MAC address, which the configuration shows in upper case.
    pub mac: String,
    /// The bridge that it is on.
    pub bridge: String,
}

/// A network interface as the guest sees it.
#[derive(Clone, Debug)]
pub struct GuestInterface {
    /// Its name.
    pub name: String,
    /// Its MAC address, which tunnels lack.
    pub mac: Option<String>,
    /// Its addresses, without prefix lengths.
    pub addresses: Vec<String>,
}

impl Vm {
    /// A VM on `pve-1` that has just started: 4 cores, 8 GiB, a new UUID, a guest agent, and `eth0`
    /// with no address.
    pub fn new(name: &str) -> Self {
        let loopback = GuestInterface {
            name: "lo".into(),
            mac: Some("00:00:00:00:00:00".into()),
            addresses: vec!["127.0.0.1".into(), "::1".into()],
        };
        let smbios = Smbios { uuid: Some(ids::uuid()), sku: None, base64: false };
        let vm = Self {
            name: name.into(),
            host: "pve-1".into(),
            kind: GuestKind::Qemu,
            power: Power::Running(SystemTime::now()),
            hardware: Hardware {
                cores: 4,
                sockets: 1,
                vcpus: None,
                memory_mib: 8192,
                smbios,
                nics: Vec::new(),
            },
            pending: None,
            config: [("boot", "order=scsi0"), ("ostype", "l26"), ("scsihw", "virtio-scsi-single")]
                .map(|(key, value)| (key.into(), value.into()))
                .into(),
            pending_config: BTreeMap::new(),
            snapshots: BTreeMap::new(),
            boot_storage: Some("local-lvm".into()),
            hotplug: Hotplug::default(),
            agent: Agent::Running,
            interfaces: vec![loopback],
            has_statistics: true,
            tags: Vec::new(),
            pool: None,
            lock: None,
            ha_state: None,
        };
        vm.nic("eth0", &[])
    }

    /// A stopped VM with no devices, as a task begins it.
    pub(super) fn bare(lock: &str) -> Self {
        let mut vm = Self::new("").stopped();
        vm.hardware.nics.clear();
        vm.config.clear();
        Self { boot_storage: None, agent: Agent::NotConfigured, lock: Some(lock.into()), ..vm }
    }

    /// A template.
    pub fn template(name: &str) -> Self {
        Self { kind: GuestKind::Template, power: Power::Stopped, ..Self::new(name) }
    }

    /// A running LXC container.
    pub fn container(name: &str) -> Self {
        Self { kind: GuestKind::Container, ..Self::new(name) }
    }

    /// Puts it on `host`.
    pub fn on(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    /// Sets its system UUID.
    pub fn uuid(mut self, uuid: &str) -> Self {
        self.hardware.smbios.uuid = Some(uuid.into());
        self
    }

    /// Sets its SKU, in base64 as the web interface does.
    pub fn sku(mut self, sku: &str) -> Self {
        self.hardware.smbios.sku = Some(sku.into());
        self.hardware.smbios.base64 = true;
        self
    }

    /// Sets its cores and memory.
    pub fn size(mut self, cores: u32, memory_gib: u64) -> Self {
        self.hardware.cores = cores;
        self.hardware.memory_mib = memory_gib * 1024;
        self
    }

    /// Adds an address to `eth0`.
    pub fn ip(mut self, address: &str) -> Self {
        if let Some(interface) = self.interfaces.iter_mut().find(|interface| interface.name == "eth0") {
            interface.addresses.push(address.into());
        }
        self
    }

    /// Adds a network card, which the guest calls `name`.
    pub fn nic(mut self, name: &str, addresses: &[&str]) -> Self {
        let mac = ids::mac("bc:24:11");
        let bridge = format!("vmbr{}", self.hardware.nics.len());
        self.hardware.nics.push(Nic { mac: mac.clone(), bridge });
        self.with_interface(name, mac, addresses)
    }

    /// Adds an interface that exists only inside the guest, such as a CNI's bridge.
    pub fn guest_interface(self, name: &str, addresses: &[&str]) -> Self {
        self.with_interface(name, ids::mac("02:42:ac"), addresses)
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Puts it in `pool`.
    pub fn in_pool(self, pool: &str) -> Self {
        Self { pool: Some(pool.into()), ..self }
    }

    /// Has it running for this long already.
    pub fn up_for(self, uptime: Duration) -> Self {
        Self { power: Power::Running(SystemTime::now() - uptime), ..self }
    }

    /// Has it stopped.
    pub fn stopped(self) -> Self {
        Self { power: Power::Stopped, ..self }
    }

    /// Stops and starts it: pending changes take effect and its uptime restarts from zero.
    pub fn reboot(&mut self) {
        if let Some(pending) = self.pending.take() {
            self.hardware = pending;
        }
        for key in self.pending_config.clone().keys() {
            self.commit(key);
        }
        self.hotplug.forget_devices();
        self.power = Power::Running(SystemTime::now());
    }

    /// The pending configuration, begun as a copy of the current one.
    pub fn pending_mut(&mut self) -> &mut Hardware {
        self.pending.get_or_insert_with(|| self.hardware.clone())
    }

    fn with_interface(mut self, name: &str, mac: String, addresses: &[&str]) -> Self {
        let addresses = addresses.iter().map(|&address| address.into()).collect();
        self.interfaces.push(GuestInterface { name: name.into(), mac: Some(mac), addresses });
        self
    }

    pub(super) fn status(&self) -> &'static str {
        if self.power == Power::Stopped { "stopped" } else { "running" }
    }

    pub(super) fn uptime_seconds(&self, at: SystemTime) -> u64 {
        match self.power {
            Power::Running(since) | Power::Paused(since) => {
                at.duration_since(since).unwrap_or_default().as_secs()
            }
            Power::Stopped => 0,
        }
    }
}

impl Hardware {
    pub(super) fn cpus(&self, host_cpus: u32) -> u32 {
        self.vcpus.unwrap_or(self.cores.saturating_mul(self.sockets).min(host_cpus))
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        self.memory_mib.saturating_mul(1 << 20)
    }
}
