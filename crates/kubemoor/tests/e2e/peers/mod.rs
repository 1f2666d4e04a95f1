//! Kubemoor beside the Go programs that it replaces, whose paths are given in variables, and beside its own
//! earlier releases.

mod csi;
mod environment;
mod facts;
mod handover;
mod hetzner;
mod openstack;
mod proxmox;
mod upgrade;
