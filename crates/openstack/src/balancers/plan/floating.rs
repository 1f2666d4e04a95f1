//! The floating IP on a balancer's IPv4 address.

use std::net::IpAddr;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Family, Ingress};
use kubemoor_core::services::ClusterMark;
use kubemoor_core::{Code, Finding, Severity, abridged};

use super::takeover::Kept;
use super::{OctaviaContext, OctaviaPlan};
use crate::api::ResourceKind;
use crate::api::fields::FloatingIpFields;
use crate::api::networking::{ExternalNetwork, FloatingIp, NeutronSubnet};
use crate::api::octavia::{Balancer, Vip};
use crate::balancers::marks;
use crate::balancers::operation::OctaviaOperation;
use crate::config::AddressPlacement;

/// The settings that say which floating IP to allocate.
const SOURCE: &[&str] = &[
    "class",
    "floating-network-id",
    "floating-subnet-id",
    "floating-subnet",
    "floating-subnet-tags",
    "loadBalancerIP",
];

type FloatingIpChange = (CloudChange, OctaviaOperation);

#[derive(Default)]
pub(super) struct Floating {
    /// The IPv4 address to publish, if there is one yet.
    pub address: Option<IpAddr>,
    /// The changes that take a floating IP away, to make the balancer internal.
    pub withdrawals: Vec<FloatingIpChange>,
    /// The changes that give the balancer a floating IP, or replace the one that it has.
    pub grants: Vec<FloatingIpChange>,
}

fn unavailable(message: impl AsRef<str>, fix: &str) -> Finding {
    Finding::new(Code::FloatingIpUnavailable, message, fix)
}

impl<'a> OctaviaContext<'a, '_> {
    pub fn floating_ips_on(&self, balancer: &Balancer) -> Vec<&'a FloatingIp> {
        let is_on_it = |floating: &&FloatingIp| {
            balancer.vips().any(|vip| floating.port_id.as_deref() == Some(vip.port_id))
        };
        self.neutron.floating_ips().filter(is_on_it).collect()
    }

    pub fn has_floating_ip(&self, balancer: &Balancer) -> bool {
        !self.floating_ips_on(balancer).is_empty()
    }

    pub fn was_published(&self, address: IpAddr) -> bool {
        let is_it = |entry: &Ingress| matches!(entry, Ingress::Ip { ip, .. } if *ip == address);
        self.options.address == Some(address) || self.service.ingress.iter().any(is_it)
    }

    /// Whether a floating IP was allocated for this Service, or for a former one that it shared a balancer
    /// with. `on` is the balancer that it is attached to; without one, it must be detached.
    pub fn is_ours(&self, floating: &FloatingIp, on: Option<&Balancer>) -> bool {
        if on.is_none() && floating.port_id.is_some() {
            return false;
        }
        let Some((key, mark)) = self.marks.floating_origin(&floating.description) else { return false };
        let is_known = on.is_some() || self.was_published(floating.address);
        let is_inherited = !self.is_live(key) && self.requested_address() != Some(floating.address);
        let is_founders =
            || on.and_then(|balancer| marks::service_in(&balancer.name)).as_deref() == Some(key);
        match mark {
            ClusterMark::Foreign(_) => false,
            ClusterMark::Ours => key == self.service.key() || (is_known && is_inherited),
            // The Go controller of another cluster writes the same description, so it alone proves nothing.
            ClusterMark::Unmarked => {
                is_known && (key == self.service.key() || (is_inherited && is_founders()))
            }
        }
    }

    /// Whether one of our floating IPs must outlive this Service. The Go controller does not record that it kept an
    /// address, so one of its addresses that `loadBalancerIP` names may have been kept from an earlier Service.
    pub fn keeps(&self, floating: &FloatingIp) -> bool {
        let is_from_go =
            matches!(self.marks.floating_origin(&floating.description), Some((_, ClusterMark::Unmarked)));
        self.options.keeps_floating_ip || (is_from_go && self.requested_address() == Some(floating.address))
    }

    /// This Service's floating IPs that are attached to nothing, after a change of address or the loss of the
    /// balancer.
    pub fn spare_floating_ips(&self) -> Vec<&'a FloatingIp> {
        self.neutron.floating_ips().filter(|floating| self.is_ours(floating, None)).collect()
    }
}

