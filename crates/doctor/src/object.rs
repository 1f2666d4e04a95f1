use std::fmt;

use crate::snapshot::{Claim, Pod, StorageClass, Workload};
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::shell_word;

/// The Kubernetes object that a Finding or a change is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    pub kind: String,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl Object {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    /// The kubectl command that does `verb` to this object.
    pub(crate) fn kubectl(&self, verb: &str) -> String {
        let target = shell_word(&format!("{}/{}", self.kind.to_lowercase(), self.name));
        match &*self.namespace {
            "" => format!("kubectl {verb} {target}"),
            namespace => format!("kubectl -n {} {verb} {target}", shell_word(namespace)),
        }
    }

    /// `namespace/name`, or the name alone.
    pub fn key(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key())
    }
}

impl From<&Node> for Object {
    fn from(node: &Node) -> Self {
        Self::new("Node", "", &node.name)
    }
}

impl From<&Service> for Object {
    fn from(service: &Service) -> Self {
        Self::new("Service", &service.namespace, &service.name)
    }
}

impl From<&Pod> for Object {
    fn from(pod: &Pod) -> Self {
        Self::new("Pod", &pod.namespace, &pod.name)
    }
}

impl From<&Workload> for Object {
    fn from(workload: &Workload) -> Self {
        Self::new(workload.kind, &workload.namespace, &workload.name)
    }
}

impl From<&Claim> for Object {
    fn from(claim: &Claim) -> Self {
        Self::new("PersistentVolumeClaim", &claim.namespace, &claim.name)
    }
}

impl From<&StorageClass> for Object {
    fn from(class: &StorageClass) -> Self {
        Self::new("StorageClass", "", &class.name)
    }
}

/// `10 GiB`, `0.25 GiB`.
pub(crate) fn gibibytes(bytes: u64) -> String {
    format!("{} GiB", (bytes as f64 / f64::from(1 << 30) * 100.0).round() / 100.0)
}

/// `1 Node`, `2 Nodes`, `2 StorageClasses`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}
