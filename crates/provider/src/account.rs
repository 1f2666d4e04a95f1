use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kubemoor_core::cloud::{
    CloudError, CloudId, Demand, InstanceLookup, Listing, PowerReading, Profile, Question, ReadRequest,
    Reason, Verdict, WriteError,
};
use kubemoor_core::routes::{RouteChange, RouteTable};
use kubemoor_core::{BalancerClouds, Diagnostic};

use crate::{BalancerWriter, Balancers, ServerMaker, StateStore, Storages};

pub type Accounts = Vec<Arc<dyn WritableAccount>>;

/// An account, with its place in the configuration. Its marks do not depend on that, so a cloud can be renamed.
pub struct CloudAccount<A: ?Sized = dyn WritableAccount> {
    pub cloud: CloudId,
    /// Whether its cloud serves the Services that name no cloud.
    pub is_default: bool,
    pub account: Arc<A>,
}

impl<A: Account + ?Sized> CloudAccount<A> {
    /// The account's own profile, under its cloud's name.
    pub fn profile(&self) -> Profile {
        let own = self.account.profile();
        let title = match self.cloud.name() {
            Some(name) => format!("{} of cloud {name:?}", own.title),
            None => own.title,
        };
        Profile { id: self.cloud.qualify(own.id.as_str()), cloud: self.cloud.clone(), title, ..own }
    }

    /// Whether both come from one reading of the configuration, and so have the same credentials.
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.account, &other.account)
    }
}

impl CloudAccount {
    pub fn read_only(self) -> CloudAccount<dyn Account> {
        CloudAccount { cloud: self.cloud, is_default: self.is_default, account: self.account }
    }
}

impl<A: ?Sized> Clone for CloudAccount<A> {
    fn clone(&self) -> Self {
        Self { cloud: self.cloud.clone(), is_default: self.is_default, account: Arc::clone(&self.account) }
    }
}

impl<A: ?Sized> Deref for CloudAccount<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.account
    }
}

/// Where the controller gets its accounts from: a configuration that may change while it runs.
pub trait AccountSource: Send {
    /// The accounts, if there is a usable configuration that has not been taken yet.
    fn take_new(&mut self) -> Option<Vec<CloudAccount>>;

    /// Why the latest configuration cannot be used.
    fn errors(&self) -> &[Diagnostic];

    fn warnings(&self) -> &[Diagnostic];

    /// See [`Provider::keep_state_in`](crate::Provider::keep_state_in).
    fn keep_state_in(&self, store: &Arc<dyn StateStore>);
}

/// One set of credentials in one region of one cloud. This trait gives no access to any write, so `doctor` and `plan`,
/// which hold only an `Account`, cannot change the cloud.
#[async_trait]
pub trait Account: Send + Sync {
    fn profile(&self) -> Profile;

    /// Lists the instances. Facts that cost a call for each are read only as `demand` requires.
    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError>;

    /// Reads one instance, bypassing every cache. Return [`InstanceLookup::Gone`] only if the cloud itself says so.
    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError>;

    /// Reads one instance's power, bypassing every cache. Volumes are pulled from it on [`PowerReading::Off`].
    async fn read_power(&self, id: &str) -> Result<PowerReading, CloudError>;

    /// The least time between two listings that the cloud's rate budget allows just now.
    fn pause(&self) -> Duration {
        Duration::ZERO
    }

    /// `None` if the cloud has no load balancers, or the configuration turns them off.
    fn balancers(&self) -> Option<Arc<dyn Balancers>> {
        None
    }

    /// `None` unless the configuration names a network or router for the pods' routes.
    fn router(&self) -> Option<Arc<dyn Router>> {
        None
    }

    /// `None` if no CSI driver's storage can be looked at.
    fn storages(&self) -> Option<Arc<dyn Storages>> {
        None
    }
}

/// An account that can also write, as the controller needs. Each writer must be `Some` exactly if its reader is.
#[async_trait]
pub trait WritableAccount: Account {
    /// Starts an instance, or cuts its power. It is called only if the profile has `can_switch_power`. Success proves
    /// nothing: only a later read does.
    async fn switch_power(&self, _id: &str, _is_on: bool) -> Result<(), WriteError> {
        Err(WriteError::Refused(Reason::because("this cloud cannot switch the power", "do it by hand")))
    }

    fn server_maker(&self) -> Option<Arc<dyn ServerMaker>> {
        None
    }

    fn balancer_writer(&self) -> Option<Arc<dyn BalancerWriter>> {
        None
    }

    fn route_writer(&self) -> Option<Arc<dyn RouteWriter>> {
        None
    }
}

/// Asks for the subject and, if it seems gone, for the witness.
pub async fn read_directly(account: &dyn Account, request: &ReadRequest) -> Verdict {
    if request.question == Question::IsOff {
        return request.judge_power(account.read_power(&request.subject.id).await);
    }
    let subject = account.look_up(&request.subject.id).await;
    let seems_gone = subject.as_ref().is_ok_and(|lookup| request.subject.absence(lookup).is_some());
    let witness = match request.witness.as_ref().filter(|_| seems_gone) {
        Some(witness) => Some(account.look_up(&witness.id).await),
        None => None,
    };
    request.judge(subject, witness)
}

/// One route table.
#[async_trait]
pub trait Router: Send + Sync {
    async fn read(&self) -> Result<RouteTable, CloudError>;
}

/// The writes to one route table come one after another.
#[async_trait]
pub trait RouteWriter: Router {
    /// Returns when the change has taken effect. It must not undo what others have written meanwhile.
    async fn write(&self, change: &RouteChange) -> Result<(), WriteError>;
}

/// The clouds among these accounts that have load balancers, and which of them is the default.
pub fn balancer_clouds<'a, A: Account + ?Sized + 'a>(
    accounts: impl IntoIterator<Item = &'a CloudAccount<A>>,
) -> BalancerClouds {
    let mut clouds = BalancerClouds::default();
    for account in accounts.into_iter().filter(|account| account.balancers().is_some()) {
        if account.is_default {
            clouds.default = Some(account.cloud.clone());
        }
        clouds.all.push(account.cloud.clone());
    }
    clouds.all.dedup();
    clouds
}
