//! The settings that the Go controller ignored, or applied only to a new balancer.

use kubemoor_core::services::Difference;

use super::ownership::Share;
use super::{OctaviaContext, OctaviaPlan};

/// The settings that a balancer keeps after it is taken over, although its Service asks for something else.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    /// It has no monitor, though the policy is `Local`.
    pub lack_of_monitor: bool,
    /// Its floating IP is not `spec.loadBalancerIP`.
    pub address: bool,
    pub affinity: bool,
}

pub(super) fn kept(cx: &OctaviaContext<'_, '_>, share: &Share<'_>, plan: &mut OctaviaPlan<'_>) -> Kept {
    plan.assessment.kept = Some(Default::default());
    let mut keeps =
        |difference: Option<_>| difference.is_some_and(|one| plan.assessment.keeps(cx.request, one));
    Kept {
        lack_of_monitor: keeps(monitor(cx, share)),
        address: keeps(address(cx, share)),
        affinity: keeps(affinity(cx, share)),
    }
}

/// The difference for a `Local` Service whose pools have no monitor. Adding one would fail every member if a firewall
/// blocks the port, or if the Service has no endpoints of its own.
fn monitor(cx: &OctaviaContext<'_, '_>, share: &Share<'_>) -> Option<Difference> {
    let port = cx.service.spec.health_check_node_port?;
    let is_implied = cx.options.has_monitor.is_none() && !cx.config.creates_monitors;
    let has_none = share.backends().next().is_some() && share.backends().all(|one| one.monitor.is_none());
    (is_implied && has_none).then(|| Difference {
        setting: "externalTrafficPolicy",
        value: format!("Local, on port {port}"),
        kept: "sending to every member, with no health monitor".to_owned(),
        offer: "add a monitor, which only Nodes with a pod of the Service pass".to_owned(),
        otherwise: "set enable-health-monitor to false".to_owned(),
    })
}

fn address(cx: &OctaviaContext<'_, '_>, share: &Share<'_>) -> Option<Difference> {
    let wanted = cx.requested_address().filter(|ip| ip.is_ipv4() && !cx.options.is_internal)?;
    let attached = cx.floating_ips_on(share.balancer);
    // A floating IP that has been detached still counts as the Service's address.
    let loose = || cx.neutron.floating_ips().find(|floating| cx.was_published(floating.address));
    let present = attached.first().copied().or_else(loose)?.address;
    let differs = present != wanted && attached.iter().all(|floating| floating.address != wanted);
    (differs && cx.owns(share.balancer)).then(|| Difference {
        setting: "loadBalancerIP",
        value: wanted.to_string(),
        kept: format!("the floating IP {present}"),
        offer: format!("move to {wanted}"),
        otherwise: "remove spec.loadBalancerIP".to_owned(),
    })
}

fn affinity(cx: &OctaviaContext<'_, '_>, share: &Share<'_>) -> Option<Difference> {
    let is_wanted = cx.service.spec.has_client_ip_affinity;
    let (wanted, present) = if is_wanted { ("ClientIP", "None") } else { ("None", "ClientIP") };
    share.backends().any(|backend| backend.pool.is_sticky() != is_wanted).then(|| Difference {
        setting: "sessionAffinity",
        value: wanted.to_owned(),
        kept: format!("the session affinity {present}"),
        offer: format!("change it to {wanted}"),
        otherwise: format!("set spec.sessionAffinity to {present}"),
    })
}
