//! The model, Findings and the pure planners.
//!
//! Nothing here does IO or reads a clock. A [`World`] holds what is known of the cluster and the
//! clouds. The planners in [`nodes`], [`services`] and [`routes`] turn it into changes and [`Finding`]s.

mod address;
mod backoff;
mod boolean;
mod census;
pub mod certificates;
pub mod cloud;
pub mod cluster;
mod code;
pub mod controllers;
mod diagnostic;
mod finding;
mod fix;
pub mod glob;
pub mod groups;
mod index;
mod json_size;
pub mod keys;
pub mod kops;
pub mod label;
mod multicloud;
pub mod nodes;
pub mod pasted;
mod published;
pub mod reconcile;
pub mod routes;
pub mod servers;
pub mod services;
mod shell;
mod uuid;
mod world;

pub use address::{Address, AddressKind, push_unique, sort_by_networks};
pub use backoff::Backoff;
pub use boolean::parse_bool;
pub use census::Census;
pub use code::{Code, Severity};
pub use diagnostic::{Diagnostic, Invalid, Place, closest};
pub use finding::{Evidence, Finding, abridged, printable};
pub use fix::Fix;
pub use json_size::JsonSize;
pub use multicloud::{BalancerClouds, Whereabouts};
pub use published::PublishedFindings;
pub use shell::shell_word;
pub use uuid::Uuid;
pub use world::{FailoverMode, Settings, TopologyMode, World};
