use std::collections::BTreeMap;

use crate::snapshot::{Claim, StorageClass};
use kubemoor_core::abridged;
use kubemoor_core::keys::Topology;

use super::volumes;
use crate::checks::pods::volume_of;
use crate::checks::storage::{capacities, describe};
use crate::input::DoctorInput;
use crate::report::Story;

pub(super) fn claim_state(input: &DoctorInput, claim: &Claim) -> String {
    if let Some(name) = &claim.volume {
        let Some(volume) = volume_of(input, claim) else { return format!("bound to {name}") };
        let nodes =
            input.world.cluster.nodes().filter(|node| volume.admits(&node.name, |key| node.label(key)));
        return format!("bound to {name}; Nodes that can use it: {}", abridged(nodes.map(|node| &node.name)));
    }
    let Some(name) = &claim.class else {
        return "it names no class, and waits for a volume that fits".to_owned();
    };
    match class_of(input, claim) {
        Some(class) if class.waits_for_pod => {
            format!("it gets a volume of class {name} once a pod of it has a Node")
        }
        None if input.snapshot.classes.is_known() => {
            format!("it waits for class {name}, which does not exist")
        }
        _ => format!("it waits for a volume of class {name}"),
    }
}

fn class_of<'a>(input: &'a DoctorInput, claim: &Claim) -> Option<&'a StorageClass> {
    input.snapshot.classes.iter().find(|class| Some(&class.name) == claim.class.as_ref())
}

pub(super) fn tell_claim(input: &DoctorInput, claim: &Claim) -> Story {
    let mut story = Story::of(claim);
    story.fact("state", claim_state(input, claim));
    story.fact("size", &claim.size);
    let pods = input
        .snapshot
        .pods
        .iter()
        .filter(|pod| pod.namespace == claim.namespace && pod.claims.contains(&claim.name));
    story.fact("pods", abridged(pods.map(|pod| &pod.name)));
    if let Some(class) = class_of(input, claim).filter(|_| claim.volume.is_none()) {
        add_zones(input, class, &mut story);
    }
    volumes::add_to_claim(input, claim, &mut story);
    story
}

pub(super) fn tell_class(input: &DoctorInput, class: &StorageClass) -> Story {
    let mut story = Story::of(class);
    story.fact("driver", &class.provisioner);
    story.fact("binds", if class.waits_for_pod { "once a pod has a Node" } else { "at once" });
    let claims = input.snapshot.claims.iter().filter(|claim| claim.class.as_ref() == Some(&class.name));
    let (bound, waiting): (Vec<_>, Vec<_>) = claims.partition(|claim| claim.volume.is_some());
    story.fact("claims", format!("{} bound, {} waiting", bound.len(), waiting.len()));
    if let Some((_, secret)) = class.stage_secret() {
        story.fact("stage Secret", secret);
    }
    add_zones(input, class, &mut story);
    volumes::add_to_class(input, &bound, &mut story);
    story
}

/// What the driver publishes, beside what the cloud says.
fn add_zones(input: &DoctorInput, class: &StorageClass, story: &mut Story) {
    let mut zones = BTreeMap::<String, [Option<String>; 2]>::new();
    for capacity in capacities(input, class) {
        let zone = capacity.topology.get(Topology::Zone.keys()[0]).cloned();
        zones.entry(zone.unwrap_or_else(|| abridged(capacity.topology.values()))).or_default()[0] =
            Some(capacity.quantity.clone());
    }
    let reports = input.storage.get(&class.name).map_or(&[][..], Vec::as_slice);
    for report in reports.iter().take(1) {
        story.fact("storage", &report.name);
    }
    for zone in reports.iter().flat_map(|report| &report.zones) {
        zones.entry(zone.zone.clone()).or_default()[1] = Some(describe(&zone.state));
    }
    let rows = zones
        .into_iter()
        .map(|(zone, [published, actual])| [zone, abridged(published), actual.unwrap_or("?".to_owned())]);
    story.table(&["ZONE", "PUBLISHED CAPACITY", "IN THE CLOUD"], rows);
}
