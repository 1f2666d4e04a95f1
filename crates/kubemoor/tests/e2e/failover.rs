//! Failover on Proxmox. The other clouds' proofs are tested beside their deletions.

use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams};
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_sim::proxmox::{HostState, Power};
use kubemoor_sim::{Fault, ProxmoxSim};
use kubemoor_testbed::fixtures::{self, FAILOVER_CONTROLLERS, Ready};
use kubemoor_testbed::{VOLUME_CONTROLLERS, eventually, rbac};
use serde_json::{Value, json};

use crate::csi::{self, Fixture, create, pod_with};
use crate::harness::{Controller, OUT_OF_SERVICE, PATIENCE, TestCluster, ZONE, with_failover, with_volumes};
use crate::proxmox::{self, edit_vm, joining, sim, vm};

/// `vm-100` is healthy, and `vm-101` on `pve-2` is silent.
async fn running() -> (TestCluster, ProxmoxSim, Controller) {
    let k8s = TestCluster::start(with_failover(with_volumes(rbac::proxmox_ccm()))).await;
    let sim = sim([100, 101]).await;
    edit_vm(&sim, 101, |vm| vm.host = "pve-2".into());
    let kubemoor = proxmox::run(&k8s, &sim, "");
    for vmid in [100, 101] {
        k8s.add(joining(vmid)).await;
        k8s.synced(&format!("vm-{vmid}")).await;
    }
    k8s.set_ready("vm-101", Ready::Unknown).await;
    (k8s, sim, kubemoor)
}

/// As the kubelet reports a volume that it has mounted.
async fn mark_in_use(k8s: &TestCluster, node: &str, handle: &str) {
    let status =
        json!({ "status": { "volumesInUse": [format!("kubernetes.io/csi/{CSI_DRIVER}^{handle}")] } });
    k8s.nodes.patch_status(node, &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
}

/// A PersistentVolume of the claim `default/<name>`, attached to `vm-101`, with no driver behind it.
async fn add_attached(k8s: &TestCluster, name: &str, affinity: Value) {
    let client = k8s.control_plane.client();
    let mut volume = csi::persistent_volume(name, &csi::bare(name));
    volume["spec"]["claimRef"] = json!({ "namespace": "default", "name": name });
    volume["spec"]["nodeAffinity"] = affinity;
    let volumes = Api::<k8s_openapi::api::core::v1::PersistentVolume>::all(client.clone());
    create(volumes.clone(), volume).await;
    let bound = Patch::Merge(json!({ "status": { "phase": "Bound" } }));
    volumes.patch_status(name, &PatchParams::default(), &bound).await.unwrap();
    let spec =
        json!({ "attacher": CSI_DRIVER, "nodeName": "vm-101", "source": { "persistentVolumeName": name } });
    create(Api::<VolumeAttachment>::all(client), json!({ "metadata": { "name": name }, "spec": spec })).await;
    mark_in_use(k8s, "vm-101", name).await;
}

#[tokio::test]
async fn a_stateful_set_s_pod_and_volume_leave_a_stopped_vm_whose_node_then_returns_untainted() {
    let k8s = TestCluster::with_scheduler(with_failover(
        [rbac::proxmox_csi_controller(), rbac::proxmox_ccm()].concat(),
    ))
    .await;
    let _controllers =
        k8s.control_plane.run_controllers(&[VOLUME_CONTROLLERS, FAILOVER_CONTROLLERS].concat()).unwrap();
    let fixture = Fixture::without_nodes(k8s, csi::cluster(), ProxmoxSim::cloud_config).await;
    let (k8s, sim) = (&fixture.k8s, &fixture.sim);
    let _kubemoor = proxmox::run(k8s, sim, "");
    let add_node = async |vmid| {
        k8s.add(csi::node(vmid).annotation("volumes.kubernetes.io/controller-managed-attach-detach", "true"))
            .await;
        fixture.register(&format!("vm-{vmid}/{vmid}")).await;
    };
    add_node(103).await;
    let volume = fixture.provision("data", "storage=ceph").await;
    let client = k8s.control_plane.client();
    fixtures::create_stateful_set(&client, "db", Some("data")).await.unwrap();
    let await_volume_in = async |vmid| {
        let is_there = async || {
            let attach = async |node: &str| Ok(fixture.publish(&volume, node).await.map(drop)?);
            fixtures::serve_attachments(&client, attach, async |node| {
                Ok(fixture.unpublish(&volume, node).await?)
            })
            .await?;
            let pod = Api::<Pod>::default_namespaced(k8s.control_plane.client()).get("db-0").await?;
            let (guests, node) = (fixture.guests(&volume), k8s.node("vm-103").await);
            ensure!(guests == [vmid], "it is in {guests:?}\n{:?}\n{node:?}", pod.metadata);
            Ok(())
        };
        eventually(&format!("the volume to be in VM {vmid}"), PATIENCE, is_there).await;
        assert_eq!(k8s.scheduled("db-0").await, format!("vm-{vmid}"));
    };
    await_volume_in(103).await;
    mark_in_use(k8s, "vm-103", &volume.volume_id).await;
    add_node(101).await;

    sim.edit(|pve| pve.vm(103).power = Power::Stopped);
    k8s.set_ready("vm-103", Ready::Unknown).await;
    await_volume_in(101).await;
    assert!(k8s.event("vm-103", "FailingOver").await.contains("host pve-2 has it stopped"));

    sim.edit(|pve| pve.vm(103).reboot());
    k8s.set_ready("vm-103", Ready::True).await;
    k8s.until("vm-103", "no taint", |node| node.taints.is_empty()).await;
    assert_eq!(fixture.guests(&volume), [101]);
}

#[tokio::test]
async fn a_silent_node_is_told_which_proof_is_missing() {
    let (k8s, sim, kubemoor) = running().await;
    sim.edit(|pve| pve.vm(101).pause());
    k8s.finding("vm-101", "FailoverWithheld", &["it runs, or is paused"]).await;
    for lock in ["suspended", "backup", "migrate"] {
        edit_vm(&sim, 101, |vm| (vm.power, vm.lock) = (Power::Stopped, Some(lock.into())));
        k8s.withheld(&kubemoor, "vm-101", &format!("the lock {lock:?}")).await;
    }
    edit_vm(&sim, 101, |vm| (vm.lock, vm.ha_state) = (None, Some("started".into())));
    k8s.withheld(&kubemoor, "vm-101", "HA may start it").await;

    sim.inject(Fault::html(502).path("/nodes/pve-2/qemu/101/status/current"));
    edit_vm(&sim, 101, |vm| vm.ha_state = Some("stopped".into()));
    k8s.withheld(&kubemoor, "vm-101", "502").await;
    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = HostState::long_offline());
    sim.clear_faults();
    k8s.withheld(&kubemoor, "vm-101", "as when its host is down").await;

    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = HostState::Online);
    k8s.finding("vm-101", "NodeOutOfService", &[]).await;
}

