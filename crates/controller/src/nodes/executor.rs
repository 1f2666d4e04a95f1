//! Carries out one Node's plan. It decides nothing.

use std::sync::Arc;

use kubemoor_cluster::{ApiError, Event, NodeRef, Writer};
use kubemoor_core::cluster::Node;
use kubemoor_core::nodes::NodePlan;
use kubemoor_core::{Code, Finding, Severity};

use crate::Metrics;

#[derive(Clone)]
pub(crate) struct Executor {
    pub writer: Writer,
    pub metrics: Arc<Metrics>,
}

pub(crate) struct Executed {
    pub node: NodeRef,
    /// The newest version that the API server showed.
    pub latest: Option<Node>,
    pub is_gone: bool,
    pub error: Option<ApiError>,
    /// The Findings that need no further Event.
    pub announced: Vec<Code>,
}

impl Executor {
    /// `news` are the plan's Findings that have had no Event yet.
    pub(super) async fn execute(self, node: NodeRef, plan: NodePlan, news: Vec<Finding>) -> Executed {
        let mut done = Executed { node, latest: None, is_gone: false, error: None, announced: Vec::new() };
        done.error = self.write(&plan, &mut done).await.err();
        match &done.error {
            None => {
                for notice in &plan.notices {
                    tracing::info!(node = done.node.name, "{}", notice.message);
                    self.announce(
                        &done.node,
                        Event { is_warning: false, reason: notice.reason, message: &notice.message },
                    )
                    .await;
                }
            }
            Some(ApiError::Refused(_)) => {}
            Some(ApiError::NotLeader) => return done,
            // The Node has moved on, or the answer was lost: read before repeating.
            Some(ApiError::Conflict | ApiError::NotFound(_) | ApiError::Unavailable(_)) => {
                match self.writer.read_node(&done.node.name).await {
                    Ok(node) => done.latest = Some(node),
                    Err(error) => done.is_gone = matches!(error, ApiError::NotFound(_)),
                }
                return done;
            }
        }
        for finding in news {
            let (is_warning, message) = (finding.severity > Severity::Info, finding.to_string());
            if self
                .announce(&done.node, Event { is_warning, reason: finding.code.as_str(), message: &message })
                .await
            {
                done.announced.push(finding.code);
            }
        }
        done
    }

    async fn write(&self, plan: &NodePlan, done: &mut Executed) -> Result<(), ApiError> {
        let version = |done: &Executed| done.latest.as_ref().map_or_else(|| done.node.clone(), NodeRef::from);
        if !plan.status.is_empty() {
            done.latest =
                Some(self.count("node_status", self.writer.patch_status(&done.node, &plan.status).await)?);
        }
        if !plan.spec.is_empty() {
            done.latest = Some(self.count("node", self.writer.patch_spec(&version(done), &plan.spec).await)?);
        }
        if plan.delete {
            self.count("node_delete", self.writer.delete_node(&version(done)).await)?;
            done.is_gone = true;
        }
        Ok(())
    }

    /// Returns false if the Event is worth another try.
    async fn announce(&self, node: &NodeRef, event: Event<'_>) -> bool {
        let Err(error) = self.count("event", self.writer.announce(node, event).await) else { return true };
        tracing::warn!(node = node.name, %error, "cannot write an Event");
        matches!(error, ApiError::Refused(_) | ApiError::NotFound(_))
    }

    fn count<T>(&self, kind: &str, outcome: Result<T, ApiError>) -> Result<T, ApiError> {
        self.metrics.count_write(kind, outcome.is_ok());
        outcome
    }
}
