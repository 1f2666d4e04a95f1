//! The NodeGroups as the watch and our own writes have shown them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kubemoor_cluster::{
    ApiError, Cluster, Event, EventSubject, Leadership, Update, WatchChange, Writer, is_older,
};
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::nodes::Notice;
use kubemoor_core::servers::scaling::ScalableGroup;
use kubemoor_core::servers::{self, Ledger};
use tonic::{Result, Status};

const WATCH_RETRY: Duration = Duration::from_secs(5);
/// The leader writes a ledger for each Node that joins.
const MOST_CONFLICTS: u32 = 10;

type ByName = BTreeMap<String, NodeGroup>;

pub(crate) struct KnownGroups {
    cluster: Cluster,
    state: Mutex<State>,
}

struct State {
    by_name: ByName,
    outage: Option<String>,
}

impl State {
    fn keep_newer(&mut self, group: NodeGroup) {
        let known = self.by_name.get(&group.name).map(|known| &*known.resource_version);
        if !is_older(&group.resource_version, known) {
            self.by_name.insert(group.name.clone(), group);
        }
    }
}

fn scalable<'a>(group: Option<&'a NodeGroup>, name: &str) -> Result<ScalableGroup<'a>> {
    let absent =
        || Status::not_found(format!("there is no NodeGroup {name:?} with servers and without replicas"));
    group.and_then(ScalableGroup::of).ok_or_else(absent)
}

async fn announce(writer: Writer, subject: EventSubject, notices: Vec<Notice>) {
    for Notice { reason, message } in notices {
        if let Err(error) =
            writer.announce(&subject, Event { is_warning: false, reason, message: &message }).await
        {
            tracing::warn!(group = subject.name, %error, "cannot write an Event");
        }
    }
}

impl KnownGroups {
    pub fn new(cluster: Cluster) -> Self {
        let state =
            State { by_name: ByName::new(), outage: Some("they have not been listed yet".to_owned()) };
        Self { cluster, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn follow(&self) {
        let (mut watch, mut listed) = (self.cluster.watch_groups(WATCH_RETRY), ByName::new());
        while let Some(update) = watch.next().await {
            let mut state = self.state();
            match update {
                Update::Change(WatchChange::ListBegun) => listed.clear(),
                Update::Change(WatchChange::Listed(name, group)) => drop(listed.insert(name, group)),
                Update::Change(WatchChange::ListDone) => {
                    *state = State { by_name: std::mem::take(&mut listed), outage: None }
                }
                Update::Change(WatchChange::Applied(_, group)) => state.keep_newer(group),
                Update::Change(WatchChange::Removed(name)) => drop(state.by_name.remove(&name)),
                Update::Change(WatchChange::Failed(error)) | Update::Interrupted(error) => {
                    state.outage = Some(error.to_string())
                }
                Update::Resumed => state.outage = None,
                Update::Skipped(_) | Update::Odd(..) => {}
            }
        }
    }

    pub fn with_all<T>(
        &self,
        read: impl FnOnce(&mut dyn Iterator<Item = ScalableGroup<'_>>) -> T,
    ) -> Result<T> {
        let state = self.state();
        match &state.outage {
            Some(cause) => Err(Status::unavailable(format!("NodeGroups cannot be read: {cause}"))),
            None => Ok(read(&mut state.by_name.values().filter_map(ScalableGroup::of))),
        }
    }

    pub fn with_one<T>(&self, name: &str, read: impl FnOnce(ScalableGroup<'_>) -> T) -> Result<T> {
        self.with_all(|_| ())?;
        scalable(self.state().by_name.get(name), name).map(read)
    }

    /// Stores what `change` makes of the ledger, and returns its new size.
    pub async fn edit(
        &self,
        name: &str,
        change: impl Fn(ScalableGroup<'_>) -> Result<Ledger, String>,
    ) -> Result<u32> {
        let writer = Writer::new(&self.cluster, Leadership::uncontested());
        let unavailable =
            |error: ApiError| Status::unavailable(format!("NodeGroup {name} cannot be changed: {error}"));
        // The write is conditional, so the copy at hand is tried first. Only a fresh one can justify a refusal.
        let is_usable =
            |known: &NodeGroup| ScalableGroup::of(known).is_some_and(|known| change(known).is_ok());
        let mut known = self.state().by_name.get(name).cloned().filter(is_usable);
        for _ in 0..MOST_CONFLICTS {
            let group = match known.take() {
                Some(known) => Some(known),
                None => self.cluster.group(name).await.map_err(unavailable)?,
            };
            let group = scalable(group.as_ref(), name)?;
            let ledger = change(group)
                .map_err(|cause| Status::failed_precondition(format!("NodeGroup {name}: {cause}")))?;
            match writer.store_ledger(group.group, &ledger).await {
                Ok(stored) => {
                    let (subject, notices) =
                        (EventSubject::from(&stored), servers::notices(Some(group.ledger), &ledger));
                    self.state().keep_newer(stored);
                    tokio::spawn(announce(writer, subject, notices));
                    return Ok(ledger.size);
                }
                Err(ApiError::Conflict) => {}
                Err(error) => return Err(unavailable(error)),
            }
        }
        Err(unavailable(ApiError::Conflict))
    }
}
