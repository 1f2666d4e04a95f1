//! The subnets of a balancer's addresses and of its members.

use std::net::IpAddr;

use kubemoor_core::cluster::Family;
use kubemoor_core::services::Admission;
use kubemoor_core::{Code, Finding, abridged};
use kubemoor_support::annotations::invalid;

use super::shape::{too_old, unsupported};
use super::targets::address_of;
use super::{OctaviaContext, OctaviaPlan, misconfigured};
use crate::api::fields::{BalancerFields, VipFields};
use crate::api::networking::NeutronSubnet;
use crate::api::octavia::{Balancer, Version};
use crate::balancers::snapshot::PoolTree;
use crate::config::AddressPlacement;

/// The addresses of a new balancer.
pub(super) struct NewVips {
    pub fields: BalancerFields,
    pub families: Vec<Family>,
}

impl OctaviaContext<'_, '_> {
    pub fn class(&self) -> Option<&AddressPlacement> {
        self.config.classes.get(self.options.class.as_ref()?)
    }

    /// The placements from the Service's class and annotations, in order of precedence.
    pub fn own_placements(&self, class_wins: bool) -> impl Iterator<Item = &AddressPlacement> {
        let (class, annotated) = (self.class(), Some(&self.options.placement));
        if class_wins { [class, annotated] } else { [annotated, class] }.into_iter().flatten()
    }

    pub fn placements(&self, class_wins: bool) -> impl Iterator<Item = &AddressPlacement> {
        self.own_placements(class_wins).chain([&self.config.placement])
    }

    pub fn requested_address(&self) -> Option<IpAddr> {
        self.service.spec.load_balancer_ip.as_ref()?.trim().parse().ok()
    }

    /// `spec.loadBalancerIP`, where it does not name a floating IP.
    fn requested_vip(&self) -> Option<IpAddr> {
        self.requested_address().filter(|ip| ip.is_ipv6() || self.options.is_internal)
    }

    fn configured_member_subnet(&self) -> Option<&String> {
        self.placements(false).find_map(|placement| placement.member_subnet_id.as_ref())
    }

    fn node_addresses(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        self.request.nodes.candidates().iter().filter_map(move |candidate| address_of(candidate.node, family))
    }
}

fn names_vip(placement: &&AddressPlacement) -> bool {
    placement.subnet_id.is_some() || placement.network_id.is_some()
}

fn no_such_subnet(key: &str, id: &str) -> Finding {
    misconfigured(
        format!("{key} is {id}, and the project sees no such subnet"),
        "correct it in the annotation, the class or cloud.conf",
    )
}

/// Records the placement faults that apply whether or not the balancer exists.
pub(super) fn check(cx: &mut OctaviaContext<'_, '_>) {
    if let Some(name) = cx.options.class.as_ref().filter(|_| cx.class().is_none()) {
        let finding = misconfigured(
            format!("cloud.conf has no [LoadBalancerClass {name:?}]"),
            "add it, or correct the annotation class",
        );
        cx.faults.hold(&["class"], finding.with("classes", abridged(cx.config.classes.keys())));
    }
    if let Some(text) = cx.service.spec.load_balancer_ip.as_ref().filter(|_| cx.requested_address().is_none())
    {
        let message = format!("spec.loadBalancerIP {text:?} is not an IP address");
        cx.faults.hold(&["loadBalancerIP"], invalid(message, "correct or remove it"));
    }
    if let Some(id) = cx.configured_member_subnet().filter(|id| cx.neutron.layout.subnet(id).is_none()) {
        let finding = no_such_subnet("member-subnet-id", id);
        cx.faults.hold(&["member-subnet-id"], finding);
    }
}

