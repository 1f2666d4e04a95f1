//! A volume.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// A volume. Its ID is its key in [`Project::volumes`](super::Project::volumes).
#[derive(Clone, Debug)]
pub struct Volume {
    /// Its name, which is unique in the project.
    pub name: String,
    /// Its size in GiB.
    pub size: u64,
    /// The name of its location.
    pub location: String,
    /// `creating` or `available`.
    pub status: String,
    /// The server that it is attached to.
    pub server: Option<u64>,
    /// Its LUN there.
    pub lun: u8,
    /// Whether it is protected from deletion.
    pub is_protected: bool,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

impl Volume {
    /// An available one of 10 GiB in `fsn1`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            size: 10,
            location: "fsn1".into(),
            status: "available".into(),
            server: None,
            lun: 0,
            is_protected: false,
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }
}
