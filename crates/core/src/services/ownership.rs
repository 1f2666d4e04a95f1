//! Whether a Service may use a balancer that it has found by name or ID. The rule is the same on every cloud:
//!
//! | The balancer's mark | Its targets | Result |
//! |---|---|---|
//! | This cluster's | Any | Ours |
//! | Another cluster's | Any | Taken |
//! | None | One is a Node here, or the Service says to adopt it | Ours |
//! | None | There are none | Vacant |
//! | None | None is a Node here | Taken |
//!
//! A mark can be copied with a cluster, so [`review`](super::review) checks the targets of marked balancers too.

use super::{ClusterIdentity, Request};
use crate::Fix;
use crate::{Code, Finding, abridged, keys, shell_word};

/// Which cluster has marked an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterMark<'a> {
    Ours,
    /// With that cluster's ID.
    Foreign(&'a str),
    Unmarked,
}

/// Whom the targets of a balancer belong to. Each cloud has its own way to trace them to Nodes.
pub enum TargetOwner {
    ThisCluster,
    Nobody,
    /// With a description of each target.
    Others(Vec<String>),
}

pub enum Ownership {
    Ours,
    Vacant,
    Taken(Finding),
}

/// How a user gets a balancer that is not taken, in one cloud's terms.
pub struct OwnershipAdvice {
    pub if_marked: &'static str,
    pub if_unmarked: &'static str,
}

impl ClusterIdentity {
    /// Reads an object's marks. If there are several, another cluster's counts.
    pub fn read_marks<'a>(&self, marks: impl IntoIterator<Item = &'a str>) -> ClusterMark<'a> {
        let read = |id| if self.is_ours(id) { ClusterMark::Ours } else { ClusterMark::Foreign(id) };
        marks
            .into_iter()
            .map(read)
            .max_by_key(|mark| *mark != ClusterMark::Ours)
            .unwrap_or(ClusterMark::Unmarked)
    }
}

/// `whose` completes the sentence "…is left alone, as it".
pub fn taken(balancer: &str, whose: &str, fix: impl Into<Fix>) -> Finding {
    Finding::new(Code::BalancerTaken, format!("{balancer} is left alone, as it {whose}"), fix)
}

impl OwnershipAdvice {
    /// `trace_targets` is called only if the result depends on it.
    pub fn judge<E>(
        &self,
        request: &Request<'_, '_>,
        balancer: &str,
        mark: ClusterMark<'_>,
        trace_targets: impl FnOnce() -> Result<TargetOwner, E>,
    ) -> Result<Ownership, E> {
        Ok(match mark {
            ClusterMark::Ours => Ownership::Ours,
            ClusterMark::Foreign(id) => Ownership::Taken(self.of_another_cluster(request, balancer, id)),
            ClusterMark::Unmarked if request.adopts() => Ownership::Ours,
            ClusterMark::Unmarked => match trace_targets()? {
                TargetOwner::ThisCluster => Ownership::Ours,
                TargetOwner::Nobody => Ownership::Vacant,
                TargetOwner::Others(targets) => {
                    let (advice, adopt) = (self.if_unmarked, keys::ADOPT);
                    let fix = format!(
                        "{advice}; or, if it is free to take, annotate the Service with {adopt}=true"
                    );
                    let finding = taken(balancer, "serves no Node of this cluster", fix);
                    Ownership::Taken(finding.with("its targets", abridged(targets)))
                }
            },
        })
    }

    pub fn of_another_cluster(&self, request: &Request<'_, '_>, balancer: &str, id: &str) -> Finding {
        let fix = format!(
            "{}; or, if this cluster replaces that one, give --cluster-id={}",
            self.if_marked,
            shell_word(id)
        );
        taken(balancer, "belongs to another cluster", fix).with("this cluster", &request.identity.id)
    }
}
