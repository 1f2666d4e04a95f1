//! What the cluster's users have asked for so far, and what they may do next. Objects go by number.

use std::collections::{BTreeMap, BTreeSet};

use super::script::{Dice, Vendor};
use super::sidecars::{allows_vm_snapshot, is_shared};

const MOST_NODES: usize = 7;
/// OpenStack's balancers are read one way for up to three Services, and another for more.
const MOST_SERVICES: usize = 5;
/// This Service gets a bad annotation once it has its balancer, and keeps both.
pub const SPOILT_SERVICE: u8 = 2;
const MOST_VOLUMES: usize = 6;

#[derive(Clone, Copy, Debug)]
pub enum Churn {
    Join(u8),
    SetHealth(u8, Health),
    Retag(u8, bool),
    /// The instance goes, and its Node is left to Kubemoor.
    DestroyInstance(u8),
    /// The Node and its instance both go, as an autoscaler does it.
    RemoveNode(u8),
    /// With the value of its label and taint.
    SetGroup(u8, u32),
    RemoveGroup(u8),
    SetService(u8, Wish),
    RemoveService(u8),
    /// Gives [`SPOILT_SERVICE`] its bad annotation.
    SpoilService,
    /// With the Node that is to have it.
    SetVolume(u8, Option<u8>),
    RemoveVolume(u8),
    /// This Node asks for it while another has it.
    ContestVolume(u8, u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    NotReady,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// With this many ports, from 80.
    Balancer(u16),
    ClusterIp,
    /// It names a foreign balancer, and asks for that to be deleted with it.
    Theirs,
}

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub has_been_stopped: bool,
    pub health: Health,
    pub is_tagged: bool,
}

/// A Node and its volume, which an accident befalls.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub node: u8,
    pub volume: u8,
}

