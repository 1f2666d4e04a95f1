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
mod volume;

use std::fmt::Debug;

use kube::core::Request;
use serde::de::DeserializeOwned;

pub(crate) use self::attachment::{WireAttachment, WireCsiNode};
pub(crate) use self::group::WireGroup;
pub(crate) use self::lease::WireLease;
pub(crate) use self::node::WireNode;
pub(crate) use self::pod::{WireDaemonSet, WireDeployment, WirePod};
pub(crate) use self::pod_spec::PodSpec;
pub(crate) use self::rbac::{WireBinding, WireClusterBinding, WireClusterRole, WireRole};
pub(crate) use self::service::WireService;
pub(crate) use self::storage::{WireCapacity, WireClaim, WireClass};
pub(crate) use self::volume::{WireVolume, WireWholeVolume};

/// A kind that is read across the cluster, as it comes over the wire.
pub(crate) trait Wire: DeserializeOwned + Send + 'static {
    const GROUP: &str = "";
    const VERSION: &str = "v1";
    const KIND: &str;
    const PLURAL: &str;
    type Model: Clone + Debug + Send;

    /// The name, after `namespace/` if there is one, and the resource version.
    fn identity(&self) -> (String, &str);
    fn reduce(self) -> Self::Model;

    /// Builds the requests on the whole collection.
    fn requests() -> Request {
        Request::new(match Self::GROUP {
            "" => format!("/api/{}/{}", Self::VERSION, Self::PLURAL),
            group => format!("/apis/{group}/{}/{}", Self::VERSION, Self::PLURAL),
        })
    }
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
