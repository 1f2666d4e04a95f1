use std::collections::BTreeMap;

use async_trait::async_trait;
use kubemoor_core::cloud::{CloudError, DiskSurvey, StorageReport};

/// What a cloud can tell of the storage behind a CSI driver's classes and volumes. It only reads.
#[async_trait]
pub trait Storages: Send + Sync {
    /// The driver's name, which is the `provisioner` of its StorageClasses.
    fn driver(&self) -> &'static str;

    /// A report for each class, given by its parameters, on every zone.
    async fn inspect(&self, classes: &[&BTreeMap<String, String>]) -> Result<Vec<StorageReport>, CloudError>;

    /// The disks of these volume handles, the driver's other disks, and whether the instances with these IDs can take disks.
    async fn survey(&self, handles: &[&str], instances: &[&str]) -> Result<DiskSurvey, CloudError>;
}
