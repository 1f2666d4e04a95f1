//! What a provider offers, and the HTTP and config reading that providers share.

pub mod annotations;
mod balancers;
mod budget;
mod cached;
pub mod config;
pub mod http;
mod interner;
pub mod lenient;
mod observer;
mod page;
mod provider;
pub mod several;
mod storages;
mod store;

pub use async_trait::async_trait;
pub use balancers::{Balancers, Step, Survey, SurveyRequest, Written, misconfigured};
pub use budget::{Allowance, ReportedBudget};
pub use cached::Cached;
pub use interner::Interner;
pub use observer::{Observer, Unobserved};
pub use page::Page;
pub use provider::{Account, Loaded, Provider, Router, read_directly};
pub use storages::Storages;
pub use store::{Edit, StateStore};
