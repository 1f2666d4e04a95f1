//! Against a real API server, under a role that can only read.

use kubemoor_sim::proxmox::TOKEN_SECRET;
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{User, rbac};

use super::*;
use crate::harness::TestCluster;
use crate::proxmox::{self, joining};

pub async fn reader(k8s: &TestCluster) -> User {
    k8s.control_plane.user("reader", [rbac::rule("*", "*", &["get", "list"])]).await.unwrap()
}

impl Ask {
    pub fn by(user: &User) -> Self {
        Self::new().env("KUBECONFIG", user.kubeconfig().to_str().unwrap())
    }
}

impl TestCluster {
    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) {
        self.kubectl(&["create", "-f", "-"], &list(objects)).await.ok();
    }

    /// Runs a command line as an administrator, with kubectl and `kubectl-moor` on the path.
    pub async fn shell(&self, line: &str) -> Ran {
        let dir = self.control_plane.dir().path();
        for (name, target) in [
            ("kubectl", tools::locate(Tool::Kubectl).unwrap()),
            ("kubemoor", env!("CARGO_BIN_EXE_kubemoor").into()),
            ("kubectl-moor", env!("CARGO_BIN_EXE_kubemoor").into()),
        ] {
            _ = std::os::unix::fs::symlink(target, dir.join(name));
        }
        let mut command = Command::new("/bin/sh");
        command
            .env_clear()
            .env("PATH", dir)
            .env("HOME", dir)
            .env("KUBECONFIG", self.control_plane.kubeconfig());
        command.args(["-c", line]);
        run(command, "").await
    }

    /// Runs the command at this position among a Finding's.
    pub async fn follow(&self, finding: &Value, command: usize) {
        self.shell(finding["commands"][command].as_str().unwrap()).await.ok();
    }

    /// `object` is as in `pod/NAME`.
    pub async fn set_status(&self, namespace: &str, object: &str, status: Value) {
        let patch = json!({"status": status}).to_string();
        self.kubectl(
            &["-n", namespace, "patch", object, "--subresource=status", "--type=merge", "-p", &patch],
            "",
        )
        .await
        .ok();
    }

    pub fn assert_only_read(&self, user: &User) {
        let requests = self.control_plane.requests(user).unwrap();
        assert!(requests.count("list", "nodes") > 0 && requests.writes().is_empty(), "{requests:?}");
    }
}

#[tokio::test]
async fn a_plan_is_what_run_then_does_and_asking_writes_nothing() {
    let (k8s, pve) = (proxmox::start_cluster().await, storage::seeing_storage().await);
    let user = reader(&k8s).await;
    k8s.add(joining(100)).await;
    k8s.create([
        storage::class("local-lvm"),
        storage::capacity("pve-1", "500Gi"),
        pod("default/web", json!({})),
    ])
    .await;
    let ask = Ask::by(&user).proxmox(&pve);

    assert_eq!(
        ask.findings().await,
        ["[ControllerDown] cluster", "[NodeUninitialized] vm-100", "[PodUnschedulable] web"]
    );
    let plan = ask.text(&["plan"], 1).await;
    for topic in ["node/vm-100", "pod/web"] {
        ask.text(&["explain", topic], 1).await;
    }
    ask.text(&["explain", "storageclass/proxmox-data"], 0).await;
    let before = k8s.node("vm-100").await;
    assert!(before.is_uninitialized());

    let _kubemoor = proxmox::run(&k8s, &pve, "");
    let after = k8s.synced("vm-100").await;
    let added = after.labels.iter().filter(|(key, _)| !before.labels.contains_key(*key));
    let planned: Vec<_> = plan.lines().filter_map(|line| line.strip_prefix("  + label ")).collect();
    assert_eq!(planned, added.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>());
    assert!(ask.text(&["plan"], 0).await.ends_with("No changes.\n"));
    ask.assert_healthy().await;
    Ask::by(&user).assert_healthy().await;
    k8s.assert_only_read(&user);
    assert_eq!(pve.calls().writes, 0);

    k8s.control_plane.set_rules(&user, [rbac::rule("", "nodes", &["list"])]).await.unwrap();
    assert_snapshot!("nodes_alone", ask.text(&["doctor"], 2).await);
    assert!(ask.text(&["plan"], 2).await.contains("This plan is incomplete, as it could not read services"));
    k8s.control_plane.set_rules(&user, []).await.unwrap();
    assert!(ask.run(&["doctor"]).await.err.contains("cannot list Nodes"));
}

