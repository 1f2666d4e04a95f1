//! Reads from the cloud what `run` would, once. An [`Account`] cannot write, so nothing here can.

use std::collections::BTreeMap;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kubemoor_core::cloud::{AccountView, CloudError, Demand, ErrorKind, Inventory, Verdict};
use kubemoor_core::cluster::Service;
use kubemoor_core::nodes;
use kubemoor_core::services::{self, ClusterIdentity, Intent, ServicePlacement};
use kubemoor_provider::{Account, CloudAccount, ObserveRequest, balancer_clouds, read_directly};

use crate::input::{Asked, CloudNetwork, DoctorInput};

const CONCURRENT_READS: usize = 4;

type ReadOnlyAccount = CloudAccount<dyn Account>;

#[derive(Default)]
pub struct DoctorAccounts {
    pub controller: Vec<ReadOnlyAccount>,
    /// The CSI driver's accounts, which see storage as the driver does. If empty, the controller's are used.
    pub driver: Vec<ReadOnlyAccount>,
}

impl CloudNetwork {
    fn among<'a>(&self, accounts: &'a [ReadOnlyAccount]) -> impl Iterator<Item = &'a ReadOnlyAccount> {
        accounts.iter().filter(|account| account.cloud == self.cloud)
    }

    fn failed<T>(&mut self, account: &ReadOnlyAccount, error: &CloudError) -> Asked<T> {
        Asked::Skipped(self.failures.push_mut(error.finding(&account.profile().title)).message.clone())
    }
}

/// A controller's credentials need not reach what only `doctor` reads, so a denial is no failure.
fn unanswered<T>(error: CloudError) -> Asked<T> {
    if error.kind == ErrorKind::Forbidden {
        Asked::Skipped(error.detail)
    } else {
        Asked::Failed(error.detail)
    }
}

impl DoctorInput {
    /// Reads from the clouds. `progress` is called as each step begins.
    pub async fn consult(&mut self, accounts: &DoctorAccounts, progress: &dyn Fn(&str)) {
        let DoctorAccounts { controller, driver } = accounts;
        self.world.set_accounts(controller.iter().map(|account| account.profile()));
        self.world.balancer_clouds = balancer_clouds(controller);
        self.networks =
            self.world.accounts.iter().map(|view| CloudNetwork::of(&view.profile.cloud)).collect();
        self.networks.dedup_by(|later, first| later.cloud == first.cloud);
        progress("reading routes");
        self.ask_each(async |input, network| input.read_routes(network, controller).await).await;
        progress("listing instances");
        self.take_inventories(controller).await;
        self.plan_routes();

        let is_up = |(_, view): &(_, &AccountView)| view.is_up();
        let working = controller.iter().zip(&self.world.accounts).filter(is_up);
        let working: Vec<_> = working.map(|(account, _)| account.clone()).collect();
        progress("asking for instances that are not listed");
        self.read_missing(&working).await;
        progress("reading load balancers");
        self.ask_each(async |input, network| input.observe_balancers(network, controller).await).await;
        progress("reading storages");
        self.has_driver_credentials = !driver.is_empty();
        // A CSI driver's own credentials are the better ones, where they were found.
        let driver_of = |account: &ReadOnlyAccount| account.storages().map(|storages| storages.driver());
        let others =
            working.iter().filter(|account| driver.iter().all(|own| driver_of(own) != driver_of(account)));
        let seeing_storage = &Vec::from_iter(driver.iter().chain(others).cloned());
        self.inspect_storage(seeing_storage).await;
        progress("reading disks");
        // A driver that is installed may have disks before it has a class or a volume, as in a rebuilt cluster.
        let drivers = Vec::from_iter(driver.iter().filter_map(driver_of).chain(self.drivers_in_use()));
        self.survey_disks(seeing_storage, &drivers).await;
    }

