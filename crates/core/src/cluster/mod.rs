//! The cluster, reduced to what the planners read.

mod condition;
mod field;
mod label_index;
mod leftovers;
mod marks;
mod node;
mod odd;
mod pairs;
mod reporting;
mod rival;
mod service;
mod service_record;
mod view;
mod volume;

pub use condition::{Condition, ConditionChange};
pub use field::Field;
pub use leftovers::{LeftAttachment, LeftoverReads, Leftovers, LeftoversAnswer};
pub use marks::{ADDRESSES_FIELD, Assignment, MassLoss, NodeMarks, PowerCycle, PowerStage, Reverts};
pub use node::{Node, Readiness, Taint};
pub use odd::OddObject;
pub use pairs::Pairs;
pub use reporting::SETTLING_TIME;
pub use rival::Rival;
pub use service::{Family, Ingress, Protocol, Publisher, Service, ServicePort, ServiceSpec, Services};
pub use service_record::{ServiceRecord, Witness};
pub use view::ClusterView;
pub use volume::{Operator, Requirement, Term, Volume, Volumes};