#[tokio::test]
async fn the_commands_in_a_fix_work_and_kubectl_s_own_dumps_say_the_same() {
    let k8s = TestCluster::with_scheduler(Vec::new()).await;
    let [first, second, _] = pods::k3s_nodes();
    for node in [first, second] {
        k8s.add(node).await;
    }
    let spec = with(pods::csi_controller_spec(), controller_spec("proxmox", &[]));
    let mut rules = rbac::proxmox_ccm();
    rules.retain(|rule| {
        ["nodes/status", "leases"].iter().all(|name| rule.resources != Some(vec![name.to_string()]))
    });
    let account = object("v1", "ServiceAccount", "kube-system/ccm", json!({}));
    k8s.create([account, workload("Deployment", "ccm", &spec)].into_iter().chain(granted(rules))).await;

    let doctor = async |line: &str| {
        serde_json::from_str::<Value>(&k8s.shell(line).await.out).unwrap()["findings"].clone()
    };
    let findings = doctor("kubectl moor --context=$(kubectl config current-context) doctor -o json").await;
    let dump = kubemoor_doctor::DUMP_COMMAND.replace("> dump.json", "| kubectl moor doctor -f - -o json");
    assert_eq!(doctor(&dump).await, findings);
    assert_eq!(doctor(&dump.replacen("-o json", "-o yaml", 1)).await, findings);
    assert!(
        k8s.shell("kubectl describe nodes | kubectl moor doctor -f -").await.err.contains("kubectl describe")
    );
    assert!(k8s.shell("kubectl moor doctor --context=other").await.err.contains("has no context \"other\""));
    assert!(k8s.shell("kubectl moor --cloud-provider=proxmox").await.err.contains("Usage: kubectl moor"));

    let (unschedulable, lacking) = (&findings[0], &findings[2]);
    let grants = lacking["evidence"].as_array().unwrap().iter().map(|one| &one["observation"]);
    for text in grants.chain([&unschedulable["fix"]]) {
        if let Some((_, command)) = text.as_str().unwrap().split_once("run: ") {
            k8s.shell(command).await.ok();
        }
    }
    let left = doctor("kubectl moor doctor -o json").await;
    assert_eq!((left.as_array().unwrap().len(), &left[0]["code"]), (1, &json!("ControllerDown")), "{left:#}");
    let patched =
        k8s.shell("kubectl -n kube-system get deployment ccm -o jsonpath={.spec.template.spec}").await.ok();
    k8s.create([pod(
        "default/ccm",
        with(
            serde_json::from_str(&patched).unwrap(),
            json!({"serviceAccountName": null, "serviceAccount": null}),
        ),
    )])
    .await;
    k8s.scheduled("ccm").await;
}

