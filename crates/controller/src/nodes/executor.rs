//! Carries out one Node's plan. It decides nothing.

use kubemoor_cluster::{ApiError, EventSubject, NodeRef};
use kubemoor_core::cluster::Node;
use kubemoor_core::nodes::{NodePlan, Notice};
use kubemoor_core::{Code, Finding};

use crate::cluster_writer::ClusterWriter;

pub(crate) struct NodeJobOutcome {
    pub node: NodeRef,
    /// The newest version that the API server showed.
    pub latest: Option<Node>,
    pub is_gone: bool,
    pub error: Option<ApiError>,
    /// The Findings that need no further Event.
    pub announced: Vec<Code>,
    /// The changes that have yet to get their Event.
    pub untold: Vec<Notice>,
}

/// `unannounced` holds the plan's Findings that have had no Event yet. With `puts_off_events`, those for the changes
/// are left to the caller.
pub(super) async fn execute(
    cluster_writer: ClusterWriter,
    node: NodeRef,
    plan: NodePlan,
    unannounced: Vec<Finding>,
    puts_off_events: bool,
) -> NodeJobOutcome {
    let subject = EventSubject::from(&node);
    let mut done = NodeJobOutcome {
        node,
        latest: None,
        is_gone: false,
        error: None,
        announced: Vec::new(),
        untold: Vec::new(),
    };
    done.error = write(&cluster_writer, &plan, &mut done).await.err();
    match &done.error {
        None => {
            for notice in plan.notices {
                tracing::info!(node = subject.name, "{}", notice.message);
                if puts_off_events {
                    done.untold.push(notice);
                } else {
                    cluster_writer.tell(&subject, &notice).await;
                }
            }
            if let Some(remark) = &plan.remark {
                tracing::info!(node = subject.name, "{remark}");
            }
        }
        Some(ApiError::Forbidden(_) | ApiError::Refused(_)) => {}
        Some(ApiError::NotLeader) => return done,
        // The Node has changed, or the response was lost. Read it again before retrying.
        Some(ApiError::Conflict | ApiError::NotFound(_) | ApiError::Unavailable(_)) => {
            match cluster_writer.writer.read_node(&subject.name).await {
                Ok(node) => done.latest = Some(node),
                Err(error) => done.is_gone = matches!(error, ApiError::NotFound(_)),
            }
            return done;
        }
    }
    done.announced = cluster_writer.announce_findings(&subject, unannounced).await;
    done
}

async fn write(
    cluster_writer: &ClusterWriter,
    plan: &NodePlan,
    done: &mut NodeJobOutcome,
) -> Result<(), ApiError> {
    let writer = &cluster_writer.writer;
    let version =
        |done: &NodeJobOutcome| done.latest.as_ref().map_or_else(|| done.node.clone(), NodeRef::from);
    if !plan.status.is_empty() {
        done.latest =
            Some(cluster_writer.count("node_status", writer.patch_status(&done.node, &plan.status).await)?);
    }
    if !plan.spec.is_empty() {
        done.latest =
            Some(cluster_writer.count("node", writer.patch_spec(&version(done), &plan.spec).await)?);
    }
    if plan.delete {
        cluster_writer.count("node_delete", writer.delete_node(&version(done)).await)?;
        done.is_gone = true;
    }
    Ok(())
}
