//! What the chart makes of its values, and which it refuses.

use super::*;

#[tokio::test]
async fn a_mistake_is_refused_with_its_key_and_no_secret() {
    let classes = |class: Value| json!({"csi": {"enabled": true, "storageClasses": [class]}});
    let mistakes = [
        (json!({"cloud": ""}), "set cloud to proxmox"),
        (json!({"cloud": "aws"}), "cloud"),
        (json!({"image": {}}), "set image.repository"),
        (json!({"image": {"repository": "registry.example:5000/kubemoor:1"}}), "move it to image.tag"),
        (json!({"existingConfigSecret": ""}), "give the cloud's configuration"),
        (json!({"config": "hunter2", "existingConfigSecret": "mine"}), "give one or the other"),
        (json!({"cloud": "hcloud", "config": "hunter2"}), "config.token"),
        (json!({"cloud": "hcloud", "config": {"token": "hunter2", "netwrok": "a"}}), "only token, network"),
        (json!({"cloud": "openstack", "config": {"password": "hunter2"}}), "the text of cloud.conf"),
        (json!({"cloud": "hcloud", "csi": {"enabled": true, "snapshots": true}}), "Hetzner has no snapshots"),
        (classes(json!({"name": "a", "cloud": "hcloud"})), "a driver that is not installed"),
        (json!({"cloud": "several", "csi": {"enabled": true}}), "set csi.configKey"),
        (json!({"csi": {"storageClasses": [{"name": "a", "storage": "b"}]}}), "need csi.enabled"),
        (json!({"csi": {"enable": true}}), "enable"),
        (json!({"replicaCount": 2}), "replicaCount"),
        (classes(json!({"name": "fast"})), "storage"),
        (classes(json!({"name": "fast", "storage": "zfs", "fstype": "ntfs"})), "fstype"),
    ];
    for (mistake, expected) in mistakes {
        let Ran { code, err, .. } = helm(&["template", "kubemoor"], &values(mistake.clone()), None).await;
        assert!(code != 0 && err.contains(expected) && !err.contains("hunter2"), "{mistake}: {err}");
    }
}

#[tokio::test]
async fn the_driver_brings_labels_for_foreign_nodes_and_no_storage_class() {
    for enabled in [false, true] {
        let objects = render(&values(json!({"csi": {"enabled": enabled}}))).await;
        let controller =
            objects.iter().find(|one| one["kind"] == "Deployment" && one["metadata"]["name"] == "kubemoor");
        assert_eq!(controller.unwrap().to_string().contains("--label-foreign-nodes"), enabled);
        assert_eq!(of_kind(&objects, "CSIDriver").len(), usize::from(enabled));
        assert!(of_kind(&objects, "StorageClass").is_empty());
    }
}

#[tokio::test]
async fn without_failover_the_controller_may_not_list_pods() {
    for (failover, is_on) in [(json!("taint"), true), (json!("off"), false), (json!(false), false)] {
        let objects = render(&values(json!({"failover": failover}))).await;
        let role = of_kind(&objects, "ClusterRole")[0]["rules"].to_string();
        assert_eq!([role.contains("\"pods\""), role.contains("volumeattachments")], [is_on; 2], "{failover}");
        assert_eq!(of_kind(&objects, "Deployment")[0].to_string().contains("--failover=off"), !is_on);
    }
}

#[tokio::test]
async fn power_off_and_approval_bring_their_flags_and_only_approval_more_rights() {
    let parts = async |more| {
        let objects = render(&values(more)).await;
        ["ClusterRole", "Deployment"].map(|kind| of_kind(&objects, kind)[0].to_string())
    };
    let ([usual, _], [role, deployment]) =
        (parts(json!({})).await, parts(json!({"failover": "power-off"})).await);
    assert!(role == usual && !usual.contains("certificates"));
    assert!(deployment.contains("--failover=power-off") && deployment.contains("spec.nodeName"));
    let [role, deployment] = parts(json!({"approveKubeletCertificates": true})).await;
    assert!(
        role.contains("kubernetes.io/kubelet-serving")
            && deployment.contains("--approve-kubelet-certificates")
    );
}

