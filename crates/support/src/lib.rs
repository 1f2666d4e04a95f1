//! The plumbing that the clouds share: HTTP, rate budgets, and reading and reloading configuration.

pub mod annotations;
mod budget;
mod cached;
pub mod config;
mod fingerprint;
pub mod http;
pub mod lenient;
mod page;
mod patience;
mod shared_listing;
mod shared_read;

pub use budget::{Allowance, ReportedBudget};
pub use cached::Cached;
pub use fingerprint::fingerprint;
pub use page::Page;
pub use patience::Patience;
pub use shared_listing::SharedListing;
pub use shared_read::SharedRead;