impl Subject {
    /// Other volumes may still come to the Node.
    pub fn is_changed_by(self, churn: Churn) -> bool {
        use Churn::*;
        match churn {
            SetHealth(n, _) | Retag(n, _) | DestroyInstance(n) | RemoveNode(n) => n == self.node,
            SetVolume(n, _) | RemoveVolume(n) | ContestVolume(n, _) => n == self.volume,
            _ => false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Model {
    /// Those whose instances live.
    pub nodes: BTreeMap<u8, Machine>,
    /// Group 0 selects the tagged instances, and group 1 all.
    pub groups: BTreeMap<u8, u32>,
    pub services: BTreeMap<u8, Wish>,
    pub is_spoilt: bool,
    pub volumes: BTreeMap<u8, Option<u8>>,
    /// No number is used twice.
    next_node: u8,
    next_other: u8,
}

pub fn node_name(n: u8) -> String {
    format!("node-{n}")
}

pub fn service_name(n: u8) -> String {
    format!("web-{n}")
}

pub fn pod_cidr(n: u8) -> String {
    format!("10.244.{n}.0/24")
}

impl Model {
    pub fn opening(vendor: Vendor) -> Vec<Churn> {
        use Churn::*;
        let mut all =
            vec![Join(0), Join(1), Join(2), Join(3), SetHealth(1, Health::NotReady), Retag(2, true)];
        all.extend([SetGroup(0, 0), SetVolume(0, Some(0)), SetVolume(1, Some(1))]);
        if vendor != Vendor::Proxmox {
            all.extend([
                SetService(0, Wish::Balancer(1)),
                SetService(1, Wish::Theirs),
                SetService(SPOILT_SERVICE, Wish::Balancer(1)),
            ]);
        }
        all
    }

    pub fn apply(&mut self, churn: Churn) {
        match churn {
            Churn::Join(n) => {
                self.nodes
                    .insert(n, Machine { health: Health::Ready, is_tagged: false, has_been_stopped: false });
                self.next_node = n + 1;
            }
            Churn::SetHealth(n, health) => {
                let machine = self.nodes.get_mut(&n).unwrap();
                machine.health = health;
                machine.has_been_stopped |= health == Health::Stopped;
            }
            Churn::Retag(n, is_tagged) => self.nodes.get_mut(&n).unwrap().is_tagged = is_tagged,
            Churn::DestroyInstance(n) | Churn::RemoveNode(n) => {
                self.nodes.remove(&n);
                for node in self.volumes.values_mut() {
                    node.take_if(|node| *node == n);
                }
            }
            Churn::SetGroup(n, value) => _ = self.groups.insert(n, value),
            Churn::RemoveGroup(n) => _ = self.groups.remove(&n),
            Churn::SetService(n, wish) => _ = self.services.insert(n, wish),
            Churn::RemoveService(n) => _ = self.services.remove(&n),
            Churn::SpoilService => self.is_spoilt = true,
            Churn::SetVolume(n, node) => _ = self.volumes.insert(n, node),
            Churn::RemoveVolume(n) => _ = self.volumes.remove(&n),
            Churn::ContestVolume(..) => {}
        }
        if let Churn::SetService(n, _) | Churn::SetVolume(n, _) = churn {
            self.next_other = self.next_other.max(n + 1);
        }
    }

    /// Neither exists yet.
    pub fn next_subject(&self) -> Subject {
        Subject {
            node: self.next_node,
            volume: (self.next_other..).find(|&n| is_shared(n) && allows_vm_snapshot(n)).unwrap(),
        }
    }

    pub fn members(&self, group: u8) -> BTreeSet<u8> {
        self.nodes.iter().filter(|(_, machine)| group == 1 || machine.is_tagged).map(|(&n, _)| n).collect()
    }

    /// Unless it `may_release`, no Service gives up its balancer.
    pub fn any_churn(&self, vendor: Vendor, may_release: bool, dice: &mut Dice) -> Churn {
        loop {
            let churn = match dice.roll(0..13) {
                0..4 => self.node_churn(dice),
                4 => self.group_churn(dice),
                10.. => self.volume_churn(dice),
                _ if vendor == Vendor::Proxmox => self.volume_churn(dice),
                _ => self.service_churn(dice),
            };
            match churn {
                Some(Churn::RemoveService(n) | Churn::SetService(n, Wish::ClusterIp))
                    if !may_release || n == SPOILT_SERVICE => {}
                Some(churn) => return churn,
                None => {}
            }
        }
    }

    fn node_churn(&self, dice: &mut Dice) -> Option<Churn> {
        let (&n, machine) = dice.pick(&self.nodes)?;
        // Node 0 stays well, as no Node is deleted without a witness.
        match dice.roll(0..10) {
            0..3 => (self.nodes.len() < MOST_NODES).then_some(Churn::Join(self.next_node)),
            3 => Some(Churn::Retag(n, !machine.is_tagged)),
            _ if n == 0 => None,
            4..7 => {
                let others = [Health::Ready, Health::NotReady, Health::Stopped].into_iter();
                Some(Churn::SetHealth(n, dice.pick(others.filter(|health| *health != machine.health))?))
            }
            _ if self.nodes.len() <= 3 => None,
            7..9 => Some(Churn::DestroyInstance(n)),
            _ => Some(Churn::RemoveNode(n)),
        }
    }

    fn group_churn(&self, dice: &mut Dice) -> Option<Churn> {
        let n = dice.pick([0, 1])?;
        Some(match self.groups.get(&n) {
            Some(_) if dice.roll(0..2) == 0 => Churn::RemoveGroup(n),
            value => Churn::SetGroup(n, value.map_or(0, |value| value + 1)),
        })
    }

    fn service_churn(&self, dice: &mut Dice) -> Option<Churn> {
        let balancer = Wish::Balancer(dice.pick(1..=3)?);
        let has_room = self.services.len() < MOST_SERVICES;
        match dice.roll(0..10) {
            0..3 => has_room.then_some(Churn::SetService(self.next_other, balancer)),
            3 => has_room.then_some(Churn::SetService(self.next_other, Wish::Theirs)),
            4..8 => {
                let (&n, _) = dice.pick(self.services.iter().filter(|(_, wish)| **wish != Wish::Theirs))?;
                let wish = dice.pick([balancer, balancer, Wish::ClusterIp])?;
                (self.services[&n] != wish).then_some(Churn::SetService(n, wish))
            }
            _ => dice.pick(self.services.keys().copied()).map(Churn::RemoveService),
        }
    }

    fn volume_churn(&self, dice: &mut Dice) -> Option<Churn> {
        let node = *dice.pick(self.nodes.keys())?;
        let kind = dice.roll(0..10);
        if kind < 3 {
            return (self.volumes.len() < MOST_VOLUMES)
                .then_some(Churn::SetVolume(self.next_other, Some(node)));
        }
        let (&n, &holder) = dice.pick(&self.volumes)?;
        match kind {
            3..6 => Some(Churn::SetVolume(n, Some(node).filter(|_| holder != Some(node)))),
            6..8 => holder.filter(|holder| *holder != node).map(|_| Churn::ContestVolume(n, node)),
            _ => Some(Churn::RemoveVolume(n)),
        }
    }
}
