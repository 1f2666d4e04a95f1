//! `plan`: the planners' writes, in words.

use std::collections::BTreeMap;

use kubemoor_core::cloud::{CloudChange, Verb};
use kubemoor_core::cluster::{ConditionChange, Node, Taint};
use kubemoor_core::nodes::NodePlan;
use kubemoor_core::services::ServicePatch;
use kubemoor_core::{abridged, keys};

use crate::checks;
use crate::input::DoctorInput;
use crate::plans::{PlannedNode, PlannedService};
use crate::report::{ChangeAction, PlannedChange, ReportForm};
use crate::{Object, Report};

impl DoctorInput {
    /// What `run` would change, and what it would then report.
    pub fn plan(mut self) -> Report {
        let mut report = checks::begin(&self);
        report.form = ReportForm::Plan;
        report.unread.retain(|kind| matches!(&**kind, "services" | "persistentvolumes" | "nodegroups"));
        let nodes = self.plan_nodes();
        checks::note_volumes(&self, &nodes, &mut report);
        for planned in &nodes {
            report.changes.extend(of_node(planned));
            checks::add_planned(&self, &mut report, &planned.node.into(), &planned.plan.findings);
        }
        for (group, status, finding) in self.plan_groups(&nodes) {
            let object = Object::new("NodeGroup", "", &group.name);
            let mut list = ChangeList::of(object.clone());
            if group.status.as_ref() != Some(&status) && group.servers().is_none() {
                list.mark(ChangeAction::Update, format!("status: {} members", status.member_count));
            }
            report.changes.extend(list.changes);
            checks::add_planned(&self, &mut report, &object, finding.as_slice());
        }

        let approvals = checks::certificates::check(&self, &mut report);
        let servers = checks::servers::check(&self, &mut report);
        report.changes.extend(approvals.into_iter().chain(servers));

        // Targets and routes follow from the Nodes as they will be.
        let outcomes: Vec<_> =
            nodes.iter().map(|one| (one.node.name.clone(), one.plan.applied_to(one.node))).collect();
        for (name, outcome) in outcomes {
            match outcome {
                Some(node) => _ = self.world.cluster.upsert(node, jiff::Timestamp::UNIX_EPOCH),
                None => self.world.cluster.remove(&name),
            }
        }
        self.plan_routes();
        for change in self.networks.iter().flat_map(|network| &network.routes.described) {
            let object = change.node.as_ref().map(|node| Object::new("Node", "", node));
            report.changes.push(in_cloud(object, change));
        }
        for planned in self.plan_services() {
            report.changes.extend(of_service(&planned));
            let findings = planned.conclusion.findings.as_deref().unwrap_or_default();
            checks::add_planned(&self, &mut report, &planned.service.into(), findings);
        }
        checks::note_planner_coverage(&self, &mut report);
        report
    }
}

/// The changes to one object.
struct ChangeList {
    object: Object,
    changes: Vec<PlannedChange>,
}

impl ChangeList {
    fn of(object: Object) -> Self {
        Self { object, changes: Vec::new() }
    }

    fn push(&mut self, action: ChangeAction, summary: String) -> &mut PlannedChange {
        let object = Some(self.object.clone());
        self.changes.push_mut(PlannedChange {
            object,
            action,
            summary,
            is_destructive: false,
            is_bookkeeping: false,
        })
    }

    fn mark(&mut self, action: ChangeAction, summary: String) {
        self.push(action, summary).is_bookkeeping = true;
    }

