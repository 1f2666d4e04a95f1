//! Real servers for tests.
//!
//! Every server listens on loopback, belongs to the value that started it, and dies with that value or
//! with this process. `docs/contributing/testing.md` is the manual.

#![warn(missing_docs)]

mod control_plane;
pub mod fixtures;
mod guest;
mod hex;
pub mod host;
mod kubelet;
pub mod openstack;
mod peer;
mod process;
mod relay;
mod releases;
mod scratch;
pub mod tools;
mod wait;

pub use control_plane::{
    ControlPlane, ControlPlaneBuilder, Request, Requests, User, VOLUME_CONTROLLERS, rbac,
};
pub use guest::{Guest, GuestBuilder, ScsiDisk};
pub use hex::sha256;
pub use kubelet::{IN_GUEST_KUBELET, Kubelet, KubeletBuilder, Machine, Site};
pub use openstack::OpenStack;
pub use peer::Peer;
pub use process::{Process, Program, Signal};
pub use relay::relay;
pub use releases::{RELEASES, Release};
pub use scratch::ScratchDir;
pub use wait::{eventually, wait_for};
