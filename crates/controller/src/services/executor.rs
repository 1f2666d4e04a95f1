//! Carries out one Service's plan. It decides nothing.

use std::sync::Arc;

use kubemoor_cluster::{ApiError, EventSubject};
use kubemoor_core::cloud::Step;
use kubemoor_core::cluster::Service;
use kubemoor_core::nodes::Notice;
use kubemoor_core::services::ServicePlan;
use kubemoor_core::{Code, Finding, abridged};
use kubemoor_provider::BalancerWriter;

use crate::cluster_writer::ClusterWriter;
use crate::steps::{self, Tried};

pub(super) struct ServiceJob {
    service: Service,
    pub lock: Option<String>,
    work: Work,
}

enum Work {
    Cloud(CloudWork),
    /// `unannounced` holds the Findings that have had no Event yet.
    Cluster {
        plan: Box<ServicePlan>,
        unannounced: Vec<Finding>,
    },
}

pub(super) struct CloudWork {
    pub writer: Arc<dyn BalancerWriter>,
    pub steps: Vec<Step>,
    pub begins_release: bool,
}

#[derive(Default)]
pub(crate) struct ServiceJobOutcome {
    pub(super) key: String,
    pub(super) uid: String,
    /// Set after work in the cloud.
    pub(super) tried: Option<Tried>,
    /// The version that the API server showed.
    pub(super) latest: Option<Service>,
    pub(super) error: Option<ApiError>,
    /// The Findings that need no further Event.
    pub(super) announced: Vec<Code>,
}

impl ServiceJob {
    pub fn in_cloud(service: &Service, lock: Option<String>, work: CloudWork) -> Self {
        Self { service: service.clone(), lock, work: Work::Cloud(work) }
    }

    pub fn in_cluster(service: &Service, plan: ServicePlan, unannounced: Vec<Finding>) -> Self {
        Self {
            service: service.clone(),
            lock: None,
            work: Work::Cluster { plan: Box::new(plan), unannounced },
        }
    }

    pub async fn execute(self, cluster_writer: ClusterWriter) -> ServiceJobOutcome {
        let Self { service, work, .. } = self;
        let subject = EventSubject::from(&service);
        let tell = async |reason, message| cluster_writer.tell(&subject, &Notice { reason, message }).await;
        let mut done = ServiceJobOutcome {
            key: service.key(),
            uid: service.uid.clone(),
            ..ServiceJobOutcome::default()
        };
        match work {
            Work::Cloud(CloudWork { writer, steps, begins_release }) => {
                if begins_release {
                    tell("DeletingLoadBalancer", "Deleting load balancer".to_owned()).await;
                }
                let writer = &writer;
                let send = |operation| async move { writer.apply(&operation).await };
                let tried = steps::take(&done.key, steps, || cluster_writer.writer.is_leader(), send).await;
                let made: Vec<_> = tried
                    .iter()
                    .filter(|(_, error)| error.is_none())
                    .map(|(change, _)| &change.summary)
                    .collect();
                if service.wants_balancer() && !service.ingress.is_empty() && !made.is_empty() {
                    let message = format!("Updated load balancer: {}", abridged(made));
                    tell("UpdatedLoadBalancer", message).await;
                }
                done.tried = Some(tried);
            }
            Work::Cluster { plan, unannounced } => {
                if !plan.patch.is_empty() {
                    match cluster_writer
                        .count("service", cluster_writer.writer.patch_service(&service, &plan.patch).await)
                    {
                        Ok(latest) => done.latest = Some(latest),
                        Err(error) => done.error = Some(error),
                    }
                }
                for notice in plan.notices.iter().filter(|_| done.error.is_none()) {
                    tracing::info!(service = done.key, "{}", notice.message);
                    cluster_writer.tell(&subject, notice).await;
                }
                if matches!(done.error, None | Some(ApiError::Forbidden(_) | ApiError::Refused(_))) {
                    done.announced = cluster_writer.announce_findings(&subject, unannounced).await;
                }
            }
        }
        done
    }
}
