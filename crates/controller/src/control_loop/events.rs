//! Handles events from the watches and results from the tasks, and queues the objects that they affect.

use std::collections::HashSet;

use futures::StreamExt;
use futures::stream;
use kubemoor_cluster::{Cluster, Update, Watch, WatchChange, is_older};
use kubemoor_core::Settings;
use kubemoor_core::certificates::SigningRequest;
use kubemoor_core::cluster::{Node, Service, Volume, Volumes};
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::services::Intent;

use super::{ControlLoop, Outcome};

pub(super) struct Watches {
    nodes: Watch<Node>,
    /// Polled only while a cloud has load balancers, so that elsewhere no Service is ever asked for.
    services: Watch<Service>,
    volumes: Watch<Option<Volume>>,
    groups: Watch<NodeGroup>,
    signing_requests: Watch<Option<SigningRequest>>,
}

impl Watches {
    pub fn new(cluster: &Cluster, settings: &Settings) -> Self {
        let cluster = cluster.retrying_within(settings.period);
        let (volumes, groups) = if settings.describe_nodes {
            (cluster.watch_volumes(), cluster.watch_groups(settings.period))
        } else {
            (stream::pending().boxed(), stream::pending().boxed())
        };
        let signing_requests = if settings.approve_certificates {
            cluster.watch_signing_requests()
        } else {
            stream::pending().boxed()
        };
        Self {
            nodes: cluster.watch_nodes(),
            services: cluster.watch_services(),
            volumes,
            groups,
            signing_requests,
        }
    }
}

impl ControlLoop {
    /// Waits for one event from a watch or a task. It is cancel safe.
    pub(super) async fn receive(&mut self, watches: &mut Watches) {
        loop {
            tokio::select! {
                Some(update) = watches.nodes.next() => {
                    if !self.on_nodes(update) {
                        continue;
                    }
                }
                Some(update) = watches.volumes.next() => self.on_volumes(update),
                Some(update) = watches.groups.next() => self.on_groups(update),
                Some(update) = watches.services.next(), if self.serves_balancers() => self.on_services(update),
                Some(update) = watches.signing_requests.next() => self.certificates.observe(update, self.clock.now()),
                Some(joined) = self.tasks.join_next() => self.on_task(joined),
            }
            return;
        }
    }

    fn on_groups(&mut self, update: Update<NodeGroup>) {
        self.servers.wake();
        let groups = &mut self.world.groups;
        let is_news = match update {
            Update::Change(change) => self.groups.observe(groups, change),
            Update::Skipped(name) => {
                let last_known = groups.by_name.get(&name).cloned();
                last_known.is_some_and(|group| self.groups.observe(groups, WatchChange::Listed(name, group)))
            }
            Update::Odd(kind, odd) => return drop(self.odd.insert(kind, odd)),
            Update::Interrupted(error) => self.groups.observe(groups, WatchChange::Failed(error)),
            Update::Resumed => groups.outage.take().is_some(),
        };
        if is_news {
            self.nodes.wake_all(&self.world);
        }
    }

    fn on_services(&mut self, update: Update<Service>) {
        let (services, now) = (&self.world.cluster.services, self.clock.now());
        let change = match update {
            Update::Change(change) => change,
            Update::Skipped(key) => match services.get(&key) {
                Some(last_known) => WatchChange::Listed(key, last_known.clone()),
                None => return,
            },
            Update::Odd(kind, odd) => return drop(self.odd.insert(kind, odd)),
            Update::Interrupted(error) => return self.service_watch_interruption = Some(error),
            Update::Resumed => return self.service_watch_interruption = None,
        };
        match &change {
            WatchChange::ListDone | WatchChange::Failed(_) => self.service_watch_interruption = None,
            WatchChange::Applied(key, service) if Intent::towards(service, &self.settings).is_some() => {
                if let Some(known) = services
                    .get(key)
                    .filter(|known| !is_older(&service.resource_version, Some(&known.resource_version)))
                {
                    self.rivals.observe(
                        known.rival.as_ref(),
                        service.rival.as_ref(),
                        self.settings.period,
                        now,
                    );
                }
            }
            _ => {}
        }
        self.services.observe(&mut self.world, &self.settings, change);
    }

    /// Returns false if the update changed nothing that a plan depends on.
    fn on_nodes(&mut self, update: Update<Node>) -> bool {
        match &update {
            Update::Change(WatchChange::Applied(_, node)) => {
                self.world.watched_version = node.resource_version.parse().ok()
            }
            Update::Change(WatchChange::ListBegun) | Update::Resumed => {
                self.world.watched_version = None;
                self.world.reads.forget_running();
            }
            _ => {}
        }
        match update {
            Update::Change(change) => return self.on_node(change),
            Update::Skipped(name) => _ = self.unlisted_nodes.as_mut().map(|unlisted| unlisted.remove(&name)),
            Update::Odd(kind, odd) => _ = self.odd.insert(kind, odd),
            Update::Interrupted(error) => self.node_watch_error = Some(error),
            Update::Resumed => self.node_watch_error = None,
        }
        true
    }

