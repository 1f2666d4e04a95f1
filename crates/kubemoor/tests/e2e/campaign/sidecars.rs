//! Calls the CSI controller as the provisioner and the attacher do: one call at a time for each volume, repeated
//! until it succeeds.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::*;
use kubemoor_testbed::{Process, Program, wait_for};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::clouds::{Access, node_id};
use super::environment::Environment;
use super::script::Vendor;
use crate::csi::{capability, order, persistent_volume};
use crate::harness::PATIENCE;
use crate::volumes::Kind;

const FIRST_VMID: u32 = 100;
/// Volumes take turns on these.
pub const STORAGES: [(&str, &str); 3] = [("ceph", "rbd"), ("zfs", "zfspool"), ("nfs", "nfs")];
const RETRY: Duration = Duration::from_millis(250);
/// The attacher's is a minute.
const LIST_PERIOD: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_millis(50);

#[derive(Clone)]
struct Client {
    vendor: Vendor,
    driver: ControllerClient<Channel>,
    volumes: Api<PersistentVolume>,
}

type Claims = BTreeMap<u8, Arc<Mutex<Claim>>>;

pub fn vmid(node: u8) -> u32 {
    FIRST_VMID + u32::from(node)
}

fn storage(volume: u8) -> &'static str {
    STORAGES[usize::from(volume) % STORAGES.len()].0
}

/// On NFS, a VM can have a snapshot only if its disks are qcow2. Every other one there is.
fn is_qcow2(volume: u8) -> bool {
    storage(volume) == "nfs" && volume % 2 == 1
}

pub fn allows_vm_snapshot(volume: u8) -> bool {
    storage(volume) != "nfs" || is_qcow2(volume)
}

pub fn is_shared(volume: u8) -> bool {
    storage(volume) != "zfs"
}

pub fn volume_number(disk: &str) -> Option<u8> {
    disk.rsplit('-').next()?.split('.').next()?.parse().ok()
}

pub struct Sidecars {
    program: Box<dyn Fn() -> Process>,
    process: Process,
    /// Of the processes that were killed.
    logs: Vec<String>,
    client: Client,
    claims: Claims,
    /// The same, for the task that lists.
    listed: watch::Sender<Claims>,
    tasks: JoinSet<()>,
}

/// What Kubernetes would hold for one volume.
#[derive(Default)]
struct Claim {
    is_wanted: bool,
    wanted_on: Option<u8>,
    volume: Option<Volume>,
    /// A creation was not refused for good, so it is repeated even if the claim has gone.
    is_in_doubt: bool,
    /// The Nodes that it has a VolumeAttachment for.
    attachments: Vec<u8>,
    /// Where the present process has said that it is attached.
    confirmed_on: Option<u8>,
    restarts: u32,
    errors: Vec<String>,
}

#[derive(Clone, Copy)]
enum Call {
    Create,
    Publish(u8),
    Unpublish(u8),
    Delete,
}

impl Claim {
    fn next(&self) -> Option<Call> {
        if self.volume.is_none() {
            return (self.is_wanted || self.is_in_doubt).then_some(Call::Create);
        }
        let unwanted = self.attachments.iter().copied().find(|node| Some(*node) != self.wanted_on);
        let unconfirmed = self.wanted_on.filter(|_| self.confirmed_on != self.wanted_on);
        let deletion = (!self.is_wanted).then_some(Call::Delete);
        unwanted.map(Call::Unpublish).or(unconfirmed.map(Call::Publish)).or(deletion)
    }
}

/// As the provisioner judges it. Go's client reports a broken connection as `Unavailable`.
fn may_have_happened(status: &Status) -> bool {
    let codes = [Code::Cancelled, Code::DeadlineExceeded, Code::Unavailable, Code::Aborted];
    status.source().is_some() || codes.contains(&status.code())
}

