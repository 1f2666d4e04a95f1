//! The loop: what wakes it, the executor, health and metrics.
//!
//! One task owns the [`World`](kubemoor_core::World) and plans. Whatever waits on the network runs in
//! a task of its own and reports back, so nothing is locked and a slow answer delays nothing else.

mod certificates;
mod clock;
mod clouds;
mod cluster_writer;
mod control_loop;
mod groups;
mod health;
mod metrics;
mod nodes;
mod publisher;
mod queue;
mod report;
mod routes;
mod serve;
mod servers;
mod services;
mod steps;

pub use clouds::CloudSource;
pub use control_loop::run;
pub use health::Health;
pub use metrics::{FindingCounts, Metrics};
pub use serve::{Audience, SecureServer, ServingCertificate, serve_plain, serve_plain_metrics};
