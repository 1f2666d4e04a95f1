//! A record of login attempts that outlives the process, so that a crash loop cannot trigger Robot's lockout.
//!
//! This is a stored format: every later release must read it. An attempt is recorded before it is sent, as the
//! process may be killed at any moment, and is removed again unless Robot refuses it.

use aws_lc_rs::hmac;
use jiff::{SignedDuration, Timestamp};
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_provider::StateStore;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::gate::{self, FAILURE_WINDOW, MAX_FAILED_LOGINS, REFUSAL_LIFE};
use crate::config::RobotConfig;

const KEY: &str = "kubemoor.dev/robot-logins";

/// Identifies a set of credentials. It is an HMAC keyed with the project's token, so someone without the token cannot
/// use it to test guesses at the password.
pub(super) fn fingerprint(config: &RobotConfig, token: &SecretString) -> u64 {
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.expose_secret().as_bytes());
    let login = [config.user.expose_secret(), config.password.expose_secret()].join("\0");
    hmac::sign(&key, login.as_bytes()).as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct LoginAttempt {
    /// The [`fingerprint`], in hexadecimal.
    login: String,
    at: Timestamp,
    /// False while no answer is known.
    #[serde(default)]
    refused: bool,
}

impl LoginAttempt {
    pub fn new(login: u64, now: Timestamp) -> Self {
        Self { login: format!("{login:016x}"), at: now, refused: false }
    }

    /// Records the attempt, or fails with the reason why it must not be made.
    pub async fn begin(&self, store: &dyn StateStore) -> Result<(), CloudError> {
        let edit = |stored: &str| self.begun(stored).unwrap_or_else(|_| stored.to_owned());
        let stored = store.update(KEY, &edit).await.map_err(|cause| {
            let detail = format!("no login is tried, as it cannot be counted on the Lease: {cause}");
            CloudError::new(ErrorKind::Unreachable, detail).with_fix("check the Kubernetes API server")
        })?;
        self.begun(&stored).map(drop)
    }

    /// Records the outcome. If that write fails, the attempt still counts as a failed login, which is the safe side.
    pub async fn end(&self, store: &dyn StateStore, is_refused: bool) {
        _ = store.update(KEY, &|stored| self.ended(stored, is_refused)).await;
    }

    /// The stored attempts that still count. A damaged record holds none.
    fn others(&self, stored: &str) -> Vec<Self> {
        let mut all: Vec<Self> = serde_json::from_str(stored).unwrap_or_default();
        all.retain(|other| other != self && self.is_within(other, REFUSAL_LIFE));
        all
    }

    /// The other attempt may have been timed by another machine's clock, so it can lie in the future.
    fn is_within(&self, other: &Self, span: std::time::Duration) -> bool {
        SignedDuration::unsigned_abs(self.at.duration_since(other.at)) < span
    }

    fn begun(&self, stored: &str) -> Result<String, CloudError> {
        let mut all = self.others(stored);
        if all.iter().any(|other| other.refused && other.login == self.login) {
            return Err(gate::refused(CloudError::new(
                ErrorKind::Unauthorized,
                "they were refused before a restart",
            )));
        }
        if all.iter().filter(|other| self.is_within(other, FAILURE_WINDOW)).count() >= MAX_FAILED_LOGINS {
            return Err(gate::too_many_failures());
        }
        all.push(self.clone());
        Ok(text(&all))
    }

    fn ended(&self, stored: &str, is_refused: bool) -> String {
        let mut all = self.others(stored);
        all.extend(is_refused.then(|| Self { refused: true, ..self.clone() }));
        text(&all)
    }
}

fn text(attempts: &[LoginAttempt]) -> String {
    serde_json::to_string(attempts).ok().filter(|_| !attempts.is_empty()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes in which a login is sent, when a new process starts every minute. It dies before the answer,
    /// or else is refused.
    fn logins(login_at: impl Fn(i64) -> u64, is_answered: bool) -> Vec<i64> {
        let (mut stored, mut sent) = (String::new(), Vec::new());
        for minute in 0..70 {
            let attempt = LoginAttempt::new(login_at(minute), Timestamp::from_second(minute * 60).unwrap());
            let Ok(begun) = attempt.begun(&stored) else { continue };
            stored = if is_answered { attempt.ended(&begun, true) } else { begun };
            sent.push(minute);
        }
        sent
    }

    #[test]
    fn a_crash_loop_never_fails_three_times_in_ten_minutes() {
        assert_eq!(logins(|_| 1, true), [0, 60]);
        assert_eq!(logins(|_| 1, false), [0, 1, 20, 21, 40, 41, 60, 61]);
        assert_eq!(logins(i64::unsigned_abs, true), [0, 1, 20, 21, 40, 41, 60, 61]);
    }

    #[test]
    fn a_login_that_works_leaves_nothing_and_odd_records_hold_nothing_back() {
        let attempt = LoginAttempt::new(1, "2026-01-01T00:00:00Z".parse().unwrap());
        let refused_at = |time| format!(r#"[{{"login":"0000000000000001","at":"{time}","refused":true}}]"#);
        assert!(attempt.begun(&refused_at("2025-12-31T23:30:00Z")).is_err());
        for stored in
            [refused_at("9999-12-30T00:00:00Z"), refused_at("-009999-01-03T00:00:00Z"), "[{".to_owned()]
        {
            assert_eq!(attempt.ended(&attempt.begun(&stored).unwrap(), false), "");
        }
    }
}
