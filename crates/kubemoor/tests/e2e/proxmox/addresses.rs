use kubemoor_sim::proxmox::Agent;

use super::*;

const AGENT: &str = "features:\n  network:\n    mode: qemu\n    external_ip_cidrs: 203.0.113.0/24\n";

#[tokio::test]
async fn agent_addresses_follow_the_guest_and_do_not_shrink_when_it_stops_answering() {
    let (k8s, sim) = (start_cluster().await, sim([]).await);
    let guest = || {
        vm(100)
            .nic("eth0", &["192.0.2.10", "203.0.113.10", "2001:db8::10", "fd00::10"])
            .guest_interface("cilium_host", &["198.18.0.1"])
    };
    sim.edit(|pve| pve.vms.insert(100, guest()));
    k8s.add(bare_node(100).uninitialized()).await;
    let kubemoor = run(&k8s, &sim, AGENT);
    let addresses =
        ["Hostname vm-100", "InternalIP 192.0.2.10", "InternalIP 2001:db8::10", "ExternalIP 203.0.113.10"];
    assert_eq!(k8s.synced("vm-100").await.addresses, addresses);
    kubemoor.periods(5).await;
    assert_eq!(k8s.writes().len(), 3, "the API server's grouping by type is taken for a revert");

    edit_vm(&sim, 100, |vm| vm.agent = Agent::NotRunning);
    assert_eq!(
        k8s.finding("vm-100", "AddressesUnknown", &["QEMU guest agent is not running"]).await.addresses,
        addresses
    );
    kubemoor.process.kill();
    let restarted =
        k8s.launch("proxmox", &format!("{}{AGENT}", sim.cloud_config())).arg("--leader-elect=false").start();
    restarted.periods(5).await;
    assert_eq!(k8s.node("vm-100").await.addresses, addresses);

    sim.edit(|pve| pve.vms.insert(100, vm(100).nic("eth0", &["192.0.2.11"])));
    k8s.until("vm-100", "its new address", |node| {
        node.addresses == ["Hostname vm-100", "InternalIP 192.0.2.11"]
    })
    .await;
    k8s.event("vm-100", "AddressesUpdated").await;
}

#[tokio::test]
async fn a_new_node_waits_for_its_agent_and_is_told_of_a_node_ip_that_the_guest_lacks() {
    let (k8s, sim) = (start_cluster().await, sim([]).await);
    sim.edit(|pve| {
        pve.vms.insert(100, Vm { agent: Agent::NotConfigured, ..vm(100).ip("192.0.2.10") });
        pve.vms.insert(101, vm(101).ip("192.0.2.11"));
    });
    k8s.add(bare_node(100).uninitialized()).await;
    k8s.add(joining(101)).await;
    let _kubemoor = run(&k8s, &sim, AGENT);

    assert!(
        k8s.finding("vm-100", "AddressesUnknown", &["No QEMU guest agent configured"])
            .await
            .is_uninitialized()
    );
    k8s.finding("vm-101", "NodeIpMismatch", &["192.0.2.101", "the guest agent reports: 192.0.2.11"]).await;
    edit_vm(&sim, 100, |vm| vm.agent = Agent::Restricted);
    k8s.finding("vm-100", "AddressesUnknown", &["the agent refuses", "has been disabled"]).await;
    edit_vm(&sim, 100, |vm| vm.agent = Agent::Running);
    assert_eq!(k8s.synced("vm-100").await.addresses, ["Hostname vm-100", "InternalIP 192.0.2.10"]);
}

#[tokio::test]
async fn a_node_with_no_address_source_or_a_malformed_one_says_which() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(bare_node(100).uninitialized()).await;
    k8s.add(joining(101).provided_node_ip("192.0.2.1,192.0.2.2")).await;
    let _kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-100", "NoAddressSource", &["--node-ip: not given", "features.network.mode"]).await;
    assert!(k8s.finding("vm-101", "NodeIpInvalid", &["192.0.2.1,192.0.2.2"]).await.is_uninitialized());

    for (name, ip) in [("vm-100", "192.0.2.100"), ("vm-101", "192.0.2.1")] {
        k8s.edit(
            name,
            serde_json::json!({"metadata": {"annotations": {"alpha.kubernetes.io/provided-node-ip": ip}}}),
        )
        .await;
        k8s.synced(name).await;
    }
}

#[tokio::test]
async fn a_sort_order_with_two_meanings_changes_no_address_and_a_new_interface_moves_no_first_one() {
    let (k8s, sim) = (start_cluster().await, sim([]).await);
    let guest = |vmid: u32| {
        vm(vmid).nic("eth0", &[&format!("198.51.100.{vmid}")]).nic("eth1", &[&format!("192.0.2.{vmid}")])
    };
    sim.edit(|pve| {
        pve.vms.extend([100, 101, 102].map(|vmid| (vmid, guest(vmid))));
        pve.vms.insert(103, vm(103).nic("eth0", &["198.18.0.103"]).nic("eth1", &["192.0.2.103"]));
    });
    // The Go controller has removed the address in the plain CIDR from vm-100.
    for vmid in [100, 103] {
        k8s.add(in_service(vmid)).await;
    }
    k8s.add(bare_node(101).uninitialized()).await;
    k8s.add(joining(102)).await;
    let config = format!("{AGENT}    ip_sort_order: 198.51.100.0/24\n");
    let _kubemoor = run(&k8s, &sim, &config);

    let words = ["ip_sort_order is not applied", "ip_sort_order_inverted: true"];
    for (name, address) in [("vm-100", "InternalIP 192.0.2.100"), ("vm-102", "InternalIP 192.0.2.102")] {
        let node = k8s
            .until(name, "initialised", |node| !node.provider_id.is_empty() && !node.reason.is_empty())
            .await;
        assert_eq!(node.addresses, [address, &format!("Hostname {name}")]);
        k8s.finding(name, "AddressesUnknown", &words).await;
    }
    assert!(k8s.finding("vm-101", "AddressesUnknown", &words).await.is_uninitialized());
    let unconcerned = k8s.synced("vm-103").await;
    assert_eq!(
        unconcerned.addresses,
        ["Hostname vm-103", "InternalIP 192.0.2.103", "InternalIP 198.18.0.103"]
    );

    let settle = |is_inverted: bool| {
        k8s.write(
            "config",
            &format!("{}{config}    ip_sort_order_inverted: {is_inverted}\n", sim.cloud_config()),
        )
    };
    settle(true);
    assert_eq!(k8s.synced("vm-101").await.addresses, ["Hostname vm-101", "InternalIP 192.0.2.101"]);
    settle(false);
    let sorted = ["InternalIP 198.51.100.100", "InternalIP 192.0.2.100", "Hostname vm-100"];
    k8s.until("vm-100", "the configured order", |node| node.addresses == sorted).await;
}
