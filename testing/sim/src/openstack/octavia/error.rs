//! Octavia's errors, which differ only in their status and their text.

use std::fmt::Display;

use serde_json::json;

use crate::http::Reply;
use crate::openstack::input::Flaw;

pub(super) struct Error {
    status: u16,
    text: String,
}

impl Error {
    pub fn new(status: u16, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    pub fn of_body(root: &str, flaw: Flaw) -> Self {
        let text = match flaw {
            Flaw::Unknown(name) => format!("Unknown attribute for argument {root}: {name}"),
            Flaw::Missing(name) => {
                format!("Invalid input for field/attribute {name}. Value: 'None'. Mandatory field missing.")
            }
            Flaw::Invalid { name, value, expected } => {
                format!(
                    "Invalid input for field/attribute {name}. Value: '{value}'. Value should be {expected}"
                )
            }
        };
        Self::new(400, text)
    }

    pub fn no_such_path() -> Self {
        Self::new(404, "Not Found")
    }

    pub fn not_found(resource: &str, id: &str) -> Self {
        Self::new(404, format!("{resource} {id} not found."))
    }

    /// For something of Neutron's that a body names.
    pub fn bad_reference(resource: &str, id: &str) -> Self {
        Self { status: 400, ..Self::not_found(resource, id) }
    }

    pub fn forbidden() -> Self {
        Self::new(403, "Policy does not allow this request to be performed.")
    }

    pub fn validation(detail: impl Display) -> Self {
        Self::new(400, format!("Validation failure: {detail}"))
    }

    pub fn invalid_option(value: &str, option: &str) -> Self {
        Self::new(400, format!("{value} is not a valid option for {option}"))
    }

    pub fn immutable(resource: &str, id: &str) -> Self {
        Self::new(409, format!("{resource} {id} is immutable and cannot be updated."))
    }

    /// Children pass the check of a listener's or a pool's body, and then break the call.
    pub fn unexpected_children() -> Self {
        Self::new(500, "'dict' object has no attribute '_sa_instance_state'")
    }

    pub fn into_reply(self) -> Reply {
        let side = if self.status < 500 { "Client" } else { "Server" };
        Reply::json(self.status, json!({"faultcode": side, "faultstring": self.text, "debuginfo": null}))
    }
}
