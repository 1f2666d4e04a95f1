//! A Service that wants a balancer.

use std::net::IpAddr;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Family, Ingress};
use kubemoor_core::services::ClusterMark;
use kubemoor_core::{Code, Finding, Severity, abridged};

use super::floating::{self, Floating};
use super::ownership::{self, Search, Share};
use super::shape::{Shape, too_old};
use super::targets::Targets;
use super::{
    Halt, OctaviaContext, OctaviaPlan, creation, groups, listeners, misconfigured, pending, placement,
    release, takeover,
};
use crate::api::fields::BalancerFields;
use crate::api::octavia::{Balancer, Version};
use crate::balancers::annotations::{self, INTERNAL};
use crate::balancers::marks;
use crate::balancers::marks::with_tags;
use crate::balancers::operation::OctaviaOperation;
use crate::balancers::snapshot::PoolTree;

/// How many periods a balancer whose creation failed is kept, so that a person can inspect it.
const FAILED_CREATION_PERIODS: u32 = 4;

pub(super) fn plan<'w>(cx: &OctaviaContext<'_, 'w>, plan: &mut OctaviaPlan<'w>) -> Result<(), Halt> {
    let balancer = match ownership::search(cx)? {
        Search::Found(balancer) => balancer,
        Search::Nothing => return Ok(creation::plan(cx, plan)?),
        Search::Denied(finding) => return Err(finding.into()),
    };
    plan.concerns(balancer);
    if balancer.is_pending() {
        return Err(pending(balancer));
    }
    if balancer.is_broken() {
        return Ok(replace_if_never_used(cx, balancer, plan)?);
    }

    let share = cx.share(balancer)?;
    let families = balancer.vips().map(|vip| Family::of(vip.address)).collect();
    let kept = takeover::kept(cx, &share, plan);
    let is_monitored = share.backends().any(|backend| backend.monitor.is_some());
    let holds_monitor = kept.lack_of_monitor || cx.faults.holds(&["enable-health-monitor"]);
    let has_monitor = if holds_monitor { Some(is_monitored) } else { cx.options.has_monitor };
    let mut shape = Shape::of(cx, &balancer.provider, families, has_monitor, plan);
    check_joining(cx, &share, &shape)?;
    placement::note_what_cannot_change(cx, balancer, shape.is_ovn, plan);
    if cx.owns(balancer) {
        creation::flavor_and_zone(cx, shape.is_ovn, plan);
    }
    mark(cx, balancer, plan);

    let holds_targets = cx.faults.holds(&["node-selector", "member-subnet-id"]);
    let mut targets = (!holds_targets).then(|| Targets::of(cx, &shape, share.backends()));
    let are_guarded =
        targets.as_mut().is_none_or(|all| groups::leave_out_unguarded(cx, &share, &shape, all, plan));
    // If the Service may be meant to be internal but the balancer is public, expose nothing more.
    let obstacle = obstacle_to_internal(cx, balancer);
    let holds_exposure = obstacle.is_some() || cx.faults.holds(&[INTERNAL]);
    plan.assessment.findings.extend(obstacle);
    shape.may_open &= (are_guarded || cx.options.is_internal) && !holds_exposure;

    let may_change_address = !holds_exposure
        && (shape.may_open || cx.options.is_internal || floating::has_been_public(cx, balancer));
    let Floating { address, withdrawals, grants } = if may_change_address {
        floating::plan(cx, balancer, kept, plan)
    } else {
        floating::as_it_is(cx, balancer)
    };
    if withdrawals.is_empty() && grants.is_empty() {
        floating::redescribe(cx, balancer, plan);
    }
    // Remove a floating IP first and add one last, so that nothing is reachable before its source ranges apply.
    plan.changes.extend(withdrawals.into_iter().map(|(change, operation)| (change.gating(), operation)));
    let wanted = targets.as_ref().map(|targets| &targets.wanted[..]);
    let is_group_tight = groups::plan(cx, &share, &shape, wanted.unwrap_or_default(), plan);
    let holds_protocols = listeners::plan(cx, &share, &shape, kept, wanted, plan);
    let is_guarded = (is_group_tight || !shape.is_ovn)
        && share.listeners.iter().all(|listener| listeners::has_source_ranges(&shape, listener));
    if is_guarded || shape.is_open(shape.source_ranges.iter().copied()) {
        plan.changes.extend(grants);
    }
    plan.assessment.targets = targets.map(|targets| targets.rows);
    plan.assessment.checks_health = is_monitored;
    plan.assessment.delivery = groups::delivery(cx, &share, &shape);
    plan.assessment.has_no_target = share.backends().flat_map(PoolTree::members).next().is_none();
    publish(cx, &share, address, holds_protocols, plan);
    if plan.changes.is_empty() && !plan.assessment.has_error() {
        leave_former(cx, balancer, plan)?;
    }
    Ok(())
}

