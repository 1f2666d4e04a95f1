use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{NETWORK_ID, NETWORK_NAME, Network, Project, Server, TOKEN};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::{SHUTDOWN, TYPE, with_failover};

fn web() -> Server {
    Server::new("web")
        .at("hel1")
        .ipv4("203.0.113.5")
        .ipv6("2001:db8:5::/64")
        .private_ip(NETWORK_ID, "198.18.0.5")
}

#[tokio::test]
async fn servers_on_every_page_get_the_go_controller_s_labels_and_follow_a_rescale() {
    let (k8s, sim) = start(120).await;
    sim.edit(|hetzner| hetzner.project().servers.insert(9_007_199_254_740_991, web()));
    k8s.add(joining("web.example.com")).await;
    k8s.add(joining("node-1").label("instance.hetzner.cloud/provided-by", "mine")).await;
    let kubemoor = launch(&k8s, &sim).start();

    let node = k8s.synced("web.example.com").await;
    assert_eq!(node.provider_id, "hcloud://9007199254740991");
    assert_eq!(node.topology(), ["hel1", "hel1-dc2", "cx23"]);
    assert_eq!(node.label("instance.hetzner.cloud/provided-by"), Some("cloud"));
    assert_eq!(node.addresses, ["Hostname web", "ExternalIP 203.0.113.5"]);
    assert_eq!(k8s.synced("node-1").await.label("instance.hetzner.cloud/provided-by"), Some("mine"));

    sim.edit(|hetzner| hetzner.project().servers.get_mut(&1001).unwrap().server_type = "cpx32".into());
    k8s.labelled("node-1", TYPE, "cpx32").await;
    assert_eq!(sim.calls().total, sim.calls().to("GET /servers"));

    let (status, text) =
        kubemoor.fetch(&format!("http://{}:8233/metrics", kubemoor.address), None).await.unwrap();
    assert!(
        status == 200 && text.contains("kubemoor_cloud_rate_budget_limit{account=\"hcloud\"} 3600"),
        "{text}"
    );
    kubemoor.assert_never_logged(TOKEN);
}

#[tokio::test]
async fn the_family_network_and_zone_variables_shape_the_node() {
    let (k8s, sim) = start(0).await;
    sim.edit(|hetzner| hetzner.project().servers.insert(1, web()));
    k8s.add(joining("web")).await;
    for (family, network, addresses) in [
        (
            "dualstack",
            NETWORK_NAME,
            &["ExternalIP 203.0.113.5", "ExternalIP 2001:db8:5::1", "InternalIP 198.18.0.5"][..],
        ),
        ("ipv6", &NETWORK_ID.to_string(), &["ExternalIP 2001:db8:5::1", "InternalIP 198.18.0.5"]),
    ] {
        let launch = launch(&k8s, &sim)
            .arg("--leader-elect=false")
            .env("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", "false");
        let _kubemoor =
            launch.env("HCLOUD_INSTANCES_ADDRESS_FAMILY", family).env("HCLOUD_NETWORK", network).start();
        k8s.until("web", family, |node| node.addresses[1..] == *addresses).await;
        assert_eq!(k8s.synced("web").await.topology(), ["hel1", "", "cx23"]);
    }
}

#[tokio::test]
async fn a_node_ip_that_is_not_offered_keeps_the_taint_and_lists_what_the_cloud_has() {
    let (k8s, sim) = start(1).await;
    sim.edit(|hetzner| {
        hetzner
            .project()
            .servers
            .extend([(1, web()), (2, Server::new("private").private_ip(NETWORK_ID, "198.18.0.6"))])
    });
    k8s.add(joining("node-1").provided_node_ip("192.0.2.99")).await;
    k8s.add(joining("web").provided_node_ip("198.18.0.5")).await;
    k8s.add(joining("private")).await;
    let _kubemoor = launch(&k8s, &sim).start();

    let node = k8s.finding("node-1", "NodeIpMismatch", &["192.0.2.99", "its addresses: ExternalIP "]).await;
    assert!(node.is_uninitialized() && node.provider_id.is_empty());
    k8s.finding(
        "web",
        "NodeIpMismatch",
        &["ExternalIP 203.0.113.5", "the settings leave it out", "HCLOUD_NETWORK"],
    )
    .await;
    k8s.finding("private", "NoAddressSource", &["198.18.0.6", "HCLOUD_NETWORK"]).await;
}

