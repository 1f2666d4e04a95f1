//! Kubemoor beside the Go programs that it replaces, whose paths are given in variables.

mod csi;
mod environment;
mod facts;
mod handover;
mod hetzner;
mod openstack;
mod proxmox;
