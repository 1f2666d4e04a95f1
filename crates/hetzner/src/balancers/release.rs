//! Cleaning up after a Service.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Code, Finding};

use super::diff::Diff;
use super::model::{BalancerTarget, HcloudBalancer};
use super::ownership::{
    self, Found, GO_SERVICE_LABEL, SERVICE_LABEL, listener_mark, may_remove, target_mark,
};
use super::{certificates, listeners, targets};
use crate::cloud::api::requests::HcloudRequest;

pub(super) fn plan<'a>(diff: &mut Diff<'a, '_>, found: &Found<'a>) {
    match found {
        Found::Own(balancer) | Found::Free(balancer) => let_go(diff, balancer),
        Found::Several(all) => {
            let request = diff.request;
            let ours = all.iter().filter(|balancer| ownership::of_other_cluster(request, balancer).is_none());
            for balancer in ours {
                let_go(diff, balancer);
            }
        }
        Found::Taken(why) => diff.report(left_behind(&why.message)),
        Found::Nothing => {}
    }
    certificates::clean_up(diff, None);
}

fn let_go(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer) {
    let (uid, options) = (Some(&*diff.request.service.uid), &diff.desired.options);
    let is_hand_made = ownership::is_hand_made(diff.request, balancer);
    // A balancer that was created for a deleted Service and then adopted by this one also counts as its own.
    let is_its_own = balancer.label(GO_SERVICE_LABEL).is_none_or(|maker| Some(maker) == uid)
        || (balancer.label(SERVICE_LABEL) == uid && options.keeps_foreign != Some(true));
    let is_shared = options.keeps_foreign == Some(true)
        && balancer.ports().any(|(port, _)| !may_remove(diff, balancer, &listener_mark(port)));
    let reason = if is_shared {
        "it has listeners that Kubemoor did not add"
    } else if balancer.protection.delete {
        "it is protected from deletion"
    } else if (is_hand_made || !is_its_own) && !options.deletes_adopted {
        "it was not made for this Service, which lacks kubemoor.dev/delete-balancer=true"
    } else {
        let change =
            CloudChange::remove(format!("balancer/{}", balancer.id), format!("delete {}", balancer.title()))
                .destructive();
        return diff.write(change, HcloudRequest::DeleteBalancer(balancer.id));
    };
    remove_own_parts(diff, balancer);
    // The labels record which parts are still to be removed, so they are removed last.
    if diff.plan.writes.is_empty() {
        ownership::unmark(diff, balancer);
    }
    diff.report(left_behind(&format!("{} stays, as {reason}", balancer.title())));
}

/// Removes the listeners and targets that Kubemoor added. Only under `keep-foreign` do labels record them.
fn remove_own_parts(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer) {
    for (port, _) in balancer.ports().filter(|(port, _)| balancer.labels.contains_key(&listener_mark(*port)))
    {
        listeners::remove(diff, balancer, port);
    }
    let destinations = balancer.targets.iter().filter_map(BalancerTarget::destination);
    for destination in destinations.filter(|one| balancer.labels.contains_key(&target_mark(*one))) {
        diff.plan.writes.push(targets::removal(balancer, destination));
    }
}

fn left_behind(message: &str) -> Finding {
    Finding::new(Code::BalancerLeftBehind, message, "delete it at Hetzner if nothing else needs it")
}
