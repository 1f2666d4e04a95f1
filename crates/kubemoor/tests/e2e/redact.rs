//! The dump that the docs suggest can be shared.

use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::{Value, json};

use crate::harness::{TestCluster, kubemoor};
use crate::hetzner::balancers::add_named;

const SECRET: &str = "hunter2";

#[tokio::test]
async fn the_suggested_dump_holds_no_secret_and_gives_the_same_findings() {
    let k8s = TestCluster::start(Vec::new()).await;
    let application = json!({
        "name": "app", "image": "app", "command": ["app", format!("--password={SECRET}")],
        "env": [{"name": "PASSWORD", "value": SECRET}],
        "livenessProbe": {"httpGet": {"port": 80, "httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
    });
    let script = format!(
        "echo $(HCLOUD_TOKEN) >/token; export A={SECRET}; exec /bin/hcloud-cloud-controller-manager \
         --cloud-provider hcloud --cluster-cidr=$(CIDR) --leader-elect=false --api-key={SECRET} --password {SECRET}"
    );
    let controller = json!({
        "name": "ccm", "image": "hetznercloud/hcloud-cloud-controller-manager", "command": ["sh", "-ec", script],
        "env": [
            {"name": "HCLOUD_TOKEN", "value": SECRET}, {"name": "CIDR", "value": "10.244.0.0/16"},
            {"name": "HCLOUD_NETWORK", "value": "private"},
        ],
    });
    let spec = json!({"initContainers": [{"name": "a", "image": "a", "args": [SECRET]}], "containers": [application, controller]});
    let metadata = json!({"name": "ccm", "namespace": "kube-system", "annotations": {"note": SECRET}});
    let template = json!({"metadata": {"labels": {"a": "b"}, "annotations": {"note": SECRET}}, "spec": spec});
    let items = [
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"containers": [application]}}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
               "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "a"},
               "provisioner": "example.com/a", "parameters": {"restuserkey": SECRET}}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": SECRET}}),
    ];
    k8s.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).await;
    k8s.add(NodeBuilder::new("node-1").uninitialized()).await;
    add_named(&k8s, "web").await;

    let (get, filter) = kubemoor_doctor::DUMP_COMMAND.split_once(" | ").unwrap();
    assert_eq!(filter, "kubemoor redact > dump.json");
    let get = get.replacen("nodes,", "secrets,nodes,", 1);
    let whole = k8s.kubectl(&get.split(' ').skip(1).collect::<Vec<_>>(), "").await.ok();
    let redacted = kubemoor(&["redact"], whole.clone()).await.ok();
    assert!(
        whole.contains(SECRET) && !redacted.contains(SECRET) && !redacted.contains("\"Secret\""),
        "{redacted}"
    );
    assert!(redacted.contains(r#"{"name":"HCLOUD_NETWORK","value":"private"}"#), "{redacted}");

    let report = async |dump: String| {
        serde_json::from_str::<Value>(&kubemoor(&["doctor", "-f-", "-ojson"], dump).await.out).unwrap()
    };
    let expected = report(whole).await;
    assert!(
        ["PermissionMissing", "--cluster-cidr=10.244.0.0/16"]
            .iter()
            .all(|text| expected.to_string().contains(text))
    );
    assert_eq!(report(redacted).await, expected);
}
