//! HTTP for every provider: deadlines, one retry, bounded answers, TLS, and errors without secrets.

mod answer;
mod body;
mod endpoint;
mod login;
mod tls;
mod transport_error;

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
pub use reqwest::header::{self, HeaderValue};
pub use reqwest::{Method, RequestBuilder, StatusCode, multipart};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use url::Url;

pub use self::answer::Answer;
pub use self::endpoint::Endpoint;
pub use self::login::LoginBackoff;
pub use self::tls::Tls;
use kubemoor_core::cloud::Observer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(90);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// An idle connection keeps the read buffer that its longest answer needed, which is up to 400 KiB.
const MOST_IDLE_CONNECTIONS: usize = 8;
const LARGE_BODIES_AT_ONCE: usize = 2;
const USER_AGENT: &str = concat!("kubemoor/", env!("CARGO_PKG_VERSION"));

/// How to talk to one account.
pub struct HttpOptions {
    /// The account's ID, for metrics and logs.
    pub account: String,
    /// For each request, from connecting to the last byte.
    pub timeout: Duration,
    pub tls: Tls,
    /// Text that must not come back in an error, should a server repeat it.
    pub secrets: Vec<SecretString>,
}

#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    account: String,
    timeout: Duration,
    secrets: Vec<SecretString>,
    observer: Arc<dyn Observer>,
    large_bodies: Arc<Semaphore>,
}

impl Http {
    pub fn new(options: HttpOptions, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        Self::with_keep_alive(options, KEEP_ALIVE, observer)
    }

    /// Uses no connection that has been idle for longer than `keep_alive`. A write is lost if the server
    /// closes its connection just then, so this should be less than the server's own limit.
    pub fn with_keep_alive(
        options: HttpOptions,
        keep_alive: Duration,
        observer: &Arc<dyn Observer>,
    ) -> Result<Self, String> {
        let HttpOptions { account, timeout, tls, secrets } = options;
        // HTTP/1.1, because Proxmox puts its error text in the status line. No redirects, because
        // they would carry the credentials elsewhere.
        let builder = reqwest::Client::builder()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(USER_AGENT)
            .pool_idle_timeout(keep_alive)
            .pool_max_idle_per_host(MOST_IDLE_CONNECTIONS)
            .connect_timeout(CONNECT_TIMEOUT.min(timeout))
            .timeout(timeout);
        let builder = tls.configure(builder).map_err(|error| error.to_string())?;
        let client = builder.build().map_err(|error| transport_error::root_cause(&error))?;
        let large_bodies = Arc::new(Semaphore::new(LARGE_BODIES_AT_ONCE));
        Ok(Self { client, account, timeout, secrets, observer: Arc::clone(observer), large_bodies })
    }

    /// The same connections, counted under another account.
    #[must_use]
    pub fn for_account(&self, account: &str) -> Self {
        Self { account: account.to_owned(), ..self.clone() }
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.client.request(method, url).header(header::ACCEPT, "application/json")
    }

    pub fn report_budget(&self, remaining: u32, limit: u32) {
        self.observer.budget(&self.account, remaining, limit);
    }

    /// Sends a request. Any HTTP status is returned as an [`Answer`]. A read is retried once after a transient
    /// failure. A write never is, as it may have taken effect.
    pub async fn send(&self, operation: &'static str, request: RequestBuilder) -> Result<Answer, CloudError> {
        let request = build(operation, request)?;
        let repeat = request.try_clone().filter(|request| request.method() == Method::GET);
        let began = Instant::now();
        let outcome = self.execute(operation, request).await;
        let is_passing = match &outcome {
            Ok(answer) => matches!(answer.status.as_u16(), 502..=504),
            Err(error) => error.kind == ErrorKind::Unreachable,
        };
        match repeat {
            // A slow failure is not repeated: it would double the wait for whoever is next in line.
            Some(request) if is_passing && began.elapsed() < CONNECT_TIMEOUT.min(self.timeout) / 2 => {
                tokio::time::sleep(RETRY_PAUSE).await;
                self.execute(operation, request).await
            }
            _ => outcome,
        }
    }

    /// Sends a request exactly once, for a cloud that counts every attempt.
    pub async fn send_once(
        &self,
        operation: &'static str,
        request: RequestBuilder,
    ) -> Result<Answer, CloudError> {
        self.execute(operation, build(operation, request)?).await
    }

    async fn execute(
        &self,
        operation: &'static str,
        request: reqwest::Request,
    ) -> Result<Answer, CloudError> {
        let (method, url) = (request.method().clone(), request.url().clone());
        let timeout = request.timeout().copied().unwrap_or(self.timeout);
        let sensitive = request.headers().values().filter(|value| value.is_sensitive());
        let credentials = sensitive
            .filter_map(|value| value.to_str().ok()?.trim_end_matches('=').rsplit([' ', '=']).next());
        let secrets = credentials.map(SecretString::from).chain(self.secrets.iter().cloned()).collect();
        let call = format!("{method} {}", url.path());

        let began = Instant::now();
        let outcome = match self.client.execute(request).await {
            Ok(response) => Answer::read(response, call, secrets, &self.large_bodies).await,
            Err(error) => Err(error),
        };
        let status = outcome.as_ref().ok().map(|answer| answer.status.as_u16());
        self.observer.call(&self.account, operation, status, began.elapsed());
        tracing::debug!(account = %self.account, %method, %url, status, took = ?began.elapsed(), "cloud call");
        outcome.map_err(|error| transport_error::explain(&error, &url, timeout))
    }
}

fn build(operation: &str, request: RequestBuilder) -> Result<reqwest::Request, CloudError> {
    let unsendable = |_| {
        CloudError::new(ErrorKind::Misconfigured, format!("{operation}: a setting cannot be sent over HTTP"))
    };
    request.build().map_err(unsendable)
}

/// A header value that is left out of debug output and blanked in errors.
pub fn secret_header(prefix: &str, secret: &SecretString) -> Result<HeaderValue, CloudError> {
    let mut value = HeaderValue::try_from(format!("{prefix}{}", secret.expose_secret())).map_err(|_| {
        CloudError::new(ErrorKind::Misconfigured, "a credential has a character that HTTP cannot carry")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use kubemoor_core::cloud::Unobserved;

    /// Answers the first request on each connection, and closes it when a second one comes.
    async fn serve_once_each(listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut lines = BufReader::new(stream).lines();
                while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
                lines.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
                lines.next_line().await
            });
        }
    }

    #[tokio::test]
    async fn a_write_does_not_go_down_a_connection_that_the_server_may_be_closing() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url: Url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(serve_once_each(listener));

        let (timeout, keep_alive) = (Duration::from_secs(60), Duration::from_millis(10));
        let options =
            HttpOptions { account: String::new(), timeout, tls: Tls::for_scheme(false), secrets: Vec::new() };
        let observer: Arc<dyn Observer> = Arc::new(Unobserved);
        let http = Http::with_keep_alive(options, keep_alive, &observer).unwrap();
        for _ in 0..2 {
            let answer = http.send("write", http.request(Method::DELETE, url.clone())).await.unwrap();
            assert_eq!(answer.status, StatusCode::NO_CONTENT);
            // The connection goes back to the pool in a task of its own, and is idle only from then on.
            for _ in 0..5 {
                tokio::time::sleep(keep_alive * 2).await;
            }
        }
    }
}
