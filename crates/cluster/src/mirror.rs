//! A cached collection that is brought up to date on demand, by fetching only what has changed since the last call.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::{ListParams, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::objects::PAGE_SIZE;
use crate::{ApiError, Cluster, decode, is_older};

/// The size of the first page. A collection that fits in it is simply listed, without a watch.
const FIRST_PAGE: u32 = 8;
/// The shortest time for which the API server keeps a watch open. It sends the changes so far at once.
const WATCH_SECONDS: u32 = 1;

/// An object that has no namespace.
pub trait Mirrored: DeserializeOwned {
    fn name(&self) -> &str;
    fn resource_version(&self) -> &str;
}

pub struct Mirror<T> {
    cluster: Cluster,
    requests: Request,
    /// Locked across the calls, so that concurrent callers share them.
    reading: Mutex<()>,
    latest: std::sync::Mutex<Option<Arc<MirrorState<T>>>>,
}

struct MirrorState<T> {
    began: Instant,
    version: String,
    objects: BTreeMap<String, Arc<T>>,
}

#[derive(Deserialize)]
struct MirrorPage<T> {
    items: Vec<T>,
    metadata: PageMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    #[serde(rename = "continue")]
    next: String,
    remaining_item_count: Option<usize>,
}

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum MirrorEvent<T> {
    Added(T),
    Modified(T),
    Deleted(T),
}

impl<T: Mirrored> Mirror<T> {
    /// `path` is the collection's, such as `/api/v1/persistentvolumes`.
    pub fn new(cluster: &Cluster, path: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            requests: Request::new(path),
            reading: Default::default(),
            latest: Default::default(),
        }
    }

    /// The objects as they were last read. They may be stale, so a missing object may still exist.
    pub fn remembered(&self) -> Vec<Arc<T>> {
        self.state().iter().flat_map(|state| state.objects.values().cloned()).collect()
    }

    /// Every object, from requests that began after this call did. It fails if any cannot be decoded.
    pub async fn current(&self) -> Result<Vec<Arc<T>>, ApiError> {
        let asked = Instant::now();
        let _turn = self.reading.lock().await;
        let earlier = self.state();
        if earlier.as_ref().is_none_or(|state| state.began < asked) {
            let state = Arc::new(self.read(earlier.as_deref()).await?);
            *self.latest.lock().unwrap_or_else(std::sync::PoisonError::into_inner) = Some(state);
        }
        Ok(self.remembered())
    }

    fn state(&self) -> Option<Arc<MirrorState<T>>> {
        self.latest.lock().unwrap_or_else(std::sync::PoisonError::into_inner).clone()
    }

    async fn read(&self, earlier: Option<&MirrorState<T>>) -> Result<MirrorState<T>, ApiError> {
        let began = Instant::now();
        let mut page = self.page(ListParams::default().limit(FIRST_PAGE)).await?;
        if let (Some(earlier), Some(remaining)) = (earlier, page.metadata.remaining_item_count)
            && let Some(events) = self.events_since(&earlier.version).await
            && let Some(state) =
                earlier.after(events, &page.metadata.resource_version, page.items.len() + remaining)
        {
            return Ok(MirrorState { began, ..state });
        }
        let mut objects = BTreeMap::new();
        loop {
            objects.extend(page.items.into_iter().map(|object| (object.name().to_owned(), Arc::new(object))));
            if page.metadata.next.is_empty() {
                return Ok(MirrorState { began, version: page.metadata.resource_version, objects });
            }
            page =
                self.page(ListParams::default().limit(PAGE_SIZE).continue_token(&page.metadata.next)).await?;
        }
    }

    async fn page(&self, params: ListParams) -> Result<MirrorPage<T>, ApiError> {
        self.cluster.pace().await;
        decode::answer(&self.cluster.call(self.requests.list(&params)).bytes().await?)
    }

    /// The watch events since `version`, or `None` if they are not all available, such as when that version has
    /// expired.
    async fn events_since(&self, version: &str) -> Option<Vec<MirrorEvent<T>>> {
        self.cluster.pace().await;
        let params = WatchParams::default().timeout(WATCH_SECONDS).disable_bookmarks();
        let body = self.cluster.call(self.requests.watch(&params, version)).bytes().await.ok()?;
        serde_json::Deserializer::from_slice(&body).into_iter().collect::<Result<_, _>>().ok()
    }
}

impl<T: Mirrored> MirrorState<T> {
    /// Applies watch events to this state. A watch is served from a cache that may lag, so this returns `None` unless
    /// the events give as many objects at version `listed_at` as the list counted (`listed`).
    fn after(&self, events: Vec<MirrorEvent<T>>, listed_at: &str, listed: usize) -> Option<Self> {
        let (mut version, mut objects) = (self.version.clone(), self.objects.clone());
        let mut count = objects.len();
        for event in events {
            let (MirrorEvent::Added(object) | MirrorEvent::Modified(object) | MirrorEvent::Deleted(object)) =
                &event;
            object.resource_version().clone_into(&mut version);
            match event {
                MirrorEvent::Deleted(object) => objects.remove(object.name()),
                MirrorEvent::Added(object) | MirrorEvent::Modified(object) => {
                    objects.insert(object.name().to_owned(), Arc::new(object))
                }
            };
            if !is_older(listed_at, Some(&version)) {
                count = objects.len();
            }
        }
        (count == listed).then_some(Self { began: self.began, version, objects })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Mirrored for (String, String) {
        fn name(&self) -> &str {
            &self.0
        }

        fn resource_version(&self) -> &str {
            &self.1
        }
    }

    #[test]
    fn events_count_only_if_they_explain_the_length_of_the_list() {
        let object = |name: &str, version: &str| (name.to_owned(), version.to_owned());
        let objects = [("a".to_owned(), Arc::new(object("a", "5")))].into();
        let earlier = MirrorState { began: Instant::now(), version: "10".to_owned(), objects };
        let events = || vec![MirrorEvent::Added(object("b", "11")), MirrorEvent::Deleted(object("a", "13"))];
        let names = |state: MirrorState<_>| (state.version, Vec::from_iter(state.objects.into_keys()));

        let caught_up = Some(("13".to_owned(), vec!["b".to_owned()]));
        assert_eq!(earlier.after(events(), "12", 2).map(names), caught_up);
        assert_eq!(earlier.after(events(), "13", 1).map(names), caught_up);
        assert!(earlier.after(Vec::new(), "12", 2).is_none());
        assert!(earlier.after(events(), "20", 2).is_none());
    }
}
