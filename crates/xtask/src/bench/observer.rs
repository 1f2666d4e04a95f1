//! Sees when a burst is over, at the least cost to the API server: one Node's metadata and one Event each.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use futures::future::try_join;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use kubemoor_core::keys::Topology;

use crate::controller::INITIALISED_EVENT;

type Watch<K> = BoxStream<'static, kube::Result<WatchEvent<K>>>;

pub struct Observer {
    initialised: Labelled,
    events: Watch<Event>,
}

pub struct Observed {
    pub all_initialised: Instant,
    pub all_announced: Instant,
    /// By the name of their Node.
    pub events: HashMap<String, Event>,
}

/// The Nodes that come to match a label selector.
pub struct Labelled {
    /// The resource version that the watch began at.
    since: String,
    nodes: Watch<PartialObjectMeta<Node>>,
}

impl Labelled {
    /// Returns once the watch is open.
    pub async fn watch(client: Client, selector: &str) -> Result<Self> {
        let nodes = Api::<Node>::all(client);
        let list = nodes.list_metadata(&ListParams::default().limit(1)).await?;
        let since = list.metadata.resource_version.context("the list has no version")?;
        let nodes = nodes.watch_metadata(&WatchParams::default().labels(selector), &since).await?.boxed();
        Ok(Self { since, nodes })
    }

    /// Returns the moment at which there are `count` of them.
    pub async fn finish(mut self, count: usize) -> Result<Instant> {
        let mut names = HashSet::new();
        while names.len() < count {
            let node = next_added(&mut self.nodes).await;
            names.insert(node.with_context(|| format!("after {} labelled Nodes", names.len()))?.name_any());
        }
        Ok(Instant::now())
    }
}

impl Observer {
    /// Returns once both watches are open.
    pub async fn start(client: Client) -> Result<Self> {
        // The labels come in the write that lifts the taint, so the server can hold back all other changes.
        let [zone_label, _] = Topology::Zone.keys();
        let initialised = Labelled::watch(client.clone(), zone_label).await?;
        let announcing = WatchParams::default().fields(&format!("reason={INITIALISED_EVENT}"));
        let events = Api::<Event>::default_namespaced(client).watch(&announcing, &initialised.since).await?;
        Ok(Self { initialised, events: events.boxed() })
    }

    /// Waits until `count` Nodes have their labels and their Event.
    pub async fn finish(mut self, count: usize) -> Result<Observed> {
        let initialised = self.initialised.finish(count);
        let announced = async {
            let mut events = HashMap::new();
            while events.len() < count {
                let event = next_added(&mut self.events).await;
                let event = event.with_context(|| format!("after {} Events", events.len()))?;
                events.insert(event.involved_object.name.clone().context("an Event names no Node")?, event);
            }
            Ok((Instant::now(), events))
        };
        let (all_initialised, (all_announced, events)) = try_join(initialised, announced).await?;
        Ok(Observed { all_initialised, all_announced, events })
    }
}

async fn next_added<K>(watch: &mut Watch<K>) -> Result<K> {
    loop {
        match watch.try_next().await?.context("the watch ended")? {
            WatchEvent::Added(object) => return Ok(object),
            WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
            WatchEvent::Modified(_) | WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => {}
        }
    }
}
