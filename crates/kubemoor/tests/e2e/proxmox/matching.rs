use kubemoor_testbed::fixtures::{self, Ready};

use super::*;

#[tokio::test]
async fn a_new_node_takes_two_writes_and_one_event_under_the_go_role_and_then_none() {
    let (k8s, sim) = (TestCluster::start(rbac::proxmox_ccm()).await, sim([100]).await);
    sim.edit(|pve| {
        pve.vms.extend([(90, Vm::template("vm-100").uuid(&uuid(100))), (91, Vm::container("vm-100"))])
    });
    k8s.add(joining(100).system_uuid(uuid(100).to_uppercase()).taint("dedicated", "db", "NoSchedule")).await;
    let kubemoor = run(&k8s, &sim, "");

    let node = k8s.synced("vm-100").await;
    assert_eq!(node.provider_id, "proxmox://lab/100");
    assert_eq!(node.topology(), ["lab", "pve-1", "4VCPU-8GB"]);
    assert_eq!(node.label("topology.proxmox.sinextra.dev/zone"), Some("pve-1"));
    assert_eq!(node.label("topology.proxmox.sinextra.dev/region"), Some("lab"));
    assert_eq!(node.addresses, ["InternalIP 192.0.2.100", "Hostname vm-100"]);
    assert_eq!(node.taints, ["dedicated"]);
    assert!(k8s.event("vm-100", "Synced").await.contains("matched by system UUID"));

    fixtures::heartbeat(&k8s.control_plane.client(), "vm-100").await.unwrap();
    kubemoor.periods(10).await;
    assert_eq!(k8s.writes(), ["patch nodes/status", "patch nodes", "create events"]);
    assert_eq!(sim.calls().writes, 0);

    kubemoor.process.kill();
    let restarted = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    restarted.periods(5).await;
    assert_eq!(k8s.writes().len(), 3);
}

#[tokio::test]
async fn a_node_that_joins_does_not_wait_for_the_next_period() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(joining(100)).await;
    let _kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--cloud-sync-period=1h").start();
    k8s.synced("vm-100").await;

    sim.edit(|pve| pve.vms.insert(101, Vm { has_statistics: false, ..vm(101) }));
    k8s.add(joining(101)).await;
    assert_eq!(k8s.synced("vm-101").await.topology(), ["lab", "pve-1", "4VCPU-8GB"]);
    assert_eq!(sim.calls().to("GET /nodes/{node}/qemu/{vmid}/config"), 2);
}

#[tokio::test]
async fn a_node_that_matches_nothing_stays_tainted_is_never_deleted_and_says_what_was_tried() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(in_service(100)).await;
    k8s.add(joining(101).system_uuid(uuid(700)).ready(Ready::Unknown)).await;
    let kubemoor = run(&k8s, &sim, "");

    let tried = [
        "none of the 2 VMs",
        &uuid(700),
        "VM 101 (vm-101)",
        "but its UUID is",
        "192.0.2.101",
        "--provider-id=proxmox://lab/",
    ];
    k8s.finding("vm-101", "InstanceNotFound", &tried).await;
    kubemoor.periods(10).await;
    assert!(k8s.node("vm-101").await.is_uninitialized());
    assert_eq!(k8s.events("vm-101", "InstanceNotFound").await.len(), 1);
    assert_eq!(kubemoor.metric("kubemoor_nodes_stuck").await, 1.0);
    assert_eq!(kubemoor.metric("kubemoor_findings{code=\"InstanceNotFound\"}").await, 1.0);

    kubemoor.process.kill();
    let restarted = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    restarted.periods(5).await;
    assert_eq!(k8s.events("vm-101", "InstanceNotFound").await.len(), 1);

    sim.edit(|pve| pve.vms.insert(700, vm(700)));
    assert_eq!(k8s.synced("vm-101").await.provider_id, "proxmox://lab/700");
    restarted.metric_until("kubemoor_nodes_stuck", |stuck| stuck == 0.0).await;
}

