use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use kubemoor_core::cloud::{CloudError, ErrorKind};
use tokio::time::Instant;

/// A trade-off: other clients need the API too, but no new Node is initialised until all the VMs have been read.
const CONCURRENT_READS: usize = 32;
/// A host has three workers for privileged calls, and a silent agent holds one for three seconds.
/// The third is left for logins, disks and the web interface.
const AGENTS_PER_HOST: usize = 2;
/// How long silent agents may hold up a listing.
const AGENT_ROUND: Duration = Duration::from_secs(15);

/// Reads from many VMs concurrently. Once a host fails to answer, its remaining reads are skipped, so that it costs one
/// timeout instead of one for each VM.
pub(crate) async fn read_each<T, F>(
    targets: Vec<(u32, String)>,
    read: impl Fn(String, u32) -> F,
) -> Vec<(u32, Result<T, CloudError>)>
where
    F: Future<Output = Result<T, CloudError>>,
{
    read_until(None, CONCURRENT_READS, targets, read).await
}

/// Like [`read_each`], but for guest agents, in the order given. VMs not reached within [`AGENT_ROUND`] are left out.
pub(crate) async fn ask_agents<T, F>(
    targets: Vec<(u32, String)>,
    ask: impl Fn(String, u32) -> F,
) -> Vec<(u32, Result<T, CloudError>)>
where
    F: Future<Output = Result<T, CloudError>>,
{
    let mut by_host = BTreeMap::<String, Vec<_>>::new();
    for (vmid, host) in targets {
        by_host.entry(host.clone()).or_default().push((vmid, host));
    }
    let deadline = Some(Instant::now() + AGENT_ROUND);
    let hosts = by_host.into_values().map(|targets| read_until(deadline, AGENTS_PER_HOST, targets, &ask));
    join_all(hosts).await.into_iter().flatten().collect()
}

async fn read_until<T, F>(
    deadline: Option<Instant>,
    at_once: usize,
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
            return Some((vmid, Err(error.clone())));
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return None;
        }
        let outcome = read(host.clone(), vmid).await;
        if let Err(error @ CloudError { kind: ErrorKind::Unreachable | ErrorKind::Unauthorized, .. }) =
            &outcome
        {
            dead_hosts().insert(host, error.clone());
        }
        Some((vmid, outcome))
    });
    reads.buffer_unordered(at_once).filter_map(std::future::ready).collect().await
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn silent_agents_leave_their_host_a_worker_and_hold_up_no_other_host() {
        let workers = &Semaphore::new(3);
        let silent = (100..200).map(|vmid| (vmid, "pve-1".to_owned()));
        let targets = silent.chain([(200, "pve-2".to_owned())]).collect();
        let began = Instant::now();
        let answers = ask_agents(targets, |host, _| async move {
            if host == "pve-1" {
                let _worker = workers.acquire().await.unwrap();
                assert!(workers.available_permits() > 0);
                tokio::time::sleep(Duration::from_secs(3)).await;
            }
            Ok(())
        });
        let mut asked: Vec<_> = answers.await.into_iter().map(|(vmid, _)| vmid).collect();
        asked.sort_unstable();
        assert_eq!(asked, (100..110).chain([200]).collect::<Vec<_>>());
        assert_eq!(began.elapsed(), AGENT_ROUND);
    }
}
