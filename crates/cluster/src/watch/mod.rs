//! Endless streams of changes.

mod follower;
mod progress;

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use futures::{FutureExt, TryFutureExt};
use kubemoor_core::cluster::{Node, Service, Volume};
use kubemoor_core::groups::NodeGroup;

use self::follower::{FIRST_RETRY, Follower, Opener};
pub(crate) use self::progress::Progress;
use crate::wire::{Wire, WireGroup, WireNode, WireService, WireVolume};
use crate::{ApiError, Cluster, protobuf};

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

    /// Nodes are large and change all the time, so their changes come as Protobuf.
    pub fn watch_nodes(&self) -> BoxStream<'static, Change<Node>> {
        let open: Opener<WireNode> = |client, request| protobuf::events(client, request).boxed();
        self.follow(open, self.node_watch.clone())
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

    fn watch<W: Wire>(&self) -> BoxStream<'static, Change<W::Model>> {
        let open: Opener<W> = |client, request| {
            async move { client.request_events(request).map_ok(StreamExt::boxed).await }.boxed()
        };
        self.follow(open, Progress::default())
    }

    fn follow<W: Wire>(&self, open: Opener<W>, progress: Progress) -> BoxStream<'static, Change<W::Model>> {
        let follower = Follower::new(self, open, progress);
        stream::unfold(follower, |mut follower| async { Some((follower.next().await, follower)) }).boxed()
    }
}
