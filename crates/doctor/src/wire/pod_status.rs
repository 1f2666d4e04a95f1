//! What the kubelet says of a pod.

use kubemoor_core::printable;
use serde::Deserialize;

use crate::snapshot::{ContainerExit, Trouble};

/// A container that is not ready after this many restarts is crashing, even at a moment when it runs.
const MANY_RESTARTS: u32 = 3;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WirePodStatus {
    pub phase: String,
    reason: String,
    message: String,
    pub conditions: Vec<WireState>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    restart_count: u32,
    state: ContainerStates,
    last_state: ContainerStates,
}

#[derive(Default, Deserialize)]
struct ContainerStates {
    waiting: Option<WireState>,
    terminated: Option<WireState>,
}

/// A condition, or a container's state.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct WireState {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    exit_code: i64,
}

impl WirePodStatus {
    /// The trouble that says most. Sidecars fail when the `main` container does, so that one comes first.
    pub fn trouble(&self, main: Option<&str>) -> Option<Trouble> {
        let of_init = self.init_container_statuses.iter().filter_map(ContainerStatus::trouble);
        let of_others = self.container_statuses.iter().filter_map(ContainerStatus::trouble);
        let of_pod = (self.phase == "Failed" && !self.reason.is_empty()).then(|| Trouble {
            reason: self.reason.clone(),
            message: self.message.clone(),
            ..Trouble::default()
        });
        let of_containers = of_init.filter(|trouble| !trouble.is_routine()).chain(of_others);
        of_pod.or_else(|| of_containers.min_by_key(|one| (one.is_routine(), Some(&*one.container) != main)))
    }
}

impl ContainerStatus {
    fn trouble(&self) -> Option<Trouble> {
        let Self { state, last_state, .. } = self;
        let is_crashing =
            !self.ready && self.restart_count >= MANY_RESTARTS && last_state.terminated.is_some();
        let current =
            state.waiting.as_ref().or(state.terminated.as_ref()).filter(|one| !one.reason.is_empty());
        let reason = current.map(|one| &*one.reason).or(is_crashing.then_some("CrashLoopBackOff"))?;
        let exit = state.terminated.as_ref().or(last_state.terminated.as_ref());
        Some(Trouble {
            container: self.name.clone(),
            reason: reason.to_owned(),
            message: state.waiting.as_ref().map(|one| printable(&one.message)).unwrap_or_default(),
            last_exit: exit.map(|exit| ContainerExit {
                code: exit.exit_code,
                reason: exit.reason.clone(),
                message: last_words(&exit.message),
            }),
        })
    }
}

/// A termination message may be the end of the log, in which the last lines say most. A Go program's panic is followed
/// by its stack.
fn last_words(message: &str) -> String {
    const LINES: usize = 2;
    let lines = message.lines().take_while(|line| !line.starts_with("goroutine "));
    let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(LINES)..].join(" ")
}
