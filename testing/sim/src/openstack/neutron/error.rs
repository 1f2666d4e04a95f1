//! Neutron's errors.

use serde_json::json;

use crate::http::{Reply, status_text};
use crate::openstack::input::Flaw;
use crate::openstack::subnet::NoAddress;

pub(super) struct Error {
    status: u16,
    kind: String,
    message: String,
}

impl Error {
    pub fn new(status: u16, kind: &str, message: impl Into<String>) -> Self {
        Self { status, kind: kind.into(), message: message.into() }
    }

    pub fn http(status: u16, message: &str) -> Self {
        Self::new(status, &format!("HTTP{}", status_text(status).replace(' ', "")), message)
    }

    pub fn no_such_path() -> Self {
        Self::http(404, "The resource could not be found.")
    }

    /// `resource` is as in `Port`.
    pub fn not_found(resource: &str, id: &str) -> Self {
        let message = match resource {
            "SecurityGroup" => format!("Security group {id} does not exist"),
            "SecurityGroupRule" => format!("Security group rule {id} does not exist"),
            "FloatingIP" => format!("Floating IP {id} could not be found"),
            "Router" => format!("Router {id} could not be found"),
            _ => format!("{resource} {id} could not be found."),
        };
        Self::new(404, &format!("{resource}NotFound"), message)
    }

    pub fn forbidden(rule: &str) -> Self {
        Self::new(403, "PolicyNotAuthorized", format!("rule:{rule} is disallowed by policy"))
    }

    pub fn over_quota(resource: &str) -> Self {
        Self::new(409, "OverQuota", format!("Quota exceeded for resources: ['{resource}']."))
    }

    pub fn into_reply(self) -> Reply {
        Reply::json(
            self.status,
            json!({"NeutronError": {"type": self.kind, "message": self.message, "detail": ""}}),
        )
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        let message = match flaw {
            Flaw::Unknown(name) => format!("Unrecognized attribute(s) '{name}'"),
            Flaw::Missing(name) => {
                format!("Failed to parse request. Required attribute '{name}' not specified")
            }
            Flaw::Invalid { name, value, expected } => {
                format!("Invalid input for {name}. Reason: '{value}' should be {expected}.")
            }
        };
        Self::http(400, &message)
    }
}

impl From<NoAddress> for Error {
    fn from(refusal: NoAddress) -> Self {
        Self::new(refusal.status, refusal.kind, refusal.message)
    }
}
