//! Endless streams of changes.

mod events;
mod progress;
mod timing;
mod watcher;

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kubemoor_core::certificates::SigningRequest;
use kubemoor_core::cluster::OddObject;
use kubemoor_core::cluster::{Node, Service, Volume};
use kubemoor_core::groups::NodeGroup;

use self::events::FrameDecoder;
pub(crate) use self::progress::WatchProgress;
pub(crate) use self::timing::Timing;
use self::watcher::Watcher;
use crate::wire::{Wire, WireGroup, WireNode, WireService, WireSigningRequest, WireVolume};
use crate::{ApiError, Cluster, protobuf};

/// What a watch reports.
#[derive(Debug)]
pub enum Update<T> {
    Change(WatchChange<T>),
    /// The list under way has this object, but it cannot be decoded. It is not gone.
    Skipped(String),
    /// A kind, and all its objects that currently cannot be decoded in full.
    Odd(&'static str, Vec<OddObject>),
    /// The API server has been failing for a while, so what is known may be stale. This lasts until `Resumed`,
    /// [`WatchChange::ListDone`] or [`WatchChange::Failed`].
    Interrupted(ApiError),
    /// The watch has resumed where it stopped, so the known objects are valid again.
    Resumed,
}

/// What has become of the objects of a kind.
#[derive(Debug)]
pub enum WatchChange<T> {
    ListBegun,
    Listed(String, T),
    /// Whatever was not `Listed` since `ListBegun` is gone.
    ListDone,
    Applied(String, T),
    Removed(String),
    /// The API server refuses, or does not serve the kind. A new list follows.
    Failed(ApiError),
}

pub type Watch<T> = BoxStream<'static, Update<T>>;

/// Whether a resource version is older than the `known` one. A watch lags behind the answers to writes.
pub fn is_older(version: &str, known: Option<&str>) -> bool {
    let number = |version: &str| version.parse::<u128>().ok();
    number(version).is_some_and(|version| Some(version) < known.and_then(number))
}

impl Cluster {
    /// The same connection, but its watches retry at least once per `period`, however long the API server has been
    /// down.
    #[must_use]
    pub fn retrying_within(&self, period: Duration) -> Self {
        let mut cluster = self.clone();
        cluster.watch_timing = Timing::for_period(period);
        cluster
    }

    /// Nodes are large and change all the time, so their changes come as Protobuf.
    pub fn watch_nodes(&self) -> Watch<Node> {
        self.follow::<WireNode>(Some(protobuf::event_in), self.node_watch.clone())
    }

    /// Watches Services, keyed by `namespace/name`.
    pub fn watch_services(&self) -> Watch<Service> {
        self.follow::<WireService>(None, WatchProgress::default())
    }

    /// Watches PersistentVolumes. One with no claim or no node affinity is `None`, because changing a Node's labels
    /// cannot cut a pod off from it.
    pub fn watch_volumes(&self) -> Watch<Option<Volume>> {
        self.follow::<WireVolume>(None, WatchProgress::default())
    }

    /// A CRD that is installed later is noticed within `period`.
    pub fn watch_groups(&self, period: Duration) -> Watch<NodeGroup> {
        self.retrying_within(period).follow::<WireGroup>(None, WatchProgress::default())
    }

    /// A request that is decided, or is not for a kubelet's serving certificate, is `None`.
    pub fn watch_signing_requests(&self) -> Watch<Option<SigningRequest>> {
        self.follow::<WireSigningRequest>(None, WatchProgress::default())
    }

    fn follow<W: Wire>(
        &self,
        from_protobuf: Option<FrameDecoder<W>>,
        progress: WatchProgress,
    ) -> Watch<W::Model> {
        let watcher = Watcher::new(self, from_protobuf, progress);
        stream::unfold(watcher, |mut watcher| async { Some((watcher.next().await, watcher)) }).boxed()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::ConnectOptions;

    #[tokio::test(start_paused = true)]
    async fn a_list_is_tried_again_within_the_period_however_long_the_server_is_away() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let kubeconfig = "{current-context: a, contexts: [{name: a, context: {cluster: a}}], \
                          clusters: [{name: a, cluster: {server: 'http://127.0.0.1:1'}}]}";
        std::fs::write(&file, kubeconfig).unwrap();
        let options = ConnectOptions { kubeconfig: Some(file.path().into()), ..ConnectOptions::default() };
        let cluster = Cluster::connect(&options).await.unwrap().retrying_within(Duration::from_secs(2));
        let mut watcher = Watcher::<WireNode>::new(&cluster, None, WatchProgress::default());
        assert!(matches!(watcher.next().await, Update::Change(WatchChange::ListBegun)));
        for millis in [500, 1000, 2000, 2000, 2000] {
            assert!(matches!(watcher.next().await, Update::Interrupted(_)));
            let pause = (watcher.not_before - Instant::now()).as_millis();
            assert!((millis * 9 / 10..=millis).contains(&pause), "{pause} ms for {millis}");
        }
    }
}
