//! Twenty volumes are created and attached at once, to four VMs, by a driver that has just started.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kubemoor_testbed::{Peer, wait_for};

use super::entrant::Entrant;
use super::standings::{Measure, Standings};
use crate::bench::Args;
use crate::bench::cloud::Cloud;
use crate::bench::driver::{LOCAL, NODES, Site, VOLUMES};
use crate::bench::rig::{STEP_TIMEOUT, supervise};
use crate::output::note;

const TIME: Measure = Measure { name: "Twenty volumes, s", digits: 2, limit: Some(1.0), tuned_limit: None };
/// Most of Kubemoor's calls read every VM afresh before an attach, which the Go driver does not do.
const CALLS: Measure =
    Measure { name: "Cloud calls for them", digits: 0, limit: Some(1.0), tuned_limit: None };

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    let binary = args.peer(Peer::ProxmoxCsi).filter(|_| args.clouds().any(|cloud| cloud == Cloud::Proxmox));
    let Some(binary) = binary else { return Ok(()) };
    let mut samples = Vec::new();
    for entrant in (0..args.runs).flat_map(|_| [Entrant::Kubemoor, Entrant::Chart]) {
        samples.push((entrant, run(entrant, binary).await.with_context(|| format!("volumes: {entrant}"))?));
    }
    let cloud = Cloud::Proxmox.to_string();
    standings.add(TIME, &cloud, &samples, |(time, _)| time.as_secs_f64());
    standings.add(CALLS, &cloud, &samples, |&(_, calls)| calls as f64);
    Ok(())
}

async fn run(entrant: Entrant, peer: &Path) -> Result<(Duration, u64)> {
    let site = Site::start(30).await?;
    let program = match entrant {
        Entrant::Kubemoor => site.kubemoor("controller", &site.cluster.url()).await?,
        _ => Peer::ProxmoxCsi.program(peer, &Peer::ProxmoxCsi.user(&site.cluster).await?)?,
    };
    let (process, client) = site.controller(program).await?;
    site.sim.reset_calls();
    let start = Instant::now();
    // The sidecars, too, repeat a call that fails.
    let provide = async |(number, (node, _))| {
        let volume =
            wait_for("a volume", STEP_TIMEOUT, async || site.provision(&client, LOCAL, number).await).await?;
        wait_for("its attachment", STEP_TIMEOUT, async || client.attach(&volume, node).await).await
    };
    supervise(&process, try_join_all((0..VOLUMES).zip(NODES.into_iter().cycle()).map(provide))).await?;
    let (time, calls) = (start.elapsed(), site.sim.calls());
    ensure!(site.plugged() == VOLUMES, "the guests have {} volumes", site.plugged());
    note(format!("Twenty volumes: {entrant} took {time:.2?} and {:?}", calls.by_route));
    Ok((time, calls.total))
}