    /// Asks every cloud at once, so that the waits for those that hang do not add up.
    async fn ask_each(&mut self, ask: impl AsyncFn(&Self, &mut CloudNetwork)) {
        let mut networks = std::mem::take(&mut self.networks);
        if self.hidden_settings.is_none() {
            join_all(networks.iter_mut().map(|network| ask(self, network))).await;
        }
        let failures = networks.iter_mut().flat_map(|network| std::mem::take(&mut network.failures));
        for finding in failures {
            self.add_finding(finding);
        }
        self.networks = networks;
    }

    async fn take_inventories(&mut self, accounts: &[ReadOnlyAccount]) {
        let listings = accounts.iter().map(async |account| {
            account.list(&Demand::new(&account.profile(), &self.world.cluster, &self.settings, true)).await
        });
        for (account, listing) in accounts.iter().zip(join_all(listings).await) {
            match listing {
                Ok(listing) => {
                    self.world.record_inventory(account.profile(), Inventory::new(listing, self.now))
                }
                Err(error) => self.world.record_failure(&account.profile().id, error),
            }
        }
        let findings: Vec<_> = self.world.accounts.iter().flat_map(AccountView::findings).collect();
        for finding in findings {
            self.add_finding(finding);
        }
    }

    /// Reads missing and stopped instances directly. `run` would read twice before it deletes or taints a Node. Here
    /// one read is recorded as both, so that the plan shows the outcome.
    async fn read_missing(&mut self, accounts: &[ReadOnlyAccount]) {
        let plans =
            self.world.cluster.nodes().map(|node| nodes::plan(&self.world, &self.settings, node, self.now));
        let reads = plans.flat_map(|plan| plan.reads).filter_map(|request| {
            let account = accounts.iter().find(|account| account.profile().id == request.account)?;
            Some(async move { (read_directly(&**account, &request).await, request) })
        });
        let verdicts: Vec<_> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect().await;
        for (verdict, request) in verdicts {
            let wait = if verdict == Verdict::Running {
                self.settings.power_off_after
            } else {
                self.settings.deletion_grace
            };
            let earlier = self.now.checked_sub(wait).unwrap_or_default();
            self.world.reads.record(&request, verdict.clone(), earlier);
            self.world.reads.record(&request, verdict, self.now);
        }
    }

    async fn read_routes(&self, network: &mut CloudNetwork, accounts: &[ReadOnlyAccount]) {
        let offer = network.among(accounts).find_map(|account| Some((account, account.router()?)));
        let Some((account, router)) = offer.filter(|_| self.settings.manage_routes) else { return };
        let has_pod_cidrs = self.world.cluster.nodes().any(|node| !node.pod_cidrs.is_empty());
        network.table = if self.settings.cluster_cidrs.is_empty() && !has_pod_cidrs {
            Asked::Skipped("there is no --cluster-cidr".to_owned())
        } else if let Some(why) = self.snapshot.nodes.unread() {
            Asked::Skipped(why.explain("nodes"))
        } else {
            match router.read().await {
                Ok(table) => Asked::Answered((account.profile().id, table)),
                Err(error) => network.failed(account, &error),
            }
        };
    }

