//! The Prometheus metrics. `docs/reference/operations.md` lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use kubemoor_core::cloud::Observer;
use kubemoor_core::{Code, Finding, Severity};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use tokio::time::Instant;

type MetricLabels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    leader: Family<MetricLabels<1>, Gauge>,
    nodes: Gauge,
    uninitialized: Gauge,
    stuck: Gauge,
    services: Gauge,
    findings: Family<MetricLabels<1>, Gauge>,
    faults: Family<MetricLabels<1>, Gauge>,
    /// The codes that have a series. One that this process never raises has none.
    raised: Mutex<BTreeSet<Code>>,
    writes: Family<MetricLabels<2>, Counter>,
    changes: Family<MetricLabels<1>, Counter>,
    inventories: Family<MetricLabels<1>, Counter>,
    cloud_up: Family<MetricLabels<1>, Gauge>,
    instances: Family<MetricLabels<1>, Gauge>,
    inventory_age: Family<MetricLabels<1>, Gauge<f64, AtomicU64>>,
    calls: Family<MetricLabels<3>, Counter>,
    call_duration: Family<MetricLabels<1>, Histogram>,
    budget_remaining: Family<MetricLabels<1>, Gauge>,
    budget_limit: Family<MetricLabels<1>, Gauge>,
    /// Ages are worked out at each scrape.
    inventory_times: Mutex<Vec<(String, Instant)>>,
}

/// The state of the loop that the gauges show.
#[derive(Default)]
pub(crate) struct Gauges {
    pub nodes: i64,
    pub uninitialized: i64,
    pub stuck: i64,
    pub services: i64,
    pub findings: FindingCounts,
    pub accounts: Vec<AccountSnapshot>,
}

/// How many Findings have each code.
#[derive(Default)]
pub struct FindingCounts {
    all: BTreeMap<Code, i64>,
    /// Warnings and errors.
    faults: BTreeMap<Code, i64>,
}

impl FindingCounts {
    pub fn add<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        for finding in findings {
            *self.all.entry(finding.code).or_default() += 1;
            *self.faults.entry(finding.code).or_default() += i64::from(finding.severity > Severity::Info);
        }
    }
}

pub(crate) struct AccountSnapshot {
    pub id: String,
    pub is_up: bool,
    pub instances: i64,
    /// When the inventory was taken, or when the loop started if there is no inventory yet.
    pub taken_at: Instant,
}

