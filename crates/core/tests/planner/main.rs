//! The planners against a model of a cloud, with time as a variable.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod addresses;
mod failover;
mod groups;
mod mass_loss;
mod model;
mod ownership;
mod power_off;
mod properties;
mod routes;
mod rules;
mod several;
