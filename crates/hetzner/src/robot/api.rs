//! A thin slice of the Robot web service. Every call passes the [`Gate`].

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::Finding;
use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{CloudError, ErrorKind, Power};
use kubemoor_support::http::{Answer, Http, HttpOptions, Method, StatusCode, Tls};
use kubemoor_support::lenient::{self, or_default, scalar};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Shared;
use super::gate::{self, Gate};
use super::logins::LoginAttempt;
use crate::config::RobotConfig;

const TIMEOUT: Duration = Duration::from_secs(30);
const MIN_RATE_LIMIT_PAUSE: Duration = Duration::from_secs(300);
/// How many calls of the allowance a list must leave unused, for the direct reads that prove a server is gone.
const DIRECT_READ_RESERVE: u32 = 8;

pub(super) struct RobotApi {
    http: Http,
    config: RobotConfig,
    /// The fingerprint of the credentials.
    login: u64,
    shared: Arc<Shared>,
}

#[derive(Deserialize)]
struct RobotServerEntry {
    server: RobotServer,
}

#[derive(Deserialize)]
pub(super) struct RobotServer {
    pub server_number: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub server_name: String,
    #[serde(default, deserialize_with = "scalar")]
    pub server_ip: Option<IpAddr>,
    #[serde(default, deserialize_with = "scalar")]
    pub server_ipv6_net: Option<Ipv6Addr>,
    #[serde(default, deserialize_with = "or_default")]
    pub product: String,
    #[serde(default, deserialize_with = "or_default")]
    pub dc: String,
}

#[derive(Deserialize)]
struct RobotErrorBody {
    error: ErrorDetail,
}

#[derive(Deserialize)]
struct ErrorDetail {
    code: String,
    #[serde(default)]
    message: String,
}

pub(super) fn allowance_spent() -> CloudError {
    CloudError::new(ErrorKind::RateLimited, "Kubemoor's share of Robot's hourly limit is spent")
        .with_fix("none is needed: it allows itself one more call each minute")
}

fn error_code(answer: &Answer) -> Option<String> {
    answer.json::<RobotErrorBody>().ok().map(|body| body.error.code)
}

fn is_not_found(answer: &Answer) -> bool {
    answer.status == StatusCode::NOT_FOUND && error_code(answer).as_deref() == Some("SERVER_NOT_FOUND")
}

fn error(answer: &Answer) -> CloudError {
    let text = answer
        .json::<RobotErrorBody>()
        .ok()
        .map(|RobotErrorBody { error }| format!("{}: {}", error.code, error.message));
    answer.error(text.as_deref())
}

fn body<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status == StatusCode::OK { answer.json() } else { Err(error(answer)) }
}

impl RobotApi {
    pub fn new(
        config: &RobotConfig,
        login: u64,
        shared: Arc<Shared>,
        observer: &Arc<dyn Observer>,
    ) -> Result<Self, String> {
        let options = HttpOptions {
            account: super::ACCOUNT_ID.to_owned(),
            timeout: TIMEOUT,
            tls: Tls::for_scheme(config.endpoint.is_https()),
            secrets: vec![config.password.clone()],
        };
        Ok(Self { http: Http::new(options, observer)?, config: config.clone(), login, shared })
    }

    /// `None` when the allowance is spent.
    pub async fn servers(&self, gaps: &mut Vec<Finding>) -> Result<Option<Vec<RobotServer>>, CloudError> {
        let spend = |gate: &mut Gate| gate.server_calls.take(DIRECT_READ_RESERVE);
        let Some(answer) = self.get("list_servers", &["server"], spend).await? else { return Ok(None) };
        // An account with no servers answers 404.
        let entries: Vec<&RawValue> = if is_not_found(&answer) { Vec::new() } else { body(&answer)? };
        Ok(Some(
            lenient::each::<RobotServerEntry>(&entries, "Robot server", gaps)
                .into_iter()
                .map(|entry| entry.server)
                .collect(),
        ))
    }

    pub async fn has_server(&self, number: &str) -> Result<bool, CloudError> {
        let answer = self.get("get_server", &["server", number], |gate| gate.server_calls.take(0)).await?;
        let answer = answer.ok_or_else(allowance_spent)?;
        if is_not_found(&answer) { Ok(false) } else { body::<RobotServerEntry>(&answer).map(|_| true) }
    }

    /// `None` when the allowance is spent.
    pub async fn power(&self, number: &str) -> Result<Option<Power>, CloudError> {
        #[derive(Deserialize)]
        struct Body {
            reset: Reset,
        }
        #[derive(Deserialize)]
        struct Reset {
            operating_status: Option<String>,
        }
        let Some(answer) = self.get("get_reset", &["reset", number], |gate| gate.reset_calls.take(0)).await?
        else {
            return Ok(None);
        };
        if error_code(&answer).as_deref() == Some("RESET_NOT_AVAILABLE") {
            return Ok(Some(Power::Indefinite));
        }
        Ok(Some(match body::<Body>(&answer)?.reset.operating_status.as_deref() {
            Some("shut off") => Power::Stopped,
            Some("running") => Power::Running,
            _ => Power::Indefinite,
        }))
    }

    async fn get(
        &self,
        operation: &'static str,
        path: &[&str],
        spend: impl FnOnce(&mut Gate) -> bool,
    ) -> Result<Option<Answer>, CloudError> {
        let mut gate = self.shared.gate.lock().await;
        gate.admit(self.login)?;
        let (attempt, store) = (LoginAttempt::new(self.login, Timestamp::now()), self.shared.store.get());
        let is_new = !gate.has_accepted(self.login);
        if let Some(store) = store.filter(|_| is_new) {
            attempt.begin(&**store).await?;
        }
        let outcome =
            if spend(&mut gate) { self.send(operation, path, &mut gate).await.map(Some) } else { Ok(None) };
        let is_refused = outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Unauthorized);
        if let Some(store) = store.filter(|_| is_new || is_refused) {
            attempt.end(&**store, is_refused).await;
        }
        outcome
    }

    async fn send(
        &self,
        operation: &'static str,
        path: &[&str],
        gate: &mut Gate,
    ) -> Result<Answer, CloudError> {
        let RobotConfig { endpoint, user, password, .. } = &self.config;
        let request = self.http.request(Method::GET, endpoint.url(path));
        let request = request.basic_auth(user.expose_secret(), Some(password.expose_secret()));
        let answer = self.http.send_once(operation, request).await?;

        let failure = error(&answer);
        match (answer.status, error_code(&answer).as_deref()) {
            (StatusCode::FORBIDDEN, Some("RATE_LIMIT_EXCEEDED")) => {
                let failure = CloudError { kind: ErrorKind::RateLimited, ..failure };
                gate.pause(self.config.rate_limit_wait.max(MIN_RATE_LIMIT_PAUSE), failure.clone());
                Err(failure)
            }
            // A bare 403 may be a wrong password too.
            (StatusCode::UNAUTHORIZED, _) | (StatusCode::FORBIDDEN, None) => {
                let failure = gate::refused(failure);
                gate.refuse(self.login, failure.clone());
                Err(failure)
            }
            (status, _) => {
                if status.is_success() || is_not_found(&answer) {
                    gate.accept(self.login);
                }
                Ok(answer)
            }
        }
    }
}
