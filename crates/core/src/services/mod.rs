//! The Service contract: whose Service it is, which Nodes may be targets, and what to write on it.
//!
//! A provider compares a [`Request`] with what its cloud holds, and returns an [`Assessment`] and the
//! changes to make there. [`review`] may veto them, and [`BalancerPlan::conclude`] turns what is left into the
//! Service's status and Findings.

mod claim;
mod conclusion;
mod delivery;
mod identity;
mod leaks;
mod moving;
mod node_candidates;
mod ownership;
mod placement;
mod plan;
mod review;
mod source_ranges;
mod takeover;
mod targets;
mod usage;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::conclusion::{ServicePatch, ServicePlan, unassessed, withdrawn};
pub use self::delivery::{DeliveredPort, Delivery, Firewall, FirewallRule, Flow, Sender};
pub use self::identity::ClusterIdentity;
pub use self::leaks::{Orphan, leaks};
pub use self::node_candidates::{Admission, Candidate, NodeCandidates, NodeInstance};
pub use self::ownership::{ClusterMark, Ownership, OwnershipAdvice, TargetOwner, taken};
pub use self::placement::{ProbeResult, ServicePlacement, choose_cloud, clouds_to_probe};
pub use self::plan::{BalancerPlan, ObservedBalancers, PlanContext, reviewed_plan};
pub use self::review::review;
pub use self::takeover::Difference;
pub use self::targets::{TargetHealth, TargetRow, TargetStatus};
pub use self::usage::{Backend, BackendAddress, Usage};
use crate::cluster::{Ingress, Service};
use crate::{Finding, Settings, World, keys, parse_bool};

/// What this controller has to do for a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Serve,
    /// Clean up in the cloud, then take off the finalizer.
    Release,
}

impl Intent {
    pub fn towards(service: &Service, settings: &Settings) -> Option<Self> {
        let class = settings.balancer_class.as_deref();
        let is_of_class = service.spec.is_load_balancer && service.spec.class.as_deref() == class;
        // Other controllers use the same finalizer, and a Service of another class is theirs.
        let was_of_class = service.annotation(keys::SERVED_CLASS) == class
            && (class.is_some() || !service.spec.is_load_balancer);
        if is_of_class && !service.deleting {
            Some(Self::Serve)
        } else {
            (service.has_finalizer && (is_of_class || was_of_class)).then_some(Self::Release)
        }
    }
}

/// Everything from the cluster that a provider needs to plan one Service's balancer.
#[derive(Clone, Copy)]
pub struct Request<'a, 'w> {
    pub service: &'a Service,
    pub intent: Intent,
    pub identity: &'a ClusterIdentity,
    pub nodes: &'a NodeCandidates<'w>,
    /// The Nodes that the cloud recently refused as targets. If the number of targets is limited, they are chosen last.
    pub refused_nodes: &'a [String],
    pub world: &'w World,
    pub now: Timestamp,
}

impl Request<'_, '_> {
    /// Whether the Service is served in another cloud, and is moving to this one or has moved from it.
    pub fn is_moving(&self) -> bool {
        placement::home(self.world, self.service).is_some_and(|home| *home != self.nodes.cloud)
    }

    /// Whether a boolean annotation is true. An invalid value counts as false; each cloud's annotation table reports
    /// it.
    pub fn is_set(&self, key: &str) -> bool {
        self.service.annotation(key).and_then(parse_bool) == Some(true)
    }

    pub fn adopts(&self) -> bool {
        self.is_set(keys::ADOPT)
    }

    /// Whether another Service wants a balancer that could be in this cloud.
    pub fn is_neighbour(&self, other: &Service) -> bool {
        let cloud = &self.nodes.cloud;
        let is_here = |name: &str| cloud.name().is_none() || cloud.is_called(name);
        other.wants_balancer() && placement::stated_cloud(other).is_none_or(is_here)
    }
}

/// The state of a Service's balancer, apart from the changes that it needs.
#[derive(Debug, Default)]
pub struct Assessment<'w> {
    /// For messages: `load balancer "web" (4711)`. `None` while there is none.
    pub balancer: Option<String>,
    /// The balancer has the name that the Service asks for, but nothing else shows that it is the Service's.
    pub is_namesake: bool,
    /// The cluster identity on the balancer, if it has one and is the Service's.
    pub cluster_mark: Option<String>,
    pub usage: Usage,
    /// The balancer exists, and has no target at all.
    pub has_no_target: bool,
    /// Whether the balancer runs health checks. If so, a target of unknown health has not passed one yet.
    pub checks_health: bool,
    /// No balancer can be created, for example because no location is configured or the cloud has no Octavia.
    pub lacks_prerequisite: bool,
    /// [`review`] has vetoed the plan.
    pub is_left_alone: bool,
    /// See [`ServiceRecord::kept`](crate::cluster::ServiceRecord::kept). `None` leaves that as it is.
    pub kept: Option<BTreeMap<String, String>>,
    /// The name of a lock. Services with the same lock, such as those that share a balancer, are written one at a time.
    pub lock: Option<String>,
    /// What the cloud is still working on, such as `it is PENDING_CREATE`. It is read again soon.
    pub awaits: Option<String>,
    /// `None` leaves the status as it is.
    pub ingress: Option<Vec<Ingress>>,
    /// The annotations that the provider stores on the Service. A value of `None` removes its key.
    pub annotations: Vec<(String, Option<String>)>,
    /// The Nodes of [`NodeCandidates::shortlist`], in order of name; or `None` if targets were not looked at.
    pub targets: Option<Vec<TargetRow<'w>>>,
    pub delivery: Delivery,
    /// An error among these keeps the finalizer on a Service that is being released.
    pub findings: Vec<Finding>,
}

impl Assessment<'_> {
    pub fn has_error(&self) -> bool {
        self.error().is_some()
    }

    fn error(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.is_error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ServiceSpec;

    #[test]
    fn each_service_is_served_and_released_by_the_controller_of_its_class_alone() {
        use Intent::{Release, Serve};
        // Columns: is a LoadBalancer, class, remembered class, is being deleted; then the expected intent of a
        // controller without a class, and of one with the class "ours".
        let cases = [
            (true, None, None, false, [Some(Serve), None]),
            (true, None, None, true, [Some(Release), None]),
            (false, None, None, false, [Some(Release), None]),
            (true, Some("ours"), None, false, [None, Some(Serve)]),
            (true, Some("ours"), Some("ours"), true, [None, Some(Release)]),
            (false, None, Some("ours"), false, [None, Some(Release)]),
            (true, Some("theirs"), Some("ours"), false, [None, Some(Release)]),
            (true, Some("theirs"), None, true, [None, None]),
        ];
        for (is_load_balancer, class, remembered, deleting, expected) in cases {
            let mark = remembered.map(|class: &str| (keys::SERVED_CLASS.to_owned(), class.to_owned()));
            let service = Service {
                spec: ServiceSpec { is_load_balancer, class: class.map(str::to_owned), ..Default::default() },
                annotations: mark.into_iter().collect(),
                has_finalizer: true,
                deleting,
                ..Service::default()
            };
            let intents = [None, Some("ours".to_owned())].map(|balancer_class| {
                Intent::towards(&service, &Settings { balancer_class, ..Settings::default() })
            });
            assert_eq!(intents, expected, "{service:?}");
        }
    }
}