/// A PersistentVolume that is there already, or gone already, is as wanted.
fn settled<T>(outcome: kube::Result<T>) -> Result<(), Status> {
    match outcome {
        Err(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
        outcome => outcome.map(drop).map_err(|error| Status::unavailable(error.to_string())),
    }
}

/// Returns the volume as it then is.
async fn send(
    Client { vendor, driver: mut client, volumes }: Client,
    n: u8,
    volume: Option<Volume>,
    call: Call,
) -> Result<Option<Volume>, Status> {
    let Volume { volume_id, volume_context, .. } = volume.clone().unwrap_or_default();
    let name = format!("pvc-{n}");
    match call {
        Call::Create => {
            let format = if is_qcow2(n) { "storageFormat=qcow2" } else { "" };
            let mut request = order(&name, &format!("storage={} {format}", storage(n)), "pve-1");
            let kind = (vendor != Vendor::Proxmox).then_some(if vendor == Vendor::Hetzner {
                Kind::Hetzner
            } else {
                Kind::Cinder
            });
            if let Some(kind) = kind {
                // Nova itself would attach a volume of this type to a second server.
                request.parameters = crate::csi::map("type=multi");
                let requisite = vec![Topology { segments: kind.topology() }];
                request.accessibility_requirements =
                    Some(TopologyRequirement { requisite, preferred: Vec::new() });
            }
            let volume = client.create_volume(request).await?.into_inner().volume.unwrap();
            let mut record = persistent_volume(&name, &volume);
            if let Some(kind) = kind {
                record["spec"]["csi"]["driver"] = json!(kind.driver());
            }
            record["spec"]["claimRef"] =
                json!({ "namespace": "default", "name": name, "uid": n.to_string() });
            settled(volumes.create(&Default::default(), &serde_json::from_value(record).unwrap()).await)?;
            Ok(Some(volume))
        }
        Call::Publish(node) => {
            let request = ControllerPublishVolumeRequest {
                volume_id,
                volume_context,
                node_id: node_id(vendor, node),
                volume_capability: Some(capability(Mode::SingleNodeWriter)),
                ..Default::default()
            };
            client.controller_publish_volume(request).await.map(|_| volume)
        }
        Call::Unpublish(node) => {
            let request = ControllerUnpublishVolumeRequest {
                volume_id,
                node_id: node_id(vendor, node),
                ..Default::default()
            };
            client.controller_unpublish_volume(request).await.map(|_| volume)
        }
        Call::Delete => {
            client.delete_volume(DeleteVolumeRequest { volume_id, ..Default::default() }).await?;
            settled(volumes.delete(&name, &Default::default()).await).map(|()| None)
        }
    }
}

/// Makes one call, and notes its outcome. Tells whether it succeeded.
async fn attempt(client: &Client, n: u8, claim: &Mutex<Claim>, call: Call) -> bool {
    let (volume, restarts) = {
        let mut claim = claim.lock().unwrap();
        match call {
            Call::Publish(node) if !claim.attachments.contains(&node) => claim.attachments.push(node),
            Call::Unpublish(node) => _ = claim.confirmed_on.take_if(|own| *own == node),
            Call::Create => claim.is_in_doubt = true,
            _ => {}
        }
        (claim.volume.clone(), claim.restarts)
    };
    let outcome = send(client.clone(), n, volume, call).await;
    let mut claim = claim.lock().unwrap();
    claim.is_in_doubt &= outcome.as_ref().is_err_and(may_have_happened);
    match (&outcome, call) {
        (Err(status), _) => {
            claim.errors.push(format!("volume {n}: {:?}: {}", status.code(), status.message()))
        }
        (Ok(_), Call::Publish(node)) => claim.confirmed_on = (restarts == claim.restarts).then_some(node),
        (Ok(_), Call::Unpublish(node)) => claim.attachments.retain(|own| *own != node),
        (Ok(volume), Call::Create | Call::Delete) => claim.volume.clone_from(volume),
    }
    outcome.is_ok()
}

async fn tend(client: Client, n: u8, claim: Arc<Mutex<Claim>>) {
    loop {
        let next = claim.lock().unwrap().next();
        match next {
            Some(call) if attempt(&client, n, &claim, call).await => {}
            Some(_) => tokio::time::sleep(RETRY).await,
            None => tokio::time::sleep(IDLE).await,
        }
    }
}

/// Has each volume published again that the driver does not list on its Node.
async fn reconcile(Client { vendor, driver: mut client, .. }: Client, claims: watch::Receiver<Claims>) {
    loop {
        tokio::time::sleep(LIST_PERIOD).await;
        let confirmed = |claim: &Arc<Mutex<Claim>>| {
            let Claim { volume, confirmed_on, .. } = &*claim.lock().unwrap();
            Some((Arc::clone(claim), volume.as_ref()?.volume_id.clone(), (*confirmed_on)?))
        };
        let attached: Vec<_> = claims.borrow().values().filter_map(confirmed).collect();
        let Ok(list) = client.list_volumes(ListVolumesRequest::default()).await else { continue };
        let is_listed = |id: &str, node: u8| {
            let mut entries = list.get_ref().entries.iter();
            let entry =
                entries.find(|entry| entry.volume.as_ref().is_some_and(|volume| volume.volume_id == id));
            let status = entry.and_then(|entry| entry.status.as_ref());
            status.is_some_and(|status| status.published_node_ids.contains(&node_id(vendor, node)))
        };
        for (claim, _, node) in attached.into_iter().filter(|(_, id, node)| !is_listed(id, *node)) {
            claim.lock().unwrap().confirmed_on.take_if(|own| *own == node);
        }
    }
}

impl Sidecars {
    pub fn start(environment: &Environment, vendor: Vendor, access: &Access) -> Self {
        let directory = environment.k8s.control_plane.dir().path().to_owned();
        let address = format!("unix://{}", directory.join("controller.sock").display());
        let channel = Endpoint::from_shared(address.clone()).unwrap().timeout(PATIENCE).connect_lazy();
        let (config, kubeconfig) = (
            environment.k8s.write("csi-config", &access.csi_config),
            environment.csi_user.kubeconfig().to_owned(),
        );
        let (provider, variable, env) = (access.provider, access.config_variable, access.env.clone());
        let program = move || {
            let program = Program::new(super::binary())
                .args(["csi", "controller", "-v=5"])
                .flag("--csi-address", &address)
                .flag("--cloud-provider", provider)
                .flag("--kubeconfig", &kubeconfig)
                .envs(env.clone())
                .env("ENABLE_METRICS", "false");
            let program = match variable {
                Some(name) => program.env(name, &config),
                None => program.flag("--cloud-config", &config),
            };
            program.spawn(directory.join("csi-controller.log")).unwrap()
        };
        let client = Client {
            vendor,
            driver: ControllerClient::new(channel),
            volumes: Api::all(environment.k8s.control_plane.client()),
        };
        let (listed, mut tasks) = (watch::Sender::default(), JoinSet::new());
        tasks.spawn(reconcile(client.clone(), listed.subscribe()));
        let (process, program) = (program(), Box::new(program));
        Self { process, program, logs: Vec::new(), client, claims: Claims::new(), listed, tasks }
    }

    /// `volumes` are those that are claimed, each with the Node that is to have it.
    pub fn follow(&mut self, volumes: &BTreeMap<u8, Option<u8>>) {
        for &n in volumes.keys() {
            self.claims.entry(n).or_insert_with(|| {
                let claim = Arc::default();
                self.tasks.spawn(tend(self.client.clone(), n, Arc::clone(&claim)));
                claim
            });
        }
        self.listed.send_replace(self.claims.clone());
        for (n, claim) in &self.claims {
            let mut claim = claim.lock().unwrap();
            (claim.is_wanted, claim.wanted_on) = (volumes.contains_key(n), volumes.get(n).copied().flatten());
        }
    }

    /// Asks for the volume on a second Node, if it is at rest on a first. Tells whether it did.
    pub async fn contest(&self, n: u8, rival: u8) -> bool {
        let claim = &self.claims[&n];
        let volume =
            Some(claim.lock().unwrap()).filter(|claim| claim.next().is_none()).map(|one| one.volume.clone());
        let Some(volume) = volume else { return false };
        let outcome = send(self.client.clone(), n, volume, Call::Publish(rival)).await;
        let mut claim = claim.lock().unwrap();
        claim.attachments.push(rival);
        claim
            .errors
            .extend(outcome.err().map(|status| format!("contested volume {n}: {}", status.message())));
        true
    }

    /// Asks for the volume on a Node without detaching it from the one before, whose host is down.
    pub async fn check_forced_attach_fails(&self, n: u8, node: u8) -> Result<()> {
        let volume = self.claims[&n].lock().unwrap().volume.clone();
        let is_judged = async || match send(self.client.clone(), n, volume.clone(), Call::Publish(node)).await
        {
            Err(status) if !status.message().contains("is offline") => Err(status.into()),
            outcome => Ok(outcome.is_err()),
        };
        ensure!(wait_for("the attach to be judged", PATIENCE, is_judged).await?, "volume {n} was attached");
        Ok(())
    }

    pub fn is_at_rest(&self, n: u8) -> bool {
        self.claims[&n].lock().unwrap().next().is_none()
    }

    pub fn was_refused(&self, n: u8, words: &str) -> bool {
        self.claims[&n].lock().unwrap().errors.iter().any(|error| error.contains(words))
    }

    /// The attacher then publishes everything again.
    pub fn restart(&mut self) {
        self.process.kill();
        self.logs.push(self.process.log());
        self.process = (self.program)();
        for claim in self.claims.values() {
            let mut claim = claim.lock().unwrap();
            (claim.confirmed_on, claim.restarts) = (None, claim.restarts + 1);
        }
    }

    /// The volumes that have been made and are still claimed.
    pub fn bound(&self) -> Vec<u8> {
        let is_bound = |claim: &Claim| claim.is_wanted && claim.volume.is_some();
        self.claims.iter().filter(|(_, claim)| is_bound(&claim.lock().unwrap())).map(|(&n, _)| n).collect()
    }

    pub fn check_at_rest(&self) -> Result<()> {
        for (n, claim) in &self.claims {
            let claim = claim.lock().unwrap();
            ensure!(
                claim.next().is_none(),
                "volume {n} needs more calls; last error: {:?}",
                claim.errors.last()
            );
        }
        Ok(())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Every log, and every error that was answered.
    pub fn output(&self) -> String {
        let errors = self.claims.values().map(|claim| claim.lock().unwrap().errors.join("\n"));
        self.logs.iter().cloned().chain([self.process.log()]).chain(errors).collect::<Vec<_>>().join("\n")
    }
}
