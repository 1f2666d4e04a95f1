use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use kubemoor_testbed::{Process, Program, eventually};

use super::{PATIENCE, TestCluster};

/// A command line for `kubemoor`, with times short enough for a test.
pub struct Launch {
    program: Program,
    address: Ipv4Addr,
    log: PathBuf,
}

pub struct Controller {
    pub process: Process,
    /// A loopback address of its own, so that the default ports are free.
    pub address: Ipv4Addr,
    http: reqwest::Client,
}

impl Launch {
    pub fn new(k8s: &TestCluster, provider: &str) -> Self {
        Self::with_short_times(k8s).arg("--cloud-provider").arg(provider)
    }

    /// With no cloud yet.
    pub fn with_short_times(k8s: &TestCluster) -> Self {
        Self::of_binary(k8s, env!("CARGO_BIN_EXE_kubemoor").as_ref())
    }

    /// Like [`Self::with_short_times`], for another build.
    pub fn of_binary(k8s: &TestCluster, binary: &Path) -> Self {
        let program = Program::new(binary)
            .args(["run", "--cloud-sync-period=200ms", "--node-deletion-grace=400ms", "--v=5"])
            .arg("--authorization-always-allow-paths=/healthz,/livez,/readyz")
            .flag("--kubeconfig", k8s.user.kubeconfig());
        Self::of(k8s, program)
    }

    /// Adds only an address to listen on.
    pub fn of(k8s: &TestCluster, program: Program) -> Self {
        static LAUNCHED: AtomicU32 = AtomicU32::new(1);
        let [.., high, low] = LAUNCHED.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        let address = Ipv4Addr::new(127, 1 + (std::process::id() % 250) as u8, high, low);
        let program = program
            .flag("--bind-address", address.to_string())
            .env("HCLOUD_METRICS_ADDRESS", format!("{address}:8233"));
        Self { program, address, log: k8s.control_plane.dir().path().join(format!("kubemoor-{address}.log")) }
    }

    pub fn arg(self, arg: &str) -> Self {
        Self { program: self.program.arg(arg), ..self }
    }

    pub fn env(self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { program: self.program.env(name, value), ..self }
    }

    pub fn start(self) -> Controller {
        self.arg("--authorization-always-allow-paths=/metrics").start_with_closed_metrics()
    }

    pub fn start_with_closed_metrics(self) -> Controller {
        let http =
            reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).timeout(PATIENCE);
        Controller {
            process: self.program.spawn(self.log).unwrap(),
            address: self.address,
            http: http.build().unwrap(),
        }
    }
}

impl Controller {
    pub async fn fetch(&self, url: &str, token: Option<&str>) -> Result<(u16, String)> {
        let request = token.into_iter().fold(self.http.get(url), reqwest::RequestBuilder::bearer_auth);
        let response = request.send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}:10258{path}", self.address)
    }

    pub async fn answers(&self, path: &str, token: Option<&str>, status: u16) -> String {
        let check = async || {
            let (seen, body) = self.fetch(&self.url(path), token).await?;
            ensure!(seen == status, "{seen}: {body}");
            Ok(body)
        };
        eventually(&format!("{path} to answer {status}"), PATIENCE, check).await
    }

    /// The sum of the series that begin with `series`.
    pub async fn metric(&self, series: &str) -> f64 {
        let text = self.answers("/metrics", None, 200).await;
        let matching = text.lines().filter(|line| line.starts_with(series));
        matching.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    pub async fn metric_until(&self, series: &str, holds: impl Fn(f64) -> bool) {
        let check = async || {
            let value = self.metric(series).await;
            ensure!(holds(value), "it is {value}");
            Ok(())
        };
        eventually(series, PATIENCE, check).await;
    }

    /// Waits until the cloud has been listed `count` more times. Ten outlast the deletion grace many times.
    pub async fn periods(&self, count: u32) {
        let target = self.metric("kubemoor_inventory_attempts_total").await + f64::from(count);
        self.metric_until("kubemoor_inventory_attempts_total", |value| value >= target).await;
    }

    pub async fn logs(&self, text: &str) {
        let check = async || {
            ensure!(self.process.log().contains(text), "it has not");
            Ok(())
        };
        eventually(&format!("the log to have {text:?}"), PATIENCE, check).await;
    }

    pub fn assert_never_logged(&self, secret: &str) {
        assert!(!self.process.log().contains(secret), "the log has a secret");
    }
}
