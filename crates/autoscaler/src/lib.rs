//! The endpoint through which cluster-autoscaler sizes NodeGroups.
//!
//! It reads and writes nothing but NodeGroups, and each write is conditional. So every replica serves it, whether or
//! not it is the leader, and no call waits for a cloud.

mod groups;
mod listener;
mod service;
mod template;

pub use self::listener::{TlsDirectory, serve};

/// Messages, server and client, generated from `externalgrpc.proto`.
pub mod proto {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}
