//! Writes that go on in the background.

use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::{Answer, Method};
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::known_errors::classify;
use super::{ProxmoxApi, VmAddress, data};

const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// A background task in Proxmox, identified by its UPID (unique process ID).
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

/// A change to a VM's config that ran as a task, and failed.
#[derive(Clone, Debug, Deserialize)]
pub struct FailedChange {
    #[serde(default, rename = "status", deserialize_with = "or_default")]
    pub error: String,
    /// In seconds since the epoch, by the host's clock.
    #[serde(default, rename = "starttime", deserialize_with = "scalar")]
    pub began: Option<i64>,
}

impl Task {
    pub(super) fn named_in(answer: &Answer) -> Result<Option<Self>, CloudError> {
        Ok(data::<Option<String>>(answer)?.filter(|upid| upid.starts_with("UPID:")).map(|upid| Self { upid }))
    }

    /// The VM that it works on, if it names one.
    pub fn vmid(&self) -> Option<u32> {
        self.field(6).parse().ok()
    }

    /// Whether the task may be a disk copy. Proxmox does not say what it copies, and an ISO upload has the same type.
    pub fn is_disk_copy(&self) -> bool {
        self.field(5) == "imgcopy"
    }

    fn field(&self, at: usize) -> &str {
        self.upid.split(':').nth(at).unwrap_or_default()
    }
}

impl ProxmoxApi {
    /// A write that answers with a task, or with nothing once it is done.
    pub(super) async fn command(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        form: &[(&str, &str)],
    ) -> Result<Option<Task>, CloudError> {
        Task::named_in(&self.session.write(operation, method, path, form).await?)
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
                    let error = if exit.contains("Permission check failed") {
                        CloudError::new(ErrorKind::Forbidden, detail)
                    } else {
                        CloudError::new(ErrorKind::BadAnswer, detail)
                            .with_fix(format!("read its log: pvenode task log '{}'", task.upid))
                    };
                    return Ok(TaskState::Failed(classify(error)));
                }
                None if began.elapsed() >= patience => return Ok(TaskState::Running),
                None => sleep((began.elapsed() / 2).clamp(FIRST_POLL, SLOWEST_POLL)).await,
            }
        }
    }

    /// The VM's recent failed config changes, as far back as the host's task list goes. Without `Sys.Audit`, Proxmox
    /// lists only the caller's own tasks.
    pub async fn failed_changes(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
    ) -> Result<Vec<FailedChange>, CloudError> {
        let vmid = vmid.to_string();
        let query = [
            ("source", "all"),
            ("typefilter", "qmconfig"),
            ("vmid", &vmid),
            ("errors", "1"),
            ("limit", "200"),
        ];
        data(&self.session.get("tasks", &["nodes", host, "tasks"], &query).await?)
    }

    /// The tasks running on a host. Without `Sys.Audit`, Proxmox lists only the caller's own.
    pub async fn running_tasks(&self, host: &str) -> Result<Vec<Task>, CloudError> {
        let query = [("source", "active"), ("limit", "1000")];
        let tasks: Vec<ListedTask> =
            data(&self.session.get("tasks", &["nodes", host, "tasks"], &query).await?)?;
        Ok(tasks
            .into_iter()
            .filter(|task| task.endtime.is_none())
            .map(|task| Task { upid: task.upid })
            .collect())
    }
}
