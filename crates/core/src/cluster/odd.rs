//! An object with a value that Kubemoor cannot decode.

use crate::{Code, Finding, Severity};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OddObject {
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
    /// The path of the value. The value itself is not kept, as it could be a secret.
    pub field: String,
    /// False if the object could be read without that field.
    pub is_left_out: bool,
}

impl OddObject {
    /// `namespace/name`, or the name alone.
    pub fn key(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    pub fn finding(&self) -> Finding {
        let (Self { kind, field, .. }, key) = (self, self.key());
        if self.is_left_out {
            let message = format!("{kind} {key} cannot be decoded at {field}, so it is left out");
            Finding::new(Code::ObjectUnreadable, message, "correct that field, or delete the object")
        } else {
            let message =
                format!("{kind} {key} has a value out of range at {field}, so it is read without it");
            Finding::new(Code::ObjectUnreadable, message, "correct or remove that field").at(Severity::Info)
        }
    }
}
