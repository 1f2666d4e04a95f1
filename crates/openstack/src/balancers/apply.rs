//! Carries out one operation. It decides nothing.

use kubemoor_core::cloud::WriteError;
use kubemoor_provider::Written;
use serde_json::Value;

use super::made::Made;
use super::operation::{Batch, MemberChange, Operation};
use crate::api::{Api, Kind, Write};

pub(super) async fn apply(api: &Api, made: &Made, operation: &Operation) -> Result<Written, WriteError> {
    let after = |kind: &Kind| if kind.is_octavias() { Written::Pending } else { Written::Done };
    match operation {
        Operation::Create(kind, choices) => create(api, made, *kind, choices).await.map(|()| after(kind)),
        Operation::Update { kind, id, fields, revision } => {
            api.write(Write::update(*kind, id, fields).at_revision(*revision)).await.map(|()| after(kind))
        }
        Operation::Delete { kind, id, revision } => {
            api.write(Write::delete(*kind, id).at_revision(*revision)).await.map(|()| after(kind))
        }
        Operation::DeleteWithChildren { balancer } => {
            api.write(Write::delete_with_children(balancer)).await.map(|()| Written::Pending)
        }
        Operation::Member { pool, change, .. } => {
            let write = match change {
                MemberChange::Add(fields) => Write::create_member(pool, fields),
                MemberChange::Update { id, fields } => Write::update_member(pool, id, fields),
                MemberChange::Remove { id } => Write::delete_member(pool, id),
            };
            api.write(write).await.map(|()| Written::Pending)
        }
        Operation::SetGroup { port, group, is_wanted } => {
            let group = Value::from(group.as_str());
            let edit = |groups: &mut Vec<Value>| {
                if !is_wanted {
                    groups.retain(|own| *own != group);
                } else if !groups.contains(&group) {
                    groups.push(group.clone());
                }
            };
            api.edit_list((Kind::Port, port, "security_groups"), edit).await.map(|()| Written::Done)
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

pub(super) async fn apply_batch(api: &Api, batch: &Batch) -> Result<Written, WriteError> {
    let Batch { pool, members, is_additive } = batch;
    let write =
        if *is_additive { Write::add_members(pool, members) } else { Write::replace_members(pool, members) };
    api.write(write).await.map(|()| Written::Pending)
}
