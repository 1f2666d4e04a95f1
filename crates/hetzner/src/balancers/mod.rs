//! Hetzner's load balancers: a read, a pure diff, and the writes that it yields.

pub(crate) mod annotations;
mod certificates;
mod creation;
mod desired;
mod diff;
mod firewalls;
mod leaks;
mod listeners;
mod model;
mod options;
mod ownership;
mod pacing;
mod plan;
mod release;
mod selector;
mod settings;
mod targets;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use kubemoor_core::Finding;
use kubemoor_core::cloud::Step;
use kubemoor_core::cloud::{CloudError, Operation, WriteError};
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{Assessment, Firewall, ObservedBalancers, Orphan, Request};
use kubemoor_provider::{BalancerWriter, Balancers, ObserveRequest, Written, async_trait};
use kubemoor_support::Cached;

use self::diff::ObservedProject;
use self::firewalls::HcloudFirewall;
use self::model::{HcloudBalancer, HcloudCertificate};
pub(crate) use self::options::BalancerOptions;
use self::ownership::{GO_SERVICE_LABEL, SERVICE_LABEL, wanted_name};
use crate::cloud::api::{HcloudApi, HcloudWrite, ListedPages};
use crate::cloud::network::ClusterNetwork;

/// How many periods the list of certificates is kept.
const CERTIFICATE_PERIODS: u32 = 10;
/// What it costs to find one Service's balancer by its two labels and its name.
const CALLS_PER_SERVICE: usize = 3;

pub(crate) struct LoadBalancers {
    api: Arc<HcloudApi>,
    network: Option<Arc<ClusterNetwork>>,
    defaults: BalancerOptions,
    /// How many pages the last full list of balancers took.
    pages: AtomicU32,
    certificates: Mutex<Option<Cached<Arc<[HcloudCertificate]>>>>,
}

impl LoadBalancers {
    pub fn new(
        api: &Arc<HcloudApi>,
        network: Option<Arc<ClusterNetwork>>,
        defaults: BalancerOptions,
    ) -> Self {
        Self {
            api: Arc::clone(api),
            network,
            defaults,
            pages: AtomicU32::new(1),
            certificates: Mutex::default(),
        }
    }

    async fn list(&self, filter: Option<(&str, &str)>) -> Result<ListedPages<HcloudBalancer>, CloudError> {
        self.api.list("list_load_balancers", "load_balancers", filter).await
    }

    /// The balancers that these Services own, refer to by name or whose address they request, and the entries that
    /// could not be decoded.
    async fn balancers(
        &self,
        services: &[Service],
    ) -> Result<(Vec<HcloudBalancer>, Vec<Finding>), CloudError> {
        if self.pages.load(Ordering::Relaxed) as usize <= services.len() * CALLS_PER_SERVICE {
            let ListedPages { mut items, gaps, pages, has_shrunk } = self.list(None).await?;
            self.pages.store(pages, Ordering::Relaxed);
            if !has_shrunk {
                let uids: HashSet<_> = services.iter().map(|service| service.uid.as_str()).collect();
                let names: HashSet<_> = services.iter().map(wanted_name).collect();
                let private_ips: HashSet<_> = services.iter().filter_map(private_ip).collect();
                items.retain(|one| {
                    names.contains(&one.name)
                        || ownership::owners(one).any(|uid| uids.contains(uid))
                        || one.private_net.iter().filter_map(|net| net.ip).any(|ip| private_ips.contains(&ip))
                });
                items.shrink_to_fit();
                return Ok((items, gaps));
            }
        }
        let (mut balancers, mut gaps) = (Vec::<HcloudBalancer>::new(), Vec::new());
        for service in services {
            let [ours, theirs] =
                [SERVICE_LABEL, GO_SERVICE_LABEL].map(|key| format!("{key}={}", service.uid));
            for (parameter, value) in
                [("label_selector", ours), ("label_selector", theirs), ("name", wanted_name(service))]
            {
                let listed = self.list(Some((parameter, &value))).await?;
                balancers.extend(listed.items);
                gaps.extend(listed.gaps);
            }
        }
        balancers.sort_by_key(|balancer| balancer.id);
        balancers.dedup_by_key(|balancer| balancer.id);
        Ok((balancers, gaps))
    }

