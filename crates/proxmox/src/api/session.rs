//! Logging in, and moving to another host when one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kubemoor_cloud::http::{
    Answer, Endpoint, HeaderValue, Http, HttpOptions, Method, StatusCode, header, secret_header,
};
use kubemoor_cloud::{Cached, Observer};
use kubemoor_core::cloud::{CloudError, ErrorKind};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::config::{Cluster, Login};

/// Well above the three seconds for which Proxmox holds back a 401.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A ticket is valid for two hours.
const TICKET_LIFE: Duration = Duration::from_secs(3600);

pub(super) struct Session {
    http: Http,
    endpoints: Vec<Endpoint>,
    /// The endpoint that last answered.
    preferred: AtomicUsize,
    login: Login,
    /// Locked across a login, so that concurrent calls share one.
    cookie: Mutex<Option<Cached<HeaderValue>>>,
}

#[derive(Deserialize)]
struct Ticket {
    ticket: SecretString,
}

impl Session {
    pub fn new(cluster: &Cluster, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let (Login::Token { secret, .. } | Login::Password { password: secret, .. }) = &cluster.login;
        let (account, tls) = (cluster.account_id(), cluster.tls.clone());
        Ok(Self {
            http: Http::new(
                HttpOptions { account, timeout: TIMEOUT, tls, secrets: vec![secret.clone()] },
                observer,
            )?,
            endpoints: cluster.endpoints.clone(),
            preferred: AtomicUsize::new(0),
            login: cluster.login.clone(),
            cookie: Mutex::new(None),
        })
    }

    /// Tries each endpoint in turn until Proxmox itself answers.
    pub async fn get(
        &self,
        operation: &'static str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Answer, CloudError> {
        let endpoints = self.endpoints.iter().enumerate().cycle();
        let mut failures = Vec::new();
        for (at, endpoint) in
            endpoints.skip(self.preferred.load(Ordering::Relaxed)).take(self.endpoints.len())
        {
            match self.get_from(endpoint, operation, path, query).await {
                Ok(answer) => {
                    self.preferred.store(at, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(error) if error.kind == ErrorKind::Unauthorized => return Err(error),
                Err(error) => failures.push(error),
            }
        }
        let combined =
            failures.into_iter().reduce(|all, next| CloudError { detail: format!("{all}; {next}"), ..all });
        Err(combined.unwrap_or_else(|| CloudError::new(ErrorKind::Misconfigured, "no url is configured")))
    }

    async fn get_from(
        &self,
        endpoint: &Endpoint,
        operation: &'static str,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<Answer, CloudError> {
        let send = |name, credential: HeaderValue| {
            self.http.send(
                operation,
                self.http.request(Method::GET, endpoint.url(path)).query(query).header(name, credential),
            )
        };
        let answer = match &self.login {
            Login::Token { id, secret } => {
                send(header::AUTHORIZATION, secret_header(&format!("PVEAPIToken={id}="), secret)?).await?
            }
            Login::Password { username, password } => {
                let cookie = self.cookie(endpoint, username, password, None).await?;
                match send(header::COOKIE, cookie.clone()).await? {
                    refused if refused.status == StatusCode::UNAUTHORIZED => {
                        send(header::COOKIE, self.cookie(endpoint, username, password, Some(&cookie)).await?)
                            .await?
                    }
                    answer => answer,
                }
            }
        };
        let is_from_a_proxy = answer.is_web_page() || matches!(answer.status.as_u16(), 502..=504);
        if is_from_a_proxy || answer.status == StatusCode::UNAUTHORIZED {
            Err(answer.error(None))
        } else {
            Ok(answer)
        }
    }

    /// The present ticket, or a new one if there is none, it is old, or it is the `refused` one.
    async fn cookie(
        &self,
        endpoint: &Endpoint,
        username: &str,
        password: &SecretString,
        refused: Option<&HeaderValue>,
    ) -> Result<HeaderValue, CloudError> {
        let mut slot = self.cookie.lock().await;
        if let Some(cookie) =
            slot.as_ref().filter(|cookie| cookie.age() < TICKET_LIFE && Some(&cookie.value) != refused)
        {
            return Ok(cookie.value.clone());
        }
        *slot = None;
        let form = [("username", username), ("password", password.expose_secret())];
        let request = self.http.request(Method::POST, endpoint.url(&["access", "ticket"])).form(&form);
        let answer = self.http.send("login", request).await?;
        let Ticket { ticket } = super::data(&answer)?;
        if ticket.expose_secret().contains("!tfa!") {
            let error =
                CloudError::new(ErrorKind::Unauthorized, format!("user {username} needs a second factor"));
            return Err(error.with_fix("use an API token, or a user without one"));
        }
        let cookie = secret_header("PVEAuthCookie=", &ticket)?;
        *slot = Some(Cached::new(cookie.clone()));
        Ok(cookie)
    }
}