#[tokio::test]
async fn of_two_vms_with_one_uuid_the_running_one_wins_and_it_goes_to_one_node_only() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    sim.edit(|pve| pve.vms.insert(200, vm(100)));
    k8s.add(joining(100)).await;
    let _kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-100", "InstanceAmbiguous", &["VM 100", "VM 200"]).await;

    sim.edit(|pve| pve.vms.insert(100, vm(100).stopped()));
    assert_eq!(k8s.synced("vm-100").await.provider_id, "proxmox://lab/200");

    k8s.add(joining(1).system_uuid(uuid(100))).await;
    k8s.add(joining(2).system_uuid(uuid(100)).provider_id("proxmox://lab/200")).await;
    for impostor in ["vm-1", "vm-2"] {
        assert!(k8s.finding(impostor, "InstanceTaken", &["that is Node vm-100"]).await.is_uninitialized());
    }

    // The machine was renamed.
    k8s.kubectl(&["delete", "node", "vm-2"], "").await.ok();
    k8s.follow_in(&k8s.node("vm-1").await.message, "delete node vm-100").await;
    assert_eq!(k8s.synced("vm-1").await.provider_id, "proxmox://lab/200");
}

#[tokio::test]
async fn an_untainted_node_gets_a_provider_id_only_on_a_uuid_match() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    edit_vm(&sim, 101, |vm| vm.hardware.smbios.uuid = None);
    for vmid in [100, 101] {
        k8s.add(bare_node(vmid).address("InternalIP", format!("192.0.2.{vmid}"))).await;
    }
    let _kubemoor = run(&k8s, &sim, "");

    assert_eq!(k8s.synced("vm-100").await.provider_id, "proxmox://lab/100");
    let command = r#"kubectl patch node vm-101 -p '{"spec":{"providerID":"proxmox://lab/101"}}'"#;
    assert_eq!(k8s.finding("vm-101", "ProviderIdWithheld", &[command]).await.provider_id, "");
    k8s.edit("vm-101", serde_json::json!({"spec": {"providerID": "proxmox://lab/101"}})).await;
    assert_eq!(k8s.synced("vm-101").await.topology()[1], "pve-1");
}

#[tokio::test]
async fn several_clusters_serve_their_own_nodes_and_one_that_is_down_holds_up_no_other() {
    let (k8s, lab, edge) = (start_cluster().await, sim([100]).await, sim([]).await);
    edge.edit(|pve| (pve.name = "edge".into(), pve.vms.insert(100, vm(101))));
    edge.go_down().await.unwrap();
    k8s.add(joining(100)).await;
    k8s.add(joining(101)).await;
    k8s.add(bare_node(102).provider_id("proxmox://moon/102").ready(Ready::Unknown)).await;
    let _kubemoor = run(&k8s, &lab, &edge.cloud_config().replace("clusters:\n", ""));

    assert_eq!(k8s.synced("vm-100").await.provider_id, "proxmox://lab/100");
    k8s.finding("vm-101", "CloudUnreachable", &["cluster \"edge\""]).await;
    edge.come_back().await.unwrap();
    assert_eq!(k8s.synced("vm-101").await.provider_id, "proxmox://edge/100");
    k8s.finding("vm-102", "ProviderIdUnserved", &["region \"moon\""]).await;
}

#[tokio::test]
async fn cluster_api_s_uuid_form_is_written_read_and_proved_gone() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(joining(100)).await;
    k8s.add(in_service(101)).await;
    k8s.add(bare_node(102).provider_id(format!("proxmox://{}", uuid(102))).ready(Ready::Unknown)).await;
    let _kubemoor = run(&k8s, &sim, "features:\n  provider: capmox\n");

    let node = k8s.synced("vm-100").await;
    assert_eq!(node.provider_id, format!("proxmox://{}", uuid(100)));
    assert_eq!(node.annotations["proxmox.sinextra.dev/instance-id"], "100");
    k8s.synced("vm-101").await;

    k8s.set_ready("vm-100", Ready::Unknown).await;
    sim.edit(|pve| pve.destroy_vm(100));
    k8s.gone("vm-100").await;
    k8s.finding("vm-102", "DeletionUnproven", &["does not say which VM"]).await;
}
