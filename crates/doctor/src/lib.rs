//! What `doctor`, `explain` and `plan` say.
//!
//! A [`DoctorInput`] is a [`snapshot`] of the cluster, from its API or from a [`Dump`], with what
//! [`DoctorInput::consult`] read from the cloud. The planners that `run` uses then say what is wrong with each object and
//! what would change. The checks add what takes a wider view, and tie effects to their causes.

mod audit;
mod changes;
mod checks;
mod consult;
pub mod credentials;
mod dump;
mod input;
mod installed;
pub mod live;
mod object;
mod pages;
mod plans;
mod render;
mod report;
pub mod snapshot;
mod stories;
mod volumes;
mod wire;

pub use consult::DoctorAccounts;
pub use dump::{DUMP_COMMAND, Dump, DumpError, Harmless};
pub use input::DoctorInput;
pub use installed::Installation;
pub use object::Object;
pub use pages::page;
pub use render::Style;
pub use report::Report;
pub use stories::ExplainKind;
