//! NodeGroups that make their own servers.
//!
//! A group's [`Ledger`] in its status is the record of what it owns. Every step is stored there before the cloud is
//! called, so a new leader goes on where the last one stopped. [`plan`] returns either the next ledger or, once the
//! stored one is current, the tasks that follow from it.

mod draft;
mod explain;
mod holds;
mod ledger;
mod mark;
mod orphans;
mod progress;
pub mod scaling;
mod sizing;
mod spec;
mod tasks;
mod work;

use jiff::Timestamp;

use self::draft::Draft;
pub use self::explain::notices;
pub use self::ledger::{Departure, Failure, Ledger, Phase, ServerRecord, Shape};
pub use self::mark::{MadeServer, ServerMark, Sighting};
pub use self::orphans::orphans;
pub use self::spec::{
    BootstrapToken, HetznerServers, OpenStackServers, ProxmoxServers, RootVolume, SecretKey, ServersSpec,
    VmidRange,
};
pub use self::work::{Attempt, GroupMemory, Obstacle, Report, ServerTask, Task};
use crate::cloud::AccountId;
use crate::groups::NodeGroup;
use crate::nodes::Notice;
use crate::{Finding, Settings, World};

#[derive(Debug, Default)]
pub struct GroupPlan {
    pub account: Option<AccountId>,
    /// Whether the group must first be annotated with its own UID, by which a restored copy of it is known.
    pub needs_stamp: bool,
    /// The ledger to store. If there is one, there are no tasks.
    pub ledger: Option<Ledger>,
    /// The Events for what `ledger` changes.
    pub notices: Vec<Notice>,
    pub tasks: Vec<Task>,
    pub findings: Vec<Finding>,
    pub wake_at: Option<Timestamp>,
}

impl GroupPlan {
    fn wake_by(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

pub fn plan(
    world: &World,
    settings: &Settings,
    group: &NodeGroup,
    memory: &GroupMemory,
    now: Timestamp,
) -> GroupPlan {
    let Some(servers) = group.servers().filter(|_| !group.deleting) else { return GroupPlan::default() };
    let mut draft = match Draft::new(world, settings, group, servers, memory, now) {
        Ok(draft) => draft,
        Err(finding) => return GroupPlan { findings: Vec::from_iter(finding), ..GroupPlan::default() },
    };
    progress::note_results(&mut draft);
    let may_act = holds::allow(&mut draft);
    if may_act {
        progress::conclude(&mut draft);
        sizing::decide(&mut draft);
    }
    explain::troubles(&mut draft);
    let ledger = draft.next_ledger();
    if Some(&ledger) != group.ledger() {
        draft.plan.notices = notices(group.ledger(), &ledger);
        draft.plan.ledger = Some(ledger);
    } else if may_act {
        tasks::begin(&mut draft);
    }
    draft.plan
}
