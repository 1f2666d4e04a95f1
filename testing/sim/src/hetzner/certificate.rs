//! A TLS certificate for `https` listeners.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::ActionError;

/// A certificate. Its ID is its key in [`Project::certificates`](super::Project::certificates).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// Its name.
    pub name: String,
    /// The names that it covers.
    pub domain_names: Vec<String>,
    /// How far a managed certificate has come. An uploaded one has none.
    pub issuance: Option<Issuance>,
    /// The chain, from which its fingerprint and validity are read; none until it is issued.
    pub pem: Option<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

/// The progress of a managed certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Issuance {
    /// It has been ordered.
    Pending,
    /// It is ready.
    Completed,
    /// The order failed, and may be retried.
    Failed(ActionError),
}

impl Certificate {
    /// An uploaded, self-signed certificate.
    pub fn uploaded(name: &str, domain_names: &[&str]) -> Self {
        let domain_names: Vec<String> = domain_names.iter().map(|&domain| domain.into()).collect();
        Self { pem: self_signed(&domain_names), ..Self::unissued(name, domain_names) }
    }

    /// A managed certificate that has been issued.
    pub fn managed(name: &str, domain_names: &[&str]) -> Self {
        Self { issuance: Some(Issuance::Completed), ..Self::uploaded(name, domain_names) }
    }

    /// Makes it a managed certificate whose issuance failed with `code`.
    pub fn failed(self, code: &str) -> Self {
        Self { issuance: Some(Issuance::Failed(ActionError::new(code))), pem: None, ..self }
    }

    /// Adds a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub(super) fn unissued(name: &str, domain_names: Vec<String>) -> Self {
        Self {
            name: name.into(),
            domain_names,
            issuance: None,
            pem: None,
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }

    pub(super) fn issue(&mut self) {
        self.pem = self_signed(&self.domain_names);
        self.issuance = Some(Issuance::Completed);
    }
}

fn self_signed(domain_names: &[String]) -> Option<String> {
    rcgen::generate_simple_self_signed(domain_names).ok().map(|signed| signed.cert.pem())
}
