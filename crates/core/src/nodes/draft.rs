//! A plan under construction: it keeps only differences, and records them in the Node's marks.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::plan::{NodePlan, Notice};
use crate::address::grouped_by_kind;
use crate::cluster::{ADDRESSES_FIELD, Condition, ConditionChange, Field, Node, NodeMarks, Reverts, Taint};
use crate::finding::abridged;
use crate::{Address, Code, Finding, Settings, Severity, World, keys};

/// How often a reverted field is put right before Kubemoor yields it.
const MAX_REVERTS: u32 = 3;
/// How long a revert counts, and so how long a field stays yielded.
const REVERT_MEMORY: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Draft<'a> {
    pub world: &'a World,
    pub settings: &'a Settings,
    pub node: &'a Node,
    pub now: Timestamp,
    pub plan: NodePlan,
    pub marks: NodeMarks,
    /// What to do with the `CloudSynced` condition. A Node that may be another controller's does not get one.
    pub condition: ConditionPolicy,
    stored_marks: NodeMarks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConditionPolicy {
    Write,
    Remove,
    Leave,
}

impl<'a> Draft<'a> {
    pub fn new(world: &'a World, settings: &'a Settings, node: &'a Node, now: Timestamp) -> Self {
        let marks = NodeMarks::parse(node.annotation(keys::MANAGED));
        let (plan, condition) = (NodePlan::default(), ConditionPolicy::Write);
        Self { world, settings, node, now, plan, stored_marks: marks.clone(), marks, condition }
    }

    pub fn report(&mut self, finding: Finding) {
        self.plan.findings.push(finding);
    }

    pub fn notice(&mut self, reason: &'static str, message: String) {
        self.plan.notices.push(Notice { reason, message: crate::printable(&message) });
    }

