//! Whether a certificate exists.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::StatusCode;

use super::{CatalogCall, CatalogService, Fault, OpenStackApi, error};

impl OpenStackApi {
    /// Asks the catalog's Barbican, and never the host in the reference: the token must not go there.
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
            // It exists. Whether Octavia can use it is tried before anything depends on it.
            StatusCode::OK | StatusCode::FORBIDDEN => Ok(true),
            _ if Fault::is_not_found(&answer) => Ok(false),
            _ => Err(error(&answer)),
        }
    }
}
