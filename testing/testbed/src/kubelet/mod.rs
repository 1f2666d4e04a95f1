//! A real kubelet with containerd. `node.sh` runs them, and keeps them off the host.

mod kubeadm;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;

pub use self::kubeadm::{Machine, Site};
use crate::fixtures::IMAGE;
use crate::tools::{self, Tool};
use crate::{ControlPlane, Guest, Process, Program, ScratchDir, host};

const PACK_IMAGE: &str = include_str!("pack-image.sh");
const START_TIMEOUT: Duration = Duration::from_secs(120);
const GUEST_START_TIMEOUT: Duration = Duration::from_secs(600);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(10);

/// Put before a command in a guest, it runs that in the namespaces of the guest's kubelet.
pub const IN_GUEST_KUBELET: &str = "nsenter --mount=/proc/$(cat /run/kubelet.pid)/ns/mnt --pid=/proc/$(cat /run/kubelet.pid)/ns/pid_for_children";

/// The options of a [`Kubelet`].
#[derive(Clone, Debug)]
#[must_use]
pub struct KubeletBuilder {
    node_name: String,
    node_ip: Option<String>,
    system_uuid: Option<String>,
    flags: Vec<String>,
    images: Vec<PathBuf>,
    has_network: bool,
}

impl KubeletBuilder {
    /// Passes `--node-ip`: one address, or `a,b`. They are put on loopback while the kubelet runs, so two
    /// kubelets need different ones.
    pub fn node_ip(mut self, addresses: impl Into<String>) -> Self {
        self.node_ip = Some(addresses.into());
        self
    }

    /// Has the kubelet find this system UUID instead of the host's.
    pub fn system_uuid(mut self, uuid: impl Into<String>) -> Self {
        self.system_uuid = Some(uuid.into());
        self
    }

    /// Passes a further flag, such as `--provider-id=…`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Imports an image archive before the kubelet starts.
    pub fn image(mut self, archive: impl Into<PathBuf>) -> Self {
        self.images.push(archive.into());
        self
    }

    /// Leaves the Node without a CNI, and so not Ready, until [`Kubelet::install_network`].
    pub fn without_network(mut self) -> Self {
        self.has_network = false;
        self
    }

    /// Writes the scripts and the configuration. `home` is where they will be, if not in the result.
    fn prepare(&self, home: Option<&str>) -> Result<ScratchDir> {
        let dir = ScratchDir::new()?;
        dir.write("node.sh", include_str!("node.sh"))?;
        dir.write("kubelet.sh", include_str!("kubelet.sh"))?;
        dir.write("pack-image.sh", PACK_IMAGE)?;
        dir.write("cni-plugin.sh", include_str!("cni-plugin.sh"))?;
        let home = home.map_or_else(|| dir.path().to_string_lossy(), Into::into);
        let filled = |text: &str| text.replace("@IMAGE@", IMAGE).replace("@DIR@", &home);
        dir.write("kubelet.yaml", filled(include_str!("kubelet.yaml")))?;
        dir.write("containerd.toml", filled(include_str!("containerd.toml")))?;
        for name in ["cni", "images"] {
            fs::create_dir(dir.path().join(name))?;
        }
        for (number, archive) in self.images.iter().enumerate() {
            symlink(fs::canonicalize(archive)?, dir.path().join(format!("images/{number}.tar")))?;
        }
        if self.has_network {
            install_network(&dir)?;
        }
        Ok(dir)
    }

    /// Starts the kubelet in a guest that reaches the API server, and waits until it has registered its Node. It ends
    /// with the guest, and logs to its console. [`IN_GUEST_KUBELET`] runs a command among its mounts.
    pub async fn start_in(self, guest: &Guest, cluster: &ControlPlane) -> Result<()> {
        const HOME: &str = "/mnt/node";
        let dir = self.prepare(Some(HOME))?;
        let script = format!(
            "mount -t cgroup2 cgroup2 /sys/fs/cgroup; mkdir /dev/pts; mount -t devpts devpts /dev/pts
             mount -t tmpfs tmpfs /mnt; cp -a '{}' {HOME}; cd {HOME}
             export KUBELET='{}' IMAGE={IMAGE} ARCHITECTURE=amd64 NODE_NAME='{}'
             setsid unshare --pid --fork --mount-proc --uts sh node.sh --cloud-provider=external --kubeconfig='{}' {} \
                 >/dev/console 2>&1 &
             echo $! >/run/kubelet.pid",
            dir.path().display(),
            std::path::absolute(tools::locate(Tool::Kubelet)?)?.display(),
            self.node_name,
            cluster.kubeconfig().display(),
            self.flags.join(" "),
        );
        guest.sh(&script).await?;
        let nodes = Api::<Node>::all(cluster.client());
        let registered = async || Ok(nodes.get(&self.node_name).await.map(drop)?);
        crate::wait_for("the guest's kubelet to register", GUEST_START_TIMEOUT, registered).await
    }

