//! Reads what the plans for some Services need: by filter for a few, from the project's lists for many.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_core::services::ClusterMark;
use kubemoor_provider::ObserveRequest;
use kubemoor_support::Cached;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::annotations::{self, OctaviaOptions};
use super::marks::ServiceMarks;
use super::memory::{Memory, NeutronRead};
use super::snapshot::{NetworkLayout, Neutron, OctaviaSnapshot, PoolTree, Ports, Tree};
use crate::api::member::Member;
use crate::api::networking::SecurityGroup;
use crate::api::octavia::{Balancer, Listener, Lookup, Monitor, Pool, Version};
use crate::api::{OpenStackApi, Token};
use crate::config::OpenStackConfig;

/// Up to this many Services, filtered reads are cheaper for the cloud than whole lists.
const FEW: usize = 3;
const CONCURRENT_READS: usize = 8;
/// How many periods Octavia's version is kept.
const VERSION_PERIODS: u32 = 120;
/// How many periods the networks are cached, for routine reads.
const LAYOUT_PERIODS: u32 = 10;
/// For how long a series of writes to members goes by one read of Neutron.
const NEUTRON_REUSE: Duration = Duration::from_secs(5);

pub(super) struct OctaviaReader {
    api: Arc<OpenStackApi>,
    config: Arc<OpenStackConfig>,
    account: String,
    pub memory: Memory,
    version: Mutex<Option<Cached<Version>>>,
    layout: Mutex<Option<Cached<Arc<NetworkLayout>>>>,
    /// Allows one list of ports at a time, as it is the largest thing that is read.
    listing_ports: Mutex<()>,
}

/// The parts of a Service that decide what is read.
struct ServiceQuery {
    marks: ServiceMarks,
    options: OctaviaOptions,
    wants_balancer: bool,
}

/// One read in progress.
struct OctaviaRead<'a> {
    api: &'a OpenStackApi,
    memory: &'a Memory,
    /// The project filter. Without it, an admin's lists would cover every project.
    project: (&'static str, &'a str),
    subjects: Vec<ServiceQuery>,
    is_routine: bool,
}

#[derive(Default)]
struct Children {
    listeners: HashMap<String, Listener>,
    pools: HashMap<String, Pool>,
    monitors: HashMap<String, Monitor>,
}

/// Runs the reads concurrently, and returns their results in order.
async fn several<T>(reads: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(reads).buffered(CONCURRENT_READS).collect().await
}

impl OctaviaReader {
    pub fn new(api: &Arc<OpenStackApi>, config: &Arc<OpenStackConfig>, account: &str) -> Self {
        let (api, config, account) = (Arc::clone(api), Arc::clone(config), account.to_owned());
        Self {
            api,
            config,
            account,
            memory: Memory::default(),
            version: Mutex::default(),
            layout: Mutex::default(),
            listing_ports: Mutex::default(),
        }
    }

