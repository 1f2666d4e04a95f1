//! Uploaded certificates are looked up; managed ones are ordered, replaced and deleted.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::services::Intent;
use kubemoor_core::{Code, Finding, abridged};

use super::diff::Diff;
use super::model::HcloudCertificate;
use super::options::ListenerOptions;
use super::ownership::{self, CLUSTER_LABEL, GO_SERVICE_LABEL};
use crate::cloud::api::requests::{HcloudRequest, NewCertificate};

/// How many periods pass before a failed order is placed again. The CA allows five failures an hour.
const REORDER_PERIODS: u32 = 30;
const STAGING_LABEL: &str = "HC-Use-Staging-CA";

fn look_up<'a>(diff: &Diff<'a, '_>, id_or_name: &str) -> Option<&'a HcloudCertificate> {
    let all = || diff.observed.certificates.iter();
    all().find(|one| id_or_name.parse() == Ok(one.id)).or_else(|| all().find(|one| one.name == id_or_name))
}

fn names_uploaded(port: &ListenerOptions) -> bool {
    port.protocol == Some("https") && !port.has_managed_certificate
}

pub(super) fn check(diff: &mut Diff<'_, '_>) {
    let ports = diff.desired.ports.iter().filter(|(_, port)| names_uploaded(port));
    if let Some(name) =
        ports.flat_map(|(_, port)| &port.certificates).find(|name| look_up(diff, name).is_none())
    {
        let message = format!("the project has no certificate {name:?}");
        let existing = abridged(diff.observed.certificates.iter().map(|one| &one.name));
        let fix = "upload it, or correct http-certificates";
        diff.report(Finding::new(Code::BalancerMisconfigured, message, fix).with("it has", existing));
    }
}

/// The sorted certificate IDs of an `https` port. Empty if the listener is to keep its current certificates.
pub(super) fn of_port(
    diff: &Diff<'_, '_>,
    port: &ListenerOptions,
    managed: Option<&HcloudCertificate>,
) -> Vec<u64> {
    let mut ids: Vec<_> = match names_uploaded(port) {
        _ if port.holds(&["certificate-type", "http-certificates"]) => Vec::new(),
        // If one certificate is missing, change none: dropping it would cut off the clients of its domains.
        true => {
            let ids = port.certificates.iter().map(|name| Some(look_up(diff, name)?.id));
            ids.collect::<Option<_>>().unwrap_or_default()
        }
        false => managed.filter(|one| one.issuance() == "completed").map(|one| one.id).into_iter().collect(),
    };
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// The managed certificates that were ordered for this Service.
fn own<'a>(diff: &Diff<'a, '_>) -> impl Iterator<Item = &'a HcloudCertificate> + use<'a> {
    let (uid, identity) = (&diff.request.service.uid, diff.request.identity);
    diff.observed.certificates.iter().filter(move |one| {
        one.status.is_some()
            && one.labels.get(GO_SERVICE_LABEL) == Some(uid)
            && one.labels.get(CLUSTER_LABEL).is_none_or(|mark| identity.is_ours(mark))
    })
}

/// Whether an invalid annotation makes it unclear which managed certificate is wanted, if any.
fn is_held(diff: &Diff<'_, '_>) -> bool {
    let of_order = [
        "http-managed-certificate-name",
        "http-managed-certificate-domains",
        "http-managed-certificate-acme-staging",
    ];
    diff.faults.holds(&of_order)
        || diff.desired.ports.iter().any(|(_, port)| port.holds(&["protocol", "certificate-type"]))
}

