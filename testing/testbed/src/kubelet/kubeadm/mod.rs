//! Machines for `kubeadm init` and `kubeadm join`, with images that are packed from the installed programs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::task::JoinSet;

use super::{Kubelet, KubeletBuilder, PACK_IMAGE, START_TIMEOUT};
use crate::process::TAIL_LINES;
use crate::tools::{self, Tool};
use crate::{Process, Program, ScratchDir, host, relay};

/// No registry can answer to it.
const REGISTRY: &str = "testbed.invalid";
const SERVICE_CIDR: &str = "198.19.240.0/20";
const PACK_TIMEOUT: Duration = Duration::from_secs(300);

/// A network namespace of its own, with only loopback, which the machines of one kubeadm cluster share.
///
/// kube-proxy's rules end with it, and kubeadm's fixed ports are free in it.
pub struct Site {
    holder: Process,
    images: Vec<PathBuf>,
    kubernetes_version: String,
    etcd_version: String,
    _relays: JoinSet<std::io::Error>,
    _dir: ScratchDir,
}

/// A machine with containerd and kubeadm, whose kubelet starts when kubeadm asks for it.
pub struct Machine {
    kubelet: Kubelet,
}

impl Site {
    /// The programs that a site needs from the system, each with the Debian package that has it.
    pub const SYSTEM_PROGRAMS: &[(&str, &str)] = &[("xtables-legacy-multi", "iptables")];
    /// The range of the pods' addresses.
    pub const POD_CIDR: &str = "198.19.0.0/17";

    /// Makes the namespace and the images. Each of `ports` on its loopback leads to the same port of the test's.
    pub async fn new(ports: impl IntoIterator<Item = u16>) -> Result<Self> {
        let dir = ScratchDir::new()?;
        // A connection to a Service needs some route before kube-proxy's rules can redirect it.
        let script = format!(
            r#""$0" link set lo up && "$0" route add {SERVICE_CIDR} dev lo && echo up && exec sleep infinity"#
        );
        let holder = Program::new("unshare")
            .args(["--net", "sh", "-c", &script])
            .arg(host::find_program("ip").context("ip is not installed")?)
            .spawn(dir.path().join("network.log"))?;
        let is_up = async || holder.log().contains("up\n").then_some(()).context("it is not");
        holder.wait_until("the site's network to be up", START_TIMEOUT, is_up).await?;

        let mut relays = JoinSet::new();
        for port in ports {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            relays.spawn(relay(listen_in(&holder, address)?, address));
        }
        let kubernetes_version = version_of(Tool::ApiServer, 1).await?;
        let etcd_version = version_of(Tool::Etcd, 2).await?;
        let images = pack_images(&dir, &kubernetes_version, &etcd_version).await?;
        Ok(Self { holder, images, kubernetes_version, etcd_version, _relays: relays, _dir: dir })
    }

    /// Starts a machine. The builder's name is its host name, and its `node_ip` the address that it has, which
    /// the kubelet is not told.
    pub async fn boot(&self, builder: KubeletBuilder) -> Result<Machine> {
        let builder = self.images.iter().fold(builder, KubeletBuilder::image);
        let dir = builder.prepare(None)?;
        dir.write("kubelet.sh", include_str!("kubelet.sh"))?;
        dir.write("etcd.yaml", include_str!("etcd.yaml"))?;
        let unshare = Program::new("nsenter")
            .flag("--net", network_of(&self.holder))
            .arg("unshare")
            .env("KUBEADM", std::path::absolute(tools::locate(Tool::Kubeadm)?)?);
        let kubelet = builder.spawn(unshare, dir)?;
        let has_booted = async || Ok(kubelet.dir.path().join("booted").metadata()?);
        kubelet.process.wait_until("the machine to boot", START_TIMEOUT, has_booted).await?;
        Ok(Machine { kubelet })
    }