    async fn certificates(&self, request: &ObserveRequest) -> Result<Arc<[HcloudCertificate]>, CloudError> {
        let slot = || self.certificates.lock().unwrap_or_else(PoisonError::into_inner);
        let may_recall = |last: &Cached<Arc<[HcloudCertificate]>>| {
            let can_do_with = |service| can_do_with(&last.value, service, request.is_routine);
            last.age() < request.period * CERTIFICATE_PERIODS && request.services.iter().all(can_do_with)
        };
        let recalled = slot().clone().filter(may_recall);
        if let Some(last) = recalled {
            return Ok(last.value);
        }
        let began = tokio::time::Instant::now();
        let certificates: Arc<[_]> =
            self.api.list("list_certificates", "certificates", None).await?.items.into();
        let (listed, mut slot) = (Cached::read_at(Arc::clone(&certificates), began), slot());
        if slot.as_ref().is_none_or(|last| last.age() >= listed.age()) {
            *slot = Some(listed);
        }
        Ok(certificates)
    }
}

/// Whether the cached list of certificates is good enough for a Service. A read that is not routine may lead to
/// writes, so it uses the cache only if the Service neither asks for a certificate nor has one.
fn can_do_with(earlier: &[HcloudCertificate], service: &Service, is_routine: bool) -> bool {
    let asks_for_one = service.annotations.keys().any(|key| key.contains("certificate"));
    if is_routine {
        return !asks_for_one || service.condition.as_ref().is_some_and(|condition| condition.synced);
    }
    let has_one = earlier.iter().any(|one| one.labels.get(GO_SERVICE_LABEL) == Some(&service.uid));
    service.wants_balancer() && !asks_for_one && !has_one
}

fn private_ip(service: &Service) -> Option<IpAddr> {
    service.annotation("load-balancer.hetzner.cloud/private-ipv4")?.trim().parse().ok()
}

#[async_trait]
impl Balancers for LoadBalancers {
    async fn observe(&self, request: &ObserveRequest) -> Result<Arc<dyn ObservedBalancers>, CloudError> {
        let ((balancers, gaps), certificates) =
            tokio::try_join!(self.balancers(&request.services), self.certificates(request))?;
        // The cached network may lack a subnet that was just created, which must not be reported as missing.
        let names_subnet =
            |service: &Service| service.annotations.keys().any(|key| key.contains("/private-"));
        let may_recall = request.is_routine || !request.services.iter().any(names_subnet);
        let network = match &self.network {
            Some(network) => Some(network.recent(request.period, |_| may_recall).await?),
            None => None,
        };
        let (defaults, period) = (self.defaults.clone(), request.period);
        let has_budget_for_bulk = self.api.has_budget_for_bulk();
        let observed =
            ObservedProject { balancers, gaps, certificates, network, defaults, period, has_budget_for_bulk };
        Ok(Arc::new(observed))
    }

    async fn orphans(&self, services: &[Service]) -> Result<Vec<Orphan>, CloudError> {
        Ok(leaks::orphans(&self.list(None).await?.items, services))
    }

    async fn firewalls(&self) -> Result<Vec<Firewall>, CloudError> {
        let listed: ListedPages<HcloudFirewall> = self.api.list("list_firewalls", "firewalls", None).await?;
        Ok(listed.items.into_iter().map(Firewall::from).collect())
    }
}

#[async_trait]
impl BalancerWriter for LoadBalancers {
    async fn apply(&self, operation: &Operation) -> Result<Written, WriteError> {
        let write: &HcloudWrite = operation.get()?;
        if self.api.must_defer(write) {
            return Ok(Written::Deferred);
        }
        self.api.write(&write.request).await.map(|()| Written::Done)
    }
}

impl ObservedBalancers for ObservedProject {
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        let diff = plan::plan(self, request);
        let operation = |write: HcloudWrite| Operation::new(Arc::new(write));
        let batch = diff.whole_creation.map(operation);
        let step = |(change, write)| Step { change, operation: operation(write), batch: batch.clone() };
        (diff.assessment, diff.writes.into_iter().map(step).collect())
    }
}
