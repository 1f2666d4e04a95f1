//! Copying a local volume to another host, for `kubemoor volume migrate`.

use async_trait::async_trait;

use super::{Kubernetes, Result};

#[async_trait]
pub trait VolumeMover: Send + Sync {
    /// The driver's name.
    fn driver(&self) -> &'static str;

    /// Checks that the volume can be copied to `host`, and changes nothing. `None` if it is there already.
    async fn plan_move(&self, source_id: &str, host: &str) -> Result<Option<Move>>;

    /// Starts or continues the copy, and returns `Busy` while it runs. The caller must keep writers off the volume.
    async fn copy(&self, source_id: &str, target_id: &str) -> Result<()>;

    /// An instance that has the volume attached, in words for a person.
    async fn attached_to(&self, id: &str) -> Result<Option<String>>;

    /// Whether the volume exists and is not an unfinished copy.
    async fn is_whole(&self, id: &str) -> Result<bool>;

    /// Removes a copy that no PersistentVolume has named yet.
    async fn remove_copy(&self, id: &str) -> Result<()>;

    /// Removes the volume that was copied, with all the checks of a deletion.
    async fn remove_source(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()>;

    /// How a person deletes the volume by hand, such as `run on pve-1: …`.
    fn removal_advice(&self, id: &str) -> Option<String>;
}

/// A planned copy to another host. The region and the hosts are spelt as in the Nodes' labels.
pub struct Move {
    pub target_id: String,
    pub region: String,
    pub from_host: String,
    pub to_host: String,
}
