//! The fields of a request, checked before anything is touched.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use kubemoor_provider::volumes::LuksLayout;
use secrecy::SecretString;
use tonic::{Result, Status};

use crate::CLOUD_KEY;
use crate::capability::Capability;

pub const PASSPHRASE: &str = "encryption-passphrase";

pub fn require(field: &str, value: &str) -> Result<()> {
    if value.is_empty() {
        Err(Status::invalid_argument(format!("the request lacks {field}")))
    } else {
        Ok(())
    }
}

/// Checks that the path is absolute and has no `..`, so that it cannot lead somewhere unexpected.
pub fn path<'a>(field: &str, text: &'a str) -> Result<&'a Path> {
    require(field, text)?;
    let path = Path::new(text);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if climbs || !path.is_absolute() || path.file_name().is_none() || text.contains('\0') {
        return Err(Status::invalid_argument(format!(
            "{field} {text:?} must be an absolute path without `..`"
        )));
    }
    Ok(path)
}

/// The encryption passphrase. Whitespace is not trimmed.
pub fn passphrase(layout: LuksLayout, secrets: &BTreeMap<String, String>) -> Result<Option<SecretString>> {
    let passphrase = match (layout, secrets.get(PASSPHRASE).map(String::as_str)) {
        (LuksLayout::Luks2, given) => given,
        (LuksLayout::Luks1 { .. }, Some("") | None) => None,
        (LuksLayout::Luks1 { .. }, Some(given)) => given.split('\n').next(),
    };
    if passphrase == Some("") {
        return Err(Status::invalid_argument(format!(
            "{PASSPHRASE} is empty; give it a value in the Secret"
        )));
    }
    Ok(passphrase.map(SecretString::from))
}

/// Whether the Secret can only be meant for encryption, and yet has no passphrase.
pub fn lacks_passphrase(secrets: &BTreeMap<String, String>) -> bool {
    secrets.get(PASSPHRASE).is_none_or(String::is_empty) && secrets.keys().any(|key| key != CLOUD_KEY)
}

pub fn refuse_raw_encryption(
    layout: LuksLayout,
    capability: &Capability,
    secrets: &BTreeMap<String, String>,
) -> Result<()> {
    if layout == LuksLayout::Luks2 && capability.is_block() && secrets.contains_key(PASSPHRASE) {
        return Err(Status::invalid_argument(format!(
            "a raw block volume cannot be encrypted, yet its Secret has {PASSPHRASE}; use volumeMode Filesystem, \
             or a StorageClass and PersistentVolume without that Secret"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On Hetzner an empty passphrase still mounts what the Go driver left unencrypted, so this is the only guard.
    #[test]
    fn a_secret_with_an_empty_passphrase_lacks_one() {
        let lacks = |key: &str, value: &str| lacks_passphrase(&[(key.to_owned(), value.to_owned())].into());
        assert_eq!(
            [lacks(PASSPHRASE, ""), lacks(PASSPHRASE, "word"), lacks(CLOUD_KEY, "a")],
            [true, false, false]
        );
    }

    #[test]
    fn a_path_may_hold_anything_but_a_way_out() {
        assert!(path("path", "/a b,c/..d").is_ok());
        for text in ["", "/", "a/b", "/a/../b", "/a/..", "/a\0"] {
            assert!(path("path", text).is_err(), "{text:?}");
        }
    }
}
