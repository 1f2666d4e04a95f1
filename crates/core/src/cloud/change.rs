//! Writes to a cloud, as values.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{CloudError, ErrorKind, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verb {
    Add,
    Update,
    Remove,
}

/// Identifies a change across successive plans, so that its retries can be counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChangeKey {
    pub verb: Verb,
    /// What is changed, as a path such as `listener/443`.
    object: String,
}

/// What one write to a cloud does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CloudChange {
    pub key: ChangeKey,
    /// For people only, in the imperative: `add Node a as a target`.
    pub summary: String,
    pub is_destructive: bool,
    /// The change only puts Kubemoor's marks on an object, so the object is not faulty without it.
    pub is_marking: bool,
    /// Whether the changes after it must wait until it is made.
    pub gates_rest: bool,
    /// The one Node that it concerns.
    pub node: Option<String>,
}

impl CloudChange {
    pub fn add(object: impl Into<String>, summary: impl AsRef<str>) -> Self {
        Self::new(Verb::Add, object.into(), summary.as_ref())
    }

    pub fn update(object: impl Into<String>, summary: impl AsRef<str>) -> Self {
        Self::new(Verb::Update, object.into(), summary.as_ref())
    }

    pub fn remove(object: impl Into<String>, summary: impl AsRef<str>) -> Self {
        Self::new(Verb::Remove, object.into(), summary.as_ref())
    }

    fn new(verb: Verb, object: String, summary: &str) -> Self {
        Self {
            key: ChangeKey { verb, object },
            summary: crate::printable(summary),
            is_destructive: false,
            is_marking: false,
            gates_rest: false,
            node: None,
        }
    }

    #[must_use]
    pub fn destructive(self) -> Self {
        Self { is_destructive: true, ..self }
    }

    #[must_use]
    pub fn marking(self) -> Self {
        Self { is_marking: true, ..self }
    }

    #[must_use]
    pub fn gating(self) -> Self {
        Self { gates_rest: true, ..self }
    }

    #[must_use]
    pub fn for_node(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }
}

/// A change, with the request that makes it.
#[derive(Clone, Debug)]
pub struct Step<Op = Operation> {
    pub change: CloudChange,
    pub operation: Op,
    /// One request that covers this step and the adjacent steps with the same `batch`. Each step's own `operation` is
    /// sent only if the cloud refuses the batch.
    pub batch: Option<Op>,
}

impl<Op> Step<Op> {
    pub fn new(change: CloudChange, operation: Op) -> Self {
        Self { change, operation, batch: None }
    }
}

/// A request in one cloud's own types. It is data, and only that cloud's writer can send it.
#[derive(Clone, Debug)]
pub struct Operation(Arc<dyn Payload>);

trait Payload: Any + fmt::Debug + Send + Sync {}

impl<T: Any + fmt::Debug + Send + Sync> Payload for T {}

impl Operation {
    pub fn new<T: Any + fmt::Debug + Send + Sync>(request: Arc<T>) -> Self {
        Self(request)
    }

    /// Fails if it was planned by another kind of cloud.
    pub fn get<T: Any>(&self) -> Result<&T, WriteError> {
        let payload: &dyn Any = &*self.0;
        let foreign =
            || CloudError::new(ErrorKind::BadAnswer, "the change was planned for another cloud").into();
        payload.downcast_ref().ok_or_else(foreign)
    }
}

/// Two are equal if they were made from the same `Arc`, as the steps of one batch are.
impl PartialEq for Operation {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Why a write did not take place, sorted by what to do next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteError {
    /// The object is busy, or not as it was read. Read again and plan again.
    Stale(String),
    /// The cloud understood and said no. The other changes go ahead.
    Refused(Box<Reason>),
    /// The write may have happened, so read before repeating it.
    Failed(CloudError),
}

impl WriteError {
    pub fn refused(cause: impl Into<String>, fix: impl Into<crate::Fix>) -> Self {
        Self::Refused(Reason::because(cause, fix))
    }

    pub fn cause(&self) -> String {
        crate::printable(match self {
            Self::Stale(answer) => answer,
            Self::Refused(why) => &why.cause,
            Self::Failed(error) => &error.detail,
        })
    }
}

impl From<CloudError> for WriteError {
    fn from(error: CloudError) -> Self {
        Self::Failed(error)
    }
}
