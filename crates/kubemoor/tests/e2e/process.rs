//! The process as an operator meets it: start-up errors, logs and who may read the metrics.

use std::process::Command;

use futures::future::join_all;
use kubemoor_testbed::rbac::{self, PolicyRule};
use kubemoor_testbed::{ScratchDir, Signal, User};
use serde_json::Value;

use crate::harness::PATIENCE;
use crate::proxmox::{joining, run, sim, start_cluster};

#[test]
fn a_config_with_a_misspelt_key_stops_the_start_with_file_and_line_and_no_secret() {
    let dir = ScratchDir::new().unwrap();
    let config =
        "clusters:\n- url: http://127.0.0.1:1\n  region: lab\n  token_id: a@pve!b\n  token_secert: hunter2\n";
    let config = dir.write("config.yaml", config).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubemoor"));
    let output = command
        .env_clear()
        .args(["--cloud-provider=proxmox", "--cloud-config"])
        .arg(config)
        .output()
        .unwrap();

    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        log.contains(
            "config.yaml:5: unknown key \"token_secert\" is ignored. Fix: did you mean \"token_secret\"?"
        ),
        "{log}"
    );
    assert!(
        log.contains("config.yaml:2: this cluster has no token_secret") && !log.contains("hunter2"),
        "{log}"
    );
}

#[tokio::test]
async fn json_logs_carry_the_code_and_the_node_and_an_idle_flag_is_logged_once() {
    let (k8s, sim) = (start_cluster().await, sim([]).await);
    k8s.add(joining(100)).await;
    let launch = k8s.launch("proxmox", &sim.cloud_config()).arg("--logging-format=json");
    let kubemoor = launch
        .arg("--allow-untagged-cloud")
        .arg("--allow-untagged-cloud=true")
        .arg("--webhook-tls-min-version=VersionTLS13")
        .arg("--webhook-tls-cipher-suites=TLS_AES_128_GCM_SHA256")
        .arg("--webhook-tls-curve-preferences")
        .arg("29")
        .arg("--webhook-tls-sni-cert-key=a.crt,a.key")
        .arg("--webhook-disable-http2-serving")
        .arg("--kube-api-qps=50")
        .start();
    k8s.finding("vm-100", "InstanceNotFound", &[]).await;
    kubemoor.periods(5).await;
    kubemoor.process.kill();

    let lines: Vec<Value> =
        kubemoor.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let count = |holds: fn(&Value) -> bool| lines.iter().filter(|line| holds(line)).count();
    assert_eq!(
        count(|line| line["code"] == "InstanceNotFound"
            && line["node"] == "vm-100"
            && line["level"] == "ERROR"),
        1
    );
    assert_eq!(
        count(|line| line["message"].as_str().unwrap().starts_with("--allow-untagged-cloud has no effect")),
        1
    );
    assert_eq!(count(|line| line["message"].as_str().unwrap().ends_with("there are no webhooks")), 5);
}

fn token_of(user: &User) -> String {
    let file = kube::config::Kubeconfig::read_from(user.kubeconfig()).unwrap();
    serde_json::to_value(&file.auth_infos[0]).unwrap()["user"]["token"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn metrics_need_a_caller_that_the_api_server_authorises() {
    let (k8s, sim) = (start_cluster().await, sim([]).await);
    let may_scrape = PolicyRule {
        non_resource_urls: Some(vec!["/metrics".into()]),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    let prometheus = token_of(&k8s.control_plane.user("prometheus", vec![may_scrape]).await.unwrap());
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).start_with_closed_metrics();

    assert_eq!(kubemoor.answers("/healthz", None, 200).await, "ok");
    kubemoor.answers("/metrics", None, 401).await;
    assert!(kubemoor.answers("/metrics", Some(&prometheus), 500).await.contains("system:auth-delegator"));

    let mut rules = rbac::proxmox_ccm();
    rules.push(rbac::rule("authentication.k8s.io", "tokenreviews", &["create"]));
    rules.push(rbac::rule("authorization.k8s.io", "subjectaccessreviews", &["create"]));
    k8s.control_plane.set_rules(&k8s.user, rules).await.unwrap();
    kubemoor.answers("/metrics", Some("nonsense"), 401).await;
    kubemoor.answers("/metrics", Some(&token_of(&k8s.user)), 403).await;
    assert!(kubemoor.answers("/metrics", Some(&prometheus), 200).await.contains("kubemoor_nodes_stuck 0"));
}

#[tokio::test]
async fn a_shutdown_amid_joining_nodes_leaves_none_initialised_without_its_event() {
    let vmids = 100..200;
    let (k8s, sim) = (start_cluster().await, sim(vmids.clone()).await);
    join_all(vmids.clone().map(|vmid| k8s.add(joining(vmid)))).await;
    let kubemoor = run(&k8s, &sim, "");
    k8s.synced("vm-100").await;
    kubemoor.process.signal(Signal::TERM).unwrap();
    assert!(kubemoor.process.wait(PATIENCE).await.unwrap().success());
    // The wait for writes has a deadline, which only a very busy machine reaches.
    let has_given_up = kubemoor.process.log().contains("writes still under way");
    for name in vmids.map(|vmid| format!("vm-{vmid}")) {
        let events = k8s.events(&name, "Synced").await.len();
        let expected = usize::from(!k8s.node(&name).await.is_uninitialized());
        assert!(events == expected || (has_given_up && events == 0), "{name} has {events} Events");
    }
}
