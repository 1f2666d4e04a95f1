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
    labelled_nodes: Watch<PartialObjectMeta<Node>>,
    events: Watch<Event>,
}

pub struct Observed {
    pub all_initialised: Instant,
    pub all_announced: Instant,
    /// By the name of their Node.
    pub events: HashMap<String, Event>,
}

impl Observer {
    /// Returns once both watches are open.
    pub async fn start(client: Client) -> Result<Self> {
        let (nodes, events) = (Api::<Node>::all(client.clone()), Api::<Event>::default_namespaced(client));
        let list = nodes.list_metadata(&ListParams::default().limit(1)).await?;
        let now = list.metadata.resource_version.context("the list has no version")?;

        // The labels come in the write that lifts the taint, so the server can hold back all other changes.
        let [zone_label, _] = Topology::Zone.keys();
        let labelled = WatchParams::default().labels(zone_label);
        let announcing = WatchParams::default().fields(&format!("reason={INITIALISED_EVENT}"));
        Ok(Self {
            labelled_nodes: nodes.watch_metadata(&labelled, &now).await?.boxed(),
            events: events.watch(&announcing, &now).await?.boxed(),
        })
    }

    /// Waits until `count` Nodes have their labels and their Event.
    pub async fn finish(mut self, count: usize) -> Result<Observed> {
        let initialised = async {
            let mut names = HashSet::new();
            while names.len() < count {
                let node = next_added(&mut self.labelled_nodes).await;
                names.insert(
                    node.with_context(|| format!("after {} initialised Nodes", names.len()))?.name_any(),
                );
            }
            anyhow::Ok(Instant::now())
        };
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
