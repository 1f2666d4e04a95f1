//! `/certificates`.

mod x509;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use self::x509::Leaf;
use super::error::Error;
use super::input::{Input, is_domain, set_if_sent};
use super::list::{self, Row};
use super::{Call, actions, labels, rfc3339};
use crate::hetzner::action::Work;
use crate::hetzner::{ActionError, Certificate, Issuance, Project, Resource};
use crate::json::wrap;

const TYPES: [&str; 2] = ["uploaded", "managed"];

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let types = call.query.all("type");
    if !types.iter().all(|wanted| TYPES.contains(wanted)) {
        return Err(Error::invalid_input("type", "not a valid type"));
    }
    let rows = project
        .certificates
        .iter()
        .filter(|(_, certificate)| types.is_empty() || types.contains(&type_of(certificate)))
        .map(|(&id, certificate)| Row {
            id,
            name: &certificate.name,
            labels: &certificate.labels,
            created: certificate.created,
            resource: certificate,
        });
    list::page(call, "certificates", rows, |id, certificate| render(project, id, certificate))
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, certificate) = call.find("certificate", &project.certificates)?;
    Ok(wrap("certificate", render(project, id, certificate)))
}

pub(super) fn create(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let input = call.input();
    let name = input.name()?.ok_or_else(|| input.missing("name"))?;
    let is_managed = input.one_of("type", &TYPES)?.is_some_and(|kind| kind == "managed");
    let mut certificate = if is_managed { read_order(&name, &input)? } else { read_upload(&name, &input)? };
    set_if_sent(&mut certificate.labels, labels::read(&input)?);
    ensure_name_is_free(project, &name)?;

    let id = project.add_certificate(certificate.clone());
    let mut body =
        if is_managed { order(project, id, "create_certificate") } else { json!({"action": null}) };
    body["certificate"] = render(project, id, &certificate);
    Ok(body)
}

pub(super) fn update(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, certificate) = call.find("certificate", &project.certificates)?;
    let mut changed = certificate.clone();
    set_if_sent(&mut changed.name, call.input().name()?);
    set_if_sent(&mut changed.labels, labels::read(&call.input())?);
    if changed.name != certificate.name {
        ensure_name_is_free(project, &changed.name)?;
    }
    project.certificates.insert(id, changed);
    show(project, call)
}

pub(super) fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = call.find("certificate", &project.certificates)?;
    actions::ensure_idle(project, Resource::Certificate(id))?;
    if users(project, id).next().is_some() {
        return Err(Error::refused("service_error", "certificate still in use"));
    }
    project.certificates.remove(&id);
    Ok(Value::Null)
}

pub(super) fn retry(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = call.find("certificate", &project.certificates)?;
    actions::ensure_idle(project, Resource::Certificate(id))?;
    match project.certificates.get_mut(&id).and_then(|certificate| certificate.issuance.as_mut()) {
        Some(issuance @ Issuance::Failed(_)) => *issuance = Issuance::Pending,
        _ => return Err(Error::refused("unsupported_error", "only a failed issuance can be retried")),
    }
    Ok(order(project, id, "issue_certificate"))
}

fn ensure_name_is_free(project: &Project, name: &str) -> Result<(), Error> {
    let is_taken = project.certificates.values().any(|certificate| certificate.name == name);
    if is_taken { Err(Error::name_taken()) } else { Ok(()) }
}

fn read_upload(name: &str, input: &Input) -> Result<Certificate, Error> {
    let pem: String = input.require("certificate")?;
    let key: String = input.require("private_key")?;
    let leaf = Leaf::read(&pem).ok_or_else(|| input.invalid("certificate", "Not a valid certificate."))?;
    input.ensure(x509::is_key_of(&pem, &key), "private_key", "Not the key of the certificate.")?;
    Ok(Certificate { pem: Some(pem), ..Certificate::unissued(name, leaf.domain_names) })
}

fn read_order(name: &str, input: &Input) -> Result<Certificate, Error> {
    let domains: Vec<String> = input.require("domain_names")?;
    let is_valid =
        |domain: &String| domain.contains('.') && is_domain(domain.strip_prefix("*.").unwrap_or(domain));
    input.ensure(
        !domains.is_empty() && domains.iter().all(is_valid),
        "domain_names",
        "Not valid domains.",
    )?;
    Ok(Certificate { issuance: Some(Issuance::Pending), ..Certificate::unissued(name, domains) })
}

/// A certificate whose issuance fails stays, and keeps its name.
fn order(project: &mut Project, id: u64, command: &str) -> Value {
    let work = Work::new(move |project| {
        let certificate = project.certificates.get_mut(&id).ok_or_else(actions::resource_gone)?;
        if !certificate.domain_names.iter().all(|domain| is_in_zones(domain, &project.dns_zones)) {
            return Err(ActionError {
                message: "DNS zone not found".into(),
                ..ActionError::new("dns_zone_not_found")
            });
        }
        certificate.issue();
        Ok(())
    });
    let work = work.on_failure(move |project, error| {
        if let Some(certificate) = project.certificates.get_mut(&id) {
            certificate.issuance = Some(Issuance::Failed(error.clone()));
        }
    });
    actions::start(project, command, &[Resource::Certificate(id)], work)
}

fn is_in_zones(domain: &str, zones: &BTreeSet<String>) -> bool {
    let mut suffixes = std::iter::successors(Some(domain), |name| Some(name.split_once('.')?.1));
    suffixes.any(|suffix| zones.contains(&suffix.to_ascii_lowercase()))
}

/// The IDs of the load balancers that use a certificate.
fn users(project: &Project, id: u64) -> impl Iterator<Item = u64> {
    let balancers = project.load_balancers.iter();
    balancers.filter(move |(_, balancer)| balancer.certificates().contains(&id)).map(|(&user, _)| user)
}

fn type_of(certificate: &Certificate) -> &'static str {
    if certificate.issuance.is_some() { "managed" } else { "uploaded" }
}

fn render(project: &Project, id: u64, certificate: &Certificate) -> Value {
    let leaf = certificate.pem.as_deref().and_then(Leaf::read);
    let status = certificate.issuance.as_ref().map(|issuance| {
        let (issuance, renewal, error) = match issuance {
            Issuance::Pending => ("pending", "unavailable", None),
            Issuance::Completed => ("completed", "scheduled", None),
            Issuance::Failed(error) => ("failed", "unavailable", Some(actions::render_error(error))),
        };
        json!({"issuance": issuance, "renewal": renewal, "error": error})
    });
    let used_by = users(project, id).map(|user| json!({"id": user, "type": "load_balancer"}));
    json!({
        "id": id,
        "name": certificate.name,
        "type": type_of(certificate),
        "domain_names": certificate.domain_names,
        "certificate": certificate.pem,
        "fingerprint": leaf.as_ref().map(|leaf| &leaf.fingerprint),
        "not_valid_before": leaf.as_ref().map(|leaf| rfc3339(leaf.not_before)),
        "not_valid_after": leaf.as_ref().map(|leaf| rfc3339(leaf.not_after)),
        "status": status,
        "used_by": Value::from_iter(used_by),
        "labels": certificate.labels,
        "created": rfc3339(certificate.created),
    })
}
