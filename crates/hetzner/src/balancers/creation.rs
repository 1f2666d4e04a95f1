//! A Service that has no balancer yet.

use kubemoor_core::cloud::CloudChange;
use kubemoor_provider::misconfigured;

use super::diff::Diff;
use super::{listeners, ownership, targets};
use crate::cloud::api::requests::{Algorithm, HcloudRequest, NewBalancer};

/// How many targets a type takes. It is only a guess for an unknown type, whose further targets are added later.
fn most_targets(kind: &str) -> usize {
    match kind {
        "lb31" => 150,
        "lb21" => 75,
        _ => 25,
    }
}

/// Asks for the balancer with its listeners and targets, which would otherwise cost two calls each. If Hetzner refuses
/// that, an empty one is made, and later plans add the parts one by one.
pub(super) fn plan(diff: &mut Diff<'_, '_>) {
    let options = &diff.desired.options;
    let Some(place) = options.location.as_ref().or(options.network_zone.as_ref()) else {
        let fix = "annotate the Service with load-balancer.hetzner.cloud/location, or set HCLOUD_LOAD_BALANCERS_LOCATION";
        return diff.report(misconfigured("a new load balancer needs a location or a network zone", fix));
    };
    // Withdraw the published address: Hetzner may soon give the IP of a deleted balancer to another customer.
    diff.plan.assessment.ingress = Some(Vec::new());
    diff.plan.assessment.kept = Some(Default::default());
    let name = ownership::wanted_name(diff.request.service);
    let kind = options.kind.as_deref().unwrap_or("lb11").to_ascii_lowercase();
    let change = CloudChange::add("balancer", format!("create load balancer {name:?}, an {kind} in {place}"));

    // The create request cannot name a private address or subnet, so such a balancer is attached later.
    let can_attach = options.private_ip.is_none() && options.private_subnet.is_none();
    let (place, room) = (place.to_ascii_lowercase(), most_targets(&kind));
    let empty = NewBalancer {
        name: Some(name),
        load_balancer_type: Some(kind),
        location: options.location.is_some().then(|| place.clone()),
        network_zone: options.location.is_none().then_some(place),
        algorithm: options.algorithm.map(|kind| Algorithm { kind: kind.to_owned() }),
        labels: Some(ownership::marks(diff.request)),
        public_interface: Some(options.is_private_only != Some(true)),
        network: diff.observed.network.as_ref().filter(|_| can_attach).map(|network| network.id),
        ..NewBalancer::default()
    };

    // Under `keep-foreign`, each part must be labelled before it is added.
    if options.keeps_foreign != Some(true) {
        let can_reach_targets = empty.network.is_some() || !options.uses_private_ips;
        let whole = NewBalancer {
            listeners: Some(listeners::for_new_balancer(diff)),
            targets: can_reach_targets.then(|| targets::for_new_balancer(diff, room)),
            ..empty.clone()
        };
        diff.plan.whole_creation = Some(HcloudRequest::CreateBalancer(Box::new(whole)).into());
    }
    diff.write(change, HcloudRequest::CreateBalancer(Box::new(empty)));
}
