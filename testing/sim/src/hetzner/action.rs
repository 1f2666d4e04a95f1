//! Actions: writes that are accepted at once and take effect later.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Attachment, Project, new_id};

/// A project's actions, and how new ones go.
#[derive(Clone, Debug, Default)]
pub struct Actions {
    /// How long each new action runs. With zero, it is over before the next call.
    /// [`Duration::MAX`] holds it until [`Project::finish_actions`].
    pub duration: Duration,
    /// All actions by ID, and so oldest first.
    pub log: BTreeMap<u64, Action>,
    running: Vec<Running>,
    planned_failures: Vec<(String, ActionError)>,
}

/// An action.
#[derive(Clone, Debug)]
pub struct Action {
    /// What it does, such as `add_target`.
    pub command: String,
    /// What it works on, and holds while it runs.
    pub resources: Vec<Resource>,
    /// When it began.
    pub started: Timestamp,
    /// When it ended.
    pub finished: Option<Timestamp>,
    /// Why it failed.
    pub error: Option<ActionError>,
}

/// Something that an action works on, with its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// A load balancer.
    LoadBalancer(u64),
    /// A network.
    Network(u64),
    /// A certificate.
    Certificate(u64),
    /// A server.
    Server(u64),
    /// A volume.
    Volume(u64),
}

/// Why an action or an issuance failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActionError {
    /// The code, such as `action_failed`.
    pub code: String,
    /// The text for people.
    pub message: String,
}

impl ActionError {
    /// An error whose message is its code in words.
    pub fn new(code: &str) -> Self {
        Self { code: code.into(), message: code.replace('_', " ") }
    }
}

type Effect = dyn Fn(&mut Project) -> Result<(), ActionError> + Send + Sync;
type Cleanup = dyn Fn(&mut Project, &ActionError) + Send + Sync;

/// What an action does when its time is up.
#[derive(Clone)]
pub(super) struct Work {
    effect: Arc<Effect>,
    on_failure: Option<Arc<Cleanup>>,
    /// A private address that nobody else may get meanwhile.
    reserved: Option<Attachment>,
}

impl Work {
    pub fn new(effect: impl Fn(&mut Project) -> Result<(), ActionError> + Send + Sync + 'static) -> Self {
        Self { effect: Arc::new(effect), on_failure: None, reserved: None }
    }

    pub fn on_failure(self, cleanup: impl Fn(&mut Project, &ActionError) + Send + Sync + 'static) -> Self {
        Self { on_failure: Some(Arc::new(cleanup)), ..self }
    }

    pub fn reserving(self, reserved: Option<Attachment>) -> Self {
        Self { reserved, ..self }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Work").field("reserved", &self.reserved).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
struct Running {
    id: u64,
    began: Instant,
    duration: Duration,
    planned_failure: Option<ActionError>,
    work: Work,
}

impl Actions {
    /// Makes the next action with this command end in `error` with `code`, and have no effect.
    /// Each call fails one action.
    pub fn fail_next(&mut self, command: &str, code: &str) {
        self.planned_failures.push((command.into(), ActionError::new(code)));
    }

    /// The commands of all actions, oldest first.
    pub fn commands(&self) -> Vec<String> {
        self.log.values().map(|action| action.command.clone()).collect()
    }

    /// How many actions have not finished.
    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn start(&mut self, command: &str, resources: &[Resource], work: Work) -> (u64, &Action) {
        let id = new_id();
        let planned = self.planned_failures.iter().position(|(failing, _)| failing == command);
        let planned_failure = planned.map(|index| self.planned_failures.remove(index).1);
        self.running.push(Running {
            id,
            began: Instant::now(),
            duration: self.duration,
            planned_failure,
            work,
        });
        let action = Action {
            command: command.into(),
            resources: resources.into(),
            started: Timestamp::now(),
            finished: None,
            error: None,
        };
        (id, self.log.entry(id).or_insert(action))
    }

    pub(super) fn holds(&self, resource: Resource) -> bool {
        let mut running = self.running.iter().filter_map(|running| self.log.get(&running.id));
        running.any(|action| action.resources.contains(&resource))
    }

    pub(super) fn reserved_addresses(&self) -> impl Iterator<Item = &Attachment> {
        self.running.iter().filter_map(|running| running.work.reserved.as_ref())
    }
}

impl Project {
    /// Ends all running actions now, as if their time were up.
    pub fn finish_actions(&mut self) {
        self.finish_where(|_| true);
    }

    pub(super) fn finish_due_actions(&mut self) {
        self.finish_where(|running| running.began.elapsed() >= running.duration);
    }

    fn finish_where(&mut self, is_over: impl Fn(&Running) -> bool) {
        let over: Vec<_> = self.actions.running.extract_if(.., |running| is_over(running)).collect();
        for Running { id, planned_failure, work, .. } in over {
            let error = planned_failure.or_else(|| (work.effect)(self).err());
            if let (Some(error), Some(cleanup)) = (&error, work.on_failure) {
                cleanup(self, error);
            }
            if let Some(action) = self.actions.log.get_mut(&id) {
                (action.finished, action.error) = (Some(Timestamp::now()), error);
            }
        }
    }
}
