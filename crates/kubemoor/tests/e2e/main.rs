//! The `kubemoor` binary against a real API server, under the Go controllers' roles.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test, and shows the logs")]

mod campaign;
mod certificates;
mod credentials;
mod csi;
mod csi_guest;
mod csi_node;
mod doctor;
mod election;
mod failover;
mod foreign;
mod groups;
mod guides;
mod harness;
mod hetzner;
mod install;
mod odd_objects;
mod openstack;
mod oversized;
mod peers;
mod power_off;
mod process;
mod protobuf;
mod proxmox;
mod real_kubelet;
mod redact;
mod servers;
mod several;
mod takeover;
mod volumes;
mod watches;
mod writers;
