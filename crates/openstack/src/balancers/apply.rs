//! Carries out one operation. It decides nothing.

use kubemoor_core::cloud::WriteError;
use kubemoor_provider::Written;
use serde_json::Value;

use super::memory::Memory;
use super::operation::{MemberBatch, MemberChange, OctaviaOperation};
use crate::api::fields::Fields;
use crate::api::{OpenStackApi, OpenStackWrite, ResourceKind};

pub(super) async fn apply(
    api: &OpenStackApi,
    memory: &Memory,
    operation: &OctaviaOperation,
) -> Result<Written, WriteError> {
    let (kind, outcome) = match operation {
        OctaviaOperation::Create(choices) => {
            let Some(first) = choices.first() else { return Ok(Written::Done) };
            (first.kind(), create(api, memory, choices).await)
        }
        OctaviaOperation::Update { id, fields, revision } => {
            (fields.kind(), api.write(OpenStackWrite::update(id, fields).at_revision(*revision)).await)
        }
        OctaviaOperation::Delete { kind, id, revision } => {
            (*kind, api.write(OpenStackWrite::delete(*kind, id).at_revision(*revision)).await)
        }
        OctaviaOperation::DeleteWithChildren { balancer } => {
            (ResourceKind::Balancer, api.write(OpenStackWrite::delete_with_children(balancer)).await)
        }
        OctaviaOperation::Member { pool, change, .. } => {
            let write = match &**change {
                MemberChange::Add(fields) => OpenStackWrite::create_member(pool, fields),
                MemberChange::Update { id, fields } => OpenStackWrite::update_member(pool, id, fields),
                MemberChange::Remove { id } => OpenStackWrite::delete_member(pool, id),
            };
            return write_members(api, memory, pool, write).await;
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
            (ResourceKind::Port, api.edit_list(ResourceKind::Port, port, "security_groups", edit).await)
        }
    };
    // Even a write that failed may have taken effect. Deleting a balancer also detaches its floating IP.
    memory.forget_neutron();
    outcome.map(|()| if kind.is_octavias() { Written::Pending } else { Written::Done })
}

/// Tries each of `choices` until one is not refused. Any other failure ends the tries, as that call may have created
/// the object.
async fn create(api: &OpenStackApi, memory: &Memory, choices: &[Fields]) -> Result<(), WriteError> {
    let mut outcome = Ok(());
    for fields in choices {
        outcome = api.create(fields).await.map(|id| {
            if let Fields::Balancer(balancer) = fields
                && let Some((name, id)) = balancer.name.as_ref().zip(id)
            {
                memory.made.remember(name, id);
            }
        });
        if !matches!(outcome, Err(WriteError::Refused(_))) {
            break;
        }
    }
    outcome
}

pub(super) async fn apply_batch(
    api: &OpenStackApi,
    memory: &Memory,
    batch: &MemberBatch,
) -> Result<Written, WriteError> {
    let MemberBatch { pool, members, is_additive } = batch;
    let _room = memory.room_for(members.len()).await;
    let write = if *is_additive {
        OpenStackWrite::add_members(pool, members)
    } else {
        OpenStackWrite::replace_members(pool, members)
    };
    write_members(api, memory, pool, write).await
}

async fn write_members(
    api: &OpenStackApi,
    memory: &Memory,
    pool: &str,
    write: OpenStackWrite<'_>,
) -> Result<Written, WriteError> {
    let outcome = api.write(write).await;
    memory.members.forget(pool);
    outcome.map(|()| Written::Pending)
}
