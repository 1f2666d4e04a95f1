//! Tasks: writes that go on after the call that started them.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use super::Cluster;
use crate::ids;

/// The text of an error is a task's log, and its last line the exit status.
type Step = Arc<dyn Fn(&mut Cluster) -> Result<(), String> + Send + Sync>;

/// A task, running or ended.
#[derive(Clone, Debug)]
pub struct Task {
    /// Its ID.
    pub upid: String,
    /// The host that runs it.
    pub host: String,
    /// Its type: `imgcopy`, `imgdel`, `qmconfig`, `resize`, `qmclone`, `qmsnapshot` and so on.
    pub kind: String,
    /// What it works on, such as a VMID. A copy names nothing.
    pub subject: String,
    /// The user or token that started it.
    pub user: String,
    /// `OK`, `WARNINGS: 1` or an error; none while it runs.
    pub exit_status: Option<String>,
    pub(super) pid: u64,
    pub(super) started: i64,
    pub(super) log: Vec<String>,
    begun: Instant,
    is_held: bool,
    work: Work,
}

/// What is left to do once a task has begun.
#[derive(Clone)]
pub(super) struct Work {
    finish: Step,
    clean_up: Step,
}

impl Work {
    pub fn new(finish: impl Fn(&mut Cluster) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { finish: Arc::new(finish), clean_up: Arc::new(|_| Ok(())) }
    }

    /// Adds what a failed task does, unless it was killed.
    pub fn or_else(self, clean_up: impl Fn(&mut Cluster) + Send + Sync + 'static) -> Self {
        let clean_up = move |cluster: &mut Cluster| {
            clean_up(cluster);
            Ok(())
        };
        Self { clean_up: Arc::new(clean_up), ..self }
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Work")
    }
}

/// Something that goes wrong in tasks of one [`kind`](Task::kind). Add it to
/// [`Cluster::task_faults`]; it hits every such task until it is removed.
#[derive(Clone, Debug)]
pub struct TaskFault {
    kind: String,
    effect: Effect,
    remaining: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Effect {
    Hold,
    Fail(String),
    Kill,
    Warn,
}

impl TaskFault {
    /// The task begins, and runs until [`Cluster::release_tasks`]. Meanwhile the target of a copy
    /// is listed at its full size.
    pub fn hold(kind: &str) -> Self {
        Self::new(kind, Effect::Hold)
    }

    /// The task ends with this error, and cleans up: a copy removes its target.
    pub fn fail(kind: &str, error: &str) -> Self {
        Self::new(kind, Effect::Fail(error.into()))
    }

    /// The task dies half way: a copy leaves a partial disk of full size, a migration its lock.
    pub fn kill(kind: &str) -> Self {
        Self::new(kind, Effect::Kill)
    }

    /// The task succeeds with `WARNINGS: 1`.
    pub fn warn(kind: &str) -> Self {
        Self::new(kind, Effect::Warn)
    }

    /// Ends the fault after this many tasks.
    #[must_use]
    pub fn times(self, remaining: usize) -> Self {
        Self { remaining, ..self }
    }

    fn new(kind: &str, effect: Effect) -> Self {
        Self { kind: kind.into(), effect, remaining: usize::MAX }
    }
}

impl Cluster {
    /// Ends the tasks that are held, and holds no more. Other faults still apply to them.
    pub fn release_tasks(&mut self) {
        self.task_faults.retain(|fault| fault.effect != Effect::Hold);
        for position in 0..self.tasks.len() {
            if std::mem::take(&mut self.tasks[position].is_held) {
                self.end_task(position);
            }
        }
    }

    /// Someone begins to upload an ISO to a host. That is an `imgcopy` task too, and a fault can hold it.
    pub fn upload_iso(&mut self, host: &str) {
        self.start_task(host, "imgcopy", "", super::ROOT, Work::new(|_| Ok(())));
    }

    /// Gives the UPID.
    pub(super) fn start_task(
        &mut self,
        host: &str,
        kind: &str,
        subject: &str,
        user: &str,
        work: Work,
    ) -> String {
        let (pid, started) = (ids::serial(), jiff::Timestamp::now().as_second());
        let upid = format!("UPID:{host}:{pid:08X}:{pid:08X}:{started:08X}:{kind}:{subject}:{user}:");
        let is_held = self.strike(kind, true).is_some();
        self.tasks.push(Task {
            upid: upid.clone(),
            host: host.into(),
            kind: kind.into(),
            subject: subject.into(),
            user: user.into(),
            exit_status: None,
            pid,
            started,
            log: Vec::new(),
            begun: Instant::now(),
            is_held,
            work,
        });
        self.end_due_tasks();
        upid
    }

    pub(super) fn end_due_tasks(&mut self) {
        for position in 0..self.tasks.len() {
            let task = &self.tasks[position];
            if task.exit_status.is_none() && !task.is_held && task.begun.elapsed() >= self.task_duration {
                self.end_task(position);
            }
        }
    }

    fn end_task(&mut self, position: usize) {
        let Task { kind, work, .. } = self.tasks[position].clone();
        let effect = self.strike(&kind, false);
        let outcome = match &effect {
            Some(Effect::Kill) => Err("unexpected status".into()),
            Some(Effect::Fail(error)) => (work.clean_up)(self).and(Err(error.clone())),
            _ => (work.finish)(self).or_else(|error| (work.clean_up)(self).and(Err(error))),
        };
        let task = &mut self.tasks[position];
        let (status, prefix) = match outcome {
            Ok(()) if effect == Some(Effect::Warn) => ("WARNINGS: 1".into(), "TASK"),
            Ok(()) => ("OK".into(), "TASK"),
            Err(error) => {
                task.log.extend(error.lines().map(String::from));
                (task.log.pop().unwrap_or_default(), "TASK ERROR:")
            }
        };
        task.log.push(format!("{prefix} {status}"));
        task.exit_status = Some(status);
    }

    /// Uses up the first fault that holds such a task, or the first that ends it.
    fn strike(&mut self, kind: &str, holds: bool) -> Option<Effect> {
        let mut faults =
            self.task_faults.iter_mut().filter(|fault| fault.kind == kind && fault.remaining > 0);
        let fault = faults.find(|fault| (fault.effect == Effect::Hold) == holds)?;
        fault.remaining -= 1;
        Some(fault.effect.clone())
    }
}
