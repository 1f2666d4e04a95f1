//! Sends a planned power switch to the cloud.

use kubemoor_cluster::{EventSubject, NodeRef};
use kubemoor_core::cloud::{PowerSwitch, Step, WriteError};
use kubemoor_core::nodes::Notice;
use kubemoor_provider::{CloudAccount, Written};

use crate::cluster_writer::ClusterWriter;
use crate::steps;

pub(crate) struct Switched {
    pub node: NodeRef,
    pub outcome: Result<(), WriteError>,
}

pub(crate) async fn switch(
    cluster_writer: ClusterWriter,
    account: Option<CloudAccount>,
    node: NodeRef,
    PowerSwitch { instance, is_on, change, .. }: PowerSwitch,
) -> Switched {
    let unsent = || WriteError::Stale("the Lease or the account was lost before the call".to_owned());
    let (account, instance) = (account.as_ref(), &instance);
    let send = |()| async move {
        account.ok_or_else(unsent)?.switch_power(instance, is_on).await.map(|()| Written::Done)
    };
    let message = format!("The cloud was told to {}", change.summary);
    let is_leader = || cluster_writer.writer.is_leader();
    let tried = steps::take(&node.name, vec![Step::new(change, ())], is_leader, send).await.pop();
    let outcome = tried.ok_or_else(unsent).and_then(|(_, error)| error.map_or(Ok(()), Err));
    if outcome.is_ok() {
        let reason = if is_on { "SwitchingOn" } else { "SwitchingOff" };
        cluster_writer.tell(&EventSubject::from(&node), &Notice { reason, message }).await;
    }
    Switched { node, outcome }
}