    async fn observe_balancers(&self, network: &mut CloudNetwork, accounts: &[ReadOnlyAccount]) {
        let offer = network.among(accounts).find_map(|account| Some((account, account.balancers()?)));
        let Some((account, balancers)) = offer.filter(|_| self.settings.serve_balancers) else { return };
        let view = self.world.accounts.iter().find(|view| view.profile.id == account.profile().id);
        let obstacle = (view.and_then(AccountView::failure_finding).map(|finding| finding.message))
            .or_else(|| Some(self.snapshot.services.unread()?.explain("services")))
            .or_else(|| Some(self.snapshot.nodes.unread()?.explain("nodes")));
        let anonymous = || "there is no Service default/kubernetes, and no --cluster-id".to_owned();
        let identity = match obstacle
            .map_or_else(|| ClusterIdentity::of(&self.world, &self.settings).ok_or_else(anonymous), Err)
        {
            Ok(identity) => identity,
            Err(reason) => return network.balancers = Asked::Skipped(reason),
        };

        let may_be_here = |service: &&Service| {
            Intent::towards(service, &self.settings).is_some_and(|intent| {
                let is_here = |placement: &ServicePlacement<'_>| *placement.cloud == network.cloud;
                services::clouds_to_probe(&self.world, service).contains(&network.cloud)
                    || services::choose_cloud(&self.world, service, intent, &BTreeMap::new())
                        .is_ok_and(|home| is_here(&home) || home.other.as_deref().is_some_and(is_here))
            })
        };
        let services = self.world.cluster.services.iter().filter(may_be_here).cloned().collect();
        let request = ObserveRequest { services, identity, is_routine: false, period: self.settings.period };
        // With no Service, `run` asks nothing, so the credentials need not reach load balancers at all.
        if !request.services.is_empty() {
            network.balancers = match balancers.observe(&request).await {
                Ok(survey) => Asked::Answered(survey),
                Err(error) => return network.balancers = network.failed(account, &error),
            };
            network.firewalls = balancers.firewalls().await.map_or_else(unanswered, Asked::Answered);
        }
        if !self.snapshot.has_every("Service", &self.snapshot.services) {
            return network.leaks = Asked::Skipped(
                "a dump, or a list with an unreadable Service, may lack some Services".to_owned(),
            );
        }
        let all: Vec<_> = self.world.cluster.services.iter().cloned().collect();
        network.leaks = match balancers.orphans(&all).await {
            Ok(orphans) => Asked::Answered(services::leaks(
                orphans,
                &self.world,
                &network.cloud,
                &request.identity,
                self.now,
            )),
            Err(error) => unanswered(error),
        };
    }

    async fn inspect_storage(&mut self, accounts: &[ReadOnlyAccount]) {
        for (account, storages) in accounts.iter().filter_map(|account| Some((account, account.storages()?)))
        {
            let classes = self.snapshot.classes.iter().filter(|class| class.provisioner == storages.driver());
            let (names, parameters): (Vec<_>, Vec<_>) =
                classes.map(|class| (class.name.clone(), &class.parameters)).unzip();
            if names.is_empty() {
                continue;
            }
            match storages.inspect(&parameters).await {
                Ok(reports) => {
                    for (class, report) in names.into_iter().zip(reports) {
                        self.storage.entry(class).or_default().push(report);
                    }
                }
                Err(error) => self.add_finding(error.finding(&account.profile().title)),
            }
        }
    }

    async fn survey_disks(&mut self, accounts: &[ReadOnlyAccount], drivers: &[&str]) {
        for account in accounts {
            let Some(storages) = account.storages().filter(|one| drivers.contains(&one.driver())) else {
                continue;
            };
            let profile = account.profile();
            // A controller with several clouds puts the cloud's name in account IDs, while the driver's config does
            // not.
            let known = self.world.accounts.iter().map(|view| &view.profile);
            let same = known.filter(|one| one.id == profile.id || one.own_id() == profile.id.as_str());
            let id = same.map(|one| one.id.clone()).next().unwrap_or(profile.id.clone());
            let sources = self.snapshot.volumes.iter().filter_map(|volume| volume.csi.as_ref());
            let handles: Vec<_> =
                sources.filter(|one| one.driver == storages.driver()).map(|one| &*one.handle).collect();
            let found = self.world.cluster.nodes().filter_map(|node| nodes::identify(&self.world, node));
            let instances: Vec<_> =
                found.filter(|one| one.account.profile.id == id).map(|one| &*one.instance.id).collect();
            match storages.survey(&handles, &instances).await {
                Ok(survey) => {
                    for finding in survey.findings.iter() {
                        self.add_finding(finding.clone());
                    }
                    self.surveyed_drivers.insert(id.clone(), storages.driver());
                    self.disks.insert(id, survey);
                }
                Err(error) => self.add_finding(error.finding(&profile.title)),
            }
        }
    }
}
