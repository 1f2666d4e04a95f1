//! The scenario in which a NodeGroup of all Nodes is edited. Its writes are counted in the audit log.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::{ControlPlane, Process};

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, LEADER_LINE, STEP_TIMEOUT, supervise};
use super::observer::{Labelled, Observer};
use super::report::{Report, Verdict, mebibytes};
use crate::group;
use crate::output::note;
use crate::table::Table;

const GROUP: &str = "all";
const SELECTOR: &str = r#"selector: {names: ["*"]}"#;
const BEFORE: [&str; 2] = [SELECTOR, "labels: {tier: gold, old: x}"];
const AFTER: [&str; 3] = [SELECTOR, "labels: {tier: silver}", "taints: [{key: tier, effect: NoSchedule}]"];

struct Edit {
    cloud: Cloud,
    nodes: usize,
    time: Duration,
    node_writes: usize,
    /// All but those to the Nodes, the group's status and the Lease.
    other_writes: usize,
    status_writes: usize,
    cloud_calls: u64,
    peak_mib: f64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let mut all = Vec::new();
    for cloud in args.clouds() {
        let edit = edit(cloud, args.nodes).await.with_context(|| format!("{cloud}, group edit"))?;
        note(format!("{cloud}, group edit: {} writes to Nodes in {:.2?}", edit.node_writes, edit.time));
        all.push(edit);
    }
    let title = format!("One edit to a NodeGroup of {} Nodes", args.nodes);
    let heading =
        ["Cloud", "Time, s", "Node writes", "Status writes", "Other writes", "Cloud calls", "Peak MiB"];
    report.add_table(&title, &Table::new(heading, all.iter().map(Edit::row)));
    report.add_verdicts(all.iter().flat_map(Edit::verdicts));
    Ok(())
}

async fn edit(cloud: Cloud, nodes: u16) -> Result<Edit> {
    let fixture = Fixture::start(ControlPlane::builder().audit(), cloud, nodes).await?;
    let (client, nodes) = (fixture.cluster.client(), usize::from(nodes));
    group::apply(&client, GROUP, &BEFORE).await?;
    fixture.create_nodes().await?;
    let observer = Observer::start(client.clone()).await?;
    // No listing falls due, so any call is the edit's.
    let kubemoor = fixture.spawn(fixture.kubemoor()?.arg("--cloud-sync-period=1h"))?;
    supervise(&kubemoor, observer.finish(nodes)).await?;
    settle(&fixture, &kubemoor).await?;

    let (writes, calls) = (fixture.writes()?, fixture.fleet.calls().total);
    let edited = Labelled::watch(client.clone(), "tier=silver,!old").await?;
    let start = Instant::now();
    group::apply(&client, GROUP, &AFTER).await?;
    let time = supervise(&kubemoor, edited.finish(nodes)).await? - start;
    settle(&fixture, &kubemoor).await?;

    let writes = fixture.writes()?.since(&writes);
    let (node_writes, status_writes) =
        (writes.count("patch", "nodes"), writes.count("patch", "nodegroups/status"));
    Ok(Edit {
        cloud,
        nodes,
        time,
        node_writes,
        other_writes: writes.len() - node_writes - status_writes,
        status_writes,
        cloud_calls: fixture.fleet.calls().total - calls,
        peak_mib: mebibytes(kubemoor.peak_memory()?),
    })
}

/// Waits until the group's status counts every Node, and nothing more is under way.
async fn settle(fixture: &Fixture, kubemoor: &Process) -> Result<()> {
    let counts_all = async || {
        let members = group::status(&fixture.cluster.client(), GROUP).await?.member_count;
        ensure!(members == fixture.fleet.nodes.len(), "it has {members} members");
        Ok(())
    };
    kubemoor.wait_until("the group's status", STEP_TIMEOUT, counts_all).await?;
    fixture.wait_until_idle(kubemoor, LEADER_LINE).await
}

impl Edit {
    fn row(&self) -> [String; 7] {
        [
            self.cloud.to_string(),
            format!("{:.2}", self.time.as_secs_f64()),
            self.node_writes.to_string(),
            self.status_writes.to_string(),
            self.other_writes.to_string(),
            self.cloud_calls.to_string(),
            format!("{:.1}", self.peak_mib),
        ]
    }

    fn verdicts(&self) -> [Verdict; 2] {
        let case = format!("{}, group edit", self.cloud);
        let writes = self.node_writes + self.other_writes;
        let cost = Verdict {
            target: "One write a Node and no cloud call".to_owned(),
            case: case.clone(),
            measured: format!("{writes} writes, {} calls", self.cloud_calls),
            is_met: writes == self.nodes && self.cloud_calls == 0,
        };
        [cost, Verdict::on_memory(case, self.peak_mib)]
    }
}
