//! A Service that wants a balancer.

use std::net::IpAddr;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::{Family, Ingress};
use kubemoor_core::{Code, Finding, Severity, abridged};
use serde_json::json;

use super::floating::{self, Floating};
use super::ownership::{self, Search, Share, with_tags};
use super::shape::{Shape, too_old};
use super::targets::Targets;
use super::{Context, Halt, Plan, creation, groups, listeners, misconfigured, pending, placement, release};
use crate::api::Kind;
use crate::api::octavia::{Balancer, Version};
use crate::balancers::annotations;
use crate::balancers::marks::{self, Mark};
use crate::balancers::operation::Operation;

/// How many periods a balancer that failed to be made is left for a person to look at.
const FAILED_CREATION_PERIODS: u32 = 4;

pub(super) fn plan<'w>(cx: &Context<'_, 'w>, plan: &mut Plan<'w>) -> Result<(), Halt> {
    placement::check(cx)?;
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
    let shape = Shape::of(cx, &balancer.provider, families, plan)?;
    check_sharing(cx, &share, &shape)?;
    placement::note_what_cannot_change(cx, balancer, shape.is_ovn, plan);
    if cx.owns(balancer) {
        creation::flavor_and_zone(cx, shape.is_ovn, plan);
    }
    mark(cx, balancer, plan);

    // An address is taken away first and given last, so that nothing is open before it is guarded.
    let Floating { address, withdrawals, grants } = floating::plan(cx, balancer, plan);
    plan.changes.extend(withdrawals.into_iter().map(|(change, operation)| (change.gating(), operation)));
    let targets = Targets::of(cx, &shape, share.backends());
    let is_group_tight = groups::plan(cx, &share, &shape, &targets.wanted, plan);
    listeners::plan(cx, &share, &shape, &targets.wanted, plan);
    let is_guarded = (is_group_tight || !shape.is_ovn)
        && share.listeners.iter().all(|listener| listeners::has_source_ranges(&shape, listener));
    if is_guarded || shape.is_open(shape.source_ranges.iter().copied()) {
        plan.changes.extend(grants);
    }
    plan.assessment.targets = Some(targets.rows);
    publish(cx, balancer, address, plan);
    if plan.changes.is_empty() && !plan.assessment.has_error() {
        leave_former(cx, balancer, plan)?;
    }
    Ok(())
}

fn replace_if_never_used(
    cx: &Context<'_, '_>,
    balancer: &Balancer,
    plan: &mut Plan<'_>,
) -> Result<(), Finding> {
    let failed = |fix| {
        Finding::new(
            Code::BalancerFailed,
            format!("{} is in ERROR, and takes no change", balancer.title()),
            fix,
        )
    };
    let was_never_used = cx.marks.mark_in(&balancer.tags) == Mark::Ours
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
    let change = CloudChange::new(format!("delete {}, which could not be made", balancer.title()));
    plan.push(change.destructive().gating(), Operation::DeleteWithChildren { balancer: balancer.id.clone() });
    Ok(())
}

fn check_sharing(cx: &Context<'_, '_>, share: &Share<'_>, shape: &Shape) -> Result<(), Finding> {
    let (balancer, sharers) = (share.balancer, cx.sharers(share.balancer));
    let taken = |problem: &str, fix: &str| {
        let others = sharers.iter().map(|tag| marks::service_in(tag).unwrap_or_else(|| (*tag).clone()));
        Finding::new(Code::BalancerTaken, format!("{} {problem}", balancer.title()), fix)
            .with("other Services", abridged(others))
    };
    if cx.owns(balancer) {
        return match cx.options.is_internal && cx.has_floating_ip(balancer) && !sharers.is_empty() {
            true => Err(taken(
                "cannot become internal while others use its floating IP",
                "move them to another first",
            )),
            false => Ok(()),
        };
    }
    if !cx.has(Version::TAGS) {
        return Err(too_old("sharing a load balancer", Version::TAGS).at(Severity::Error));
    }
    if cx.options.is_internal {
        let message = "an internal Service cannot be a guest on a load balancer, as another could expose it";
        return Err(misconfigured(message, "remove the annotation load-balancer-id"));
    }
    if cx.has_joined(balancer) {
        return Ok(());
    }
    if sharers.len() >= cx.config.most_sharers {
        return Err(taken(
            "has as many Services as max-shared-lb allows",
            "raise it, or remove the annotation load-balancer-id",
        ));
    }
    let clash = || shape.frontends.iter().find_map(|frontend| listeners::clash(share, frontend));
    floating::lack_for_guest(cx, balancer).or_else(clash).map_or(Ok(()), Err)
}

