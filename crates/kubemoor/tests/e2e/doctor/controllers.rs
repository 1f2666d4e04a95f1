use kubemoor_testbed::rbac;

use super::*;
use crate::proxmox::{joining, sim};

fn cluster(parts: &[&[Value]]) -> Ask {
    Ask::dump(parts.concat().into_iter().chain([node(go_node(100))]))
}

#[tokio::test]
async fn one_controller_at_work_is_told_from_none_and_from_two() {
    let proxmox = |args| controller_spec("proxmox", args);
    let (go, leaseless) =
        (installed("go", &proxmox(&[])), installed("go", &proxmox(&["--leader-elect=false"])));
    let kubemoor = |args: &[&str]| {
        let args = [&["run", "--cloud-provider", "proxmox"], args].concat();
        installed(
            "kubemoor",
            &json!({"containers": [{"image": "registry.example/kubemoor:1", "args": args}]}),
        )
    };
    let lifecycle = installed(
        "go",
        &proxmox(&["--controllers=cloud-node-lifecycle", "--leader-elect-resource-name=own"]),
    );
    let stopped = [with(workload("Deployment", "old", &proxmox(&[])), json!({"spec": {"replicas": 0}}))];
    let second_pod = [running(replica("go", "other", &proxmox(&[])))];
    let system = [running(pod("kube-system/coredns", json!({}))), lease("apiserver-1", "a", 9)];
    let (held, expired) = ([lease(LEASE, "laptop_5f0c", 9)], [lease(LEASE, "laptop_5f0c", 1)]);
    let (down, twice) = (&["[ControllerDown] cluster"][..], &["[ControllerDuplicated] cluster"][..]);

    let cases: [(&[&[Value]], &[&str]); 14] = [
        (&[&go, &second_pod, &held], &[]),
        (&[&go, &stopped], &[]),
        (&[&go, &kubemoor(&[])], &[]),
        (&[&lifecycle, &kubemoor(&["--controllers=cloud-node"])], &[]),
        (&[&lifecycle, &installed("talos", &controller_spec("talos", &[])), &held], &[]),
        (&[&leaseless, &system, &expired], &[]),
        (&[&system, &held], &[]),
        (&[&system], down),
        (&[&system, &expired], down),
        (&[&stopped], &["[ControllerDown] old"]),
        (&[&leaseless, &second_pod], twice),
        (&[&leaseless, &kubemoor(&[])], twice),
        (&[&leaseless, &held], twice),
        (&[&go, &kubemoor(&["--leader-elect-resource-name=other"])], twice),
    ];
    for (at, (parts, expected)) in cases.into_iter().enumerate() {
        assert_eq!(cluster(parts).findings().await, expected, "case {at}");
    }
    assert_snapshot!(
        "duplicated",
        findings_of(&cluster(&[&leaseless, &kubemoor(&[])]).text(&["doctor"], 1).await)
    );
}

#[tokio::test]
async fn a_controller_that_crashes_is_the_root_of_the_nodes_that_wait() {
    let [deployment, pod] = installed("ccm", &controller_spec("proxmox", &[]));
    let status = json!({"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
    let ask = cluster(&[&[deployment, with(pod, json!({"status": status})), node(joining(101))]]);
    assert_snapshot!(
        "crashing",
        findings_of(&ask.proxmox(&sim([100, 101]).await).text(&["doctor"], 1).await)
    );
}

#[tokio::test]
async fn a_missing_permission_comes_with_the_command_that_grants_it() {
    let mut rules = rbac::proxmox_ccm();
    rules[0].verbs.retain(|verb| verb != "delete");
    rules[3].resource_names = Some(vec!["another".into()]);
    let ask =
        |args| cluster(&[&installed("ccm", &controller_spec("proxmox", args)), &granted(rules.clone())]);
    assert_snapshot!("permissions", findings_of(&ask(&[]).text(&["doctor"], 1).await));
    ask(&["--controllers=cloud-node", "--leader-elect=false"]).assert_healthy().await;
    ask(&["--use-service-account-credentials"]).text(&["doctor"], 0).await;
}

#[tokio::test]
async fn the_installed_controller_s_cluster_cidr_must_hold_the_pod_cidrs() {
    let ask = |args| {
        let mut spec = controller_spec("hcloud", args);
        spec["containers"][0]["env"] = json!([{"name": "PODS", "value": "10.244.0.0/16"}]);
        let pods = with(node(go_node(101)), json!({"spec": {"podCIDRs": ["10.42.1.0/24", "fd00:42::/64"]}}));
        cluster(&[&installed("ccm", &spec), &[pods]])
    };
    assert_eq!(ask(&["--cluster-cidr=$(PODS)"]).findings().await, ["[ClusterCIDRMisconfigured] vm-101"]);
    ask(&["--cluster-cidr=$(PODS)"]).flag("--cluster-cidr=10.42.0.0/16").assert_healthy().await;
    ask(&["--cluster-cidr=$(PODS)", "--configure-cloud-routes=false"]).assert_healthy().await;
}
