//! Short names that stand for a text.

use aws_lc_rs::digest::{SHA256, digest};

/// The first `bytes` of the text's SHA-256, in hexadecimal. Stored names contain it, so it must never change.
pub fn fingerprint(text: &str, bytes: usize) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}
