//! A Service that no longer wants its balancer.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::keys::DELETE_BALANCER;
use kubemoor_core::{Code, Finding, Severity, abridged};

use super::ownership::{self, Search};
use super::{Halt, OctaviaContext, OctaviaPlan, floating, groups, listeners, pending};
use crate::api::ResourceKind;
use crate::api::fields::BalancerFields;
use crate::api::octavia::Balancer;
use crate::balancers::annotations;
use crate::balancers::marks;
use crate::balancers::operation::OctaviaOperation;

pub(super) fn plan(cx: &OctaviaContext<'_, '_>, plan: &mut OctaviaPlan<'_>) -> Result<(), Halt> {
    let (current, is_denied) = match ownership::search(cx)? {
        Search::Found(balancer) => (Some(balancer), false),
        Search::Nothing => (None, false),
        Search::Denied(why) => {
            plan.note(
                Finding { code: Code::BalancerLeftBehind, fix: "nothing".into(), ..why }.at(Severity::Info),
            );
            (None, true)
        }
    };
    // Plan for one balancer at a time, as Octavia locks each separately. The next follows when this one is done.
    for balancer in current.into_iter().chain(ownership::former(cx, current)).filter(|one| cx.has_joined(one))
    {
        if plan.changes.is_empty() {
            plan.concerns(balancer);
            leave(cx, balancer, plan)?;
        }
    }
    if let Some(balancer) = current.filter(|_| plan.changes.is_empty()) {
        let message = format!("{} stays", balancer.title());
        let why = reason_to_keep(cx, balancer).unwrap_or_else(|| "this Service is not on it".to_owned());
        plan.note(
            Finding::new(Code::BalancerLeftBehind, message, "delete it if it is not needed")
                .with("cause", why),
        );
    }

    // Floating IPs and groups are found without the balancer, so they do not leak if it was deleted first.
    plan.changes.extend(cx.spare_floating_ips().into_iter().map(|spare| floating::give_up(cx, spare, None)));
    groups::remove_all(cx, plan);

    if cx.request.is_moving() {
        // The annotations may by now name the balancer in the Service's new cloud, and must then stay.
        let named = cx.service.annotation(annotations::ID).and_then(|id| cx.snapshot.balancer(id.trim()));
        if named.is_some_and(|balancer| cx.has_joined(balancer)) {
            plan.annotate(annotations::ADDRESS, None);
            plan.annotate(annotations::ID, None);
        }
        return Ok(());
    }
    plan.annotate(annotations::ADDRESS, None);
    // A guest's annotation was set by the user, and applies again if the Service becomes a LoadBalancer again.
    if !is_denied && current.is_none_or(|balancer| cx.owns(balancer)) {
        plan.annotate(annotations::ID, None);
    }
    Ok(())
}

/// Why a balancer outlives this Service, if it does.
pub(super) fn reason_to_keep(cx: &OctaviaContext<'_, '_>, balancer: &Balancer) -> Option<String> {
    let sharers = cx.sharers(balancer);
    // The owning Service may have lost its tag, or be about to restore it, so check the name too.
    let owner = marks::service_in(&balancer.name).filter(|key| !cx.owns(balancer) && cx.is_live(key));
    if !sharers.is_empty() {
        Some(format!("other Services use it: {}", abridged(sharers)))
    } else if let Some(owner) = owner {
        Some(format!("it is Service {owner}'s"))
    } else if !marks::is_service_name(&balancer.name) && !cx.options.deletes_any_balancer {
        Some(format!("its name is not a controller's, and the Service lacks {DELETE_BALANCER}=true"))
    } else {
        None
    }
}

/// Deletes a balancer, or only what is this Service's on it.
pub(super) fn leave(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    plan: &mut OctaviaPlan<'_>,
) -> Result<(), Halt> {
    if balancer.is_pending() {
        return Err(pending(balancer));
    }
    if reason_to_keep(cx, balancer).is_none() {
        delete(cx, balancer, plan)
    } else {
        withdraw(cx, balancer, plan)
    }
}

fn delete(cx: &OctaviaContext<'_, '_>, balancer: &Balancer, plan: &mut OctaviaPlan<'_>) -> Result<(), Halt> {
    // Release floating IPs first. Once the balancer is gone, one that the Go controller allocated could not be told
    // from another cluster's.
    for floating in
        cx.floating_ips_on(balancer).into_iter().filter(|floating| cx.is_ours(floating, Some(balancer)))
    {
        let (change, operation) = floating::give_up(cx, floating, Some(balancer));
        plan.push(change.gating(), operation);
    }
    // In ERROR, Octavia lets no child be deleted by itself.
    let operation = if cx.config.deletes_in_cascade || balancer.is_broken() {
        OctaviaOperation::DeleteWithChildren { balancer: balancer.id.clone() }
    } else {
        let tree = cx.tree(balancer)?;
        for one in tree.pools.iter().filter_map(|backend| backend.monitor.as_ref()) {
            listeners::remove_monitor(one, plan);
        }
        for backend in tree.pools.iter() {
            listeners::remove_pool(backend, plan);
        }
        for listener in tree.listeners() {
            listeners::remove_listener(listener, plan);
        }
        OctaviaOperation::delete(ResourceKind::Balancer, &balancer.id)
    };
    plan.push(
        CloudChange::remove(format!("balancer/{}", balancer.id), format!("delete {}", balancer.title()))
            .destructive(),
        operation,
    );
    Ok(())
}

fn withdraw(
    cx: &OctaviaContext<'_, '_>,
    balancer: &Balancer,
    plan: &mut OctaviaPlan<'_>,
) -> Result<(), Halt> {
    let (share, changes_before) = (cx.share(balancer)?, plan.changes.len());
    listeners::remove(&share, |_| true, plan);
    // The tag goes last: without it, a guest's listeners would not be looked for.
    for (change, _) in plan.changes.iter_mut().skip(changes_before) {
        change.gates_rest = true;
    }
    let is_last = cx.sharers(balancer).is_empty();
    let goes = |tag: &String| cx.is_own_tag(balancer, tag) || (is_last && marks::is_cluster_tag(tag));
    if balancer.tags.iter().any(goes) {
        let tags = Some(balancer.tags.iter().filter(|tag| !goes(tag)).cloned().collect());
        let change = CloudChange::update(
            format!("balancer/{}/tags", balancer.id),
            format!("take the Service's tag off {}", balancer.title()),
        );
        plan.push(
            change,
            OctaviaOperation::update(&balancer.id, BalancerFields { tags, ..BalancerFields::default() }),
        );
    }
    if balancer.is_broken() && plan.changes.len() > changes_before {
        let message =
            format!("{} is in ERROR, so the Service's listeners cannot be taken off it", balancer.title());
        return Err(Finding::new(
            Code::BalancerFailed,
            message,
            "ask the cloud's operators to fail it over, or delete it",
        )
        .into());
    }
    let ours =
        cx.floating_ips_on(balancer).into_iter().filter(|floating| cx.is_ours(floating, Some(balancer)));
    let kept = ours.filter(|floating| cx.keeps(floating));
    plan.changes
        .splice(changes_before..changes_before, kept.map(|floating| floating::keep_in_place(cx, floating)));
    Ok(())
}