fn account(id: &str) -> MetricLabels<1> {
    [("account", id.to_owned())]
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn of_controller() -> Self {
        let mut metrics = Self::of_driver();
        let own = metrics.registry.sub_registry_with_prefix("kubemoor");
        metrics.nodes = add(own, "nodes", "Nodes in the cluster");
        metrics.uninitialized = add(own, "nodes_uninitialized", "Nodes with the uninitialized taint");
        metrics.stuck = add(own, "nodes_stuck", "Nodes that a Finding keeps uninitialized");
        metrics.services = add(own, "services", "Services whose load balancer is served or being cleaned up");
        metrics
    }

    /// For the CSI controller, which counts neither Nodes nor Services.
    pub fn of_driver() -> Self {
        let mut registry = Registry::default();
        let leader = add(&mut registry, "leader_election_master_status", "1 while this process leads");
        let own = registry.sub_registry_with_prefix("kubemoor");
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 2.0, 12));
        let call_duration = Family::new_with_constructor(buckets);
        own.register("cloud_call_duration_seconds", "How long cloud calls take", call_duration.clone());
        let build: Family<MetricLabels<1>, Gauge> = add(own, "build_info", "Always 1");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION").to_owned())]).set(1);
        Self {
            leader,
            nodes: Gauge::default(),
            uninitialized: Gauge::default(),
            stuck: Gauge::default(),
            services: Gauge::default(),
            findings: add(own, "findings", "Present Findings"),
            faults: add(own, "faults", "Present Findings that are warnings or errors"),
            raised: Mutex::default(),
            writes: add(own, "kubernetes_writes", "Writes to the API server, the Lease apart"),
            changes: add(own, "changes", "Changes that were announced with a Normal Event"),
            inventories: add(own, "inventory_attempts", "Listings of the cloud, failed ones too"),
            cloud_up: add(own, "cloud_up", "1 if the latest inventory could be taken"),
            instances: add(own, "inventory_instances", "Instances in the inventory"),
            inventory_age: add(own, "inventory_age_seconds", "Time since the inventory was taken"),
            calls: add(own, "cloud_calls", "Calls to the cloud"),
            call_duration,
            budget_remaining: add(own, "cloud_rate_budget_remaining", "Calls left, as the cloud reports it"),
            budget_limit: add(own, "cloud_rate_budget_limit", "Calls an hour, as the cloud reports it"),
            inventory_times: Mutex::default(),
            registry,
        }
    }

    pub fn set_leader(&self, lease: &str, is_leader: bool) {
        self.leader.get_or_create(&[("name", lease.to_owned())]).set(is_leader.into());
    }

    pub(crate) fn count_write(&self, kind: &str, is_ok: bool) {
        let outcome = if is_ok { "ok" } else { "failed" };
        self.writes.get_or_create(&[("kind", kind.to_owned()), ("outcome", outcome.to_owned())]).inc();
    }

    pub(crate) fn count_change(&self, reason: &str) {
        self.changes.get_or_create(&[("reason", reason.to_owned())]).inc();
    }

    pub(crate) fn count_listing(&self, id: &str) {
        self.inventories.get_or_create(&account(id)).inc();
    }

    pub fn show_findings(&self, counts: &FindingCounts) {
        let mut raised = self.raised.lock().unwrap_or_else(PoisonError::into_inner);
        raised.extend(counts.all.keys());
        // Zeros too, so that a graph comes down and does not merely end.
        for code in raised.iter() {
            for (family, counts) in [(&self.findings, &counts.all), (&self.faults, &counts.faults)] {
                family
                    .get_or_create(&[("code", code.to_string())])
                    .set(counts.get(code).copied().unwrap_or(0));
            }
        }
    }

    pub(crate) fn show(&self, snapshot: Gauges) {
        self.nodes.set(snapshot.nodes);
        self.uninitialized.set(snapshot.uninitialized);
        self.stuck.set(snapshot.stuck);
        self.services.set(snapshot.services);
        self.show_findings(&snapshot.findings);
        self.cloud_up.clear();
        self.instances.clear();
        for AccountSnapshot { id, is_up, instances, .. } in &snapshot.accounts {
            self.cloud_up.get_or_create(&account(id)).set((*is_up).into());
            self.instances.get_or_create(&account(id)).set(*instances);
        }
        let times = snapshot.accounts.into_iter().map(|account| (account.id, account.taken_at)).collect();
        *self.inventory_times.lock().unwrap_or_else(PoisonError::into_inner) = times;
    }

    /// In the OpenMetrics text format.
    pub(crate) fn render(&self) -> Result<String, std::fmt::Error> {
        self.inventory_age.clear();
        for (id, taken_at) in self.inventory_times.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            self.inventory_age.get_or_create(&account(id)).set(taken_at.elapsed().as_secs_f64());
        }
        let mut text = String::new();
        encode(&mut text, &self.registry).map(|()| text)
    }
}

impl Observer for Metrics {
    fn call(&self, id: &str, operation: &'static str, status: Option<u16>, took: Duration) {
        let status = status.map_or("none".to_owned(), |status| status.to_string());
        self.calls
            .get_or_create(&[
                ("account", id.to_owned()),
                ("operation", operation.to_owned()),
                ("status", status),
            ])
            .inc();
        self.call_duration.get_or_create(&account(id)).observe(took.as_secs_f64());
    }

    fn budget(&self, id: &str, remaining: u32, limit: u32) {
        self.budget_remaining.get_or_create(&account(id)).set(remaining.into());
        self.budget_limit.get_or_create(&account(id)).set(limit.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_in_a_region_cannot_break_the_exposition() {
        let metrics = Metrics::of_driver();
        metrics.budget("proxmox/a\"b", 1, 2);
        let text = metrics.render().unwrap();
        assert!(text.contains(r#"kubemoor_cloud_rate_budget_limit{account="proxmox/a\"b"} 2"#), "{text}");
    }
}