#[tokio::test]
async fn the_installed_controller_s_credentials_are_used_and_no_local_file_is() {
    let (k8s, pve) = (proxmox::start_cluster().await, storage::seeing_storage().await);
    let user = reader(&k8s).await;
    let ask = Ask::by(&user).flag("--credentials-from-cluster");
    assert!(ask.run(&["doctor"]).await.err.contains("found no controller"));
    let secret = |name: &str, data: Value| {
        object("v1", "Secret", &format!("kube-system/{name}"), json!({"stringData": data}))
    };
    let mounting = |spec: Value, secret: &str| {
        let mut spec = with(spec, json!({"volumes": [{"name": "config", "secret": {"secretName": secret}}]}));
        spec["containers"][0]["volumeMounts"] = json!([{"name": "config", "mountPath": "/etc/proxmox"}]);
        spec
    };
    let flag = "--cloud-config=/etc/proxmox/config.yaml";
    let driver = json!({"containers": [{"name": "driver", "image": "registry.example/proxmox-csi-controller:v1", "args": [flag]}]});
    let from_file = |path: &str| {
        pve.cloud_config()
            .replace(&format!("token_secret: {TOKEN_SECRET}"), &format!("token_secret_file: {path}"))
    };
    let blind = pve.cloud_config().replace("!ccm", "!csi");
    pve.edit(|pve| {
        pve.tokens.insert(
            "kubernetes@pve!csi".into(),
            kubemoor_sim::proxmox::Token::new(TOKEN_SECRET, Default::default()),
        )
    });
    k8s.add(go_node(100)).await;
    k8s.create(granted(rbac::proxmox_ccm()).into_iter().chain([
        secret("ccm", json!({"config.yaml": from_file("/etc/proxmox/token"), "token": TOKEN_SECRET})),
        secret("csi", json!({"config.yaml": blind})),
        workload("Deployment", "ccm", &mounting(controller_spec("proxmox", &[flag]), "ccm")),
        workload("Deployment", "csi", &mounting(driver, "csi")),
        storage::class("local-lvm"),
        storage::capacity("pve-1", "0"),
        object("storage.k8s.io/v1", "CSIDriver", "csi.proxmox.sinextra.dev", json!({"spec": {}})),
    ]))
    .await;
    k8s.set_status("kube-system", "deployment/csi", json!({"replicas": 1, "readyReplicas": 1})).await;

    assert_eq!(ask.findings().await, ["[ControllerDown] ccm", "[StorageForbidden] proxmox-data"]);
    let Ran { out, err, .. } = ask.run(&["doctor", "--all"]).await;
    assert!(
        err.starts_with(&format!(
            "Calling {} with the credentials of Deployment kube-system/ccm\n",
            pve.url()
        )),
        "{err}"
    );
    assert!(out.contains("which see 1 VM") && out.contains("!csi") && !(out + &err).contains(TOKEN_SECRET));

    let local = k8s.write("token", TOKEN_SECRET);
    k8s.kubectl(&["-n", "kube-system", "delete", "deployment/csi"], "").await.ok();
    k8s.apply(&secret("ccm", json!({"config.yaml": from_file(local.to_str().unwrap())})).to_string()).await;
    pve.reset_calls();
    assert_eq!(ask.findings().await[0], "[ConfigInvalid] cluster");
    assert_eq!((ask.run(&["plan"]).await.code, pve.calls().total), (2, 0));
    k8s.assert_only_read(&user);

    k8s.control_plane
        .set_rules(&user, [rbac::rule("", "nodes", &["list"]), rbac::rule("apps", "*", &["list"])])
        .await
        .unwrap();
    assert!(ask.run(&["doctor"]).await.err.contains("cannot read Secret kube-system/ccm"));

    k8s.control_plane.set_rules(&user, [rbac::rule("*", "*", &["get", "list"])]).await.unwrap();
    k8s.apply(&secret("ccm", json!({"config.yaml": pve.cloud_config()})).to_string()).await;
    ask.assert_cleared("ConfigInvalid").await;
}

#[tokio::test]
async fn an_owner_s_name_is_quoted_in_a_suggested_command() {
    let k8s = TestCluster::start(Vec::new()).await;
    let user = reader(&k8s).await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "x; echo y", "uid": "1"});
    let spec = with(controller_spec("proxmox", &[]), json!({"nodeName": "vm-100"}));
    k8s.create([with(pod("kube-system/ccm", spec), json!({"metadata": {"ownerReferences": [owner]}}))]).await;
    k8s.kubectl(
        &[
            "-n",
            "kube-system",
            "patch",
            "pod",
            "ccm",
            "--subresource=status",
            "-p",
            r#"{"status":{"phase":"Running"}}"#,
        ],
        "",
    )
    .await
    .ok();
    k8s.create([lease(LEASE, "gone", 1)]).await;
    // With this period, the pod is not taken to be just starting.
    let report = Ask::by(&user).flag("--cloud-sync-period=10ms").json(&["doctor"]).await;
    let fixes: Vec<_> = report["findings"].as_array().unwrap().iter().map(|one| &one["commands"]).collect();
    assert!(fixes.contains(&&json!(["kubectl -n kube-system logs 'daemonset/x; echo y'"])), "{report:#}");
}
