//! `/load_balancer_types`, in the shape of August 2026: `deprecation`, and no `deprecated`.

use serde_json::{Value, json};

use super::error::Error;
use super::input::Input;
use super::list::{self, Row};
use super::locations::LOCATIONS;
use super::{Call, rfc3339};
use crate::hetzner::{Hetzner, LoadBalancer, LoadBalancerType, Project};
use crate::json::wrap;

pub(super) const INCLUDED_TRAFFIC: u64 = 20 << 40;

pub(super) fn list(_: &mut Project, call: &Call) -> Result<Value, Error> {
    let mut types: Vec<_> = call.account.load_balancer_types.iter().collect();
    types.sort_by_key(|(_, limits)| limits.id);
    let rows = types.iter().map(|entry| Row::of_catalogue(entry.1.id, entry.0, entry));
    list::page(call, "load_balancer_types", rows, |_, (name, limits)| render(name, limits))
}

pub(super) fn show(_: &mut Project, call: &Call) -> Result<Value, Error> {
    let found = call.account.load_balancer_types.iter().find(|(_, limits)| Some(limits.id) == call.id());
    let (name, limits) = found.ok_or_else(|| Error::not_found("load balancer type not found"))?;
    Ok(wrap("load_balancer_type", render(name, limits)))
}

pub(super) fn of<'a>(account: &'a Hetzner, balancer: &LoadBalancer) -> &'a LoadBalancerType {
    account.load_balancer_types.get(&balancer.load_balancer_type).unwrap_or(&LoadBalancerType::SMALLEST)
}

/// The name of the type that a request asks for, if that can be had.
pub(super) fn read(account: &Hetzner, input: &Input) -> Result<String, Error> {
    let key = "load_balancer_type";
    let wanted = input.id_or_name(key)?.ok_or_else(|| input.missing(key))?;
    let mut types = account.load_balancer_types.iter();
    let found = types.find(|(name, limits)| **name == wanted || limits.id.to_string() == wanted);
    let (name, limits) = found.ok_or_else(|| input.invalid(key, "load balancer type not found"))?;
    if limits.is_withdrawn() {
        return Err(Error::refused("invalid_load_balancer_type", "the type is no longer available"));
    }
    Ok(name.clone())
}

pub(super) fn render(name: &str, limits: &LoadBalancerType) -> Value {
    let amount = |amount| json!({"net": amount, "gross": amount});
    let prices = LOCATIONS.iter().map(|location| {
        json!({
            "location": location.name,
            "included_traffic": INCLUDED_TRAFFIC,
            "price_hourly": amount("0.0088"),
            "price_monthly": amount("5.3900"),
            "price_per_tb_traffic": amount("1.0000"),
        })
    });
    let deprecation = limits.deprecation.map(
        |end| json!({"announced": rfc3339(end.announced), "unavailable_after": rfc3339(end.unavailable_after)}),
    );
    json!({
        "id": limits.id,
        "name": name,
        "description": name.to_uppercase(),
        "max_connections": 10_000,
        "max_services": limits.max_services,
        "max_targets": limits.max_targets,
        "max_assigned_certificates": limits.max_assigned_certificates,
        "deprecation": deprecation,
        "prices": Value::from_iter(prices),
    })
}
