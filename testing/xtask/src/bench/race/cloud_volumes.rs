//! Hetzner and Cinder: twenty volumes are created and attached at once, to four servers; and a Node's pod at rest.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kubemoor_csi::proto::NodeGetCapabilitiesRequest;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_sim::hetzner::{self, Hetzner};
use kubemoor_sim::openstack::{self, OpenStack};
use kubemoor_sim::{Calls, HetznerSim, OpenStackSim};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{ControlPlane, Peer, Process, Program, host, wait_for};

use super::entrant::Entrant;
use super::standings::{Measure, Standings};
use super::volumes::{CALLS, TIME};
use crate::bench::Args;
use crate::bench::cloud::{self, Cloud};
use crate::bench::driver::VOLUMES;
use crate::bench::fixture::{STEP_TIMEOUT, supervise};
use crate::cargo;
use crate::controller::ALLOCATOR_SETTING;
use crate::output::note;
use crate::sidecars::{self, Sidecars};

/// How long the cloud takes to make or attach one volume.
const WORK: Duration = Duration::from_secs(1);
/// The sidecars' first pause after a failed call. It doubles.
const RETRY: Duration = Duration::from_secs(1);
const SERVERS: u64 = 4;
const MEMORY: Measure =
    Measure { name: "A Node's CSI pod, MiB", digits: 1, limit: Some(0.25), tuned_limit: None };
/// The variables that name the two other containers of a Go chart's node pod.
const NODE_SIDECARS: [&str; 2] = ["KUBEMOOR_CSI_REGISTRAR", "KUBEMOOR_CSI_LIVENESS_PROBE"];

enum Simulator {
    Hetzner(HetznerSim),
    Cinder(OpenStackSim),
}

struct Track {
    cluster: ControlPlane,
    sim: Simulator,
    servers: Vec<String>,
    peer: Peer,
}

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    for (cloud, peer, calls) in
        [(Cloud::Hcloud, Peer::HcloudCsi, 0.5), (Cloud::Openstack, Peer::CinderCsi, 1.0)]
    {
        let Some(binary) = args.peer(peer).filter(|_| args.clouds().any(|one| one == cloud)) else {
            continue;
        };
        let (mut samples, mut pods) = (Vec::new(), Vec::new());
        for entrant in (0..args.runs).flat_map(|_| [Entrant::Kubemoor, Entrant::Chart]) {
            let track = Track::start(peer).await?;
            samples.push((
                entrant,
                track.provide(entrant, binary).await.with_context(|| format!("volumes: {entrant}"))?,
            ));
            if let [Some(registrar), Some(probe)] = NODE_SIDECARS.map(host::path_from_env) {
                pods.push((entrant, track.node_pod(entrant, [binary, &registrar, &probe]).await?));
            }
        }
        let cloud = cloud.to_string();
        standings.add(TIME, &cloud, &samples, |(time, _)| time.as_secs_f64());
        standings.add(Measure { limit: Some(calls), ..CALLS }, &cloud, &samples, |&(_, calls)| calls as f64);
        if pods.is_empty() {
            note(format!("A Node's pod is measured only with {}", NODE_SIDECARS.join(" and ")));
        } else {
            standings.add(MEMORY, &cloud, &pods, |&bytes| bytes as f64 / f64::from(1 << 20));
        }
    }
    Ok(())
}

async fn repeated<T>(call: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut pause = RETRY;
    loop {
        match call().await {
            Err(_) if pause < STEP_TIMEOUT => tokio::time::sleep(pause).await,
            outcome => return outcome,
        }
        pause *= 2;
    }
}

impl Track {
    async fn start(peer: Peer) -> Result<Self> {
        let (mut account, mut cloud, mut servers) = (Hetzner::default(), OpenStack::default(), Vec::new());
        for id in 1001..1001 + SERVERS {
            account.project().servers.insert(id, hetzner::Server::new(&id.to_string()));
            let uuid = cloud.region().add_server(openstack::Server::new(&id.to_string()));
            servers.push(if peer == Peer::HcloudCsi { id.to_string() } else { uuid });
        }
        (account.project().actions.duration, cloud.region().block_storage.duration) = (WORK, WORK);
        let sim = match peer {
            Peer::HcloudCsi => Simulator::Hetzner(HetznerSim::start_with(account, cloud::options()).await?),
            _ => Simulator::Cinder(OpenStackSim::start_with(cloud, cloud::options()).await?),
        };
        Ok(Self { cluster: ControlPlane::start().await?, sim, servers, peer })
    }

    /// The provider's name, the driver's, and the topology of every server.
    fn names(&self) -> (&'static str, &'static str, (&'static str, &'static str)) {
        match self.sim {
            Simulator::Hetzner(_) => ("hcloud", "csi.hetzner.cloud", ("csi.hetzner.cloud/location", "fsn1")),
            Simulator::Cinder(_) => {
                ("openstack", "cinder.csi.openstack.org", ("topology.cinder.csi.openstack.org/zone", "nova"))
            }
        }
    }

    fn calls(&self) -> Calls {
        match &self.sim {
            Simulator::Hetzner(sim) => sim.calls(),
            Simulator::Cinder(sim) => sim.calls(),
        }
    }

