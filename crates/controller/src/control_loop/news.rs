//! What the watches and the tasks report, and whom that wakes.

use std::collections::HashSet;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kubemoor_cluster::{Change, Cluster};
use kubemoor_core::Settings;
use kubemoor_core::cluster::{Node, Service, Volume, Volumes};
use kubemoor_core::groups::NodeGroup;

use super::{ControlLoop, Outcome};

pub(super) struct Watches {
    nodes: BoxStream<'static, Change<Node>>,
    /// Polled only while a cloud has load balancers, so that elsewhere no Service is ever asked for.
    services: BoxStream<'static, Change<Service>>,
    volumes: BoxStream<'static, Change<Option<Volume>>>,
    groups: BoxStream<'static, Change<NodeGroup>>,
}

impl Watches {
    pub fn new(cluster: &Cluster, settings: &Settings) -> Self {
        let cluster = cluster.retrying_within(settings.period);
        let (volumes, groups) = match settings.describe_nodes {
            true => (cluster.watch_volumes(), cluster.watch_groups(settings.period)),
            false => (stream::pending().boxed(), stream::pending().boxed()),
        };
        Self { nodes: cluster.watch_nodes(), services: cluster.watch_services(), volumes, groups }
    }
}

impl ControlLoop {
    /// Waits for one piece of news. Nothing is lost if it is dropped meanwhile.
    pub(super) async fn take_in(&mut self, watches: &mut Watches) {
        loop {
            tokio::select! {
                Some(change) = watches.nodes.next() => {
                    if !self.on_node(change) {
                        continue;
                    }
                }
                Some(change) = watches.volumes.next() => self.on_volume(change),
                Some(change) = watches.groups.next() => self.on_group(change),
                Some(change) = watches.services.next(), if self.serves_balancers() => {
                    self.services.observe(&mut self.world, &self.settings, change);
                }
                Some(joined) = self.tasks.join_next() => self.on_task(joined),
            }
            return;
        }
    }

    fn on_group(&mut self, change: Change<NodeGroup>) {
        if self.groups.observe(&mut self.world.groups, change) {
            self.nodes.wake_all(&self.world);
        }
    }

    /// Tells whether it is news.
    fn on_node(&mut self, change: Change<Node>) -> bool {
        let (world, now) = (&mut self.world, self.clock.now());
        match change {
            Change::ListBegun => {
                self.unlisted_nodes = Some(world.cluster.nodes().map(|node| node.name.clone()).collect())
            }
            // A list is believed even if older, as versions go back when etcd is restored.
            Change::Listed(name, node) => {
                self.unlisted_nodes.as_mut().map(|unlisted| unlisted.remove(&name));
                self.nodes.observe(world, node, now);
            }
            Change::ListDone => {
                self.unlisted_nodes
                    .take()
                    .into_iter()
                    .flatten()
                    .for_each(|name| self.nodes.forget(world, &name, now));
                self.node_watch_error = None;
            }
            Change::Applied(_, node) => return self.nodes.observe_if_newer(world, node, now),
            Change::Removed(name) => {
                self.nodes.forget(world, &name, now);
                self.groups.membership_changed();
            }
            Change::Failed(error) => {
                self.unlisted_nodes = Some(HashSet::new());
                self.node_watch_error = Some(error);
            }
        }
        true
    }

    fn on_volume(&mut self, change: Change<Option<Volume>>) {
        let volumes = &mut self.world.cluster.volumes;
        match (change, &mut *volumes) {
            (Change::ListBegun, _) => return self.listed_volumes.clear(),
            (Change::Listed(name, volume), _) => {
                return self.listed_volumes.extend(volume.map(|volume| (name, volume)));
            }
            (Change::ListDone, _) => *volumes = Volumes::Known(std::mem::take(&mut self.listed_volumes)),
            (Change::Failed(error), _) => *volumes = Volumes::Unreadable(error.to_string()),
            (Change::Applied(name, Some(volume)), Volumes::Known(known)) => _ = known.insert(name, volume),
            (Change::Applied(name, None) | Change::Removed(name), Volumes::Known(known)) => {
                _ = known.remove(&name)
            }
            (Change::Applied(..) | Change::Removed(_), Volumes::Unreadable(_)) => {}
        }
        self.awaits_volumes = false;
        self.nodes.wake_dependants(self.clock.now());
    }

    pub(super) fn on_task(&mut self, joined: Result<Outcome, tokio::task::JoinError>) {
        let now = self.clock.now();
        match joined {
            Ok(Outcome::Listed(listed)) => {
                self.metrics.count_listing(&listed.account_id());
                self.clouds.finish_listing(&mut self.world, *listed, now);
                self.nodes.wake_all(&self.world);
                self.network_due = Some(now);
                self.housekeeping_due = now;
            }
            Ok(Outcome::Read(read)) => {
                if self.nodes.finish_read(&read.request) && self.clouds.is_current(&read) {
                    self.world.reads.record(&read.request, read.verdict, now);
                }
            }
            Ok(Outcome::Executed(executed)) => {
                self.nodes.finish_writes(&mut self.world, &self.settings, *executed, now)
            }
            Ok(Outcome::Announced) => self.nodes.finish_event(),
            Ok(Outcome::StatusesWritten(written)) => self.groups.finish(written, self.settings.period, now),
            Ok(Outcome::Service(outcome)) => {
                self.services.finish(&mut self.world, &self.settings, outcome, now)
            }
            Ok(Outcome::Route(cloud, outcome)) => {
                if let Some(work) = self.routes.get_mut(&cloud) {
                    work.finish(outcome, &self.settings, now);
                }
            }
            // Its account or Node would stay busy for ever. A restart loses nothing.
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
