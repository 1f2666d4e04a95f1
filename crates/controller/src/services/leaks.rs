//! Looks now and then for balancers that belong to no Service, so that a leak shows in the metrics.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::CloudError;
use kubemoor_core::cloud::CloudId;
use kubemoor_core::services::{self, ClusterIdentity, Orphan};
use kubemoor_core::{Finding, World};
use kubemoor_provider::BalancerWriter;

use crate::clouds::CloudHandle;

/// Periods until the first search, and between two while there is a leak that a person may have removed.
const SOON: u32 = 10;
/// Periods between two searches that find nothing.
const SELDOM: u32 = 120;

#[derive(Default)]
pub(super) struct LeakSearch {
    pub findings: Vec<Finding>,
    due: Option<Timestamp>,
    is_under_way: bool,
}

pub(crate) struct Searched {
    pub(super) cloud: CloudId,
    identity: ClusterIdentity,
    outcome: Result<Vec<Orphan>, CloudError>,
}

impl LeakSearch {
    /// Brings the next search forward to `SOON` periods from now, for when a balancer may just have been left behind.
    pub fn refresh_now(&mut self) {
        self.due = None;
    }

    pub fn begin_if_due(
        &mut self,
        world: &World,
        cloud: &CloudHandle<dyn BalancerWriter>,
        identity: &ClusterIdentity,
        period: Duration,
        now: Timestamp,
    ) -> Option<impl Future<Output = Searched> + use<>> {
        if *self.due.get_or_insert(now + period * SOON) > now || self.is_under_way {
            return None;
        }
        (self.due, self.is_under_way) = (Some(now + period * SELDOM), true);
        let services: Vec<_> = world.cluster.services.iter().cloned().collect();
        let (api, cloud, identity) = (Arc::clone(&cloud.api), cloud.profile.cloud.clone(), identity.clone());
        Some(async move { Searched { outcome: api.orphans(&services).await, cloud, identity } })
    }

    pub fn finish(&mut self, searched: Searched, world: &World, now: Timestamp) {
        self.is_under_way = false;
        match searched.outcome {
            Ok(orphans) => {
                self.findings = services::leaks(orphans, world, &searched.cloud, &searched.identity, now)
            }
            // Only a debug message: in a cluster without balancers, the credentials need no access to them.
            Err(error) => tracing::debug!(cause = error.detail, "cannot look for leaked load balancers"),
        }
        if !self.findings.is_empty() {
            self.refresh_now();
        }
    }
}
