use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{Flavor, PROJECT_ID, Port};
use kubemoor_testbed::fixtures::PodBuilder;

use super::*;
use crate::harness::{TYPE, ZONE};

#[tokio::test]
async fn a_node_named_by_its_ip_is_matched_by_uuid_and_a_pending_pod_is_scheduled() {
    let k8s = TestCluster::with_scheduler(rbac::openstack_ccm()).await;
    let sim = OpenStackSim::start(OpenStack::default()).await.unwrap();
    let id =
        sim.edit(|cloud| cloud.region().add_server(Server::new("worker").ip("192.0.2.127").from_volume()));
    k8s.add(NodeBuilder::new("192.0.2.127").uninitialized().system_uuid(id.to_uppercase().replace('-', "")))
        .await;
    PodBuilder::new("web").create(&k8s.control_plane.client()).await.unwrap();
    k8s.unschedulable("web", "untolerated taint").await;

    let _kubemoor = run(&k8s, &sim, "");
    let node = k8s.synced("192.0.2.127").await;
    assert_eq!(node.provider_id, format!("openstack:///{id}"));
    assert_eq!(node.topology(), ["RegionOne", "nova", "m1.small"]);
    assert_eq!(node.addresses, ["InternalIP 192.0.2.127", "Hostname 192.0.2.127"]);
    assert_eq!(k8s.scheduled("web").await, "192.0.2.127");
}

#[tokio::test]
async fn with_another_hypervisor_s_uuid_the_name_or_a_unique_address_matches() {
    let (k8s, sim) = start().await;
    let servers =
        [("Alpha.novalocal", "192.0.2.1"), ("b", "192.0.2.2"), ("c", "192.0.2.3"), ("d", "192.0.2.3")];
    let ids = servers.map(|(name, ip)| sim.edit(|cloud| cloud.region().add_server(Server::new(name).ip(ip))));
    for name in ["alpha", "192.0.2.2", "192.0.2.3"] {
        k8s.add(NodeBuilder::new(name).uninitialized()).await;
    }
    let _kubemoor = run(&k8s, &sim, "");
    assert!(k8s.synced("alpha").await.provider_id.ends_with(&ids[0]));
    assert!(k8s.synced("192.0.2.2").await.provider_id.ends_with(&ids[1]));
    k8s.finding(
        "192.0.2.3",
        "InstanceNotFound",
        &["4 servers in OpenStack project", "no single server has it"],
    )
    .await;
}

#[tokio::test]
async fn paged_lists_alone_give_floating_trunked_and_sorted_addresses() {
    let (k8s, sim) = (
        TestCluster::start(rbac::openstack_ccm()).await,
        OpenStackSim::start(OpenStack::seeded(7)).await.unwrap(),
    );
    let id =
        join(&k8s, &sim, server("web").floating_ip("203.0.113.9").ip_on("storage", "198.51.100.10")).await;
    sim.edit(|cloud| {
        let region = cloud.region();
        (region.nova_page_size, region.neutron_page_size, region.project_in_nova_url) = (2, Some(3), true);
        region.add_subport(&id, "vlan", "198.18.0.10", 100);
    });
    let rules = "[Networking]\ninternal-network-name=private\ninternal-network-name=vlan\naddress-sort-order=198.18.0.0/16\n";
    let _kubemoor = run(&k8s, &sim, &format!("os-endpoint-type=internal\n{rules}"));
    assert_eq!(
        k8s.synced("web").await.addresses,
        ["InternalIP 198.18.0.10", "InternalIP 192.0.2.10", "ExternalIP 203.0.113.9", "Hostname web"]
    );
    assert!(sim.calls().by_route.keys().all(|route| !route.contains("{id}")), "{:?}", sim.calls());
}

#[tokio::test]
async fn odd_flavor_and_zone_names_become_labels_as_in_the_go_controller_on_any_nova() {
    let (k8s, sim) = start().await;
    for max_microversion in [104, 38] {
        let (name, flavor) = (format!("web-{max_microversion}"), Flavor::new("f-42", "2 vCPU / 4 GB"));
        sim.edit(|cloud| {
            (
                cloud.region().max_microversion = max_microversion,
                cloud.region().flavors.insert("f-42".into(), flavor.clone()),
            )
        });
        join(&k8s, &sim, server(&name).zone("(AZ 1: Zürich)").flavor(flavor)).await;
        join(&k8s, &sim, server(&format!("plain-{name}"))).await;
        let _kubemoor = k8s.launch("openstack", &sim.cloud_config()).arg("--leader-elect=false").start();
        assert_eq!(k8s.synced(&name).await.topology(), ["RegionOne", "AZ-1-Z-rich", "f-42"]);
        assert_eq!(k8s.synced(&format!("plain-{name}")).await.topology()[2], "m1.small");
    }
}

#[tokio::test]
async fn labels_that_the_go_controller_left_follow_a_resize_and_a_move_from_an_emptied_zone() {
    let (k8s, sim) = start().await;
    let id = sim.edit(|cloud| {
        cloud.region().zones.insert("old".into());
        cloud.region().flavors.insert("2".into(), Flavor::new("2", "m1.small"));
        cloud.region().add_server(server("web").flavor(Flavor::new("9", "m1.large")))
    });
    k8s.add(
        NodeBuilder::new("web")
            .provider_id(format!("openstack:///{id}"))
            .label(ZONE, "old")
            .label(TYPE, "m1.small"),
    )
    .await;
    let _kubemoor = run(&k8s, &sim, "");
    assert_eq!(k8s.synced("web").await.topology(), ["RegionOne", "nova", "m1.large"]);
}

