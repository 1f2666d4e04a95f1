//! Secrets and ConfigMaps, as far as `doctor` knows them: their keys, and no value that could be secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Every pod has this ConfigMap mounted, and no cloud's config names it.
pub const CLUSTER_CA: &str = "kube-root-ca.crt";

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

/// A Secret or ConfigMap without which a container does not start.
#[derive(Clone, Debug)]
pub struct Reference {
    pub source: Source,
    /// `None` if any keys will do.
    pub key: Option<String>,
    /// For messages: `the variable HCLOUD_TOKEN`.
    pub user: String,
}

#[derive(Clone, Debug, Default)]
pub struct SourceContent {
    pub keys: BTreeSet<String>,
    /// The setting of that name in ingress-nginx's ConfigMap.
    pub uses_proxy_protocol: bool,
}

/// The Secrets and ConfigMaps that were read, by namespace. `None` is one that does not exist.
pub type Sources = BTreeMap<(String, Source), Option<SourceContent>>;

impl SourceContent {
    pub const PROXY_KEY: &str = "use-proxy-protocol";

    pub fn of(data: &BTreeMap<String, impl AsRef<[u8]>>) -> Self {
        let setting = data.get(Self::PROXY_KEY).map(|value| String::from_utf8_lossy(value.as_ref()));
        Self {
            keys: data.keys().cloned().collect(),
            uses_proxy_protocol: setting.and_then(|value| kubemoor_core::parse_bool(&value)) == Some(true),
        }
    }
}

impl Source {
    /// For messages: `Secret kube-system/hcloud`.
    pub fn title(&self, namespace: &str) -> String {
        format!("{} {namespace}/{}", self.store, self.name)
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Secret { "Secret" } else { "ConfigMap" })
    }
}
