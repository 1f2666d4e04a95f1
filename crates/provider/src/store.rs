use async_trait::async_trait;

/// Turns a stored value into the next. An empty value stands for none.
pub type Edit<'a> = dyn Fn(&str) -> String + Send + Sync + 'a;

/// Small values that outlive the process. Anyone who can read the cluster's Leases can read them.
#[async_trait]
pub trait StateStore: Send + Sync {
    /// Atomically changes the value under `key`, which must be a valid annotation key. Returns the previous value.
    async fn update(&self, key: &str, edit: &Edit<'_>) -> Result<String, String>;
}
