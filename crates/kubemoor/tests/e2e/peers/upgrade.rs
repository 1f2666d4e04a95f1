//! Each earlier release fills a cluster and its cloud, and this build takes over.

use std::process::Command;

use kubemoor_sim::HetznerSim;
use kubemoor_sim::proxmox::Version;
use kubemoor_testbed::RELEASES;
use serde_json::json;

use super::environment::{Cloud, Environment};
use super::facts::{Documented, Surprises};
use super::handover::Handover;
use super::{hetzner, openstack, proxmox};
use crate::groups::with_groups;
use crate::harness::run;

const RECORDS: Documented = Documented {
    at: "architecture.md lists the stored formats",
    lines: &["+ node * annotation kubemoor.dev/routes *", "+ service * kubemoor.dev/Record Recorded"],
};

const HOST_MARK: Documented = Documented {
    at: "architecture.md has each label that Kubemoor sets recorded on the Node",
    lines: &["- node * kubemoor.dev/managed *", "+ node * kubemoor.dev/managed *host-id*"],
};
const DESCRIPTIONS: Documented = Documented {
    at: "octavia.md has the mark moved from the end of a description",
    lines: &[
        "- floating IP * description * from cluster kubernetes (kubemoor.dev/cluster=*)",
        "+ floating IP * description * (kubemoor.dev/cluster=*) from cluster kubernetes",
    ],
};

/// IDs and addresses are compared as they are, so nothing can have been made anew. Afterwards, this build must
/// change and remove what the release made, which it does only if it has understood the release's marks.
async fn upgrade<C: Cloud>(
    cloud: impl AsyncFn() -> C,
    handover: Handover,
    followed: &[&str],
    released: &[&str],
) {
    for release in RELEASES {
        let (binary, mut surprises) = (release.dir().unwrap().join("kubemoor"), Surprises::default());
        let environment = Environment::start(cloud().await, &binary).await;
        let k8s = &environment.k8s;
        k8s.control_plane.set_rules(&k8s.user, with_groups(C::PEER.rules())).await.unwrap();
        let mut crds = Command::new(&binary);
        crds.arg("crds");
        k8s.apply(&run(crds, "").await.ok()).await;
        k8s.kubectl(&["wait", "--for=condition=Established", "crd/nodegroups.kubemoor.dev"], "").await.ok();
        let taints = json!([{"key": "dedicated", "value": "db", "effect": "PreferNoSchedule"}]);
        k8s.group(
            "db",
            json!({"selector": {"names": ["plain"]}, "labels": {"role": "db"}, "taints": taints}),
        )
        .await;

        let old = environment.run_release().await;
        environment.populate(&old).await;
        assert!(k8s.labelled("plain", "role", "db").await.has_taint("dedicated"));
        let before = environment.facts().await;
        drop(old);

        k8s.install_crds().await;
        let new = environment.run_kubemoor().await;
        environment.settle(&new).await;
        let step = format!("from {release:?}");
        handover.check(&step, &environment, [&before, &environment.facts().await], &mut surprises);

        environment.follows_changes(followed).await;
        k8s.delete_group("db").await;
        assert!(!k8s.unlabelled("plain", "role").await.has_taint("dedicated"));
        environment.releases_services(released).await;
    }
}

#[tokio::test]
#[ignore = "needs the earlier releases: cargo xtask test --all"]
async fn on_proxmox_the_nodes_and_groups_are_kept() {
    let cloud = async || proxmox::Proxmox::start(Version::Pve9, "").await;
    upgrade(cloud, Handover::default(), &["node late provider ID proxmox://lab/106"], &[]).await;
}

#[tokio::test]
#[ignore = "needs the earlier releases: cargo xtask test --all"]
async fn on_hetzner_the_nodes_groups_balancers_and_routes_are_kept() {
    let cloud = async || hetzner::Hcloud(HetznerSim::start(hetzner::project()).await.unwrap());
    let handover = Handover { differences: &[RECORDS], writes: &[] };
    upgrade(cloud, handover, hetzner::FOLLOWED, hetzner::RELEASED).await;
}

#[tokio::test]
#[ignore = "needs the earlier releases: cargo xtask test --all"]
async fn on_openstack_the_nodes_groups_balancers_and_routes_are_kept() {
    let cloud = async || openstack::Octavia::start(&openstack::project(), false).await;
    let handover = Handover {
        differences: &[RECORDS, openstack::HOST_LABEL, HOST_MARK, DESCRIPTIONS],
        writes: &["PUT /floatingips/{id}"],
    };
    upgrade(cloud, handover, openstack::FOLLOWED, openstack::RELEASED).await;
}
