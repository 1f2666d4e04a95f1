use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::time::Instant;

use crate::ApiError;
use crate::watch::{Progress, SLOWEST_RETRY};

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_KUBECONFIG_BYTES: u64 = 16 << 20;
const USER_AGENT: &str = concat!("kubemoor/", env!("CARGO_PKG_VERSION"));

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
    /// The longest pause before a watch that has failed starts over.
    pub(crate) slowest_retry: Duration,
    pub(crate) node_watch: Progress,
    /// With the time at which the whole burst is available again.
    limiter: Option<(RateLimit, Arc<Mutex<Instant>>)>,
}

impl Cluster {
    /// Reads the credentials. It calls nothing, so it works while the API server is down.
    pub async fn connect(options: &ConnectOptions) -> Result<Self, String> {
        kubeconfigs(options).iter().try_for_each(|path| check_size(path))?;
        let mut config = match (&options.kubeconfig, &options.context) {
            (None, None) => Config::infer().await.map_err(|_| {
                "found no Kubernetes credentials: pass --kubeconfig, set KUBECONFIG to a valid file, or run in a pod \
                 with a service account"
            })?,
            (path, context) => from_kubeconfig(path.as_deref(), context.clone()).await?,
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
            slowest_retry: SLOWEST_RETRY,
            node_watch: Progress::default(),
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

/// The files that kube is going to read.
fn kubeconfigs(options: &ConnectOptions) -> Vec<PathBuf> {
    match (&options.kubeconfig, std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(paths)) => std::env::split_paths(&paths).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

/// kube reads a file whole, however large. A pipe can be read only once, and is left to it.
fn check_size(path: &Path) -> Result<(), String> {
    let is_pipe = path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo());
    let measure = |file: File| io::copy(&mut file.take(MAX_KUBECONFIG_BYTES + 1), &mut io::sink());
    if !is_pipe && File::open(path).and_then(measure).is_ok_and(|bytes| bytes > MAX_KUBECONFIG_BYTES) {
        let (path, limit) = (path.display(), MAX_KUBECONFIG_BYTES >> 20);
        return Err(format!("{path} is larger than {limit} MiB; check that it is the kubeconfig"));
    }
    Ok(())
}

async fn from_kubeconfig(path: Option<&Path>, context: Option<String>) -> Result<Config, String> {
    let name = path.map_or("the kubeconfig".to_owned(), |path| path.display().to_string());
    // The parser's own message quotes the file, tokens and all.
    let unusable = |error| match error {
        kube::config::KubeconfigError::Parse(_) => format!("{name} is not a valid kubeconfig"),
        error => format!("cannot use {name}: {error}"),
    };
    let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)?;
    let contexts = || file.contexts.iter().map(|context| &context.name);
    if let Some(context) = context.as_ref().filter(|wanted| contexts().all(|name| name != *wanted)) {
        return Err(format!(
            "{name} has no context {context:?}; it has {}",
            kubemoor_core::abridged(contexts())
        ));
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
}

pub(crate) async fn with_deadline<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(outcome) => Ok(outcome?),
        Err(_) => Err(ApiError::Unavailable(format!("the API server gave no answer within {DEADLINE:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;

    use super::*;
    use crate::Change;

    #[tokio::test(start_paused = true)]
    async fn a_watch_starts_over_within_the_period_however_long_the_server_is_away() {
        let client = Client::try_from(Config::new("http://127.0.0.1:1".parse().unwrap())).unwrap();
        let cluster =
            Cluster { client, slowest_retry: SLOWEST_RETRY, node_watch: Progress::default(), limiter: None };
        let (mut changes, mut pauses) =
            (cluster.retrying_within(Duration::from_secs(2)).watch_nodes(), vec![]);
        changes.next().await;
        while pauses.len() < 5 {
            assert!(matches!(changes.next().await, Some(Change::Failed(_))));
            let failed = Instant::now();
            assert!(matches!(changes.next().await, Some(Change::ListBegun)));
            pauses.push(failed.elapsed().as_millis() / 100);
        }
        assert_eq!(pauses, [5, 10, 20, 20, 20]);
    }
}
