//! Carries out one operation. It decides nothing.

use kubemoor_core::cloud::WriteError;
use kubemoor_provider::Written;
use serde_json::Value;

use super::made::Made;
use super::operation::{MemberBatch, MemberChange, OctaviaOperation};
use crate::api::{OpenStackApi, OpenStackWrite, ResourceKind};

pub(super) async fn apply(
    api: &OpenStackApi,
    made: &Made,
    operation: &OctaviaOperation,
) -> Result<Written, WriteError> {
    let after = |kind: &ResourceKind| if kind.is_octavias() { Written::Pending } else { Written::Done };
    match operation {
        OctaviaOperation::Create(kind, choices) => {
            create(api, made, *kind, choices).await.map(|()| after(kind))
        }
        OctaviaOperation::Update { kind, id, fields, revision } => api
            .write(OpenStackWrite::update(*kind, id, fields).at_revision(*revision))
            .await
            .map(|()| after(kind)),
        OctaviaOperation::Delete { kind, id, revision } => {
            api.write(OpenStackWrite::delete(*kind, id).at_revision(*revision)).await.map(|()| after(kind))
        }
        OctaviaOperation::DeleteWithChildren { balancer } => {
            api.write(OpenStackWrite::delete_with_children(balancer)).await.map(|()| Written::Pending)
        }
        OctaviaOperation::Member { pool, change, .. } => {
            let write = match change {
                MemberChange::Add(fields) => OpenStackWrite::create_member(pool, fields),
                MemberChange::Update { id, fields } => OpenStackWrite::update_member(pool, id, fields),
                MemberChange::Remove { id } => OpenStackWrite::delete_member(pool, id),
            };
            api.write(write).await.map(|()| Written::Pending)
        }
        OctaviaOperation::SetGroup { port, group, is_wanted } => {
            let group = Value::from(group.as_str());
            let edit = |groups: &mut Vec<Value>| {
                if !is_wanted {
                    groups.retain(|own| *own != group);
                } else if !groups.contains(&group) {
                    groups.push(group.clone());
                }
            };
            api.edit_list(ResourceKind::Port, port, "security_groups", edit).await.map(|()| Written::Done)
        }
    }
}

/// Tries each of `choices` until one is not refused. Any other failure ends the tries, as that call may have created
/// the object.
async fn create(
    api: &OpenStackApi,
    made: &Made,
    kind: ResourceKind,
    choices: &[Value],
) -> Result<(), WriteError> {
    let mut outcome = Ok(());
    for fields in choices {
        outcome = api.create(kind, fields).await.map(|id| {
            if let (ResourceKind::Balancer, Some(name), Some(id)) = (kind, fields["name"].as_str(), id) {
                made.remember(name, id);
            }
        });
        if !matches!(outcome, Err(WriteError::Refused(_))) {
            break;
        }
    }
    outcome
}

pub(super) async fn apply_batch(api: &OpenStackApi, batch: &MemberBatch) -> Result<Written, WriteError> {
    let MemberBatch { pool, members, is_additive } = batch;
    let write = if *is_additive {
        OpenStackWrite::add_members(pool, members)
    } else {
        OpenStackWrite::replace_members(pool, members)
    };
    api.write(write).await.map(|()| Written::Pending)
}