    fn on_node(&mut self, change: WatchChange<Node>) -> bool {
        let (world, now) = (&mut self.world, self.clock.now());
        match change {
            WatchChange::ListBegun => {
                self.unlisted_nodes = Some(world.cluster.nodes().map(|node| node.name.clone()).collect())
            }
            // Accept a listed Node even if its resource version is older, as versions go back when etcd is restored.
            WatchChange::Listed(name, node) => {
                self.unlisted_nodes.as_mut().map(|unlisted| unlisted.remove(&name));
                self.nodes.observe(world, node, now);
            }
            WatchChange::ListDone => {
                for name in self.unlisted_nodes.take().into_iter().flatten() {
                    self.nodes.forget(world, &name, now);
                }
                self.node_watch_error = None;
                if std::mem::take(&mut self.may_have_predecessor) && self.settings.describe_nodes {
                    self.rivals.begin(world.cluster.nodes(), self.settings.period, now);
                }
            }
            WatchChange::Applied(name, node) => {
                // Ignore writes to another cloud's Nodes: that cloud's controller is expected to make them.
                let is_ours = || world.accounts.iter().any(|account| account.reference(&node).is_some());
                let is_current =
                    |known: &&Node| !is_older(&node.resource_version, Some(&known.resource_version));
                if let Some(known) = world.cluster.node(&name).filter(is_current)
                    && known.rival != node.rival
                    && self.settings.describe_nodes
                    && is_ours()
                {
                    self.rivals.observe(known.rival.as_ref(), node.rival.as_ref(), self.settings.period, now);
                }
                return self.nodes.observe_if_newer(world, node, now);
            }
            WatchChange::Removed(name) => {
                self.nodes.forget(world, &name, now);
                self.groups.membership_changed();
                self.servers.wake();
            }
            WatchChange::Failed(error) => {
                self.unlisted_nodes = Some(HashSet::new());
                self.node_watch_error = Some(error);
            }
        }
        true
    }

    fn on_volumes(&mut self, update: Update<Option<Volume>>) {
        let volumes = &mut self.world.cluster.volumes;
        // While the watch is down, count the volumes as unreadable. A label change could strand a volume that was
        // created meanwhile.
        let mut set_aside = |volumes: &mut Volumes, cause: String| {
            if let Volumes::Known(known) = std::mem::replace(volumes, Volumes::Unreadable(cause)) {
                self.stale_volumes = known;
            }
        };
        match (update, &mut *volumes) {
            (Update::Odd(kind, odd), _) => return drop(self.odd.insert(kind, odd)),
            (Update::Interrupted(error) | Update::Change(WatchChange::Failed(error)), _) => {
                set_aside(volumes, error.to_string())
            }
            (Update::Resumed, _) => *volumes = Volumes::Known(std::mem::take(&mut self.stale_volumes)),
            (Update::Skipped(name), volumes) => {
                let last_known =
                    if let Volumes::Known(known) = volumes { known } else { &self.stale_volumes };
                return self
                    .listed_volumes
                    .extend(last_known.get(&name).cloned().map(|volume| (name, volume)));
            }
            (Update::Change(change), _) => match (change, &mut *volumes) {
                (WatchChange::ListBegun, _) => return self.listed_volumes.clear(),
                (WatchChange::Listed(name, volume), _) => {
                    return self.listed_volumes.extend(volume.map(|volume| (name, volume)));
                }
                (WatchChange::ListDone, _) => {
                    self.stale_volumes.clear();
                    *volumes = Volumes::Known(std::mem::take(&mut self.listed_volumes));
                }
                (WatchChange::Applied(name, Some(volume)), Volumes::Known(known)) => {
                    _ = known.insert(name, volume)
                }
                (WatchChange::Applied(name, None) | WatchChange::Removed(name), Volumes::Known(known)) => {
                    _ = known.remove(&name)
                }
                (WatchChange::Applied(..) | WatchChange::Removed(_) | WatchChange::Failed(_), _) => {}
            },
        }
        self.awaits_volumes = false;
        self.servers.wake();
        self.nodes.wake_dependants(self.clock.now());
    }

    pub(super) fn on_task(&mut self, joined: Result<Outcome, tokio::task::JoinError>) {
        let now = self.clock.now();
        match joined {
            Ok(Outcome::Listed(listed)) => {
                self.metrics.count_listing(listed.account_id().as_str());
                self.clouds.finish_listing(&mut self.world, *listed, now);
                self.nodes.wake_all(&self.world);
                self.certificates.wake();
                self.servers.wake();
                self.network_due = Some(now);
                self.housekeeping_due = now;
            }
            Ok(Outcome::Read(read)) => {
                if self.nodes.finish_read(&read.request) && self.clouds.is_current(&read) {
                    self.world.reads.record(&read.request, read.verdict, now);
                }
            }
            Ok(Outcome::Leftovers(read)) => self.nodes.finish_leftovers(&mut self.world, read),
            Ok(Outcome::Executed(executed)) => {
                self.certificates.wake();
                self.nodes.finish_writes(&mut self.world, &self.settings, *executed, now)
            }
            Ok(Outcome::NodeEventsSent) => self.nodes.finish_events(),
            Ok(Outcome::Switched(switched)) => self.nodes.finish_switch(&mut self.world, *switched, now),
            Ok(Outcome::Certificates(outcome)) => {
                self.certificates.finish(outcome, self.settings.period, now)
            }
            Ok(Outcome::Servers(outcome)) => {
                if let Some(account) =
                    self.servers.finish(&mut self.world, *outcome, self.settings.period, now)
                {
                    self.clouds.refresh_now(&account);
                }
            }
            Ok(Outcome::StatusesWritten(written)) => self.groups.finish(written, self.settings.period, now),
            Ok(Outcome::Service(outcome)) => {
                self.services.finish(&mut self.world, &self.settings, outcome, now)
            }
            Ok(Outcome::Route(cloud, outcome)) => {
                if let Some(work) = self.routes.get_mut(&cloud) {
                    work.finish(outcome, &self.settings, now);
                }
            }
            // A task that panicked would leave its account or Node busy for ever, so end the process.
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}