#[tokio::test]
async fn the_host_label_follows_a_live_migration() {
    let (k8s, sim) = start().await;
    let moving = join(&k8s, &sim, server("a")).await;
    join(&k8s, &sim, server("b")).await;
    let _kubemoor = run(&k8s, &sim, "");
    let host = k8s.synced("b").await.labels[HOST_ID].clone();
    k8s.labelled("a", HOST_ID, &host).await;
    sim.edit(|cloud| cloud.region().servers.get_mut(&moving).unwrap().host = "compute-2".into());
    k8s.until("a", "another host", |node| node.label(HOST_ID).is_some_and(|now| now != host)).await;
}

#[tokio::test]
async fn a_neutron_outage_takes_no_address_away_and_a_flavor_outage_stops_no_node() {
    let (k8s, sim) = start().await;
    sim.edit(|cloud| cloud.region().max_microversion = 1);
    sim.nova().inject(Fault::status(500).path("/flavors"));
    join(&k8s, &sim, server("web")).await;
    let _kubemoor = run(&k8s, &sim, "");
    let before = k8s.synced("web").await;
    assert_eq!(before.topology(), ["RegionOne", "nova", ""]);
    sim.clear_faults();
    k8s.labelled("web", TYPE, "m1.small").await;

    sim.neutron().inject(Fault::status(500));
    assert_eq!(
        k8s.finding("web", "AddressesUnknown", &["/ports answered 500"]).await.addresses,
        before.addresses
    );
}

#[tokio::test]
async fn several_regions_share_one_login() {
    let (k8s, sim) = start().await;
    join(&k8s, &sim, server("one")).await;
    let id = sim.edit(|cloud| cloud.region_named("Two").add_server(server("two")));
    k8s.add(NodeBuilder::new("two").uninitialized().system_uuid(&id)).await;
    let config = format!("{}regions = Two, Three\n", sim.cloud_config());
    let kubemoor = k8s.launch("openstack", &config).env("OS_CCM_REGIONAL", "true").start();

    assert_eq!(k8s.synced("one").await.topology()[0], "RegionOne");
    let node = k8s.synced("two").await;
    assert_eq!((node.topology()[0], &node.provider_id), ("Two", &format!("openstack://Two/{id}")));
    kubemoor.logs("no public compute endpoint in region Three").await;
    assert_eq!(sim.calls().logins, 1);
}

#[tokio::test]
async fn a_second_network_moves_no_first_address_and_an_excluded_one_never_shows() {
    let (k8s, sim) = start().await;
    let (own, second) = ("InternalIP 192.0.2.10", "InternalIP 198.51.100.10");
    let id = sim.edit(|cloud| cloud.region().add_server(server("web")));
    k8s.add(NodeBuilder::new("web").uninitialized().system_uuid(&id)).await;
    // Two Nodes that the Go controller left, each with another address first.
    let left = [("go-1", ["192.0.2.11", "198.51.100.11"]), ("go-2", ["198.51.100.12", "192.0.2.12"])];
    for (name, ips) in left {
        let network = |ip: &str| if ip.starts_with("192.") { "private" } else { "backup" };
        // Their ports are made in the same order, so the cloud agrees with one of them at most.
        let mut sorted = ips;
        sorted.sort_unstable();
        let server = sorted.iter().fold(Server::new(name), |server, ip| server.ip_on(network(ip), ip));
        let id = sim.edit(|cloud| cloud.region().add_server(server));
        sim.edit(|cloud| {
            let ports = &mut cloud.region().ports;
            for port in ports.of_device(&id).iter() {
                ports.edit(port, |port| port.status = "DOWN".into());
            }
        });
        let node = NodeBuilder::new(name).provider_id(format!("openstack:///{id}"));
        k8s.add(ips.iter().fold(node, |node, ip| node.address("InternalIP", *ip))).await;
    }
    let kubemoor = run(&k8s, &sim, "");
    for (name, ips) in left {
        assert_eq!(k8s.synced(name).await.addresses[..2], ips.map(|ip| format!("InternalIP {ip}")));
    }
    assert_eq!(k8s.synced("web").await.addresses, [own, "Hostname web"]);

    // Neutron has the port before Nova shows it. The old port is down, so the cloud lists the new one first.
    let attach = |network: &str, ip: &str| {
        sim.edit(|cloud| {
            let region = cloud.region();
            let port = Port::new(&region.network_id(network, PROJECT_ID), PROJECT_ID, &[ip]);
            region.ports.add(Port { device_id: id.clone(), status: "ACTIVE".into(), ..port });
        })
    };
    sim.edit(|cloud| {
        let ports = &mut cloud.region().ports;
        ports.edit(&ports.of_device(&id)[0], |port| port.status = "DOWN".into());
    });
    attach("backup", "198.51.100.10");
    let node = k8s.until("web", "its second address", |node| node.addresses.len() == 3).await;
    assert_eq!(node.addresses, [own, second, "Hostname web"]);

    let configure =
        |rules: &str| k8s.write("config", &format!("{}[Networking]\n{rules}\n", sim.cloud_config()));
    configure("address-sort-order=198.51.100.0/24");
    k8s.until("web", "the configured order", |node| node.addresses == [second, own, "Hostname web"]).await;
    configure("internal-network-name=private\ninternal-network-name=later");
    k8s.until("web", "only its own network", |node| node.addresses == [own, "Hostname web"]).await;
    attach("storage", "198.18.0.10");
    attach("later", "198.18.1.10");
    let later = [own, "InternalIP 198.18.1.10", "Hostname web"];
    k8s.until("web", "the network that is named", |node| node.addresses == later).await;
    kubemoor.logs("198.18.1.10").await;
    // Each address that is written is logged.
    assert!(!kubemoor.process.log().contains("198.18.0.10"));
}