#[tokio::test]
async fn a_missing_network_is_named_holds_back_only_addresses_and_is_used_once_it_exists() {
    let (k8s, sim) = start(2).await;
    k8s.add(joining("node-1")).await;
    let _kubemoor = launch(&k8s, &sim).env("HCLOUD_NETWORK", "backend").start();
    k8s.finding("node-1", "CloudMisconfigured", &["no network \"backend\""]).await;

    // Once a Node shows that the project is the right one, all that does not depend on the network goes on.
    k8s.add(NodeBuilder::new("node-2").provider_id("hcloud://1002").address("InternalIP", "198.19.0.3"))
        .await;
    k8s.add(NodeBuilder::new("lost").provider_id("hcloud://1003").ready(Ready::Unknown)).await;
    k8s.gone("lost").await;
    assert_eq!(k8s.labelled("node-2", TYPE, "cx23").await.addresses[0], "InternalIP 198.19.0.3");
    assert!(k8s.finding("node-1", "AddressesUnknown", &["no network \"backend\""]).await.is_uninitialized());
    sim.edit(|hetzner| hetzner.project().networks.insert(77, Network::new("backend", "198.18.0.0/16")));
    k8s.synced("node-1").await;
}

#[tokio::test]
async fn a_server_remade_under_the_same_name_is_not_confused_with_the_listed_one() {
    let (k8s, sim) = start(2).await;
    k8s.add(joining("node-1")).await;
    let _kubemoor = launch(&k8s, &sim).arg("--cloud-sync-period=1h").start();
    k8s.synced("node-1").await;

    sim.edit(|hetzner| {
        let servers = &mut hetzner.project().servers;
        let server = servers.remove(&1002).unwrap();
        servers.insert(2002, server);
    });
    k8s.add(joining("node-2")).await;
    assert_eq!(k8s.synced("node-2").await.provider_id, "hcloud://2002");
}

#[tokio::test]
async fn another_project_s_token_deletes_nothing_and_a_new_token_for_this_one_does() {
    let (k8s, sim) = start(3).await;
    let other = Project { servers: [(5, Server::new("node-2"))].into(), ..Project::new("other-project") };
    sim.edit(|hetzner| hetzner.projects.insert("other".into(), other));
    let file = k8s.write("token", TOKEN);
    let kubemoor = launch(&k8s, &sim).env("HCLOUD_TOKEN", "").env("HCLOUD_TOKEN_FILE", file).start();
    for name in ["node-1", "node-2"] {
        k8s.add(joining(name)).await;
        k8s.synced(name).await;
    }

    k8s.write("token", "other-project");
    k8s.finding("node-1", "InstanceMissing", &["HCLOUD_TOKEN is for this server's project"]).await;
    k8s.set_ready("node-2", Ready::Unknown).await;
    k8s.add(NodeBuilder::new("node-3").provider_id("hcloud://1003").ready(Ready::Unknown)).await;
    k8s.finding("node-2", "DeletionUnproven", &["the Node was found in account hcloud/"]).await;
    k8s.finding("node-3", "DeletionUnproven", &["may be for another project"]).await;
    kubemoor.periods(10).await;

    sim.edit(|hetzner| {
        (hetzner.project().servers.remove(&1002), hetzner.project().tokens.insert("rotated".into()))
    });
    k8s.write("token", "rotated");
    k8s.gone("node-2").await;
    k8s.synced("node-3").await;
}

#[tokio::test]
async fn a_node_fails_over_once_its_server_is_off_and_not_locked() {
    let (k8s, sim) = start(1).await;
    k8s.control_plane.set_rules(&k8s.user, with_failover(rbac::hcloud_ccm())).await.unwrap();
    k8s.add(joining("node-1").ready(Ready::Unknown)).await;
    let kubemoor = launch(&k8s, &sim).start();
    let set = |status: &str, locked| {
        sim.edit(|hetzner| {
            let server = hetzner.project().servers.get_mut(&1001).unwrap();
            (server.status, server.locked) = (status.into(), locked);
        })
    };
    k8s.withheld(&kubemoor, "node-1", "it runs").await;
    set("stopping", false);
    k8s.withheld(&kubemoor, "node-1", "neither running nor off").await;
    set("off", true);
    k8s.withheld(&kubemoor, "node-1", "it is off, but locked").await;
    set("off", false);
    k8s.out_of_service("node-1").await;
}