/// Returns the managed certificate for the domains that are asked for, whether or not it is issued.
pub(super) fn provide<'a>(diff: &mut Diff<'a, '_>) -> Option<&'a HcloudCertificate> {
    let options = &diff.desired.options;
    if !diff.desired.wants_managed_certificate() || is_held(diff) {
        return None;
    }
    let fits = |one: &&HcloudCertificate| {
        let mut domains: Vec<_> = one.domain_names.iter().map(|domain| domain.to_ascii_lowercase()).collect();
        domains.sort();
        domains == options.certificate_domains
            && one.labels.contains_key(STAGING_LABEL) == options.uses_staging_ca
    };
    let Some(certificate) = own(diff).filter(fits).min_by_key(|one| one.issuance() != "completed") else {
        order(diff);
        return None;
    };
    let status = certificate.status.as_ref()?;
    if status.issuance == "pending" {
        diff.plan.assessment.awaits = Some(being_issued(certificate));
    } else if status.issuance == "failed" || status.renewal == "failed" {
        let [code, text] = ["code", "message"].map(|field| status.error[field].as_str().unwrap_or_default());
        let verb = if status.issuance == "failed" { "issued" } else { "renewed" };
        let message =
            format!("the certificate for {} cannot be {verb}", abridged(&options.certificate_domains));
        let fix = "check that the domains' zones are in Hetzner DNS and delegated to it; it is ordered again in time";
        diff.report(
            Finding::new(Code::CertificateFailed, message, fix).with("cause", format!("{code}: {text}")),
        );
        if !certificate.used_by.is_empty() {
            let change = CloudChange::update(
                format!("certificate/{}/status", certificate.id),
                format!("retry certificate {:?}", certificate.name),
            );
            diff.write(change, HcloudRequest::RetryCertificate { id: certificate.id });
        } else if certificate.created <= diff.request.now - diff.observed.period * REORDER_PERIODS {
            return None;
        }
    } else {
        drop_number(diff, certificate);
    }
    Some(certificate)
}

fn wanted_name(diff: &Diff<'_, '_>) -> String {
    let default = || format!("ccm-managed-certificate-{}", diff.request.service.uid);
    diff.desired.options.certificate_name.clone().unwrap_or_else(default)
}

fn is_free(diff: &Diff<'_, '_>, name: &str) -> bool {
    diff.observed.certificates.iter().all(|other| other.name != name)
}

/// Removes the numeric suffix from a replacement certificate's name once the plain name is free. Otherwise the Go
/// controller would order a second certificate under that name, and then be unable to choose between the two.
fn drop_number(diff: &mut Diff<'_, '_>, certificate: &HcloudCertificate) {
    let name = wanted_name(diff);
    let is_numbered = (certificate.name.rsplit_once('-'))
        .is_some_and(|(stem, number)| stem == name && number.parse::<u32>().is_ok());
    if is_numbered && is_free(diff, &name) {
        let change = CloudChange::update(
            format!("certificate/{}/name", certificate.id),
            format!("rename certificate {:?} to {name:?}", certificate.name),
        );
        diff.write(change, HcloudRequest::RenameCertificate { id: certificate.id, name });
    }
}

fn being_issued(certificate: &HcloudCertificate) -> String {
    format!("certificate {:?} is being issued", certificate.name)
}

fn order(diff: &mut Diff<'_, '_>) {
    let (options, stem) = (&diff.desired.options, wanted_name(diff));
    // The old certificate keeps its name and serves until the new one is issued, so the new name may need a number.
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let name =
        std::iter::once(stem.clone()).chain(numbered).find(|name| is_free(diff, name)).unwrap_or_default();
    let mut labels = ownership::marks(diff.request);
    labels.extend(options.uses_staging_ca.then(|| (STAGING_LABEL.to_owned(), "true".to_owned())));
    let certificate = NewCertificate { name, domain_names: options.certificate_domains.clone(), labels };
    let change = CloudChange::add(
        "certificate",
        format!("order a certificate for {}", abridged(&options.certificate_domains)),
    );
    diff.write(change, HcloudRequest::CreateCertificate(certificate));
}

/// Deletes the Service's managed certificates, apart from `wanted` and those that are in use.
pub(super) fn clean_up(diff: &mut Diff<'_, '_>, wanted: Option<&HcloudCertificate>) {
    if diff.request.intent == Intent::Serve && is_held(diff) {
        return;
    }
    let is_spare =
        |one: &&HcloudCertificate| one.used_by.is_empty() && wanted.is_none_or(|wanted| wanted.id != one.id);
    for certificate in own(diff).filter(is_spare) {
        if certificate.issuance() != "pending" {
            let change = CloudChange::remove(
                format!("certificate/{}", certificate.id),
                format!("delete certificate {:?}", certificate.name),
            )
            .destructive();
            diff.write(change, HcloudRequest::DeleteCertificate(certificate.id));
        } else if diff.request.intent == Intent::Release {
            diff.plan.assessment.awaits = Some(being_issued(certificate));
        }
    }
}
