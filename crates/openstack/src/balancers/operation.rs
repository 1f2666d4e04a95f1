//! The writes that a plan is made of. Each holds all that its calls need.

use std::sync::Arc;

use crate::api::ResourceKind;
use crate::api::fields::{Fields, MemberFields};

#[derive(Debug)]
pub(super) enum OctaviaOperation {
    /// Tries each set of fields in turn, until one is not refused.
    Create(Vec<Fields>),
    Update {
        id: String,
        fields: Fields,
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
        change: Box<MemberChange>,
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
    Add(MemberFields),
    Update { id: String, fields: MemberFields },
    Remove { id: String },
}

/// Members that are sent in one call.
#[derive(Debug)]
pub(super) struct MemberBatch {
    pub pool: String,
    pub members: Vec<MemberFields>,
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

    pub fn create(fields: impl Into<Fields>) -> Self {
        Self::Create(vec![fields.into()])
    }

    pub fn update(id: &str, fields: impl Into<Fields>) -> Self {
        Self::Update { id: id.to_owned(), fields: fields.into(), revision: None }
    }

    pub fn delete(kind: ResourceKind, id: &str) -> Self {
        Self::Delete { kind, id: id.to_owned(), revision: None }
    }
}
