//! Octavia's back end: it gives a balancer its port, and carries out accepted changes later.

use std::time::Instant;

use jiff::Timestamp;

use super::subnet::NoAddress;
use super::{LoadBalancer, LockTime, Meta, OctaviaSettings, Pool, Port, Region, Vip};

pub(super) const ACTIVE: &str = "ACTIVE";
pub(super) const ERROR: &str = "ERROR";
pub(super) const PENDING_CREATE: &str = "PENDING_CREATE";
pub(super) const PENDING_UPDATE: &str = "PENDING_UPDATE";
pub(super) const PENDING_DELETE: &str = "PENDING_DELETE";
pub(super) const ONLINE: &str = "ONLINE";
pub(super) const OFFLINE: &str = "OFFLINE";
pub(super) const NO_MONITOR: &str = "NO_MONITOR";

/// A change under way.
#[derive(Clone, Debug)]
pub(super) struct Change {
    began: Instant,
    times_seen: u32,
}

impl Meta {
    pub(super) fn is(&self, status: &str) -> bool {
        self.provisioning_status == status
    }

    pub(super) fn mark(&mut self, status: &str) {
        self.provisioning_status = status.into();
    }

    fn is_pending(&self) -> bool {
        self.provisioning_status.starts_with("PENDING_")
    }

    fn finish(&mut self, outcome: &str) {
        if self.is(PENDING_CREATE) && outcome == ACTIVE && self.operating_status == OFFLINE {
            self.operating_status = ONLINE.into();
        }
        if self.is_pending() {
            self.mark(outcome);
            self.updated = Some(Timestamp::now());
        }
    }
}

impl LoadBalancer {
    /// Puts it in a provisioning status, such as `PENDING_UPDATE` or `ERROR`, and abandons any change under
    /// way. [`Region::finish_changes`] ends a `PENDING_*` one.
    pub fn hold(&mut self, status: &str) {
        self.meta.mark(status);
        self.change = None;
    }

    pub(super) fn begin_change(&mut self, status: &str) {
        self.meta.mark(status);
        self.change = Some(Change { began: Instant::now(), times_seen: 0 });
    }

    /// Counts towards [`LockTime::Seen`].
    pub(super) fn note_seen(&mut self) {
        if let Some(change) = &mut self.change {
            change.times_seen = change.times_seen.saturating_add(1);
        }
    }

    fn is_due(&self, lock_time: LockTime) -> bool {
        self.change.as_ref().is_some_and(|change| match lock_time {
            LockTime::Seen(times) => change.times_seen >= times,
            LockTime::For(time) => change.began.elapsed() >= time,
            LockTime::Forever => false,
        })
    }

    fn finish(&mut self, outcome: &str, settings: &OctaviaSettings) {
        self.change = None;
        self.meta.finish(outcome);
        self.pools.retain(|pool| !pool.meta.is(PENDING_DELETE));
        self.listeners.retain(|listener| !listener.meta.is(PENDING_DELETE));
        for listener in &mut self.listeners {
            listener.meta.finish(outcome);
            listener.default_pool_id.take_if(|id| !self.pools.iter().any(|pool| pool.meta.id == *id));
        }
        for pool in &mut self.pools {
            pool.finish(outcome, settings);
        }
    }

    fn device_id(&self) -> String {
        format!("lb-{}", self.meta.id)
    }

    /// An empty port for its `n`th address. OVN has a port for each, and amphora one for all.
    fn new_port(&self, network_id: &str, n: usize) -> Port {
        let (prefix, owner) = match (self.is_ovn(), n) {
            (false, _) => ("octavia-lb".into(), "Octavia"),
            (true, 0) => ("ovn-lb-vip".into(), "ovn-lb:vip"),
            (true, n) => (format!("ovn-lb-vip-additional-{n}"), "ovn-lb:vip"),
        };
        Port {
            name: format!("{prefix}-{}", self.meta.id),
            device_id: self.device_id(),
            device_owner: owner.into(),
            status: "DOWN".into(),
            enabled: self.is_ovn(),
            ..Port::new(network_id, &self.project_id, &[])
        }
    }
}

