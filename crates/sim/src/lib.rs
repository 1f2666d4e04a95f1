//! Simulated Proxmox VE, Hetzner and OpenStack APIs.
