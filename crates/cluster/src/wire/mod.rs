//! Kubernetes objects decoded straight into the model. What the planners do not read, such as a
//! Node's image list, is skipped by the parser and never allocated.

mod attachment;
mod condition;
mod group;
mod lease;
mod managed;
mod meta;
mod node;
mod pod;
mod pod_spec;
mod rbac;
mod service;
mod storage;
mod time;
mod volume;

use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::ClusterResourceScope;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub(crate) use self::attachment::{WireAttachment, WireCsiNode};
pub(crate) use self::group::WireGroup;
pub(crate) use self::lease::WireLease;
pub(crate) use self::node::WireNode;
pub(crate) use self::pod::{WireDaemonSet, WireDeployment, WirePod};
pub(crate) use self::rbac::{WireBinding, WireClusterBinding, WireClusterRole, WireRole};
pub(crate) use self::service::WireService;
pub(crate) use self::storage::{WireCapacity, WireClaim, WireClass};
pub(crate) use self::volume::{WireVolume, WireWholeVolume};

/// A kind that is read across the cluster, as it comes over the wire.
pub(crate) trait Wire: DeserializeOwned + 'static {
    const GROUP: &str = "";
    const VERSION: &str = "v1";
    const KIND: &str;
    const PLURAL: &str;
    type Model: Clone + Debug + Send;

    /// The name, after `namespace/` if there is one, and the resource version.
    fn identity(&self) -> (String, &str);
    fn reduce(self) -> Self::Model;
}

/// Declares a kind that is decoded as another one is, and perhaps then adjusted.
macro_rules! alike {
    ($name:ident, $other:ty, $kind:literal, $plural:literal $(, $adjust:expr)?) => {
        #[derive(serde::Deserialize)]
        #[serde(transparent)]
        pub(crate) struct $name($other);

        impl Wire for $name {
            const GROUP: &str = <$other>::GROUP;
            const KIND: &str = $kind;
            const PLURAL: &str = $plural;
            type Model = <$other as Wire>::Model;

            fn identity(&self) -> (String, &str) {
                self.0.identity()
            }

            fn reduce(self) -> Self::Model {
                $(($adjust))?(self.0.reduce())
            }
        }
    };
}
use alike;

/// A model value that kube can list and watch.
pub(crate) struct Reduced<W: Wire> {
    meta: ObjectMeta,
    pub model: W::Model,
}

impl<W: Wire> Reduced<W> {
    pub fn new(wire: W) -> Self {
        let (name, version) = wire.identity();
        let meta = ObjectMeta {
            name: Some(name),
            resource_version: Some(version.to_owned()),
            ..ObjectMeta::default()
        };
        Self { meta, model: wire.reduce() }
    }

    pub fn resource_version(&self) -> &str {
        self.meta.resource_version.as_deref().unwrap_or_default()
    }

    pub fn into_parts(self) -> (String, W::Model) {
        (self.meta.name.unwrap_or_default(), self.model)
    }
}

impl<'de, W: Wire> Deserialize<'de> for Reduced<W> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        W::deserialize(deserializer).map(Self::new)
    }
}

impl<W: Wire> Clone for Reduced<W> {
    fn clone(&self) -> Self {
        Self { meta: self.meta.clone(), model: self.model.clone() }
    }
}

impl<W: Wire> Debug for Reduced<W> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.model.fmt(f)
    }
}

impl<W: Wire> kube::Resource for Reduced<W> {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        W::KIND.into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        W::GROUP.into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        W::VERSION.into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        W::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
