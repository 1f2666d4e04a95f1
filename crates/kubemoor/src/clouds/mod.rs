//! The kinds of cloud, and the clouds that the flags configure.

mod configured;
mod kinds;
mod source;

pub use self::configured::{ConfiguredClouds, Setup};
pub use self::kinds::{CloudKind, KNOWN_CLOUDS};
pub use self::source::ConfiguredAccounts;
