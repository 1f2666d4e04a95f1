//! The node plugin in a QEMU guest, on hot-plugged SCSI disks. A boot is slow, so each test has many parts.

mod clouds;
mod disks;
mod driver;
mod failover;
mod go_drivers;
mod hazards;
mod kubelet;
mod lifecycle;
mod sanity;
mod takeover;

use std::collections::BTreeMap;
use std::time::Duration;

use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, BlockVolume, MountVolume};
use kubemoor_csi::proto::*;
use kubemoor_testbed::{ControlPlane, Guest, GuestBuilder, eventually, rbac};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Result};

/// Generous, as the guest's processor is emulated.
const PATIENCE: Duration = Duration::from_secs(300);
const PORT: u16 = 9000;
const MIB: u64 = 1 << 20;
/// With spaces and a newline, which are part of the key.
const PASSPHRASE: &str = " open sesame\n";

type Map = BTreeMap<String, String>;

fn map<const N: usize>(pairs: [(&str, &str); N]) -> Map {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

/// A guest in which the node plugin runs, under the Go chart's role.
struct Node {
    guest: Guest,
    channel: Channel,
    boot_id: String,
    /// False for Hetzner's driver, which gets the secrets when it publishes.
    stages: bool,
}

/// What a kubelet knows of a volume.
#[derive(Clone)]
struct Claim {
    id: String,
    publish_context: Map,
    volume_context: Map,
    secrets: Map,
    /// A filesystem, or `block`.
    kind: &'static str,
    mount_flags: Vec<String>,
    mode: Mode,
    is_read_only: bool,
    staging: String,
    target: String,
}

impl Claim {
    /// The paths have a space and a comma, which must mean nothing.
    fn new(name: &str, kind: &'static str) -> Self {
        Self {
            id: format!("r1/pve1/local-lvm/vm-9999-{name}"),
            publish_context: Map::new(),
            volume_context: Map::new(),
            secrets: Map::new(),
            kind,
            mount_flags: Vec::new(),
            mode: Mode::SingleNodeMultiWriter,
            is_read_only: false,
            staging: format!("/run/kubelet/a b,ro/{name}/globalmount"),
            target: format!("/run/kubelet/pods/{name}/c d,ro"),
        }
    }

    fn data(&self) -> String {
        if self.kind == "block" { self.target.clone() } else { format!("{}/data", self.target) }
    }

    fn with_passphrase(&self, passphrase: &str) -> Self {
        Self { secrets: map([("encryption-passphrase", passphrase)]), ..self.clone() }
    }

    fn capability(&self) -> Option<VolumeCapability> {
        let (fs_type, mount_flags) = (self.kind.to_owned(), self.mount_flags.clone());
        let access = match self.kind {
            "block" => AccessType::Block(BlockVolume {}),
            _ => AccessType::Mount(MountVolume { fs_type, mount_flags, ..Default::default() }),
        };
        Some(VolumeCapability {
            access_type: Some(access),
            access_mode: Some(AccessMode { mode: self.mode.into() }),
        })
    }
}

impl Node {
    /// Programs in `/run/shims` stand in for the plugin's real ones. Its log goes to the console.
    async fn start(cluster: &ControlPlane, name: &str, guest: GuestBuilder) -> Self {
        let user = cluster.user(&format!("csi-{name}"), rbac::proxmox_csi_node()).await.unwrap();
        let command =
            format!("kubemoor csi node --node-id={name} --kubeconfig='{}'", user.kubeconfig().display());
        Self::run(reaching(cluster, guest), &command).await
    }

    /// `command` starts the plugin, and is given its socket.
    async fn run(guest: GuestBuilder, command: &str) -> Self {
        let guest = guest.expose(PORT).start().await.unwrap();
        let launcher = format!(
            "echo $$ >/run/plugin.pid; PATH=/run/shims:/run/own:$PATH exec env {command} --csi-address=tcp://:{PORT} \
             --state-dir=/run \"$@\" >/dev/console 2>&1"
        );
        let program = env!("CARGO_BIN_EXE_kubemoor");
        let script = format!(
            "mkdir /run/shims /run/own; ln -s '{program}' /run/own/kubemoor; cat >/run/plugin <<'END'\n{launcher}\nEND"
        );
        guest.sh(&script).await.unwrap();
        let endpoint =
            Endpoint::from_shared(format!("http://{}", guest.address(PORT).await.unwrap())).unwrap();
        let boot_id = guest.sh("cat /proc/sys/kernel/random/boot_id").await.unwrap();
        let node = Self {
            guest,
            channel: endpoint.timeout(PATIENCE).connect_lazy(),
            boot_id,
            stages: !command.contains(" -node"),
        };
        node.launch("").await;
        node
    }

    async fn launch(&self, flags: &str) {
        let starts = || self.guest.console().matches("listening").count();
        let before = starts();
        self.sh(&format!("NO_COLOR=1 setsid sh /run/plugin {flags} >/dev/null 2>&1 &")).await;
        let answers = async || {
            anyhow::ensure!(starts() > before, "it has not started");
            Ok(self.client().node_get_capabilities(NodeGetCapabilitiesRequest {}).await?)
        };
        eventually("the plugin to answer", PATIENCE, answers).await;
    }

    async fn restart(&self, flags: &str) {
        self.sh("pid=$(cat /run/plugin.pid); kill -9 $pid; while [ -e /proc/$pid/fd/0 ]; do sleep 0.1; done")
            .await;
        self.launch(flags).await;
    }

    fn client(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone())
    }

    async fn sh(&self, script: &str) -> String {
        self.guest.sh(script).await.unwrap()
    }

    /// A column of `findmnt`, or nothing if the path is no mount.
    async fn mounted(&self, path: &str, column: &str) -> String {
        self.sh(&format!("findmnt -n -o {column} -M '{path}' || true")).await
    }

    async fn mappings(&self) -> String {
        self.sh("cat /sys/block/dm-*/dm/name 2>/dev/null || true").await
    }

    async fn stage(&self, claim: &Claim) -> Result<()> {
        if !self.stages {
            return Ok(());
        }
        self.sh(&format!("mkdir -p '{}'", claim.staging)).await;
        self.stage_only(claim).await
    }

    async fn stage_only(&self, claim: &Claim) -> Result<()> {
        let Claim {
            id: volume_id,
            staging: staging_target_path,
            publish_context,
            volume_context,
            secrets,
            ..
        } = claim.clone();
        let volume_capability = claim.capability();
        let request = NodeStageVolumeRequest {
            volume_id,
            publish_context,
            staging_target_path,
            volume_capability,
            secrets,
            volume_context,
        };
        self.client().node_stage_volume(request).await.map(drop)
    }

    async fn publish(&self, claim: &Claim) -> Result<()> {
        let request = NodePublishVolumeRequest {
            volume_id: claim.id.clone(),
            publish_context: claim.publish_context.clone(),
            staging_target_path: if self.stages { claim.staging.clone() } else { String::new() },
            secrets: if self.stages { Map::new() } else { claim.secrets.clone() },
            volume_context: claim.volume_context.clone(),
            target_path: claim.target.clone(),
            volume_capability: claim.capability(),
            readonly: claim.is_read_only,
        };
        self.client().node_publish_volume(request).await.map(drop)
    }

    async fn unpublish(&self, claim: &Claim) -> Result<()> {
        let request =
            NodeUnpublishVolumeRequest { volume_id: claim.id.clone(), target_path: claim.target.clone() };
        self.client().node_unpublish_volume(request).await.map(drop)
    }

    async fn unstage(&self, claim: &Claim) -> Result<()> {
        if !self.stages {
            return Ok(());
        }
        let request = NodeUnstageVolumeRequest {
            volume_id: claim.id.clone(),
            staging_target_path: claim.staging.clone(),
        };
        self.client().node_unstage_volume(request).await.map(drop)
    }

    async fn expand(&self, claim: &Claim, bytes: u64) -> Result<i64> {
        let request = NodeExpandVolumeRequest {
            volume_id: claim.id.clone(),
            volume_path: claim.target.clone(),
            capacity_range: Some(CapacityRange { required_bytes: bytes.cast_signed(), limit_bytes: 0 }),
            secrets: if self.stages { claim.secrets.clone() } else { Map::new() },
            volume_capability: claim.capability(),
            ..Default::default()
        };
        Ok(self.client().node_expand_volume(request).await?.into_inner().capacity_bytes)
    }

    async fn statistics(&self, claim: &Claim) -> Result<NodeGetVolumeStatsResponse> {
        let (volume_id, volume_path) = (claim.id.clone(), claim.target.clone());
        let request = NodeGetVolumeStatsRequest { volume_id, volume_path, ..Default::default() };
        self.client().node_get_volume_stats(request).await.map(Response::into_inner)
    }

    /// The size that a pod sees.
    async fn size(&self, claim: &Claim) -> u64 {
        self.statistics(claim).await.unwrap().usage[0].total.cast_unsigned()
    }

    /// Each call twice, as any may be repeated.
    async fn set_up(&self, claim: &Claim) {
        for _ in 0..2 {
            self.stage(claim).await.unwrap();
            self.publish(claim).await.unwrap();
        }
    }

    async fn checksum(&self, claim: &Claim) -> String {
        self.sh(&format!("test -e '{0}'; head -c 4M '{0}' | sha256sum", claim.data())).await
    }

    /// Returns the checksum.
    async fn write(&self, claim: &Claim) -> String {
        self.sh(&format!(
            "head -c 4M /dev/urandom >/run/data; cp /run/data '{}'; sync; sha256sum </run/data",
            claim.data()
        ))
        .await
    }

    async fn tear_down(&self, claim: &Claim) {
        for _ in 0..2 {
            self.unpublish(claim).await.unwrap();
            self.unstage(claim).await.unwrap();
        }
        self.sh(&format!("test ! -e '{}'", claim.target)).await;
        assert_eq!(self.mounted(&claim.staging, "SOURCE").await, "");
    }
}

