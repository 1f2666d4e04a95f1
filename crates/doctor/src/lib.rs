//! What `doctor`, `explain` and `plan` say.
//!
//! A [`DoctorInput`] is a snapshot of the cluster, with what [`DoctorInput::consult`] read from the cloud. That is the
//! only IO here. The planners that `run` uses then say what is wrong with each object and what would
//! change; the checks add what takes a wider view, and tie effects to their causes.

mod case;
mod changes;
mod checks;
mod consult;
mod installed;
mod object;
mod pages;
mod render;
mod report;
mod stories;
mod study;
mod volumes;

pub use case::DoctorInput;
pub use consult::DoctorAccounts;
pub use installed::Installation;
pub use object::Object;
pub use pages::page;
pub use render::Style;
pub use report::Report;
pub use stories::ExplainKind;