/// The subnet for a new member with this address.
pub(super) fn member_subnet<'a>(
    cx: &'a OctaviaContext<'_, '_>,
    balancer: &'a Balancer,
    address: IpAddr,
) -> Option<&'a str> {
    let (layout, family) = (&cx.neutron.layout, Family::of(address));
    // If the class is missing from the config, the existing members show which subnet it named.
    let tree = cx.tree(balancer).ok().filter(|_| cx.faults.holds(&["class"]));
    let members = tree.into_iter().flat_map(|tree| &tree.pools).flat_map(PoolTree::members);
    let of_members =
        members.filter(|one| Family::of(one.address) == family).find_map(|one| one.subnet_id.as_ref());
    let configured = of_members.or(cx.configured_member_subnet()).or(cx.config.placement.subnet_id.as_ref());
    let vip = balancer.vips().find(|vip| Family::of(vip.address) == family);
    // A VIP port that the user supplied may be on another subnet than the Nodes, so use the Node's subnet.
    let of_node = cx.options.port_id.as_ref().and_then(|_| {
        let holding: Vec<_> = layout.subnets.iter().filter(|subnet| subnet.cidr.contains(&address)).collect();
        if let [only] = holding[..] { Some(&only.id) } else { None }
    });
    let id = configured
        .or(of_node)
        .map(String::as_str)
        .or(vip.map(|vip| vip.subnet_id))
        .unwrap_or(&balancer.vip_subnet_id);
    match layout.subnet(id) {
        // A setting names only one subnet, so on a dual-stack network look for the other family's.
        Some(other) if Family::of(other.cidr.addr()) != family => {
            let sibling =
                layout.subnets_of(&other.network_id, family).find(|subnet| subnet.cidr.contains(&address));
            sibling.map(|subnet| subnet.id.as_str()).or(vip.map(|vip| vip.subnet_id))
        }
        _ => Some(id),
    }
}

pub(super) fn place(cx: &OctaviaContext<'_, '_>, plan: &mut OctaviaPlan<'_>) -> Result<NewVips, Finding> {
    let primary = cx.primary_family();
    let requested = |family| cx.requested_vip().filter(|ip| Family::of(*ip) == family);
    let fields = BalancerFields { vip_address: requested(primary), ..BalancerFields::default() };
    let mut vips = NewVips { fields, families: vec![primary] };
    let secondary = cx.families().get(1).copied();
    if let Some(port_id) = &cx.options.port_id {
        vips.fields.vip_port_id = Some(port_id.clone());
        // Octavia does not choose among a port's addresses.
        let on_port = cx.neutron.ports.all().filter(|port| port.id == *port_id);
        let mut fixed = on_port.flat_map(|port| &port.fixed_ips).filter(|_| requested(primary).is_none());
        if let Some(fixed) = fixed.find(|fixed| Family::of(fixed.ip_address) == primary) {
            vips.fields.vip_subnet_id = Some(fixed.subnet_id.clone());
        }
        return Ok(vips);
    }

    let (network_id, named) = vip_network(cx)?;
    // Prefer the subnet that holds the requested address, then the configured one, then the Nodes'.
    let choose = |family| {
        let on_network = || cx.neutron.layout.subnets_of(network_id, family);
        let holding = |ip: IpAddr| on_network().find(|subnet| subnet.cidr.contains(&ip));
        let named = named.filter(|subnet| Family::of(subnet.cidr.addr()) == family);
        let of_nodes = || cx.node_addresses(family).find_map(holding);
        requested(family).and_then(holding).or(named).or_else(of_nodes).or_else(|| on_network().next())
    };
    match choose(primary) {
        Some(subnet) => vips.fields.vip_subnet_id = Some(subnet.id.clone()),
        // Octavia may see subnets that the project does not.
        None if named.is_none() && primary == Family::V4 => {
            vips.fields.vip_network_id = Some(network_id.to_owned())
        }
        None => {
            let message = format!("network {network_id} has no {primary} subnet for the load balancer");
            return Err(misconfigured(
                message,
                "name another with subnet-id, or change the Service's ipFamilies",
            ));
        }
    }
    match secondary.map(|family| (family, choose(family))) {
        None => {}
        Some(_) if !cx.has(Version::ADDITIONAL_VIPS) => {
            plan.note(too_old("a second IP family", Version::ADDITIONAL_VIPS))
        }
        Some((family, None)) => {
            plan.note(unsupported(
                format!("network {network_id} has no {family} subnet"),
                "add one, or make the Service single-stack",
            ));
        }
        Some((family, Some(subnet))) => {
            let vip = VipFields { subnet_id: Some(subnet.id.clone()), ip_address: requested(family) };
            vips.fields.additional_vips = Some(vec![vip]);
            vips.families.push(family);
        }
    }
    Ok(vips)
}

