//! Publishes the Findings that are about no one object, and gives each an Event.

use std::time::Duration;

use kubemoor_cluster::FindingsBoard;
use kubemoor_core::{Code, Finding};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::cluster_writer::ClusterWriter;

/// How often standing Findings are published again, because Kubernetes deletes Events after an hour.
const REPEAT: Duration = Duration::from_secs(1800);

/// Follows `findings` until their sender is dropped, and writes at most once a `period`.
pub(crate) async fn keep_publishing(
    board: FindingsBoard,
    cluster_writer: ClusterWriter,
    mut findings: watch::Receiver<Vec<Finding>>,
    period: Duration,
) {
    let mut announced = Vec::<Code>::new();
    loop {
        let mut current = findings.borrow_and_update().clone();
        let is_published = match board.publish(current.clone()).await {
            Ok(()) => true,
            Err(error) => {
                tracing::debug!(%error, "cannot publish the Findings about the whole cluster");
                false
            }
        };
        let has_findings = !current.is_empty();
        announced.retain(|code| current.iter().any(|finding| finding.code == *code));
        current.retain(|finding| !announced.contains(&finding.code));
        current.dedup_by_key(|finding| finding.code);
        announced.extend(cluster_writer.announce_findings(&board.subject(), current).await);
        if has_findings || !is_published {
            sleep(period).await;
        }
        if !is_published {
            continue;
        }
        loop {
            match timeout(REPEAT, findings.changed()).await {
                Ok(Ok(())) => break,
                Ok(Err(_)) => return,
                Err(_) if has_findings => break announced.clear(),
                Err(_) => {}
            }
        }
    }
}
