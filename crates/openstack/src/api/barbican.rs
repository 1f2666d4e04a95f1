//! Whether a certificate exists.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::StatusCode;

use super::{CatalogCall, CatalogService, Fault, OpenStackApi, error};

impl OpenStackApi {
    /// Whether the certificate exists. Asks the catalog's Barbican and never the host in the reference, which must
    /// not receive the token.
    pub async fn has_certificate(&self, reference: &str) -> Result<bool, CloudError> {
        let mut segments = reference.trim_end_matches('/').rsplit('/');
        let (Some(id), Some(collection @ ("containers" | "secrets"))) = (segments.next(), segments.next())
        else {
            return Ok(false);
        };
        let answer = self
            .get(CatalogCall::new(CatalogService::KeyManager, "get_certificate", &[collection, id]))
            .await?;
        match answer.status {
            // A 403 also shows that it exists. A trial listener later checks whether Octavia can use it.
            StatusCode::OK | StatusCode::FORBIDDEN => Ok(true),
            _ if Fault::is_not_found(&answer) => Ok(false),
            _ => Err(error(&answer)),
        }
    }
}