/// The network for a new balancer, and the subnet of it that a setting or a Node points to.
fn vip_network<'a>(cx: &'a OctaviaContext<'_, '_>) -> Result<(&'a str, Option<&'a NeutronSubnet>), Finding> {
    let layout = &cx.neutron.layout;
    let subnet = match cx.placements(!cx.options.is_internal).find(names_vip) {
        Some(AddressPlacement { subnet_id: Some(id), .. }) => {
            layout.subnet(id).ok_or_else(|| no_such_subnet("subnet-id", id))?
        }
        Some(AddressPlacement { network_id: Some(id), .. }) => return Ok((id, None)),
        _ => {
            let (nodes, selector) = (cx.request.nodes, &cx.options.node_selector);
            let shortlist = nodes.shortlist(selector);
            let eligible =
                shortlist.iter().filter(|one| !matches!(one.admission(selector), Admission::Barred(_)));
            let others = std::iter::once_with(|| nodes.candidates()).flatten();
            let of_node = eligible.chain(others).find_map(|candidate| {
                let address = address_of(candidate.node, cx.primary_family())?;
                let port =
                    cx.port_of(candidate.node, address, |_| cx.neutron.ports.holding(address).count() == 1)?;
                layout.subnet(port.subnet_of(address)?)
            });
            let message = format!(
                "no subnet is configured, and no Node has an {} address that shows one",
                cx.primary_family()
            );
            of_node.ok_or_else(|| {
                misconfigured(message, "wait for a Node to be initialised, or set subnet-id")
            })?
        }
    };
    Ok((&subnet.network_id, Some(subnet)))
}

pub(super) fn immutable(setting: &str, wanted: &str, present: &str) -> Finding {
    let message = format!("{setting} is {wanted}, but the load balancer was made with {present}");
    Finding::new(Code::SettingImmutable, message, "put it back, or delete the load balancer: it is made anew")
}

/// Reports settings that cannot change on an existing balancer. Only the Service's own settings count, as a changed
/// default in the config is meant for new balancers.
pub(super) fn note_what_cannot_change(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    is_ovn: bool,
    plan: &mut OctaviaPlan<'_>,
) {
    let options = &cx.options;
    let placement =
        cx.own_placements(!options.is_internal).find(names_vip).filter(|_| options.port_id.is_none());
    let has_subnet = |id: &&String| balancer.vips().any(|vip| vip.subnet_id == *id);
    let subnet_id = placement.and_then(|placement| placement.subnet_id.as_ref());
    let network_id =
        placement.and_then(|placement| placement.network_id.as_ref()).filter(|_| subnet_id.is_none());
    let (flavor_id, zone) = (options.flavor_id.as_ref(), options.zone.as_ref());
    for (setting, wanted, present) in [
        ("subnet-id", subnet_id.filter(|id| !has_subnet(id)), Some(&balancer.vip_subnet_id)),
        ("network-id", network_id, Some(&balancer.vip_network_id)),
        ("port-id", options.port_id.as_ref(), Some(&balancer.vip_port_id)),
        ("flavor-id", flavor_id.filter(|_| !is_ovn && cx.has(Version::FLAVORS)), balancer.flavor_id.as_ref()),
        (
            "availability-zone",
            zone.filter(|_| !is_ovn && cx.has(Version::ZONES)),
            balancer.availability_zone.as_ref(),
        ),
    ] {
        if let Some(wanted) = wanted.filter(|wanted| Some(*wanted) != present) {
            plan.note(immutable(setting, wanted, present.map_or("none", String::as_str)));
        }
    }
    let addresses = || abridged(balancer.vips().map(|vip| vip.address));
    if let Some(address) = cx.requested_vip().filter(|ip| balancer.vips().all(|vip| vip.address != *ip)) {
        plan.note(immutable("spec.loadBalancerIP", &address.to_string(), &addresses()));
    }
    if let Some(family) =
        cx.families().iter().find(|family| balancer.vips().all(|vip| Family::of(vip.address) != **family))
    {
        let fix = "make the Service single-stack; or, with Octavia 2.26 and such a subnet on its network, delete the load balancer: it is made anew";
        let message =
            format!("the load balancer has no {family} address, and can get one only when it is made");
        plan.note(Finding::new(Code::SettingImmutable, message, fix).with("addresses", addresses()));
    }
}
