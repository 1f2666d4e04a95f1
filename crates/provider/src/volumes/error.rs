use std::fmt;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_core::{Code, printable};

/// What the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The request can never succeed as it is.
    Invalid,
    /// The cloud itself says that there is no such thing.
    NotFound,
    /// It exists, and is not what was asked for.
    Conflict,
    /// Somebody has to change something first.
    Blocked,
    /// There is no room here. There may be elsewhere.
    Exhausted,
    OutOfRange,
    Denied,
    /// The operation failed, and left nothing behind.
    Failed,
    /// The work is under way. Ask again.
    Busy,
    /// Try again later. A write may have happened.
    Unavailable,
}

/// Why something was not done to a volume, with the remedy. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeError {
    pub refusal: Refusal,
    pub cause: String,
    pub fix: String,
    /// Set if the fault lies in the storage, and so affects every claim of the StorageClass.
    pub code: Option<Code>,
}

pub type Result<T> = std::result::Result<T, VolumeError>;

impl VolumeError {
    pub fn new(refusal: Refusal, cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self { refusal, cause: printable(cause.as_ref()), fix: printable(fix.as_ref()), code: None }
    }

    pub fn invalid(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Refusal::Invalid, cause, fix)
    }

    pub fn blocked(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Refusal::Blocked, cause, fix)
    }

    pub fn busy(cause: impl AsRef<str>) -> Self {
        Self::new(Refusal::Busy, cause, "wait; it is tried again")
    }

    pub fn unavailable(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::new(Refusal::Unavailable, cause, fix)
    }

    /// Whether the work may have begun, and the same request is to be made again.
    pub fn may_pass(&self) -> bool {
        matches!(self.refusal, Refusal::Busy | Refusal::Unavailable)
    }

    /// Prefixes the cause with what was being attempted.
    #[must_use]
    pub fn during(self, attempt: impl fmt::Display) -> Self {
        Self { cause: format!("{attempt}: {}", self.cause), ..self }
    }

    #[must_use]
    pub fn refused_as(self, refusal: Refusal) -> Self {
        Self { refusal, ..self }
    }

    #[must_use]
    pub fn coded(self, code: Code) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl From<CloudError> for VolumeError {
    fn from(error: CloudError) -> Self {
        let refusal = match error.kind {
            ErrorKind::Forbidden => Refusal::Denied,
            ErrorKind::NoRoom => Refusal::Exhausted,
            ErrorKind::Blocked => Refusal::Blocked,
            _ => Refusal::Unavailable,
        };
        Self::new(refusal, &error.detail, error.finding("").fix)
    }
}

impl fmt::Display for VolumeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Fix: {}", self.cause, self.fix)
    }
}

impl std::error::Error for VolumeError {}
