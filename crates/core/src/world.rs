use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;

use crate::cloud::{
    AccountId, AccountView, CloudError, DirectReads, Inventory, Profile, Scope, SwitchAttempt,
};
use crate::cluster::{ClusterView, LeftoverReads};
use crate::groups::Groups;
use crate::routes::NodeRoutes;
use crate::{BalancerClouds, Census, Finding, keys, nodes};

/// What happens to a region, zone or instance type label that differs from the cloud.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TopologyMode {
    /// It follows the instance, unless that is unsafe.
    #[default]
    Follow,
    /// It stays; only missing labels are added.
    Fill,
}

impl FromStr for TopologyMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "follow" => Ok(Self::Follow),
            "fill" => Ok(Self::Fill),
            _ => Err("expected \"follow\" or \"fill\""),
        }
    }
}

/// What happens to a Node that is not Ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FailoverMode {
    Off,
    /// It gets the out-of-service taint once its instance is proved off or gone.
    #[default]
    Taint,
    /// Also, the instance of a Node that stays silent is switched off.
    PowerOff,
}

impl FromStr for FailoverMode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "taint" => Ok(Self::Taint),
            "power-off" => Ok(Self::PowerOff),
            _ => Err("expected \"off\", \"taint\" or \"power-off\""),
        }
    }
}

/// The choices that shape a plan.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Initialise Nodes and keep their labels and addresses up to date.
    pub describe_nodes: bool,
    /// Taint Nodes that are shut down and delete those that are gone.
    pub node_lifecycle: bool,
    pub failover: FailoverMode,
    /// How long a Node must be silent before its running instance is switched off.
    pub power_off_after: Duration,
    /// The name of the Node, or of the host, that this process runs on.
    pub own_node: Option<String>,
    pub approve_certificates: bool,
    /// Make and destroy the servers of NodeGroups.
    pub manage_servers: bool,
    /// It also holds the Secrets with user data.
    pub lease_namespace: String,
    pub topology: TopologyMode,
    pub label_foreign_nodes: bool,
    /// Give Nodes the labels that kOps wrote on their servers.
    pub kops_labels: bool,
    /// Which of an instance's own labels and tags its Node gets.
    pub copied_prefixes: Vec<String>,
    pub serve_balancers: bool,
    /// The `spec.loadBalancerClass` of the Services to serve.
    pub balancer_class: Option<String>,
    pub cluster_name: String,
    /// `--cluster-id`, which identifies the cluster in place of the UID of the Service `default/kubernetes`.
    pub cluster_id: Option<String>,
    pub manage_routes: bool,
    /// `--cluster-cidr`. A route outside these is removed only to make way for the route of a live Node.
    pub cluster_cidrs: Vec<IpNet>,
    /// The time between two inventories.
    pub period: Duration,
    /// The time between two reads of addresses that cost a call for each instance.
    pub address_period: Duration,
    /// The least time between the two reads that prove an instance gone.
    pub deletion_grace: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            describe_nodes: true,
            node_lifecycle: true,
            failover: FailoverMode::Taint,
            power_off_after: Duration::from_secs(300),
            own_node: None,
            approve_certificates: false,
            manage_servers: false,
            lease_namespace: "kube-system".to_owned(),
            topology: TopologyMode::Follow,
            label_foreign_nodes: false,
            kops_labels: true,
            copied_prefixes: Vec::new(),
            serve_balancers: true,
            balancer_class: None,
            cluster_name: "kubernetes".to_owned(),
            cluster_id: None,
            manage_routes: true,
            cluster_cidrs: Vec::new(),
            period: Duration::from_secs(30),
            address_period: Duration::from_secs(300),
            deletion_grace: Duration::from_secs(30),
        }
    }
}

/// Everything that is known of the cluster and the clouds.
#[derive(Debug, Default)]
pub struct World {
    pub cluster: ClusterView,
    pub groups: Groups,
    pub accounts: Vec<AccountView>,
    pub census: Census,
    pub balancer_clouds: BalancerClouds,
    pub reads: DirectReads,
    pub leftovers: LeftoverReads,
    /// By Node name.
    pub switches: BTreeMap<String, SwitchAttempt>,
    /// The resource version of the last change that the Node watch showed.
    pub watched_version: Option<u128>,
    /// When this process became the leader. `None` if it is not running as the controller, as in `doctor`.
    pub leading_since: Option<Timestamp>,
    /// What the route planner has to say of each Node, by name.
    pub routes: BTreeMap<String, NodeRoutes>,
    /// The UID of the Service `default/kubernetes`, where it is read by itself as Services are not watched.
    pub api_service_uid: Option<String>,
    /// When a server was last taken off a NodeGroup's record.
    pub server_dropped_at: Option<Timestamp>,
    /// The last write that the API server refused, by Node name.
    pub refused_writes: BTreeMap<String, Finding>,
}

