//! The actions that change one setting of a balancer.

use std::net::IpAddr;

use serde_json::Value;

use super::{change, find_idle, limits, not_attached, targets};
use crate::hetzner::Project;
use crate::hetzner::api::error::Error;
use crate::hetzner::api::input::{Input, is_domain, set_if_sent};
use crate::hetzner::api::{Call, load_balancer_types};

pub(super) fn read_algorithm(input: &Input) -> Result<String, Error> {
    input.one_of("type", &["round_robin", "least_connections"])?.ok_or_else(|| input.missing("type"))
}

pub fn change_algorithm(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = find_idle(project, call)?;
    let algorithm = read_algorithm(&call.input())?;
    change(project, id, "change_algorithm", move |balancer| balancer.algorithm.clone_from(&algorithm))
}

pub fn change_type(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let name = load_balancer_types::read(call.account, &call.input())?;
    let after = balancer.clone().of_type(&name);
    let new_type = load_balancer_types::of(call.account, &after);
    if limits::on_listeners(&after, new_type)
        .or_else(|| limits::on_targets(project, &after, new_type))
        .is_some()
    {
        return Err(Error::refused(
            "invalid_load_balancer_type",
            "the type is too small for the load balancer",
        ));
    }
    change(project, id, "change_load_balancer_type", move |balancer| {
        balancer.load_balancer_type.clone_from(&name)
    })
}

/// A null `dns_ptr` restores the default.
pub fn change_dns_ptr(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let input = call.input();
    let ip = input.require::<IpAddr>("ip")?.to_string();
    input.ensure(balancer.has_public_ip(&ip), "ip", "Not a public IP of the load balancer.")?;
    if !input.mentions("dns_ptr") {
        return Err(input.missing("dns_ptr"));
    }
    let name = input.text("dns_ptr", is_domain, "Not a valid host name.")?;
    change(project, id, "change_dns_ptr", move |balancer| {
        match &name {
            Some(name) => balancer.dns_ptrs.insert(ip.clone(), name.clone()),
            None => balancer.dns_ptrs.remove(&ip),
        };
    })
}

pub fn change_protection(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = find_idle(project, call)?;
    let protected = call.input().get("delete")?;
    change(project, id, "change_protection", move |balancer| set_if_sent(&mut balancer.protected, protected))
}

pub fn enable_public_interface(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = find_idle(project, call)?;
    change(project, id, "enable_public_interface", |balancer| balancer.public_interface = true)
}

pub fn disable_public_interface(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    balancer.network().ok_or_else(not_attached)?;
    if !balancer.targets.iter().all(|target| targets::is_private(project, balancer, target)) {
        return Err(Error::refused("targets_without_use_private_ip", "some targets use their public IP"));
    }
    change(project, id, "disable_public_interface", |balancer| balancer.public_interface = false)
}