#[tokio::test]
async fn a_dead_host_is_proof_only_once_ha_has_fenced_it_even_to_a_process_that_never_saw_it_alive() {
    let (k8s, sim, first) = running().await;
    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = HostState::long_offline());
    k8s.finding("vm-101", "InstanceStateUnknown", &["host pve-2 is offline", "kubectl taint node vm-101"])
        .await;
    drop(first);
    let second = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    for state in ["started", "fence"] {
        edit_vm(&sim, 101, |vm| vm.ha_state = Some(state.into()));
        k8s.withheld(&second, "vm-101", "HA fences the host and restarts the VM").await;
    }
    sim.edit(|pve| (pve.quorate, pve.vm(101).ha_state) = (false, Some("recovery".into())));
    k8s.withheld(&second, "vm-101", "has no quorum").await;
    sim.edit(|pve| pve.quorate = true);
    k8s.out_of_service("vm-101").await;
    assert!(k8s.event("vm-101", "FailingOver").await.contains("HA has fenced host pve-2"));
}

#[tokio::test]
async fn plan_shows_the_taint_going_once_the_node_is_back() {
    let (k8s, sim, controller) = running().await;
    edit_vm(&sim, 101, |vm| vm.power = Power::Stopped);
    k8s.out_of_service("vm-101").await;
    drop(controller);
    sim.edit(|pve| pve.vm(101).reboot());
    k8s.set_ready("vm-101", Ready::True).await;
    let (config, kubeconfig) = (k8s.write("config", &sim.cloud_config()), k8s.control_plane.kubeconfig());
    let files =
        [format!("--cloud-config={}", config.display()), format!("--kubeconfig={}", kubeconfig.display())];
    let plan =
        crate::harness::kubemoor(&["plan", "--cloud-provider=proxmox", &files[0], &files[1]], "").await;
    assert!(plan.out.contains(&format!("- taint {OUT_OF_SERVICE}")), "{plan:?}");
}

