/// Why a request to the API server failed, sorted by what to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// Read again and plan again.
    #[error("the object has changed")]
    Conflict,
    #[error("{0}")]
    NotFound(String),
    /// RBAC or an admission policy denied the request.
    #[error("{0}")]
    Forbidden(String),
    /// The server understood and said no for another reason: a person has to act.
    #[error("{0}")]
    Refused(String),
    /// Try again later. A write may have happened.
    #[error("{0}")]
    Unavailable(String),
    #[error("this process does not hold the Lease")]
    NotLeader,
}

/// How a request ended, before it is sorted into an [`ApiError`].
#[derive(Debug)]
pub enum Failure {
    Status {
        code: u16,
        message: String,
    },
    /// No answer came, or a broken one.
    NoAnswer(String),
    NotLeader,
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        Self::NoAnswer(crate::connect::cause(&error))
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let (code, message) = match failure {
            Failure::Status { code, message } => (code, message),
            Failure::NoAnswer(cause) => return Self::Unavailable(cause),
            Failure::NotLeader => return Self::NotLeader,
        };
        match code {
            // Retry a 401: during a token rotation it is temporary, and advice about roles would not help with a wrong
            // token.
            401 => Self::Unavailable(format!("the API server does not accept the credentials: {message}")),
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict,
            // A broken admission webhook is answered with 500, and stays broken until a person acts.
            500 if message.contains("webhook") => Self::Refused(message),
            408 | 410 | 429 | 500.. => Self::Unavailable(message),
            _ => Self::Refused(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_must_change_is_a_refusal() {
        for (code, message, is_refusal) in [
            (500, "etcdserver: leader changed", false),
            (401, "Unauthorized", false),
            (500, "Internal error occurred: failed calling webhook \"a.example\"", true),
            (422, "spec.providerID: Forbidden", true),
        ] {
            let error = ApiError::from(Failure::Status { code, message: message.to_owned() });
            assert_eq!(matches!(error, ApiError::Refused(_)), is_refusal, "{message}");
        }
    }
}
