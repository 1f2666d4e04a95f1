//! Kubernetes objects decoded straight into the model. What the planners do not read, such as a
//! Node's image list, is skipped by the parser and never allocated.

pub mod condition;
mod group;
mod managed;
mod meta;
mod node;
mod service;
mod signing_request;
mod volume;

use std::fmt::Debug;

use kube::core::Request;
use serde::de::DeserializeOwned;

pub use self::group::WireGroup;
pub use self::meta::WireName;
pub use self::node::WireNode;
pub use self::service::WireService;
pub use self::signing_request::WireSigningRequest;
pub use self::volume::{WireNodeSelector, WireVolume};

/// A kind that is read across the cluster, as it comes over the wire.
pub trait Wire: DeserializeOwned + Send + 'static {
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
