//! The scenario in which nothing happens but heartbeats. It is not timed, so it can afford an audit log.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kubemoor_testbed::{ControlPlane, Requests, fixtures};

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, KUBELET_CONCURRENCY, supervise};
use super::observer::Observer;
use super::report::{Report, Verdict, mebibytes};
use crate::output::note;
use crate::table::Table;

const SYNC_PERIOD: Duration = Duration::from_secs(2);
/// The first may have begun before the rest, and the last may not be acted on yet. Two lie between.
const LISTINGS: u64 = 4;

struct Rest {
    cloud: Cloud,
    span: Duration,
    listings: u64,
    heartbeats: usize,
    writes_before: usize,
    writes: Requests,
    peak_mib: f64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let mut all = Vec::new();
    for cloud in args.clouds() {
        let rest = watch(cloud, args.nodes).await.with_context(|| format!("{cloud}, at rest"))?;
        note(format!("{cloud}, at rest: {} writes in {:.0?}", rest.writes.len(), rest.span));
        for write in rest.writes.iter().take(5) {
            note(format!("  {write:?}"));
        }
        all.push(rest);
    }
    let title = format!("At rest (sync period: {SYNC_PERIOD:?})");
    let heading =
        ["Cloud", "Span, s", "Listings", "Heartbeats", "Writes before", "Writes at rest", "Peak MiB"];
    report.add_table(&title, &Table::new(heading, all.iter().map(Rest::row)));
    report.add_verdicts(all.iter().flat_map(Rest::verdicts));
    Ok(())
}

async fn watch(cloud: Cloud, nodes: u16) -> Result<Rest> {
    let fixture = Fixture::start(ControlPlane::builder().audit(), cloud, nodes).await?;
    fixture.create_nodes().await?;
    let observer = Observer::start(fixture.cluster.client()).await?;
    let kubemoor =
        fixture.spawn(fixture.kubemoor()?.flag("--cloud-sync-period", format!("{SYNC_PERIOD:?}")))?;
    supervise(&kubemoor, observer.finish(nodes.into())).await?;

    let (before, listings_before, start) = (fixture.writes()?, fixture.fleet.listings(), Instant::now());
    let listings = || fixture.fleet.listings() - listings_before;
    let names: Vec<_> = fixture.verified_nodes().await?.iter().map(ResourceExt::name_any).collect();
    // Listings are counted, not periods, as a cloud's rate budget may stretch those.
    let heartbeats = supervise(&kubemoor, beat_until(&fixture, &names, || listings() >= LISTINGS)).await?;
    Ok(Rest {
        cloud,
        span: start.elapsed(),
        listings: listings(),
        heartbeats,
        writes_before: before.len(),
        writes: fixture.writes()?.since(&before),
        peak_mib: mebibytes(kubemoor.peak_memory()?),
    })
}

/// Has every Node heartbeat, at most once a period, until `is_over`. Returns the number of heartbeats.
async fn beat_until(fixture: &Fixture, names: &[String], is_over: impl Fn() -> bool) -> Result<usize> {
    let client = fixture.cluster.client();
    let mut rounds = tokio::time::interval(SYNC_PERIOD);
    let mut heartbeats = 0;
    while heartbeats == 0 || !is_over() {
        rounds.tick().await;
        let round = stream::iter(names).map(|name| fixtures::heartbeat(&client, name));
        round.buffer_unordered(KUBELET_CONCURRENCY).try_for_each(async |_| Ok(())).await?;
        heartbeats += names.len();
    }
    Ok(heartbeats)
}

impl Rest {
    fn row(&self) -> [String; 7] {
        [
            self.cloud.to_string(),
            self.span.as_secs().to_string(),
            self.listings.to_string(),
            self.heartbeats.to_string(),
            self.writes_before.to_string(),
            self.writes.len().to_string(),
            format!("{:.1}", self.peak_mib),
        ]
    }

    fn verdicts(&self) -> [Verdict; 2] {
        let case = format!("{}, at rest", self.cloud);
        let writes = Verdict {
            target: "No Kubernetes writes".to_owned(),
            case: case.clone(),
            measured: self.writes.len().to_string(),
            is_met: self.writes.is_empty(),
        };
        [writes, Verdict::on_memory(case, self.peak_mib)]
    }
}
