//! Proves each part of the testbed against the real programs.

mod control_plane;
mod fixtures;
mod kubelet;
mod openstack;
mod process;

use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(90);
