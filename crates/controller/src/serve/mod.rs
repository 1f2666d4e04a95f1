//! Health and metrics over HTTP, where the Go controllers serve them.

mod audience;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use kubemoor_cluster::{Cluster, ReviewVerdict};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

pub use self::audience::Audience;
pub use self::tls::ServingCertificate;
use crate::{Health, Metrics};

/// Each connection serves one request, within this time.
const CONNECTION_DEADLINE: Duration = Duration::from_secs(15);
const MAX_CONNECTIONS: usize = 64;
const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The HTTPS port, with `/healthz`, `/livez`, `/readyz` and `/metrics`.
pub struct SecureServer {
    pub listener: TcpListener,
    pub certificate: ServingCertificate,
    /// Paths, or prefixes ending in `*`, that anyone may read. The API server decides on the others.
    pub open_paths: Vec<String>,
    pub cluster: Cluster,
}

impl SecureServer {
    pub async fn serve(self, metrics: Arc<Metrics>, health: Arc<Health>) {
        let Self { listener, certificate, open_paths, cluster } = self;
        let probe = |check: fn(&Health) -> Result<(), String>| {
            let health = Arc::clone(&health);
            get(async move || {
                check(&health).map(|()| "ok").map_err(|cause| (StatusCode::SERVICE_UNAVAILABLE, cause))
            })
        };
        let router = metrics_router(metrics)
            .route("/healthz", probe(Health::liveness))
            .route("/livez", probe(Health::liveness))
            .route("/readyz", probe(Health::readiness))
            .route_layer(middleware::from_fn_with_state(Arc::new((open_paths, cluster)), authorize));
        accept(listener, |stream| {
            let (handshake, router) = (certificate.acceptor().accept(stream), router.clone());
            async move {
                if let Ok(stream) = handshake.await {
                    answer(stream, router).await;
                }
            }
        })
        .await;
    }
}

/// Serves the metrics over plain HTTP, with no token. The user chooses `path`, so it is compared literally and not
/// parsed as a route pattern.
pub async fn serve_plain_metrics(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    path: String,
    audience: Audience,
) {
    let router = Router::new().fallback(async move |request: Request| {
        if request.uri().path() == path { render(&metrics) } else { StatusCode::NOT_FOUND.into_response() }
    });
    let refusal =
        "by default, metrics are served only to private addresses; to change that, set the metrics address\n";
    let refusal = Router::new().fallback(async move || (StatusCode::FORBIDDEN, refusal));
    accept(listener, |stream| {
        let ends = stream.peer_addr().ok().zip(stream.local_addr().ok());
        let is_admitted = ends.is_some_and(|(peer, local)| audience.includes(peer.ip(), local.ip()));
        answer(stream, if is_admitted { &router } else { &refusal }.clone())
    })
    .await;
}

/// Serves `router` over plain HTTP, to anyone.
pub async fn serve_plain(listener: TcpListener, router: Router) {
    accept(listener, |stream| answer(stream, router.clone())).await;
}

fn metrics_router(metrics: Arc<Metrics>) -> Router {
    Router::new().route("/metrics", get(async move || render(&metrics)))
}

fn render(metrics: &Metrics) -> Response {
    match metrics.render() {
        Ok(text) => ([(header::CONTENT_TYPE, OPENMETRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn authorize(
    State(state): State<Arc<(Vec<String>, Cluster)>>,
    request: Request,
    next: Next,
) -> Response {
    let ((open_paths, cluster), path) = (&*state, request.uri().path().to_owned());
    if open_paths
        .iter()
        .any(|open| open.strip_suffix('*').map_or(*open == path, |prefix| path.starts_with(prefix)))
    {
        return next.run(request).await;
    }
    let authorization = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = authorization.and_then(|value| value.strip_prefix("Bearer ")).map(str::to_owned);
    let access = match token {
        Some(token) => cluster.review(&token, &path).await,
        None => Ok(ReviewVerdict::Unauthenticated),
    };
    let advice = "or list the path in --authorization-always-allow-paths\n";
    let refusal = match access {
        Ok(ReviewVerdict::Allowed) => return next.run(request).await,
        Ok(ReviewVerdict::Unauthenticated) => {
            (StatusCode::UNAUTHORIZED, format!("send a Kubernetes bearer token, {advice}"))
        }
        Ok(ReviewVerdict::Denied) => {
            (StatusCode::FORBIDDEN, format!("let the caller get the non-resource URL {path}, {advice}"))
        }
        Err(error) => {
            tracing::warn!(%error, "cannot check who asks for {path}");
            let fix = "bind the controller to the system:auth-delegator role";
            (StatusCode::INTERNAL_SERVER_ERROR, format!("the caller cannot be checked: {fix}, {advice}"))
        }
    };
    refusal.into_response()
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let connection = tokio::time::timeout(CONNECTION_DEADLINE, serve(stream));
                tokio::spawn(async move { (connection.await, slot) });
            }
            // The process is most likely out of file descriptors, which is temporary.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    if let Err(error) =
        http.keep_alive(false).serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await
    {
        tracing::debug!(%error, "a probe's connection failed");
    }
}
