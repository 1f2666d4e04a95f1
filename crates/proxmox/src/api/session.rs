//! Logging in, and moving to another host when one fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kubemoor_core::Fix;
use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::Cached;
use kubemoor_support::http::multipart::{Form, Part};
use kubemoor_support::http::{
    Answer, Endpoint, HeaderValue, Http, HttpOptions, LoginBackoff, Method, StatusCode, header, secret_header,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio::sync::Mutex;

use crate::config::{ClusterConfig, ProxmoxLogin};

/// Well above the three seconds for which Proxmox holds back a 401.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A hot-unplug waits for the guest, and a relay between hosts gives up only after 30 seconds.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Proxmox closes a connection that has been idle for five seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(3);
/// The error for every call to a host whose cluster file system is down, because it cannot read the permissions.
const NO_CLUSTER_FILE_SYSTEM: &str = "RPCEnvironment init request failed";
/// How long a ticket is used before logging in again. Proxmox accepts one for two hours.
const TICKET_LIFE: Duration = Duration::from_secs(3600);
/// The longest back-off after refused logins, which could get the user locked out of an external realm. It is kept
/// short because an unhealthy host refuses correct passwords too.
const LONGEST_LOGIN_PAUSE: Duration = Duration::from_secs(300);

pub(super) struct ProxmoxSession {
    http: Http,
    endpoints: Vec<Endpoint>,
    /// The endpoint that last answered.
    preferred: AtomicUsize,
    login: ProxmoxLogin,
    /// Locked across a login, so that concurrent calls share one.
    ticket: Mutex<(Option<Cached<Ticket>>, LoginBackoff)>,
}

#[derive(Deserialize)]
struct ProxmoxTicket {
    ticket: SecretString,
    #[serde(rename = "CSRFPreventionToken")]
    csrf_token: Option<SecretString>,
}

#[derive(Clone)]
struct Ticket {
    cookie: HeaderValue,
    csrf_token: Option<HeaderValue>,
}

#[derive(Clone, Copy)]
struct ProxmoxCall<'a> {
    operation: &'static str,
    method: &'a Method,
    path: &'a [&'a str],
    parameters: &'a [(&'a str, &'a str)],
    /// The name and content of a file to upload.
    file: Option<(&'a str, &'a [u8])>,
}

