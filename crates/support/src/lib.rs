//! The plumbing that the clouds share: HTTP, rate budgets, and reading and reloading configuration.

pub mod annotations;
mod budget;
mod cached;
pub mod config;
pub mod http;
pub mod lenient;
mod page;

pub use budget::{Allowance, ReportedBudget};
pub use cached::Cached;
pub use page::Page;
