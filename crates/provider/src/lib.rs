//! The traits that a cloud implements, and the descriptor by which the rest of Kubemoor knows it.

mod account;
mod balancers;
mod descriptor;
mod servers;
mod storages;
mod store;
pub mod volumes;

pub use account::{
    Account, AccountSource, Accounts, CloudAccount, RouteWriter, Router, WritableAccount, balancer_clouds,
    read_directly,
};
pub use async_trait::async_trait;
pub use balancers::{BalancerWriter, Balancers, ObserveRequest, Written, misconfigured};
pub use descriptor::{
    Descriptor, DriverRules, HostRules, KnownCloud, PlainMetrics, ProcessOptions, Provider,
};
pub use servers::{Mould, Order, ServerMaker};
pub use storages::Storages;
pub use store::{Edit, StateStore};
