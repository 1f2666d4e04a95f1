//! Reads from the cloud what `run` would, once. Nothing here can write: no step is ever awaited.

use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kubemoor_cloud::{Account, SurveyRequest, read_directly};
use kubemoor_core::cloud::{AccountView, CloudError, Demand, Inventory};
use kubemoor_core::nodes;
use kubemoor_core::services::{Duty, Identity};

use crate::case::{Asked, Case};

const CONCURRENT_READS: usize = 4;

#[derive(Default)]
pub struct Accounts {
    pub controller: Vec<Arc<dyn Account>>,
    /// A CSI driver's own, which see its storage as it does. Empty: the controller's are asked.
    pub driver: Vec<Arc<dyn Account>>,
}

impl Case {
    /// `progress` hears of each step as it begins.
    pub async fn consult(&mut self, accounts: &Accounts, progress: &dyn Fn(&str)) {
        let Accounts { controller, driver } = accounts;
        self.world.set_accounts(controller.iter().map(|account| account.profile()));
        progress("reading routes");
        self.read_routes(controller).await;
        progress("listing instances");
        self.take_inventories(controller).await;
        self.plan_routes();

        let is_up = |(_, view): &(_, &AccountView)| view.is_up();
        let working = controller.iter().zip(&self.world.accounts).filter(is_up);
        let working: Vec<_> = working.map(|(account, _)| Arc::clone(account)).collect();
        progress("asking for instances that are not listed");
        self.read_missing(&working).await;
        progress("reading load balancers");
        self.survey_balancers(controller).await;
        progress("reading storages");
        self.inspect_storage(if driver.is_empty() { &working } else { driver }).await;
    }

    fn failed<T>(&mut self, account: &dyn Account, error: &CloudError) -> Asked<T> {
        let finding = error.finding(&account.profile().title);
        let reason = finding.message.clone();
        self.add_finding(finding);
        Asked::Skipped(reason)
    }

    async fn take_inventories(&mut self, accounts: &[Arc<dyn Account>]) {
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
        findings.into_iter().for_each(|finding| self.add_finding(finding));
    }

    /// One read stands for the two that `run` would make, so that the plan shows where they lead.
    async fn read_missing(&mut self, accounts: &[Arc<dyn Account>]) {
        let plans =
            self.world.cluster.nodes().map(|node| nodes::plan(&self.world, &self.settings, node, self.now));
        let reads = plans.flat_map(|plan| plan.reads).filter_map(|request| {
            let account = accounts.iter().find(|account| account.profile().id == request.account)?;
            Some(async move { (read_directly(&**account, &request).await, request) })
        });
        let verdicts: Vec<_> = stream::iter(reads).buffer_unordered(CONCURRENT_READS).collect().await;
        let earlier = self.now.checked_sub(self.settings.deletion_grace).unwrap_or_default();
        for (verdict, request) in verdicts {
            self.world.reads.record(&request, verdict.clone(), earlier);
            self.world.reads.record(&request, verdict, self.now);
        }
    }

    async fn read_routes(&mut self, accounts: &[Arc<dyn Account>]) {
        let offer = accounts.iter().find_map(|account| Some((account, account.router()?)));
        let Some((account, router)) =
            offer.filter(|_| self.settings.manage_routes && self.hidden_settings.is_none())
        else {
            return;
        };
        self.table = if self.settings.cluster_cidrs.is_empty() {
            Asked::Skipped("there is no --cluster-cidr".to_owned())
        } else if let Some(why) = self.snapshot.nodes.unread() {
            Asked::Skipped(why.explain("nodes"))
        } else {
            match router.read().await {
                Ok(table) => Asked::Answered((account.profile().id, table)),
                Err(error) => self.failed(&**account, &error),
            }
        };
    }

    async fn survey_balancers(&mut self, accounts: &[Arc<dyn Account>]) {
        if matches!(self.survey, Asked::Skipped(_)) {
            return;
        }
        let offer = accounts
            .iter()
            .zip(&self.world.accounts)
            .find_map(|(account, view)| Some((account, account.balancers()?, view.failure_finding())));
        let Some((account, balancers, failure)) = offer.filter(|_| self.settings.serve_balancers) else {
            return;
        };
        let obstacle = (failure.map(|finding| finding.message))
            .or_else(|| Some(self.snapshot.services.unread()?.explain("services")))
            .or_else(|| Some(self.snapshot.nodes.unread()?.explain("nodes")));
        let anonymous = || "there is no Service default/kubernetes, and no --cluster-id".to_owned();
        let identity = match obstacle
            .map_or_else(|| Identity::of(&self.world, &self.settings).ok_or_else(anonymous), Err)
        {
            Ok(identity) => identity,
            Err(reason) => return self.survey = Asked::Skipped(reason),
        };

        let ours =
            self.world.cluster.services.iter().filter(|one| Duty::towards(one, &self.settings).is_some());
        let (services, period) = (ours.cloned().collect(), self.settings.period);
        let request = SurveyRequest { services, identity, is_routine: false, period };
        // With no Service, `run` asks nothing, so the credentials need not reach load balancers at all.
        if !request.services.is_empty() {
            self.survey = match balancers.survey(&request).await {
                Ok(survey) => Asked::Answered(survey),
                Err(error) => return self.survey = self.failed(&**account, &error),
            };
        }
        if !self.snapshot.is_live {
            return self.leaks = Asked::Skipped("a dump may lack some Services".to_owned());
        }
        self.leaks = match balancers.leaked(&self.world, &request.identity).await {
            None => Asked::Skipped("this cloud cannot tell".to_owned()),
            Some(Ok(leaks)) => Asked::Answered(leaks),
            Some(Err(error)) => Asked::Skipped(error.detail),
        };
    }

    async fn inspect_storage(&mut self, accounts: &[Arc<dyn Account>]) {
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
}
