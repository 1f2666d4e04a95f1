use std::collections::BTreeSet;

use kubemoor_core::cloud::Power;
use kubemoor_core::cluster::{Field, Node, NodeMarks, Readiness, Taint};
use kubemoor_core::keys::{self, Topology};
use kubemoor_core::nodes::{self, Identified};
use kubemoor_core::{Address, abridged};

use crate::checks::hosts::host_of;
use crate::input::DoctorInput;
use crate::plans::PlannedNode;
use crate::report::Story;

const LONGEST_HOST: usize = 32;
const OTHERS: &str = "not Kubemoor's";

/// The Node as it is and as it should be, with what explains the difference.
struct Sides<'a> {
    actual: &'a Node,
    planned: Node,
    /// Before the plan, and after it.
    marks: [NodeMarks; 2],
    found: Option<Identified<'a>>,
}

pub(super) fn tell(input: &DoctorInput, PlannedNode { node, plan }: &PlannedNode<'_>) -> Story {
    let (node, planned) = (*node, plan.applied_to(node).unwrap_or_else(|| (*node).clone()));
    let marks = [node, &planned].map(|node| NodeMarks::parse(node.annotation(keys::MANAGED)));
    let sides = Sides { actual: node, planned, marks, found: nodes::identify(&input.world, node) };

    let mut story = Story::of(node);
    story.fact(
        "state",
        match node.readiness {
            Readiness::Ready => "Ready",
            Readiness::NotReady => "not Ready",
            Readiness::Silent => "its kubelet has stopped reporting",
        },
    );
    story.fact("provider ID", abridged(&node.provider_id));
    story.fact("system UUID", abridged(node.system_uuid));
    match &sides.found {
        Some(found) => {
            let power = match found.instance.power {
                Power::Running => ", running",
                Power::Stopped => ", switched off",
                Power::Indefinite | Power::Unknown => "",
            };
            story.fact("instance", format!("{}{power}", found.title));
            story.fact("matched by", &found.basis);
            story.fact("NodeGroups", abridged(&plan.membership.groups));
        }
        None => story
            .fact("instance", if input.has_cloud() { "none is found" } else { "the cloud was not asked" }),
    }
    if let Some(host) = host_of(input, node) {
        story.fact("host", host);
    }
    story.table(
        &["LABEL", "ACTUAL", "WANTED", "SOURCE"],
        sides.labels().into_iter().map(|row| with_short_host(input, row)),
    );
    story.table(&["TAINT", "ACTUAL", "WANTED", "SOURCE"], sides.taints());
    story.table(&["ADDRESS", "ACTUAL", "WANTED", "SOURCE"], sides.addresses());
    super::volumes::add_to_node(input, node, &mut story);
    story
}

/// A host's name may be a hash that would leave no room for the table. The story has it whole above.
fn with_short_host(input: &DoctorInput, [key, actual, wanted, source]: [String; 4]) -> [String; 4] {
    let is_host = input.clouds.iter().filter_map(|cloud| cloud.hosts).any(|hosts| hosts.label == key);
    let short =
        |value: String| if is_host && value.len() > LONGEST_HOST { format!("{value:.8}…") } else { value };
    let (actual, wanted) = (short(actual), short(wanted));
    [key, actual, wanted, source]
}

fn shown(value: Option<&str>) -> String {
    value.map_or("-", |value| if value.is_empty() { "\"\"" } else { value }).to_owned()
}

fn union<'a, T: PartialEq>(first: &'a [T], second: &'a [T]) -> impl Iterator<Item = (&'a T, [String; 2])> {
    let all = first.iter().chain(second.iter().filter(|item| !first.contains(item)));
    all.map(move |item| {
        (item, [first, second].map(|list| if list.contains(item) { "yes" } else { "no" }.to_owned()))
    })
}

impl Sides<'_> {
    /// The desired value, or `?` if the instance was not found and so the value is unknown.
    fn wanted(&self, value: String) -> String {
        if self.found.is_some() { value } else { "?".to_owned() }
    }

    fn assigner(&self, field: &Field) -> Option<String> {
        let assignment = self.marks.iter().rev().find_map(|marks| marks.assigned.get(field))?;
        Some(
            assignment
                .group
                .as_ref()
                .map_or("the instance's own labels".to_owned(), |group| format!("NodeGroup {group}")),
        )
    }

    fn labels(&self) -> Vec<[String; 4]> {
        let instance = self.found.as_ref().map(|found| found.instance);
        let expected = Topology::ALL.map(|topology| topology.keys()[0]);
        let present = self.actual.labels.keys().chain(self.planned.labels.keys());
        let row = |key: &str| {
            let planned = self.planned.label(key);
            let topology = Topology::ALL.into_iter().find(|topology| topology.keys().contains(&key));
            let is_the_clouds = instance
                .is_some_and(|instance| instance.labels.iter().any(|label| label.key == key))
                || self.marks.iter().any(|marks| marks.labels.contains_key(key));
            let (wanted, source) = match (self.assigner(&Field::Label(key.to_owned())), topology) {
                (Some(source), _) => (self.wanted(shown(planned)), source),
                (None, Some(topology)) => {
                    let value = instance.and_then(|instance| instance.topology(topology));
                    let held = if value.is_some() && value != planned { ", held back" } else { "" };
                    (
                        self.wanted(shown(value.or(planned))),
                        format!("the instance's {}{held}", topology.noun()),
                    )
                }
                (None, None) if is_the_clouds => (self.wanted(shown(planned)), "the cloud".to_owned()),
                (None, None) => (String::new(), OTHERS.to_owned()),
            };
            [key.to_owned(), shown(self.actual.label(key)), wanted, source]
        };
        let mut rows: Vec<_> =
            present.chain(expected).collect::<BTreeSet<_>>().into_iter().map(row).collect();
        rows.sort_by_key(|[.., source]| source == OTHERS);
        rows
    }

    fn taints(&self) -> Vec<[String; 4]> {
        let row = |(taint, [actual, wanted]): (&Taint, [String; 2])| {
            let source = match &*taint.key {
                keys::UNINITIALIZED_TAINT => Some("the kubelet, until the Node is initialised".to_owned()),
                keys::SHUTDOWN_TAINT => Some("the instance's power state".to_owned()),
                keys::MAINTENANCE_TAINT => Some("the host's maintenance".to_owned()),
                keys::OUT_OF_SERVICE_TAINT if !self.actual.is_declared_off() => Some("failover".to_owned()),
                key => self.assigner(&Field::Taint { key: key.to_owned(), effect: taint.effect.clone() }),
            };
            let wanted = if source.is_some() { self.wanted(wanted) } else { String::new() };
            [taint.to_string(), actual, wanted, source.unwrap_or(OTHERS.to_owned())]
        };
        union(&self.actual.taints, &self.planned.taints).map(row).collect()
    }

    fn addresses(&self) -> Vec<[String; 4]> {
        let row = |(address, [actual, wanted]): (&Address, [String; 2])| {
            let is_the_clouds = |found: &Identified<'_>| found.instance.addresses.contains(address);
            let source = match address.ip() {
                Some(ip) if self.actual.provided_ips().any(|provided| provided == ip) => {
                    "the kubelet's --node-ip"
                }
                _ if self.found.as_ref().is_some_and(is_the_clouds) => "the cloud",
                None if address.value == self.actual.name => "the Node's name",
                _ if self.found.is_some() => "the kubelet, or an earlier controller",
                _ => "?",
            };
            [address.to_string(), actual, self.wanted(wanted), source.to_owned()]
        };
        union(&self.actual.addresses, &self.planned.addresses).map(row).collect()
    }
}
