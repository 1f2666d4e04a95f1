//! Free ports for servers that cannot be handed a socket.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

/// Below the range that the kernel hands out, so no connection takes a port while its server restarts.
const RANGE: Range<u16> = 20_000..30_000;

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub(super) etcd_client: u16,
    pub(super) etcd_peer: u16,
    pub(super) api_server: u16,
}

impl Ports {
    pub(super) fn pick() -> Result<Self> {
        Ok(Self { etcd_client: next_free()?, etcd_peer: next_free()?, api_server: next_free()? })
    }
}

/// Whether a server failed to start because another process bound its port first.
pub(super) fn was_taken(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("address already in use")
}

/// Each process walks the range from a random place, so its own tests never race and others rarely do.
fn next_free() -> Result<u16> {
    static CURSOR: LazyLock<AtomicUsize> =
        LazyLock::new(|| AtomicUsize::new(RandomState::new().hash_one(()) as usize));
    RANGE
        .map(|_| RANGE.start + (CURSOR.fetch_add(1, Ordering::Relaxed) % RANGE.len()) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .context("no loopback port is free")
}
