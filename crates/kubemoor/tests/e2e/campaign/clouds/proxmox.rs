use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{
    Acl, Cluster, HaRule, PASSWORD, Power, Storage, TOKEN_ID, TOKEN_SECRET, USERNAME, Version, Vm,
};
use kubemoor_testbed::rbac;

use super::*;
use crate::campaign::model::{Health, node_name};
use crate::campaign::sidecars::{STORAGES, vmid, volume_number};
use crate::proxmox::{cluster, uuid};

const FOREIGN_VMID: u32 = 900;
/// The second is named as the driver would, and no VM has it.
const FOREIGN_DISKS: [&str; 2] = ["ceph:vm-900-disk-1", "ceph:vm-9999-pvc-theirs"];

pub async fn start() -> ProxmoxSim {
    let mut pve = cluster(Version::Pve9, [FOREIGN_VMID]);
    pve.tokens.get_mut(TOKEN_ID).unwrap().acl = Acl::csi();
    pve.storages.extend(STORAGES.map(|(id, kind)| (id.to_owned(), Storage::images(kind))));
    for disk in FOREIGN_DISKS.iter() {
        pve.add_volume("pve-1", disk, 1 << 30).write("theirs");
    }
    pve.attach(FOREIGN_VMID, 1, FOREIGN_DISKS[0]);
    pve.ha_rules.insert("near".into(), HaRule::node_affinity(&["pve-1"], &[FOREIGN_VMID]));
    ProxmoxSim::start(pve).await.unwrap()
}

fn holding(pve: &Cluster, disk: &str) -> Holding {
    let has_it = |vm: &Vm| vm.drives().values().any(|drive| drive.volume == disk);
    let nodes = (0..=u8::MAX).filter(|&n| pve.vms.get(&vmid(n)).is_some_and(has_it)).collect();
    volume_number(disk)
        .map_or_else(|| Holding::Stray(disk.to_owned()), |volume| Holding::Disk { volume, nodes })
}

impl Cloud for ProxmoxSim {
    fn endpoints(&self) -> &[Endpoint] {
        self.endpoints()
    }

    /// The controller manager logs in for a ticket, and the CSI controller has a token.
    fn access(&self) -> Access {
        let login = format!("    username: {USERNAME}\n    password: {PASSWORD}\n");
        Access {
            provider: "proxmox",
            config: format!("clusters:\n  - url: {}\n    region: lab\n{login}", self.url()),
            csi_config: self.cloud_config(),
            rules: rbac::proxmox_ccm(),
            secrets: vec![PASSWORD, TOKEN_SECRET, "PVE:kubernetes", "PVE%3Akubernetes"],
            ..Access::default()
        }
    }

    fn paths(&self) -> Paths {
        let details = &["/config", "/pending", "/nextid", "/cluster/ha", "/content", "/tasks"];
        Paths { instances: "/cluster/resources", details, ..Paths::default() }
    }

    fn create(&self, n: u8) -> NodeBuilder {
        self.edit(|pve| {
            pve.vms.insert(vmid(n), Vm::new(&node_name(n)).uuid(&uuid(vmid(n))));
            pve.ha_rules.get_mut("near").unwrap().vmids.extend((n == 0).then_some(vmid(n)));
        });
        let node = NodeBuilder::new(node_name(n)).uninitialized().system_uuid(uuid(vmid(n)));
        node.provided_node_ip(address("192.0.2", n))
    }

    fn provider_id(&self, n: u8) -> String {
        format!("proxmox://lab/{}", vmid(n))
    }

    fn update(&self, n: u8, machine: Machine) {
        self.edit(|pve| {
            let vm = pve.vm(vmid(n));
            vm.tags = machine.is_tagged.then(|| TAG.to_owned()).into_iter().collect();
            match machine.health {
                Health::Stopped => vm.power = Power::Stopped,
                _ if vm.power == Power::Stopped => vm.reboot(),
                _ => {}
            }
        });
    }

    fn destroy(&self, n: u8) {
        self.edit(|pve| pve.destroy_vm(vmid(n)));
    }

    fn set_tokens_expired(&self, are_expired: bool) {
        self.edit(|pve| {
            pve.tokens.get_mut(TOKEN_ID).unwrap().expired = are_expired;
            if are_expired {
                pve.expire_tickets();
            }
        });
    }

    fn set_write_time(&self, time: Option<Duration>) {
        self.edit(|pve| pve.task_duration = time.unwrap_or_default());
    }

    fn foreign(&self) -> Vec<String> {
        self.read(|pve| {
            let disks = FOREIGN_DISKS.map(|disk| format!("{:?}", pve.volume("pve-1", disk)));
            let vm = pve.vms.get(&FOREIGN_VMID).map(|vm| format!("{:?} {:?}", vm.config, vm.pending_config));
            disks.into_iter().chain(vm).collect()
        })
    }

    fn holdings(&self) -> Vec<Holding> {
        self.read(|pve| {
            let disks = pve.volume_ids().into_iter().filter(|disk| !FOREIGN_DISKS.contains(&&**disk));
            let pending = pve.vms.iter().filter(|(_, vm)| !vm.pending_config.is_empty());
            let pending =
                pending.map(|(vmid, vm)| Holding::Stray(format!("{vmid}: {:?}", vm.pending_config)));
            disks.map(|disk| holding(pve, &disk)).chain(pending).collect()
        })
    }

    fn proxmox(&self) -> Option<&ProxmoxSim> {
        Some(self)
    }

    fn double_plugs(&self) -> Vec<String> {
        self.read(Cluster::double_plugs).iter().map(|plug| format!("{plug:?}")).collect()
    }
}
