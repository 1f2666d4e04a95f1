use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cloud::{Leak, Survey};
use kubemoor_core::cloud::{Attempts, StorageReport};
use kubemoor_core::cluster::{Node, Volumes};
use kubemoor_core::groups::{Groups, Outage};
use kubemoor_core::routes::{self, Memory, RoutePlan, RouteTable, Routing};
use kubemoor_core::snapshot::{Snapshot, Unread};
use kubemoor_core::{Finding, Settings, World};

/// How many periods a controller has to start, or to serve a new Node.
const GRACE_PERIODS: u32 = 2;

/// What must be known of a cloud to judge a cluster without asking that cloud.
#[derive(Debug)]
pub struct KnownCloud {
    /// The values of `--cloud-provider`.
    pub names: &'static [&'static str],
    /// Of its provider IDs.
    pub schemes: &'static [&'static str],
    /// Whether its controller serves load balancers and routes.
    pub has_network: bool,
    /// A variable by which its controller is told to leave routes alone.
    pub routes_switch: Option<&'static str>,
    /// The CSI driver whose classes are checked.
    pub csi_driver: Option<&'static str>,
}

/// All that is known, at one moment.
pub struct Case {
    /// Its Nodes have moved to the world.
    pub(crate) snapshot: Snapshot,
    pub(crate) world: World,
    pub(crate) settings: Settings,
    pub(crate) now: Timestamp,
    pub(crate) clouds: &'static [KnownCloud],
    /// About the configuration, and each read of the cloud that failed.
    pub(crate) findings: Vec<Finding>,
    /// Lines for the list of what was checked.
    pub(crate) remarks: Vec<String>,
    pub(crate) hidden_settings: Option<String>,
    /// When the objects were as they are shown: for a dump, as far as its Leases tell.
    pub(crate) taken_at: Timestamp,
    pub(crate) survey: Asked<Arc<dyn Survey>>,
    pub(crate) leaks: Asked<Vec<Leak>>,
    /// With the ID of its account.
    pub(crate) table: Asked<(String, RouteTable)>,
    pub(crate) routes: RoutePlan,
    /// By StorageClass, one for each account.
    pub(crate) storage: BTreeMap<String, Vec<StorageReport>>,
}

/// The outcome of a question to the cloud.
pub(crate) enum Asked<T> {
    /// No account offers it, or the settings turn it off.
    NotApplicable,
    /// With the reason, for the list of what was not checked.
    Skipped(String),
    Answered(T),
}

impl Case {
    pub fn new(
        mut snapshot: Snapshot,
        settings: Settings,
        clouds: &'static [KnownCloud],
        now: Timestamp,
    ) -> Self {
        let mut world = World::default();
        // Known since for ever, so that no plan waits for a newer inventory.
        for node in snapshot.nodes.0.as_mut().map(std::mem::take).unwrap_or_default() {
            world.cluster.upsert(node, Timestamp::UNIX_EPOCH);
        }
        snapshot.services.iter().for_each(|service| world.cluster.services.upsert(service.clone()));
        world.cluster.volumes = match snapshot.volumes.unread() {
            Some(why) if *why != Unread::NotDumped => Volumes::Unreadable(why.explain("persistentvolumes")),
            _ => {
                let volumes = snapshot.volumes.iter().flatten();
                Volumes::Known(volumes.map(|volume| (volume.name.clone(), volume.clone())).collect())
            }
        };
        let unread = |outage| Groups { outage: Some(outage), ..Groups::default() };
        world.groups = match snapshot.groups.unread() {
            None => Groups::listed(snapshot.groups.iter().cloned()),
            Some(Unread::NotInstalled) => unread(Outage::NotInstalled),
            Some(Unread::Failed(cause)) => unread(Outage::Failing(cause.clone())),
            Some(why) => unread(Outage::Forbidden(why.explain("nodegroups"))),
        };
        let newest = snapshot.leases.iter().map(|lease| lease.renewed).max();
        Self {
            hidden_settings: None,
            taken_at: newest.filter(|_| !snapshot.is_live).unwrap_or(now).min(now),
            snapshot,
            world,
            settings,
            now,
            clouds,
            findings: Vec::new(),
            remarks: Vec::new(),
            survey: Asked::NotApplicable,
            leaks: Asked::NotApplicable,
            table: Asked::NotApplicable,
            routes: RoutePlan::default(),
            storage: BTreeMap::new(),
        }
    }

    /// Adds a Finding about the cluster as a whole.
    pub fn add_finding(&mut self, finding: Finding) {
        let is_same = |known: &Finding| (known.code, &known.message) == (finding.code, &finding.message);
        if !self.findings.iter().any(is_same) {
            self.findings.push(finding);
        }
    }

    /// Adds a line to the list of what was checked.
    pub fn add_remark(&mut self, remark: String) {
        self.remarks.push(remark);
    }

    /// For when the settings that shape addresses, load balancers and routes are not known.
    pub fn hide_settings(&mut self, reason: String) {
        (self.survey, self.table) = (Asked::Skipped(reason.clone()), Asked::Skipped(reason.clone()));
        self.hidden_settings = Some(reason);
    }

    pub(crate) fn has_cloud(&self) -> bool {
        !self.world.accounts.is_empty()
    }

    pub(crate) fn cloud_named(&self, name: &str) -> Option<&'static KnownCloud> {
        self.clouds.iter().find(|cloud| cloud.names.contains(&name))
    }

    pub(crate) fn cloud_of(&self, node: &Node) -> Option<&'static KnownCloud> {
        let (scheme, _) = node.provider_id.as_deref()?.split_once("://")?;
        self.clouds.iter().find(|cloud| cloud.schemes.contains(&scheme))
    }

    pub(crate) fn is_older_than(&self, created: Timestamp, age: Duration) -> bool {
        self.taken_at.duration_since(created).try_into().is_ok_and(|actual: Duration| actual >= age)
    }

    /// Whether an object is too young for its state to be a fault.
    pub(crate) fn is_new(&self, created: Timestamp) -> bool {
        !self.is_older_than(created, self.settings.period * GRACE_PERIODS)
    }

    /// The table was read before the inventory was taken, as the route planner requires.
    pub(crate) fn plan_routes(&mut self) {
        let Asked::Answered((account, table)) = &self.table else { return };
        let Some(account) = self.world.accounts.iter().find(|one| one.profile.id == *account) else { return };
        let mut memory = Memory::default();
        memory.observe(table, Timestamp::UNIX_EPOCH);
        let routing = Routing { account, table, memory: &memory, attempts: &Attempts::default() };
        self.routes = routes::plan(&self.world, &self.settings, &routing, self.now);
        self.world.routes = self.routes.nodes.clone();
    }
}
