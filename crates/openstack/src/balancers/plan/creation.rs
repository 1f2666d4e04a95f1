//! A Service that has no balancer yet.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Finding, abridged};
use serde_json::{Value, json};

use super::ownership::former;
use super::shape::{Frontend, Shape, too_old, unsupported};
use super::targets::Targets;
use super::{OctaviaContext, OctaviaPlan, misconfigured, placement};
use crate::api::ResourceKind;
use crate::api::octavia::Version;
use crate::balancers::marks::with_tags;
use crate::balancers::operation::OctaviaOperation;

pub(super) fn plan<'w>(cx: &OctaviaContext<'_, 'w>, plan: &mut OctaviaPlan<'w>) -> Result<(), Finding> {
    // Create a balancer only when every setting is valid, as some cannot be changed later.
    if plan.assessment.has_error() {
        return Ok(());
    }
    let is_published =
        !(cx.service.ingress.is_empty() || cx.service.has_foreign_address() || cx.request.is_moving());
    let has_had_one = cx.options.address.is_some() || is_published;
    let has_lost_one = has_had_one && former(cx, None).is_empty();
    // An ID that never worked is probably a typo. The user asked for an existing balancer, not a new public address.
    if let Some(id) = cx.options.balancer_id.as_ref().filter(|_| !has_lost_one) {
        let fix = "correct the annotation load-balancer-id, or remove it to get a new load balancer";
        return Err(misconfigured(format!("load balancer {id} does not exist"), fix));
    }
    let placement::NewVips { fields: mut bare, families } = placement::place(cx, plan)?;
    let shape = Shape::of(cx, &cx.config.provider, families, cx.options.has_monitor, plan);
    if !shape.may_open || shape.frontends.iter().any(|frontend| frontend.is_held) {
        return Ok(());
    }
    // The settings that were kept at takeover stay kept when a lost balancer is recreated.
    plan.assessment.kept =
        Some(cx.service.record.as_ref().and_then(|record| record.kept.clone()).unwrap_or_default());
    bare["name"] = json!(cx.marks.name);
    bare["description"] = cx.marks.balancer_description().into();
    bare["provider"] = json!(cx.config.provider);
    if cx.has(Version::TAGS) {
        bare["tags"] =
            with_tags(vec![cx.marks.name.clone(), cx.marks.cluster.clone()], &cx.options.balancer_tags)
                .into();
    }
    for (field, value) in flavor_and_zone(cx, shape.is_ovn, plan) {
        bare[field] = json!(value);
    }

    // When Octavia refuses a create request with nested objects, it leaks the VIP port. So members, which it refuses
    // most often, are added later, and nothing is nested if the leaked port would hold the requested address.
    let has_fixed_address =
        bare.get("vip_address").is_some() || bare.pointer("/additional_vips/0/ip_address").is_some();
    let nested = (!cx.config.needs_serial_calls && !has_fixed_address).then(|| {
        let mut nested = bare.clone();
        nested["listeners"] =
            shape.frontends.iter().map(|frontend| nested_listener(cx, &shape, frontend)).collect();
        nested
    });
    let summary = format!("create load balancer {:?} for {}", cx.marks.name, abridged(&shape.frontends));
    plan.push(
        CloudChange::add("balancer", summary).gating(),
        OctaviaOperation::Create(ResourceKind::Balancer, nested.into_iter().chain([bare]).collect()),
    );
    plan.assessment.targets = Some(Targets::of(cx, &shape, std::iter::empty()).rows);
    plan.assessment.ingress = cx.options.address.map(|_| Vec::new());
    Ok(())
}

fn nested_listener(cx: &OctaviaContext<'_, '_>, shape: &Shape, frontend: &Frontend) -> Value {
    let mut listener = shape.new_listener(cx, frontend);
    listener["default_pool"] = shape.new_pool(cx, frontend);
    if let Some(monitor) = frontend.new_monitor(cx) {
        listener["default_pool"]["healthmonitor"] = monitor;
    }
    listener
}

/// The flavor and availability zone fields that Octavia can accept. One that it cannot is reported as a Finding.
pub(super) fn flavor_and_zone<'a>(
    cx: &'a OctaviaContext<'_, '_>,
    is_ovn: bool,
    plan: &mut OctaviaPlan<'_>,
) -> Vec<(&'static str, &'a String)> {
    let mut fields = Vec::new();
    for (field, setting, annotated, configured, since) in [
        ("flavor_id", "flavor-id", &cx.options.flavor_id, &cx.config.flavor_id, Version::FLAVORS),
        ("availability_zone", "availability-zone", &cx.options.zone, &cx.config.zone, Version::ZONES),
    ] {
        let Some(value) = annotated.as_ref().or(configured.as_ref()) else { continue };
        if is_ovn {
            plan.note(unsupported(format!("provider ovn has no {setting}"), "remove it"));
        } else if !cx.has(since) {
            plan.note(too_old(setting, since));
        } else {
            fields.push((field, value));
        }
    }
    fields
}
