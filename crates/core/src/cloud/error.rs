use std::fmt;

use crate::{Code, Finding, Fix};

/// A failure of a call to a cloud, sorted by what a person has to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    Tls,
    Unauthorized,
    Forbidden,
    RateLimited,
    BadAnswer,
    Misconfigured,
    /// A storage is full, or a quota is used up.
    NoRoom,
    /// A setting of the object forbids the write, such as its protection.
    Blocked,
}

/// A call to the cloud failed. This never means that an object is gone, and the error holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudError {
    pub kind: ErrorKind,
    pub detail: String,
    /// A remedy more exact than the kind's own.
    pub fix: Option<Fix>,
}

impl CloudError {
    pub fn new(kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), fix: None }
    }

    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<Fix>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// The Finding for this failure of the account called `title`.
    pub fn finding(&self, title: &str) -> Finding {
        let (code, predicate, fix) = match self.kind {
            ErrorKind::Unreachable => (
                Code::CloudUnreachable,
                "cannot be reached",
                "check the URL, DNS and the network path from the controller; Kubemoor keeps trying",
            ),
            ErrorKind::Tls => (
                Code::CloudTlsFailed,
                "has a certificate that is not accepted",
                "configure the CA that signed it, and use a host name that it is valid for",
            ),
            ErrorKind::Unauthorized => (
                Code::CloudUnauthorized,
                "refuses the credentials",
                "correct the credentials; a changed file is picked up with no restart",
            ),
            ErrorKind::Forbidden => {
                (Code::CloudForbidden, "denies a request", "grant the privilege that the answer names")
            }
            ErrorKind::RateLimited => (
                Code::CloudRateLimited,
                "has no rate budget left",
                "wait, as Kubemoor slows down and keeps trying. Every tool in the account shares the budget; kubemoor_cloud_calls_total shows Kubemoor's part",
            ),
            ErrorKind::BadAnswer | ErrorKind::NoRoom | ErrorKind::Blocked => (
                Code::CloudBadAnswer,
                "gave an unusable answer",
                "check the cloud's health, the URL and any proxy in between; Kubemoor keeps trying",
            ),
            ErrorKind::Misconfigured => {
                (Code::CloudMisconfigured, "does not fit the configuration", "correct the configuration")
            }
        };
        Finding::new(code, format!("{title} {predicate}"), self.fix.clone().unwrap_or_else(|| fix.into()))
            .with("cause", &self.detail)
    }
}

impl fmt::Display for CloudError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for CloudError {}
