//! What befalls one VM on Proxmox while it has a volume on shared storage, and what its operator does about it.

use anyhow::{Context, Result, anyhow, ensure};
use kube::api::{Patch, PatchParams};
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Cluster, HostState, Power};
use kubemoor_testbed::wait_for;
use serde_json::json;
use tokio::time::Instant;

use super::model::{Subject, node_name};
use super::run::Run;
use super::script::Accident;
use super::sidecars::{Sidecars, vmid, volume_number};
use crate::harness::{OUT_OF_SERVICE, PATIENCE};

/// Every VM is on the first, as are the local volumes. One goes to the second to fail there.
const HOSTS: [&str; 2] = ["pve-1", "pve-2"];

/// That of a subject's VM that has its volume. It gets no other until the accident.
const SLOT: u8 = 1;

fn move_to(pve: &mut Cluster, vmid: u32, host: &str, state: HostState) {
    pve.vm(vmid).host = host.to_owned();
    pve.hosts.get_mut(HOSTS[1]).unwrap().state = state;
}

impl Run<'_> {
    fn proxmox(&self) -> (&ProxmoxSim, &Sidecars) {
        (self.cloud.proxmox().expect("only Proxmox has accidents"), &self.sidecars)
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&ProxmoxSim, &Sidecars) -> bool) -> Result<()> {
        let is_over = |run: &Self| holds(run.proxmox().0, run.proxmox().1);
        let has_happened = self.pause(Instant::now() + PATIENCE, is_over).await?;
        ensure!(has_happened, "waited in vain for {what}: {:?}", self.proxmox().1.check_at_rest());
        Ok(())
    }

    pub async fn await_volume(&mut self, volume: u8) -> Result<()> {
        self.until("the volume to come to rest", |_, sidecars| sidecars.is_at_rest(volume)).await
    }

    pub async fn suffer(&mut self, accident: Accident, Subject { node, .. }: Subject) -> Result<()> {
        let (sim, vmid) = (self.proxmox().0, vmid(node));
        match accident {
            Accident::PausedGuest => sim.edit(|pve| pve.vm(vmid).pause()),
            Accident::EjectedDisk => sim.edit(|pve| pve.vm(vmid).eject(SLOT)),
            Accident::Rollback => {
                sim.edit(|pve| pve.roll_back(vmid, "before")).map_err(|why| anyhow!(why))?
            }
            Accident::HostCutOff => sim.edit(|pve| move_to(pve, vmid, HOSTS[1], HostState::offline())),
            Accident::HostOff => {
                sim.edit(|pve| {
                    move_to(pve, vmid, HOSTS[1], HostState::offline());
                    pve.vm(vmid).power = Power::Stopped;
                });
                self.declared_off = Some(node);
                self.set_out_of_service(node, true).await?;
            }
        }
        Ok(())
    }

    pub fn take_snapshot(&self, node: u8) -> Result<()> {
        self.proxmox().0.edit(|pve| pve.take_snapshot(vmid(node), "before")).map_err(|why| anyhow!(why))
    }

    /// First sees that the driver has done what it should about the accident.
    pub async fn recover(&mut self, accident: Accident, Subject { node, volume }: Subject) -> Result<()> {
        let vmid = vmid(node);
        let is_whole = move |pve: &Cluster| pve.vms[&vmid].plugged().len() == pve.vms[&vmid].drives().len();
        let was_refused = |words| move |_: &_, sidecars: &Sidecars| sidecars.was_refused(volume, words);
        match accident {
            Accident::PausedGuest => {
                let is_whole = self.proxmox().0.edit(|pve| {
                    pve.vm(vmid).resume();
                    is_whole(pve)
                });
                ensure!(
                    is_whole,
                    "VM {vmid} has ejected a disk that was put in a slot whose unplug had failed"
                );
            }
            Accident::EjectedDisk => {
                let is_back =
                    |sim: &ProxmoxSim, sidecars: &Sidecars| sim.read(is_whole) && sidecars.is_at_rest(volume);
                self.until("the disk to be attached again", is_back).await?;
            }
            Accident::Rollback => {
                self.until("the attach to be refused", was_refused("still attached to")).await?;
                self.proxmox().0.edit(|pve| {
                    pve.vm(vmid).config.remove(&format!("scsi{SLOT}"));
                    pve.vm(vmid).delete_snapshot("before");
                });
            }
            Accident::HostCutOff => {
                self.until("the detach to be refused", was_refused("does not prove that it is off")).await?;
                self.proxmox().1.check_forced_attach_fails(volume, 0).await?;
                self.proxmox().0.edit(|pve| move_to(pve, vmid, HOSTS[0], HostState::Online));
            }
            Accident::HostOff => {
                self.await_volume(volume).await?;
                self.proxmox().0.edit(|pve| move_to(pve, vmid, HOSTS[0], HostState::Online));
                let is_rid = |pve: &Cluster| {
                    pve.vms[&vmid].drives().values().all(|drive| volume_number(&drive.volume) != Some(volume))
                };
                self.until("the stale entry to go", |sim, _| sim.read(is_rid)).await?;
                self.proxmox().0.edit(|pve| pve.vm(vmid).reboot());
                self.declared_off = None;
                self.set_out_of_service(node, false).await?;
            }
        }
        self.tally.faults.add(accident, 1);
        self.check_holdings()
    }

    async fn set_out_of_service(&self, node: u8, is_off: bool) -> Result<()> {
        let (nodes, name) = (&self.environment.k8s.nodes, node_name(node));
        let attempt = async || {
            let node = nodes.get(&name).await?;
            let mut taints = node.spec.context("it has no spec")?.taints.unwrap_or_default();
            taints.retain(|taint| taint.key != OUT_OF_SERVICE);
            let own = is_off.then(|| json!({ "key": OUT_OF_SERVICE, "effect": "NoExecute" }));
            let taints: Vec<_> = taints.iter().map(|taint| json!(taint)).chain(own).collect();
            let metadata = json!({ "resourceVersion": node.metadata.resource_version });
            let patch = Patch::Merge(json!({ "metadata": metadata, "spec": { "taints": taints } }));
            Ok(nodes.patch(&name, &PatchParams::default(), &patch).await.map(drop)?)
        };
        wait_for("the taint to be set", PATIENCE, attempt).await
    }
}
