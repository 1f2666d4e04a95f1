use kubemoor_sim::Options;
use kubemoor_sim::proxmox::{PASSWORD, TOKEN_ID, TOKEN_SECRET, USERNAME};

use super::*;
use crate::harness::ZONE;

#[tokio::test]
async fn a_cloud_that_is_down_at_start_is_reported_and_caught_up_with() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    sim.go_down().await.unwrap();
    k8s.add(joining(100)).await;
    let kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-100", "CloudUnreachable", &["Connection refused"]).await;
    kubemoor.logs("cannot be reached").await;
    kubemoor.answers("/healthz", None, 200).await;
    assert_eq!(kubemoor.metric("kubemoor_cloud_up").await, 0.0);

    sim.come_back().await.unwrap();
    k8s.synced("vm-100").await;
    kubemoor.metric_until("kubemoor_cloud_up{account=\"proxmox/lab\"}", |up| up == 1.0).await;
}

#[tokio::test]
async fn an_expired_ticket_is_replaced_and_a_second_factor_is_explained() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    let set_second_factor =
        |is_on| sim.edit(|pve| pve.users.get_mut(USERNAME).unwrap().second_factor = is_on);
    set_second_factor(true);
    k8s.add(joining(100)).await;
    let config = format!(
        "clusters:\n- url: {}\n  region: lab\n  username: {USERNAME}\n  password: '{PASSWORD}'\n",
        sim.url()
    );
    let kubemoor = k8s.launch("proxmox", &config).start();
    k8s.finding("vm-100", "CloudUnauthorized", &["second factor"]).await;

    set_second_factor(false);
    k8s.synced("vm-100").await;
    sim.reset_calls();
    sim.edit(Cluster::expire_tickets);
    edit_vm(&sim, 100, |vm| vm.host = "pve-2".into());
    k8s.labelled("vm-100", ZONE, "pve-2").await;
    kubemoor.periods(3).await;
    assert_eq!(sim.calls().logins, 1);
    kubemoor.assert_never_logged(PASSWORD);
}

#[tokio::test]
async fn the_next_url_takes_over_when_a_host_goes_down_or_loses_its_cluster_file_system() {
    let (k8s, mut sim) = (start_cluster().await, sim([100]).await);
    let [second, third] = [(); 2].map(|()| sim.add_endpoint().unwrap().url().to_owned());
    k8s.add(joining(100)).await;
    let kubemoor = run(&k8s, &sim, &format!("    urls: ['{second}', '{third}']\n"));
    k8s.synced("vm-100").await;

    sim.endpoints()[0].go_down().await.unwrap();
    edit_vm(&sim, 100, |vm| vm.host = "pve-2".into());
    k8s.labelled("vm-100", ZONE, "pve-2").await;

    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().has_cluster_file_system = false);
    edit_vm(&sim, 100, |vm| vm.host = "pve-3".into());
    k8s.labelled("vm-100", ZONE, "pve-3").await;
    assert!(!kubemoor.process.log().contains("CloudUnreachable"));
}

#[tokio::test]
async fn an_unknown_ca_is_explained_and_a_ca_file_or_insecure_accepts_it() {
    let (k8s, sim) = (
        start_cluster().await,
        ProxmoxSim::start_with(cluster(Version::Pve9, [100, 101]), Options::tls()).await.unwrap(),
    );
    let stranger = ProxmoxSim::start_with(cluster(Version::Pve9, []), Options::tls()).await.unwrap();
    let ca = k8s.write("ca.pem", stranger.ca_pem().unwrap());
    k8s.add(joining(100)).await;
    let kubemoor = run(&k8s, &sim, &format!("    ca_file: {}\n", ca.display()));
    k8s.finding("vm-100", "CloudTlsFailed", &["issuer is not trusted"]).await;

    k8s.write("ca.pem", sim.ca_pem().unwrap());
    k8s.synced("vm-100").await;
    drop(kubemoor);

    k8s.add(joining(101)).await;
    let _kubemoor = k8s
        .launch("proxmox", &format!("{}    insecure: true\n", sim.cloud_config()))
        .arg("--leader-elect=false")
        .start();
    k8s.synced("vm-101").await;
}

#[tokio::test]
async fn a_changed_token_file_is_picked_up_and_a_broken_one_leaves_the_old_token_in_use() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    let file = k8s.write("secret", &format!("{TOKEN_SECRET}\n"));
    let config = sim
        .cloud_config()
        .replace(&format!("token_secret: {TOKEN_SECRET}"), &format!("token_secret_file: {}", file.display()));
    k8s.add(joining(100)).await;
    let kubemoor = k8s.launch("proxmox", &config).start();
    k8s.synced("vm-100").await;

    for (name, text, logged, host) in [
        ("secret", "", "is empty", "pve-2"),
        ("secret", "not-the-secret", "with the changed configuration", "pve-3"),
        ("config", "clusters: [", "not valid YAML", "pve-1"),
    ] {
        k8s.write(name, text);
        kubemoor.logs(logged).await;
        kubemoor.metric_until("kubemoor_findings{code=\"ConfigRejected\"}", |count| count >= 1.0).await;
        edit_vm(&sim, 100, |vm| vm.host = host.into());
        k8s.labelled("vm-100", ZONE, host).await;
    }

    sim.edit(|pve| pve.tokens.get_mut(TOKEN_ID).unwrap().secret = "rotated-secret".into());
    k8s.finding("vm-100", "CloudUnauthorized", &["401"]).await;
    k8s.write("secret", "rotated-secret");
    k8s.write("config", &config);
    k8s.synced("vm-100").await;
    // Only the note that this role may not read NodeGroups is left.
    kubemoor.metric_until("kubemoor_findings", |count| count == 1.0).await;
    assert_eq!(kubemoor.metric("kubemoor_findings{code=\"NodeGroupsUnreadable\"}").await, 1.0);
    for secret in [TOKEN_SECRET, "not-the-secret", "rotated-secret"] {
        kubemoor.assert_never_logged(secret);
    }
}