fn replace_if_never_used(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    plan: &mut OctaviaPlan<'_>,
) -> Result<(), Finding> {
    let failed = |fix| {
        Finding::new(
            Code::BalancerFailed,
            format!("{} is in ERROR, and takes no change", balancer.title()),
            fix,
        )
    };
    let was_never_used = cx.marks.mark_in(&balancer.tags) == ClusterMark::Ours
        && cx.owns(balancer)
        && cx.sharers(balancer).is_empty()
        && cx.options.balancer_id.as_ref() != Some(&balancer.id)
        && !cx.has_floating_ip(balancer)
        && !balancer.vips().any(|vip| cx.was_published(vip.address));
    if !was_never_used {
        return Err(failed(
            "ask the cloud's operators to fail it over; or delete it, and it is made anew with the same floating IP",
        ));
    }
    let long_ago = cx.request.now - cx.snapshot.period * FAILED_CREATION_PERIODS;
    if balancer.changed_at().is_some_and(|failed_at| long_ago < failed_at) {
        return Err(failed(
            "Kubemoor soon deletes it and tries again; if that keeps failing, ask the cloud's operators",
        ));
    }
    let change = CloudChange::remove(
        format!("balancer/{}", balancer.id),
        format!("delete {}, which could not be made", balancer.title()),
    );
    plan.push(
        change.destructive().gating(),
        OctaviaOperation::DeleteWithChildren { balancer: balancer.id.clone() },
    );
    Ok(())
}

fn taken(cx: &OctaviaContext<'_, '_>, balancer: &Balancer, problem: &str, fix: &str) -> Finding {
    let others =
        cx.sharers(balancer).into_iter().map(|tag| marks::service_in(tag).unwrap_or_else(|| tag.clone()));
    Finding::new(Code::BalancerTaken, format!("{} {problem}", balancer.title()), fix)
        .with("other Services", abridged(others))
}