    /// What `kubeadm init` must be told to run here with this address, by the `kind` of its configuration.
    pub fn settings(&self, address: &str) -> Value {
        json!({
            "InitConfiguration": {
                "localAPIEndpoint": {"advertiseAddress": address},
                "nodeRegistration": {"imagePullPolicy": "Never"},
                "patches": {"directory": "/etc/kubeadm-patches"},
            },
            "ClusterConfiguration": {
                "kubernetesVersion": self.kubernetes_version,
                "imageRepository": REGISTRY,
                "etcd": {"local": {"imageTag": self.etcd_version}},
                "networking": {"podSubnet": Self::POD_CIDR, "serviceSubnet": SERVICE_CIDR},
                // Pods have no network, and so no use for it.
                "dns": {"disabled": true},
            },
            // It leaves the host alone, as kubelet.yaml does.
            "KubeletConfiguration": {
                "healthzPort": 0,
                "cgroupDriver": "cgroupfs",
                "cgroupsPerQOS": false,
                "enforceNodeAllocatable": ["none"],
                "makeIPTablesUtilChains": false,
                "oomScoreAdj": 0,
                "resolvConf": "",
                "failSwapOn": false,
                "failCgroupV1": false,
                "evictionHard": {"memory.available": "1Mi"},
                "featureGates": {"KubeletInUserNamespace": true},
            },
            // Zero leaves the kernel's settings as they are.
            "KubeProxyConfiguration": {
                "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
                "kind": "KubeProxyConfiguration",
                "oomScoreAdj": 0,
                "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
            },
        })
    }
}

impl Machine {
    /// The words that, put before a command, run it on this machine and in the directory `dir`.
    pub fn entrance(&self, dir: &Path) -> Vec<OsString> {
        let pid = self.kubelet.process.pid();
        let options = [
            format!("--target={pid}"),
            format!("--pid=/proc/{pid}/ns/pid_for_children"),
            "env".to_owned(),
            format!("--chdir={}", dir.display()),
        ];
        ["nsenter", "--net", "--mount", "--uts"]
            .map(String::from)
            .into_iter()
            .chain(options)
            .map(Into::into)
            .collect()
    }
}

/// A drop during a panic prints the end of each system pod's log.
impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for pod in [
                "etcd",
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
                "kube-proxy",
                "kubemoor",
            ] {
                let log = self.kubelet.pod_log("kube-system", pod);
                let tail = log.lines().skip(log.lines().count().saturating_sub(TAIL_LINES));
                eprintln!("---- end of the log of {pod} ----\n{}", Vec::from_iter(tail).join("\n"));
            }
        }
    }
}

fn network_of(holder: &Process) -> String {
    format!("/proc/{}/ns/net", holder.pid())
}

/// On a thread of its own, as the move into the namespace lasts.
fn listen_in(holder: &Process, address: SocketAddr) -> Result<TcpListener> {
    let network = File::open(network_of(holder))?;
    let listen = move || {
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(TcpListener::bind(address)?)
    };
    std::thread::spawn(listen).join().map_err(|_| anyhow!("the listening thread panicked"))?
}

/// The word at this index in what `--version` prints.
async fn version_of(tool: Tool, word: usize) -> Result<String> {
    let output = Command::new(tools::locate(tool)?).arg("--version").kill_on_drop(true).output();
    let printed = String::from_utf8(tokio::time::timeout(PACK_TIMEOUT, output).await??.stdout)?;
    let version = printed.split_whitespace().nth(word);
    Ok(version.with_context(|| format!("{} printed {printed:?}", tool.name()))?.to_owned())
}

async fn pack_images(dir: &ScratchDir, kubernetes_version: &str, etcd_version: &str) -> Result<Vec<PathBuf>> {
    let (script, mut images) = (dir.write("pack-image.sh", PACK_IMAGE)?, Vec::new());
    for tool in [Tool::Etcd, Tool::ApiServer, Tool::ControllerManager, Tool::Scheduler, Tool::Proxy] {
        let version = if tool == Tool::Etcd { etcd_version } else { kubernetes_version };
        let archive = dir.path().join(tool.name()).with_extension("tar");
        let mut pack = Command::new("sh");
        pack.env("ARCHITECTURE", host::architecture()?).arg(&script);
        pack.arg(format!("{REGISTRY}/{}:{version}", tool.name())).arg(&archive).arg("[]");
        pack.arg(std::path::absolute(tools::locate(tool)?)?);
        if tool == Tool::Proxy {
            pack.args(iptables(dir)?);
        }
        host::run(&mut pack, PACK_TIMEOUT).await?;
        images.push(archive);
    }
    Ok(images)
}

/// The commands that kube-proxy runs, and their plugins. Some kernels have NAT only for the legacy ones.
fn iptables(dir: &ScratchDir) -> Result<Vec<PathBuf>> {
    let program = host::find_program("xtables-legacy-multi").context("iptables is not installed")?;
    let plugins = format!("/usr/lib/{}-linux-gnu/xtables", std::env::consts::ARCH);
    let plugins = fs::read_dir(&plugins).with_context(|| format!("reading {plugins}"))?;
    let mut files = plugins.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    for name in ["iptables", "iptables-save", "iptables-restore"] {
        let link = dir.path().join(name);
        symlink(&program, &link)?;
        files.push(link);
    }
    Ok(files)
}
