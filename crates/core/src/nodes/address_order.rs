//! The order of a Node's addresses. The first of each type is the one that the API server, the CNI and the
//! load balancers use, so a Node in service keeps it, whatever order its cloud lists them in.

use ipnet::IpNet;

use super::draft::Draft;
use crate::{Address, AddressKind};

const IP_KINDS: [AddressKind; 2] = [AddressKind::InternalIp, AddressKind::ExternalIp];
/// A first address that has disappeared gets its place back if it returns within this many address periods.
const READINGS_TO_RETURN: u32 = 3;
/// The most lost addresses to record, so that the annotation stays small if a guest's addresses keep changing.
const MOST_LOST: usize = 8;

/// Within each type, puts the addresses that the Node already has before new ones, and keeps their order. Only the
/// networks in `sort_order`, and a lost first address that has returned, take precedence.
pub(super) fn keep(draft: &mut Draft<'_>, offered: &mut [Address], sort_order: &[IpNet]) {
    let (node, now, patience) = (draft.node, draft.now, draft.settings.address_period * READINGS_TO_RETURN);
    let lost = &mut draft.marks.lost_addresses;
    lost.retain(|_, since| now.duration_since(*since).unsigned_abs() < patience);
    if node.is_uninitialized() {
        return;
    }
    for kind in IP_KINDS {
        let mut sorted: Vec<_> = offered.iter().filter(|address| address.kind == kind).cloned().collect();
        sorted.sort_by_cached_key(|address| {
            let ip = address.ip();
            let rank = sort_order.iter().position(|network| ip.is_some_and(|ip| network.contains(&ip)));
            let lost_at = lost.get(&address.to_string()).copied();
            let place = node.addresses.iter().position(|own| own.kind == kind && own.ip() == ip);
            (rank.unwrap_or(usize::MAX), lost_at.is_none(), lost_at, place.unwrap_or(usize::MAX))
        });
        let slots = offered.iter_mut().filter(|address| address.kind == kind);
        for (slot, address) in slots.zip(sorted) {
            *slot = address;
        }
    }
}

/// Records a first address that this plan removes, and forgets one that is first again. A booting guest may report its
/// container bridge before its real network, and the bridge must not stay first because of that.
pub(super) fn record_lost(draft: &mut Draft<'_>) {
    let (node, lost) = (draft.node, &mut draft.marks.lost_addresses);
    let Some(planned) = draft.plan.status.addresses.as_ref().filter(|_| !node.is_uninitialized()) else {
        return;
    };
    for kind in IP_KINDS {
        let is_of_kind = |address: &&Address| address.kind == kind;
        if let Some(first) = node.addresses.iter().find(is_of_kind).filter(|first| !planned.contains(first))
            && lost.len() < MOST_LOST
        {
            lost.entry(first.to_string()).or_insert(draft.now);
        }
        // Forget the addresses that were lost later too. They were only first while this one was missing.
        if let Some(&since) = planned.iter().find(is_of_kind).and_then(|first| lost.get(&first.to_string())) {
            lost.retain(|address, at| *at < since || !address.starts_with(kind.as_str()));
        }
    }
}
