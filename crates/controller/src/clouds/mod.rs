//! Keeps each account's inventory current, makes direct reads, and moves to new credentials.

mod pacing;
mod source;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::{
    AccountId, CloudError, Demand, ErrorKind, Inventory, Listing, Profile, ReadRequest, Verdict,
};
use kubemoor_core::{Code, Finding, Settings, World};
use kubemoor_provider::{
    BalancerWriter, CloudAccount, RouteWriter, WritableAccount, balancer_clouds, read_directly,
};
use tokio::sync::Semaphore;

use self::pacing::Pacing;
pub use self::source::CloudSource;

/// Direct reads under way at once in one account.
const CONCURRENT_READS: usize = 4;
/// How many periods pass before a new configuration that was refused is tried again, while the old works.
const REJECTION_PERIODS: u32 = 10;

pub(crate) struct Clouds {
    source: CloudSource,
    runners: Vec<AccountRunner>,
}

struct AccountRunner {
    id: AccountId,
    account: CloudAccount,
    /// The same account under a changed configuration. It replaces `account` after its first successful listing.
    successor: Option<Successor>,
    pacing: Pacing,
    is_listing: bool,
    read_slots: Arc<Semaphore>,
}

struct Successor {
    account: CloudAccount,
    rejection: Option<(Timestamp, CloudError)>,
}

/// The outcome of a listing.
pub(crate) struct ListingOutcome {
    /// The account that `outcome` is from.
    account: CloudAccount,
    outcome: Result<Listing, CloudError>,
    rejected: Option<(CloudAccount, CloudError)>,
    began: Timestamp,
    was_urgent: bool,
}

impl ListingOutcome {
    pub fn account_id(&self) -> AccountId {
        self.account.profile().id
    }
}

/// The outcome of a direct read.
pub(crate) struct DirectRead {
    account: CloudAccount,
    pub request: ReadRequest,
    pub verdict: Verdict,
}

/// One of an account's APIs, such as its load balancers or its routes.
pub(crate) struct CloudHandle<T: ?Sized> {
    pub api: Arc<T>,
    pub profile: Profile,
    /// The least time between two routine reads that the rate budget allows.
    pub pause: Duration,
}

impl Clouds {
    pub fn new(source: CloudSource) -> Self {
        Self { source, runners: Vec::new() }
    }

    /// Takes up a changed configuration, and tells whether there was one.
    pub fn reload(&mut self, world: &mut World) -> bool {
        let Some(accounts) = self.source.poll() else { return false };
        world.set_accounts(accounts.iter().map(|account| account.profile()));
        world.balancer_clouds.default = balancer_clouds(&accounts).default;
        let mut previous = std::mem::take(&mut self.runners);
        for account in accounts {
            let id = account.profile().id;
            self.runners.push(match previous.iter().position(|runner| runner.id == id) {
                Some(at) => {
                    let successor = Some(Successor { account, rejection: None });
                    AccountRunner { successor, pacing: Pacing::default(), ..previous.swap_remove(at) }
                }
                None => {
                    let read_slots = Arc::new(Semaphore::new(CONCURRENT_READS));
                    AccountRunner {
                        id,
                        account,
                        successor: None,
                        pacing: Pacing::default(),
                        is_listing: false,
                        read_slots,
                    }
                }
            });
        }
        self.update_balancer_clouds(world);
        true
    }

    fn update_balancer_clouds(&self, world: &mut World) {
        let in_use = self.runners.iter().map(|runner| &runner.account);
        world.balancer_clouds.all = balancer_clouds(in_use).all;
    }

    fn runner(&mut self, id: &AccountId) -> Option<&mut AccountRunner> {
        self.runners.iter_mut().find(|runner| runner.id == *id)
    }

    pub fn account(&mut self, id: &AccountId) -> Option<CloudAccount> {
        self.runner(id).map(|runner| runner.account.clone())
    }

    pub fn balancers(&self) -> Vec<CloudHandle<dyn BalancerWriter>> {
        self.offers(|account| account.balancer_writer())
    }

    pub fn routers(&self) -> Vec<CloudHandle<dyn RouteWriter>> {
        self.offers(|account| account.route_writer())
    }

    /// A handle for each cloud that has this API.
    fn offers<T: ?Sized>(&self, api: impl Fn(&dyn WritableAccount) -> Option<Arc<T>>) -> Vec<CloudHandle<T>> {
        let offer = |AccountRunner { account, .. }: &AccountRunner| {
            Some(CloudHandle { api: api(&**account)?, profile: account.profile(), pause: account.pause() })
        };
        let mut offers: Vec<_> = self.runners.iter().filter_map(offer).collect();
        offers.dedup_by(|later, first| later.profile.cloud == first.profile.cloud);
        offers
    }

    pub fn refresh_now(&mut self, id: &AccountId) {
        if let Some(runner) = self.runner(id) {
            runner.pacing.is_urgent = true;
        }
    }

    pub fn next_due(&self, period: Duration) -> Option<Timestamp> {
        self.runners.iter().filter_map(|runner| runner.due(period)).min()
    }

