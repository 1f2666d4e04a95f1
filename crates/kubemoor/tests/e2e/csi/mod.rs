//! `kubemoor csi controller`, called as the sidecars call it, under the Go chart's role.

mod attach;
mod change;
mod copies;
mod create;
mod dead_hosts;
mod delete;
mod detach;
mod file_storage;
mod fixture;
mod lost_disks;
mod moves;
mod objects;
mod replication;
mod sidecars;
mod token_copies;
mod upgrade;
mod vouching;

pub use self::fixture::*;
pub use self::objects::*;
