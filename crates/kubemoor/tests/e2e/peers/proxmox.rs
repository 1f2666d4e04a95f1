//! The differences are those from release v0.11.0.

use kubemoor_sim::proxmox::{Cluster, HaGroup, Version, Vm};
use kubemoor_sim::{Calls, ProxmoxSim};
use kubemoor_testbed::Peer;
use kubemoor_testbed::fixtures::NodeBuilder;

use super::environment::{Cloud, LATE, OFF};
use super::facts::Documented;
use super::handover::{Expected, Handover, NODE_MARKS, side_by_side};
use crate::harness::TestCluster;
use crate::proxmox::uuid;

const HOST_LABEL: Documented = Documented {
    at: "taking-over.md lists Kubemoor's marks",
    lines: &["+ node * label kubemoor.dev/host pve-*"],
};

const OLD_HOST_LABEL: Documented = Documented {
    at: "differences.md has the labels of v0.11",
    lines: &["- node * label topology.proxmox.sinextra.dev/node pve-*"],
};
const OLD_GROUP_LABEL: Documented = Documented {
    at: "differences.md has the labels of v0.11",
    lines: &["- node * label topology.proxmox.sinextra.dev/ha-group *"],
};
const ZONE_LABEL: Documented = Documented {
    at: "differences.md has the labels of v0.11",
    lines: &["+ node * label topology.proxmox.sinextra.dev/zone *"],
};
const GROUP_LABELS: Documented = Documented {
    at: "differences.md has the labels of v0.11",
    lines: &["+ node * label group.topology.proxmox.sinextra.dev/*"],
};
const INSTANCE_ID: Documented = Documented {
    at: "differences.md has `instance-id` written only for capmox",
    lines: &["- node * annotation proxmox.sinextra.dev/instance-id *"],
};

const NO_ADDRESS: Documented = Documented {
    at: "differences.md has a Finding where the Go program has a line in its log",
    lines: &["+ node two-cards CloudSynced NoAddressSource"],
};

pub struct Proxmox {
    sim: ProxmoxSim,
    features: &'static str,
}

impl Proxmox {
    pub async fn start(version: Version, features: &'static str) -> Self {
        let mut pve = Cluster::new(version);
        let vms = [
            Vm::new("plain"),
            Vm::new("with-sku").on("pve-2").sku("c1.medium").ip("2001:db8::101"),
            Vm::new("short.lab.example").on("pve-3").size(6, 24),
            Vm::new("two-cards").nic("eth1", &["203.0.113.7", "2001:db8::7", "fd00::7", "fe80::7"]),
            Vm::new("with-id").guest_interface("cilium_host", &["198.18.0.1"]),
            Vm::new(OFF).on("pve-2").stopped(),
            Vm::new(LATE),
        ];
        pve.vms
            .extend((100..).zip(vms).map(|(id, vm)| (id, vm.uuid(&uuid(id)).ip(&format!("192.0.2.{id}")))));
        pve.vms.extend([(900, Vm::template("plain")), (901, Vm::container("plain"))]);
        if version < Version::Pve9 {
            pve.ha_groups.insert("east".into(), HaGroup::new(&["pve-1", "pve-2"]));
            pve.ha_groups.insert("west".into(), HaGroup::new(&["pve-2", "pve-3"]));
        }
        Self { sim: ProxmoxSim::start(pve).await.unwrap(), features }
    }
}

impl Cloud for Proxmox {
    const PEER: Peer = Peer::Proxmox;

    fn flags(&self, k8s: &TestCluster) -> Vec<String> {
        let config = k8s.write("config", &format!("{}{}", self.sim.cloud_config(), self.features));
        vec![format!("--cloud-config={}", config.display())]
    }

    fn nodes(&self) -> Vec<(&'static str, NodeBuilder)> {
        let bare = |name, id| NodeBuilder::new(name).system_uuid(uuid(id));
        let node = |name, id| bare(name, id).provided_node_ip(format!("192.0.2.{id}"));
        vec![
            ("plain", node("plain", 100)),
            ("with-sku", node("with-sku", 101).provided_node_ip("192.0.2.101,2001:db8::101")),
            ("short", node("short", 102)),
            ("two-cards", bare("two-cards", 103)),
            ("with-id", node("with-id", 104).provider_id("proxmox://lab/104")),
            // The Go program cannot tell from one of capmox's provider IDs that a VM is stopped.
            (OFF, node(OFF, 105).provider_id("proxmox://lab/105")),
            (LATE, node(LATE, 106)),
        ]
    }

    fn take_calls(&self) -> Calls {
        (self.sim.calls(), self.sim.reset_calls()).0
    }
}

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_PROXMOX"]
async fn the_defaults_give_the_same_nodes() {
    let expected = Expected {
        made: &[NODE_MARKS, HOST_LABEL, ZONE_LABEL, OLD_HOST_LABEL, INSTANCE_ID, NO_ADDRESS],
        to_kubemoor: Handover { differences: &[NODE_MARKS, HOST_LABEL, ZONE_LABEL, NO_ADDRESS], writes: &[] },
        to_go: Handover { differences: &[OLD_HOST_LABEL], writes: &[] },
        followed: &["node late provider ID proxmox://lab/106"],
        ..Expected::default()
    };
    side_by_side(async || Proxmox::start(Version::Pve9, "").await, expected).await;
}

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_PROXMOX"]
async fn the_guest_agent_ha_groups_and_capmox_give_the_same_nodes() {
    const FEATURES: &str = "features:\n  provider: capmox\n  ha_group: true\n  \
        network: {mode: auto, external_ip_cidrs: '203.0.113.0/24,2001:db8::/32'}\n";
    let expected = Expected {
        made: &[NODE_MARKS, HOST_LABEL, ZONE_LABEL, GROUP_LABELS, OLD_HOST_LABEL, OLD_GROUP_LABEL],
        to_kubemoor: Handover {
            differences: &[NODE_MARKS, HOST_LABEL, ZONE_LABEL, GROUP_LABELS],
            writes: &[],
        },
        to_go: Handover { differences: &[OLD_HOST_LABEL, OLD_GROUP_LABEL], writes: &[] },
        followed: &["node late provider ID proxmox://5f0c1e2a-*", "node late label *zone east"],
        ..Expected::default()
    };
    side_by_side(async || Proxmox::start(Version::Pve8, FEATURES).await, expected).await;
}
