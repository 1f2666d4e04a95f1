//! The simulators, tested over HTTP as a client meets them. One binary keeps linking short.

#![cfg(test)]

mod binary;
mod client;
mod conformance;
mod hetzner;
mod openstack;
mod proxmox;
mod robot;
mod transport;