#[tokio::test]
async fn servers_bring_their_flags_and_only_the_named_secrets() {
    let autoscaler = json!({"enabled": true, "tlsSecret": "grpc"});
    let objects = render(&values(
        json!({"servers": {"enabled": true, "userDataSecrets": ["join"], "autoscaler": autoscaler}}),
    ))
    .await;
    let [cluster_role, deployment] =
        ["ClusterRole", "Deployment"].map(|kind| of_kind(&objects, kind)[0].to_string());
    assert!(cluster_role.contains("pods/eviction") && !cluster_role.contains("secrets"));
    assert!(deployment.contains("--manage-servers") && deployment.contains("--autoscaler-tls-dir"));
    let of_secrets =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["join"], "verbs": ["get"]});
    assert_eq!(of_kind(&objects, "Role")[0]["rules"].as_array().unwrap()[2..], [of_secrets]);
    assert_eq!(of_kind(&objects, "Service")[0]["spec"]["ports"][0]["targetPort"], "autoscaler");
}

#[tokio::test]
async fn names_labels_and_accounts_follow_the_values() {
    let extra = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "of-{{ .Release.Name }}", "labels": {"team": "a"}}});
    let objects = render(&values(json!({
        "fullnameOverride": "moor", "commonLabels": {"team": "a"}, "serviceAccount": {"name": "own"}, "extraObjects": [extra],
        "crds": {"install": false}, "csi": {"enabled": true, "existingConfigSecret": "strong"},
    })))
    .await;
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["team"] == "a"));
    assert_eq!(of_kind(&objects, "ConfigMap")[0]["metadata"]["name"], "of-kubemoor");
    assert_eq!(of_kind(&objects, "CSIDriver")[0]["spec"]["fsGroupPolicy"], "File");
    let named = |kind, name: &str| {
        of_kind(&objects, kind).into_iter().find(|object| object["metadata"]["name"] == name).unwrap()
    };
    assert_eq!(
        named("ClusterRoleBinding", "moor")["subjects"][0]["name"],
        named("ServiceAccount", "own")["metadata"]["name"]
    );
    for (workload, account, secret) in
        [("moor", "own", "kubemoor"), ("moor-csi-controller", "moor-csi-controller", "strong")]
    {
        let pod = &named("Deployment", workload)["spec"]["template"]["spec"];
        let secrets = pod["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|volume| volume["secret"]["secretName"].as_str());
        assert_eq!(
            (pod["serviceAccountName"].as_str(), Vec::from_iter(secrets)),
            (Some(account), vec![secret])
        );
    }

    let off = json!({"create": false});
    let bare = render(&values(
        json!({"nameOverride": "moor", "rbac": off, "serviceAccount": off, "crds": {"install": false}}),
    ))
    .await;
    assert_eq!(
        Vec::from_iter(bare.iter().map(|object| json!([object["kind"], object["metadata"]["name"]]))),
        [json!(["Deployment", "kubemoor"])]
    );
}

#[tokio::test]
async fn prometheus_sends_only_a_token_that_can_read_nothing_but_metrics() {
    let relabelings = json!([{"action": "labeldrop", "regex": "pod"}]);
    let objects = render(&values(
        json!({"metrics": {"serviceMonitor": {"enabled": true, "relabelings": relabelings}}}),
    ))
    .await;
    let (endpoint, token) = (
        &of_kind(&objects, "ServiceMonitor")[0]["spec"]["endpoints"][0],
        &of_kind(&objects, "Secret")[0]["metadata"],
    );
    assert!(endpoint["bearerTokenFile"].is_null() && endpoint["relabelings"] == relabelings);
    assert_eq!(endpoint["authorization"]["credentials"]["name"], token["name"]);
    let account = &token["annotations"]["kubernetes.io/service-account.name"];
    let roles = objects
        .iter()
        .filter(|object| object["subjects"][0]["name"] == *account)
        .map(|binding| &binding["roleRef"]["name"]);
    let rules = roles.flat_map(|name| {
        of_kind(&objects, "ClusterRole").into_iter().filter(move |role| role["metadata"]["name"] == *name)
    });
    assert_eq!(
        Vec::from_iter(rules.map(|role| role["rules"].clone())),
        [json!([{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}])]
    );
}