    pub async fn read(&self, token: &Token, request: &ObserveRequest) -> Result<OctaviaSnapshot, CloudError> {
        let project = token.project.as_ref().ok_or_else(|| {
            CloudError::new(ErrorKind::Misconfigured, "the login names no project").with_fix("set tenant-id")
        })?;
        let config = &self.config.balancing;
        let subjects = request.services.iter().map(|service| ServiceQuery {
            marks: ServiceMarks::new(service, &request.identity),
            options: OctaviaOptions::of(service, config).0,
            wants_balancer: service.wants_balancer(),
        });
        let round = OctaviaRead {
            api: &self.api,
            memory: &self.memory,
            is_routine: request.is_routine,
            project: ("project_id", &project.id),
            subjects: subjects.collect(),
        };
        let mut snapshot = OctaviaSnapshot {
            account: self.account.clone(),
            period: request.period,
            version: self.version(request).await?,
            balancers: Vec::new(),
            foreign_ids: HashSet::new(),
            unreadable_ids: HashMap::new(),
            trees: HashMap::new(),
            certificates: HashMap::new(),
            neutron: None,
        };
        round.find_balancers(&mut snapshot).await?;
        let related = round.subjects.iter().flat_map(|subject| subject.related(&snapshot));
        // During a move, the annotation is read even if the options leave it out.
        let named = request.services.iter().filter_map(|service| service.annotation(annotations::ID));
        let needed: HashSet<_> =
            related.map(|one| one.id.clone()).chain(named.map(|id| id.trim().to_owned())).collect();
        let has_balancers = !snapshot.balancers.is_empty();
        snapshot.balancers.retain(|balancer| needed.contains(&balancer.id));
        snapshot.balancers.shrink_to_fit();
        if round.subjects.iter().all(|subject| subject.is_waiting(&snapshot)) {
            return Ok(snapshot);
        }

        round.find_hidden_ports(&mut snapshot.balancers).await?;
        let (trees, neutron) =
            futures::join!(round.trees(&snapshot), self.neutron(&round, &snapshot, request, has_balancers));
        (snapshot.trees, snapshot.neutron) = (trees?, Some(neutron?));
        if config.certificates_are_in_barbican {
            snapshot.certificates = round.certificates(&snapshot).await;
        }
        Ok(snapshot)
    }

    /// Octavia's version. A failed read is never taken to mean an old version, as that would drop the source ranges.
    async fn version(&self, request: &ObserveRequest) -> Result<Version, CloudError> {
        let mut slot = self.version.lock().await;
        let known = slot.as_ref().map(|cached| cached.value);
        if let Some(known) =
            known.filter(|_| !Cached::is_due(slot.as_ref(), request.period * VERSION_PERIODS))
        {
            return Ok(known);
        }
        let version = self.api.octavia_version().await.or_else(|error| known.ok_or(error))?;
        Ok(slot.insert(Cached::new(version)).value)
    }

    async fn neutron(
        &self,
        round: &OctaviaRead<'_>,
        snapshot: &OctaviaSnapshot,
        request: &ObserveRequest,
        has_balancers: bool,
    ) -> Result<Arc<Neutron>, CloudError> {
        let manages_groups = self.config.balancing.manages_security_groups;
        let needs_ports =
            manages_groups || round.subjects.iter().any(|subject| subject.is_unsettled(snapshot));
        let is_reusable = !needs_ports
            && !request.is_routine
            && round.subjects.iter().all(|subject| subject.wants_balancer);
        let recent = self.memory.recent_neutron(&request.services, NEUTRON_REUSE.min(request.period));
        if let Some(recent) = recent.filter(|_| is_reusable) {
            return Ok(recent);
        }

        let (began, of_project) = (Instant::now(), [round.project]);
        // A detached floating IP is known by its description and address, so no one filter finds them all.
        let (layout, floating_ips, groups) = futures::try_join!(
            self.layout(request),
            self.api.floating_ips(&of_project),
            round.groups(manages_groups)
        )?;
        if needs_ports || !groups.is_empty() {
            let ports = self.ports(&of_project, has_balancers).await?;
            return Ok(Arc::new(Neutron { layout, floating_ips, groups, ports }));
        }
        let neutron = Arc::new(Neutron { layout, floating_ips, groups, ports: Arc::default() });
        if is_reusable {
            let services = request.services.clone();
            self.memory.remember_neutron(NeutronRead { neutron: Arc::clone(&neutron), began, services });
        }
        Ok(neutron)
    }

    async fn ports(&self, query: &[(&str, &str)], has_balancers: bool) -> Result<Arc<Ports>, CloudError> {
        let _turn = self.listing_ports.lock().await;
        let listed = self.api.secured_ports(query).await?;
        // Every balancer has a port, so an empty list is wrong. It would make every member look dead.
        if listed.is_empty() && has_balancers {
            return Err(CloudError::new(
                ErrorKind::BadAnswer,
                "Neutron lists no port, though the project has some",
            ));
        }
        Ok(Arc::new(Ports::new(listed)))
    }

