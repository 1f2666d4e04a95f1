use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::Instant;

use crate::ApiError;

const DEADLINE: Duration = Duration::from_secs(30);
const USER_AGENT: &str = concat!("kubemoor/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    /// Without one: `KUBECONFIG`, `~/.kube/config`, or the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Replaces the API server's address.
    pub server: Option<String>,
    pub rate_limit: Option<RateLimit>,
}

#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub interval: Duration,
    pub burst: u32,
}

/// A connection to the API server.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) client: Client,
    /// With the time at which the whole burst is available again.
    limiter: Option<(RateLimit, Arc<Mutex<Instant>>)>,
}

impl Cluster {
    /// Reads the credentials. It calls nothing, so it works while the API server is down.
    pub async fn connect(options: &ConnectOptions) -> Result<Self, String> {
        let mut config = match &options.kubeconfig {
            Some(path) => {
                // The parser's own message quotes the file, tokens and all.
                let unusable = |error| match error {
                    kube::config::KubeconfigError::Parse(_) => format!("{} is not a valid kubeconfig", path.display()),
                    error => format!("cannot use {}: {error}", path.display()),
                };
                let file = Kubeconfig::read_from(path).map_err(unusable)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(unusable)?
            }
            None => Config::infer().await.map_err(|_| {
                "found no Kubernetes credentials: pass --kubeconfig, set KUBECONFIG to a valid file, or run in a pod \
                 with a service account"
            })?,
        };
        if let Some(server) = &options.server {
            let url = if server.contains("://") { server.clone() } else { format!("https://{server}") };
            config.cluster_url = url.parse().map_err(|_| "--master is not a URL")?;
        }
        // kube would repeat writes unseen, for longer than a Lease lasts.
        config.default_retry = false;
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(USER_AGENT)));
        let client = Client::try_from(config)
            .map_err(|error| format!("cannot set up the Kubernetes client: {error}"))?;
        Ok(Self {
            client,
            limiter: options.rate_limit.map(|limit| (limit, Arc::new(Mutex::new(Instant::now())))),
        })
    }

    /// Waits for the turn that `--kube-api-qps` gives the next request.
    pub(crate) async fn pace(&self) {
        let Some((RateLimit { interval, burst }, full_at)) = &self.limiter else { return };
        let wait = {
            let (mut full_at, now) = (full_at.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
            *full_at = now.max(*full_at) + *interval;
            (*full_at - now).saturating_sub(*interval * *burst)
        };
        tokio::time::sleep(wait).await;
    }
}

pub(crate) async fn with_deadline<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(outcome) => Ok(outcome?),
        Err(_) => Err(ApiError::Unavailable(format!("the API server gave no answer within {DEADLINE:?}"))),
    }
}
