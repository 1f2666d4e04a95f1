//! Whether each Node is a target of a balancer, and the Findings about those that are missing or unhealthy.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::cluster::{Node, Service};
use crate::{Code, Finding, abridged};

#[derive(Clone, Debug)]
pub struct TargetRow<'w> {
    pub node: &'w Node,
    pub status: TargetStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetStatus {
    Target(TargetHealth),
    /// It should be a target, and a change makes it one.
    Missing,
    /// It is not meant to be one, for this reason.
    Excluded(Cow<'static, str>),
    /// It should be one and cannot.
    LeftOut {
        why: Cow<'static, str>,
        fix: &'static str,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetHealth {
    Healthy,
    Unhealthy,
    /// There is no check, or no result yet.
    Unknown,
}

pub(super) fn findings(service: &Service, rows: &[TargetRow<'_>]) -> Vec<Finding> {
    let is_served =
        |row: &TargetRow<'_>| matches!(row.status, TargetStatus::Target(_) | TargetStatus::Missing);
    let absence = if rows.iter().any(is_served) { left_out(rows) } else { Some(unavailable(rows)) };
    absence.into_iter().chain(unhealthy(service, rows)).collect()
}

/// Ignores uninitialised Nodes: they have Findings of their own, and most are initialised within moments.
fn left_out(rows: &[TargetRow<'_>]) -> Option<Finding> {
    let missed = || rows.iter().filter(|row| row.fix().is_some() && !row.node.is_uninitialized());
    let fix = missed().find_map(TargetRow::fix)?;
    let finding = Finding::new(Code::TargetLeftOut, "the load balancer does not serve every Node", fix);
    Some(with_reasons(finding, missed()))
}

fn unavailable(rows: &[TargetRow<'_>]) -> Finding {
    let fix = rows.iter().find_map(TargetRow::fix).unwrap_or(
        "add a Node that may be a target, or take the exclusion off one; the address stays meanwhile",
    );
    with_reasons(Finding::new(Code::UnAvailableLoadBalancer, "no Node can be a target", fix), rows.iter())
}

fn with_reasons<'a>(finding: Finding, rows: impl Iterator<Item = &'a TargetRow<'a>>) -> Finding {
    const NAMES_PER_LINE: usize = 8;
    const MOST_LINES: usize = 25;
    let mut nodes_by_reason = BTreeMap::<&str, Vec<&str>>::new();
    for row in rows {
        if let TargetStatus::Excluded(why) | TargetStatus::LeftOut { why, .. } = &row.status {
            nodes_by_reason.entry(why).or_default().push(&row.node.name);
        }
    }
    // Each reason gets its share of the lines, and its last line counts the Nodes that remain.
    let share = (MOST_LINES / nodes_by_reason.len().max(1)).max(1);
    let lines = nodes_by_reason.iter().flat_map(|(why, nodes)| {
        let (listed, rest) =
            nodes.split_at(((nodes.len() - 1) / NAMES_PER_LINE).min(share - 1) * NAMES_PER_LINE);
        listed.chunks(NAMES_PER_LINE).chain([rest]).map(move |names| (abridged(names), why))
    });
    lines.take(MOST_LINES).fold(finding, |finding, (names, why)| finding.with(names, why))
}

fn unhealthy(service: &Service, rows: &[TargetRow<'_>]) -> Option<Finding> {
    let having = |health| rows.iter().filter(move |row| row.status == TargetStatus::Target(health));
    let are_all_down = having(TargetHealth::Healthy).chain(having(TargetHealth::Unknown)).next().is_none();
    let is_local = service.spec.health_check_node_port.is_some();
    // Under the Local policy, a Node without a pod is meant to fail the check.
    having(TargetHealth::Unhealthy).next().filter(|_| are_all_down || !is_local)?;
    let message =
        format!("{} the health check", if are_all_down { "every target fails" } else { "targets fail" });
    let fix =
        "check that the Service has ready pods, and that no firewall keeps the balancer from the node ports";
    let names = abridged(having(TargetHealth::Unhealthy).map(|row| &row.node.name));
    Some(Finding::new(Code::TargetUnhealthy, message, fix).with("unhealthy", names))
}

impl TargetRow<'_> {
    fn fix(&self) -> Option<&'static str> {
        if let TargetStatus::LeftOut { fix, .. } = self.status { Some(fix) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_that_is_left_out_is_named_up_to_a_bound() {
        let said = |count: usize| {
            let nodes: Vec<_> =
                (1..=count).map(|n| Node { name: format!("n{n}"), ..Node::default() }).collect();
            let row = |node| TargetRow { node, status: TargetStatus::Excluded("no".into()) };
            findings(&Service::default(), &nodes.iter().map(row).collect::<Vec<_>>())[0].to_string()
        };
        assert!(said(16).contains("n8: no; n9, ") && said(16).contains("n16: no. Fix"));
        assert!(said(5000).contains("n200 and 4800 more: no"));
    }
}
