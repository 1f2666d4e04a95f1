//! One story, told on the simulator and on real Nova.

use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::{OpenStack, Server};
use kubemoor_testbed::fixtures::NodeBuilder;

use super::kops::CLUSTER;
use super::*;

const ENCODED: &str = "k8s.io_cluster-autoscaler_node-template_label_";
const SERVERS: [(&str, &str); 2] = [("ours", "prod.k8s.local"), ("theirs", "test.k8s.local")];

fn metadata(cluster: &str) -> Vec<(String, &str)> {
    let plain = [("KubernetesCluster", cluster), ("KopsInstanceGroup", "games"), ("KopsRole", "Node")];
    let plain = plain.into_iter().chain([("team", "red"), ("team-note", "two words")]);
    let encoded = [("example.com_my_label", "1"), ("my_label", "2"), ("app.id_tag", "2"), ("simple", "3")];
    let encoded = encoded.map(|(key, value)| (format!("{ENCODED}{key}"), value));
    plain.map(|(key, value)| (key.to_owned(), value)).chain(encoded).collect()
}

/// `leave_group` gives server `ours` another `KopsInstanceGroup`.
async fn story(cloud_conf: &str, leave_group: impl AsyncFnOnce()) {
    let k8s = k8s(rbac::openstack_ccm()).await;
    let selector = json!({"tags": ["ours"], "cloudLabels": {"team": "red"}});
    k8s.group("tagged", json!({"selector": selector, "labels": {"tagged": ""}})).await;
    for (name, _) in SERVERS {
        k8s.add(NodeBuilder::new(name).uninitialized()).await;
    }
    let _kubemoor = k8s.launch("openstack", cloud_conf).arg("--copy-cloud-labels=team").start();

    let node = k8s.labelled("ours", "example.com/my_label", "1").await;
    let keys = ["simple", "node-role.kubernetes.io/node", "team", "tagged"];
    assert_eq!(keys.map(|key| node.label(key)), ["3", "", "red", ""].map(Some));
    assert!(!node.labels.values().any(|value| value == "2") && !node.is_uninitialized(), "{node:#?}");
    k8s.finding(
        "ours",
        "LabelAmbiguous",
        &["my/label or my_label", "app.id/tag or app.id_tag", "team-note=two words"],
    )
    .await;
    let theirs = k8s.labelled("theirs", "simple", "3").await;
    assert_eq!(theirs.label("tagged"), None);

    k8s.import(&CLUSTER.replace("c: group", "my_label: \"2\"")).await;
    let node = k8s.labelled("ours", "my_label", "2").await;
    assert_eq!((node.label("simple"), &*node.reason), (None, "LabelInvalid"));
    assert_eq!(node.whole_taints, ["app=games:NoSchedule"]);
    k8s.group_status("games", json!({"members": ["ours"]})).await;
    assert_eq!(k8s.node("theirs").await, theirs);

    leave_group().await;
    // The group has shown which reading of the server's key is meant, so that label stays.
    let node = k8s.labelled("ours", "simple", "3").await;
    assert_eq!((node.label("my_label"), node.taints.len()), (Some("2"), 0));
}

#[tokio::test]
async fn kops_metadata_is_decoded_without_guessing_and_groups_select_by_it() {
    let sim = OpenStackSim::start(OpenStack::default()).await.unwrap();
    let [ours, _] = SERVERS.map(|(name, cluster)| {
        let server = Server::new(name).ip("192.0.2.10").tag(name);
        let server =
            metadata(cluster).iter().fold(server, |server, (key, value)| server.metadata(key, value));
        sim.edit(|cloud| cloud.region().add_server(server))
    });
    story(&sim.cloud_config(), async || {
        let moved = ("KopsInstanceGroup".to_owned(), "other".to_owned());
        sim.edit(|cloud| cloud.region().servers.get_mut(&ours).unwrap().metadata.extend([moved]));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn kops_metadata_on_real_nova_is_decoded_without_guessing_and_groups_select_by_it() {
    let cloud = kubemoor_testbed::OpenStack::shared().await.unwrap();
    let project = cloud.create_project("groups").await.unwrap();
    let mut servers = Vec::new();
    for (name, cluster) in SERVERS {
        let server = project.server(name).tag(name);
        let server =
            metadata(cluster).into_iter().fold(server, |server, (key, value)| server.metadata(key, value));
        servers.push(server.create().await.unwrap());
    }
    let cloud_conf = std::fs::read_to_string(project.cloud_conf()).unwrap();
    story(&cloud_conf, async || {
        project.set_metadata(&servers[0], "KopsInstanceGroup", "other").await.unwrap()
    })
    .await;
}
