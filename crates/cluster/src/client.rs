use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kube::Client;
use tokio::time::Instant;

use crate::connect::{self, ClientPool};
use crate::watch::{Timing, WatchProgress};

#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    /// Without one: `KUBECONFIG`, `~/.kube/config`, or the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// In place of the kubeconfig's current context.
    pub context: Option<String>,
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
    pub(crate) pool: ClientPool,
    /// The name or IP by which this process reaches the API server.
    pub(crate) host: Arc<str>,
    pub(crate) watch_timing: Timing,
    pub(crate) node_watch: WatchProgress,
    /// The rate limit, and the time at which its whole burst is available again.
    limiter: Option<(RateLimit, Arc<Mutex<Instant>>)>,
}

impl Cluster {
    /// Reads the credentials. It makes no request, so it works while the API server is down.
    pub async fn connect(options: &ConnectOptions) -> Result<Self, String> {
        let (client, pool, host) = connect::client(options)?;
        Ok(Self {
            client,
            pool,
            host: host.into(),
            watch_timing: Timing::for_period(Duration::MAX),
            node_watch: WatchProgress::default(),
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
