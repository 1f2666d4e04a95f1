//! Pods and their workloads. The command line is kept only for cloud controllers and CSI drivers.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use super::{IngressController, PodPlacement, Reference, Source};

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub owner: Option<Owner>,
    pub node: Option<String>,
    pub phase: String,
    pub created: Timestamp,
    /// When a pod that is being deleted should be gone.
    pub deadline: Option<Timestamp>,
    pub is_ready: bool,
    pub labels: PodLabels,
    pub trouble: Option<Box<Trouble>>,
    /// The scheduler's message, if it has found no Node for the pod.
    pub unschedulable: Option<String>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// Kept only while the pod waits for a Node.
    pub placement: Option<Box<PodPlacement>>,
    pub program: Option<Box<Program>>,
    pub ingress: Option<Box<IngressController>>,
}

/// What a container waits for or died of.
#[derive(Clone, Debug, Default)]
pub struct Trouble {
    /// Empty if it concerns the whole pod.
    pub container: String,
    /// Such as `CrashLoopBackOff`.
    pub reason: String,
    pub message: String,
    pub last_exit: Option<ContainerExit>,
}

#[derive(Clone, Debug)]
pub struct ContainerExit {
    pub code: i64,
    /// Such as `OOMKilled`.
    pub reason: String,
    pub message: String,
}

/// The hashes of a pod's labels. They are enough to match a selector, and a large dump has many pods.
#[derive(Clone, Debug, Default)]
pub struct PodLabels(Box<[u64]>);

/// The owner of a pod. For a ReplicaSet, this is its Deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// A Deployment, StatefulSet or DaemonSet.
#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// `None` for a DaemonSet.
    pub replicas: Option<u32>,
    pub ready: u32,
    /// Why its pods cannot be created, if its status says.
    pub failure: Option<String>,
    pub placement: PodPlacement,
    pub program: Option<Box<Program>>,
}

/// The container of a cloud controller, or of a CSI driver.
#[derive(Clone, Debug)]
pub struct Program {
    pub is_cloud_controller: bool,
    pub service_account: String,
    pub container: Container,
    pub references: Vec<Reference>,
    pub uses_cluster_dns: bool,
    /// Where each of the container's volumes is mounted.
    pub mount_paths: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Container {
    pub image: String,
    /// Its command and arguments, with `$(VARIABLE)` replaced where the value is in the manifest.
    pub words: Vec<String>,
    /// Later ones win.
    pub variables: Vec<Variable>,
    pub mounts: Vec<Mount>,
}

#[derive(Clone)]
pub enum Variable {
    Literal {
        name: String,
        value: String,
    },
    Key {
        name: String,
        source: Source,
        key: String,
    },
    /// `envFrom`: one variable for each key of the source.
    All {
        prefix: String,
        source: Source,
    },
}

/// A Secret or ConfigMap that is mounted as files.
#[derive(Clone, Debug)]
pub struct Mount {
    pub source: Source,
    pub path: String,
    /// The part of the volume that is at `path`; empty for all.
    pub sub_path: String,
    /// Each key with its path in the volume. Empty: every key, under its own name.
    pub items: Vec<(String, String)>,
}

impl Pod {
    pub fn is_running(&self) -> bool {
        self.phase == "Running" && self.deadline.is_none() && self.trouble.is_none()
    }

    /// As kubectl shows it.
    pub fn state(&self) -> &str {
        if self.deadline.is_some() {
            "Terminating"
        } else {
            self.trouble.as_ref().map_or(&self.phase, |trouble| &trouble.reason)
        }
    }
}

impl Trouble {
    /// Whether every pod goes through this state as it starts.
    pub fn is_routine(&self) -> bool {
        matches!(&*self.reason, "ContainerCreating" | "PodInitializing" | "Completed")
    }
}

impl PodLabels {
    pub fn new(labels: &BTreeMap<String, String>) -> Self {
        Self(labels.iter().map(fingerprint).collect())
    }

    /// The test of a Service's selector. An empty one selects nothing.
    pub fn matcher(selector: &BTreeMap<String, String>) -> impl Fn(&Self) -> bool + use<> {
        let Self(wanted) = Self::new(selector);
        move |Self(own)| !wanted.is_empty() && wanted.iter().all(|label| own.contains(label))
    }
}

/// The cloud whose Go CSI driver has this word on its command line. Proxmox's has no such word.
pub(crate) fn go_driver_of(word: &str) -> Option<&'static str> {
    let is_hetzner = matches!(word, "-controller" | "-node") || word.contains("hcloud-csi-driver");
    is_hetzner.then_some("hcloud").or_else(|| word.ends_with("cinder-csi-plugin").then_some("openstack"))
}

fn fingerprint(label: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    label.hash(&mut hasher);
    hasher.finish()
}

impl Container {
    /// The value of each use of a flag. A flag without a value is `true`, as in Go.
    pub fn flag_values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.words.iter().enumerate().filter_map(move |(at, word)| {
            let flag = word.strip_prefix("--")?;
            let next = self.words.get(at + 1).filter(|next| !next.starts_with("--"));
            let (key, value) = flag.split_once('=').unwrap_or((flag, next.map_or("true", String::as_str)));
            (key.replace('_', "-") == name).then_some(value.trim_matches(['"', '\'']))
        })
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flag_values(name).last().filter(|value| !value.is_empty())
    }

    /// The cloud of a CSI plugin that has no `--cloud-provider`, by the Go driver whose command line it has.
    pub fn implied_csi_cloud(&self) -> &'static str {
        self.words.iter().find_map(|word| go_driver_of(word)).unwrap_or("proxmox")
    }

    /// The last part of the image's name, with no tag.
    pub fn image_name(&self) -> &str {
        let name = self.image.split('@').next().and_then(|name| name.rsplit('/').next());
        name.and_then(|name| name.split(':').next()).unwrap_or_default()
    }
}

/// Shows only the image, because variables and arguments may hold credentials.
impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container").field("image", &self.image).finish_non_exhaustive()
    }
}
