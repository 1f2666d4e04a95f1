//! Kubemoor beside the Go programs that it replaces, whose paths are given in variables.

mod csi;
mod facts;
mod handover;
mod hetzner;
mod openstack;
mod proxmox;
mod site;

use std::path::PathBuf;

use kubemoor_testbed::Peer;

use crate::bed::say;

/// Where there is none, says that the test is skipped.
fn path_of(peer: Peer) -> Option<PathBuf> {
    let path = peer.path_from_env();
    if path.is_none() {
        say(&format!("skipped a comparison with the Go program {peer}: {} is not set", peer.variable()));
    }
    path
}