#[tokio::test]
async fn the_taint_that_the_finding_prints_is_the_operator_s_and_stays() {
    let (k8s, _sim, kubemoor) = running().await;
    let told = k8s.finding("vm-101", "FailoverWithheld", &[]).await.message;
    k8s.follow_in(&told, &format!("taint node vm-101 {OUT_OF_SERVICE}=nodeshutdown:NoExecute")).await;
    k8s.synced("vm-101").await;
    k8s.set_ready("vm-101", Ready::True).await;
    kubemoor.periods(5).await;
    assert_eq!(k8s.node("vm-101").await.taints, [OUT_OF_SERVICE]);
}

#[tokio::test]
async fn a_new_process_removes_the_taint_once_only_pods_that_stay_hold_volumes() {
    let (k8s, sim, first) = running().await;
    let pods = Api::<Pod>::default_namespaced(k8s.control_plane.client());
    for name in ["old", "tolerant"] {
        let mut pod = pod_with(name, name);
        pod["spec"]["nodeName"] = "vm-101".into();
        create(pods.clone(), pod).await;
        add_attached(&k8s, name, Value::Null).await;
    }
    pods.delete("old", &DeleteParams::default().grace_period(30)).await.unwrap();
    edit_vm(&sim, 101, |vm| vm.power = Power::Stopped);
    k8s.out_of_service("vm-101").await;
    // The next process does not repeat an Event that the Node's condition says was made.
    k8s.event("vm-101", "NodeOutOfService").await;
    drop(first);

    sim.edit(|pve| pve.vm(101).reboot());
    k8s.set_ready("vm-101", Ready::True).await;
    let _second = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    k8s.finding("vm-101", "NodeOutOfService", &["Terminating: default/old", "still attached: old\n"]).await;
    pods.delete("old", &DeleteParams::default().grace_period(0)).await.unwrap();
    let node = k8s.until("vm-101", "no Terminating pod", |node| !node.message.contains("Terminating")).await;
    assert!(node.has_taint(OUT_OF_SERVICE));
    k8s.kubectl(&["delete", "volumeattachment", "old"], "").await.ok();
    k8s.until("vm-101", "no taint", |node| node.taints.is_empty()).await;
    k8s.event("vm-101", "BackInService").await;
}

#[tokio::test]
async fn a_volume_that_is_local_to_the_host_is_named_until_another_node_there_can_take_it() {
    let (k8s, sim, _kubemoor) = running().await;
    let term = json!({ "matchExpressions": [{ "key": ZONE, "operator": "In", "values": ["pve-2"] }] });
    add_attached(&k8s, "local", json!({ "required": { "nodeSelectorTerms": [term] } })).await;
    edit_vm(&sim, 101, |vm| vm.power = Power::Stopped);
    let words = ["Also FailoverBlocked", "volume local of claim default/local needs", "pve-2"];
    k8s.finding("vm-101", "NodeOutOfService", &words).await;
    k8s.event("vm-101", "FailoverBlocked").await;

    sim.edit(|pve| pve.vms.insert(102, vm(102).on("pve-2")));
    k8s.add(joining(102)).await;
    k8s.until("vm-101", "no obstacle", |node| !node.message.contains("FailoverBlocked")).await;
}

#[tokio::test]
async fn the_node_of_a_destroyed_vm_is_tainted_and_kept_until_its_volume_is_detached() {
    let (k8s, sim, kubemoor) = running().await;
    add_attached(&k8s, "data", Value::Null).await;
    sim.edit(|pve| pve.vms.remove(&101));
    k8s.out_of_service("vm-101").await;
    kubemoor.periods(5).await;
    k8s.node("vm-101").await;
    k8s.kubectl(&["delete", "volumeattachment", "data"], "").await.ok();
    k8s.gone("vm-101").await;
}

#[tokio::test]
async fn a_host_s_maintenance_taints_its_nodes_until_they_leave_or_it_ends() {
    let (k8s, sim) = (proxmox::start_cluster().await, sim([100, 101]).await);
    let set_state =
        |state: &str| sim.edit(|pve| pve.hosts.get_mut("pve-1").unwrap().ha_state = Some(state.into()));
    set_state("maintenance");
    let _kubemoor = proxmox::run(&k8s, &sim, "");
    for vmid in [100, 101] {
        k8s.add(joining(vmid)).await;
        let node = k8s.synced(&format!("vm-{vmid}")).await;
        assert_eq!(node.whole_taints, ["kubemoor.dev/host-maintenance=:NoSchedule"]);
    }
    edit_vm(&sim, 101, |vm| vm.host = "pve-2".into());
    k8s.until("vm-101", "no taint", |node| node.taints.is_empty()).await;
    assert_eq!(k8s.node("vm-100").await.taints.len(), 1);
    set_state("online");
    k8s.until("vm-100", "no taint", |node| node.taints.is_empty()).await;
}