fn reaching(cluster: &ControlPlane, guest: GuestBuilder) -> GuestBuilder {
    guest.reach(cluster.url().rsplit(':').next().unwrap().parse().unwrap())
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, code: Code, words: &str) {
    let Err(status) = outcome else { panic!("it succeeded, where {words:?} was due") };
    assert!(status.code() == code && status.message().contains(words), "{status:?}");
    assert!(!status.message().contains(PASSPHRASE.trim()));
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_node_plugin_on_real_disks() {
    let cluster = ControlPlane::start().await.unwrap();
    let node = Node::start(&cluster, "web-1", Guest::builder()).await;
    hazards::a_stale_publish_context_is_refused(&node).await;
    hazards::a_disk_that_may_be_another_is_not_used(&node).await;
    hazards::only_a_blank_disk_is_formatted(&node).await;
    hazards::a_failed_probe_formats_nothing(&node).await;
    hazards::a_failed_format_can_be_repeated(&node).await;
    hazards::no_path_or_option_leads_elsewhere(&node).await;
    hazards::nothing_is_silently_unencrypted(&node).await;
    hazards::a_call_outlives_its_caller_and_holds_its_volume(&node).await;
    hazards::a_disk_that_is_swapped_during_a_call_is_not_formatted(&node).await;
    takeover::what_the_go_driver_mounted_is_served(&node).await;
    takeover::read_only_is_kept(&node).await;
    takeover::a_clone_is_grown_beside_its_source(&node).await;
    takeover::faults_show_in_the_condition(&node).await;
    hazards::a_disk_that_was_never_used_is_formatted_once(&node).await;
    hazards::recycled_disks_are_formatted_on_request(&node).await;
    assert!(!node.guest.console().contains(PASSPHRASE.trim()));
}