impl ProxmoxSession {
    pub fn new(cluster: &ClusterConfig, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let (ProxmoxLogin::Token { secret, .. } | ProxmoxLogin::Password { password: secret, .. }) =
            &cluster.login;
        let (account, tls) = (cluster.account_id(), cluster.tls.clone());
        Ok(Self {
            http: Http::with_keep_alive(
                HttpOptions { account, timeout: TIMEOUT, tls, secrets: vec![secret.clone()] },
                KEEP_ALIVE,
                observer,
            )?,
            endpoints: cluster.endpoints.clone(),
            preferred: AtomicUsize::new(0),
            login: cluster.login.clone(),
            ticket: Mutex::new((None, LoginBackoff::new(LONGEST_LOGIN_PAUSE))),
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
            match self
                .send(
                    endpoint,
                    ProxmoxCall { operation, method: &Method::GET, path, parameters: query, file: None },
                )
                .await
            {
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
        Err(combined.unwrap_or_else(no_url))
    }

    /// Sends a write to the endpoint that last answered. It is never retried on another, because a write that got no
    /// answer may still have been applied.
    pub async fn write(
        &self,
        operation: &'static str,
        method: Method,
        path: &[&str],
        parameters: &[(&str, &str)],
    ) -> Result<Answer, CloudError> {
        let endpoint = self.endpoints.get(self.preferred.load(Ordering::Relaxed)).ok_or_else(no_url)?;
        self.send(endpoint, ProxmoxCall { operation, method: &method, path, parameters, file: None }).await
    }

    /// Like [`Self::write`], with a file.
    pub async fn upload(
        &self,
        operation: &'static str,
        path: &[&str],
        parameters: &[(&str, &str)],
        file: (&str, &[u8]),
    ) -> Result<Answer, CloudError> {
        let endpoint = self.endpoints.get(self.preferred.load(Ordering::Relaxed)).ok_or_else(no_url)?;
        self.send(
            endpoint,
            ProxmoxCall { operation, method: &Method::POST, path, parameters, file: Some(file) },
        )
        .await
    }

    async fn send(&self, endpoint: &Endpoint, call: ProxmoxCall<'_>) -> Result<Answer, CloudError> {
        let request = || {
            let request = self.http.request(call.method.clone(), endpoint.url(call.path));
            if let Some((name, content)) = call.file {
                // Proxmox wants the file last.
                let fields = call
                    .parameters
                    .iter()
                    .fold(Form::new(), |form, &(key, value)| form.text(key.to_owned(), value.to_owned()));
                let kind = (header::CONTENT_TYPE, HeaderValue::from_static("application/octet-stream"));
                let file = Part::bytes(content.to_vec())
                    .file_name(name.to_owned())
                    .headers([kind].into_iter().collect());
                return request.multipart(fields.part("filename", file)).timeout(WRITE_TIMEOUT);
            }
            match *call.method {
                Method::GET => request.query(call.parameters),
                // Proxmox refuses a body here.
                Method::DELETE => request.query(call.parameters).timeout(WRITE_TIMEOUT),
                _ => request.form(call.parameters).timeout(WRITE_TIMEOUT),
            }
        };
        let with_ticket = |Ticket { cookie, csrf_token }| {
            let mut request = request().header(header::COOKIE, cookie);
            if let Some(token) = csrf_token.filter(|_| call.method != Method::GET) {
                request = request.header("CSRFPreventionToken", token);
            }
            self.http.send(call.operation, request)
        };
        let answer = match &self.login {
            ProxmoxLogin::Token { id, secret } => {
                let token = secret_header(&format!("PVEAPIToken={id}="), secret)?;
                self.http.send(call.operation, request().header(header::AUTHORIZATION, token)).await?
            }
            ProxmoxLogin::Password { username, password } => {
                let ticket = self.ticket(endpoint, username, password, None).await?;
                match with_ticket(ticket.clone()).await? {
                    refused if refused.status == StatusCode::UNAUTHORIZED => {
                        with_ticket(self.ticket(endpoint, username, password, Some(&ticket.cookie)).await?)
                            .await?
                    }
                    answer => answer,
                }
            }
        };
        let is_from_a_proxy = answer.is_web_page() || matches!(answer.status.as_u16(), 502..=504);
        if is_from_a_proxy || answer.status == StatusCode::UNAUTHORIZED {
            Err(answer.error(None))
        } else if answer.reason.starts_with(NO_CLUSTER_FILE_SYSTEM) {
            let error = answer.error_of(ErrorKind::Unreachable, &answer.reason);
            Err(error.with_fix(Fix::command("on that host, run: ", "systemctl status pve-cluster")))
        } else {
            Ok(answer)
        }
    }

    /// The present ticket, or a new one if there is none, it is old, or it is the `refused` one.
    async fn ticket(
        &self,
        endpoint: &Endpoint,
        username: &str,
        password: &SecretString,
        refused: Option<&HeaderValue>,
    ) -> Result<Ticket, CloudError> {
        let (slot, backoff) = &mut *self.ticket.lock().await;
        if let Some(ticket) =
            slot.as_ref().filter(|ticket| ticket.age() < TICKET_LIFE && Some(&ticket.value.cookie) != refused)
        {
            return Ok(ticket.value.clone());
        }
        *slot = None;
        let form = [("username", username), ("password", password.expose_secret())];
        let request = self.http.request(Method::POST, endpoint.url(&["access", "ticket"])).form(&form);
        let login = async { super::data(&self.http.send("login", request).await?) };
        let ProxmoxTicket { ticket, csrf_token } = backoff.attempt(login).await?;
        if ticket.expose_secret().contains("!tfa!") {
            let error =
                CloudError::new(ErrorKind::Unauthorized, format!("user {username} needs a second factor"));
            return Err(error.with_fix("use an API token, or a user without one"));
        }
        let ticket = Ticket {
            cookie: secret_header("PVEAuthCookie=", &ticket)?,
            csrf_token: csrf_token.map(|token| secret_header("", &token)).transpose()?,
        };
        *slot = Some(Cached::new(ticket.clone()));
        Ok(ticket)
    }
}

fn no_url() -> CloudError {
    CloudError::new(ErrorKind::Misconfigured, "no url is configured")
}
