//! Writes, and waiting for the actions that they start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_support::http::{Answer, Method, StatusCode};
use serde::Deserialize;
use tokio::sync::{Mutex, watch};

use super::HcloudApi;
use super::errors::{HcloudError, body, write_error};
use super::requests::HcloudRequest;

const ACTION_DEADLINE: Duration = Duration::from_secs(120);
const FASTEST_POLL: Duration = Duration::from_millis(75);
const SLOWEST_POLL: Duration = Duration::from_millis(600);
const IDS_PER_POLL: usize = 25;

/// One write to the API.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HcloudWrite {
    pub request: HcloudRequest,
    /// Whether it waits while the rate budget is low.
    is_bulk: bool,
}

/// The actions that writes are waiting for. They are polled together.
#[derive(Default)]
pub(super) struct Actions {
    /// By ID, each with its final state once it has finished.
    awaited: watch::Sender<BTreeMap<u64, Option<HcloudAction>>>,
    poller: Mutex<Pace>,
}

/// The pause before the next poll. It follows how long the project's actions take.
struct Pace(Duration);

impl Default for Pace {
    fn default() -> Self {
        Self(SLOWEST_POLL)
    }
}

impl Pace {
    fn follow(&mut self, has_any_ended: bool) {
        self.0 = if has_any_ended { self.0 / 2 } else { self.0 * 3 / 2 }.clamp(FASTEST_POLL, SLOWEST_POLL);
    }
}

#[derive(Clone, Deserialize)]
pub(crate) struct HcloudAction {
    id: u64,
    status: String,
    #[serde(default)]
    pub command: String,
    error: Option<HcloudError>,
}

impl HcloudAction {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    /// Why it has failed, if it has.
    pub fn failure(&self) -> Option<HcloudError> {
        self.error.clone().or_else(|| (self.status == "error").then(HcloudError::unexplained))
    }

    /// The result of an action that has finished.
    fn outcome(self) -> Result<(), WriteError> {
        let (id, error) = (self.id, self.failure());
        error.map_or(Ok(()), |error| Err(error.refusal(format!("action {id} ended with {}", error.text()))))
    }
}

impl From<HcloudRequest> for HcloudWrite {
    fn from(request: HcloudRequest) -> Self {
        Self { request, is_bulk: false }
    }
}

impl HcloudWrite {
    #[must_use]
    pub fn bulk(self) -> Self {
        Self { is_bulk: true, ..self }
    }
}

impl HcloudApi {
    /// Whether a bulk write must wait for the rate budget. Many balancers are written to at once, so the budget that
    /// the plan saw is out of date, and each write checks again.
    pub fn must_defer(&self, write: &HcloudWrite) -> bool {
        let under_way = u32::try_from(Arc::strong_count(&self.calls_under_way) - 1).unwrap_or(u32::MAX);
        write.is_bulk && self.budget().is_some_and(|budget| budget.spare() <= under_way)
    }

    pub async fn write(&self, request: &HcloudRequest) -> Result<(), WriteError> {
        #[derive(Deserialize)]
        struct Started {
            action: Option<HcloudAction>,
        }
        let answer = self.send(request).await?;
        let action = match answer.status {
            StatusCode::NO_CONTENT => None,
            StatusCode::OK | StatusCode::CREATED => answer.json::<Started>()?.action,
            _ => return Err(write_error(&answer)),
        };
        // Issuing a certificate takes minutes, and a later read of it shows the result.
        let is_awaited = !matches!(request, HcloudRequest::CreateCertificate(_));
        let Some(action) = action.filter(|_| is_awaited) else { return Ok(()) };
        self.end_of(action).await?.outcome()
    }

    pub(super) async fn send(&self, request: &HcloudRequest) -> Result<Answer, CloudError> {
        let (operation, method, path) = request.route();
        let json = (method != Method::DELETE).then_some(request);
        self.call(operation, method, &Vec::from_iter(path.split('/')), &[], json).await
    }

    /// Waits until the action has ended, well or not.
    pub async fn end_of(&self, action: HcloudAction) -> Result<HcloudAction, CloudError> {
        if !action.is_running() {
            return Ok(action);
        }
        let (id, awaited) = (action.id, &self.actions.awaited);
        awaited.send_modify(|awaited| _ = awaited.insert(id, None));
        let mut updates = awaited.subscribe();
        let ended =
            async { _ = updates.wait_for(|awaited| awaited.get(&id).is_some_and(Option::is_some)).await };
        let mut failure = CloudError::new(
            ErrorKind::BadAnswer,
            format!("an action has not ended within {ACTION_DEADLINE:?}"),
        );
        tokio::select! {
            () = ended => {}
            () = tokio::time::sleep(ACTION_DEADLINE) => {}
            error = self.keep_polling() => failure = error,
        }
        let mut action = None;
        awaited.send_modify(|awaited| action = awaited.remove(&id).flatten());
        action.ok_or(failure)
    }

    /// The writer that holds the lock polls for all writers. When its own action has finished, the next one takes
    /// over.
    async fn keep_polling(&self) -> CloudError {
        let mut pace = self.actions.poller.lock().await;
        loop {
            tokio::time::sleep(pace.0).await;
            match self.poll().await {
                Ok(has_any_ended) => pace.follow(has_any_ended),
                Err(error) => return error,
            }
        }
    }

    /// Returns whether an action has ended.
    async fn poll(&self) -> Result<bool, CloudError> {
        #[derive(Deserialize)]
        struct Many {
            actions: Vec<HcloudAction>,
        }
        let awaited = &self.actions.awaited;
        let ids: Vec<_> =
            awaited.borrow().iter().filter(|(_, end)| end.is_none()).map(|(id, _)| id.to_string()).collect();
        let mut ended = Vec::new();
        for ids in ids.chunks(IDS_PER_POLL) {
            let query: Vec<_> = ids.iter().map(|id| ("id", id.as_str())).collect();
            let Many { actions } = body(&self.get("list_actions", &["actions"], &query).await?)?;
            ended.extend(actions.into_iter().filter(|action| !action.is_running()));
        }
        let has_any_ended = !ended.is_empty();
        awaited.send_modify(|awaited| {
            for action in ended {
                awaited.entry(action.id).and_modify(|end| *end = Some(action));
            }
        });
        Ok(has_any_ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_quicken_while_actions_end_at_once_and_slow_down_while_none_does() {
        let mut pace = Pace::default();
        let pauses = [false, true, true, true, true, false, false].map(|has_any_ended| {
            pace.follow(has_any_ended);
            pace.0.as_millis()
        });
        assert_eq!(pauses, [600, 300, 150, 75, 75, 112, 168]);
    }

    #[test]
    fn an_action_that_fails_without_a_cause_has_still_failed() {
        let outcome = |status: &str| {
            HcloudAction { id: 1, status: status.into(), command: String::new(), error: None }.outcome()
        };
        assert_eq!(outcome("success"), Ok(()));
        assert!(matches!(outcome("error"), Err(WriteError::Refused(_))));
    }
}
