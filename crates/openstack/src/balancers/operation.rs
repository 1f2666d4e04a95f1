//! The writes that a plan is made of. Each holds all that its calls need.

use std::sync::Arc;

use serde_json::Value;

use crate::api::ResourceKind;

#[derive(Debug)]
pub(super) enum OctaviaOperation {
    /// Tries each set of fields in turn, until one is not refused.
    Create(ResourceKind, Vec<Value>),
    Update {
        kind: ResourceKind,
        id: String,
        fields: Value,
        revision: Option<u64>,
    },
    Delete {
        kind: ResourceKind,
        id: String,
        revision: Option<u64>,
    },
    DeleteWithChildren {
        balancer: String,
    },
    /// A change to one member. If it is part of a batch, it is sent on its own only if the batch is refused.
    Member {
        pool: String,
        change: MemberChange,
        batch: Option<Arc<MemberBatch>>,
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
pub(super) struct MemberBatch {
    pub pool: String,
    pub members: Vec<Value>,
    /// Whether these are only added. Otherwise they are all that the pool should have.
    pub is_additive: bool,
}

impl OctaviaOperation {
    pub fn batch(&self) -> Option<Arc<MemberBatch>> {
        match self {
            Self::Member { batch, .. } => batch.clone(),
            _ => None,
        }
    }

    pub fn create(kind: ResourceKind, fields: Value) -> Self {
        Self::Create(kind, vec![fields])
    }

    pub fn update(kind: ResourceKind, id: &str, fields: Value) -> Self {
        Self::Update { kind, id: id.to_owned(), fields, revision: None }
    }

    pub fn delete(kind: ResourceKind, id: &str) -> Self {
        Self::Delete { kind, id: id.to_owned(), revision: None }
    }
}
