//! One test for each parser: a [`Target`] says what to feed it, and a closure what must hold.

#![expect(clippy::unwrap_used, reason = "a panic is how a target reports a fault")]

mod annotations;
mod answers;
mod commands;
mod configs;
mod dumps;
mod engine;
mod mutation;
mod objects;
mod output;
mod scene;
mod values;
mod volumes;

// The binary has no library, so these are compiled once more.
#[path = "../../../../crates/kubemoor/src/cli/compat.rs"]
mod compat;
#[path = "../../../../crates/kubemoor/src/cli/csi_compat.rs"]
mod csi_compat;
#[path = "../../../../crates/kubemoor/src/import/mod.rs"]
mod import;

use std::collections::BTreeMap;
use std::sync::Arc;

use kubemoor_core::cloud::{Observer, Unobserved};
use kubemoor_provider::{Accounts, Provider};
use kubemoor_support::config::Environment;
use kubemoor_support::config::{Loaded, Sources};

use self::engine::{Outcome, Target};

/// What the seeds have for a credential.
const SECRET: &str = "hunter2";

/// With these files, and none of this machine's.
fn with_files<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Environment {
    Environment::default()
        .confined_to(files.into_iter().map(|(name, bytes)| (name.into(), bytes.into())).collect())
}

/// It calls no cloud.
fn load(provider: &dyn Provider<Sources>, environment: &Environment) -> Loaded<Accounts> {
    Loaded::read(environment, |sources| {
        provider.accounts(sources, &(Arc::new(Unobserved) as Arc<dyn Observer>))
    })
}

/// From lines of `key=value`.
fn pairs(text: &str) -> BTreeMap<String, String> {
    let pairs = text.split('\n').filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// As Windows saves it.
fn as_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Text whose meaning no other encoding or line end can change.
fn plain_text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok().filter(|text| !text.contains(['\0', '\r', '\u{feff}']))
}

#[track_caller]
fn assert_printable(text: &str) {
    assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
}