    fn kubemoor(&self, plugin: &str) -> Result<Program> {
        let program = Program::new(cargo::built("release", "kubemoor")?).args(["csi", plugin]);
        let program =
            program.flag("--cloud-provider", self.names().0).flag("--kubeconfig", self.cluster.kubeconfig());
        Ok(program.envs([ALLOCATOR_SETTING, ("ENABLE_METRICS", "false")]))
    }

    /// Both programs take the Go driver's way of naming the socket and the cloud.
    async fn serve(&self, name: &str, program: Program) -> Result<(Process, Sidecars)> {
        let dir = self.cluster.dir();
        let program = match &self.sim {
            Simulator::Hetzner(sim) => program.envs(sim.cloud_env()),
            Simulator::Cinder(sim) => {
                program.flag("--cloud-config", dir.write("cloud.conf", sim.cloud_config())?)
            }
        };
        let at = |address: &str| match self.sim {
            Simulator::Hetzner(_) => program.env("CSI_ENDPOINT", address),
            Simulator::Cinder(_) => program.flag("--endpoint", address),
        };
        sidecars::serve_by(dir.path(), name, at).await.map(|(process, channel)| (process, Sidecars(channel)))
    }

    /// The calls include those that a driver makes as it starts.
    async fn provide(&self, entrant: Entrant, binary: &Path) -> Result<(Duration, u64)> {
        let program = match entrant {
            Entrant::Kubemoor => self.kubemoor("controller")?,
            _ => self.peer.program(binary, &self.peer.user(&self.cluster).await?)?,
        };
        let ((process, client), (_, driver, place)) =
            (self.serve("controller", program).await?, self.names());
        let start = Instant::now();
        let provide = async |(number, server): (usize, &String)| {
            let name = format!("pvc-00000000-0000-4000-8000-{number:012}");
            let volume =
                repeated(async || client.create(sidecars::order_in(&name, &[], &[place])).await).await?;
            sidecars::record(&self.cluster.client(), driver, &name, &volume).await?;
            repeated(async || client.publish(&volume, server).await).await
        };
        supervise(&process, try_join_all((0..VOLUMES).zip(self.servers.iter().cycle()).map(provide))).await?;
        let (time, calls) = (start.elapsed(), self.calls());
        let attached = match &self.sim {
            Simulator::Hetzner(sim) => {
                sim.edit(|all| all.project().volumes.values().filter_map(|one| one.server).count())
            }
            Simulator::Cinder(sim) => sim.edit(|all| {
                all.region().block_storage.volumes.values().flat_map(|one| one.servers()).count()
            }),
        };
        ensure!(attached == VOLUMES, "the servers have {attached} volumes");
        note(format!("Twenty volumes: {entrant} took {time:.2?} and {:?}", calls.by_route));
        Ok((time, calls.total))
    }

    /// The peak resident memory of the pod's processes, once each serves.
    async fn node_pod(&self, entrant: Entrant, [driver, registrar, probe]: [&Path; 3]) -> Result<u64> {
        let (dir, (_, name, (key, value))) = (self.cluster.dir().path(), self.names());
        let socket = dir.join("node.sock");
        let registering = |program: Program| {
            program.flag("--kubelet-registration-path", &socket).flag("--plugin-registration-path", dir)
        };
        let program = match (entrant, self.peer) {
            (Entrant::Kubemoor, _) => {
                let provider_id = format!("{}://{}", self.names().0, self.servers[0]);
                NodeBuilder::new("a")
                    .provider_id(provider_id)
                    .label(key, value)
                    .create(&self.cluster.client())
                    .await?;
                registering(self.kubemoor("node")?).args(["--node-id=a", "--health-address=127.0.0.1:0"])
            }
            (_, Peer::HcloudCsi) => Program::new(driver)
                .arg("-node")
                .env("HTTP_PROXY", format!("http://127.0.0.1:{}", Peer::serve_hetzner_metadata().await?))
                .env("ENABLE_METRICS", "false"),
            _ => Program::new(driver).arg("--provide-controller-service=false"),
        };
        let (plugin, Sidecars(channel)) = self.serve("node", program).await?;
        NodeClient::new(channel).node_get_capabilities(NodeGetCapabilitiesRequest {}).await?;
        let mut pod = vec![plugin];
        if entrant != Entrant::Kubemoor {
            let sidecar = |path| Program::new(path).flag("--csi-address", &socket);
            pod.push(registering(sidecar(registrar)).spawn(dir.join("registrar.log"))?);
            let probe = sidecar(probe).arg("--http-endpoint=127.0.0.1:0").spawn(dir.join("probe.log"))?;
            probe
                .wait_until("the probe to serve", STEP_TIMEOUT, async || {
                    probe.log().contains(name).then_some(()).context("it has not")
                })
                .await?;
            pod.push(probe);
        }
        let is_offered = async || Ok(dir.join(format!("{name}-reg.sock")).symlink_metadata()?);
        wait_for("the registration socket", STEP_TIMEOUT, is_offered).await?;
        pod.iter().map(Process::peak_memory).sum()
    }
}
