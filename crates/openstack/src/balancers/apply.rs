//! Carries out one operation. It decides nothing.

use std::sync::Arc;

use kubemoor_core::cloud::WriteError;
use kubemoor_provider::Written;
use serde_json::Value;

use super::made::Made;
use super::operation::{Batch, MemberChange, Operation};
use crate::api::{Api, Kind, Write};

pub(super) async fn apply(
    api: Arc<Api>,
    made: Arc<Made>,
    operation: Operation,
) -> Result<Written, WriteError> {
    let after = |kind: Kind| if kind.is_octavias() { Written::Pending } else { Written::Done };
    match operation {
        Operation::Create(kind, choices) => create(&api, &made, kind, &choices).await.map(|()| after(kind)),
        Operation::Update { kind, id, fields, revision } => {
            api.write(Write::update(kind, &id, &fields).at_revision(revision)).await.map(|()| after(kind))
        }
        Operation::Delete { kind, id, revision } => {
            api.write(Write::delete(kind, &id).at_revision(revision)).await.map(|()| after(kind))
        }
        Operation::DeleteWithChildren { balancer } => {
            api.write(Write::delete_with_children(&balancer)).await.map(|()| Written::Pending)
        }
        Operation::Member { pool, change, batch, ends_batch } => {
            if let Some(batch) = batch
                && is_accepted(&api, &pool, &batch).await?
            {
                // The batch's other changes make no call, so the lock does not keep them from being told of.
                return Ok(if ends_batch { Written::Pending } else { Written::Done });
            }
            let write = match &change {
                MemberChange::Add(fields) => Write::create_member(&pool, fields),
                MemberChange::Update { id, fields } => Write::update_member(&pool, id, fields),
                MemberChange::Remove { id } => Write::delete_member(&pool, id),
            };
            api.write(write).await.map(|()| Written::Pending)
        }
        Operation::SetGroup { port, group, is_wanted } => {
            let group = Value::from(group);
            let edit = |groups: &mut Vec<Value>| match is_wanted {
                true if groups.contains(&group) => {}
                true => groups.push(group.clone()),
                false => groups.retain(|own| *own != group),
            };
            api.edit_list((Kind::Port, &port, "security_groups"), edit).await.map(|()| Written::Done)
        }
    }
}

/// Any failure but a clear no ends the tries, as that call may have made the object.
async fn create(api: &Api, made: &Made, kind: Kind, choices: &[Value]) -> Result<(), WriteError> {
    let mut outcome = Ok(());
    for fields in choices {
        outcome = api.create(kind, fields).await.map(|id| {
            if let (Kind::Balancer, Some(name), Some(id)) = (kind, fields["name"].as_str(), id) {
                made.remember(name, id);
            }
        });
        if !matches!(outcome, Err(WriteError::Refused(_))) {
            break;
        }
    }
    outcome
}

async fn is_accepted(api: &Api, pool: &str, batch: &Batch) -> Result<bool, WriteError> {
    let send = async {
        let write = match batch.is_additive {
            true => Write::add_members(pool, &batch.members),
            false => Write::replace_members(pool, &batch.members),
        };
        match api.write(write).await {
            Ok(()) => Ok(true),
            Err(WriteError::Refused(_)) => Ok(false),
            Err(error) => Err(error),
        }
    };
    batch.was_accepted.get_or_try_init(|| send).await.copied()
}