    async fn layout(&self, request: &ObserveRequest) -> Result<Arc<NetworkLayout>, CloudError> {
        let is_usable =
            |cached: &Cached<_>| request.is_routine && cached.age() < request.period * LAYOUT_PERIODS;
        if let Some(cached) = self.layout.lock().await.clone().filter(is_usable) {
            return Ok(cached.value);
        }
        // No project filter here: shared and external subnets belong to other projects.
        let (subnets, external_networks) =
            futures::try_join!(self.api.subnets(&[]), self.api.external_networks())?;
        let layout = Arc::new(NetworkLayout { subnets, external_networks });
        *self.layout.lock().await = Some(Cached::new(Arc::clone(&layout)));
        Ok(layout)
    }
}

impl ServiceQuery {
    fn related<'s>(&self, snapshot: &'s OctaviaSnapshot) -> Vec<&'s Balancer> {
        snapshot.related(&self.marks, self.options.balancer_id.as_deref())
    }

    fn mark_on<'b>(&self, balancer: &'b Balancer) -> ClusterMark<'b> {
        self.marks.mark_in(&balancer.tags)
    }

    fn is_waiting(&self, snapshot: &OctaviaSnapshot) -> bool {
        matches!(self.related(snapshot)[..], [only] if only.is_pending() && self.mark_on(only) == ClusterMark::Ours)
    }

    /// Whether a balancer may have to be created or adopted, which needs the list of ports.
    fn is_unsettled(&self, snapshot: &OctaviaSnapshot) -> bool {
        let related = self.related(snapshot);
        let is_settled = |balancer: &&Balancer| {
            self.mark_on(balancer) == ClusterMark::Ours
                && (self.marks.is_own(&balancer.name)
                    || self.options.balancer_id.as_ref() == Some(&balancer.id))
        };
        related.iter().any(|balancer| self.mark_on(balancer) == ClusterMark::Unmarked)
            || !related.iter().any(is_settled)
    }
}

