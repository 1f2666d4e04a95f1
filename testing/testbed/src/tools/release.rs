//! Downloads the programs from their projects' releases, and verifies their checksums.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, ClientBuilder, Response};
use tokio::process::Command;

use super::{ACTIONLINT_VERSION, HELM_VERSION, KUBERNETES_VERSION, PROMETHEUS_VERSION, Tool};
use crate::hex;
use crate::host::{self, architecture};

const ETCD_VERSION: &str = "3.6.5";
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(1800);
const UNPACK_TIMEOUT: Duration = Duration::from_secs(120);

/// Where releases are published.
pub(super) struct Releases {
    pub(super) kubernetes_url: String,
    pub(super) etcd_url: String,
    pub(super) helm_url: String,
    pub(super) actionlint_url: String,
    pub(super) prometheus_url: String,
    pub(super) client: fn() -> ClientBuilder,
}

impl Releases {
    pub(super) fn official() -> Self {
        Self {
            kubernetes_url: "https://dl.k8s.io/release".to_owned(),
            etcd_url: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            helm_url: "https://get.helm.sh".to_owned(),
            actionlint_url: "https://github.com/rhysd/actionlint/releases/download".to_owned(),
            prometheus_url: "https://github.com/prometheus/prometheus/releases/download".to_owned(),
            client: || Client::builder().https_only(true),
        }
    }

    /// Creates `dir`, with the tool in it.
    pub(super) async fn fetch(&self, tool: Tool, dir: &Path) -> Result<()> {
        let http = (self.client)()
            .connect_timeout(STALL_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .timeout(DOWNLOAD_TIMEOUT)
            .build()?;
        fs::create_dir(dir)?;
        match self.tarball(tool)? {
            Some(tarball) => tarball.fetch(&http, dir).await?,
            None => self.fetch_kubernetes(&http, tool.name(), dir).await?,
        }
        Ok(fs::set_permissions(dir.join(tool.name()), Permissions::from_mode(0o755))?)
    }

    async fn fetch_kubernetes(&self, http: &Client, name: &str, dir: &Path) -> Result<()> {
        let url =
            format!("{}/v{KUBERNETES_VERSION}/bin/linux/{}/{name}", self.kubernetes_url, architecture()?);
        let checksum = get(http, &format!("{url}.sha256")).await?.text().await?;
        download(http, &url, checksum.trim(), &dir.join(name)).await
    }

    /// `None` for a program that is published bare.
    pub(super) fn tarball(&self, tool: Tool) -> Result<Option<Tarball>> {
        let arch = architecture()?;
        Ok(match tool {
            Tool::Etcd => Some(Tarball {
                release: format!("{}/v{ETCD_VERSION}", self.etcd_url),
                name: format!("etcd-v{ETCD_VERSION}-linux-{arch}.tar.gz"),
                checksums: "SHA256SUMS".to_owned(),
                program: format!("etcd-v{ETCD_VERSION}-linux-{arch}/etcd"),
            }),
            Tool::Helm => Some(Tarball {
                release: self.helm_url.clone(),
                name: format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz"),
                checksums: format!("helm-v{HELM_VERSION}-linux-{arch}.tar.gz.sha256sum"),
                program: format!("linux-{arch}/helm"),
            }),
            Tool::Actionlint => Some(Tarball {
                release: format!("{}/v{ACTIONLINT_VERSION}", self.actionlint_url),
                name: format!("actionlint_{ACTIONLINT_VERSION}_linux_{arch}.tar.gz"),
                checksums: format!("actionlint_{ACTIONLINT_VERSION}_checksums.txt"),
                program: "actionlint".to_owned(),
            }),
            Tool::Prometheus => Some(Tarball {
                release: format!("{}/v{PROMETHEUS_VERSION}", self.prometheus_url),
                name: format!("prometheus-{PROMETHEUS_VERSION}.linux-{arch}.tar.gz"),
                checksums: "sha256sums.txt".to_owned(),
                program: format!("prometheus-{PROMETHEUS_VERSION}.linux-{arch}/prometheus"),
            }),
            _ => None,
        })
    }
}

pub(super) struct Tarball {
    /// The URL that `name` and `checksums` are under.
    pub(super) release: String,
    pub(super) name: String,
    pub(super) checksums: String,
    /// The program's path inside it.
    pub(super) program: String,
}

impl Tarball {
    async fn fetch(&self, http: &Client, dir: &Path) -> Result<()> {
        let Self { release, name, checksums, program } = self;
        let listing = get(http, &format!("{release}/{checksums}")).await?.text().await?;
        let checksum = listing
            .lines()
            .find_map(|line| line.strip_suffix(name)?.split_whitespace().next())
            .with_context(|| format!("{release}/{checksums} does not list {name}"))?;

        let archive = dir.join(name);
        download(http, &format!("{release}/{name}"), checksum, &archive).await?;
        let mut tar = Command::new("tar");
        tar.arg(format!("--strip-components={}", program.matches('/').count()));
        host::run(tar.args(["--no-same-owner", "-xzf", name, program]).current_dir(dir), UNPACK_TIMEOUT)
            .await?;
        Ok(fs::remove_file(archive)?)
    }
}

async fn get(http: &Client, url: &str) -> Result<Response> {
    Ok(http.get(url).send().await?.error_for_status()?)
}

async fn download(http: &Client, url: &str, checksum: &str, path: &Path) -> Result<()> {
    eprintln!("Downloading {url}");
    let mut response = get(http, url).await?;
    let progress = response.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    progress.set_style(ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}, {eta} left")?);

    let mut file = File::create(path)?;
    let mut hasher = digest::Context::new(&digest::SHA256);
    while let Some(chunk) = response.chunk().await.with_context(|| format!("{url} was cut short"))? {
        file.write_all(&chunk)?;
        hasher.update(&chunk);
        progress.inc(chunk.len() as u64);
    }
    progress.finish_and_clear();

    let actual = hex::encode(hasher.finish().as_ref());
    ensure!(
        actual.eq_ignore_ascii_case(checksum),
        "{url} has SHA-256 {actual}, not the published {checksum}"
    );
    Ok(file.sync_all()?)
}
