//! Sees when a burst is over, at the least cost to the API server: one Node's metadata and one Event each.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use anyhow::{Context, Result};
use futures::future::try_join;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::api::{ListParams, WatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use kubemoor_core::keys::Topology;

use super::additions::{self, Additions, EVENTS, NODES, Watch};
use crate::controller::INITIALISED_EVENT;

pub struct Observer {
    initialised: Labelled,
    events: Additions<Event>,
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
    nodes: Additions<PartialObjectMeta<Node>>,
}

impl Labelled {
    /// Returns once the watch is open.
    pub async fn watch(client: Client, selector: &str) -> Result<Self> {
        let list = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default().limit(1)).await?;
        let since = list.metadata.resource_version.context("the list has no version")?;
        let params = WatchParams::default().labels(selector);
        let version_of = ResourceExt::resource_version;
        let watch = Watch { client, collection: NODES, params, only_metadata: true, version_of };
        Ok(Self { nodes: watch.additions(since.clone()).await?, since })
    }

    /// The labels come in the write that lifts the taint, so the server can hold back all other changes.
    pub async fn initialised(client: Client) -> Result<Self> {
        let [zone_label, _] = Topology::Zone.keys();
        Self::watch(client, zone_label).await
    }

    /// Returns the moment at which there are `count` of them.
    pub async fn finish(mut self, count: usize) -> Result<Instant> {
        let mut names = HashSet::new();
        while names.len() < count {
            let node = additions::next(&mut self.nodes).await;
            names.insert(node.with_context(|| format!("after {} labelled Nodes", names.len()))?.name_any());
        }
        Ok(Instant::now())
    }
}

impl Observer {
    /// Returns once both watches are open.
    pub async fn start(client: Client) -> Result<Self> {
        let initialised = Labelled::initialised(client.clone()).await?;
        let params = WatchParams::default().fields(&format!("reason={INITIALISED_EVENT}"));
        let version_of = ResourceExt::resource_version;
        let watch = Watch { client, collection: EVENTS, params, only_metadata: false, version_of };
        Ok(Self { events: watch.additions(initialised.since.clone()).await?, initialised })
    }

    /// Waits until `count` Nodes have their labels and their Event.
    pub async fn finish(mut self, count: usize) -> Result<Observed> {
        let initialised = self.initialised.finish(count);
        let announced = async {
            let mut events = HashMap::new();
            while events.len() < count {
                let event = additions::next(&mut self.events).await;
                let event = event.with_context(|| format!("after {} Events", events.len()))?;
                events.insert(event.involved_object.name.clone().context("an Event names no Node")?, event);
            }
            Ok((Instant::now(), events))
        };
        let (all_initialised, (all_announced, events)) = try_join(initialised, announced).await?;
        Ok(Observed { all_initialised, all_announced, events })
    }
}
