//! Endless streams of changes.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};
use kubemoor_core::cluster::{Node, Service, Volume};
use kubemoor_core::groups::NodeGroup;

use crate::wire::{Reduced, Wire, WireGroup, WireNode, WireService, WireVolume};
use crate::{ApiError, Cluster};

/// A page is held twice while it is decoded, which sets the peak of memory.
const PAGE_SIZE: u32 = 200;
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
const FIRST_RETRY: Duration = Duration::from_millis(500);
pub(crate) const SLOWEST_RETRY: Duration = Duration::from_secs(15);

/// What a watch reports. After `Failed`, a new list follows.
#[derive(Debug)]
pub enum Change<T> {
    ListBegun,
    Listed(String, T),
    /// Whatever was not `Listed` since `ListBegun` is gone.
    ListDone,
    Applied(String, T),
    Removed(String),
    Failed(ApiError),
}

/// Whether a resource version is older than the `known` one. A watch lags behind the answers to writes.
pub fn is_older(version: &str, known: Option<&str>) -> bool {
    let number = |version: &str| version.parse::<u128>().ok();
    number(version).is_some_and(|version| Some(version) < known.and_then(number))
}

impl Cluster {
    /// The same connection, whose watches start over within `period` however long the API server was away.
    #[must_use]
    pub fn retrying_within(&self, period: Duration) -> Self {
        let mut cluster = self.clone();
        cluster.slowest_retry = period.clamp(FIRST_RETRY, SLOWEST_RETRY);
        cluster
    }

    pub fn watch_nodes(&self) -> BoxStream<'static, Change<Node>> {
        self.watch::<WireNode>()
    }

    /// Services go by `namespace/name`.
    pub fn watch_services(&self) -> BoxStream<'static, Change<Service>> {
        self.watch::<WireService>()
    }

    /// A volume is `None` while no label could strand it.
    pub fn watch_volumes(&self) -> BoxStream<'static, Change<Option<Volume>>> {
        self.watch::<WireVolume>()
    }

    /// A CRD that is installed later is noticed within `period`.
    pub fn watch_groups(&self, period: Duration) -> BoxStream<'static, Change<NodeGroup>> {
        self.retrying_within(period).watch::<WireGroup>()
    }

    /// Starts over after a failure. A resumed watch gives no sign that it is whole again; a list does.
    fn watch<W: Wire>(&self) -> BoxStream<'static, Change<W::Model>> {
        let (api, slowest_retry) = (Api::<Reduced<W>>::all(self.client.clone()), self.slowest_retry);
        let start = move || watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE)).boxed();
        let state =
            Watch { events: start(), is_listing: true, pause: None, next_pause: FIRST_RETRY, slowest_retry };
        let changes = stream::unfold((state, start), |(mut state, start)| async move {
            if let Some(pause) = state.pause.take() {
                tokio::time::sleep(pause).await;
                (state.events, state.is_listing) = (start(), true);
            }
            Some((state.next().await, (state, start)))
        });
        changes.boxed()
    }
}

struct Watch<W: Wire> {
    events: BoxStream<'static, watcher::Result<Event<Reduced<W>>>>,
    is_listing: bool,
    pause: Option<Duration>,
    next_pause: Duration,
    slowest_retry: Duration,
}

impl<W: Wire> Watch<W> {
    async fn next(&mut self) -> Change<W::Model> {
        // The watcher times out an idle watch itself, but not a list.
        let event = match self.is_listing {
            true => tokio::time::timeout(PAGE_DEADLINE, self.events.next()).await.ok().flatten(),
            false => self.events.next().await,
        };
        let event = match event {
            Some(Ok(event)) => event,
            failure => {
                self.pause = Some(self.next_pause);
                self.next_pause = (self.next_pause * 2).min(self.slowest_retry);
                return Change::Failed(explain(failure.and_then(Result::err)));
            }
        };
        if matches!(event, Event::Apply(_) | Event::Delete(_)) {
            self.next_pause = FIRST_RETRY;
        }
        self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
        let named = |change: fn(String, W::Model) -> Change<W::Model>, object: Reduced<W>| {
            let (name, model) = object.into_parts();
            change(name, model)
        };
        match event {
            Event::Init => Change::ListBegun,
            Event::InitApply(object) => named(Change::Listed, object),
            Event::InitDone => Change::ListDone,
            Event::Apply(object) => named(Change::Applied, object),
            Event::Delete(object) => Change::Removed(object.into_parts().0),
        }
    }
}

fn explain(error: Option<watcher::Error>) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        Some(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => error.into(),
        Some(error) => ApiError::Unavailable(error.to_string()),
        None => ApiError::Unavailable(format!("the API server gave no list within {PAGE_DEADLINE:?}")),
    }
}
