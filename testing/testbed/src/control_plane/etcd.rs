//! Puts a cluster back to an earlier state, by writing to etcd. That passes by finalizers, and needs no list of kinds.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(60);
/// etcd's default limit on the operations in a transaction.
const MOST_OPERATIONS: usize = 128;
/// A write that was under way when its client died can land after the first pass.
const MOST_PASSES: usize = 10;

/// Every key under `/registry/` with its value, both in Base64 as etcd's JSON gateway has them.
#[derive(Default)]
pub(super) struct Contents(BTreeMap<String, String>);

#[derive(Deserialize)]
struct Range {
    kvs: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    key: String,
    #[serde(default)]
    value: String,
}

async fn call(etcd_url: &str, method: &str, request: Value) -> Result<reqwest::Response> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    Ok(http.post(format!("{etcd_url}/v3/kv/{method}")).json(&request).send().await?.error_for_status()?)
}

impl Contents {
    pub(super) async fn read(etcd_url: &str) -> Result<Self> {
        // From "/registry/" up to "/registry0".
        let all = json!({"key": "L3JlZ2lzdHJ5Lw==", "range_end": "L3JlZ2lzdHJ5MA=="});
        let range: Range = call(etcd_url, "range", all).await?.json().await?;
        Ok(Self(range.kvs.into_iter().map(|entry| (entry.key, entry.value)).collect()))
    }

    pub(super) async fn restore(&self, etcd_url: &str) -> Result<()> {
        for _ in 0..MOST_PASSES {
            let Self(now) = Self::read(etcd_url).await?;
            let added = now.keys().filter(|key| !self.0.contains_key(*key));
            let changed = self.0.iter().filter(|(key, value)| now.get(*key) != Some(value));
            let operations: Vec<_> = added
                .map(|key| json!({"request_delete_range": {"key": key}}))
                .chain(changed.map(|(key, value)| json!({"request_put": {"key": key, "value": value}})))
                .collect();
            if operations.is_empty() {
                return Ok(());
            }
            for some in operations.chunks(MOST_OPERATIONS) {
                call(etcd_url, "txn", json!({"success": some})).await?;
            }
        }
        bail!("something still writes to the cluster")
    }
}
