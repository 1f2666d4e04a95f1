//! Pods and their workloads. The command line is kept only for cloud controllers and CSI drivers.

use std::fmt;

use super::PodPlacement;

#[derive(Clone, Debug)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub owner: Option<Owner>,
    pub node: Option<String>,
    pub phase: String,
    pub created: jiff::Timestamp,
    pub deleting: bool,
    /// What a container waits for or died of, such as `CrashLoopBackOff`.
    pub trouble: Option<String>,
    /// The scheduler's message, if it has found no Node for the pod.
    pub unschedulable: Option<String>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    /// Kept only while the pod waits for a Node.
    pub placement: Option<Box<PodPlacement>>,
    pub program: Option<Box<Program>>,
}

/// The owner of a pod. For a ReplicaSet, this is its Deployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// A Deployment or DaemonSet.
#[derive(Clone, Debug)]
pub struct Workload {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// `None` for a DaemonSet.
    pub replicas: Option<u32>,
    pub ready: u32,
    pub placement: PodPlacement,
    pub program: Option<Box<Program>>,
}

/// The container of a cloud controller, or of a CSI driver.
#[derive(Clone, Debug)]
pub struct Program {
    pub is_cloud_controller: bool,
    pub service_account: String,
    pub container: Container,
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub store: Store,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Secret,
    ConfigMap,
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
        self.phase == "Running" && !self.deleting && self.trouble.is_none()
    }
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
