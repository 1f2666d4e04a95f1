//! Configs, kOps files and dumps.

use super::*;

const NOWHERE: &str = "http://127.0.0.1:1";
const KOPS: &str = "import kops input";
const DUMP: &str = "doctor -f input";

#[tokio::test]
async fn an_endless_file_is_refused_wherever_one_is_named() {
    let (conf, limit) = (cloud_conf(NOWHERE), "/dev/zero: the file is larger than 1 MiB");
    for command in [PROXMOX, OPENSTACK, SEVERAL, KOPS] {
        assert_says(&command.replace("input", "/dev/zero"), "", limit).await;
    }
    for (command, input) in [
        (PROXMOX, format!("clusters: [{{region: r, url: '{NOWHERE}', {TOKEN}, ca_file: /dev/zero}}]")),
        (OPENSTACK, format!("{conf}ca-file = /dev/zero")),
        (OPENSTACK, format!("{conf}cert-file = /dev/zero\nkey-file = /dev/zero")),
        (OPENSTACK, format!("{conf}use-clouds = true\nclouds-file = /dev/zero")),
        (SEVERAL, several("{name: a, provider: hcloud, variables: {HCLOUD_TOKEN: {file: /dev/zero}}}")),
    ] {
        assert_says(command, &input, limit).await;
    }
    assert_says("doctor --kubeconfig=/dev/zero", "", "larger than 16 MiB").await;
}

#[tokio::test]
async fn yaml_cannot_nest_or_multiply_past_the_limits() {
    let lists = format!(
        "u: &u {NOWHERE}\nc: &c {{urls: [{}]}}\nclusters: [{}]",
        "*u,".repeat(2000),
        "*c,".repeat(20_000)
    );
    let texts =
        format!("u: &u {NOWHERE}/{}\nclusters: [{{urls: [{}]}}]", "a".repeat(50_000), "*u,".repeat(40_000));
    for command in [PROXMOX, SEVERAL, KOPS] {
        assert_says(command, &"- ".repeat(100_000), "deeper than 32 levels").await;
        assert_says(command, &"[".repeat(100_000), "deeper than 32 levels").await;
        assert_says(command, &lists, "more than 50000 values").await;
        assert_says(command, &texts, "more than 4 MiB of text").await;
    }
}

#[tokio::test]
async fn a_small_config_cannot_ask_for_too_much() {
    let conf = cloud_conf(NOWHERE);
    let cluster = format!("{{region: r@@, url: '{NOWHERE}', {TOKEN}}},");
    let group = "kind: InstanceGroup\nspec: {role: Node, taints: [TAINTS]}\nmetadata: {name: a, labels: {kops.k8s.io/cluster: NAME}}";
    for (command, input, words) in [
        (OPENSTACK, format!("[{}]\n{}", "a".repeat(500_000), "k\n".repeat(250_000)), "longer than 255 bytes"),
        (OPENSTACK, format!("[Global]\n{}", "k\n".repeat(500_000)), "more than 50000 keys"),
        (OPENSTACK, format!("{conf}regions = {}", numbered("r@@,", 50_000)), "more than 256 regions"),
        (
            OPENSTACK,
            format!("{conf}{}", numbered("[LoadBalancerClass \"@@\"]\n", 65)),
            "more than 64 classes",
        ),
        (OPENSTACK, format!("{conf}[LoadBalancer]\nfloating-subnet = ~(a{{1000}}){{1000}}"), "at most 4 MiB"),
        (PROXMOX, format!("clusters: [{}]", numbered(&cluster, 257)), "more than 256 clusters"),
        (
            PROXMOX,
            format!("clusters: [{{urls: [{}]}}]", numbered("'http://127.0.0.1:1/@@',", 257)),
            "more than 256 urls",
        ),
        (SEVERAL, several(&"{},".repeat(65)), "more than 64 clouds"),
        (KOPS, group.replace("TAINTS", &numbered("k@@:NoSchedule,", 5000)), "or 32 taints"),
        (KOPS, group.replace("NAME", &"c".repeat(254)), "longer than 253 bytes"),
    ] {
        assert_says(command, &input, words).await;
    }
}

#[tokio::test]
async fn a_dump_cannot_nest_or_multiply_past_the_limits() {
    let anchored = format!("&a {{kind: Other, x: {}}}\n", "x".repeat(100_000));
    let pod = r#"{"kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [ALL{}]}}"#;
    for (input, words) in [
        (format!("a: {anchored}{}", numbered("k@@: *a\n", 10_000)), "larger than 16 MiB"),
        (
            format!("items:\n- {anchored}{}", "- *a\n".repeat(100_000)),
            "aliases stand for is larger than 16 MiB",
        ),
        (
            format!("{{{}\"kind\": \"List\"}}", numbered("\"k@@\": 0, \"items\": [],", 2000)),
            "more than 1000 keys",
        ),
        (pod.replace("ALL", &"{},".repeat(400_000)), "Pod a has more than 400000 objects and arrays"),
        (format!("a:\n{}", "- ".repeat(100_000)), "deeper than 100 levels"),
        (format!("a: {}", "[".repeat(100_000)), "deeper than 100 levels"),
        ("{\"items\":".repeat(100_000), "deeper than 128 levels"),
    ] {
        assert_says(DUMP, &input, words).await;
    }
}
