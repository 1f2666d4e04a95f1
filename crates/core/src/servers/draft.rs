//! One group's servers, each with its instance and Node, while its plan is made.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    Attempt, Departure, GroupMemory, GroupPlan, Ledger, Phase, Report, ServerRecord, ServersSpec, explain,
};
use crate::cloud::{AccountView, Instance, Inventory};
use crate::cluster::Node;
use crate::groups::NodeGroup;
use crate::nodes::bound_instance;
use crate::{Finding, Settings, World, keys};

static UNTRIED: Attempt = Attempt { is_busy: false, is_unsent: false, report: None, absent_since: None };

pub(super) struct Draft<'a> {
    pub world: &'a World,
    pub settings: &'a Settings,
    pub group: &'a NodeGroup,
    pub servers: &'a ServersSpec,
    pub memory: &'a GroupMemory,
    pub account: &'a AccountView,
    pub inventory: &'a Inventory,
    /// By the ID of their instance.
    pub nodes: HashMap<&'a str, &'a Node>,
    pub now: Timestamp,
    pub revision: String,
    /// Its list is empty; the records are in `members`.
    pub ledger: Ledger,
    pub members: Vec<Member<'a>>,
    pub plan: GroupPlan,
}

pub(super) struct Member<'a> {
    pub record: ServerRecord,
    pub instance: Option<&'a Instance>,
    pub node: Option<&'a Node>,
    /// A Node that was never initialised, and whose server is not listed. Nothing else would ever delete it.
    pub stray: Option<&'a Node>,
    pub attempt: &'a Attempt,
    pub is_outdated: bool,
}

impl<'a> Member<'a> {
    pub fn stays(&self) -> bool {
        self.record.leaving.is_none()
    }

    pub fn is_current(&self) -> bool {
        self.stays() && !self.is_outdated
    }

    pub fn is_old(&self) -> bool {
        self.stays() && self.is_outdated
    }

    pub fn is_pending(&self) -> bool {
        self.stays() && matches!(self.record.phase, Phase::Requested | Phase::Joining)
    }

    pub fn is_ready(&self) -> bool {
        self.stays()
            && self.node.is_some_and(|node| node.is_ready() && !node.is_uninitialized() && !node.deleting)
    }

    /// The latest report, unless another task is under way.
    pub fn report(&self) -> Option<&'a Report> {
        self.attempt.report.as_ref().filter(|_| !self.attempt.is_busy).map(|(_, report)| report)
    }

    pub fn leave(&mut self, departure: Departure) {
        self.record.leaving = Some(departure);
    }
}

impl<'a> Draft<'a> {
    /// Fails if nothing may be planned. It has no Finding if something else reports the cause.
    pub fn new(
        world: &'a World,
        settings: &'a Settings,
        group: &'a NodeGroup,
        servers: &'a ServersSpec,
        memory: &'a GroupMemory,
        now: Timestamp,
    ) -> Result<Self, Option<Finding>> {
        if !settings.manage_servers {
            return Err(Some(explain::not_managed(group)));
        }
        if group.stamp.as_ref().is_some_and(|stamp| *stamp != group.uid) {
            return Err(Some(explain::copied(group)));
        }
        let stored = group.ledger.clone().map_err(|cause| explain::unreadable(group, &cause))?;
        let mut ledger = stored.unwrap_or_default();
        let account = account_for(world, group, servers, &ledger)?;
        let inventory = account.inventory.as_ref().filter(|_| account.is_up()).ok_or(None)?;
        if ledger.cluster.is_empty() {
            ledger.cluster = world.cluster_id(settings).ok_or(None)?.to_owned();
        }
        ledger.account = account.profile.id.to_string();
        ledger.size = group.size(servers, ledger.size);

        let bound = |node| Some((&*bound_instance(account, node)?.id, node));
        let records = std::mem::take(&mut ledger.list);
        let mut draft = Self {
            world,
            settings,
            group,
            servers,
            memory,
            account,
            inventory,
            nodes: world.cluster.nodes().filter_map(bound).collect(),
            now,
            revision: servers.revision(),
            ledger,
            members: Vec::new(),
            plan: GroupPlan { account: Some(account.profile.id.clone()), ..GroupPlan::default() },
        };
        draft.members = records.into_iter().map(|record| draft.member(record)).collect();
        Ok(draft)
    }

    pub fn member(&self, record: ServerRecord) -> Member<'a> {
        let instance = record.id.as_ref().and_then(|id| self.inventory.instance(id));
        let instance = instance.filter(|instance| record.is(&self.group.uid, instance));
        // A Node is bound to no instance before it is initialised, and after the instance is gone.
        let by_name = || {
            let node = self.world.cluster.node(record.node.as_ref().unwrap_or(&record.name))?;
            let is_own = node.provider_id.is_none() || node.provider_id == record.provider_id;
            (is_own && record.leaving != Some(Departure::Duplicate)).then_some(node)
        };
        let mut node = instance.and_then(|instance| self.nodes.get(&*instance.id).copied()).or_else(by_name);
        let stray = node.take_if(|node| instance.is_none() && node.provider_id.is_none() && !node.is_ready());
        Member {
            stray,
            is_outdated: record.revision != self.revision
                || node.is_some_and(|node| node.annotation(keys::REPLACE).is_some()),
            attempt: self.memory.attempts.get(&record.serial).unwrap_or(&UNTRIED),
            record,
            instance,
            node,
        }
    }

    pub fn count(&self, is_counted: impl Fn(&Member<'a>) -> bool) -> u32 {
        self.members.iter().filter(|member| is_counted(member)).count().try_into().unwrap_or(u32::MAX)
    }

    pub fn next_ledger(&self) -> Ledger {
        Ledger {
            count: self.count(|_| true),
            ready: self.count(Member::is_ready),
            up_to_date: self.count(|member| member.is_current() && !member.is_pending()),
            list: self.members.iter().map(|member| member.record.clone()).collect(),
            ..self.ledger.clone()
        }
    }

    /// Whether the group's present type and image have been looked up.
    pub fn is_described(&self) -> bool {
        self.ledger.shape.as_ref().is_some_and(|shape| shape.revision == self.revision)
    }

    /// Whether `at` has come. If not, the planner is woken then.
    pub fn has_come(&mut self, at: Timestamp) -> bool {
        if self.now < at {
            self.plan.wake_by(at);
        }
        at <= self.now
    }
}

fn account_for<'a>(
    world: &'a World,
    group: &NodeGroup,
    servers: &ServersSpec,
    ledger: &Ledger,
) -> Result<&'a AccountView, Option<Finding>> {
    let fits = |account: &&AccountView| {
        let profile = &account.profile;
        profile.own_id().split('/').next() == servers.provider()
            && (servers.account.as_ref())
                .is_none_or(|name| profile.id.as_str() == name || profile.cloud.is_called(name))
    };
    let fitting: Vec<_> = world.accounts.iter().filter(fits).collect();
    // A second region in the configuration does not unsettle a group that has servers in the first.
    let own = fitting.iter().find(|account| account.profile.id.as_str() == ledger.account);
    match (own, &*fitting) {
        (Some(account), _) => Ok(account),
        (None, [account]) if ledger.list.is_empty() => Ok(account),
        _ if world.accounts.is_empty() => Err(None),
        _ => Err(Some(explain::no_account(world, group, ledger))),
    }
}
