//! A StatefulSet's volume leaves a stopped VM, under the real scheduler and controller manager.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubemoor_core::keys::OUT_OF_SERVICE_TAINT;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_sim::proxmox::Power;
use kubemoor_testbed::fixtures::{self, FAILOVER_CONTROLLERS, Ready};
use kubemoor_testbed::{ControlPlane, VOLUME_CONTROLLERS, wait_for};
use serde_json::json;

use super::Args;
use super::driver::{Environment, NODES, SHARED};
use super::fixture::{LEADER_LINE, STEP_TIMEOUT};
use super::report::{Report, Verdict};
use super::spread::Spread;
use crate::output::note;
use crate::table::Table;
use crate::{cargo, controller};

/// How long Kubernetes waits before it calls a silent Node not Ready.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(50);
const OWN_SECONDS: f64 = 15.0;
const WHOLE_SECONDS: f64 = 45.0;
const LEADER_DELAY_SECONDS: f64 = 60.0;
const POWER_READ: &str = "GET /nodes/{node}/qemu/{vmid}/status/current";

/// Times are in seconds from the Node turning not Ready.
struct Run {
    tainted: f64,
    attached: f64,
    /// The direct reads that were made while every Node was Ready.
    early_reads: u64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let (mut plain, mut leaderless) = (Vec::new(), Vec::new());
    for run in 1..=args.runs {
        note(format!("Failover, run {run}"));
        // Both mostly wait, so they can share the machine.
        let both = tokio::try_join!(one_run(false), one_run(true))?;
        plain.push(both.0);
        leaderless.push(both.1);
    }
    let spreads = |runs: &[Run]| {
        [Spread::of(runs.iter().map(|run| run.tainted)), Spread::of(runs.iter().map(|run| run.attached))]
    };
    let ([tainted, attached], [late_taint, late_attach]) = (spreads(&plain), spreads(&leaderless));
    let rows = [
        ["A VM stops".to_owned(), tainted.to_string(), attached.to_string()],
        ["The leader is killed too".to_owned(), late_taint.to_string(), late_attach.to_string()],
    ];
    report.add_table("Failover", &Table::new(["Case", "Tainted, s", "Volume attached elsewhere, s"], rows));
    let under = |limit: f64, case: &str, seconds: f64| Verdict {
        target: format!("Under {limit} s"),
        case: case.to_owned(),
        measured: format!("{seconds:.1} s"),
        is_met: seconds < limit,
    };
    let early_reads: u64 = plain.iter().map(|run| run.early_reads).sum();
    report.add_verdicts([
        under(OWN_SECONDS, "Failover, Kubemoor's own part", tainted.most),
        under(WHOLE_SECONDS, "Failover, until the volume is attached", attached.most),
        under(
            LEADER_DELAY_SECONDS,
            "Failover, the delay when the leader dies",
            late_attach.most - attached.least,
        ),
        Verdict {
            target: "No call for failover".to_owned(),
            case: "While every Node is Ready".to_owned(),
            measured: early_reads.to_string(),
            is_met: early_reads == 0,
        },
    ]);
    Ok(())
}

async fn one_run(kills_leader: bool) -> Result<Run> {
    let environment = Environment::on(ControlPlane::builder().scheduler(), 30).await?;
    let (cluster, sim, client) = (&environment.cluster, &environment.sim, environment.cluster.client());
    let _controllers = cluster.run_controllers(&[VOLUME_CONTROLLERS, FAILOVER_CONTROLLERS].concat())?;
    let (_driver, sidecars) =
        environment.controller(environment.kubemoor("controller", &cluster.url()).await?).await?;
    let account = cluster.user("manager", controller::rules()).await?;
    let replica = |name: &str| {
        let program = controller::program(&cargo::built("release", "kubemoor")?, &account);
        (program.args(["--cloud-provider=proxmox", "--secure-port=0"]))
            .flag("--cloud-config", cluster.dir().path().join("config.yaml"))
            .spawn(cluster.dir().path().join(format!("{name}.log")))
    };
    let leader = replica("leader")?;
    let leads = async || leader.log().contains(LEADER_LINE).then_some(()).context("it has not said so");
    leader.wait_until("the first replica to lead", STEP_TIMEOUT, leads).await?;
    let _standby = replica("standby")?;

    let volume = environment.provision(&sidecars, SHARED, 0).await?;
    bind_to_claim(cluster, "data").await?;
    fixtures::create_stateful_set(&client, "db", Some("data")).await?;
    let holder_other_than = async |vmid: Option<u32>| {
        let attach = async |node: &str| sidecars.attach(&volume, node).await.map(drop);
        fixtures::serve_attachments(&client, attach, async |node| sidecars.detach(&volume, node).await)
            .await?;
        let holds = |own: &u32| Some(*own) != vmid && sim.read(|pve| !pve.vms[own].plugged().is_empty());
        NODES.into_iter().find(|(_, own)| holds(own)).context("no such VM has it")
    };
    let (node, vmid) =
        wait_for("the volume to be attached", STEP_TIMEOUT, async || holder_other_than(None).await).await?;
    let nodes = Api::<Node>::all(client.clone());
    let in_use =
        json!({"status": {"volumesInUse": [format!("kubernetes.io/csi/{CSI_DRIVER}^{}", volume.volume_id)]}});
    nodes.patch_status(node, &PatchParams::default(), &Patch::Merge(in_use)).await?;

    sim.edit(|pve| pve.vm(vmid).power = Power::Stopped);
    sim.reset_calls();
    tokio::time::sleep(NODE_MONITOR_GRACE).await;
    let early_reads = sim.calls().to(POWER_READ);
    // This is the worst moment. A leader that died with the VM would have been replaced by now.
    if kills_leader {
        leader.kill();
    }
    fixtures::set_ready(&client, node, Ready::Unknown).await?;
    let start = Instant::now();
    let is_tainted = async || {
        let node = nodes.get(node).await?;
        controller::taints(&node)
            .iter()
            .find(|taint| taint.key == OUT_OF_SERVICE_TAINT)
            .cloned()
            .context("it is not")
    };
    wait_for("the Node to be tainted", STEP_TIMEOUT, is_tainted).await?;
    let tainted = start.elapsed().as_secs_f64();
    ensure!(sim.calls().to(POWER_READ) >= 2, "the proof was not counted");
    wait_for("the volume to move", STEP_TIMEOUT, async || holder_other_than(Some(vmid)).await).await?;
    Ok(Run { tainted, attached: start.elapsed().as_secs_f64(), early_reads })
}

/// Makes a claim for the cluster's only PersistentVolume.
async fn bind_to_claim(cluster: &ControlPlane, name: &str) -> Result<()> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim: PersistentVolumeClaim =
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    let claim = Api::default_namespaced(cluster.client()).create(&Default::default(), &claim).await?;
    let volumes = Api::<PersistentVolume>::all(cluster.client());
    let bound = Patch::Merge(json!({"spec": {"claimRef": {"name": name, "uid": claim.metadata.uid}}}));
    for volume in volumes.list(&Default::default()).await? {
        volumes.patch(&volume.metadata.name.unwrap_or_default(), &PatchParams::default(), &bound).await?;
    }
    Ok(())
}
