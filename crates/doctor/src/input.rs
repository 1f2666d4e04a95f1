use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::snapshot::{Event, Snapshot, Unread};
use jiff::{SignedDuration, Timestamp};
use kubemoor_core::certificates::{ApiServerAddresses, SigningRequest};
use kubemoor_core::cloud::{AccountId, CloudId, DiskSurvey, StorageReport};
use kubemoor_core::cluster::{Node, Service, Volumes};
use kubemoor_core::groups::{Groups, Outage};
use kubemoor_core::reconcile::Attempts;
use kubemoor_core::routes::{self, RouteMemory, RoutePlan, RouteTable, Routing};
use kubemoor_core::services::{self, Firewall, Intent, ObservedBalancers};
use kubemoor_core::{Code, Finding, Settings, World, keys};
pub(crate) use kubemoor_provider::{DriverRules, KnownCloud};

use crate::{Installation, Object, Report};

/// How many periods a controller has to start, or to serve a new Node.
const GRACE_PERIODS: u32 = 2;
/// How far a cluster's clocks may be ahead of ours.
const MAX_CLOCK_LEAD: SignedDuration = SignedDuration::from_hours(24);

/// Everything that is known about the cluster and its clouds, at one moment.
pub struct DoctorInput {
    /// The snapshot's Nodes have been moved into `world`.
    pub(crate) snapshot: Snapshot,
    pub(crate) world: World,
    /// The snapshot's Events, the latest first.
    events: HashMap<Object, Vec<Event>>,
    pub(crate) settings: Settings,
    pub(crate) now: Timestamp,
    pub(crate) clouds: &'static [KnownCloud],
    /// Findings about the configuration, and about each read of the cloud that failed.
    pub(crate) findings: Vec<Finding>,
    /// Lines for the list of what was checked.
    pub(crate) remarks: Vec<String>,
    pub(crate) hidden_settings: Option<String>,
    /// When the snapshot was taken. For a dump, this is estimated from its Leases.
    pub(crate) taken_at: Timestamp,
    /// The time of the latest Lease renewal, which is by the cluster's clocks, but no later than `now`.
    pub(crate) lease_time: Timestamp,
    /// One for each cloud that was asked.
    pub(crate) networks: Vec<CloudNetwork>,
    /// By StorageClass, one for each account.
    pub(crate) storage: BTreeMap<String, Vec<StorageReport>>,
    /// By the ID of the account.
    pub(crate) disks: BTreeMap<AccountId, DiskSurvey>,
    /// The CSI driver that each of those is about.
    pub(crate) surveyed_drivers: BTreeMap<AccountId, &'static str>,
    /// Whether storage was read with the CSI driver's own credentials.
    pub(crate) has_driver_credentials: bool,
    pub(crate) signing_requests: Asked<(ApiServerAddresses, Vec<SigningRequest>)>,
}

/// One cloud's load balancers and routes.
pub(crate) struct CloudNetwork {
    pub cloud: CloudId,
    pub balancers: Asked<Arc<dyn ObservedBalancers>>,
    pub leaks: Asked<Vec<Finding>>,
    pub firewalls: Asked<Vec<Firewall>>,
    /// With the ID of its account.
    pub table: Asked<(AccountId, RouteTable)>,
    pub routes: RoutePlan,
    /// The reads that failed.
    pub failures: Vec<Finding>,
}

impl CloudNetwork {
    pub fn of(cloud: &CloudId) -> Self {
        Self {
            cloud: cloud.clone(),
            balancers: Asked::NotApplicable,
            leaks: Asked::NotApplicable,
            firewalls: Asked::NotApplicable,
            table: Asked::NotApplicable,
            routes: RoutePlan::default(),
            failures: Vec::new(),
        }
    }

    /// `what`, followed by the cloud's name if it has one.
    pub fn its(&self, what: &str) -> String {
        self.cloud.name().map_or_else(|| what.to_owned(), |name| format!("{what} in cloud {name:?}"))
    }
}

/// The outcome of a question to the cloud.
pub(crate) enum Asked<T> {
    /// No account offers it, or the settings turn it off.
    NotApplicable,
    /// With the reason, for the list of what was not checked.
    Skipped(String),
    /// The same, for a question that the cloud did not answer and that is no Finding.
    Failed(String),
    Answered(T),
}

impl<T> Asked<T> {
    pub fn is_answered(&self) -> bool {
        matches!(self, Self::Answered(_))
    }

    /// The answer. Without one, the report is told why `what` was not checked.
    pub fn or_note(&self, what: &str, report: &mut Report) -> Option<&T> {
        match self {
            Self::NotApplicable => {}
            Self::Skipped(why) => report.skip(what, why),
            Self::Failed(why) => report.fail(what, why),
            Self::Answered(answer) => return Some(answer),
        }
        None
    }
}