impl Pool {
    fn finish(&mut self, outcome: &str, settings: &OctaviaSettings) {
        self.meta.finish(outcome);
        self.members.retain(|member| !member.meta.is(PENDING_DELETE));
        for member in &mut self.members {
            member.meta.finish(if settings.failing_addresses.contains(&member.address) {
                ERROR
            } else {
                outcome
            });
        }
        let had_monitor_change = self.monitor.as_ref().is_some_and(|monitor| monitor.meta.is_pending());
        self.monitor.take_if(|monitor| monitor.meta.is(PENDING_DELETE));
        if let Some(monitor) = &mut self.monitor {
            monitor.meta.finish(outcome);
        }
        if had_monitor_change {
            self.update_health();
        }
    }
}

impl Region {
    /// Adds a balancer as it is, with a port for its addresses, and returns its ID.
    ///
    /// # Panics
    ///
    /// If its subnet does not exist, or cannot give it its address.
    pub fn add_balancer(&mut self, mut balancer: LoadBalancer) -> String {
        if let Err(refusal) = self.plug_vips(&mut balancer) {
            panic!("cannot add the balancer {}: {}", balancer.meta.name, refusal.message);
        }
        let id = balancer.meta.id.clone();
        self.balancers.insert(id.clone(), balancer);
        id
    }

    /// Deletes a balancer and the ports that were made for it, which detaches their floating IPs.
    pub fn remove_balancer(&mut self, id: &str) -> Option<LoadBalancer> {
        let balancer = self.balancers.remove(id)?;
        for port_id in self.ports.of_device(&balancer.device_id()) {
            self.remove_port(&port_id);
        }
        Some(balancer)
    }

    /// Ends every `PENDING_*` status now, held ones included.
    pub fn finish_changes(&mut self) {
        self.finish_where(|balancer| balancer.meta.is_pending());
    }

    /// Ends the changes whose time is up, as the next call would.
    pub fn finish_due_changes(&mut self) {
        let lock_time = self.octavia.lock_time;
        self.finish_where(|balancer| balancer.is_due(lock_time));
    }

    fn finish_where(&mut self, is_chosen: impl Fn(&LoadBalancer) -> bool) {
        let mut deleted = Vec::new();
        for (id, balancer) in self.balancers.iter_mut().filter(|(_, balancer)| is_chosen(balancer)) {
            let fails = match balancer.meta.provisioning_status.as_str() {
                PENDING_CREATE => take_one(&mut self.octavia.failing_creations),
                PENDING_DELETE => take_one(&mut self.octavia.failing_deletions),
                _ => false,
            };
            if balancer.meta.is(PENDING_DELETE) && !fails {
                deleted.push(id.clone());
            } else {
                balancer.finish(if fails { ERROR } else { ACTIVE }, &self.octavia);
            }
        }
        for id in deleted {
            self.remove_balancer(&id);
        }
    }

    /// Allocates the addresses that have no port yet, and makes their ports. A failure makes none.
    pub(super) fn plug_vips(&mut self, balancer: &mut LoadBalancer) -> Result<(), NoAddress> {
        let mut vips: Vec<Vip> = balancer.vips().cloned().collect();
        let mut network_id = String::new();
        for vip in vips.iter_mut().filter(|vip| vip.port_id.is_empty()) {
            let subnet = self.subnets.get(&vip.subnet_id).ok_or_else(|| NoAddress {
                status: 400,
                kind: "SubnetNotFound",
                message: format!("Subnet {} not found.", vip.subnet_id),
            })?;
            vip.address =
                self.free_address(subnet, Some(vip.address.as_str()).filter(|ip| !ip.is_empty()))?;
            network_id.clone_from(&subnet.network_id);
        }
        self.ensure_default_group(&balancer.project_id);
        let mut shared_port = None;
        for (n, vip) in vips.iter_mut().enumerate() {
            if vip.port_id.is_empty() {
                vip.port_id =
                    shared_port.unwrap_or_else(|| self.ports.add(balancer.new_port(&network_id, n)));
                self.ports.edit(&vip.port_id, |port| port.fixed_ips.push(vip.address.clone()));
            }
            shared_port = (!balancer.is_ovn()).then(|| vip.port_id.clone());
        }
        balancer.vip = vips.remove(0);
        balancer.additional_vips = vips;
        Ok(())
    }
}

fn take_one(count: &mut u32) -> bool {
    let had_one = *count > 0;
    *count = count.saturating_sub(1);
    had_one
}