#[tokio::test]
async fn only_the_node_plugin_is_root_or_privileged_and_no_role_reaches_a_secret() {
    let objects =
        render(&values(json!({"csi": {"enabled": true, "snapshots": true}, "metrics": {"enabled": true}})))
            .await;
    for deployment in of_kind(&objects, "Deployment") {
        assert_eq!(deployment["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"], true);
    }
    let mut privileged = Vec::new();
    for workload in [of_kind(&objects, "Deployment"), of_kind(&objects, "DaemonSet")].concat() {
        for container in workload["spec"]["template"]["spec"]["containers"].as_array().unwrap() {
            let context = &container["securityContext"];
            assert_eq!(context["readOnlyRootFilesystem"], true, "{container}");
            if context["allowPrivilegeEscalation"] != false
                || context["capabilities"] != json!({"drop": ["ALL"]})
            {
                privileged.push(json!([workload["metadata"]["name"], container["name"]]));
            }
        }
    }
    assert_eq!(privileged, [json!(["kubemoor-csi-node", "driver"])]);

    let roles = [of_kind(&objects, "ClusterRole"), of_kind(&objects, "Role")].concat();
    assert_eq!(roles.len(), 5);
    for rules in roles.iter().map(|role| role["rules"].to_string()) {
        assert!(!["*", "secrets", "serviceaccounts"].iter().any(|word| rules.contains(word)), "{rules}");
    }
}

