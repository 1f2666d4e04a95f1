use kubemoor_core::abridged;
use kubemoor_core::cluster::Readiness;

use super::storage::claim_state;
use crate::Object;
use crate::checks::pods::{Claims, fits};
use crate::input::DoctorInput;
use crate::report::Story;
use crate::snapshot::{Pod, Workload};

/// Only a kubelet updates a pod's phase, so the pods of a dead Node seem to run for ever.
fn state(input: &DoctorInput, pod: &Pod) -> String {
    let node = pod.node.as_ref().and_then(|name| input.world.cluster.node(name));
    match node.map(|node| node.readiness) {
        Some(Readiness::Silent) if pod.deadline.is_none() => {
            "not known, as its Node has stopped reporting".to_owned()
        }
        _ => pod.state().to_owned(),
    }
}

pub(super) fn tell_stateful_set(input: &DoctorInput, set: &Workload) -> Story {
    let mut story = Story::of(set);
    let is_its = |pod: &&Pod| {
        pod.namespace == set.namespace
            && pod.owner.as_ref().is_some_and(|owner| owner.kind == set.kind && owner.name == set.name)
    };
    let pods: Vec<_> = input.snapshot.pods.iter().filter(is_its).collect();
    story.fact("replicas", format!("{} of {} are ready", set.ready, set.replicas.unwrap_or_default()));
    for event in input.warnings(&story.object, Default::default()).take(1) {
        story.fact(&event.reason, &event.message);
    }
    let row = |pod: &&Pod| [pod.name.clone(), abridged(&pod.node), abridged(&pod.claims), state(input, pod)];
    story.table(&["POD", "NODE", "CLAIMS", "STATE"], pods.iter().map(row));
    for pod in pods {
        story.parts.push(pod.into());
        story
            .parts
            .extend(pod.claims.iter().map(|name| Object::new("PersistentVolumeClaim", &pod.namespace, name)));
    }
    story
}

pub(super) fn tell(input: &DoctorInput, pod: &Pod) -> Story {
    let mut story = Story::of(pod);
    story.fact("state", state(input, pod));
    story.fact("Node", abridged(&pod.node));
    story.fact("owner", abridged(pod.owner.iter().map(|owner| format!("{} {}", owner.kind, owner.name))));
    let claims = Claims::of(input);
    story.table(
        &["CLAIM", "STATE"],
        pod.claims.iter().map(|name| {
            let unknown = || {
                input
                    .snapshot
                    .claims
                    .unread()
                    .map_or("it does not exist".to_owned(), |why| why.explain("persistentvolumeclaims"))
            };
            [name.clone(), claims.get(pod, name).map_or_else(unknown, |claim| claim_state(input, claim))]
        }),
    );
    let fits = pod.placement.iter().flat_map(|placement| fits(input, placement));
    story.table(
        &["NODES", "WHAT KEEPS IT OFF"],
        fits.map(|fit| {
            let reasons: Vec<_> = fit.misfits.iter().map(ToString::to_string).collect();
            let reasons = if reasons.is_empty() {
                "neither selector, affinity nor taints".to_owned()
            } else {
                reasons.join("; ")
            };
            [abridged(fit.nodes), reasons]
        }),
    );
    story
}
