//! The Proxmox VE provider.
