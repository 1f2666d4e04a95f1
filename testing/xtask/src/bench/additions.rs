//! The objects that a watch reports as added.

use anyhow::{Context, Result, bail};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use kube::Client;
use kube::api::{WatchEvent, WatchParams};
use kube::core::Request;
use serde::de::DeserializeOwned;

pub const NODES: &str = "/api/v1/nodes";
pub const EVENTS: &str = "/api/v1/namespaces/default/events";

pub type Additions<K> = BoxStream<'static, Result<K>>;

pub struct Watch<K> {
    pub client: Client,
    pub collection: &'static str,
    pub params: WatchParams,
    pub only_metadata: bool,
    pub version_of: fn(&K) -> Option<String>,
}

impl<K: Clone + DeserializeOwned + Send + 'static> Watch<K> {
    /// Returns once the watch is open. A busy API server ends a watch that lags, so it is resumed.
    pub async fn additions(self, since: String) -> Result<Additions<K>> {
        let events = self.open(&since).await?;
        let additions = stream::try_unfold((self, events, since), |(watch, mut events, mut since)| async {
            loop {
                let (object, is_added) = match events.try_next().await? {
                    Some(WatchEvent::Added(object)) => (object, true),
                    Some(WatchEvent::Modified(object) | WatchEvent::Deleted(object)) => (object, false),
                    Some(WatchEvent::Bookmark(_)) => continue,
                    Some(WatchEvent::Error(status)) => bail!("the watch failed: {}", status.message),
                    None => {
                        events = watch.open(&since).await?;
                        continue;
                    }
                };
                since = (watch.version_of)(&object).context("an object has no version")?;
                if is_added {
                    return Ok(Some((object, (watch, events, since))));
                }
            }
        });
        Ok(additions.boxed())
    }

    async fn open(&self, since: &str) -> Result<BoxStream<'static, kube::Result<WatchEvent<K>>>> {
        let request = Request::new(self.collection);
        let request = if self.only_metadata {
            request.watch_metadata(&self.params, since)?
        } else {
            request.watch(&self.params, since)?
        };
        Ok(self.client.request_events(request).await?.boxed())
    }
}

pub async fn next<K>(additions: &mut Additions<K>) -> Result<K> {
    additions.try_next().await?.context("the watch ended")
}