#[tokio::test]
async fn every_option_at_once_gives_objects_that_the_api_server_takes() {
    let k8s = TestCluster::start(Vec::new()).await;
    let digest = format!("sha256:{}", "a".repeat(64));
    let values = values(json!({
        "config": {"clusters": [{"region": "lab"}]},
        "configFiles": {"ca.pem": "a: \"b\"\n# c\n"},
        "image": {"repository": "registry.example:5000/kubemoor", "tag": 7, "digest": digest},
        "imagePullSecrets": [{"name": "pull"}],
        "apiServer": "https://192.0.2.1:6443",
        "clusterName": "a: b # c",
        "clusterCIDR": "198.19.0.0/17,2001:db8::/56",
        "extraArgs": ["--v=5"],
        "env": {"NUMBER": 12345678, "ON": true, "KEPT": {"valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}},
        "replicas": 3,
        "podDisruptionBudget": {"enabled": true},
        "commonLabels": {"team": "platform", "app.kubernetes.io/name": "other"},
        "serviceAccount": {"name": "own", "annotations": {"note": 1}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}],
        "extraTolerations": [{"key": "dedicated", "operator": "Exists"}],
        "podLabels": {"tier": 1},
        "podAnnotations": {"note": "yes"},
        "hostAliases": [{"ip": "192.0.2.2", "hostnames": ["pve.example"]}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
        "metrics": {"enabled": true, "dashboard": {"enabled": true, "namespace": "default", "annotations": {"folder": "a"}}},
        "csi": {
            "enabled": true,
            "snapshots": true,
            "node": {"kubeletDir": "/var/lib/k0s/kubelet/"},
            "storageClasses": [{
                "name": "fast", "storage": "zfs", "fstype": "xfs", "default": true, "reclaimPolicy": "Retain",
                "parameters": {"ssd": true, "diskIOPS": 2000000}, "mountOptions": ["noatime"], "labels": {"a": "b"},
            }],
            "volumeAttributesClasses": [{"name": "slow", "parameters": {"diskMBps": 50}}],
        },
    }));
    helm(&["lint", "--strict"], &values, None).await.ok();
    let objects = render(&values).await;
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    k8s.kubectl(
        &["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-"],
        &list,
    )
    .await
    .ok();

    let parameters =
        json!({"storage": "zfs", "csi.storage.k8s.io/fstype": "xfs", "ssd": "true", "diskIOPS": "2000000"});
    assert_eq!(of_kind(&objects, "StorageClass")[0]["parameters"], parameters);
    let expected = [
        &format!("\"registry.example:5000/kubemoor:7@{digest}\""),
        "\"registry.example:5000/kubemoor-csi-node:7\"",
        "\"--cluster-name=a: b # c\"",
        "\"12345678\"",
        "-path=/var/lib/k0s/kubelet/plugins/csi.proxmox.sinextra.dev/csi.sock",
    ];
    for text in expected {
        assert!(list.contains(text), "{text} is missing");
    }
}

#[tokio::test]
async fn node_groups_outlive_the_release() {
    let k8s = TestCluster::with_workloads().await;
    k8s.helm("install", &values(json!({}))).await;
    k8s.kubectl(&["wait", "--for=condition=Established", "crd/nodegroups.kubemoor.dev"], "").await.ok();
    k8s.group("db", json!({"selector": {"names": ["db-*"]}, "labels": {"role": "db"}})).await;

    let mut uninstall = Command::new(tools::locate(Tool::Helm).unwrap());
    uninstall
        .env_clear()
        .env("HOME", k8s.control_plane.dir().path())
        .env("KUBECONFIG", k8s.control_plane.kubeconfig());
    uninstall.args(["uninstall", "kubemoor", "--namespace", NAMESPACE]);
    run(uninstall, "").await.ok();
    let left =
        k8s.kubectl(&["get", "deployments,nodegroups", "--all-namespaces", "--output=name"], "").await.ok();
    assert_eq!(left, "nodegroup.kubemoor.dev/db\n");
    // The next release takes the definition over.
    k8s.helm("install", &values(json!({}))).await;
}

#[tokio::test]
async fn with_several_clouds_each_node_plugin_is_one_container_on_its_own_cloud_s_nodes() {
    let k8s = TestCluster::with_workloads().await;
    let marks = [
        ("pve", "kubemoor.dev/host", "pve-1"),
        ("cloud", "instance.hetzner.cloud/provided-by", "cloud"),
        ("robot", "instance.hetzner.cloud/provided-by", "robot"),
        ("nova", "topology.openstack.org/host-id", "1f"),
    ];
    for (name, key, value) in marks {
        k8s.add(kubemoor_testbed::fixtures::NodeBuilder::new(name).label(key, value)).await;
    }
    let csi = json!({
        "enabled": true,
        "configKey": "home.yaml",
        "configKeys": {"hcloud": "token", "openstack": "cloud.conf"},
        "storageClasses": [{"name": "home", "storage": "zfs"}, {"name": "far", "cloud": "hcloud", "fstype": "btrfs"}],
    });
    k8s.helm("install", &values(json!({"cloud": "several", "csi": csi}))).await;
    for (component, node) in [("csi-node", "pve"), ("csi-hcloud-node", "cloud"), ("csi-cinder-node", "nova")]
    {
        k8s.placed(component, &[node]).await;
        assert_eq!(k8s.pods_of(component).await.remove(0).spec.unwrap().containers.len(), 1);
    }
    let classes =
        k8s.kubectl(&["get", "storageclass", "-o", "jsonpath={.items[*].provisioner}"], "").await.ok();
    assert_eq!(classes, "csi.hetzner.cloud csi.proxmox.sinextra.dev");
}
