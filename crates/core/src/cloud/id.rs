//! The IDs by which Kubemoor knows its clouds and their accounts.

use std::fmt;
use std::sync::Arc;

/// A cloud of the config file, by its name there.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CloudId(Option<Arc<str>>);

/// Unique in this process, and a label of its metrics: `proxmox/lab`, or `home:proxmox/lab` in a cloud with a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(String);

impl CloudId {
    /// The one cloud that `--cloud-provider` configures.
    pub const UNNAMED: Self = Self(None);

    pub fn named(name: &str) -> Self {
        Self(Some(name.into()))
    }

    pub fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }

    /// Whether a user's spelling of a name means this cloud.
    pub fn is_called(&self, name: &str) -> bool {
        self.name().is_some_and(|own| own.eq_ignore_ascii_case(name))
    }

    /// The ID of one of this cloud's accounts, from the ID that its provider gave it.
    pub fn qualify(&self, own_id: &str) -> AccountId {
        AccountId(self.name().map_or_else(|| own_id.to_owned(), |name| format!("{name}:{own_id}")))
    }
}

/// The name in quotes, as messages have it.
impl fmt::Debug for CloudId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.name().unwrap_or_default(), f)
    }
}

impl fmt::Display for CloudId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().unwrap_or_default())
    }
}

impl AccountId {
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AccountId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
