use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use futures::{StreamExt, stream};
use kubemoor_core::cloud::{CloudError, ErrorKind};

/// Bounded, as other clients need the API too; but no new Node is written until all are read.
const CONCURRENT_READS: usize = 32;

/// Reads from many VMs at once. A host that fails to answer is spared the rest of its reads, so that
/// it costs one timeout and not one for each VM.
pub(crate) async fn read_each<T, F>(
    targets: Vec<(u32, String)>,
    read: impl Fn(String, u32) -> F,
) -> Vec<(u32, Result<T, CloudError>)>
where
    F: Future<Output = Result<T, CloudError>>,
{
    let dead_hosts = Mutex::new(BTreeMap::<String, CloudError>::new());
    let dead_hosts = || dead_hosts.lock().unwrap_or_else(PoisonError::into_inner);
    let (read, dead_hosts) = (&read, &dead_hosts);
    let reads = stream::iter(targets).map(|(vmid, host)| async move {
        if let Some(error) = dead_hosts().get(&host) {
            return (vmid, Err(error.clone()));
        }
        let outcome = read(host.clone(), vmid).await;
        if let Err(error @ CloudError { kind: ErrorKind::Unreachable | ErrorKind::Unauthorized, .. }) =
            &outcome
        {
            dead_hosts().insert(host, error.clone());
        }
        (vmid, outcome)
    });
    reads.buffer_unordered(CONCURRENT_READS).collect().await
}
