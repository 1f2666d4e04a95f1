//! A Service's listeners, and the pool and monitor behind each.

use std::collections::{BTreeMap, BTreeSet};

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Code, Finding, abridged};
use serde::Serialize;
use serde_json::Value;

use super::ownership::Share;
use super::shape::{FORWARDED_FOR, Frontend, HEALTH_PATH, Shape};
use super::takeover::Kept;
use super::targets::MemberTarget;
use super::trial::{self, Trial};
use super::{OctaviaContext, OctaviaPlan, members};
use crate::api::ResourceKind;
use crate::api::fields::{Fields, ListenerFields, MonitorFields, PoolFields, SessionPersistence};
use crate::api::octavia::{Listener, Monitor, Version};
use crate::balancers::annotations::TIMEOUTS;
use crate::balancers::marks::with_tags;
use crate::balancers::operation::OctaviaOperation;
use crate::balancers::snapshot::PoolTree;
use crate::config::MonitorTiming;

/// Plans the listeners and their pools. With no `targets`, the members stay as they are. Returns whether any port has
/// to keep its current protocols.
pub(super) fn plan(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    kept: Kept,
    targets: Option<&[MemberTarget<'_>]>,
    plan: &mut OctaviaPlan<'_>,
) -> bool {
    let trial = trial::plan(cx, share, shape, plan);
    let is_exact = |frontend: &Frontend, listener: &Listener| {
        frontend.is_on_port_of(listener) && listener.protocol == frontend.listener_protocol
    };
    let is_held = |frontend: &Frontend| {
        frontend.is_held
            || (frontend.certificate.is_some() && matches!(trial, Trial::Undecided))
            || !(shape.may_open || share.listeners.iter().any(|listener| is_exact(frontend, listener)))
    };
    let fits = |frontend: &Frontend, listener: &Listener| {
        is_exact(frontend, listener) || (frontend.is_on_port_of(listener) && is_held(frontend))
    };
    let is_on_trial = |listener: &Listener| match trial {
        Trial::Unneeded => false,
        Trial::Undecided => listener.default_tls_container_ref == cx.options.certificate,
        Trial::Passed(proof) => proof.id == listener.id,
    };
    let is_spare = |listener: &Listener| {
        !is_on_trial(listener) && !shape.frontends.iter().any(|frontend| fits(frontend, listener))
    };
    // Removals come first: a port takes only one of TCP, HTTP and TLS.
    remove(share, is_spare, plan);
    for frontend in &shape.frontends {
        let is_held = is_held(frontend);
        if let Some(clash) = clash(share, frontend) {
            plan.note(clash);
        } else if let Some(listener) = share.listeners.iter().find(|listener| fits(frontend, listener)) {
            update_listener(cx, share, shape, frontend, listener, is_held, plan);
            match share.tree.backend(listener) {
                Some(backend) if is_held || backend.pool.protocol == frontend.pool_protocol => {
                    update_backend(cx, share, shape, kept, PortPool { frontend, backend }, targets, plan);
                }
                None if is_held => {}
                other => {
                    other.inspect(|backend| remove_pool(backend, plan));
                    let fields =
                        PoolFields { listener_id: Some(listener.id.clone()), ..shape.new_pool(cx, frontend) };
                    let summary =
                        format!("add a {} pool to {frontend}, and then its members", frontend.pool_protocol);
                    plan.push(
                        CloudChange::add(format!("listener/{}/pool", listener.id), summary),
                        OctaviaOperation::create(fields),
                    );
                }
            }
        } else if !is_held {
            let fields = ListenerFields {
                loadbalancer_id: Some(share.balancer.id.clone()),
                ..shape.new_listener(cx, frontend)
            };
            let summary =
                format!("add a {} listener on {frontend}, and then its pool", frontend.listener_protocol);
            plan.push(
                CloudChange::add(format!("listener/{frontend}"), summary),
                OctaviaOperation::create(fields),
            );
        }
    }
    shape.frontends.iter().any(is_held)
}

/// Reports a listener that is not this Service's, on a port that the Service wants.
pub(super) fn clash(share: &Share<'_>, frontend: &Frontend) -> Option<Finding> {
    let is_foreign = |listener: &&Listener| share.listeners.iter().all(|own| own.id != listener.id);
    let other =
        share.tree.listeners().filter(is_foreign).find(|listener| frontend.is_on_port_of(listener))?;
    let message = format!("{frontend} of {} is in use", share.balancer.title());
    let finding = Finding::new(Code::BalancerTaken, message, "choose another port, or another load balancer");
    Some(finding.with(
        format!("listener {:?}", other.name),
        format!("is not this Service's; its tags: {}", abridged(&other.tags)),
    ))
}

/// Removes the chosen listeners, each after its pool, and the pools that have no listener.
pub(super) fn remove(share: &Share<'_>, is_chosen: impl Fn(&Listener) -> bool, plan: &mut OctaviaPlan<'_>) {
    for listener in share.listeners.iter().filter(|listener| is_chosen(listener)) {
        let is_only_user =
            |backend: &&PoolTree| backend.pool.listeners.iter().all(|user| user.id == listener.id);
        share.tree.backend(listener).filter(is_only_user).inspect(|backend| remove_pool(backend, plan));
        remove_listener(listener, plan);
    }
    for backend in share.orphans.iter() {
        remove_pool(backend, plan);
    }
}

pub(super) fn remove_listener(listener: &Listener, plan: &mut OctaviaPlan<'_>) {
    let summary = format!(
        "remove the {} listener on port {} ({})",
        listener.protocol, listener.protocol_port, listener.id
    );
    plan.push(
        CloudChange::remove(format!("listener/{}", listener.id), summary).destructive(),
        OctaviaOperation::delete(ResourceKind::Listener, &listener.id),
    );
}

pub(super) fn remove_pool(PoolTree { pool, .. }: &PoolTree, plan: &mut OctaviaPlan<'_>) {
    let summary = format!("remove {} pool {:?} ({})", pool.protocol, pool.name, pool.id);
    plan.push(
        CloudChange::remove(format!("pool/{}", pool.id), summary).destructive(),
        OctaviaOperation::delete(ResourceKind::Pool, &pool.id),
    );
}

pub(super) fn remove_monitor(monitor: &Monitor, plan: &mut OctaviaPlan<'_>) {
    let summary = format!("remove the {} monitor {}", monitor.kind, monitor.id);
    plan.push(
        CloudChange::remove(format!("monitor/{}", monitor.id), summary).destructive(),
        OctaviaOperation::delete(ResourceKind::Monitor, &monitor.id),
    );
}

/// Reports an object in ERROR. It may still carry traffic, so deleting it is left to a person.
fn is_broken(status: &str, noun: &str, id: &str, frontend: &Frontend, plan: &mut OctaviaPlan<'_>) -> bool {
    if status == "ERROR" {
        let fix = format!("have the cloud's operators repair it, or delete {noun} {id}: it is made anew");
        plan.note(Finding::new(Code::BalancerFailed, format!("the {noun} of {frontend} is in ERROR"), fix));
    }
    status == "ERROR"
}

/// Plans the update, unless no field is set.
fn update(id: &str, what: &str, fields: impl Into<Fields> + Serialize, plan: &mut OctaviaPlan<'_>) {
    let Ok(Value::Object(set)) = serde_json::to_value(&fields) else { return };
    if !set.is_empty() {
        let values = abridged(set.iter().map(|(field, value)| format!("{field}={value}")));
        let object = format!("{id}/{}", Vec::from_iter(set.keys().map(String::as_str)).join(","));
        plan.push(
            CloudChange::update(object, format!("update the {what}: {values}")),
            OctaviaOperation::update(id, fields),
        );
    }
}

/// Whether the listener has the Service's source ranges. Also true if listeners cannot enforce them, or they are held
/// back.
pub(super) fn has_source_ranges(shape: &Shape, listener: &Listener) -> bool {
    let wanted = || shape.source_ranges.iter().copied();
    let are_both_open = shape.is_open(wanted()) && shape.is_open(listener.allowed());
    !shape.filters_sources
        || shape.holds_ranges
        || are_both_open
        || BTreeSet::from_iter(wanted()) == listener.allowed().collect()
}

fn update_listener(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    frontend: &Frontend,
    listener: &Listener,
    is_held: bool,
    plan: &mut OctaviaPlan<'_>,
) {
    if is_broken(&listener.provisioning_status, "listener", &listener.id, frontend, plan) {
        return;
    }
    let limit = cx.options.connection_limit;
    let has_other_limit =
        listener.connection_limit.unwrap_or(-1) != limit && !cx.faults.holds(&["connection-limit"]);
    let has_other_certificate = !is_held && frontend.certificate != listener.default_tls_container_ref;
    let mut fields = ListenerFields {
        tags: cx.retagged(share.balancer, &listener.tags, &cx.options.listener_tags),
        connection_limit: has_other_limit.then_some(limit),
        allowed_cidrs: (!has_source_ranges(shape, listener)).then(|| shape.source_ranges.clone()),
        default_tls_container_ref: frontend.certificate.clone().filter(|_| has_other_certificate),
        insert_headers: changed_headers(frontend, listener).filter(|_| !is_held),
        ..ListenerFields::default()
    };
    for (at, (field, wanted)) in fields.timeouts_mut().into_iter().zip(shape.timeouts(cx)).enumerate() {
        if listener.timeouts()[at] != Some(wanted) && !cx.faults.holds(&[TIMEOUTS[at]]) {
            *field = Some(wanted);
        }
    }
    update(&listener.id, &format!("listener of {frontend}"), fields, plan);
}

/// All the headers that the listener should insert, if `X-Forwarded-For` has to be switched on or off.
fn changed_headers(frontend: &Frontend, listener: &Listener) -> Option<BTreeMap<String, String>> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut headers: BTreeMap<_, _> =
        listener.insert_headers.iter().map(|(name, value)| (name.clone(), text(value))).collect();
    let is_on = headers.remove(FORWARDED_FOR).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    headers.extend(frontend.forwards_client_address.then(|| (FORWARDED_FOR.to_owned(), "true".to_owned())));
    (is_on != frontend.forwards_client_address).then_some(headers)
}