impl DoctorInput {
    pub fn new(
        mut snapshot: Snapshot,
        settings: Settings,
        clouds: &'static [KnownCloud],
        now: Timestamp,
    ) -> Self {
        let mut world = World::default();
        // Record the Nodes as known since the epoch, so that no plan waits for a newer inventory.
        for node in snapshot.nodes.0.as_mut().map(std::mem::take).unwrap_or_default() {
            world.cluster.upsert(node, Timestamp::UNIX_EPOCH);
        }
        // Only the running controller knows whether its role allows a failover.
        world.leftovers.is_allowed = Some(!world.cluster.any_node_reports(Code::FailoverForbidden));
        for service in snapshot.services.iter() {
            world.cluster.services.upsert(service.clone());
        }
        world.cluster.volumes = match snapshot.volumes.unread() {
            Some(why) if *why != Unread::NotDumped => Volumes::Unreadable(why.explain("persistentvolumes")),
            _ => {
                let volumes = snapshot.volumes.iter().filter_map(|volume| volume.confined.as_ref());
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
        // Ignore Leases from the far future. One would make an old dump seem new, and so all other Leases expired.
        let renewals = snapshot.leases.iter().map(|lease| lease.renewed);
        let renewals = renewals.filter(|renewed| renewed.duration_since(now) < MAX_CLOCK_LEAD);
        let lease_time = renewals.max().unwrap_or(now).min(now);
        let mut events = HashMap::<_, Vec<Event>>::new();
        for event in snapshot.events.0.as_mut().map(std::mem::take).into_iter().flatten().flatten() {
            events.entry(event.object.clone()).or_default().push(*event);
        }
        for list in events.values_mut() {
            // Times count whole seconds. Kubemoor's own Events are listed in the order in which they were written.
            list.sort_by_key(|event| event.last_seen);
            list.reverse();
        }
        Self {
            events,
            hidden_settings: None,
            taken_at: if snapshot.is_live { now } else { lease_time },
            lease_time,
            snapshot,
            world,
            settings,
            now,
            clouds,
            findings: Vec::new(),
            remarks: Vec::new(),
            networks: Vec::new(),
            storage: BTreeMap::new(),
            disks: BTreeMap::new(),
            surveyed_drivers: BTreeMap::new(),
            has_driver_credentials: false,
            signing_requests: Asked::NotApplicable,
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

    /// Records that the settings for addresses, load balancers and routes are not known, and why.
    pub fn hide_settings(&mut self, reason: String) {
        self.hidden_settings = Some(reason);
    }

    /// The warnings on an object, the latest first. Those from before `created` were for an earlier one of its name.
    pub(crate) fn warnings(
        &self,
        object: &Object,
        created: Timestamp,
    ) -> impl Iterator<Item = &Event> + Clone + use<'_> {
        self.events.get(object).into_iter().flatten().filter(move |event| event.last_seen >= created)
    }

    /// For each Lease, the latest Event on it that carries a controller's Findings.
    pub(crate) fn published_in_events(&self) -> impl Iterator<Item = &Event> {
        self.events.values().filter_map(|events| events.iter().find(|event| event.published.is_some()))
    }

    pub(crate) fn cloud_of_driver(&self, driver: &str) -> Option<&'static KnownCloud> {
        self.clouds.iter().find(|cloud| cloud.csi_driver == driver)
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

    /// The clouds that an installation serves. A `--config` file cannot be seen from here, so its clouds are inferred
    /// from the Nodes that Kubemoor has marked.
    pub(crate) fn clouds_served_by(&self, installation: &Installation<'_>) -> Vec<&'static KnownCloud> {
        if installation.config().is_none() {
            return installation.provider().and_then(|name| self.cloud_named(name)).into_iter().collect();
        }
        let marked = || self.world.cluster.nodes().filter(|node| node.annotation(keys::ACCOUNT).is_some());
        let has_node = |cloud: &&KnownCloud| {
            marked().any(|node| self.cloud_of(node).is_some_and(|own| own.names == cloud.names))
        };
        self.clouds.iter().filter(has_node).collect()
    }

    /// Why a cloud that could hold the Service's balancer was not asked for it.
    pub(crate) fn why_unobserved(&self, service: &Service) -> Option<&str> {
        let placement = services::choose_cloud(&self.world, service, Intent::Serve, &BTreeMap::new()).ok();
        let could_hold =
            |one: &&CloudNetwork| placement.as_ref().is_none_or(|placement| *placement.cloud == one.cloud);
        let skipped = self.networks.iter().filter(could_hold).find_map(|network| match &network.balancers {
            Asked::Skipped(why) => Some(&**why),
            _ => None,
        });
        self.hidden_settings.as_deref().or(skipped)
    }

    pub(crate) fn is_older_than(&self, created: Timestamp, age: Duration) -> bool {
        self.taken_at.duration_since(created).try_into().is_ok_and(|actual: Duration| actual >= age)
    }

    /// Whether an object is too young for its state to be a fault.
    pub(crate) fn is_new(&self, created: Timestamp) -> bool {
        !self.is_older_than(created, self.settings.period * GRACE_PERIODS)
    }

    /// Plans each cloud's routes. The route table was read before the inventory, as the route planner requires.
    pub(crate) fn plan_routes(&mut self) {
        for network in &mut self.networks {
            let Asked::Answered((id, table)) = &network.table else { continue };
            let Some(account) = self.world.accounts.iter().find(|one| one.profile.id == *id) else {
                continue;
            };
            let mut memory = RouteMemory::default();
            memory.observe(table, Timestamp::UNIX_EPOCH);
            let routing = Routing { account, table, memory: &memory, attempts: &Attempts::default() };
            network.routes = routes::plan(&self.world, &self.settings, &routing, self.now);
        }
        self.world.routes = self.networks.iter().flat_map(|network| network.routes.nodes.clone()).collect();
    }
}
