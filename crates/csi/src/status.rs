use kubemoor_provider::volumes::{Refusal, VolumeError};
use tonic::{Code, Status};

/// A backend's error as a gRPC status.
pub fn of(error: VolumeError) -> Status {
    let code = match error.refusal {
        Refusal::Invalid => Code::InvalidArgument,
        Refusal::NotFound => Code::NotFound,
        Refusal::Conflict => Code::AlreadyExists,
        Refusal::Blocked => Code::FailedPrecondition,
        Refusal::Exhausted => Code::ResourceExhausted,
        Refusal::OutOfRange => Code::OutOfRange,
        Refusal::Denied => Code::PermissionDenied,
        Refusal::Failed => Code::Internal,
        Refusal::Busy => Code::Aborted,
        Refusal::Unavailable => Code::Unavailable,
    };
    Status::new(code, error.to_string())
}