/// A port of the Service, with the pool that serves it.
struct PortPool<'a> {
    frontend: &'a Frontend,
    backend: &'a PoolTree,
}

fn update_backend(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    kept: Kept,
    PortPool { frontend, backend }: PortPool<'_>,
    targets: Option<&[MemberTarget<'_>]>,
    plan: &mut OctaviaPlan<'_>,
) {
    let pool = &backend.pool;
    if is_broken(&pool.provisioning_status, "pool", &pool.id, frontend, plan) {
        return;
    }
    let has_other_algorithm = pool.lb_algorithm != shape.algorithm && !cx.faults.holds(&["lb-method"]);
    let persistence = cx.service.spec.has_client_ip_affinity.then_some(SessionPersistence::SourceIp);
    let tags = with_tags(pool.tags.clone(), &cx.options.pool_tags);
    let fields = PoolFields {
        lb_algorithm: has_other_algorithm.then_some(shape.algorithm),
        session_persistence: (pool.is_sticky() != persistence.is_some() && !kept.affinity)
            .then_some(persistence),
        tags: (cx.has(Version::TAGS) && tags != pool.tags).then_some(tags),
        ..PoolFields::default()
    };
    update(&pool.id, &format!("pool of {frontend}"), fields, plan);

    // The monitor checks a port that is set on each member, so it is left alone whenever the members are.
    let Some(targets) = targets else { return };
    // Remove a monitor of the wrong type before the members change their monitor port, and add the new one after, so
    // that no monitor checks the wrong port.
    let fitting = backend.monitor.as_ref().filter(|monitor| frontend.monitor_kind == Some(&monitor.kind));
    for monitor in backend.monitor.iter().filter(|_| fitting.is_none()) {
        remove_monitor(monitor, plan);
    }
    members::plan(cx, share.balancer, backend, frontend, targets, plan);
    if let Some(monitor) = fitting {
        update_monitor(cx, frontend, monitor, plan);
    } else if let Some((fields, kind)) = frontend.new_monitor(cx).zip(frontend.monitor_kind) {
        let fields = MonitorFields { pool_id: Some(pool.id.clone()), ..fields };
        plan.push(
            CloudChange::add(
                format!("pool/{}/monitor", pool.id),
                format!("add a {kind} monitor to {frontend}"),
            ),
            OctaviaOperation::create(fields),
        );
    }
}

fn update_monitor(
    cx: &OctaviaContext<'_, '_>,
    frontend: &Frontend,
    monitor: &Monitor,
    plan: &mut OctaviaPlan<'_>,
) {
    let Monitor { delay, timeout, max_retries, max_retries_down, .. } = *monitor;
    let or_held = |annotation, wanted, present| if cx.faults.holds(&[annotation]) { present } else { wanted };
    let wanted = cx.options.monitor;
    let timing = MonitorTiming {
        delay: or_held("health-monitor-delay", wanted.delay, delay),
        timeout: or_held("health-monitor-timeout", wanted.timeout, timeout),
        max_retries: or_held("health-monitor-max-retries", wanted.max_retries, max_retries),
        max_retries_down: or_held(
            "health-monitor-max-retries-down",
            wanted.max_retries_down,
            max_retries_down,
        ),
    };
    let is_right = timing == MonitorTiming { delay, timeout, max_retries, max_retries_down }
        && (monitor.kind != "HTTP" || monitor.url_path.as_deref() == Some(HEALTH_PATH));
    if !is_broken(&monitor.provisioning_status, "monitor", &monitor.id, frontend, plan)
        && !is_right
        && let Some(fields) = frontend.monitor_settings(timing)
    {
        update(&monitor.id, &format!("monitor of {frontend}"), fields, plan);
    }
}
