//! Kubelets' pending requests for serving certificates, as the controller would judge them.

use jiff::Timestamp;
use kubemoor_core::certificates::{self, Decision, SigningRequest};

use crate::input::DoctorInput;
use crate::report::{ChangeAction, PlannedChange};
use crate::{Object, Report};

const WHAT: &str = "kubelets' certificate requests";

/// Adds the Findings, and returns the approvals.
pub(crate) fn check(input: &DoctorInput, report: &mut Report) -> Vec<PlannedChange> {
    let Some((api_server, requests)) = input.signing_requests.or_note(WHAT, report) else {
        return Vec::new();
    };
    report.checked.push(WHAT.to_owned());
    let mut approvals = Vec::new();
    for request in certificates::latest(requests) {
        let object = Some(subject(input, request));
        match certificates::judge(&input.world, api_server, request, Timestamp::UNIX_EPOCH) {
            Decision::Approve(_) => approvals.push(PlannedChange {
                object,
                action: ChangeAction::Update,
                summary: format!("approve certificate request {}", request.name),
                is_destructive: false,
                is_bookkeeping: false,
            }),
            Decision::Withhold(finding) => _ = report.add(object, finding, None),
            Decision::Wait(_) => {}
        }
    }
    approvals
}

/// The Node that asks, so that `explain` shows the request with it.
fn subject(input: &DoctorInput, request: &SigningRequest) -> Object {
    let node = request.node_name().and_then(|name| input.world.cluster.node(name));
    node.map_or_else(|| Object::new("CertificateSigningRequest", "", &request.name), Object::from)
}
