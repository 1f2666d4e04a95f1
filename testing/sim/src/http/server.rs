//! The life of a connection and of each call on it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::reply::Body;
use super::wire::{self, WireBody};
use super::{Operation, Reply, Request, Service};
use crate::calls::Calls;
use crate::fault::{Effect, Faults};
use crate::lock::Lock;
use crate::sim::Network;

const MAX_BODY_BYTES: usize = 4 << 20;

/// Takes a request and the fault that hit it. Gives no reply if the call never reaches the cloud.
type Backend = dyn Fn(&Request, Option<Effect>) -> (Option<Operation>, Option<Reply>) + Send + Sync;

/// What one endpoint serves, whether or not it is listening.
pub(crate) struct Server {
    origin: Arc<str>,
    backend: Box<Backend>,
    requests_per_connection: u64,
    network: Arc<Network>,
    pub faults: Faults,
    pub calls: Lock<Calls>,
}

impl Server {
    pub fn new<S: Service>(
        origin: &str,
        service: S,
        state: Arc<Lock<S::State>>,
        network: Arc<Network>,
    ) -> Self {
        Self {
            origin: origin.into(),
            backend: Box::new(move |request, effect| {
                let mut state = state.lock();
                (service.operation(&state, request), reply_under(effect, &service, &mut state, request))
            }),
            requests_per_connection: S::REQUESTS_PER_CONNECTION,
            network,
            faults: Faults::default(),
            calls: Lock::default(),
        }
    }

    /// Serves a connection until either side closes it.
    pub async fn converse(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        match &self.network.tls {
            Some(tls) => self.speak_http(tls.acceptor.accept(stream).await?).await,
            None => self.speak_http(stream).await,
        }
    }

    async fn speak_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let requests = AtomicU64::new(0);
        let service = service_fn(|request| {
            let is_last = requests.fetch_add(1, Ordering::Relaxed) + 1 >= self.requests_per_connection;
            self.exchange(request, is_last)
        });
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
    }

    /// An error makes hyper close the connection without a word.
    async fn exchange(
        &self,
        request: hyper::Request<Incoming>,
        is_last: bool,
    ) -> io::Result<hyper::Response<WireBody>> {
        let (head, body) = request.into_parts();
        let Ok(body) = Limited::new(body, MAX_BODY_BYTES).collect().await else {
            return wire::encode(Reply::html(413), false);
        };
        let request = Request::new(self.origin.clone(), head, body.to_bytes());

        let effect = self.faults.strike(&request).or_else(|| self.network.faults.strike(&request));
        let (operation, reply) = (self.backend)(&request, effect.clone());
        self.calls.lock().record(request.method(), operation, reply.as_ref().map(|reply| reply.status));

        if matches!(effect, Some(Effect::Hang)) {
            std::future::pending::<()>().await;
        }
        let reply = reply.ok_or(io::ErrorKind::ConnectionAborted)?;
        let delay = reply.delay.saturating_add(*self.network.latency.lock());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if matches!(effect, Some(Effect::LostAnswer)) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let reply = if is_last { reply.header("connection", "close") } else { reply };
        wire::encode(reply, matches!(effect, Some(Effect::TruncatedBody)))
    }
}

fn reply_under<S: Service>(
    effect: Option<Effect>,
    service: &S,
    state: &mut S::State,
    request: &Request,
) -> Option<Reply> {
    let mut reply = match effect {
        Some(Effect::Hang | Effect::DroppedConnection) => return None,
        Some(Effect::Status(status)) => service.failure(state, status),
        Some(Effect::ProxyPage(status)) => Reply::html(status),
        _ => service.answer(state, request),
    };
    match (effect, &mut reply.body) {
        (Some(Effect::EmptyList), Body::Json(body)) => service.empty_list(body),
        (Some(Effect::PartialList(nth)), Body::Json(body)) => service.partial_list(body, nth),
        (Some(Effect::Rewrite(rewrite)), Body::Json(body)) => {
            reply.body = Body::Text(rewrite.0(request.path(), body.to_string()))
        }
        (Some(Effect::Delay(delay)), _) => reply.delay = reply.delay.saturating_add(delay),
        _ => {}
    }
    Some(reply)
}
