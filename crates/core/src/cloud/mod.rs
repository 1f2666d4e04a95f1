//! A cloud, reduced to what the planners read. No type here names a provider.

mod account;
mod change;
mod demand;
mod disks;
mod error;
mod id;
mod instance;
mod inventory;
mod observer;
mod power;
mod reads;
mod storage;

pub use account::{AccountView, AddressOffer, InstanceRef, NodeConventions, Profile};
pub use change::{ChangeKey, CloudChange, Operation, Step, Verb, WriteError};
pub use demand::{Attention, Demand, Want};
pub use disks::{DiskAddress, DiskPresence, DiskReport, DiskSurvey, Holder, Plug, StrayDisk};
pub use error::{CloudError, ErrorKind};
pub use id::{AccountId, CloudId};
pub use instance::{CloudLabel, HostOutage, Instance, LabelRule, Power, Reason, Traits};
pub use inventory::{Inventory, Listing, Scope};
pub use observer::{Observer, Unobserved};
pub use power::{PowerSwitch, SwitchAttempt};
pub use reads::{
    DirectReads, InstanceLookup, PowerReading, Question, ReadRequest, ReadTarget, Streak, Verdict,
};
pub use storage::{StorageReport, StorageState, ZoneStorage};
