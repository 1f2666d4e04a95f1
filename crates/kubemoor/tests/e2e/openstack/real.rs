//! Against real Keystone, Nova and Neutron.

use anyhow::Context;
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::openstack::Project;
use kubemoor_testbed::{OpenStack, eventually};
use serde_json::{Value, json};

use super::*;
use crate::harness::{PATIENCE, SHUTDOWN, with_failover};

fn read(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn nodes_of_real_servers_are_initialised_kept_true_and_deleted_on_proof() {
    let (k8s, cloud) =
        (TestCluster::start(with_failover(rbac::openstack_ccm())).await, OpenStack::shared().await.unwrap());
    let project = cloud.create_project("nodes").await.unwrap();
    let (web, db) =
        (project.server("web").create().await.unwrap(), project.server("db").create().await.unwrap());
    let by_ip = web.address.to_string();
    k8s.add(NodeBuilder::new(&by_ip).uninitialized().system_uuid(web.id.to_uppercase())).await;
    k8s.add(NodeBuilder::new("db").uninitialized()).await;
    let kubemoor = k8s.launch("openstack", &read(project.cloud_conf())).start();

    let node = k8s.synced(&by_ip).await;
    assert_eq!(node.provider_id, format!("openstack:///{}", web.id));
    assert_eq!(node.topology(), ["RegionOne", "nova", "m1.small"]);
    assert_eq!(node.labels[HOST_ID].len(), 56);
    assert_eq!(node.addresses, [format!("InternalIP {by_ip}"), format!("Hostname {by_ip}")]);
    assert_eq!(k8s.synced("db").await.provider_id, format!("openstack:///{}", db.id));
    assert!(
        !kubemoor.answers("/metrics", None, 200).await.contains("status=\"4"),
        "the real services refuse a call"
    );

    let floating = format!("ExternalIP {}", project.add_floating_ip(&web).await.unwrap());
    k8s.until(&by_ip, "its floating IP", |node| node.addresses.contains(&floating)).await;

    k8s.set_ready("db", Ready::Unknown).await;
    k8s.withheld(&kubemoor, "db", "it runs").await;
    project.stop_server(&db).await.unwrap();
    assert!(k8s.out_of_service("db").await.has_taint(SHUTDOWN));
    assert!(k8s.event("db", "FailingOver").await.contains("\"stopped\", with power_state 4"));

    k8s.write("config", &read(cloud.cloud_conf()));
    k8s.finding("db", "DeletionUnproven", &["project \"demo\""]).await;
    project.delete_server(&db).await.unwrap();
    kubemoor.periods(10).await;
    k8s.node("db").await;
    k8s.write("config", &read(project.cloud_conf()));
    k8s.gone("db").await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_reader_role_is_enough_for_nodes() {
    let (k8s, cloud) = (TestCluster::start(rbac::openstack_ccm()).await, OpenStack::shared().await.unwrap());
    let project = cloud.create_project("reader").await.unwrap();
    let (_web, db) =
        (project.server("web").create().await.unwrap(), project.server("db").create().await.unwrap());
    let credential = project.create_application_credential_with(&["reader"]).await.unwrap();
    let config = format!(
        "[Global]\nauth-url={}\napplication-credential-id={}\napplication-credential-secret=\"{}\"\nregion=RegionOne\n",
        cloud.auth_url(),
        credential.id,
        credential.secret
    );
    for name in ["web", "db"] {
        k8s.add(NodeBuilder::new(name).uninitialized()).await;
    }
    let kubemoor = k8s.launch("openstack", &config).start();
    k8s.synced("web").await;
    assert_eq!(k8s.synced("db").await.topology(), ["RegionOne", "nova", "m1.small"]);

    k8s.set_ready("db", Ready::Unknown).await;
    project.delete_server(&db).await.unwrap();
    k8s.gone("db").await;
    assert!(!kubemoor.answers("/metrics", None, 200).await.contains("status=\"403"), "a call is forbidden");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn every_login_method_works_on_real_keystone() {
    let (k8s, cloud) = (TestCluster::start(rbac::openstack_ccm()).await, OpenStack::shared().await.unwrap());
    let demo = cloud.demo();
    let server = demo.server("logins").create().await.unwrap();
    let (credential, trust) =
        (demo.create_application_credential().await.unwrap(), demo.create_trust().await.unwrap());
    let secret = format!("application-credential-secret=\"{}\"", credential.secret);
    let logins = [
        format!("user-id={}\npassword={}\ntenant-id={}", demo.user.id, demo.user.password, demo.id),
        format!("application-credential-id={}\n{secret}\ntenant-id={}", credential.id, demo.id),
        format!(
            "application-credential-name={}\n{secret}\nusername=demo\ndomain-name=Default",
            credential.name
        ),
        format!(
            "trust-id={}\ntrustee-id={}\ntrustee-password={}",
            trust.id, trust.trustee.id, trust.trustee.password
        ),
        format!("token={}\ntenant-id={}", demo.create_token().await.unwrap(), demo.id),
        format!("use-clouds=true\ncloud=demo\nclouds-file={}", cloud.clouds_yaml().display()),
    ];
    for login in logins {
        k8s.add(NodeBuilder::new("logins").uninitialized().system_uuid(&server.id)).await;
        let config = format!("[Global]\nauth-url={}\n{login}\n", cloud.auth_url().trim_end_matches("/v3"));
        let _kubemoor = k8s.launch("openstack", &config).arg("--leader-elect=false").start();
        k8s.synced("logins").await;
        k8s.nodes.delete("logins", &Default::default()).await.unwrap();
    }
}

/// Attaches a new network to the server, and waits until Nova shows it. Returns the server's address there.
async fn attach_network(cloud: &OpenStack, project: &Project, server: &str) -> String {
    let neutron = project.neutron();
    let first = neutron.list(&format!("ports?device_id={server}")).await.unwrap().remove(0);
    let network = neutron.post("networks", json!({"network": {"name": "backup"}})).await.unwrap();
    let network = &network["network"]["id"];
    let subnet = json!({"subnet": {"network_id": network, "cidr": "198.51.100.0/24", "ip_version": 4}});
    neutron.post("subnets", subnet).await.unwrap();
    // Neutron lists ports by their random IDs, and the test needs one that comes before the first.
    let mut port = Value::Null;
    for _ in 0..10 {
        port = neutron.post("ports", json!({"port": {"network_id": network}})).await.unwrap()["port"]["id"]
            .take();
        if port.as_str() < first["id"].as_str() {
            break;
        }
    }

    let (http, token) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), project.create_token().await.unwrap());
    let send = async |request: reqwest::RequestBuilder| -> Value {
        let answer = request.header("X-Auth-Token", &token).send().await.unwrap();
        answer.error_for_status().unwrap().json().await.unwrap()
    };
    let catalog = send(http.get(format!("{}/auth/catalog", cloud.auth_url()))).await;
    let nova = catalog["catalog"].as_array().unwrap().iter().find(|service| service["type"] == "compute");
    let url =
        format!("{}/servers/{server}/os-interface", nova.unwrap()["endpoints"][0]["url"].as_str().unwrap());
    send(http.post(url).json(&json!({"interfaceAttachment": {"port_id": port}}))).await;
    let shown = async || {
        let server = project.show_server(server).await?.unwrap_or_default();
        let address = server["addresses"]["backup"][0]["addr"].as_str().map(str::to_owned);
        address.context("it does not")
    };
    eventually("Nova to show the network", PATIENCE, shown).await
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_second_network_on_real_nova_moves_no_first_address_and_an_excluded_one_never_shows() {
    let (k8s, cloud) = (TestCluster::start(rbac::openstack_ccm()).await, OpenStack::shared().await.unwrap());
    let project = cloud.create_project("second-network").await.unwrap();
    let web = project.server("web").create().await.unwrap();
    let own = format!("InternalIP {}", web.address);
    k8s.add(NodeBuilder::new("web").uninitialized().system_uuid(&web.id)).await;
    let config = read(project.cloud_conf());
    let kubemoor = k8s.launch("openstack", &config).start();
    k8s.synced("web").await;

    let second = format!("InternalIP {}", attach_network(&cloud, &project, &web.id).await);
    kubemoor.periods(2).await;
    // Each change of address is logged.
    assert!(!kubemoor.process.log().contains("Addresses follow"), "{}", kubemoor.process.log());

    k8s.write("config", &config.replace("internal-network-name = private\n", ""));
    let node = k8s.until("web", &second, |node| node.addresses.contains(&second)).await;
    assert_eq!(node.addresses[..2], [own, second]);
}
