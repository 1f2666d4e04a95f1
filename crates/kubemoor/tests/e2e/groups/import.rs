//! `kubemoor import kops`, which needs no cluster.

use super::kops::CLUSTER;
use super::*;
use crate::harness::Ran;

async fn import(flags: &[&str], input: impl Into<Vec<u8>>) -> Ran {
    kubemoor(&[&["import", "kops", "-"], flags].concat(), input).await
}

fn groups(ran: &Ran) -> Vec<Value> {
    assert_eq!(ran.code, 0, "{ran:#?}");
    serde_saphyr::from_multiple(&ran.out).unwrap()
}

fn lone_group(spec: &str) -> String {
    format!("kind: InstanceGroup\nmetadata:\n  name: Big_Nodes\nspec:\n{spec}")
}

#[tokio::test]
async fn roles_get_their_labels_and_taints_and_each_shadowed_key_a_warning() {
    let ran = import(&["--api-server-nodes"], CLUSTER).await;
    let groups = groups(&ran);
    assert_eq!(groups.len(), 2);
    assert_eq!(
        groups[0]["spec"],
        json!({
            "selector": {"kops": {"cluster": "prod.k8s.local", "instanceGroup": "control-plane-fsn1"}},
            "replaceKopsLabels": true,
            "labels": {
                "a": "master",
                "kops.k8s.io/kops-controller-pki": "",
                "node-role.kubernetes.io/api-server": "",
                "node-role.kubernetes.io/control-plane": "",
                "node.kubernetes.io/exclude-from-external-load-balancers": "",
            },
            "taints": [
                {"key": "etcd", "value": "true", "effect": "PreferNoSchedule"},
                {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
            ],
        })
    );
    let warnings: Vec<_> = ran.err.lines().filter_map(|line| line.split(". Fix").next()).collect();
    assert_eq!(
        warnings,
        [
            r#"warning: standard input:12: in games, b=cluster is shadowed by "kubelet" from standard input:42"#,
            r#"warning: standard input:44: in games, node-role.kubernetes.io/node=kubelet is shadowed by "" from standard input:49"#,
            r#"warning: standard input:43: in games, c=kubelet is shadowed by "group" from standard input:47"#,
        ]
    );
}

#[tokio::test]
async fn a_lone_group_needs_its_cluster_named_and_is_warned_of_what_it_lacks() {
    let group = lone_group(
        "  role: node\n  containerd: {nvidiaGPU: {enabled: true}, gvisor: {enabled: true}}\n  taints:\n  \
         - a=:NoExecute\n  - bare\n  - node.cilium.io/agent-not-ready=true:NoSchedule\n",
    );
    assert!(import(&[], &*group).await.err.contains("--cluster-name"));
    let ran = import(&["--cluster-name=c"], &*group).await;
    let imported = &groups(&ran)[0];
    assert_eq!(
        (&imported["metadata"]["name"], &imported["spec"]["allowEviction"]),
        (&json!("big-nodes"), &Value::Null)
    );
    assert_eq!(
        imported["spec"]["labels"],
        json!({"kops.k8s.io/gpu": "1", "kops.k8s.io/gvisor": "1", "node-role.kubernetes.io/node": ""})
    );
    assert_eq!(
        imported["spec"]["taints"],
        json!([{"key": "a", "effect": "NoExecute"}, {"key": "nvidia.com/gpu", "effect": "NoSchedule"}])
    );
    for warning in
        ["Cluster c is not in the input", "bare has no effect", "its agent removes it", "--allow-eviction"]
    {
        assert!(ran.err.contains(warning), "{warning}: {ran:#?}");
    }
    assert_eq!(
        groups(&import(&["--cluster-name=c", "--allow-eviction"], group).await)[0]["spec"]["allowEviction"],
        true
    );
}

#[tokio::test]
async fn two_clusters_groups_get_different_names_or_one_is_chosen() {
    let both = format!("{CLUSTER}---\n{}", CLUSTER.replace("prod.", "test."));
    let names = async |flags| {
        groups(&import(flags, &*both).await).into_iter().map(|group| group["metadata"]["name"].clone())
    };
    assert_eq!(
        names(&[]).await.skip(1).step_by(2).collect::<Value>(),
        json!(["games.prod.k8s.local", "games.test.k8s.local"])
    );
    assert_eq!(
        names(&["--cluster-name=test.k8s.local"]).await.collect::<Value>(),
        json!(["control-plane-fsn1", "games"])
    );
}

#[tokio::test]
async fn a_bad_document_is_reported_with_its_line_and_nothing_is_printed() {
    for (bad, complaint) in [
        (lone_group("  role: Node\n  nodeLabels: {a: [b\n"), "input:76: this is not valid YAML"),
        (lone_group("  role: Etcd\n"), "input:75: spec.role is missing or unknown"),
        (lone_group("  role: Node\n  nodeLabels:\n    a b: c\n"), "input:77: label a b has a key"),
        (lone_group("  role: Node\n  nodeLabels: [a]\n"), "input:76: nodeLabels is not a mapping"),
        (lone_group("  role: Node\n  taints:\n  - a=b:Never\n"), "input:77: taint a=b:Never has an effect"),
        (
            lone_group("  role: Node\n  taints:\n  - a: NoSchedule\n"),
            "input:77: this taint is not a single value",
        ),
        ("kind: InstanceGruop\n".to_owned(), "did you mean InstanceGroup"),
        ("NAME ROLE MACHINETYPE\n".to_owned(), "input:71: this document has no kind"),
        (CLUSTER.to_owned(), "games comes twice"),
        (lone_group("  role: Node\n").replace("Big_Nodes", "Games"), "would both be NodeGroup games"),
        (lone_group("  role: Node\n").replace("Big_Nodes", "узлы"), "input:71: no NodeGroup can be named"),
    ] {
        let ran = import(&[], format!("{CLUSTER}---\n{bad}")).await;
        assert!(ran.code == 2 && ran.out.is_empty() && ran.err.contains(complaint), "{complaint}: {ran:#?}");
    }
    assert!(import(&[], "").await.err.contains("no InstanceGroup"));
    assert!(kubemoor(&["import", "kops", "missing.yaml"], "").await.err.contains("cannot read missing.yaml"));
}

#[tokio::test]
async fn powershell_s_output_and_kops_json_read_like_clean_yaml() {
    let clean = import(&[], CLUSTER).await.ok();
    let windows = format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = serde_json::to_vec_pretty(&serde_saphyr::from_multiple::<Value>(CLUSTER).unwrap()).unwrap();
    assert_eq!([import(&[], utf16).await.ok(), import(&[], json).await.ok()], [&*clean; 2]);
}

#[tokio::test]
async fn yaml_that_was_copied_from_a_web_page_reads_like_clean_yaml() {
    let pasted = format!("```yaml\n{}```\n", CLUSTER.replace(' ', "\u{a0}"));
    assert_eq!(import(&[], pasted).await.ok(), import(&[], CLUSTER).await.ok());
}