    fn edits<'a>(
        &mut self,
        noun: &str,
        present: impl Fn(&str) -> Option<&'a str>,
        edits: &BTreeMap<String, Option<String>>,
    ) {
        for (key, value) in edits {
            let (action, summary) = match (present(key), value) {
                (None, value) => {
                    (ChangeAction::Add, format!("{noun} {key}={}", value.as_deref().unwrap_or_default()))
                }
                (Some(old), Some(new)) => (ChangeAction::Update, format!("{noun} {key}: {old} -> {new}")),
                (Some(old), None) => (ChangeAction::Remove, format!("{noun} {key}={old}")),
            };
            if [keys::MANAGED, keys::ACCOUNT, keys::SERVED_CLASS, keys::SERVED_CLOUD].contains(&&**key) {
                self.mark(action, format!("{noun} {key}"))
            } else {
                self.push(action, summary).is_destructive = action == ChangeAction::Remove
            }
        }
    }

    fn condition(&mut self, is_present: bool, change: Option<&ConditionChange>) {
        let action = if is_present { ChangeAction::Update } else { ChangeAction::Add };
        match change {
            Some(ConditionChange::Set(new)) => {
                self.mark(action, format!("condition {}: {}", keys::CONDITION, new.reason))
            }
            Some(ConditionChange::Remove) => {
                self.mark(ChangeAction::Remove, format!("condition {}", keys::CONDITION))
            }
            None => {}
        }
    }

    fn addresses(&mut self, node: &Node, plan: &NodePlan) {
        let Some(wanted) = &plan.status.addresses else { return };
        for address in wanted.iter().filter(|address| !node.addresses.contains(address)) {
            self.push(ChangeAction::Add, format!("address {address}"));
        }
        for address in node.addresses.iter().filter(|address| !wanted.contains(address)) {
            self.push(ChangeAction::Remove, format!("address {address}")).is_destructive = true;
        }
        // Kubernetes uses the first address of each type, so a change of order matters.
        let kept = wanted.iter().filter(|address| node.addresses.contains(address));
        if !kept.eq(node.addresses.iter().filter(|address| wanted.contains(address))) {
            self.push(ChangeAction::Update, format!("order of addresses: {}", abridged(wanted)));
        }
    }

    fn taints(&mut self, present: &[Taint], wanted: &[Taint]) {
        for taint in wanted.iter().filter(|taint| !present.contains(taint)) {
            self.push(ChangeAction::Add, format!("taint {taint}")).is_destructive =
                taint.effect == "NoExecute";
        }
        for taint in present.iter().filter(|taint| !wanted.contains(taint)) {
            self.push(ChangeAction::Remove, format!("taint {taint}"));
        }
    }
}

pub(crate) fn of_node(&PlannedNode { node, ref plan }: &PlannedNode<'_>) -> Vec<PlannedChange> {
    let mut list = ChangeList::of(node.into());
    if plan.delete {
        let summary = "delete the Node, once a second read agrees that its instance is gone";
        list.push(ChangeAction::Remove, summary.to_owned()).is_destructive = true;
        return list.changes;
    }
    if let Some(id) = &plan.spec.provider_id {
        list.push(ChangeAction::Add, format!("provider ID {id}, which can never be changed"));
    }
    list.addresses(node, plan);
    list.edits("label", |key| node.label(key), &plan.spec.labels);
    list.taints(&node.taints, plan.spec.taints.as_deref().unwrap_or(&node.taints));
    list.edits("annotation", |key| node.annotation(key), &plan.spec.annotations);
    if let Some(is_routed) = plan.status.is_routed {
        let status = if is_routed { "False" } else { "True" };
        list.push(ChangeAction::Update, format!("condition {}: {status}", keys::NETWORK_UNAVAILABLE));
    }
    list.condition(node.condition.is_some(), plan.status.condition.as_ref());
    list.changes.extend(plan.intent.iter().map(|change| in_cloud(Some(node.into()), change)));
    list.changes
}

pub(crate) fn of_service(planned: &PlannedService<'_>) -> Vec<PlannedChange> {
    let service = planned.service;
    let mut list = ChangeList::of(service.into());
    let write = |list: &mut ChangeList, patch: &ServicePatch| {
        list.edits("annotation", |key| service.annotation(key), &patch.annotations);
        if let Some(ingress) = &patch.ingress {
            let summary = format!("ingress: {} -> {}", abridged(&service.ingress), abridged(ingress));
            let is_lost = |old: &_| ingress.iter().all(|new| new.to_string() != ToString::to_string(old));
            list.push(ChangeAction::Update, summary).is_destructive = service.ingress.iter().any(is_lost);
        }
        list.condition(service.condition.is_some(), patch.condition.as_ref());
        if let Some(record) = &patch.record {
            let action = match (&service.record, record) {
                (None, _) => ChangeAction::Add,
                (_, None) => ChangeAction::Remove,
                _ => ChangeAction::Update,
            };
            list.mark(action, format!("condition {}", keys::SERVICE_RECORD));
        }
        if let Some(has) = patch.has_finalizer {
            list.push(
                if has { ChangeAction::Add } else { ChangeAction::Remove },
                format!("finalizer {}", keys::BALANCER_FINALIZER),
            );
        }
    };
    for planned in planned.other.as_deref().into_iter().chain([planned]) {
        for claim in planned.claim.iter() {
            write(&mut list, &claim.patch);
        }
        list.changes.extend(planned.changes.iter().map(|change| in_cloud(Some(service.into()), change)));
        write(&mut list, &planned.conclusion.patch);
    }
    list.changes
}

fn in_cloud(object: Option<Object>, change: &CloudChange) -> PlannedChange {
    let action = match change.key.verb {
        Verb::Add => ChangeAction::Add,
        Verb::Update => ChangeAction::Update,
        Verb::Remove => ChangeAction::Remove,
    };
    let summary = format!("in the cloud: {}", change.summary);
    PlannedChange {
        object,
        action,
        summary,
        is_destructive: change.is_destructive,
        is_bookkeeping: change.is_marking,
    }
}