/// Why a Service that asks to be internal cannot be so on a balancer that it shares.
fn obstacle_to_internal(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Option<Finding> {
    if !cx.options.is_internal {
        return None;
    }
    if !cx.owns(balancer) {
        let message = "an internal Service cannot be a guest on a load balancer, as another could expose it";
        return Some(misconfigured(message, "remove the annotation load-balancer-id"));
    }
    let problem = "cannot become internal while others use its floating IP";
    (cx.has_floating_ip(balancer) && !cx.sharers(balancer).is_empty())
        .then(|| taken(cx, balancer, problem, "move them to another first"))
}

/// Checks whether the Service may start to share a balancer that it does not own.
fn check_joining(cx: &OctaviaContext<'_, '_>, share: &Share<'_>, shape: &Shape) -> Result<(), Finding> {
    let balancer = share.balancer;
    if cx.has_joined(balancer) {
        return Ok(());
    }
    if !cx.has(Version::TAGS) {
        return Err(too_old("sharing a load balancer", Version::TAGS).at(Severity::Error));
    }
    if let Some(obstacle) = obstacle_to_internal(cx, balancer) {
        return Err(obstacle);
    }
    if cx.sharers(balancer).len() >= cx.config.most_sharers {
        return Err(taken(
            cx,
            balancer,
            "has as many Services as max-shared-lb allows",
            "raise it, or remove the annotation load-balancer-id",
        ));
    }
    let clash = || shape.frontends.iter().find_map(|frontend| listeners::clash(share, frontend));
    floating::lack_for_guest(cx, balancer).or_else(clash).map_or(Ok(()), Err)
}

/// Tags the balancer. This comes before any other change, so that half-finished work is still recognised as ours.
fn mark(cx: &OctaviaContext<'_, '_>, balancer: &Balancer, plan: &mut OctaviaPlan<'_>) {
    let cluster =
        (cx.marks.mark_in(&balancer.tags) == ClusterMark::Unmarked).then(|| cx.marks.cluster.clone());
    let extra = with_tags(cluster.into_iter().collect(), &cx.options.balancer_tags);
    let mut fields = BalancerFields::default();
    let mut summaries = Vec::new();
    if let Some(tags) = cx.retagged(balancer, &balancer.tags, &extra) {
        summaries.push(format!("tag {} with {}", balancer.title(), abridged(&tags)));
        fields.tags = Some(tags);
    }
    if cx.is_own_tag(balancer, &balancer.name) && balancer.name != cx.marks.name {
        summaries.push(format!("rename {} to {:?}", balancer.id, cx.marks.name));
        fields.name = Some(cx.marks.name.clone());
        fields.description = Some(cx.marks.balancer_description());
    }
    if !summaries.is_empty() {
        plan.push(
            CloudChange {
                is_marking: fields.name.is_none(),
                ..CloudChange::update(format!("balancer/{}/marks", balancer.id), summaries.join(", and "))
                    .gating()
            },
            OctaviaOperation::update(&balancer.id, fields),
        );
    }
}

/// `public` is what clients use in place of the IPv4 VIP.
fn publish(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    public: Option<IpAddr>,
    holds_protocols: bool,
    plan: &mut OctaviaPlan<'_>,
) {
    let balancer = share.balancer;
    let of_family = |family: &Family| balancer.vips().find(|vip| Family::of(vip.address) == *family);
    let mut vips: Vec<_> = cx.families().iter().filter_map(of_family).collect();
    if vips.is_empty() {
        vips.extend(balancer.vips().next());
    }
    let reachable = |address: IpAddr| if address.is_ipv4() { public } else { Some(address) };
    let addresses: Vec<_> = vips.iter().filter_map(|vip| reachable(vip.address)).collect();

    let options = &cx.options;
    let (mut speaks_proxy, mut ends_tls) = (options.proxy.is_some(), options.certificate.is_some());
    if holds_protocols {
        speaks_proxy = share.backends().any(|backend| backend.pool.protocol.starts_with("PROXY"));
        ends_tls = share
            .listeners
            .iter()
            .any(|one| one.default_pool_id.is_some() && one.protocol == "TERMINATED_HTTPS");
    }
    let entry = |&ip: &IpAddr| match cx.config.hostname_suffix.as_ref() {
        Some(suffix) if speaks_proxy && ip.is_ipv4() => Ingress::Hostname(format!("{ip}.{suffix}")),
        // If kube-proxy bypassed the balancer, pods would get no PROXY header, or would get TLS that they do not
        // expect.
        _ => Ingress::Ip { ip, is_proxy: speaks_proxy || ends_tls },
    };
    plan.assessment.ingress = Some(match &options.hostname {
        None if cx.faults.holds(&["hostname"])
            && matches!(cx.service.ingress[..], [Ingress::Hostname(_)]) =>
        {
            cx.service.ingress.clone()
        }
        Some(name) if !addresses.is_empty() => vec![Ingress::Hostname(name.clone())],
        _ => addresses.iter().map(entry).collect(),
    });
    let fallback = options.address.or(vips.first().map(|vip| vip.address));
    let address = addresses.iter().copied().min_by_key(IpAddr::is_ipv6).or(fallback);
    plan.annotate(annotations::ID, Some(balancer.id.clone()));
    plan.annotate(annotations::ADDRESS, address.map(|address| address.to_string()));
}

fn leave_former(
    cx: &OctaviaContext<'_, '_>,
    current: &Balancer,
    plan: &mut OctaviaPlan<'_>,
) -> Result<(), Halt> {
    for former in ownership::former(cx, Some(current)) {
        let goes = release::reason_to_keep(cx, former).is_none();
        let is_twin = cx.owns(current) && cx.owns(former);
        // A changed annotation may be a mistake, so keep the old balancer and the address that clients know.
        if goes && (cx.has_floating_ip(former) || !is_twin) {
            let message =
                format!("{} is no longer in use, and stays until the Service is deleted", former.title());
            let finding = Finding::new(Code::BalancerLeftBehind, message, "delete it if it is not needed");
            plan.note(finding.with("effect", "it forwards traffic as it last did").at(Severity::Warning));
        } else if cx.snapshot.trees.get(&former.id).is_some_and(Result::is_ok)
            && (goes || !former.is_broken())
        {
            release::leave(cx, former, plan)?;
            plan.assessment.lock = Some(former.id.clone());
            break;
        }
    }
    Ok(())
}
