//! Hexadecimal digests and secrets.

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};

pub(crate) fn encode(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The SHA-256 digest of `bytes`, in lower case.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    encode(digest(&SHA256, bytes.as_ref()).as_ref())
}

/// 128 random bits.
pub(crate) fn random() -> Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).context("drawing random bytes")?;
    Ok(encode(&bytes))
}
