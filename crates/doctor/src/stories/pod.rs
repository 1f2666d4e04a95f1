use crate::snapshot::Pod;
use kubemoor_core::abridged;

use super::storage::claim_state;
use crate::checks::pods::{Claims, fits};
use crate::input::DoctorInput;
use crate::report::Story;

pub(super) fn tell(input: &DoctorInput, pod: &Pod) -> Story {
    let mut story = Story::of(pod);
    story.fact(
        "state",
        pod.trouble.as_ref().map_or_else(|| pod.phase.clone(), |trouble| format!("{}, {trouble}", pod.phase)),
    );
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