    /// Starts the kubelet, and waits until it has registered its Node.
    pub async fn start(self, cluster: &ControlPlane) -> Result<Kubelet> {
        let dir = self.prepare(None)?;
        let kubeconfig = format!("--kubeconfig={}", cluster.kubeconfig().display());
        // The network stays the test's, where the API server is.
        let kubelet =
            self.flag("--cloud-provider=external").flag(kubeconfig).spawn(Program::new("unshare"), dir)?;

        let nodes = Api::<Node>::all(cluster.client());
        let registered = async || Ok(nodes.get(&kubelet.node_name).await?);
        kubelet.process.wait_until("the kubelet to register", START_TIMEOUT, registered).await?;
        Ok(kubelet)
    }

    /// Runs `node.sh` in `dir`. `unshare` is that program, or a command that becomes it.
    fn spawn(self, unshare: Program, dir: ScratchDir) -> Result<Kubelet> {
        ensure!(
            host::is_root() && host::is_loopback_only(),
            "a kubelet needs root and a network with only loopback: use `cargo xtask test --all`"
        );
        // However unshare ends, the script gets SIGTERM and cleans up; its own session spares it the SIGKILL
        // sent to unshare's group.
        let process = unshare
            .name("kubelet and containerd")
            .args(["--pid", "--mount-proc", "--uts", "--kill-child=TERM", "setsid", "sh", "node.sh"])
            .args(self.flags)
            .env("KUBELET", std::path::absolute(tools::locate(Tool::Kubelet)?)?)
            .env("IMAGE", IMAGE)
            .env("ARCHITECTURE", host::architecture()?)
            .env("NODE_NAME", &self.node_name)
            .envs(self.node_ip.map(|addresses| ("NODE_IP", addresses)))
            .envs(self.system_uuid.map(|uuid| ("SYSTEM_UUID", uuid)))
            .current_dir(dir.path())
            .spawn(dir.path().join("node.log"))?;
        Ok(Kubelet { node_name: self.node_name, process, dir })
    }
}

fn install_network(dir: &ScratchDir) -> Result<()> {
    // containerd notices a write, but not a file that is moved in.
    dir.write("cni/testbed.conf", r#"{"cniVersion": "0.3.1", "name": "testbed", "type": "testbed"}"#)
        .map(drop)
}

/// A kubelet with `--cloud-provider=external`, which runs pods of [`IMAGE`]. It needs root.
///
/// Its containers, mounts and cgroups go when it is dropped, and when this process dies.
#[derive(Debug)]
pub struct Kubelet {
    node_name: String,
    process: Process,
    dir: ScratchDir,
}

impl Kubelet {
    /// The programs that a kubelet needs from the system, each with the Debian package that has it.
    pub const SYSTEM_PROGRAMS: &[(&str, &str)] =
        &[("containerd", "containerd"), ("runc", "runc"), ("ip", "iproute2")];

    /// Describes a kubelet whose Node is called `node_name`.
    pub fn builder(node_name: impl Into<String>) -> KubeletBuilder {
        KubeletBuilder {
            node_name: node_name.into(),
            node_ip: None,
            system_uuid: None,
            flags: Vec::new(),
            images: Vec::new(),
            has_network: true,
        }
    }

    /// The name of its Node.
    pub fn node_name(&self) -> &str {
        &self.node_name
    }

    /// Gives the Node its CNI.
    pub fn install_network(&self) -> Result<()> {
        install_network(&self.dir)
    }

    /// What the containers of every pod whose name begins with `pod` have printed, in the runtime's format.
    pub fn pod_log(&self, namespace: &str, pod: &str) -> String {
        let entries = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
        entries(self.dir.path().join("pods"))
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&format!("{namespace}_{pod}")))
            .flat_map(|pod| entries(pod.path()))
            .flat_map(|container| entries(container.path()))
            .filter_map(|file| fs::read_to_string(file.path()).ok())
            .collect()
    }

    /// Everything that the kubelet and containerd have printed so far.
    pub fn log(&self) -> String {
        self.process.log()
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.process.kill();
        let Ok(running) = File::open(self.dir.path().join("running.lock")) else { return };
        let start = Instant::now();
        while running.try_lock().is_err() && start.elapsed() < STOP_TIMEOUT {
            std::thread::sleep(STOP_POLL);
        }
    }
}
