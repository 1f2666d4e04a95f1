//! The cluster, reduced to what the planners read.

mod field;
mod marks;
mod node;
mod view;
mod volume;

pub use field::Field;
pub use marks::{ADDRESSES_FIELD, Assignment, Marks, Reverts};
pub use node::{Condition, Node, Readiness, Taint};
pub use view::ClusterView;
pub use volume::{Operator, Requirement, Term, Volume, Volumes};
