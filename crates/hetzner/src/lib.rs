//! The Hetzner Cloud and Robot provider.
