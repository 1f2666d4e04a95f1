//! All Nodes join at once.

use std::iter;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::{try_join, try_join_all};
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kubemoor_testbed::{ControlPlane, Process};
use tokio::sync::Mutex;

use super::entrant::{Course, Entrant, Track};
use super::standings::{Measure, Standings};
use crate::bench::Args;
use crate::bench::cloud::Cloud;
use crate::bench::fixture::{Fixture, STEP_TIMEOUT, supervise_for};
use crate::bench::observer::Labelled;
use crate::bench::report::mebibytes;
use crate::controller::{provider_id, taints};
use crate::output::note;

const TIME: Measure =
    Measure { name: "All Nodes join, s", digits: 1, limit: Some(0.1), tuned_limit: Some(1.0) };
const MEMORY: Measure =
    Measure { name: "Peak memory meanwhile, MiB", digits: 1, limit: Some(0.25), tuned_limit: None };
const PATIENCE_A_NODE: Duration = Duration::from_secs(1);

struct Sample {
    cloud: Cloud,
    entrant: Entrant,
    time: Duration,
    peak_mib: f64,
}

/// An entrant that is running, in a cluster that has no Nodes yet.
struct Runner<'a> {
    cloud: Cloud,
    entrant: Entrant,
    process: Process,
    track: Track<'a>,
}

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    let (mut samples, registering) = (Vec::new(), Mutex::new(()));
    let each_run = || args.courses().flat_map(|course| iter::repeat_n(course, args.runs.into()));
    for course in each_run() {
        for entrant in [Entrant::Kubemoor, Entrant::Tuned] {
            samples.push(Runner::start(course, entrant, args.nodes).await?.run(&registering).await?);
        }
    }
    // With its chart's flags a peer waits for minutes on its own rate limit, so those runs overlap.
    let mut runners = Vec::new();
    for course in each_run() {
        runners.push(Runner::start(course, Entrant::Chart, args.nodes).await?);
    }
    samples.extend(try_join_all(runners.into_iter().map(|runner| runner.run(&registering))).await?);

    for Course { cloud, .. } in args.courses() {
        let here = samples.iter().filter(|sample| sample.cloud == cloud);
        let here: Vec<_> = here.map(|sample| (sample.entrant, sample)).collect();
        standings.add(TIME, &cloud.to_string(), &here, |sample| sample.time.as_secs_f64());
        standings.add(MEMORY, &cloud.to_string(), &here, |sample| sample.peak_mib);
    }
    Ok(())
}

impl<'a> Runner<'a> {
    async fn start(course: Course<'a>, entrant: Entrant, nodes: u16) -> Result<Self> {
        let fixture = Fixture::start(ControlPlane::builder(), course.cloud, nodes).await?.with_ready_nodes();
        let track = Track::new(course, fixture).await?;
        let process = track.fixture.spawn(track.program(entrant, &track.fixture.fleet)?)?;
        track.fixture.wait_until_idle(&process, entrant.ready_line()).await?;
        Ok(Self { cloud: course.cloud, entrant, process, track })
    }

    /// Timed from the first creation to the last initialised Node. One cluster registers Nodes at a time.
    async fn run(self, registering: &Mutex<()>) -> Result<Sample> {
        let Self { cloud, entrant, process, track: Track { fixture, .. } } = self;
        let nodes = fixture.fleet.nodes.len();
        let turn = registering.lock().await;
        let initialised = Labelled::initialised(fixture.cluster.client()).await?;
        let start = Instant::now();
        let register = async {
            let _turn = turn;
            fixture.create_nodes().await
        };
        let patience = STEP_TIMEOUT + PATIENCE_A_NODE * u32::try_from(nodes)?;
        let joined = supervise_for(patience, &process, try_join(register, initialised.finish(nodes))).await;
        let time = joined.with_context(|| format!("{cloud}, all Nodes join: {entrant}"))?.1 - start;
        let (peak_mib, cpu_time) = (mebibytes(process.peak_memory()?), process.cpu_time()?);
        process.kill();

        for node in Api::<Node>::all(fixture.cluster.client()).list(&ListParams::default()).await? {
            let is_done = provider_id(&node).is_some() && taints(&node).is_empty();
            ensure!(is_done, "{entrant} left {} uninitialised", node.name_any());
        }
        let calls = fixture.fleet.calls().total;
        note(format!(
            "{cloud}, all Nodes join: {entrant} took {time:.2?}, {cpu_time:?} of CPU and {calls} calls"
        ));
        Ok(Sample { cloud, entrant, time, peak_mib })
    }
}
