//! Nodes that are not this cloud's.

use kubemoor_testbed::fixtures::Ready;

use crate::harness::{TYPE, ZONE};
use crate::proxmox::{bare_node, edit_vm, in_service, run, sim, start_cluster, vm};

#[tokio::test]
async fn foreign_nodes_are_never_written_to_and_a_k3s_one_gets_an_event() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    let strangers = [
        bare_node(101).provider_id("k3s://vm-101"),
        bare_node(102).provider_id("aws:///eu/i-1").uninitialized(),
        bare_node(103),
    ];
    for node in strangers {
        k8s.add(node.ready(Ready::Unknown)).await;
    }
    k8s.add(in_service(100)).await;
    let kubemoor = run(&k8s, &sim, "");

    assert!(k8s.event("vm-101", "BuiltInProviderId").await.contains("--disable-cloud-controller"));
    k8s.synced("vm-100").await;
    kubemoor.periods(10).await;
    let requests = k8s.control_plane.requests(&k8s.user).unwrap().writes();
    assert!(
        requests
            .iter()
            .filter(|request| request.resource.starts_with("nodes"))
            .all(|request| request.name.as_deref() == Some("vm-100"))
    );
    assert_eq!(requests.count("create", "events"), 2);
    assert_eq!(kubemoor.metric("kubemoor_findings{code=\"ForeignNode\"}").await, 2.0);
}

#[tokio::test]
async fn label_foreign_nodes_gives_labels_by_uuid_and_nothing_else() {
    let (k8s, sim) = (start_cluster().await, sim([101, 102]).await);
    sim.edit(|pve| pve.vms.insert(100, vm(100).stopped()));
    edit_vm(&sim, 101, |vm| vm.hardware.smbios.uuid = None);
    k8s.add(bare_node(100).provider_id("k3s://vm-100").label(TYPE, "k3s").ready(Ready::Unknown)).await;
    k8s.add(bare_node(101).provider_id("rke2://vm-101")).await;
    k8s.add(bare_node(102).provider_id("talos://nocloud/192.0.2.102")).await;
    let before = k8s.node("vm-100").await;
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--label-foreign-nodes").start();

    let node = k8s.labelled("vm-100", ZONE, "pve-1").await;
    assert_eq!(node.topology(), ["lab", "pve-1", "4VCPU-8GB"]);
    assert_eq!((node.taints, node.addresses, node.reason), (before.taints, before.addresses, before.reason));
    k8s.event("vm-101", "InstanceNotFound").await;
    assert_eq!(k8s.labelled("vm-102", ZONE, "pve-1").await.reason, "");

    sim.edit(|pve| pve.destroy_vm(100));
    kubemoor.periods(10).await;
    assert_eq!(
        (k8s.node("vm-100").await.topology()[1], k8s.node("vm-101").await.topology()[1]),
        ("pve-1", "")
    );
}
