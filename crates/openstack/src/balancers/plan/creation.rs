//! A Service that has no balancer yet.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Finding, abridged};

use super::ownership::former;
use super::shape::{Frontend, Shape, too_old, unsupported};
use super::targets::Targets;
use super::{OctaviaContext, OctaviaPlan, misconfigured, placement};
use crate::api::fields::{BalancerFields, Fields, ListenerFields, PoolFields};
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
    let placement::NewVips { fields: vips, families } = placement::place(cx, plan)?;
    let shape = Shape::of(cx, &cx.config.provider, families, cx.options.has_monitor, plan);
    if !shape.may_open || shape.frontends.iter().any(|frontend| frontend.is_held) {
        return Ok(());
    }
    // The settings that were kept at takeover stay kept when a lost balancer is recreated.
    plan.assessment.kept =
        Some(cx.service.record.as_ref().and_then(|record| record.kept.clone()).unwrap_or_default());
    let tags = with_tags(vec![cx.marks.name.clone(), cx.marks.cluster.clone()], &cx.options.balancer_tags);
    let [flavor_id, availability_zone] = flavor_and_zone(cx, shape.is_ovn, plan);
    let bare = BalancerFields {
        name: Some(cx.marks.name.clone()),
        description: Some(cx.marks.balancer_description()),
        provider: Some(cx.config.provider.clone()),
        tags: cx.has(Version::TAGS).then_some(tags),
        flavor_id,
        availability_zone,
        ..vips
    };

    // When Octavia refuses a create request with nested objects, it leaks the VIP port. So members, which it refuses
    // most often, are added later, and nothing is nested if the leaked port would hold the requested address.
    let has_fixed_address = bare.vip_address.is_some()
        || bare.additional_vips.iter().flatten().any(|vip| vip.ip_address.is_some());
    let nested = (!cx.config.needs_serial_calls && !has_fixed_address).then(|| {
        let listeners = shape.frontends.iter().map(|frontend| nested_listener(cx, &shape, frontend));
        BalancerFields { listeners: Some(listeners.collect()), ..bare.clone() }
    });
    let summary = format!("create load balancer {:?} for {}", cx.marks.name, abridged(&shape.frontends));
    plan.push(
        CloudChange::add("balancer", summary).gating(),
        OctaviaOperation::Create(nested.into_iter().chain([bare]).map(Fields::from).collect()),
    );
    plan.assessment.targets = Some(Targets::of(cx, &shape, std::iter::empty()).rows);
    plan.assessment.ingress = cx.options.address.map(|_| Vec::new());
    Ok(())
}

fn nested_listener(cx: &OctaviaContext<'_, '_>, shape: &Shape, frontend: &Frontend) -> ListenerFields {
    let pool = PoolFields { healthmonitor: frontend.new_monitor(cx), ..shape.new_pool(cx, frontend) };
    ListenerFields { default_pool: Some(pool), ..shape.new_listener(cx, frontend) }
}

/// The flavor and the availability zone. One that Octavia cannot accept is `None`, and is reported as a Finding.
pub(super) fn flavor_and_zone(
    cx: &OctaviaContext<'_, '_>,
    is_ovn: bool,
    plan: &mut OctaviaPlan<'_>,
) -> [Option<String>; 2] {
    let mut accepted = |setting: &str, value: Option<&String>, since| {
        let value = value?;
        if is_ovn {
            plan.note(unsupported(format!("provider ovn has no {setting}"), "remove it"));
        } else if !cx.has(since) {
            plan.note(too_old(setting, since));
        } else {
            return Some(value.clone());
        }
        None
    };
    [
        accepted(
            "flavor-id",
            cx.options.flavor_id.as_ref().or(cx.config.flavor_id.as_ref()),
            Version::FLAVORS,
        ),
        accepted("availability-zone", cx.options.zone.as_ref().or(cx.config.zone.as_ref()), Version::ZONES),
    ]
}
