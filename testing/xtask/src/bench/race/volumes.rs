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
use crate::bench::driver::{Environment, LOCAL, NODES, VOLUMES};
use crate::bench::fixture::{STEP_TIMEOUT, supervise};
use crate::output::note;

pub(super) const TIME: Measure =
    Measure { name: "Twenty volumes, s", digits: 2, limit: Some(1.0), tuned_limit: None };
pub(super) const CALLS: Measure =
    Measure { name: "Cloud calls for them", digits: 0, limit: Some(1.0), tuned_limit: None };

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    super::cloud_volumes::measure(args, standings).await?;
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
    let environment = Environment::start(30).await?;
    let program = match entrant {
        Entrant::Kubemoor => environment.kubemoor("controller", &environment.cluster.url()).await?,
        _ => Peer::ProxmoxCsi.program(peer, &Peer::ProxmoxCsi.user(&environment.cluster).await?)?,
    };
    let (process, client) = environment.controller(program).await?;
    environment.sim.reset_calls();
    let start = Instant::now();
    // The sidecars, too, repeat a call that fails.
    let provide = async |(number, (node, _))| {
        let volume =
            wait_for("a volume", STEP_TIMEOUT, async || environment.provision(&client, LOCAL, number).await)
                .await?;
        wait_for("its attachment", STEP_TIMEOUT, async || client.attach(&volume, node).await).await
    };
    supervise(&process, try_join_all((0..VOLUMES).zip(NODES.into_iter().cycle()).map(provide))).await?;
    let (time, calls) = (start.elapsed(), environment.sim.calls());
    ensure!(environment.plugged() == VOLUMES, "the guests have {} volumes", environment.plugged());
    note(format!("Twenty volumes: {entrant} took {time:.2?} and {:?}", calls.by_route));
    Ok((time, calls.total))
}
