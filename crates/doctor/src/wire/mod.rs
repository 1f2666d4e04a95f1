//! The kinds that only a snapshot has, decoded straight into its model.

mod attachment;
mod event;
mod lease;
mod meta;
mod pod;
mod pod_spec;
mod pod_status;
mod rbac;
mod source;
mod storage;
#[cfg(test)]
mod tests;
mod volume;

pub(crate) use kubemoor_cluster::wire::{Wire, WireGroup, WireName, WireNode, WireService};

pub(crate) use self::attachment::{WireAttachment, WireCsiDriver, WireCsiNode};
pub(crate) use self::event::WireEvent;
pub(crate) use self::lease::WireLease;
pub(crate) use self::meta::READ_ANNOTATIONS;
pub(crate) use self::pod::{WireDaemonSet, WireDeployment, WirePod, WireStatefulSet};
pub(crate) use self::pod_spec::PodSpec;
pub(crate) use self::rbac::{WireBinding, WireClusterBinding, WireClusterRole, WireRole};
pub(crate) use self::source::{WireConfigMap, WireSecret};
pub(crate) use self::storage::{WireCapacity, WireClaim, WireClass};
pub(crate) use self::volume::WireWholeVolume;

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
