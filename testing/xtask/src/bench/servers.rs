//! A NodeGroup grows from zero, and cluster-autoscaler's calls are answered.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kubemoor_autoscaler::proto::cloud_provider_client::CloudProviderClient;
use kubemoor_autoscaler::proto::{Empty, GroupId, NodeId, OneNode, Resize, Victims};
use kubemoor_core::servers::{Ledger, Phase};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{ControlPlane, Process};
use tonic::transport::{Channel, Endpoint};

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, KUBELET_CONCURRENCY, LEADER_LINE, STEP_TIMEOUT};
use super::report::{Report, Verdict};
use super::spread::Spread;
use crate::group;
use crate::output::note;
use crate::table::Table;

const GROUP: &str = "work";
const BURST: u32 = 100;
const MEMBERS: u32 = 1000;
const BURST_SECONDS: f64 = 5.0;
const CALL_MILLISECONDS: f64 = 100.0;

struct Scene {
    kubemoor: Process,
    client: CloudProviderClient<Channel>,
    fixture: Fixture,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for cloud in [Cloud::Proxmox, Cloud::Hcloud, Cloud::Openstack] {
        let (mut times, mut calls) = (Vec::new(), 0);
        for run in 1..=args.runs {
            note(format!("Servers on {cloud}, run {run}"));
            let scene = Scene::start(cloud).await?;
            let (before, start) = (scene.fixture.fleet.calls().total, Instant::now());
            scene.grow_by(BURST).await?;
            times.push(start.elapsed().as_secs_f64());
            calls = calls.max(scene.fixture.fleet.calls().total - before);
        }
        let times = Spread::of(times);
        rows.push([cloud.to_string(), times.to_string(), calls.to_string()]);
        report.add_verdicts([Verdict {
            target: format!("Under {BURST_SECONDS} s"),
            case: format!("{cloud}, from 0 to {BURST} servers"),
            measured: format!("{:.1} s", times.most),
            is_met: times.most < BURST_SECONDS,
        }]);
    }
    report.add_table(
        "From 0 to 100 servers",
        &Table::new(["Cloud", "All are accepted, s", "Cloud calls"], rows),
    );

    note("The autoscaler's calls");
    let (slowest, calls) = Scene::start(Cloud::Openstack).await?.autoscaler_calls().await?;
    let case = format!("The autoscaler's calls, with {MEMBERS} Nodes in the group");
    let most = slowest.iter().map(|(_, milliseconds)| *milliseconds).fold(0.0, f64::max);
    let rows =
        slowest.into_iter().map(|(call, milliseconds)| [call.to_owned(), format!("{milliseconds:.1}")]);
    report.add_table(&case, &Table::new(["Call", "Slowest, ms"], rows));
    report.add_verdicts([
        Verdict {
            target: format!("Under {CALL_MILLISECONDS} ms"),
            case: case.clone(),
            measured: format!("{most:.0} ms"),
            is_met: most < CALL_MILLISECONDS,
        },
        Verdict { target: "No cloud call".to_owned(), case, measured: calls.to_string(), is_met: calls == 0 },
    ]);
    Ok(())
}

