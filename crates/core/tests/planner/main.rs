//! The planners against a model of a cloud, with time as a variable.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod groups;
mod model;
mod properties;
mod routes;
mod rules;
mod several;
