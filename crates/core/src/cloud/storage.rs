//! The storage that a StorageClass names, as its cloud describes it.

use super::CloudError;
use crate::Fix;

#[derive(Clone, Debug)]
pub struct StorageReport {
    /// What the class calls it.
    pub name: String,
    pub zones: Vec<ZoneStorage>,
    /// The storages that could take volumes in its place.
    pub alternatives: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ZoneStorage {
    pub zone: String,
    pub state: StorageState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorageState {
    Usable {
        free_bytes: u64,
    },
    /// The cloud itself says that the storage does not exist.
    Missing,
    Unusable {
        why: String,
        fix: Fix,
    },
    Full {
        total_bytes: u64,
    },
    /// These credentials may not look.
    Forbidden {
        why: String,
        fix: Fix,
    },
    Unknown(CloudError),
}