/// Comes before any other change, so that whatever is left half done is known to be ours.
fn mark(cx: &Context<'_, '_>, balancer: &Balancer, plan: &mut Plan<'_>) {
    let extra = with_tags(vec![cx.marks.cluster.clone()], &cx.options.balancer_tags);
    let mut fields = json!({});
    let mut summaries = Vec::new();
    if let Some(tags) = cx.retagged(balancer, &balancer.tags, &extra) {
        summaries.push(format!("tag {} with {}", balancer.title(), abridged(&tags)));
        fields["tags"] = tags.into();
    }
    if cx.is_own_tag(balancer, &balancer.name) && balancer.name != cx.marks.name {
        summaries.push(format!("rename {} to {:?}", balancer.id, cx.marks.name));
        (fields["name"], fields["description"]) =
            (json!(cx.marks.name), cx.marks.balancer_description().into());
    }
    if !summaries.is_empty() {
        plan.push(
            CloudChange {
                is_marking: fields["name"].is_null(),
                ..CloudChange::new(summaries.join(", and ")).gating()
            },
            Operation::update(Kind::Balancer, &balancer.id, fields),
        );
    }
}

/// `public` is what clients use in place of the IPv4 VIP.
fn publish(cx: &Context<'_, '_>, balancer: &Balancer, public: Option<IpAddr>, plan: &mut Plan<'_>) {
    let of_family = |family: &Family| balancer.vips().find(|vip| Family::of(vip.address) == *family);
    let mut vips: Vec<_> = cx.families().iter().filter_map(of_family).collect();
    if vips.is_empty() {
        vips.extend(balancer.vips().next());
    }
    let reachable = |address: IpAddr| if address.is_ipv4() { public } else { Some(address) };
    let addresses: Vec<_> = vips.iter().filter_map(|vip| reachable(vip.address)).collect();

    let options = &cx.options;
    let entry = |&ip: &IpAddr| match cx.config.hostname_suffix.as_ref() {
        Some(suffix) if options.proxy.is_some() && ip.is_ipv4() => {
            Ingress::Hostname(format!("{ip}.{suffix}"))
        }
        // Were kube-proxy to cut the balancer out, pods would miss the header or meet TLS.
        _ => Ingress::Ip { ip, is_proxy: options.proxy.is_some() || options.certificate.is_some() },
    };
    plan.assessment.ingress = Some(match &options.hostname {
        Some(name) if !addresses.is_empty() => vec![Ingress::Hostname(name.clone())],
        _ => addresses.iter().map(entry).collect(),
    });
    let fallback = options.address.or(vips.first().map(|vip| vip.address));
    let address = addresses.iter().copied().min_by_key(IpAddr::is_ipv6).or(fallback);
    plan.annotate(annotations::ID, Some(balancer.id.clone()));
    plan.annotate(annotations::ADDRESS, address.map(|address| address.to_string()));
}

fn leave_former(cx: &Context<'_, '_>, current: &Balancer, plan: &mut Plan<'_>) -> Result<(), Halt> {
    for former in ownership::former(cx, Some(current)) {
        let goes = release::reason_to_keep(cx, former).is_none();
        let is_twin = cx.owns(current) && cx.owns(former);
        // A changed annotation is easily a slip, and must not cost an address that clients know.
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
