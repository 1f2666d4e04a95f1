//! A Node's addresses: the provider's list, narrowed by the kubelet's `--node-ip`.

use std::net::IpAddr;

use super::address_order;
use super::draft::Draft;
use super::matching::InstanceMatch;
use crate::cloud::Power;
use crate::cluster::Node;
use crate::finding::abridged;
use crate::{Address, AddressKind, Code, Finding, keys, push_unique};

/// The addresses that the Node should have. `None` if they cannot be determined, which a Finding then explains.
pub(super) fn wanted(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> Option<Vec<Address>> {
    let (node, conventions) = (draft.node, &found.account.profile.conventions);
    let provided = provided_ips(node).map_err(|finding| draft.report(finding)).ok()?;
    let offer = conventions.addresses(node, found.instance);
    draft.plan.findings.extend(offer.findings);

    let mut offered = offer.addresses;
    let is_partial = found.instance.addresses_unknown.is_some();
    if is_partial || !has_ip(&offered) {
        let mut kept = node.addresses.clone();
        let has_hostname = kept.iter().any(is_hostname);
        for new in offered.into_iter().filter(|new| !(has_hostname && is_hostname(new))) {
            push_unique(&mut kept, new);
        }
        offered = kept;
    } else if !offered.iter().any(is_hostname) {
        offered.extend(node.addresses.iter().find(|address| is_hostname(address)).cloned());
    }
    address_order::keep(draft, &mut offered, conventions.sort_order());

    let narrowed = narrow(&offered, &provided);
    if let Some(why) = &found.instance.addresses_unknown {
        let usable = narrowed.ok().filter(|addresses| has_ip(addresses));
        // A stopped machine is not expected to report addresses, so that needs no Finding if the Node has usable ones.
        if usable.is_none() || found.instance.power != Power::Stopped {
            let message = format!("the addresses of {found} cannot be told, so the Node loses none");
            draft.report(Finding::new(Code::AddressesUnknown, message, &why.fix).with("cause", &why.cause));
        }
        return usable;
    }
    let addresses = narrowed.map_err(|stray| draft.report(mismatch(found, stray, &offered))).ok()?;
    if !has_ip(&addresses) {
        let message = format!("nothing gives Node {} an IP address", node.name);
        let finding = Finding::new(Code::NoAddressSource, message, conventions.address_advice());
        let finding = finding.with("--node-ip", "not given");
        draft.report(finding.with(format!("known addresses of {found}"), abridged(&found.instance.ips)));
    }
    Some(addresses)
}

fn is_hostname(address: &Address) -> bool {
    address.kind == AddressKind::Hostname
}

fn has_ip(addresses: &[Address]) -> bool {
    addresses.iter().any(|address| address.ip().is_some())
}

/// One IP, or one of each family. A lone `0.0.0.0` or `::` only states a preferred family.
fn provided_ips(node: &Node) -> Result<Vec<IpAddr>, Finding> {
    let text = node.annotation(keys::PROVIDED_NODE_IP).unwrap_or_default().trim();
    let ips: Result<Vec<IpAddr>, _> = text.split(',').map(|entry| entry.trim().parse()).collect();
    match ips.as_deref() {
        _ if text.is_empty() => Ok(Vec::new()),
        Ok([ip]) if ip.is_unspecified() => Ok(Vec::new()),
        Ok(&[ip]) => Ok(vec![ip]),
        Ok(&[a, b]) if a.is_ipv4() != b.is_ipv4() && !a.is_unspecified() && !b.is_unspecified() => {
            Ok(vec![a, b])
        }
        _ => Err(Finding::new(
            Code::NodeIpInvalid,
            format!("the kubelet's --node-ip is {text:?}"),
            "give one IP address, or an IPv4 and an IPv6 address with a comma between them",
        )),
    }
}

/// Puts the `--node-ip` addresses first, and drops all others of their types. The error is a provided IP that the cloud
/// does not offer.
fn narrow(offered: &[Address], provided: &[IpAddr]) -> Result<Vec<Address>, IpAddr> {
    let mut chosen = Vec::new();
    for &ip in provided {
        let before = chosen.len();
        chosen.extend(offered.iter().filter(|address| address.ip() == Some(ip)).cloned());
        if chosen.len() == before {
            return Err(ip);
        }
    }
    let is_displaced = |address: &&Address| chosen.iter().any(|first: &Address| first.kind == address.kind);
    let others: Vec<_> = offered.iter().filter(|address| !is_displaced(address)).cloned().collect();
    Ok([chosen, others].concat())
}

fn mismatch(found: &InstanceMatch<'_>, stray: IpAddr, offered: &[Address]) -> Finding {
    let ips = &found.instance.ips;
    let fix = if ips.contains(&stray) {
        format!(
            "the instance has it, but the settings leave it out: {}",
            found.account.profile.conventions.address_advice()
        )
    } else {
        "give the kubelet one of the instance's addresses as --node-ip, or none".to_owned()
    };
    let usable: Vec<_> =
        offered.iter().filter(|address| address.ip().is_some_and(|ip| ips.contains(&ip))).collect();
    let left_out: Vec<_> =
        ips.iter().filter(|&&ip| usable.iter().all(|address| address.ip() != Some(ip))).collect();
    let message = format!("the kubelet's --node-ip {stray} is not among the addresses of {found}");
    let finding = Finding::new(Code::NodeIpMismatch, message, fix).with("its addresses", abridged(usable));
    if left_out.is_empty() { finding } else { finding.with("left out by the settings", abridged(left_out)) }
}
