//! The Go programs that Kubemoor replaces. They are not installed here: the caller has their paths.

use std::fmt;
use std::net::Ipv4Addr;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::rbac::{self, PolicyRule};
use crate::{ControlPlane, Program, User, host};

/// One of the Go programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    /// proxmox-cloud-controller-manager.
    Proxmox,
    /// hcloud-cloud-controller-manager.
    Hcloud,
    /// openstack-cloud-controller-manager.
    Openstack,
    /// The controller of proxmox-csi-plugin.
    ProxmoxCsi,
    /// hcloud-csi-driver.
    HcloudCsi,
    /// cinder-csi-plugin.
    CinderCsi,
}

impl Peer {
    /// All six.
    pub const ALL: [Self; 6] =
        [Self::Proxmox, Self::Hcloud, Self::Openstack, Self::ProxmoxCsi, Self::HcloudCsi, Self::CinderCsi];

    /// The short name by which a command line gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Proxmox => "proxmox",
            Self::Hcloud => "hcloud",
            Self::Openstack => "openstack",
            Self::ProxmoxCsi => "proxmox-csi",
            Self::HcloudCsi => "hcloud-csi",
            Self::CinderCsi => "cinder-csi",
        }
    }

    /// The variable in which tests are given its path, such as `KUBEMOOR_PEER_PROXMOX_CSI`.
    pub fn variable(self) -> String {
        format!("KUBEMOOR_PEER_{}", self.name().to_uppercase().replace('-', "_"))
    }

    /// The role in its chart.
    pub fn rules(self) -> Vec<PolicyRule> {
        match self {
            Self::Proxmox => rbac::proxmox_ccm(),
            Self::Hcloud => rbac::hcloud_ccm(),
            Self::Openstack => rbac::openstack_ccm(),
            Self::ProxmoxCsi => rbac::proxmox_csi_controller(),
            Self::HcloudCsi | Self::CinderCsi => rbac::csi_sidecars(),
        }
    }

    /// A user with that role.
    pub async fn user(self, cluster: &ControlPlane) -> Result<User> {
        let name = match self {
            // It acts as the account of this name, and as others that the API server's own policy binds.
            Self::Proxmox => "proxmox-cloud-controller-manager".into(),
            _ => format!("go-{self}"),
        };
        cluster.user(&name, self.rules()).await
    }

    /// Its command line as its chart has it, still without the cloud's configuration. It serves no port.
    ///
    /// Fails outside a namespace with only loopback, as these programs' defaults name real hosts.
    pub fn program(self, binary: &Path, user: &User) -> Result<Program> {
        ensure!(host::is_loopback_only(), "{self} is run only in a network namespace that has only loopback");
        let kubeconfig =
            (self != Self::HcloudCsi).then(|| format!("--kubeconfig={}", user.kubeconfig().display()));
        let program = Program::new(binary).args(kubeconfig).args(self.chart_flags());
        Ok(match self {
            Self::ProxmoxCsi | Self::CinderCsi => program,
            // It asks the metadata service as it starts, and only a proxy can send that call to loopback.
            Self::HcloudCsi => program
                .env("HTTP_PROXY", "http://127.0.0.1:1")
                .env("HCLOUD_ENDPOINT", "http://127.0.0.1:1/v1")
                .env("HCLOUD_VOLUME_DEFAULT_LOCATION", "fsn1")
                .env("ENABLE_METRICS", "false"),
            Self::Proxmox | Self::Openstack => program.arg("--secure-port=0"),
            Self::Hcloud => program
                .arg("--secure-port=0")
                // For the caller to replace. Robot's address cannot be set, so Robot must stay off.
                .env("HCLOUD_ENDPOINT", "http://127.0.0.1:1/v1")
                .env("HCLOUD_METRICS_ENABLED", "false")
                // The check asks the metadata service.
                .env("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "true"),
        })
    }

    /// Hetzner's Go node plugin does not start without the metadata service. This stands in for it, as an HTTP proxy on
    /// loopback that says that the server is 1001 in `fsn1`. Returns its port.
    pub async fn serve_hetzner_metadata() -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.is_ok_and(|length| length > 2) {}
                let body = if head.contains("availability-zone") { "fsn1-dc14" } else { "1001" };
                let answer = format!(
                    "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
                _ = stream.write_all(answer.as_bytes()).await;
            }
        });
        Ok(port)
    }

    fn chart_flags(self) -> &'static [&'static str] {
        match self {
            Self::Proxmox => &[
                "--v=2",
                "--cloud-provider=proxmox",
                "--controllers=cloud-node,cloud-node-lifecycle",
                "--leader-elect-resource-name=cloud-controller-manager-proxmox",
                "--use-service-account-credentials",
            ],
            Self::Hcloud => &[
                "--cloud-provider=hcloud",
                "--allow-untagged-cloud",
                "--route-reconciliation-period=30s",
                "--webhook-secure-port=0",
                "--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true",
                "--leader-elect=false",
            ],
            Self::Openstack => &[
                "--v=2",
                "--cloud-provider=openstack",
                "--cluster-name=kubernetes",
                "--use-service-account-credentials=false",
                "--controllers=cloud-node,cloud-node-lifecycle,route,service",
            ],
            Self::ProxmoxCsi => &["-v=5"],
            Self::HcloudCsi => &["-controller"],
            Self::CinderCsi => &["--v=2", "--cluster=kubernetes", "--provide-node-service=false"],
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Peer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|peer| peer.name().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| anyhow!("{name:?} is no peer: use {}", Self::ALL.map(Self::name).join(", ")))
    }
}