#[tokio::test]
async fn only_hetzner_s_own_not_found_deletes_a_node() {
    let (k8s, sim) = start(2).await;
    k8s.add(joining("node-1")).await;
    k8s.add(joining("node-2").ready(Ready::Unknown)).await;
    let kubemoor = launch(&k8s, &sim).start();
    k8s.synced("node-2").await;
    sim.edit(|hetzner| hetzner.project().servers.get_mut(&1002).unwrap().status = "off".into());
    k8s.until("node-2", "the shutdown taint", |node| node.has_taint(SHUTDOWN)).await;

    sim.inject(Fault::empty_list());
    k8s.finding("node-2", "DeletionUnproven", &["the 0 servers"]).await;
    sim.clear_faults();
    sim.inject(Fault::html(404).path("/servers/1002"));
    sim.edit(|hetzner| hetzner.project().servers.remove(&1002));
    k8s.finding("node-2", "CloudBadAnswer", &["404", "HTML page"]).await;
    kubemoor.periods(10).await;
    sim.clear_faults();
    k8s.gone("node-2").await;
}

#[tokio::test]
async fn a_budget_that_others_have_spent_slows_the_listing_and_is_never_overrun() {
    let (k8s, sim) = start(1).await;
    sim.edit(|hetzner| hetzner.project().rate_limit.set_remaining(3));
    k8s.add(joining("node-1")).await;
    let kubemoor = launch(&k8s, &sim).start();
    k8s.synced("node-1").await;
    kubemoor.metric_until("kubemoor_inventory_age_seconds", |age| age > 2.0).await;
    assert_eq!(
        kubemoor
            .metric(
                "kubemoor_cloud_calls_total{account=\"hcloud\",operation=\"list_servers\",status=\"429\"}"
            )
            .await,
        0.0
    );
    assert!(kubemoor.metric("kubemoor_cloud_rate_budget_remaining").await < 100.0);
}

#[tokio::test]
async fn a_spent_budget_is_named_on_a_waiting_node() {
    let (k8s, sim) = start(1).await;
    sim.inject(Fault::status(429));
    k8s.add(joining("node-1")).await;
    let _kubemoor = launch(&k8s, &sim).start();
    k8s.finding("node-1", "CloudRateLimited", &["rate_limit_exceeded"]).await;
}

#[tokio::test]
async fn when_most_servers_seem_gone_their_nodes_wait_ten_graces_even_after_a_restart() {
    let (k8s, sim) = start(40).await;
    let name = |n: u64| format!("node-{n}");
    for n in 1..=40 {
        let ready = if n <= 30 { Ready::Unknown } else { Ready::True };
        k8s.add(NodeBuilder::new(name(n)).provider_id(format!("hcloud://{}", 1000 + n)).ready(ready)).await;
    }
    let all = sim.edit(|hetzner| hetzner.project().servers.clone());
    let lose = || sim.edit(|hetzner| hetzner.project().servers.retain(|&id, _| id > 1030));
    let kubemoor = launch(&k8s, &sim).arg("--leader-elect=false").arg("--node-deletion-grace=3s").start();
    for n in 1..=40 {
        k8s.synced(&name(n)).await;
    }

    lose();
    k8s.finding("node-1", "DeletionSlowed", &["30 of 40 Nodes", "30s later"]).await;
    kubemoor.periods(20).await;
    sim.edit(|hetzner| hetzner.project().servers = all);
    for n in 1..=40 {
        k8s.synced(&name(n)).await;
    }

    lose();
    k8s.until("node-1", "its mark", |node| node.annotations["kubemoor.dev/managed"].contains("massLoss"))
        .await;
    drop(kubemoor);
    for n in 2..=30 {
        k8s.nodes.delete(&name(n), &Default::default()).await.unwrap();
    }
    let restart = std::time::Instant::now();
    let _kubemoor = launch(&k8s, &sim).arg("--leader-elect=false").start();
    k8s.gone("node-1").await;
    assert!(restart.elapsed().as_secs() >= 4, "it went after {:?}", restart.elapsed());
}
