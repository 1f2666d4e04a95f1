//! `kubemoor csi controller`, called as the sidecars call it, under the Go chart's role.

mod attach;
mod change;
mod copies;
mod create;
mod delete;
mod detach;
mod moves;
mod objects;
mod replication;
mod rig;
mod sidecars;

pub use self::objects::*;
pub use self::rig::*;
