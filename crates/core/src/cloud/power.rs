//! Switching an instance off and on.

use jiff::Timestamp;

use super::{AccountId, CloudChange, WriteError};

/// A call whose intent is already stored on the Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PowerSwitch {
    pub account: AccountId,
    pub instance: String,
    pub is_on: bool,
    /// The time in the stored intent, which is good for one call.
    pub intent: Timestamp,
    pub change: CloudChange,
}

/// The latest [`PowerSwitch`] that this process has sent for a Node.
#[derive(Clone, Debug)]
pub struct SwitchAttempt {
    pub intent: Timestamp,
    pub is_on: bool,
    /// When the call ended, and how. `None` while it is under way.
    pub outcome: Option<(Timestamp, Result<(), WriteError>)>,
}
