use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::ResourceExt;
use kubemoor_testbed::ControlPlane;
use kubemoor_testbed::fixtures::{NodeBuilder, Ready, UNINITIALIZED_TAINT, heartbeat, set_ready};

pub fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

#[tokio::test]
async fn a_node_is_created_with_its_status_and_then_changes_as_told() {
    let cluster = ControlPlane::start().await.unwrap();
    let client = cluster.client();
    let node = NodeBuilder::new("worker")
        .uninitialized()
        .system_uuid("5f0c7a52-93b1-4c0e-8a41-0d6f3b9e27e1")
        .provider_id("proxmox://lab/100")
        .provided_node_ip("192.0.2.10")
        .address("InternalIP", "192.0.2.10")
        .label("tier", "web")
        .ready(Ready::Unknown)
        .create(&client)
        .await
        .unwrap();

    let (spec, status) = (node.spec.clone().unwrap(), node.status.clone().unwrap());
    let taints: Vec<_> = spec.taints.unwrap().into_iter().map(|taint| taint.key).collect();
    let addresses: Vec<_> = status.addresses.unwrap().into_iter().map(|entry| entry.address).collect();
    assert_eq!(taints, [UNINITIALIZED_TAINT]);
    assert_eq!(addresses, ["192.0.2.10", "worker"]);
    assert_eq!(spec.provider_id.unwrap(), "proxmox://lab/100");
    assert_eq!(status.node_info.unwrap().system_uuid, "5f0c7a52-93b1-4c0e-8a41-0d6f3b9e27e1");
    assert_eq!(status.images.unwrap().len(), 25);
    assert_eq!(node.labels()["tier"], "web");
    assert_eq!(node.annotations()["alpha.kubernetes.io/provided-node-ip"], "192.0.2.10");
    assert_eq!(ready_condition(&node).unwrap().status, "Unknown");

    let ready = set_ready(&client, "worker", Ready::True).await.unwrap();
    assert_eq!(ready_condition(&ready).unwrap().status, "True");

    let beaten = heartbeat(&client, "worker").await.unwrap();
    let (before, after) = (ready_condition(&ready).unwrap(), ready_condition(&beaten).unwrap());
    assert!(after.last_heartbeat_time > before.last_heartbeat_time);
    assert_eq!((&after.status, &after.last_transition_time), (&before.status, &before.last_transition_time));
    assert_eq!(beaten.status.unwrap().conditions.unwrap().len(), 4);
}
