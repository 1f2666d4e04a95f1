use std::path::Path;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::Api;
use kube::api::{ListParams, WatchParams};
use kubemoor_testbed::fixtures::{NodeBuilder, PodBuilder, Ready, set_ready};
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{ControlPlane, Program, eventually, rbac};

use crate::TIMEOUT;

fn is_forbidden<T>(result: kube::Result<T>) -> bool {
    matches!(result, Err(kube::Error::Api(status)) if status.code == 403)
}

#[tokio::test]
async fn it_serves_kubectl_and_leaves_nothing_behind() {
    let cluster = ControlPlane::start().await.unwrap();
    let kubectl = Program::new(tools::locate(Tool::Kubectl).unwrap())
        .env("KUBECONFIG", cluster.kubeconfig())
        .env("HOME", cluster.dir().path())
        .args(["get", "services", "--output=name"])
        .spawn(cluster.dir().path().join("kubectl.log"))
        .unwrap();
    assert!(kubectl.wait(TIMEOUT).await.unwrap().success());
    assert!(kubectl.log().contains("service/kubernetes"));

    let traces = [
        format!("/proc/{}", cluster.etcd().pid()),
        format!("/proc/{}", cluster.api_server().pid()),
        cluster.dir().path().display().to_string(),
    ];
    drop(cluster);
    for trace in traces {
        assert!(!Path::new(&trace).exists(), "{trace} remains");
    }
}

#[tokio::test]
async fn a_failed_start_shows_the_log() {
    let error = ControlPlane::builder().api_server_flag("--no-such-flag").start().await.err().unwrap();
    assert!(error.to_string().contains("unknown flag: --no-such-flag"), "{error}");
}

#[tokio::test]
async fn the_scheduler_binds_a_pod_to_the_untainted_node() {
    let cluster = ControlPlane::builder().scheduler().start().await.unwrap();
    let client = cluster.client();
    NodeBuilder::new("tainted").uninitialized().create(&client).await.unwrap();
    PodBuilder::new("web").create(&client).await.unwrap();
    let pods = Api::<Pod>::default_namespaced(client.clone());
    eventually("the pod to be found unschedulable", TIMEOUT, async || {
        let conditions = pods.get("web").await?.status.and_then(|status| status.conditions);
        ensure!(format!("{conditions:?}").contains("untolerated taint"), "{conditions:?}");
        Ok(())
    })
    .await;

    NodeBuilder::new("untainted").create(&client).await.unwrap();

    let node = eventually("the pod to be bound", TIMEOUT, async || {
        pods.get("web").await?.spec.and_then(|spec| spec.node_name).context("it has no Node")
    });
    assert_eq!(node.await, "untainted");
}

#[tokio::test]
async fn a_user_may_do_only_what_the_rules_allow() {
    let cluster = ControlPlane::start().await.unwrap();
    let all = ListParams::default();
    for (name, rules, lists_services) in [
        ("hcloud", rbac::hcloud_ccm(), true),
        ("openstack", rbac::openstack_ccm(), true),
        ("proxmox", rbac::proxmox_ccm(), false),
    ] {
        let user = cluster.user(name, rules).await.unwrap();
        let nodes = Api::<Node>::all(user.client());
        let services = Api::<Service>::default_namespaced(user.client());
        assert!(nodes.list(&all).await.is_ok());
        assert!(is_forbidden(services.get("kubernetes").await));
        assert_eq!(services.list(&all).await.is_ok(), lists_services);

        cluster.set_rules(&user, [rbac::rule("", "services", &["get"])]).await.unwrap();
        assert!(is_forbidden(nodes.list(&all).await));
        assert!(services.get("kubernetes").await.is_ok());
    }
}

#[tokio::test]
async fn requests_are_counted_for_each_user() {
    let cluster = ControlPlane::builder().audit().start().await.unwrap();
    let user = cluster.user("busy", rbac::proxmox_ccm()).await.unwrap();
    let idle = cluster.user("idle", []).await.unwrap();
    assert!(cluster.requests(&user).unwrap().is_empty());
    NodeBuilder::new("worker").create(&cluster.client()).await.unwrap();

    let nodes = Api::<Node>::all(user.client());
    nodes.list(&ListParams::default()).await.unwrap();
    let _watch = nodes.watch(&WatchParams::default(), "0").await.unwrap();
    let reads = cluster.requests(&user).unwrap();
    assert_eq!((reads.count("list", "nodes"), reads.count("watch", "nodes"), reads.len()), (1, 1, 2));
    assert!(reads.writes().is_empty());

    set_ready(&user.client(), "worker", Ready::False).await.unwrap();
    PodBuilder::new("refused").create(&user.client()).await.unwrap_err();
    let writes = cluster.requests(&user).unwrap().since(&reads);
    assert_eq!(writes.writes().len(), 2);
    assert_eq!(writes.except("pods").count("patch", "nodes/status"), 1);
    assert_eq!(writes[0].name.as_deref(), Some("worker"));
    let refused = eventually("the refusal to be recorded", TIMEOUT, async || {
        cluster.requests(&user)?.forbidden().first().cloned().context("none is")
    });
    assert_eq!(refused.await.resource, "pods");
    assert!(cluster.requests(&idle).unwrap().is_empty());
}

#[tokio::test]
async fn objects_users_and_counts_survive_a_restart() {
    let mut cluster = ControlPlane::builder().audit().start().await.unwrap();
    let user = cluster.user("reader", rbac::proxmox_ccm()).await.unwrap();
    let nodes = Api::<Node>::all(user.client());
    NodeBuilder::new("worker").create(&cluster.client()).await.unwrap();
    let before = nodes.get("worker").await.unwrap();

    cluster.stop_api_server();
    assert!(nodes.get("worker").await.is_err());
    cluster.restart_api_server().await.unwrap();

    assert_eq!(nodes.get("worker").await.unwrap(), before);
    assert_eq!(cluster.requests(&user).unwrap().count("get", "nodes"), 2);
}

#[tokio::test]
async fn a_reused_control_plane_has_nothing_of_the_test_before() {
    let start = async || {
        // The flag keeps other tests from taking it meanwhile.
        let builder = ControlPlane::builder().reuse().audit().api_server_flag("--profiling=false");
        let cluster = builder.start().await.unwrap();
        let user = cluster.user("tester", []).await.unwrap();
        (cluster, user)
    };
    let (first, user) = start().await;
    let node = serde_json::json!({"metadata": {"name": "a", "finalizers": ["example.com/keep"]}});
    let node: Node = serde_json::from_value(node).unwrap();
    Api::all(first.client()).create(&Default::default(), &node).await.unwrap();
    Api::<Service>::default_namespaced(first.client())
        .delete("kubernetes", &Default::default())
        .await
        .unwrap();
    Api::<Node>::all(user.client()).get("a").await.unwrap_err();
    assert_eq!(first.requests(&user).unwrap().len(), 1);
    let api_server = first.api_server().pid();
    drop(first);

    let (second, user) = start().await;
    assert_eq!(second.api_server().pid(), api_server);
    assert!(Api::<Node>::all(second.client()).get_opt("a").await.unwrap().is_none());
    Api::<Service>::default_namespaced(second.client()).get("kubernetes").await.unwrap();
    assert_eq!(second.requests(&user).unwrap().len(), 0);
}
