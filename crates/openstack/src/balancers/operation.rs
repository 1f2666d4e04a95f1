//! The writes that a plan is made of. Each holds all that its calls need.

use std::sync::Arc;

use serde_json::Value;

use crate::api::Kind;

#[derive(Debug)]
pub(super) enum Operation {
    /// Tries each set of fields in turn, until one is not refused.
    Create(Kind, Vec<Value>),
    Update {
        kind: Kind,
        id: String,
        fields: Value,
        revision: Option<u64>,
    },
    Delete {
        kind: Kind,
        id: String,
        revision: Option<u64>,
    },
    DeleteWithChildren {
        balancer: String,
    },
    /// With a batch, the change is made by itself only if the batch is refused.
    Member {
        pool: String,
        change: MemberChange,
        batch: Option<Arc<Batch>>,
    },
    SetGroup {
        port: String,
        group: String,
        is_wanted: bool,
    },
}

#[derive(Debug)]
pub(super) enum MemberChange {
    Add(Value),
    Update { id: String, fields: Value },
    Remove { id: String },
}

/// Members that are sent in one call.
#[derive(Debug)]
pub(super) struct Batch {
    pub pool: String,
    pub members: Vec<Value>,
    /// Whether these are only added. Otherwise they are all that the pool should have.
    pub is_additive: bool,
}

impl Operation {
    pub fn batch(&self) -> Option<Arc<Batch>> {
        match self {
            Self::Member { batch, .. } => batch.clone(),
            _ => None,
        }
    }

    pub fn create(kind: Kind, fields: Value) -> Self {
        Self::Create(kind, vec![fields])
    }

    pub fn update(kind: Kind, id: &str, fields: Value) -> Self {
        Self::Update { kind, id: id.to_owned(), fields, revision: None }
    }

    pub fn delete(kind: Kind, id: &str) -> Self {
        Self::Delete { kind, id: id.to_owned(), revision: None }
    }
}
