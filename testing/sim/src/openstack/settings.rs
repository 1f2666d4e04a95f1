//! How the operator has set up Neutron and Octavia, and how Octavia's back end fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Neutron's extensions, policy and limits. Quotas count for each project.
#[derive(Clone, Debug)]
pub struct NeutronSettings {
    /// The aliases of its extensions. Removing one of these takes its feature away: `router`, `extraroute`,
    /// `extraroute-atomic`, `allowed-address-pairs`, `port-security`, `security-group`, `standard-attr-tag`
    /// and `revision-if-match`.
    pub extensions: BTreeSet<String>,
    /// Whether ordinary users see the subnets of external networks that are not shared; true.
    pub external_subnets_visible: bool,
    /// Whether ordinary users may choose the address of a floating IP; false.
    pub users_choose_floating_ips: bool,
    /// Routes on a router; 30.
    pub max_routes: usize,
    /// Whether too many routes give 409 `OverQuota`, as in the newest Neutron, and not 400; false.
    pub max_routes_is_quota: bool,
    /// Allowed address pairs on a port; 10.
    pub max_address_pairs: usize,
    /// The quota of floating IPs; none.
    pub floating_ip_quota: Option<usize>,
    /// The quota of security groups; none.
    pub security_group_quota: Option<usize>,
    /// The quota of security group rules; none.
    pub rule_quota: Option<usize>,
}

impl Default for NeutronSettings {
    fn default() -> Self {
        let extensions = [
            "allowed-address-pairs",
            "external-net",
            "extraroute",
            "extraroute-atomic",
            "filter-validation",
            "pagination",
            "port-security",
            "revision-if-match",
            "router",
            "security-group",
            "standard-attr-description",
            "standard-attr-revisions",
            "standard-attr-tag",
            "trunk",
            "trunk-details",
        ];
        Self {
            extensions: extensions.map(String::from).into(),
            external_subnets_visible: true,
            users_choose_floating_ips: false,
            max_routes: 30,
            max_routes_is_quota: false,
            max_address_pairs: 10,
            floating_ip_quota: None,
            security_group_quota: None,
            rule_quota: None,
        }
    }
}

impl NeutronSettings {
    pub(super) fn has(&self, extension: &str) -> bool {
        self.extensions.contains(extension)
    }
}

/// How long a change keeps its balancer in `PENDING_*`. A new value also applies to changes under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockTime {
    /// Until this many answers have shown the lock: the balancer itself, a list with it, its status tree,
    /// or a 409. Reading its listeners, pools, members or monitors does not count.
    Seen(u32),
    /// Until the first call to Octavia or Neutron after this time.
    For(Duration),
    /// Until [`Region::finish_changes`](super::Region::finish_changes).
    Forever,
}

/// Octavia's version, providers, limits and failures.
#[derive(Clone, Debug)]
pub struct OctaviaSettings {
    /// The minor part of its highest version; 30.
    pub max_version: u32,
    /// What its URL in the catalog ends in, such as `/v2.0`; empty.
    pub url_suffix: String,
    /// The enabled providers; `amphora`, `octavia` and `ovn`. All but `ovn` behave as `amphora`.
    pub providers: Vec<String>,
    /// The provider of a balancer that names none; `amphora`.
    pub default_provider: String,
    /// The provider of each flavor, by the flavor's ID, which must be a UUID.
    pub flavors: BTreeMap<String, String>,
    /// The names of its availability zones, which are not Nova's.
    pub zones: BTreeSet<String>,
    /// The cap on a page, or 0 for none; 1000.
    pub page_size: usize,
    /// A larger request is 413; 114,688, as from 2024.1 on.
    pub max_body_bytes: Option<usize>,
    /// How long a change takes; `Seen(1)`.
    pub lock_time: LockTime,
    /// The limits of each project.
    pub quotas: OctaviaQuotas,
    /// How many of the next creations of a balancer end in `ERROR`.
    pub failing_creations: u32,
    /// How many of the next deletions of a balancer end in `ERROR`.
    pub failing_deletions: u32,
    /// A call that adds a member with one of these addresses is refused whole, with 400.
    pub refused_addresses: BTreeSet<String>,
    /// A member with one of these addresses is accepted and ends in `ERROR`, in an `ACTIVE` balancer.
    pub failing_addresses: BTreeSet<String>,
    /// The `operating_status` of all members with an address, whatever they say themselves.
    pub member_health: BTreeMap<String, String>,
}

impl Default for OctaviaSettings {
    fn default() -> Self {
        Self {
            max_version: 30,
            url_suffix: String::new(),
            providers: ["amphora", "octavia", "ovn"].map(String::from).into(),
            default_provider: "amphora".into(),
            flavors: BTreeMap::new(),
            zones: BTreeSet::new(),
            page_size: 1000,
            max_body_bytes: Some(114_688),
            lock_time: LockTime::Seen(1),
            quotas: OctaviaQuotas::default(),
            failing_creations: 0,
            failing_deletions: 0,
            refused_addresses: BTreeSet::new(),
            failing_addresses: BTreeSet::new(),
            member_health: BTreeMap::new(),
        }
    }
}

/// How many of each kind a project may have. By default there are no limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct OctaviaQuotas {
    /// Load balancers.
    pub balancers: Option<usize>,
    /// Listeners.
    pub listeners: Option<usize>,
    /// Pools.
    pub pools: Option<usize>,
    /// Members.
    pub members: Option<usize>,
    /// Health monitors.
    pub monitors: Option<usize>,
}