impl OctaviaRead<'_> {
    fn is_few(&self) -> bool {
        self.subjects.len() <= FEW
    }

    async fn add_listed(
        &self,
        snapshot: &mut OctaviaSnapshot,
        filters: Vec<(&str, &str)>,
    ) -> Result<(), CloudError> {
        let read = |filter| async move { self.api.balancers(&[self.project, filter]).await };
        for listed in several(filters.into_iter().map(read).collect()).await {
            snapshot.balancers.extend(listed?);
        }
        Ok(())
    }

    /// Adds the balancers that this process created for these Services, and that no list shows yet.
    async fn add_made(&self, snapshot: &mut OctaviaSnapshot) -> Result<(), CloudError> {
        for subject in &self.subjects {
            let Some(id) = self.memory.made.id_of(&subject.marks.name) else { continue };
            if subject.options.balancer_id.as_ref() == Some(&id) {
                self.memory.made.forget(&id);
            } else if snapshot.balancer(&id).is_none() {
                match self.api.balancer(&id).await? {
                    Lookup::Found(balancer) => snapshot.balancers.push(*balancer),
                    Lookup::Gone | Lookup::Forbidden => self.memory.made.forget(&id),
                }
            }
        }
        Ok(())
    }

    async fn find_balancers(&self, snapshot: &mut OctaviaSnapshot) -> Result<(), CloudError> {
        if !self.is_few() {
            snapshot.balancers = self.api.balancers(&[self.project]).await?;
        } else if snapshot.version >= Version::TAGS {
            let by_tag = self.subjects.iter().map(|subject| ("tags", &*subject.marks.name)).collect();
            self.add_listed(snapshot, by_tag).await?;
        }

        // Only a direct read proves that a balancer is gone.
        let named = self.subjects.iter().filter_map(|subject| subject.options.balancer_id.as_deref());
        let unlisted: BTreeSet<_> = named.filter(|id| snapshot.balancer(id).is_none()).collect();
        let lookups = several(unlisted.iter().map(|id| self.api.balancer(id)).collect()).await;
        for (id, lookup) in unlisted.into_iter().zip(lookups) {
            match lookup {
                Ok(Lookup::Found(balancer)) if balancer.project_id == self.project.1 => {
                    snapshot.balancers.push(*balancer)
                }
                Ok(Lookup::Found(_) | Lookup::Forbidden) => _ = snapshot.foreign_ids.insert(id.to_owned()),
                Ok(Lookup::Gone) => {}
                Err(error) => _ = snapshot.unreadable_ids.insert(id.to_owned(), error),
            }
        }

        if self.is_few() {
            let is_found = |subject: &ServiceQuery| {
                subject.is_waiting(snapshot)
                    || subject.options.balancer_id.as_ref().is_some_and(|id| snapshot.balancer(id).is_some())
            };
            let unfound = self.subjects.iter().filter(|subject| !is_found(subject));
            let by_name = unfound
                .flat_map(|ServiceQuery { marks, .. }| {
                    [("name", &*marks.name), ("name", &*marks.legacy_name)]
                })
                .collect();
            self.add_listed(snapshot, by_name).await?;
        }
        self.add_made(snapshot).await?;
        snapshot.balancers.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        snapshot.balancers.dedup_by(|a, b| a.id == b.id);
        Ok(())
    }

    async fn find_hidden_ports(&self, balancers: &mut [Balancer]) -> Result<(), CloudError> {
        let hiding: Vec<_> = balancers.iter_mut().filter(|balancer| balancer.hides_a_port()).collect();
        if hiding.is_empty() {
            return Ok(());
        }
        let networks = hiding.iter().map(|balancer| ("network_id", &*balancer.vip_network_id));
        let query: BTreeSet<_> = networks.chain([self.project]).collect();
        let ports = self.api.secured_ports(&Vec::from_iter(query)).await?;
        for balancer in hiding {
            balancer.find_ports_among(&ports);
        }
        Ok(())
    }

    async fn trees(
        &self,
        snapshot: &OctaviaSnapshot,
    ) -> Result<HashMap<String, Result<Tree, CloudError>>, CloudError> {
        let mut balancers = HashMap::new();
        for subject in &self.subjects {
            let is_needed = |balancer: &&Balancer| match subject.mark_on(balancer) {
                ClusterMark::Ours => !balancer.is_pending(),
                ClusterMark::Foreign(_) => false,
                // The members of an unmarked balancer show which cluster it belongs to.
                ClusterMark::Unmarked => true,
            };
            balancers
                .extend(subject.related(snapshot).into_iter().filter(is_needed).map(|one| (&one.id, one)));
        }
        if self.is_routine {
            let pools = balancers.values().flat_map(|balancer| &balancer.pools);
            self.memory.members.begin_period(&pools.map(|pool| pool.id.as_str()).collect());
        }
        let of_project =
            if self.is_few() || balancers.is_empty() { None } else { Some(self.children(None).await?) };
        let trees =
            several(balancers.values().map(|balancer| self.tree(balancer, of_project.as_ref())).collect())
                .await;
        Ok(balancers
            .into_keys()
            .zip(trees)
            .filter_map(|(id, tree)| Some((id.clone(), tree.transpose()?)))
            .collect())
    }

    /// The listeners, pools and monitors of one balancer, or of the whole project.
    async fn children(&self, balancer: Option<&str>) -> Result<Children, CloudError> {
        let query: Vec<_> =
            [self.project].into_iter().chain(balancer.map(|id| ("loadbalancer_id", id))).collect();
        let (listeners, pools) = futures::try_join!(self.api.listeners(&query), self.api.pools(&query))?;
        let monitored = pools.iter().filter(|pool| pool.healthmonitor_id.is_some());
        let mut queries: Vec<_> = monitored.map(|pool| vec![self.project, ("pool_id", &*pool.id)]).collect();
        if queries.len() > FEW {
            queries = vec![vec![self.project]];
        }
        let mut monitors = HashMap::new();
        for listed in several(queries.iter().map(|query| self.api.monitors(query)).collect()).await {
            monitors.extend(listed?.into_iter().map(|monitor| (monitor.id.clone(), monitor)));
        }
        Ok(Children {
            listeners: listeners.into_iter().map(|listener| (listener.id.clone(), listener)).collect(),
            pools: pools.into_iter().map(|pool| (pool.id.clone(), pool)).collect(),
            monitors,
        })
    }

    /// `None` if one object names another that is not listed: the balancer changed while it was read.
    async fn tree(
        &self,
        balancer: &Balancer,
        of_project: Option<&Children>,
    ) -> Result<Option<Tree>, CloudError> {
        let own;
        let children = match of_project {
            Some(children) => children,
            None => {
                own = self.children(Some(&balancer.id)).await?;
                &own
            }
        };
        let listeners: Option<Vec<_>> =
            balancer.listeners.iter().map(|one| children.listeners.get(&one.id).cloned()).collect();
        let pools: Option<Vec<&Pool>> =
            balancer.pools.iter().map(|one| children.pools.get(&one.id)).collect();
        let Some((listeners, pools)) = listeners.zip(pools) else { return Ok(None) };

        let mut tree = Tree { listeners, pools: Vec::with_capacity(pools.len()) };
        let members = several(pools.iter().map(|pool| self.members(pool)).collect()).await;
        for (pool, members) in pools.into_iter().zip(members) {
            let members = members?;
            let monitor = pool.healthmonitor_id.as_ref().and_then(|id| children.monitors.get(id)).cloned();
            if members.len() < pool.members.count || monitor.is_some() != pool.healthmonitor_id.is_some() {
                return Ok(None);
            }
            tree.pools.push(PoolTree { pool: pool.clone(), members, monitor });
        }
        let is_whole =
            tree.listeners().all(|one| one.default_pool_id.is_none() || tree.backend(one).is_some());
        Ok(is_whole.then_some(tree))
    }

    /// A read for a few Services costs little, and so does not go by the cache.
    async fn members(&self, pool: &Pool) -> Result<Arc<[Member]>, CloudError> {
        let cache = &self.memory.members;
        match cache.members_of(pool).filter(|_| !self.is_few()) {
            Some(members) => Ok(members),
            None => {
                let _room = self.memory.room_for(pool.members.count).await;
                Ok(cache.store(pool, self.api.members(&pool.id).await?))
            }
        }
    }

    /// The security groups of the Services.
    async fn groups(&self, manages_groups: bool) -> Result<Vec<SecurityGroup>, CloudError> {
        let names = self.subjects.iter().map(|subject| ("name", &*subject.marks.security_group));
        let query: Vec<_> = [self.project].into_iter().chain(names.filter(|_| self.is_few())).collect();
        let mut groups = match self.api.security_groups(&query).await {
            Err(error) if error.kind == ErrorKind::Forbidden && !manages_groups => Vec::new(),
            groups => groups?,
        };
        groups.retain(|group| self.subjects.iter().any(|subject| subject.marks.security_group == group.name));
        Ok(groups)
    }

    async fn certificates(&self, snapshot: &OctaviaSnapshot) -> HashMap<String, Result<bool, CloudError>> {
        let listeners = snapshot.trees.values().flatten().flat_map(|tree| &tree.listeners);
        let in_use: HashSet<_> =
            listeners.filter_map(|listener| listener.default_tls_container_ref.as_ref()).collect();
        let served = self.subjects.iter().filter(|subject| subject.wants_balancer);
        let wanted = served.filter_map(|subject| subject.options.certificate.as_ref());
        let new: BTreeSet<_> = wanted.filter(|reference| !in_use.contains(reference)).collect();
        let answers =
            several(new.iter().map(|reference| self.api.has_certificate(reference)).collect()).await;
        new.into_iter().cloned().zip(answers).collect()
    }
}
