//! Asks the API server who a caller is and what it may read, as the Go controllers do for `/metrics`.

use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{
    NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::core::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{ApiError, Cluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReviewVerdict {
    Allowed,
    Unauthenticated,
    Denied,
}

impl Cluster {
    /// Whether the bearer of `token` may `get` the non-resource URL `path`.
    pub async fn review(&self, token: &str, path: &str) -> Result<ReviewVerdict, ApiError> {
        let spec = TokenReviewSpec { token: Some(token.to_owned()), ..TokenReviewSpec::default() };
        let review = TokenReview { spec, ..TokenReview::default() };
        let status = self.submit("/apis/authentication.k8s.io/v1/tokenreviews", &review).await?.status;
        let Some(user) =
            status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user)
        else {
            return Ok(ReviewVerdict::Unauthenticated);
        };

        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes {
                path: Some(path.to_owned()),
                verb: Some("get".to_owned()),
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let status = self.submit("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await?.status;
        Ok(if status.is_some_and(|status| status.allowed) {
            ReviewVerdict::Allowed
        } else {
            ReviewVerdict::Denied
        })
    }

    async fn submit<R: Serialize + DeserializeOwned>(&self, path: &str, review: &R) -> Result<R, ApiError> {
        let body = serde_json::to_vec(review).map_err(|error| ApiError::Refused(error.to_string()))?;
        self.call(Request::new(path).create(&PostParams::default(), body)).object().await
    }
}