    /// The value that the label has once the plan is applied.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.plan.spec.labels.get(key).map_or_else(|| self.node.label(key), Option::as_deref)
    }

    /// The value that the field has once the plan is applied.
    pub fn get(&self, field: &Field) -> Option<&str> {
        match field {
            Field::Label(key) => self.label(key),
            Field::Annotation(key) => self
                .plan
                .spec
                .annotations
                .get(key)
                .map_or_else(|| self.node.annotation(key), Option::as_deref),
            Field::Taint { key, effect } => {
                let taint = self.taints().iter().find(|taint| taint.key == *key && taint.effect == *effect);
                taint.map(|taint| taint.value.as_str())
            }
        }
    }

    /// Sets or removes a field, and leaves the marks to the caller.
    pub fn put(&mut self, field: &Field, value: Option<&str>) {
        let (edits, present) = match field {
            Field::Label(key) => (&mut self.plan.spec.labels, self.node.label(key)),
            Field::Annotation(key) => (&mut self.plan.spec.annotations, self.node.annotation(key)),
            Field::Taint { key, effect } => {
                self.remove_taints(|taint| taint.key == *key && taint.effect == *effect);
                if let Some(value) = value {
                    self.add_taint(Taint {
                        value: value.to_owned(),
                        effect: effect.clone(),
                        ..Taint::no_schedule(key)
                    });
                }
                return;
            }
        };
        if value == present {
            edits.remove(field.key())
        } else {
            edits.insert(field.key().to_owned(), value.map(str::to_owned))
        };
    }

    /// Gives all of `keys` the value, or none of them if another writer keeps reverting one.
    pub fn set_labels(&mut self, keys: &[&str], value: &str) {
        let differing: Vec<_> =
            keys.iter().copied().filter(|key| self.node.label(key) != Some(value)).collect();
        let was_written = |key: &&str| self.marks.labels.get(*key).is_some_and(|written| written == value);
        let reverted: Vec<_> = differing.iter().copied().filter(was_written).collect();
        if self.yields(&reverted, value) {
            return;
        }
        for key in differing {
            self.plan.spec.labels.insert(key.to_owned(), Some(value.to_owned()));
            self.marks.labels.insert(key.to_owned(), value.to_owned());
        }
    }

    /// Removes the labels that Kubemoor set and no longer wants, unless someone has changed them since.
    pub fn prune_labels(&mut self, wanted: &BTreeSet<&str>) {
        for (key, written) in self.marks.labels.extract_if(.., |key, _| !wanted.contains(key.as_str())) {
            if self.node.label(&key) == Some(&written) {
                self.plan.spec.labels.insert(key, None);
            }
        }
    }

    /// Sets an annotation that is never taken back.
    pub fn annotate(&mut self, key: &str, value: &str) {
        if self.node.annotation(key) != Some(value) {
            self.plan.spec.annotations.insert(key.to_owned(), Some(value.to_owned()));
        }
    }

    pub fn set_addresses(&mut self, addresses: &[Address]) {
        let addresses = grouped_by_kind(addresses);
        if addresses == grouped_by_kind(&self.node.addresses) {
            return;
        }
        let text = addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
        let reverted: &[&str] =
            if self.marks.addresses.as_ref() == Some(&text) { &[ADDRESSES_FIELD] } else { &[] };
        if !self.yields(reverted, &text) {
            self.marks.addresses = Some(text);
            self.plan.status.addresses = Some(addresses);
        }
    }

    /// Whether to give up on fields that another writer has reverted. If one was reverted too often, reports that and
    /// returns true. Otherwise counts one more revert of each.
    pub fn yields(&mut self, reverted: &[&str], wanted: &str) -> bool {
        let now = self.now;
        self.marks.reverts.retain(|_, reverts| now.duration_since(reverts.last).abs() < REVERT_MEMORY);
        let count =
            |marks: &NodeMarks, field: &str| marks.reverts.get(field).map_or(0, |reverts| reverts.count);
        if let Some(field) = reverted.iter().find(|field| count(&self.marks, field) >= MAX_REVERTS) {
            self.report(contested(self.node, field, wanted));
            return true;
        }
        for field in reverted {
            let reverts = Reverts { count: count(&self.marks, field) + 1, last: now };
            self.marks.reverts.insert((*field).to_owned(), reverts);
        }
        false
    }

    pub fn taints(&self) -> &[Taint] {
        self.plan.spec.taints.as_deref().unwrap_or(&self.node.taints)
    }

    pub fn add_taint(&mut self, taint: Taint) {
        self.plan.spec.taints.get_or_insert_with(|| self.node.taints.clone()).push(taint);
    }

    pub fn remove_taints(&mut self, unwanted: impl Fn(&Taint) -> bool) {
        if self.taints().iter().any(&unwanted) {
            let taints = self.plan.spec.taints.get_or_insert_with(|| self.node.taints.clone());
            taints.retain(|taint| !unwanted(taint));
        }
    }

    pub fn stays_uninitialized(&self) -> bool {
        self.taints().iter().any(|taint| taint.key == keys::UNINITIALIZED_TAINT)
    }

    /// Describes the label changes so far, with the beta keys left out for brevity.
    pub fn label_summary(&self) -> Option<String> {
        let edits = &self.plan.spec.labels;
        let repeats_stable_key = |key: &str| {
            keys::Topology::ALL
                .map(keys::Topology::keys)
                .iter()
                .any(|[stable, beta]| *beta == key && edits.contains_key(*stable))
        };
        let changes = edits.iter().filter(|(key, _)| !repeats_stable_key(key)).map(|(key, value)| {
            match (value, self.node.label(key)) {
                (Some(value), Some(old)) => format!("{key}={value} (was {old})"),
                (Some(value), None) => format!("{key}={value}"),
                (None, _) => format!("{key} removed"),
            }
        });
        (!edits.is_empty()).then(|| abridged(changes))
    }

    pub fn finish(mut self) -> NodePlan {
        if self.plan.waiting {
            let NodePlan { refresh, reads, leftovers, seeks_proof, wake_at, .. } = self.plan;
            return NodePlan {
                waiting: true,
                refresh,
                reads,
                leftovers,
                seeks_proof,
                wake_at,
                ..NodePlan::default()
            };
        }
        if self.marks != self.stored_marks {
            self.plan.spec.annotations.insert(keys::MANAGED.to_owned(), self.marks.to_annotation());
        }
        if let Some(routes) = self.world.routes.get(&self.node.name) {
            self.plan.findings.extend(routes.findings.iter().cloned());
            self.plan.status.is_routed = routes.is_routed.filter(|&is| self.node.is_routed != Some(is));
            if let Some(record) = &routes.record {
                self.put(&Field::Annotation(keys::ROUTES.to_owned()), record.as_deref());
            }
        }
        self.plan.findings.extend(self.world.refused_writes.get(&self.node.name).cloned());
        self.plan.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        if self.settings.describe_nodes && self.stays_uninitialized() {
            let cause = self.plan.findings.first_mut().filter(|finding| finding.severity > Severity::Info);
            if let Some(cause) = cause {
                let effect = "the Node keeps its \"uninitialized\" taint, so ordinary pods stay off it";
                *cause = cause.clone().with("effect", effect).at(Severity::Error);
            }
        }
        self.plan.status.condition = self.condition_change();
        self.plan
    }

    fn condition_change(&self) -> Option<ConditionChange> {
        let present = self.node.condition.as_ref();
        // If another controller initialises the Nodes, a Node without Findings gets no condition from Kubemoor.
        let has_no_news = !self.settings.describe_nodes && self.plan.findings.is_empty();
        match self.condition {
            ConditionPolicy::Leave => None,
            ConditionPolicy::Write if !has_no_news => {
                let wanted = Condition::of(&self.plan.findings, "The Node agrees with its instance");
                (present != Some(&wanted)).then_some(ConditionChange::Set(wanted))
            }
            ConditionPolicy::Write | ConditionPolicy::Remove => present.map(|_| ConditionChange::Remove),
        }
    }
}

fn contested(node: &Node, field: &str, wanted: &str) -> Finding {
    let writer = node.writers.get(field).map_or("another writer".to_owned(), |name| format!("\"{name}\""));
    let (what, fix) = match field {
        ADDRESSES_FIELD => (
            "the addresses".to_owned(),
            "start the kubelet with --cloud-provider=external, and run no second cloud controller",
        ),
        id => (
            Field::from(id.to_owned()).to_string(),
            if writer.contains("kops-controller") {
                "it copies what kOps wrote on the server; replace the server with a rolling update"
            } else {
                "stop that writer, or make it agree"
            },
        ),
    };
    Finding::new(
        Code::FieldContested,
        format!("{writer} keeps reverting {what}, so Kubemoor yields for an hour"),
        fix,
    )
    .with("wanted", wanted)
}
