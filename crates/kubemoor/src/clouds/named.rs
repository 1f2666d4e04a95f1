//! An account under its cloud's name. Its marks stay as they are, so a cloud can be renamed.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, Demand, InstanceLookup, Listing, Observer, Profile};
use kubemoor_provider::{
    Account, BalancerWriter, Balancers, RouteWriter, Router, Storages, WritableAccount, async_trait,
};

pub(super) struct NamedAccount {
    pub cloud: String,
    pub is_default: bool,
    pub account: Arc<dyn WritableAccount>,
}

#[async_trait]
impl Account for NamedAccount {
    fn profile(&self) -> Profile {
        let own = self.account.profile();
        Profile {
            id: Profile::qualified_id(&self.cloud, &own.id),
            title: format!("{} of cloud {:?}", own.title, self.cloud),
            cloud: self.cloud.clone(),
            ..own
        }
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        self.account.list(demand).await
    }

    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        self.account.look_up(id).await
    }

    fn pause(&self) -> Duration {
        self.account.pause()
    }

    fn balancers(&self) -> Option<Arc<dyn Balancers>> {
        self.account.balancers()
    }

    fn is_default(&self) -> bool {
        self.is_default
    }

    fn router(&self) -> Option<Arc<dyn Router>> {
        self.account.router()
    }

    fn storages(&self) -> Option<Arc<dyn Storages>> {
        self.account.storages()
    }
}

impl WritableAccount for NamedAccount {
    fn balancer_writer(&self) -> Option<Arc<dyn BalancerWriter>> {
        self.account.balancer_writer()
    }

    fn route_writer(&self) -> Option<Arc<dyn RouteWriter>> {
        self.account.route_writer()
    }
}

/// Counts calls under the IDs that [`NamedAccount`] gives.
pub(super) struct NamedObserver {
    cloud: String,
    observer: Arc<dyn Observer>,
}

impl NamedObserver {
    pub fn new(cloud: &str, observer: &Arc<dyn Observer>) -> Self {
        Self { cloud: cloud.to_owned(), observer: Arc::clone(observer) }
    }
}

impl Observer for NamedObserver {
    fn call(&self, account: &str, operation: &'static str, status: Option<u16>, took: Duration) {
        self.observer.call(&Profile::qualified_id(&self.cloud, account), operation, status, took);
    }

    fn budget(&self, account: &str, remaining: u32, limit: u32) {
        self.observer.budget(&Profile::qualified_id(&self.cloud, account), remaining, limit);
    }
}