/// The VIP that a floating IP leads to. There is none for a Service that is served over IPv6 alone.
fn ipv4_vip<'b>(cx: &OctaviaContext<'_, '_>, balancer: &'b Balancer) -> Option<Vip<'b>> {
    let is_ipv6_only = cx.families() == [Family::V6] && balancer.vips().any(|vip| vip.address.is_ipv6());
    balancer.vips().find(|vip| vip.address.is_ipv4()).filter(|_| !is_ipv6_only)
}

/// Reports a shared balancer with no floating IP. A guest (a Service on a balancer that it does not own) only uses
/// the floating IP that is there, and never adds one.
pub(super) fn lack_for_guest(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Option<Finding> {
    ipv4_vip(cx, balancer).filter(|_| !cx.has_floating_ip(balancer))?;
    let message = format!("{} has no floating IP, and is not this Service's to expose", balancer.title());
    Some(unavailable(message, "attach one to its VIP port, or remove the annotation load-balancer-id"))
}

/// The address that the balancer has, with no change to it.
pub(super) fn as_it_is(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Floating {
    let attached = cx.floating_ips_on(balancer).into_iter().map(|floating| floating.address);
    let vip = ipv4_vip(cx, balancer).map(|vip| vip.address).filter(|&vip| cx.was_published(vip));
    Floating {
        address: attached.min_by_key(|&address| !cx.was_published(address)).or(vip),
        ..Floating::default()
    }
}

/// Whether the balancer has a floating IP, or the Service published one that has since been detached.
pub(super) fn has_been_public(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> bool {
    cx.has_floating_ip(balancer)
        || cx.neutron.floating_ips().any(|floating| cx.was_published(floating.address))
}

/// Brings the descriptions that Kubemoor wrote up to date, after a new `--cluster-name` or an earlier release.
pub(super) fn redescribe(cx: &OctaviaContext<'_, '_>, balancer: &Balancer, plan: &mut OctaviaPlan<'_>) {
    for floating in cx.floating_ips_on(balancer).into_iter().filter(|one| cx.is_ours(one, Some(balancer))) {
        if let Some(description) = cx.marks.redescribed(&floating.description) {
            let change = CloudChange::update(
                format!("floating-ip/{}/description", floating.id),
                format!("rewrite the description of floating IP {}", floating.address),
            );
            plan.push(change.marking(), update(floating, described(description)));
        }
    }
}

pub(super) fn plan(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    kept: Kept,
    plan: &mut OctaviaPlan<'_>,
) -> Floating {
    let Some(vip) = ipv4_vip(cx, balancer) else { return Floating::default() };
    let (attached, spare) = (cx.floating_ips_on(balancer), cx.spare_floating_ips());
    let requested = cx.requested_address().filter(|ip| ip.is_ipv4() && !kept.address);
    let rank =
        |floating: &&FloatingIp| (requested != Some(floating.address), !cx.was_published(floating.address));
    let current = attached.iter().copied().min_by_key(rank);
    let mut floating = Floating { address: current.map(|floating| floating.address), ..Floating::default() };

    if !cx.owns(balancer) {
        plan.assessment.findings.extend(lack_for_guest(cx, balancer));
        if let Some(address) = requested.filter(|address| current.is_some_and(|own| own.address != *address))
        {
            let message =
                format!("spec.loadBalancerIP is {address}, but a guest has the address of the load balancer");
            plan.note(Finding::new(Code::SettingUnsupported, message, "remove it"));
        }
        return floating;
    }
    if cx.options.is_internal {
        let of_balancer = attached.iter().map(|floating| give_up(cx, floating, Some(balancer)));
        floating.withdrawals =
            of_balancer.chain(spare.iter().map(|floating| give_up(cx, floating, None))).collect();
        return Floating { address: Some(vip.address), ..floating };
    }

    let is_loose =
        |floating: &&FloatingIp| cx.was_published(floating.address) && holder(cx, floating).is_none();
    let former = cx.neutron.floating_ips().find(is_loose).or_else(|| spare.iter().copied().min_by_key(rank));
    let outcome = match (requested, current) {
        (Some(address), _) if floating.address != requested => switch(cx, balancer, vip, address, current),
        (_, Some(current)) => {
            note_other_network(cx, current, requested.is_some(), plan);
            let replaced = attached.iter().filter(|other| requested.is_some() && other.id != current.id);
            let all = replaced.map(|old| (old, Some(balancer))).chain(spare.iter().map(|old| (old, None)));
            Ok(all.map(|(old, on)| retire(cx, old, on)).collect())
        }
        _ => former
            .map_or_else(|| allocate(cx, Some(vip), None), |former| Ok(attach(former, vip)))
            .map(|change| vec![change]),
    };
    match outcome {
        Ok(mut changes) => {
            // If one of these settings is invalid, its default could allocate an address from the wrong network.
            changes.retain(|(_, operation)| {
                !(matches!(operation, OctaviaOperation::Create(..)) && cx.faults.holds(SOURCE))
            });
            floating.grants = changes;
        }
        Err(finding) => {
            // If the cloud has no external network at all, publish the VIP instead.
            floating.address =
                floating.address.or((finding.severity < Severity::Error).then_some(vip.address));
            floating.grants.extend(former.filter(|_| current.is_none()).map(|former| attach(former, vip)));
            plan.note(finding);
        }
    }
    floating
}

/// Moves to the address in `spec.loadBalancerIP`. The old one is only detached until the new one works.
fn switch(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    vip: Vip<'_>,
    address: IpAddr,
    current: Option<&FloatingIp>,
) -> Result<Vec<FloatingIpChange>, Finding> {
    let Some(wanted) = cx.neutron.floating_ips().find(|floating| floating.address == address) else {
        let change = allocate(cx, current.is_none().then_some(vip), Some(address));
        return change.map(|change| vec![change]).map_err(|finding| finding.at(Severity::Error));
    };
    if let Some(holder) = holder(cx, wanted) {
        return Err(unavailable(
            format!("floating IP {address} {holder}"),
            "free it, or change spec.loadBalancerIP",
        ));
    }
    // A port takes one floating IP from each network. A new one from another network may prove unreachable, so in
    // that case the old one stays attached until the new one is known to work.
    let in_the_way =
        cx.floating_ips_on(balancer).into_iter().filter(|old| old.network_id == wanted.network_id);
    let detach = |old: &FloatingIp| {
        let change = CloudChange::remove(
            format!("floating-ip/{}/port", old.id),
            format!("detach floating IP {}", old.address),
        )
        .destructive()
        .gating();
        (change, update(old, detached()))
    };
    Ok(in_the_way.map(detach).chain([attach(wanted, vip)]).collect())
}

/// Why a floating IP is not free for this Service.
fn holder(cx: &OctaviaContext<'_, '_>, floating: &FloatingIp) -> Option<String> {
    let is_requested = cx.requested_address() == Some(floating.address);
    match (&floating.port_id, cx.marks.floating_origin(&floating.description)) {
        (Some(port), _) => Some(format!("is in use on port {port}")),
        (_, Some((key, ClusterMark::Foreign(id)))) => {
            Some(format!("is described as that of Service {key} in cluster {id}"))
        }
        // The Go controller leaves its description on an address that is kept and used again.
        (_, Some((_, ClusterMark::Unmarked))) if is_requested => None,
        (_, Some((key, _))) if key != cx.service.key() && cx.is_live(key) => {
            Some(format!("is described as that of Service {key}"))
        }
        _ => None,
    }
}

/// Releases a floating IP that has been replaced. One that the Go controller allocated is kept: that controller
/// ignored `spec.loadBalancerIP`, so the user may not have intended the move.
fn retire(cx: &OctaviaContext<'_, '_>, floating: &FloatingIp, on: Option<&Balancer>) -> FloatingIpChange {
    let is_unmarked =
        matches!(cx.marks.floating_origin(&floating.description), Some((_, ClusterMark::Unmarked)));
    if is_unmarked && cx.is_ours(floating, on) { keep(cx, floating) } else { give_up(cx, floating, on) }
}

fn keep(cx: &OctaviaContext<'_, '_>, floating: &FloatingIp) -> FloatingIpChange {
    let change = CloudChange::remove(
        format!("floating-ip/{}/port", floating.id),
        format!("detach floating IP {} and keep it", floating.address),
    );
    let fields = FloatingIpFields { port_id: Some(None), ..described(cx.marks.kept_description()) };
    (change.destructive(), update(floating, fields))
}

/// Updates a floating IP only at the revision that was read. Otherwise Neutron would silently take the address from
/// whoever has attached it since.
fn update(floating: &FloatingIp, fields: FloatingIpFields) -> OctaviaOperation {
    OctaviaOperation::Update {
        id: floating.id.clone(),
        fields: fields.into(),
        revision: floating.revision_number,
    }
}

fn described(description: String) -> FloatingIpFields {
    FloatingIpFields { description: Some(description), ..FloatingIpFields::default() }
}

fn detached() -> FloatingIpFields {
    FloatingIpFields { port_id: Some(None), ..FloatingIpFields::default() }
}

fn attached_to(vip: Vip<'_>) -> FloatingIpFields {
    FloatingIpFields {
        port_id: Some(Some(vip.port_id.to_owned())),
        fixed_ip_address: Some(vip.address),
        ..FloatingIpFields::default()
    }
}

fn attach(floating: &FloatingIp, vip: Vip<'_>) -> FloatingIpChange {
    let fields = attached_to(vip);
    (
        CloudChange::add(
            format!("floating-ip/{}/port", floating.id),
            format!("attach floating IP {}", floating.address),
        ),
        update(floating, fields),
    )
}

/// Deletes a floating IP if it is ours and not to be kept, and else detaches it.
pub(super) fn give_up(
    cx: &OctaviaContext<'_, '_>,
    floating: &FloatingIp,
    on: Option<&Balancer>,
) -> FloatingIpChange {
    let address = floating.address;
    let (summary, operation) = match (cx.is_ours(floating, on), cx.keeps(floating)) {
        (true, false) => {
            let (id, revision) = (floating.id.clone(), floating.revision_number);
            (
                format!("delete floating IP {address}"),
                OctaviaOperation::Delete { kind: ResourceKind::FloatingIp, id, revision },
            )
        }
        (true, true) => return keep(cx, floating),
        (false, _) => (format!("detach floating IP {address}"), update(floating, detached())),
    };
    (CloudChange::remove(format!("floating-ip/{}", floating.id), summary).destructive(), operation)
}

/// Describes an attached floating IP as kept, so that it is not deleted with the balancer's last Service.
pub(super) fn keep_in_place(cx: &OctaviaContext<'_, '_>, floating: &FloatingIp) -> FloatingIpChange {
    let change = CloudChange::update(
        format!("floating-ip/{}/kept", floating.id),
        format!("describe floating IP {} as kept", floating.address),
    );
    (change, update(floating, described(cx.marks.kept_description())))
}

fn note_other_network(
    cx: &OctaviaContext<'_, '_>,
    current: &FloatingIp,
    is_requested: bool,
    plan: &mut OctaviaPlan<'_>,
) {
    let network = cx.own_placements(true).find_map(|placement| placement.floating_network_id.as_ref());
    let subnet = cx.own_placements(true).find_map(|placement| placement.floating_subnet_id.as_ref());
    let subnet = subnet.and_then(|id| cx.neutron.layout.subnet(id));
    let is_elsewhere = network.is_some_and(|id| *id != current.network_id)
        || subnet.is_some_and(|subnet| !subnet.cidr.contains(&current.address));
    if is_elsewhere && !is_requested {
        let message = format!(
            "floating IP {} is not from the network or subnet that the Service names",
            current.address
        );
        let fix = "put the setting back; or delete the floating IP, and a new one is allocated";
        plan.note(Finding::new(Code::SettingImmutable, message, fix));
    }
}

fn allocate(
    cx: &OctaviaContext<'_, '_>,
    vip: Option<Vip<'_>>,
    address: Option<IpAddr>,
) -> Result<FloatingIpChange, Finding> {
    let fields = |(network_id, subnet_id): (&str, Option<&str>)| FloatingIpFields {
        floating_network_id: Some(network_id.to_owned()),
        subnet_id: subnet_id.map(str::to_owned),
        floating_ip_address: address,
        description: Some(cx.marks.floating_description()),
        ..vip.map(attached_to).unwrap_or_default()
    };
    let choices = sources(cx, address)?.into_iter().map(|source| fields(source).into()).collect();
    let summary = address
        .map_or("allocate a floating IP".to_owned(), |address| format!("allocate floating IP {address}"));
    Ok((CloudChange::add("floating-ip", summary), OctaviaOperation::Create(choices)))
}

/// The network to ask for a floating IP, with each subnet of it that is to be tried in turn.
fn sources<'a>(
    cx: &'a OctaviaContext<'_, '_>,
    address: Option<IpAddr>,
) -> Result<Vec<(&'a str, Option<&'a str>)>, Finding> {
    let layout = &cx.neutron.layout;
    let may_have_ipv4 = |network: &&ExternalNetwork| {
        network.subnets.iter().any(|id| layout.subnet(id).is_none_or(|subnet| subnet.cidr.addr().is_ipv4()))
    };
    let networks: Vec<&str> = match cx
        .placements(true)
        .find_map(|placement| placement.floating_network_id.as_ref())
    {
        Some(id) => vec![id],
        None => layout.external_networks.iter().filter(may_have_ipv4).map(|network| &*network.id).collect(),
    };
    if networks.is_empty() {
        let finding = unavailable(
            "the cloud shows no external network, so the VIP is published",
            "set floating-network-id, or make the Service internal",
        );
        return Err(finding.at(Severity::Warning));
    }
    let subnets = |fits: &dyn Fn(&NeutronSubnet) -> bool| -> Vec<_> {
        let all = networks.iter().flat_map(|network| layout.subnets_of(network, Family::V4));
        all.filter(|subnet| fits(subnet)).map(|subnet| (&*subnet.network_id, Some(&*subnet.id))).collect()
    };
    let holding = subnets(&|subnet| address.is_some_and(|address| subnet.cidr.contains(&address)));
    if !holding.is_empty() {
        return Ok(holding);
    }
    let names_subnet = |placement: &&AddressPlacement| {
        placement.floating_subnet_id.is_some()
            || placement.floating_subnet_name.is_some()
            || placement.floating_subnet_tags.is_some()
    };
    let chosen: Vec<_> = match cx.placements(true).find(names_subnet).filter(|_| address.is_none()) {
        None => networks.iter().map(|network| (*network, None)).collect(),
        // The project may be allowed to use a subnet that it cannot see.
        Some(AddressPlacement { floating_subnet_id: Some(id), .. }) => {
            let listed = |network: &&str| {
                layout
                    .external_networks
                    .iter()
                    .any(|known| known.id == *network && known.subnets.contains(id))
            };
            networks.iter().copied().filter(listed).map(|network| (network, Some(&**id))).collect()
        }
        Some(AddressPlacement { floating_subnet_name: name, floating_subnet_tags: tags, .. }) => {
            subnets(&|subnet| {
                name.iter().all(|name| name.matches(&subnet.name))
                    && tags.iter().all(|tags| tags.matches(&subnet.tags))
            })
        }
    };
    let fix = "correct floating-subnet-id, floating-subnet or floating-subnet-tags";
    let Some(&(network, _)) = chosen.first() else {
        return Err(
            unavailable("no subnet of the floating network fits", fix).with("networks", abridged(networks))
        );
    };
    // Do not guess between external networks: one may lead to the internet and another to an office.
    if chosen.iter().any(|(other, _)| *other != network) {
        let fix = "set floating-network-id in cloud.conf or on the Service, or make the Service internal";
        return Err(
            unavailable("the cloud has several external networks", fix).with("networks", abridged(networks))
        );
    }
    Ok(chosen)
}