    /// Begins the listings that are due.
    pub fn begin_listings(
        &mut self,
        world: &World,
        settings: &Settings,
        now: Timestamp,
    ) -> Vec<impl Future<Output = ListingOutcome> + use<>> {
        let due = self
            .runners
            .iter_mut()
            .filter(|runner| runner.due(settings.period).is_some_and(|due| due <= now));
        due.map(|runner| {
            runner.is_listing = true;
            let demand =
                Demand::new(&runner.account.profile(), &world.cluster, settings, runner.pacing.is_urgent);
            let is_worth_trying = |successor: &&Successor| {
                // A failure to answer does not show that the new configuration is wrong, so retry it at once.
                let is_overdue = |(at, error): &(Timestamp, CloudError)| {
                    matches!(
                        error.kind,
                        ErrorKind::Unreachable | ErrorKind::RateLimited | ErrorKind::BadAnswer
                    ) || *at + settings.period * REJECTION_PERIODS <= now
                };
                runner.pacing.is_failing() || successor.rejection.as_ref().is_none_or(is_overdue)
            };
            let successor =
                runner.successor.as_ref().filter(is_worth_trying).map(|successor| successor.account.clone());
            list(runner.account.clone(), successor, demand, now)
        })
        .collect()
    }

    pub fn finish_listing(&mut self, world: &mut World, listed: ListingOutcome, now: Timestamp) {
        let ListingOutcome { account, outcome, rejected, began, was_urgent } = listed;
        let (profile, suspects) = (account.profile(), self.source.warnings().to_vec());
        let Some(runner) = self.runner(&profile.id) else { return };
        runner.is_listing = false;

        if outcome.is_ok() && !runner.account.is_same_as(&account) {
            tracing::info!(account = profile.id.as_str(), "the changed configuration is now in use");
            runner.successor.take_if(|successor| successor.account.is_same_as(&account));
            runner.account = account;
            world.record_new_credentials(&profile.id);
        }
        if let Some((successor, (tried, error))) = runner.successor.as_mut().zip(rejected)
            && successor.account.is_same_as(&tried)
        {
            successor.rejection = Some((now, error));
        }
        // A configuration that came during this listing is tried at once.
        if runner.successor.as_ref().is_none_or(|successor| successor.rejection.is_some()) {
            runner.pacing.record(began, now, was_urgent, outcome.as_ref());
        }

        self.update_balancer_clouds(world);
        match outcome {
            Ok(listing) => world.record_inventory(profile, Inventory::new(listing, began)),
            Err(mut error) => {
                // A warning from the config reader, such as about a truncated password, may explain the refused login.
                for suspect in suspects.iter().take(2).filter(|_| error.kind == ErrorKind::Unauthorized) {
                    error.detail = format!("{} (note {}: {})", error.detail, suspect.place, suspect.message);
                }
                world.record_failure(&profile.id, error);
            }
        }
    }

    pub fn begin_read(&mut self, request: ReadRequest) -> Option<impl Future<Output = DirectRead> + use<>> {
        let runner = self.runner(&request.account)?;
        let (account, slots) = (runner.account.clone(), Arc::clone(&runner.read_slots));
        Some(async move {
            let _slot = slots.acquire().await;
            DirectRead { verdict: read_directly(&*account, &request).await, request, account }
        })
    }

    /// Whether the credentials that made a read are still those in use.
    pub fn is_current(&self, read: &DirectRead) -> bool {
        self.runners.iter().any(|runner| runner.account.is_same_as(&read.account))
    }

    /// What is wrong with the configuration.
    pub fn findings(&self) -> Vec<Finding> {
        let working = self.runners.iter().filter(|runner| !runner.pacing.is_failing());
        let rejections = working.filter_map(|runner| {
            let (_, error) = runner.successor.as_ref()?.rejection.as_ref()?;
            let cause = error.finding(&runner.account.profile().title);
            let finding = Finding::new(
                Code::ConfigRejected,
                format!("with the changed configuration, {}", cause.message),
                cause.fix,
            );
            Some(source::kept_previous(finding.with("cause", &error.detail)))
        });
        rejections.chain(self.source.findings()).collect()
    }
}

impl AccountRunner {
    fn due(&self, period: Duration) -> Option<Timestamp> {
        (!self.is_listing).then(|| self.pacing.due(period, self.account.pause()))
    }
}

/// Lists with the new configuration if it works, else with the current one. If both fail, the new one's error is
/// reported, as that is the configuration which the user is looking at.
async fn list(
    present: CloudAccount,
    successor: Option<CloudAccount>,
    demand: Demand,
    began: Timestamp,
) -> ListingOutcome {
    let listed = |account, outcome, rejected| ListingOutcome {
        account,
        outcome,
        rejected,
        began,
        was_urgent: demand.urgent,
    };
    let mut rejected = None;
    if let Some(successor) = successor {
        match successor.list(&demand).await {
            Ok(listing) => return listed(successor, Ok(listing), None),
            Err(error) => rejected = Some((successor, error)),
        }
    }
    let outcome =
        present.list(&demand).await.map_err(|own| rejected.as_ref().map_or(own, |(_, error)| error.clone()));
    listed(present, outcome, rejected)
}
