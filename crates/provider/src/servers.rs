//! Making and destroying the servers of a NodeGroup.

use async_trait::async_trait;
use kubemoor_core::cloud::{CloudError, WriteError};
use kubemoor_core::servers::{ServerMark, ServerRecord, ServersSpec, Shape, Sighting};

/// One server to make. It has no `Debug`, as the user data is a secret.
pub struct Order<'a> {
    pub record: &'a ServerRecord,
    pub mark: &'a ServerMark,
    pub user_data: Option<&'a [u8]>,
}

/// Every read bypasses every cache.
#[async_trait]
pub trait ServerMaker: Send + Sync {
    /// Looks up what the spec names. It makes nothing.
    async fn prepare<'a>(&'a self, spec: &'a ServersSpec) -> Result<Box<dyn Mould + 'a>, WriteError>;

    /// Searches for a server that may or may not have been made, and [bears](Sighting::bears) this mark.
    async fn find(&self, record: &ServerRecord, mark: &ServerMark) -> Result<Option<Sighting>, CloudError>;

    /// `None` only if the cloud itself says that nothing has this ID.
    async fn read(&self, id: &str) -> Result<Option<Sighting>, CloudError>;

    /// It is called just after a read to which [`ServerMark::objection`] found nothing to object. A cloud that needs
    /// several steps must check again before the last. Success proves nothing: only a later read does.
    async fn destroy(&self, record: &ServerRecord, mark: &ServerMark) -> Result<(), WriteError>;

    /// Removes what a server leaves behind. It is safe to repeat.
    async fn clean_up(&self, _record: &ServerRecord) -> Result<(), WriteError> {
        Ok(())
    }
}

/// A spec with its names looked up.
#[async_trait]
pub trait Mould: Send + Sync {
    /// Its revision is left empty.
    fn shape(&self) -> Shape;

    /// [`WriteError::Stale`] means that the name or the ID is taken. No error may hold the user data.
    async fn create(&self, order: &Order<'_>) -> Result<Sighting, WriteError>;

    /// Does what is left to do for a server that was made or found. It is safe to repeat.
    async fn complete(&self, _order: &Order<'_>, _server: &Sighting) -> Result<(), WriteError> {
        Ok(())
    }
}
