//! Limits the calls to Robot. After three failed logins Robot blocks the source address for ten minutes, for every
//! program behind it. Its hourly rate limits are also small.

use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::Allowance;
use tokio::time::Instant;

/// One fewer than Robot allows.
pub(super) const MAX_FAILED_LOGINS: usize = 2;
/// How long a failed login counts: well past Robot's ten minutes.
pub(super) const FAILURE_WINDOW: Duration = Duration::from_secs(20 * 60);
/// Refused credentials are tried again after this long, in case the fault was Robot's.
pub(super) const REFUSAL_LIFE: Duration = Duration::from_secs(3600);

/// Tracks failed logins and rate limits. It is locked for the whole of each call, so that concurrent calls cannot
/// fail several logins at once.
pub(super) struct Gate {
    refusals: Vec<GateRefusal>,
    /// The credentials that last worked.
    accepted: Option<u64>,
    paused: Option<(Instant, CloudError)>,
    /// Robot allows 200 an hour for `/server` and `/server/{n}` together.
    pub(super) server_calls: Allowance,
    /// Robot allows 500 calls an hour for `/reset/{n}`.
    pub(super) reset_calls: Allowance,
}

struct GateRefusal {
    /// A digest of the credentials.
    login: u64,
    at: Instant,
    error: CloudError,
}

pub(super) fn refused(failure: CloudError) -> CloudError {
    let fix =
        "correct ROBOT_USER and ROBOT_PASSWORD; these are tried only once an hour, to avoid Robot's lockout";
    CloudError { kind: ErrorKind::Unauthorized, ..failure }.with_fix(fix)
}

pub(super) fn too_many_failures() -> CloudError {
    CloudError::new(ErrorKind::Unauthorized, "two logins have failed, and a third would block this address")
        .with_fix("none is needed: the new credentials are tried within 20 minutes")
}

impl Default for Gate {
    fn default() -> Self {
        let (server_calls, reset_calls) = (Allowance::new(60, 20), Allowance::new(180, 20));
        Self { refusals: Vec::new(), accepted: None, paused: None, server_calls, reset_calls }
    }
}

impl Gate {
    /// Fails, with the reason, if a call with these credentials must not be made now.
    pub(super) fn admit(&mut self, login: u64) -> Result<(), CloudError> {
        self.refusals.retain(|refusal| refusal.at.elapsed() < REFUSAL_LIFE);
        if let Some(refusal) = self.refusals.iter().find(|refusal| refusal.login == login) {
            return Err(refusal.error.clone());
        }
        let recent = self.refusals.iter().filter(|refusal| refusal.at.elapsed() < FAILURE_WINDOW);
        if recent.count() >= MAX_FAILED_LOGINS && self.accepted != Some(login) {
            return Err(too_many_failures());
        }
        match &self.paused {
            Some((until, error)) if Instant::now() < *until => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn has_accepted(&self, login: u64) -> bool {
        self.accepted == Some(login)
    }

    pub(super) fn accept(&mut self, login: u64) {
        self.accepted = Some(login);
    }

    pub(super) fn refuse(&mut self, login: u64, error: CloudError) {
        self.accepted = self.accepted.filter(|&accepted| accepted != login);
        self.refusals.push(GateRefusal { login, at: Instant::now(), error });
    }

    pub(super) fn pause(&mut self, length: Duration, error: CloudError) {
        self.paused = Some((Instant::now() + length, error));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which a login is sent, when one is tried each second and all are refused.
    async fn failed_logins(login_at: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut gate, mut sent) = (Gate::default(), Vec::new());
        for second in 0..2 * 3600 {
            if gate.admit(login_at(second)).is_ok() {
                gate.refuse(login_at(second), CloudError::new(ErrorKind::Unauthorized, "401"));
                sent.push(second);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        sent
    }

    #[tokio::test(start_paused = true)]
    async fn refused_credentials_are_tried_once_an_hour() {
        assert_eq!(failed_logins(|_| 1).await, [0, 3600]);
    }

    #[tokio::test(start_paused = true)]
    async fn ever_new_bad_credentials_never_fail_three_times_in_ten_minutes() {
        let sent = failed_logins(|second| second).await;
        assert!(sent.len() > 2 && sent.windows(3).all(|three| three[2] - three[0] > 600), "{sent:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn working_credentials_go_on_while_bad_new_ones_are_held_back() {
        let mut gate = Gate::default();
        gate.accept(1);
        for bad in [2, 3] {
            gate.refuse(bad, CloudError::new(ErrorKind::Unauthorized, "401"));
        }
        assert!(gate.admit(1).is_ok() && gate.admit(4).is_err());
    }
}
