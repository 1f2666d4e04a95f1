use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kubemoor_core::cloud::CloudError;
use tokio::time::Instant;

use crate::SharedRead;

/// A listing is taken to cost as much as one read for each so many entries.
const ENTRIES_PER_READ: usize = 50;

/// Lets a burst of operations share listings of a collection, where each would otherwise read its own entry.
pub struct SharedListing<T> {
    latest: SharedRead<Option<Arc<Vec<T>>>>,
    /// Each operation that is under way holds a clone.
    operations: Arc<()>,
    length: AtomicUsize,
}

impl<T> Default for SharedListing<T> {
    fn default() -> Self {
        Self { latest: SharedRead::default(), operations: Arc::default(), length: AtomicUsize::new(0) }
    }
}

impl<T> SharedListing<T> {
    /// Counts an operation as under way, for as long as the result lives.
    #[must_use]
    pub fn join(&self) -> impl Send + use<T> {
        Arc::clone(&self.operations)
    }

    /// A listing that began after `since`. `None` if it failed, or if too few operations are under way to make it
    /// worth its cost; the caller then reads its own entry.
    pub async fn since(
        &self,
        since: Instant,
        list: impl Future<Output = Result<Vec<T>, CloudError>>,
    ) -> Option<Arc<Vec<T>>> {
        let operations = Arc::strong_count(&self.operations) - 1;
        if operations <= 2 + self.length.load(Ordering::Relaxed) / ENTRIES_PER_READ {
            return None;
        }
        let listed = self.latest.since(since, async { list.await.ok().map(Arc::new) }).await?;
        self.length.store(listed.len(), Ordering::Relaxed);
        Some(listed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_listing_is_shared_only_by_many() {
        let shared = SharedListing::default();
        let read = async || shared.since(Instant::now(), async { Ok(vec![(); 500]) }).await.is_some();
        let mut operations = vec![shared.join(), shared.join()];
        assert!(!read().await);
        operations.push(shared.join());
        assert!(read().await, "its length is not known yet");
        assert!(!read().await);
        operations.extend((0..10).map(|_| shared.join()));
        assert!(read().await);
    }
}
