//! Kubernetes: watches reduced to the model, writes, Events and the Lease.
//!
//! Every verb that `run` uses is in the roles that the Go controllers were given, apart from those on
//! PersistentVolumes, NodeGroups, pods, Secrets, VolumeAttachments and certificate requests, and reviewing who may read
//! the metrics.

mod api_server;
mod call;
mod client;
mod connect;
pub mod decode;
mod drain;
mod error;
mod lease;
mod leftovers;
mod mirror;
mod objects;
mod patches;
mod protobuf;
mod review;
mod servers;
mod watch;
mod watch_event;
pub mod wire;
mod writer;

pub use client::{Cluster, ConnectOptions, RateLimit};
pub use error::ApiError;
pub use lease::{ElectionOptions, Elector, FindingsBoard, Leadership, LeaseAnnotations};
pub use mirror::{Mirror, Mirrored};
pub use objects::Objects;
pub use review::ReviewVerdict;
pub use watch::{Update, Watch, WatchChange, is_older};
pub use writer::{Event, EventSubject, NodeRef, Writer};

/// The CustomResourceDefinitions, as YAML.
pub const CRDS: &str = include_str!("nodegroups.yaml");
