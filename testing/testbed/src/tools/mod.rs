//! Finds and installs the Kubernetes programs.
//!
//! Only [`install`] uses the network. Tests call [`locate`], so they never do.

mod cache;
mod conda;
pub mod hcloud;
mod release;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::cache::Cache;
use self::release::Releases;
use crate::host;

/// The Kubernetes release that is installed when the machine has none.
pub const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";
const ACTIONLINT_VERSION: &str = "1.7.12";
const PROMETHEUS_VERSION: &str = "2.34.0";

/// A program that the testbed can install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-scheduler`
    Scheduler,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kubectl`
    Kubectl,
    /// `kubelet`
    Kubelet,
    /// `kubeadm`
    Kubeadm,
    /// `kube-proxy`
    Proxy,
    /// `helm`
    Helm,
    /// `actionlint`
    Actionlint,
    /// `prometheus`
    Prometheus,
}

impl Tool {
    /// What a [`ControlPlane`](crate::ControlPlane) runs, and `kubectl` to look at it.
    pub const CONTROL_PLANE: &[Self] =
        &[Self::Etcd, Self::ApiServer, Self::Scheduler, Self::ControllerManager, Self::Kubectl];

    /// The program's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::Scheduler => "kube-scheduler",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Kubelet => "kubelet",
            Self::Kubeadm => "kubeadm",
            Self::Proxy => "kube-proxy",
            Self::Helm => "helm",
            Self::Actionlint => "actionlint",
            Self::Prometheus => "prometheus",
        }
    }

    /// The cache entry that holds its conda environment, and that environment's packages.
    fn conda_environment(self) -> (String, Vec<String>) {
        let alone = |package, version| (format!("{package}-{version}"), vec![format!("{package}={version}")]);
        match self {
            Self::Helm => alone("kubernetes-helm", HELM_VERSION),
            Self::Actionlint => alone("actionlint", ACTIONLINT_VERSION),
            Self::Prometheus => alone("prometheus", PROMETHEUS_VERSION),
            _ => {
                let parts = ["server", "node", "client"]
                    .map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}"));
                ("conda-forge".to_owned(), ["etcd".to_owned()].into_iter().chain(parts).collect())
            }
        }
    }
}

/// The path of a program: in `$KUBEBUILDER_ASSETS`, on `PATH`, or else in the cache.
pub fn locate(tool: Tool) -> Result<PathBuf> {
    let path = Toolbox::from_env()?.locate(tool);
    path.with_context(|| format!("{} is not installed: `cargo xtask test` installs it", tool.name()))
}

/// Installs into the cache whichever of `tools` [`locate`] would not find.
///
/// They come from conda-forge if micromamba, mamba or conda is on `PATH`, else from the official releases.
pub async fn install(tools: &[Tool]) -> Result<()> {
    Toolbox::from_env()?.install(tools).await
}

struct Toolbox {
    search_path: Vec<PathBuf>,
    cache: Cache,
    releases: Releases,
}

impl Toolbox {
    fn from_env() -> Result<Self> {
        let assets = host::path_from_env("KUBEBUILDER_ASSETS");
        Ok(Self {
            search_path: assets.into_iter().chain(host::path_dirs()).collect(),
            cache: Cache::new(host::cache_dir()?.join(format!("kubernetes-{KUBERNETES_VERSION}"))),
            releases: Releases::official(),
        })
    }

    fn locate(&self, tool: Tool) -> Option<PathBuf> {
        // A download's entry is named after its tool.
        let cached =
            [self.cache.entry(&tool.conda_environment().0).join("bin"), self.cache.entry(tool.name())];
        host::find_in(&self.search_path, tool.name()).or_else(|| host::find_in(&cached, tool.name()))
    }

    async fn install(&self, tools: &[Tool]) -> Result<()> {
        let conda = conda::find_client(&self.search_path);
        for &tool in tools {
            if self.locate(tool).is_some() {
                continue;
            }
            match &conda {
                Some(client) => {
                    let (entry, packages) = tool.conda_environment();
                    self.cache.fill(&entry, async |dir| conda::create(client, dir, &packages).await).await
                }
                None => self.cache.fill(tool.name(), async |dir| self.releases.fetch(tool, dir).await).await,
            }
            .and_then(|()| self.locate(tool).context("it is not in the cache afterwards"))
            .with_context(|| {
                format!("cannot install {}; put it on PATH or in $KUBEBUILDER_ASSETS", tool.name())
            })?;
        }
        Ok(())
    }
}
