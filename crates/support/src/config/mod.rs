//! Reads configuration, tolerating the ways in which people save and paste it, and says where it is wrong.

pub mod clouds;
mod reloader;
mod sources;
mod text;
mod values;
pub mod yaml;

pub use kubemoor_core::{Diagnostic, Invalid, Place, closest, parse_bool};
pub use reloader::{Loaded, Reloader};
pub use sources::{Environment, Sources, WatchedFiles};
pub use values::{parse_duration, parse_network, split_list};
