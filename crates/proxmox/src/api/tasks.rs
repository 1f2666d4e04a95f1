//! Writes that go on in the background.

use std::time::Duration;

use kubemoor_cloud::http::Method;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Api, data};

const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// A UPID.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Task {
    upid: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    Running,
    Succeeded,
    Failed(CloudError),
}

#[derive(Deserialize)]
struct TaskStatus {
    status: String,
    exitstatus: Option<String>,
}

#[derive(Deserialize)]
struct ListedTask {
    upid: String,
    endtime: Option<serde_json::Value>,
}

impl Task {
    fn field(&self, at: usize) -> &str {
        self.upid.split(':').nth(at).unwrap_or_default()
    }
}

impl Api {
    /// A write that answers with a task, or with nothing once it is done.
    pub(super) async fn command(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        form: &[(&str, &str)],
    ) -> Result<Option<Task>, CloudError> {
        let upid: Option<String> = data(&self.session.write(operation, method, path, form).await?)?;
        Ok(upid.filter(|upid| upid.starts_with("UPID:")).map(|upid| Task { upid }))
    }

    /// Waits until the task has ended, or for `patience`.
    pub async fn follow(&self, task: &Task, patience: Duration) -> Result<TaskState, CloudError> {
        let (path, began) = (["nodes", task.field(1), "tasks", &task.upid, "status"], Instant::now());
        loop {
            let TaskStatus { status, exitstatus } =
                data(&self.session.get("task_status", &path, &[]).await?)?;
            match exitstatus.filter(|_| status == "stopped") {
                Some(exit) if exit == "OK" || exit.starts_with("WARNINGS: ") => {
                    return Ok(TaskState::Succeeded);
                }
                Some(exit) => {
                    let detail = format!("task {} on {} failed: {exit}", task.field(5), task.field(1));
                    let fix = format!("read its log: pvenode task log '{}'", task.upid);
                    return Ok(TaskState::Failed(
                        CloudError::new(ErrorKind::BadAnswer, detail).with_fix(fix),
                    ));
                }
                None if began.elapsed() >= patience => return Ok(TaskState::Running),
                None => sleep((began.elapsed() / 2).clamp(FIRST_POLL, SLOWEST_POLL)).await,
            }
        }
    }

    /// The disk copies that are under way from a host. Nothing says what they copy.
    pub async fn running_copies(&self, host: &str) -> Result<Vec<Task>, CloudError> {
        let query = [("source", "active"), ("typefilter", "imgcopy"), ("limit", "1000")];
        let tasks: Vec<ListedTask> =
            data(&self.session.get("tasks", &["nodes", host, "tasks"], &query).await?)?;
        Ok(tasks
            .into_iter()
            .filter(|task| task.endtime.is_none())
            .map(|task| Task { upid: task.upid })
            .collect())
    }
}
