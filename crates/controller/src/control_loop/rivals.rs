//! Keeps Kubemoor from fighting a Go controller with which it shares no Lease.
//!
//! The Go controllers' RBAC roles, which Kubemoor may run under, cannot read pods, so such a controller is detected
//! only by its writes. While it is active, Kubemoor pauses its work on load balancers and routes. Work on Nodes goes
//! on, as each write to a Node is conditional on its resource version. Each pause expires, so a controller that has
//! been stopped blocks nothing.

use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cluster::{Node, Rival};
use kubemoor_core::{Code, Finding, Severity, keys};

/// For how many periods after another controller's write it is assumed to be running.
const QUIET_PERIODS: u32 = 2;

#[derive(Default)]
pub(super) struct Rivals {
    pause: Option<(Timestamp, Finding)>,
}

impl Rivals {
    /// Pauses for one period if the first list of Nodes shows a Go controller's writes and none of Kubemoor's. It is
    /// called only without leader election. In a rolling update, the Go controller's pod is told to stop only once this
    /// one is ready, and by default has one period to do so.
    pub fn begin<'a>(&mut self, nodes: impl Iterator<Item = &'a Node>, period: Duration, now: Timestamp) {
        let mut predecessor = None;
        for node in nodes {
            if node.annotation(keys::ACCOUNT).is_some() {
                return;
            }
            predecessor = predecessor.or(node.rival.as_ref());
        }
        let Some(Rival { manager, .. }) = predecessor else { return };
        let message =
            format!("{manager:?} may still be running, so load balancers and routes wait for {period:?}");
        let finding =
            Finding::new(Code::ControllerDuplicated, message, "none is needed if it is being stopped");
        self.pause = Some((now + period, finding.at(Severity::Info)));
    }

    /// Starts a pause if a Node or Service that Kubemoor serves shows a new write by another controller. Only the API
    /// server's timestamps are compared, so a wrong clock cannot prolong the pause.
    pub fn observe(
        &mut self,
        before: Option<&Rival>,
        after: Option<&Rival>,
        period: Duration,
        now: Timestamp,
    ) {
        let Some(rival) = after.filter(|after| before.is_none_or(|before| before.at < after.at)) else {
            return;
        };
        let finding = Finding::new(
            Code::ControllerDuplicated,
            format!("{:?} is at work too, so load balancers and routes are left to it", rival.manager),
            "stop it, or give both --leader-elect=true and the same Lease; work resumes two periods after its last write",
        );
        self.pause = Some((now + period * QUIET_PERIODS, finding));
    }

    /// The end of the present pause, and the reason for it.
    pub fn pause(&self, now: Timestamp) -> Option<&(Timestamp, Finding)> {
        self.pause.as_ref().filter(|(until, _)| now < *until)
    }
}
