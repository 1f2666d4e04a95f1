//! The disks of the CSI driver: their names, and the operations on them.
//!
//! Every operation of a [`Region`] is idempotent, and reads the current state before it writes.

mod attach;
mod attachments;
mod capacity;
mod change;
mod copy;
mod copy_vms;
mod create;
mod dead_hosts;
mod delete;
mod detach;
mod disk_files;
mod disks;
mod drive;
mod duplicate;
mod handle;
mod hardware;
mod hotplug;
mod identity;
mod in_use;
mod layout;
mod lost;
mod node_id;
mod owner;
mod parameters;
mod placement;
mod published;
mod region;
mod replication;
mod sight;
mod size;
mod slots;
mod survey;
mod vm_configs;
mod vm_copy;
mod vm_snapshots;

use kubemoor_provider::volumes::{Capacity, Kubernetes, Refusal, Result, VolumeContext, VolumeError};

pub use self::attach::{AttachOrder, Attached};
pub use self::attachments::{AttachmentRecord, AttachmentRecords, AttachmentStore};
pub use self::change::Grown;
pub use self::copy::CopyProgress;
pub use self::copy_vms::FIRST_COPY_VMID;
pub use self::create::{CreateOrder, Created, Origin};
pub use self::disks::{Disk, not_found};
pub use self::drive::Drive;
pub use self::duplicate::DiskSnapshot;
pub use self::handle::Handle;
pub use self::hardware::{Hardware, Slot};
pub use self::identity::TargetNode;
pub use self::node_id::NodeId;
pub use self::parameters::{Parameters, SnapshotParameters, WANTED_SIZE, attributes_context, class_context};
pub use self::placement::{LabelTerm, REGION_KEY, ZONE_KEY};
pub use self::published::{DiskHolder, DiskHolders};
pub use self::region::{DEFAULT_OWNER, Region, Regions};
pub use self::size::{SIZE_STEP, Size};
pub use self::vm_configs::CachedVm;
pub(crate) use self::vm_configs::lock;
