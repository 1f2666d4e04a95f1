//! Reading configuration as people really save it, and saying where it is wrong.

mod diagnostic;
mod sources;
mod text;
mod values;
pub mod yaml;

pub use diagnostic::{Diagnostic, Invalid, Place, closest};
pub use kubemoor_core::parse_bool;
pub use sources::{Environment, Sources, WatchedFiles};
pub use values::{parse_duration, parse_network, split_list};
