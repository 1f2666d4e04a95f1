//! Pods that do not start: their status and Events, and the Secrets that they refer to.

use super::*;
use crate::harness::TestCluster;

const POD: &str = "kube-system/ccm-6d4b9-x2x7k";

fn needing_a_key() -> Value {
    let mut spec = controller_spec("hcloud", &["--leader-elect=false"]);
    let from = |key: &str, optional: bool| json!({"secretKeyRef": {"name": "hcloud", "key": key, "optional": optional}});
    spec["containers"][0]["env"] = json!([
        {"name": "HCLOUD_NETWORK", "valueFrom": from("network", false)},
        {"name": "ROBOT_USER", "valueFrom": from("robot-user", true)},
    ]);
    spec
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"name": "ccm", "state": {"waiting": {"reason": reason, "message": message}}})
}

fn crashed(reason: &str, message: &str) -> Value {
    let last = json!({"terminated": {"reason": reason, "exitCode": 1, "message": message}});
    with(waiting("CrashLoopBackOff", "back-off 5m0s"), json!({"lastState": last}))
}

#[tokio::test]
async fn what_the_kubelet_says_of_a_controller_is_quoted_with_its_remedy() {
    let pull = warning("Pod", POD, "Failed", "Failed to pull image \"a\": no match for platform in manifest");
    let sandbox = warning("Pod", POD, "FailedCreatePodSandBox", "failed to setup network for sandbox");
    let panic = "panic: unknown flag: --old\n\ngoroutine 1 [running]:\nmain.main()";
    let cases = [
        (
            waiting("CreateContainerConfigError", "couldn't find key network in Secret kube-system/hcloud"),
            None,
            [
                "couldn't find key network",
                "add the key network to Secret kube-system/hcloud, or remove the variable HCLOUD_NETWORK",
            ],
        ),
        (
            waiting("CreateContainerConfigError", "secret \"hcloud\" not found"),
            None,
            ["not found", "create Secret kube-system/hcloud"],
        ),
        (
            waiting("ImagePullBackOff", "Back-off pulling image"),
            Some(pull),
            ["no match for platform", "CPU architecture"],
        ),
        (waiting("ContainerCreating", ""), Some(sandbox), ["FailedCreatePodSandBox", "hostNetwork"]),
        (crashed("OOMKilled", ""), None, ["OOMKilled", "memory limit"]),
        (crashed("Error", panic), None, ["unknown flag: --old\"", "remove that flag"]),
        (
            crashed("Error", "dial tcp: lookup api.example on 198.19.0.10:53: i/o timeout"),
            None,
            ["api.example", "dnsPolicy"],
        ),
        (crashed("Error", ""), None, ["config or credentials", "logs pod/ccm-6d4b9-x2x7k -c ccm --previous"]),
    ];
    for (status, event, words) in cases {
        let [deployment, pod] = installed("ccm", &needing_a_key());
        let pod = with(pod, json!({"status": {"containerStatuses": [status]}}));
        let ask = Ask::dump([deployment, pod, node(go_node(100))].into_iter().chain(event));
        ask.finding("ControllerDown", &words).await;
        assert!(ask.text(&["explain", &format!("pod/{POD}")], 1).await.contains("error[PodCannotStart]"));
    }

    let [deployment, crashing] = installed("ccm", &needing_a_key());
    let crashing = with(crashing, json!({"status": {"containerStatuses": [crashed("Error", "")]}}));
    let without_dns = Ask::dump([deployment, crashing, pod("kube-system/coredns-1", json!({}))]);
    without_dns.finding("ControllerDown", &["set its dnsPolicy to Default"]).await;

    let refusal = warning(
        "ReplicaSet",
        "kube-system/ccm-6d4b9",
        "FailedCreate",
        "violates PodSecurity \"baseline:latest\"",
    );
    let podless = Ask::dump([workload("Deployment", "ccm", &needing_a_key()), node(go_node(100)), refusal]);
    podless.finding("ControllerDown", &["violates PodSecurity", "enforce=privileged"]).await;
}

#[tokio::test]
async fn a_missing_secret_or_key_is_named_before_the_next_restart_and_no_value_is_shown() {
    const TOKEN: &str = "a-very-secret-token";
    let k8s = TestCluster::start(Vec::new()).await;
    let ask = Ask::by(&live::reader(&k8s).await).impatient();
    let secret =
        |data: Value| object("v1", "Secret", "kube-system/hcloud", json!({"stringData": data})).to_string();
    let spec = with(needing_a_key(), json!({"nodeName": "a"}));
    k8s.create([workload("Deployment", "ccm", &needing_a_key()), replica("ccm", "x2x7k", &spec)]).await;
    let set_status = async |status| k8s.set_status("kube-system", "pod/ccm-6d4b9-x2x7k", status).await;
    set_status(json!({"phase": "Running"})).await;

    ask.finding(
        "SecretMissing",
        &["Secret kube-system/hcloud, which does not exist", "until they next start"],
    )
    .await;
    k8s.apply(&secret(json!({"token": TOKEN}))).await;
    ask.finding("SecretMissing", &["needs the key network", "its keys"]).await;
    k8s.apply(&secret(json!({"token": TOKEN, "network": "lab"}))).await;
    ask.assert_cleared("SecretMissing").await;

    let status = with(
        crashed("Error", &format!("token {TOKEN} is unauthorized")),
        json!({"image": "a", "imageID": "a", "ready": false, "restartCount": 1}),
    );
    set_status(json!({"containerStatuses": [status]})).await;
    ask.finding("ControllerDown", &["token [redacted] is unauthorized", "replace the credentials"]).await;
    let dump = k8s.shell(&kubemoor_doctor::DUMP_COMMAND.replace("> dump.json", "")).await.ok();
    assert!(dump.contains("CrashLoopBackOff") && !dump.contains(TOKEN));

    let status = json!({"name": "ccm", "image": "a", "imageID": "a", "ready": true, "restartCount": 2, "state": {"running": {}}});
    set_status(json!({"containerStatuses": [status]})).await;
    ask.assert_cleared("ControllerDown").await;
    assert!(!ask.text(&["explain", &format!("pod/{POD}")], 0).await.contains("PodCannotStart"));
}
