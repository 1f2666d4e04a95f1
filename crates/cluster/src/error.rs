/// Why a request to the API server failed, sorted by what to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    /// Read again and plan again.
    #[error("the object has changed")]
    Conflict,
    #[error("{0}")]
    NotFound(String),
    /// A role or an admission policy says no.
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

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
            return Self::Unavailable(causes.last().map(ToString::to_string).unwrap_or_default());
        };
        let message = status.message.clone();
        match status.code {
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict,
            429 | 502..=504 => Self::Unavailable(message),
            _ => Self::Refused(message),
        }
    }
}