async fn timed<T>(call: impl Future<Output = tonic::Result<T>>) -> Result<f64> {
    let start = Instant::now();
    call.await?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

impl Scene {
    async fn start(cloud: Cloud) -> Result<Self> {
        let fixture = Fixture::start(ControlPlane::builder(), cloud, 0).await?;
        let mut servers = fixture.fleet.allow_servers();
        servers["max"] = MEMBERS.into();
        group::apply(&fixture.cluster.client(), GROUP, &[&format!("servers: {servers}")]).await?;
        // The short grace only shortens a new leader's wait, and the long period keeps listings out of the count.
        let flags = [
            "--secure-port=0",
            "--manage-servers",
            "--autoscaler-address=127.0.0.1:0",
            "--node-deletion-grace=200ms",
            "--cloud-sync-period=10m",
        ];
        let kubemoor = fixture.spawn(fixture.kubemoor()?.args(flags))?;
        fixture.wait_until_idle(&kubemoor, LEADER_LINE).await?;
        let log = kubemoor.log();
        let address = log.split("listening address=").nth(1).and_then(|rest| rest.split_whitespace().next());
        let endpoint = Endpoint::from_shared(format!("http://{}", address.context("it does not listen")?))?;
        Ok(Self { kubemoor, client: CloudProviderClient::new(endpoint.connect().await?), fixture })
    }

    async fn until(&self, what: &str, holds: impl Fn(&Ledger) -> bool) -> Result<Ledger> {
        let check = async || {
            let ledger = group::ledger(&self.fixture.cluster.client(), GROUP).await?;
            ensure!(holds(&ledger), "{} servers, {:?}", ledger.count, ledger.failure);
            Ok(ledger)
        };
        self.kubemoor.wait_until(what, STEP_TIMEOUT, check).await
    }

    async fn grow_by(&self, count: u32) -> Result<Ledger> {
        self.client
            .clone()
            .node_group_increase_size(Resize { delta: count.try_into()?, id: GROUP.to_owned() })
            .await?;
        let are_accepted = |ledger: &Ledger| {
            ledger.count == count && ledger.list.iter().all(|record| record.phase == Phase::Joining)
        };
        self.until("the servers to be accepted", are_accepted).await
    }

    /// The slowest answer to each kind of call, and the cloud calls made during those that only read.
    async fn autoscaler_calls(&self) -> Result<(Vec<(&'static str, f64)>, u64)> {
        let (k8s, mut client) = (self.fixture.cluster.client(), self.client.clone());
        let records = self.grow_by(MEMBERS).await?.list;
        let join = async |record: &kubemoor_core::servers::ServerRecord| {
            let id = record.id.as_ref().context("it has no ID")?;
            NodeBuilder::new(&record.name).uninitialized().system_uuid(id).create(&k8s).await.map(drop)
        };
        stream::iter(&records).map(join).buffer_unordered(KUBELET_CONCURRENCY).try_collect::<()>().await?;
        self.until("the Nodes to be Ready", |ledger| ledger.up_to_date == MEMBERS).await?;
        self.fixture.wait_until_idle(&self.kubemoor, LEADER_LINE).await?;

        let (before, id) = (self.fixture.fleet.calls().total, || GroupId { id: GROUP.to_owned() });
        let nodes = records
            .into_iter()
            .map(|record| NodeId { provider_id: record.provider_id.unwrap_or_default(), name: record.name });
        let (nodes, mut for_node) = (Vec::from_iter(nodes), 0.0_f64);
        for node in &nodes {
            for_node =
                for_node.max(timed(client.node_group_for_node(OneNode { node: Some(node.clone()) })).await?);
        }
        let mut slowest = vec![
            ("NodeGroupForNode", for_node),
            ("Refresh", timed(client.refresh(Empty {})).await?),
            ("NodeGroups", timed(client.node_groups(Empty {})).await?),
            ("NodeGroupTargetSize", timed(client.node_group_target_size(id())).await?),
            ("NodeGroupNodes", timed(client.node_group_nodes(id())).await?),
            ("NodeGroupTemplateNodeInfo", timed(client.node_group_template_node_info(id())).await?),
        ];
        let calls = self.fixture.fleet.calls().total - before;
        let victims = Victims { nodes: nodes.into_iter().take(10).collect(), id: GROUP.to_owned() };
        slowest.push(("NodeGroupDeleteNodes", timed(client.node_group_delete_nodes(victims)).await?));
        self.until("ten servers to go", |ledger| ledger.count == MEMBERS - 10).await?;
        self.fixture.wait_until_idle(&self.kubemoor, LEADER_LINE).await?;
        let resize = Resize { delta: 1, id: GROUP.to_owned() };
        slowest.push(("NodeGroupIncreaseSize", timed(client.node_group_increase_size(resize)).await?));
        Ok((slowest, calls))
    }
}
