use kubemoor_testbed::ScratchDir;

use super::*;
use crate::proxmox;

const PROXMOX: &str =
    "clusters:\n- url: http://127.0.0.1:1\n  region: lab\n  token_id: a@pve!b\n  token_secret: hunter2\n";

#[tokio::test]
async fn each_mistake_is_named_with_its_line_and_remedy_and_no_secret() {
    let dir = ScratchDir::new().unwrap();
    dir.write("pve.yaml", PROXMOX).unwrap();
    dir.write("bad.yaml", PROXMOX.replace("token_secret", "token_secert")).unwrap();
    let pve = |name: &str| format!("- {{name: {name}, provider: proxmox, configFile: pve.yaml}}\n");
    let hcloud = |variables: &str| {
        format!(
            "- name: e\n  provider: hcloud\n  variables:\n    HCLOUD_ENDPOINT: http://127.0.0.1:1\n    {variables}\n"
        )
    };
    let cases = [
        (String::new(), "k.yaml:3: no cloud is listed"),
        (pve("a") + &pve("A"), "k.yaml:5: an earlier cloud is named \"a\" too"),
        (pve("a") + &pve("b"), "k.yaml:5: Proxmox cluster \"lab\" is in cloud \"a\" too"),
        (pve("a/b"), "k.yaml:4: this cannot be a cloud's name"),
        (pve("a") + "defaultLoadBalancerCloud: b\n", "k.yaml:5: defaultLoadBalancerCloud names no cloud"),
        (pve("a") + "defaultLoadBalancerCloud: a\n", "k.yaml:5: cloud \"a\" has no load balancers"),
        (
            pve("a").replace("proxmox", "proxmx"),
            "k.yaml:4: there is no such provider. Fix: did you mean \"proxmox\"?",
        ),
        (pve("a").replace("configFile", "config"), "k.yaml:4: cloud \"a\" has no configFile"),
        (pve("a").replace("pve.yaml", "lost.yaml"), "k.yaml:4: configFile: cannot read"),
        (pve("a").replace("pve.yaml", "bad.yaml"), "bad.yaml:2: this cluster has no token_secret"),
        (hcloud("HCLOUD_TOKN: hunter2"), "k.yaml:4: HCLOUD_TOKEN: it is not set"),
        (hcloud("HCLOUD_TOKN: hunter2"), "k.yaml:8: unknown variable \"HCLOUD_TOKN\" is ignored"),
        (hcloud("HCLOUD_TOKEN: {file: lost}"), "k.yaml:8: cannot read"),
        (hcloud("HCLOUD_TOKEN: [hunter2]"), "k.yaml:8: HCLOUD_TOKEN has no value"),
        (hcloud("HCLOUD_TOKEN: hunter2\n    ROBOT_ENABLED: maybe"), "k.yaml:9: ROBOT_ENABLED: expected true"),
    ];
    let whole = cases.map(|(clouds, expected)| (format!("{HEADER}clouds:\n{clouds}"), expected));
    for (config, expected) in whole.into_iter().chain([(PROXMOX.to_owned(), "k.yaml:1: the kind is missing")])
    {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_kubemoor"));
        // No cloud gets the process's own variables.
        command.env_clear().env("HCLOUD_TOKEN", TOKEN).args(["plan", "--from-file=-", "--config"]);
        command.arg(dir.write("k.yaml", &config).unwrap());
        let ran = crate::harness::run(command, "").await;
        assert!(
            ran.code == 2 && ran.err.contains(expected) && !ran.err.contains("hunter2"),
            "{config}{ran:#?}"
        );
    }
}

#[tokio::test]
async fn a_cloud_is_added_and_a_token_replaced_with_no_restart_and_a_broken_file_changes_nothing() {
    let (k8s, edge, home) = (start_cluster().await, project(&[11, 12, 13]).await, proxmox::sim([100]).await);
    let clouds = [hetzner(&k8s, "edge", &edge), with_file(&k8s, "home", "proxmox", &home.cloud_config())];
    let kubemoor = run(&k8s, "", &[&clouds[0]]);
    k8s.add(joining(11)).await;
    k8s.add(proxmox::joining(100)).await;
    k8s.synced("node-11").await;
    k8s.finding("vm-100", "InstanceNotFound", &[]).await;

    configure(&k8s, "", &[&clouds[1], "- name: edge\n"]);
    kubemoor.logs("kubemoor.yaml:8: this cloud has no provider").await;
    kubemoor.metric_until("kubemoor_findings{code=\"ConfigRejected\"}", |count| count == 1.0).await;
    k8s.add(joining(12)).await;
    k8s.synced("node-12").await;
    assert!(k8s.node("vm-100").await.is_uninitialized());

    configure(&k8s, "", &[&clouds[0], &clouds[1]]);
    k8s.synced("vm-100").await;

    let token = TOKEN.replace("simulated", "different");
    edge.edit(|hetzner| hetzner.project().tokens = [token.clone()].into());
    k8s.write("edge.token", &token);
    k8s.add(joining(13)).await;
    assert_eq!(k8s.synced("node-13").await.annotations[ACCOUNT], "hcloud/project-of-11");
}

#[tokio::test]
async fn doctor_finds_an_installation_with_a_config_file_and_asks_each_cloud_with_its_secret() {
    let (k8s, edge, home) = (start_cluster().await, project(&[11]).await, proxmox::sim([100]).await);
    k8s.add(joining(11).pod_cidr("10.244.11.0/24")).await;
    k8s.add(proxmox::joining(100)).await;
    let clouds = [hetzner(&k8s, "edge", &edge), with_file(&k8s, "home", "proxmox", &home.cloud_config())];
    let files = json!({
        "kubemoor.yaml": format!("{HEADER}clouds:\n{}", clouds.concat()),
        "edge.token": TOKEN,
        "home.conf": home.cloud_config(),
    });
    let container = json!({
        "name": "kubemoor",
        "image": "registry.example/kubemoor:1",
        "args": ["run", "--config=/etc/kubemoor/kubemoor.yaml", "--cluster-cidr=10.244.0.0/16"],
        "volumeMounts": [{"name": "config", "mountPath": "/etc/kubemoor"}],
    });
    let metadata = json!({"name": "kubemoor", "namespace": "kube-system"});
    let spec = json!({"containers": [container], "volumes": [{"name": "config", "secret": {"secretName": "kubemoor"}}]});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files});
    k8s.apply(&secret.to_string()).await;
    k8s.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string())
        .await;

    let kubeconfig = format!("--kubeconfig={}", k8s.control_plane.kubeconfig().display());
    let ran = kubemoor(&["plan", "--credentials-from-cluster", &kubeconfig], "").await;
    let planned = ["provider ID hcloud://11", "provider ID proxmox://lab/100", "add route 10.244.11.0/24"];
    assert!(planned.iter().all(|line| ran.out.contains(line)), "{ran:#?}");
    assert_eq!(ran.err.matches("with the credentials of").count(), 2, "{ran:#?}");
    let diagnosis = kubemoor(&["doctor", &kubeconfig], "").await.out;
    assert!(diagnosis.contains("[PermissionMissing]"), "{diagnosis}");
}
