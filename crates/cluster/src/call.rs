//! One request, with a deadline. As in client-go, it is repeated only when the server asks for that with
//! `Retry-After`, which also says that it did nothing.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response};
use hyper::body::Bytes;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::error::Failure;
use crate::{ApiError, Cluster, Leadership, decode, protobuf};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_RETRIES: u32 = 10;
/// The longest `Retry-After` that is obeyed in full, and the time after which a call is no longer repeated.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// A request as kube builds it.
pub(crate) type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

/// Asks for the answer in Protobuf.
pub(crate) fn accepting_protobuf(request: Built) -> Built {
    let mut request = request?;
    request.headers_mut().insert(http::header::ACCEPT, http::HeaderValue::from_static(protobuf::ACCEPTED));
    Ok(request)
}

#[must_use]
pub(crate) struct Call<'a> {
    cluster: &'a Cluster,
    request: Built,
    deadline: Duration,
    leadership: Option<&'a Leadership>,
}

impl Cluster {
    pub(crate) fn call(&self, request: Built) -> Call<'_> {
        Call { cluster: self, request, deadline: DEADLINE, leadership: None }
    }

    async fn before<T>(
        &self,
        began: Instant,
        deadline: Duration,
        work: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let Ok(outcome) = timeout_at(began + deadline, work).await else {
            self.pool.discard();
            return Err(Failure::NoAnswer(format!("the API server gave no answer within {deadline:?}")));
        };
        Ok(outcome?)
    }
}

impl<'a> Call<'a> {
    pub fn within(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Leadership is checked before each try, as it may lapse while the call waits.
    pub fn only_while(self, leadership: &'a Leadership) -> Self {
        Self { leadership: Some(leadership), ..self }
    }

    /// Returns as soon as the headers of a successful response arrive, along with the time at which the request was
    /// sent.
    pub async fn open(self) -> Result<(Response<Body>, Instant), Failure> {
        let Self { cluster, request, deadline, leadership } = self;
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (first_began, mut retries) = (Instant::now(), 0);
        loop {
            if leadership.is_some_and(|leadership| !leadership.is_held()) {
                return Err(Failure::NotLeader);
            }
            let began = Instant::now();
            let sending = cluster.client.send(request.clone().map(Body::from));
            let response = cluster.before(began, deadline, sending).await?;
            if response.status().is_success() {
                return Ok((response, began));
            }
            let (code, wait) = (response.status().as_u16(), retry_after(&response));
            let body = cluster.before(began, deadline, response.into_body().collect_bytes()).await?;
            // Wait out `Retry-After` even when giving up, so that the caller's own retry does not come too early.
            sleep(wait.unwrap_or_default()).await;
            retries += 1;
            if wait.is_none() || retries > MAX_RETRIES || first_began.elapsed() >= MAX_RETRY_AFTER {
                return Err(Failure::Status { code, message: protobuf::complaint_in(&body) });
            }
        }
    }

    pub async fn bytes(self) -> Result<Bytes, Failure> {
        let (cluster, deadline) = (self.cluster, self.deadline);
        let (response, began) = self.open().await?;
        cluster.before(began, deadline, response.into_body().collect_bytes()).await
    }

    /// The answer, which is one object in JSON.
    pub async fn object<T: DeserializeOwned>(self) -> Result<T, ApiError> {
        decode::answer(&self.bytes().await?)
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let status = response.status();
    let header = response.headers().get(RETRY_AFTER).filter(|_| status == 429 || status.is_server_error())?;
    Some(Duration::from_secs(header.to_str().ok()?.trim().parse().ok()?).min(MAX_RETRY_AFTER))
}
