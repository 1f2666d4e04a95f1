//! Lists one kind, and then follows its changes. kube's watcher does that too, but reads only JSON.

use std::time::Duration;
use std::vec;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Api, Client};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Change, Progress};
use crate::client::with_deadline;
use crate::wire::{Reduced, Wire};
use crate::{ApiError, Cluster};

/// A page is held twice while it is decoded, which sets the peak of memory.
const PAGE_SIZE: u32 = 200;
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// The API server is asked to end a watch after this long.
const WATCH_SECONDS: u32 = 290;
/// A watch that it has not ended by then is on a dead connection.
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
pub(super) const FIRST_RETRY: Duration = Duration::from_millis(500);

type Events<W> = BoxStream<'static, kube::Result<WatchEvent<Reduced<W>>>>;
/// Sends a watch's request, and decodes what comes.
pub(super) type Opener<W> = fn(Client, http::Request<Vec<u8>>) -> BoxFuture<'static, kube::Result<Events<W>>>;

pub(super) struct Follower<W: Wire> {
    client: Client,
    open: Opener<W>,
    phase: Phase<W>,
    /// Where a watch is resumed.
    version: String,
    progress: Progress,
    next_pause: Duration,
    slowest_retry: Duration,
}

enum Phase<W: Wire> {
    Pausing(Duration),
    Paging { token: Option<String> },
    Listing { objects: vec::IntoIter<Reduced<W>>, token: Option<String> },
    Opening { not_before: Instant },
    Watching { events: Events<W>, opened: Instant },
}

impl<W: Wire> Follower<W> {
    pub fn new(cluster: &Cluster, open: Opener<W>, progress: Progress) -> Self {
        Self {
            client: cluster.client.clone(),
            open,
            phase: Phase::Pausing(Duration::ZERO),
            version: String::new(),
            progress,
            next_pause: FIRST_RETRY,
            slowest_retry: cluster.slowest_retry,
        }
    }

    /// Starts over after a failure. A resumed watch gives no sign that it is whole again; a list does.
    pub async fn next(&mut self) -> Change<W::Model> {
        loop {
            match self.step().await {
                Ok(None) => {}
                Ok(Some(change)) => return change,
                Err(error) => {
                    self.advance_to("");
                    self.phase = Phase::Pausing(self.next_pause);
                    self.next_pause = (self.next_pause * 2).min(self.slowest_retry);
                    return Change::Failed(error);
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Change<W::Model>>, ApiError> {
        match &mut self.phase {
            Phase::Pausing(pause) => {
                sleep(*pause).await;
                self.phase = Phase::Paging { token: None };
                return Ok(Some(Change::ListBegun));
            }
            Phase::Paging { token } => {
                let token = token.take();
                // Boxed, or the rare calls would make every step's future as large as theirs.
                self.phase = Box::pin(self.read_page(token)).await?;
            }
            Phase::Listing { objects, token } => match objects.next().map(Reduced::into_parts) {
                Some((name, model)) => return Ok(Some(Change::Listed(name, model))),
                None if token.is_some() => self.phase = Phase::Paging { token: token.take() },
                None => {
                    self.phase = Phase::Opening { not_before: Instant::now() };
                    return Ok(Some(Change::ListDone));
                }
            },
            Phase::Opening { not_before } => {
                sleep_until(*not_before).await;
                self.phase = Box::pin(self.open_watch()).await?;
            }
            Phase::Watching { events, opened } => {
                match timeout_at(*opened + WATCH_DEADLINE, events.next()).await {
                    Ok(Some(event)) => return self.take(event?),
                    Ok(None) | Err(_) => self.phase = Phase::Opening { not_before: *opened + FIRST_RETRY },
                }
            }
        }
        Ok(None)
    }

    fn api(&self) -> Api<Reduced<W>> {
        Api::all(self.client.clone())
    }

    async fn read_page(&mut self, continue_token: Option<String>) -> Result<Phase<W>, ApiError> {
        let (api, params) =
            (self.api(), ListParams { continue_token, ..ListParams::default().limit(PAGE_SIZE) });
        let page = timeout(PAGE_DEADLINE, api.list(&params)).await.map_err(|_| {
            ApiError::Unavailable(format!("the API server gave no list within {PAGE_DEADLINE:?}"))
        })??;
        self.advance_to(&page.metadata.resource_version.unwrap_or_default());
        let token = page.metadata.continue_.filter(|token| !token.is_empty());
        Ok(Phase::Listing { objects: page.items.into_iter(), token })
    }

    async fn open_watch(&mut self) -> Result<Phase<W>, ApiError> {
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let request = Request::new(self.api().resource_url()).watch(&params, &self.version);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let events = with_deadline((self.open)(self.client.clone(), request)).await?;
        Ok(Phase::Watching { events, opened: Instant::now() })
    }

    fn take(&mut self, event: WatchEvent<Reduced<W>>) -> Result<Option<Change<W::Model>>, ApiError> {
        let (object, is_removed) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(bookmark) => {
                self.advance_to(&bookmark.metadata.resource_version);
                return Ok(None);
            }
            WatchEvent::Error(status) => {
                return Err(ApiError::Unavailable(format!(
                    "the API server ended the watch: {}",
                    status.message
                )));
            }
        };
        self.advance_to(object.resource_version());
        self.next_pause = FIRST_RETRY;
        let (name, model) = object.into_parts();
        Ok(Some(if is_removed { Change::Removed(name) } else { Change::Applied(name, model) }))
    }

    fn advance_to(&mut self, version: &str) {
        version.clone_into(&mut self.version);
        self.progress.reach(version);
    }
}
