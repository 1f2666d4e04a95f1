//! The Service contract: whose Service it is, which Nodes may be targets, and what to write on it.
//!
//! A provider compares a [`Request`] with what its cloud holds, and returns an [`Assessment`] and the
//! changes to make there. [`conclude`] turns those into the Service's status and Findings.

mod conclusion;
mod posting;
mod roster;
mod targets;

use jiff::Timestamp;

pub use self::conclusion::{Progress, ServicePatch, ServicePlan, claim, conclude, unassessed};
pub use self::posting::{Posting, Trace, inquiries, post};
pub use self::roster::{Backing, Candidate, Roster};
pub use self::targets::{Health, Standing, TargetRow};
use crate::cluster::{Ingress, Service};
use crate::{Finding, Settings, Severity, World, keys};

/// What this controller owes a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Serve,
    /// Clean up in the cloud, then take off the finalizer.
    Release,
}

impl Duty {
    pub fn towards(service: &Service, settings: &Settings) -> Option<Self> {
        let class = settings.balancer_class.as_deref();
        let is_of_class = service.spec.is_load_balancer && service.spec.class.as_deref() == class;
        // Other controllers use the same finalizer, and a Service of another class is theirs.
        let was_of_class = service.annotation(keys::SERVED_CLASS) == class
            && (class.is_some() || !service.spec.is_load_balancer);
        match is_of_class && !service.deleting {
            true => Some(Self::Serve),
            false => (service.has_finalizer && (is_of_class || was_of_class)).then_some(Self::Release),
        }
    }
}

/// What marks an object in the cloud as this cluster's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// `--cluster-name`, which many clusters share.
    pub name: String,
    pub id: String,
}

impl Identity {
    /// `None` until the Services have been listed.
    pub fn of(world: &World, settings: &Settings) -> Option<Self> {
        let id = settings.cluster_id.as_ref().or(world.cluster.services.api_service_uid.as_ref())?;
        Some(Self { name: settings.cluster_name.clone(), id: id.clone() })
    }
}

/// All that the cluster has to say about one Service's balancer.
#[derive(Clone, Copy)]
pub struct Request<'a, 'w> {
    pub service: &'a Service,
    pub duty: Duty,
    pub identity: &'a Identity,
    pub roster: &'a Roster<'w>,
    /// The Nodes that the cloud has lately refused as targets. Where places are few, they come last.
    pub refused_nodes: &'a [String],
    pub world: &'w World,
    pub now: Timestamp,
}

impl Request<'_, '_> {
    /// Whether the Service is served in another cloud, and this one is only asked what it would do.
    pub fn is_trial(&self) -> bool {
        let served_in = self.service.annotation(keys::SERVED_CLOUD);
        self.duty == Duty::Serve
            && served_in.is_some_and(|name| !self.roster.cloud.is_empty() && name != self.roster.cloud)
    }

    /// Whether another Service wants a balancer that could be in this cloud.
    pub fn is_neighbour(&self, other: &Service) -> bool {
        let cloud = &self.roster.cloud;
        let is_here = |name: &str| cloud.is_empty() || name.eq_ignore_ascii_case(cloud);
        other.wants_balancer() && posting::stated_cloud(other).is_none_or(is_here)
    }
}

/// How a Service's balancer stands, apart from the changes that it needs.
#[derive(Debug, Default)]
pub struct Assessment<'w> {
    /// For messages: `load balancer "web" (4711)`. `None` while there is none.
    pub balancer: Option<String>,
    /// It has the name that the Service asks for, and nothing else says that it is the Service's.
    pub is_namesake: bool,
    /// Services with the same lock are written one after another.
    pub lock: Option<String>,
    /// What the cloud is still working on, such as `it is PENDING_CREATE`. It is read again soon.
    pub awaits: Option<String>,
    /// `None` leaves the status as it is.
    pub ingress: Option<Vec<Ingress>>,
    /// What the provider keeps on the Service. A value of `None` removes its key.
    pub annotations: Vec<(String, Option<String>)>,
    /// The Nodes of [`Roster::shortlist`], in order of name; or `None` if targets were not looked at.
    pub targets: Option<Vec<TargetRow<'w>>>,
    /// An error keeps a Service that is being released.
    pub findings: Vec<Finding>,
}

impl Assessment<'_> {
    pub fn has_error(&self) -> bool {
        self.error().is_some()
    }

    fn error(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.severity == Severity::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ServiceSpec;

    #[test]
    fn each_service_is_served_and_released_by_the_controller_of_its_class_alone() {
        use Duty::{Release, Serve};
        // Is a balancer, class, remembered class, deleting; then the duty without and with a class.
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
            let duties = [None, Some("ours".to_owned())].map(|balancer_class| {
                Duty::towards(&service, &Settings { balancer_class, ..Settings::default() })
            });
            assert_eq!(duties, expected, "{service:?}");
        }
    }
}
