//! NodeGroups: which instances they select, what they give them, and what their status says.

mod selector;
mod spec;
mod status;

use std::collections::BTreeMap;

pub use self::selector::{GroupSelector, KopsSelector};
pub(crate) use self::spec::is_default;
pub use self::spec::{GroupTaint, NodeGroup, NodeGroupSpec, limits};
pub use self::status::{Conflict, ConflictStatus, GroupStatus, Membership, statuses};
use crate::Fix;
use crate::{Code, Finding, Severity};

/// The NodeGroups as they were last seen.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub by_name: BTreeMap<String, NodeGroup>,
    /// Whether they have ever been listed.
    pub was_listed: bool,
    /// Why they cannot be read just now.
    pub outage: Option<Outage>,
    /// The gravest Finding about each group's servers, by the group's name.
    pub server_findings: BTreeMap<String, Finding>,
}

/// Why NodeGroups cannot be read. The strings are the API server's error messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outage {
    NotInstalled,
    Forbidden(String),
    Failing(String),
}

impl Groups {
    pub fn listed(groups: impl IntoIterator<Item = NodeGroup>) -> Self {
        let by_name = groups.into_iter().map(|group| (group.name.clone(), group)).collect();
        Self { by_name, was_listed: true, ..Self::default() }
    }

    /// Whether `by_name` is complete, so that a group missing from it is known not to exist.
    pub fn is_whole(&self) -> bool {
        match self.outage {
            None => self.was_listed,
            // Removing the CRD deletes its objects first, and each deletion was seen.
            Some(Outage::NotInstalled) => self.was_listed && self.by_name.is_empty(),
            Some(_) => false,
        }
    }

    /// Whether NodeGroups have never been listed and the API server is failing, so that unknown groups may exist.
    pub fn is_blind(&self) -> bool {
        !self.was_listed && matches!(self.outage, Some(Outage::Failing(_)))
    }

    /// The Finding for the outage. It is only Info if the CRD or the permission is missing, as NodeGroups are optional.
    pub fn outage_finding(&self) -> Option<Finding> {
        let (cause, fix, severity) = match self.outage.as_ref()? {
            Outage::NotInstalled => (
                "the CRD is not installed",
                Fix::command("to use them, run: ", "kubemoor crds | kubectl apply -f -"),
                Severity::Info,
            ),
            Outage::Forbidden(cause) => (
                cause.as_str(),
                "to use them, let the controller list and watch nodegroups.kubemoor.dev, and patch their status".into(),
                Severity::Info,
            ),
            Outage::Failing(cause) => {
                (cause.as_str(), "check the API server; Kubemoor keeps trying".into(), Severity::Warning)
            }
        };
        let finding = Finding::new(Code::NodeGroupsUnreadable, "NodeGroups cannot be read", fix);
        Some(finding.with("cause", cause).at(severity))
    }
}
