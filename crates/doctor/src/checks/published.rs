//! What a running Kubemoor has published about the whole cluster.

use kubemoor_core::{Code, Finding};

use super::controllers::{Control, is_held};
use crate::input::DoctorInput;
use crate::{Installation, Report};

/// Returns the index of the first error among them.
pub(super) fn add(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    control: &Control,
    report: &mut Report,
) -> Option<usize> {
    // Anyone may make a Lease or an Event in a namespace of their own.
    let is_trusted = |namespace: &str| {
        namespace == "kube-system"
            || installed.iter().filter_map(Installation::lease).any(|(own, _)| own == namespace)
    };
    let leases = input
        .snapshot
        .leases
        .iter()
        .filter(|lease| is_trusted(&lease.namespace) && is_held(lease, input.lease_time));
    let on_leases = leases.clone().filter_map(|lease| {
        let published = lease.published.as_ref().filter(|published| published.holder == lease.holder)?;
        Some((published, format!("the controller, on Lease {}/{}", lease.namespace, lease.name)))
    });
    let in_events = input.published_in_events().filter(|event| {
        let has_lease = leases.clone().any(|lease| lease.name == event.object.name);
        control.is_kubemoor && control.fault.is_none() && is_trusted(&event.object.namespace) && !has_lease
    });
    let in_events = in_events
        .filter_map(|event| Some((event.published.as_ref()?, "the controller, in an Event".to_owned())));

    let mut first_error = None;
    for (published, source) in on_leases.chain(in_events) {
        for finding in published.findings.iter().filter(|finding| !is_found_anyway(input, finding)) {
            let at = report.add(None, finding.clone().with("source", &source), None);
            first_error = first_error.or(finding.is_error().then_some(at));
        }
    }
    first_error
}

fn is_found_anyway(input: &DoctorInput, finding: &Finding) -> bool {
    let is_same = |own: &Finding| (own.code, &own.message) == (finding.code, &finding.message);
    match finding.code {
        Code::ObjectUnreadable => true,
        Code::CertificateWithheld => input.signing_requests.is_answered(),
        Code::ServerOrphaned => input.has_cloud() && input.world.cluster_id(&input.settings).is_some(),
        Code::BalancerLeaked => input.networks.iter().any(|network| network.leaks.is_answered()),
        _ => input
            .findings
            .iter()
            .chain(input.networks.iter().flat_map(|network| &network.routes.findings))
            .any(is_same),
    }
}
