//! Decides which per-VM reads are due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use kubemoor_core::Uuid;
use kubemoor_core::cloud::{Attention, Demand, Want};
use kubemoor_support::Cached;

use super::Vm;
use crate::api::Resource;

/// How many periods a config is kept while nothing suggests a change.
const SETTLED_PERIODS: u32 = 120;
/// For how many periods a config is kept if its Node needs attention. It is also the retry interval for a silent agent.
const TROUBLED_PERIODS: u32 = 4;

/// Whether the list suggests a restart or a new VM under the same ID. Only those change a UUID.
pub(super) fn may_be_another_machine(before: &Resource, now: &Resource) -> bool {
    let has_started = now.status == "running" && before.status != "running";
    let has_restarted =
        matches!((before.uptime, now.uptime), (Some(before), Some(now)) if 0 < now && now < before);
    let is_renamed = matches!((&before.name, &now.name), (Some(before), Some(now)) if before != now);
    has_started || has_restarted || is_renamed
}

/// Sorts the agents that have waited longest to the front, because one listing may not have time to ask them all.
pub(super) fn longest_unasked_first(due: &mut [(u32, String)], vms: &BTreeMap<u32, Vm>) {
    let age = |vmid| Some(vms.get(&vmid)?.agent.as_ref()?.age());
    due.sort_by_cached_key(|&(vmid, _)| Reverse(age(vmid).unwrap_or(Duration::MAX)));
}

/// A [`Demand`], indexed by what a VM can be recognised by.
pub(super) struct Interest<'a> {
    demand: &'a Demand,
    by_id: HashMap<u32, &'a Want>,
    by_uuid: HashMap<Uuid, &'a Want>,
    by_name: HashMap<String, &'a Want>,
    /// Some Node must be found by UUID. That needs the UUID of every VM, because two VMs may share one.
    is_searching: bool,
    /// Some uninitialised Node has a UUID that matches no VM read so far.
    is_unresolved: bool,
}

fn short_name(name: &str) -> String {
    name.split('.').next().unwrap_or_default().to_lowercase()
}

impl<'a> Interest<'a> {
    pub fn new(demand: &'a Demand, vms: &BTreeMap<u32, Vm>) -> Self {
        let searches = || demand.wants.iter().filter(|want| want.id.is_none());
        let known: HashSet<_> = vms.values().filter_map(|vm| vm.config.as_ref()?.value.uuid()).collect();
        let unresolved = || searches().filter(|want| want.uuid.is_none_or(|uuid| !known.contains(&uuid)));
        // A VM of the same name may have taken the place of one that is not listed.
        let is_unlisted = |want: &&Want| {
            want.id.as_ref().and_then(|id| id.parse().ok()).is_some_and(|vmid| !vms.contains_key(&vmid))
        };
        let by_name = unresolved().chain(demand.wants.iter().filter(is_unlisted));
        Self {
            demand,
            by_id: demand
                .wants
                .iter()
                .filter_map(|want| Some((want.id.as_ref()?.parse().ok()?, want)))
                .collect(),
            by_uuid: searches().filter_map(|want| Some((want.uuid?, want))).collect(),
            by_name: by_name.map(|want| (short_name(&want.name), want)).collect(),
            is_searching: searches().next().is_some(),
            is_unresolved: unresolved().any(|want| want.attention == Attention::Uninitialized),
        }
    }

    fn want(&self, vmid: u32, vm: &Vm) -> Option<&'a Want> {
        let by_uuid = || self.by_uuid.get(&vm.config.as_ref()?.value.uuid()?);
        let by_name = || self.by_name.get(&short_name(vm.listed.name.as_ref()?));
        self.by_id.get(&vmid).or_else(by_uuid).or_else(by_name).copied()
    }

    pub fn wants_config(&self, vmid: u32, vm: &Vm) -> bool {
        let want = self.want(vmid, vm);
        let Some(config) = &vm.config else {
            return want.is_some() || self.is_searching || self.demand.reads_marks;
        };
        // Vary the interval by VMID, so that configs that were read together do not all expire together.
        let settled = SETTLED_PERIODS + vmid % (SETTLED_PERIODS / 2);
        let periods = match want {
            Some(want) if self.demand.urgent && want.uuid.is_some() && want.uuid != config.value.uuid() => 0,
            Some(want) if want.attention > Attention::Settled => TROUBLED_PERIODS,
            Some(_) => settled,
            // A clone gets its mark when it ends, and a person may remove the mark of an orphan.
            None if self.demand.reads_marks
                && (config.value.lock.is_some() || config.value.mark.is_some()) =>
            {
                TROUBLED_PERIODS
            }
            None if self.is_unresolved => settled,
            None => return false,
        };
        config.age() >= self.demand.period * periods
    }

    pub fn wants_agent(&self, vmid: u32, vm: &Vm) -> bool {
        let (Some(want), Some(address_period)) = (self.want(vmid, vm), self.demand.address_period) else {
            return false;
        };
        let has_answered =
            vm.agent.as_ref().is_some_and(|agent| agent.value.as_ref().is_ok_and(|ips| !ips.is_empty()));
        let max_age = match want.attention {
            Attention::Uninitialized if !has_answered => Duration::ZERO,
            Attention::Settled if has_answered => address_period,
            _ => address_period.min(self.demand.period * TROUBLED_PERIODS),
        };
        vm.listed.status != "stopped" && Cached::is_due(vm.agent.as_ref(), max_age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn agents_take_turns_and_a_new_one_goes_first() {
        let mut vms = BTreeMap::from([(102, Vm::default())]);
        for vmid in [101, 100] {
            vms.insert(vmid, Vm { agent: Some(Cached::new(Ok(Vec::new()))), ..Vm::default() });
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        let mut due = [100, 101, 102].map(|vmid| (vmid, String::new()));
        longest_unasked_first(&mut due, &vms);
        assert_eq!(due.map(|(vmid, _)| vmid), [102, 101, 100]);
    }
}
