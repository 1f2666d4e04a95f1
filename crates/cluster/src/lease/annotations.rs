//! Small values that must outlive the process, kept on a Lease, as the Go programs' roles allow little else.

use super::record::LeaseRecord;
use crate::{ApiError, Cluster};

/// The Lease is renewed every few seconds, so a conflict is normal, and several in a row are not.
const MAX_TRIES: usize = 5;

#[derive(Clone)]
pub struct LeaseAnnotations(pub(super) LeaseRecord);

impl Cluster {
    /// Of a Lease in the process's own namespace. The first change creates it.
    pub fn lease_annotations(&self, name: String) -> LeaseAnnotations {
        LeaseAnnotations(LeaseRecord {
            cluster: self.clone(),
            namespace: self.default_namespace().to_owned(),
            name,
        })
    }
}

impl LeaseAnnotations {
    /// Empty if there is no such annotation, or no Lease.
    pub async fn get(&self, key: &str) -> Result<String, ApiError> {
        Ok(self.0.read().await?.metadata.annotations.remove(key).unwrap_or_default())
    }

    /// Changes one annotation atomically, and returns what it was. An empty value stands for none.
    pub async fn update(&self, key: &str, change: impl Fn(&str) -> String) -> Result<String, ApiError> {
        for _ in 0..MAX_TRIES {
            let mut lease = self.0.read().await?;
            let before = lease.metadata.annotations.remove(key).unwrap_or_default();
            let after = change(&before);
            if after == before {
                return Ok(before);
            }
            lease.metadata.annotations.extend((!after.is_empty()).then(|| (key.to_owned(), after)));
            match self.0.write(lease).await {
                Err(ApiError::Conflict) => {}
                outcome => return outcome.map(|_| before),
            }
        }
        Err(ApiError::Conflict)
    }
}
