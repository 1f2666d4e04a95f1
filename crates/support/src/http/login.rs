//! Remembers that a login was refused, as repeating it can lock the user out for every program that shares it.

use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use tokio::time::Instant;

/// A refusal may be the cloud's own fault, so the first retry comes soon.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
const GROWTH: u32 = 5;

/// Delays logins after a refusal. It is made anew when the configuration is reloaded, so changed credentials are
/// tried at once.
pub struct LoginBackoff {
    longest_pause: Duration,
    refusal: Option<LoginRefusal>,
}

struct LoginRefusal {
    error: CloudError,
    at: Instant,
    pause: Duration,
}

impl LoginBackoff {
    pub fn new(longest_pause: Duration) -> Self {
        Self { longest_pause, refusal: None }
    }

    /// Logs in, unless a login was refused too recently. In that case it returns the earlier error.
    pub async fn attempt<T>(
        &mut self,
        login: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<T, CloudError> {
        if let Some(refusal) = self.refusal.as_ref().filter(|refusal| refusal.at.elapsed() < refusal.pause) {
            return Err(refusal.error.clone());
        }
        match login.await {
            Ok(grant) => {
                self.refusal = None;
                Ok(grant)
            }
            Err(error) if error.kind == ErrorKind::Unauthorized => {
                let minutes = self.longest_pause.as_secs() / 60;
                let error = error.with_fix(format!(
                    "correct the credentials, which are then tried at once; to avoid a lockout, unchanged ones are tried \
                     after a minute, and in the end every {minutes} minutes"
                ));
                let pause = self.refusal.as_ref().map_or(FIRST_PAUSE, |last| last.pause * GROWTH);
                let pause = pause.min(self.longest_pause);
                self.refusal = Some(LoginRefusal { error: error.clone(), at: Instant::now(), pause });
                Err(error)
            }
            Err(error) => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minutes in which a login is sent, when one is wanted every minute for three hours.
    async fn logins(outcome: impl Fn(u32) -> Result<(), ErrorKind>) -> Vec<u32> {
        let (mut backoff, mut sent) = (LoginBackoff::new(Duration::from_secs(3600)), Vec::new());
        for minute in 0..180 {
            let login = async {
                sent.push(minute);
                outcome(minute).map_err(|kind| CloudError::new(kind, "no"))
            };
            _ = backoff.attempt(login).await;
            tokio::time::advance(FIRST_PAUSE).await;
        }
        sent
    }

    #[tokio::test(start_paused = true)]
    async fn only_refusals_slow_logins_down_and_a_success_ends_that() {
        assert_eq!(logins(|_| Err(ErrorKind::Unauthorized)).await, [0, 1, 6, 31, 91, 151]);
        assert_eq!(logins(|_| Err(ErrorKind::Unreachable)).await.len(), 180);
        let refused_but_once = |minute| if minute == 6 { Ok(()) } else { Err(ErrorKind::Unauthorized) };
        assert_eq!(logins(refused_but_once).await[..6], [0, 1, 6, 7, 8, 13]);
    }
}