impl World {
    /// Whether every account has answered, with an inventory or with an error.
    pub fn has_asked_clouds(&self) -> bool {
        self.accounts.iter().all(AccountView::has_answered)
    }

    /// The cluster's identity, for the marks on servers.
    pub fn cluster_id<'a>(&'a self, settings: &'a Settings) -> Option<&'a str> {
        let given = settings.cluster_id.as_deref().or(self.api_service_uid.as_deref());
        given.or_else(|| self.cluster.services.cluster_ids().next())
    }

    /// Replaces the accounts. One that stays keeps its inventory until the next is taken.
    pub fn set_accounts(&mut self, profiles: impl IntoIterator<Item = Profile>) {
        let mut previous = std::mem::take(&mut self.accounts);
        for profile in profiles {
            let kept = previous.iter().position(|account| account.profile.id == profile.id);
            self.accounts.push(kept.map_or_else(|| AccountView::new(profile), |at| previous.swap_remove(at)));
        }
    }

    /// Records an inventory, with the profile of the account that took it.
    pub fn record_inventory(&mut self, profile: Profile, inventory: Inventory) {
        let Some(at) = self.accounts.iter().position(|account| account.profile.id == profile.id) else {
            return;
        };
        let last_mark = self.accounts[at].last_mark.take();
        let mut account = AccountView { inventory: Some(inventory), last_mark, ..AccountView::new(profile) };
        account.mark = self.mark_for(&account);
        account.last_mark = account.mark.clone().or(account.last_mark);
        self.accounts[at] = account;
        self.census = Census::of(self);
    }

    /// Forgets the direct reads and the mark that were valid only for an account's previous credentials.
    pub fn record_new_credentials(&mut self, account_id: &AccountId) {
        self.reads.forget_account(account_id);
        if let Some(account) = self.accounts.iter_mut().find(|account| account.profile.id == *account_id) {
            account.last_mark = None;
        }
    }

    /// Records that an account could not be listed. Its last inventory stays.
    pub fn record_failure(&mut self, account_id: &AccountId, failure: CloudError) {
        if let Some(account) = self.accounts.iter_mut().find(|account| account.profile.id == *account_id) {
            account.failure = Some(failure);
        }
    }

    /// The value of the account annotation for this account's Nodes. If the cloud does not name the account, this is
    /// the value that most of its Nodes already have, so that it stays the same when the token is replaced.
    fn mark_for(&self, account: &AccountView) -> Option<String> {
        let inventory = account.inventory.as_ref()?;
        let prefix = match &inventory.scope {
            Scope::Named(name) => return Some(name.clone()),
            Scope::Anonymous { prefix } => prefix,
        };
        // Ignore marks that another cloud uses. A Node keeps its old mark when its server moves between projects.
        let others = || self.accounts.iter().filter(|other| other.profile.cloud != account.profile.cloud);
        let is_free = |mark: &str| others().all(|other| other.mark.as_deref() != Some(mark));
        let mut votes = BTreeMap::<&str, usize>::new();
        for node in self.cluster.nodes().filter(|node| nodes::bound_instance(account, node).is_some()) {
            if let Some(mark) = node.annotation(keys::ACCOUNT).filter(|mark| is_free(mark)) {
                *votes.entry(mark).or_default() += 1;
            }
        }
        let inherited = votes.into_iter().max_by_key(|&(_, count)| count).map(|(mark, _)| mark.to_owned());
        let mut made_up = inventory.instances().iter().map(|instance| format!("{prefix}{}", instance.id));
        // An incomplete listing may show none of the account's Nodes. Keep the last mark then: with a new one, Nodes
        // whose instances are gone would no longer match the account, and could never be deleted.
        let last =
            account.last_mark.clone().filter(|mark| is_free(mark) && !inventory.instances().is_empty());
        inherited.or(last).or_else(|| made_up.find(|mark| is_free(mark)))
    }
}
