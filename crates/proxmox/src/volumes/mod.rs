//! The disks of the CSI driver.

mod drive;
mod error;
mod handle;
mod hardware;
mod parameters;

pub use self::drive::Drive;
pub use self::error::{Refusal, Result, VolumeError};
pub use self::handle::Handle;
pub use self::hardware::{Hardware, Slot};
pub use self::parameters::{Context, Parameters, WANTED_SIZE, attributes_context, class_context};
