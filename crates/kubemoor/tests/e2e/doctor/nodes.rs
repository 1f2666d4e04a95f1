use kubemoor_sim::hetzner::{self, Hetzner};
use kubemoor_sim::openstack::{OpenStack, Server};
use kubemoor_sim::proxmox::{Acl, TOKEN_SECRET};
use kubemoor_sim::{OpenStackSim, Options};
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::rbac;

use super::*;
use crate::harness::ZONE;
use crate::proxmox::{bare_node, cluster, edit_vm, in_service, joining, sim};

#[tokio::test]
async fn a_cluster_that_a_go_controller_keeps_well_has_nothing_wrong() {
    let go = |provider, args, rules, nodes: Vec<NodeBuilder>| {
        let bystanders = [
            // None of these is a cloud controller's concern.
            running(pod(
                "kube-system/kcm",
                json!({"containers": [{"image": "kube-controller-manager", "args": ["--cloud-provider=external"]}]}),
            )),
            pod("default/wants-gpu", json!({"nodeSelector": {"gpu": "yes"}})),
            workload(
                "DaemonSet",
                "csi-windows",
                &json!({"nodeSelector": {"kubernetes.io/os": "windows"}, "containers": [{"image": "csi-smb"}]}),
            ),
            object(
                "v1",
                "Service",
                "default/of-metallb",
                json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "metallb"}}),
            ),
        ];
        let own = installed("ccm", &controller_spec(provider, args)).into_iter().chain(granted(rules));
        nodes
            .into_iter()
            .map(node)
            .chain(own)
            .chain(bystanders)
            .chain([lease(LEASE, "cp-1_5f0c", 0)])
            .collect::<Vec<_>>()
    };

    let pve = sim([100, 101]).await;
    let objects = go(
        "proxmox",
        &["--controllers=cloud-node,cloud-node-lifecycle"],
        rbac::proxmox_ccm(),
        vec![go_node(100), go_node(101)],
    );
    Ask::dump(objects.clone()).assert_healthy().await;
    assert_snapshot!("healthy", Ask::dump(objects).proxmox(&pve).text(&["doctor"], 0).await);

    let nova = OpenStackSim::start(OpenStack::default()).await.unwrap();
    let id = nova.edit(|cloud| cloud.region().add_server(Server::new("a").ip("192.0.2.10")));
    let a =
        NodeBuilder::new("a").provider_id(format!("openstack:///{id}")).address("InternalIP", "192.0.2.10");
    let objects =
        go("openstack", &[], rbac::openstack_ccm(), vec![placed(a, ["RegionOne", "nova", "m1.small"])]);
    Ask::dump(objects.clone()).assert_healthy().await;
    Ask::dump(objects).cloud("openstack", &nova.cloud_config()).assert_healthy().await;
}

#[tokio::test]
async fn missing_labels_are_named_with_their_values() {
    let pve = sim(100..106).await;
    edit_vm(&pve, 103, |vm| vm.host = "pve-2".into());
    edit_vm(&pve, 105, |vm| vm.host = "pve-3".into());
    let unasked = bare_node(104).address("InternalIP", "192.0.2.104");
    let nodes =
        [go_node(100), in_service(101), in_service(102), in_service(103), unasked, go_node(105)].map(node);
    let objects =
        || nodes.clone().into_iter().chain([pod("default/db", json!({"nodeSelector": {ZONE: "pve-2"}}))]);

    let ask = Ask::dump(objects()).proxmox(&pve);
    assert_snapshot!("labels_missing", findings_of(&ask.text(&["doctor"], 1).await));
    assert_snapshot!(
        "labels_missing_from_a_dump",
        findings_of(&Ask::dump(objects()).text(&["doctor"], 1).await)
    );
    assert_eq!(ask.findings().await.iter().filter(|one| one.starts_with("[LabelsMissing]")).count(), 4);
}

#[tokio::test]
async fn a_machine_outside_the_cloud_is_no_fault() {
    let objects = || {
        [
            go_node(100),
            go_node(101),
            NodeBuilder::new("metal"),
            NodeBuilder::new("ec2").provider_id("aws:///a/i-1"),
        ]
        .map(node)
    };
    Ask::dump(objects()).text(&["doctor"], 0).await;
    Ask::dump(objects()).proxmox(&sim([100, 101]).await).text(&["doctor"], 0).await;
}

#[tokio::test]
async fn nodes_that_no_server_is_named_after_explain_the_pending_pods() {
    let nova = OpenStackSim::start(OpenStack::default()).await.unwrap();
    let mut objects = Vec::from(installed("ccm", &controller_spec("openstack", &[])));
    for (name, ip) in [("master", "192.0.2.126"), ("worker", "192.0.2.127")] {
        let id = crate::proxmox::uuid(objects.len() as u32);
        nova.edit(|cloud| cloud.region().insert_server(&id, Server::new(name).ip(ip)));
        objects.push(node(NodeBuilder::new(ip).uninitialized().system_uuid(id)));
    }
    let tolerations = json!({"tolerations": [{"key": CONTROL_PLANE, "operator": "Exists"}]});
    objects.extend(["kube-system/coredns", "default/web"].map(|key| pod(key, tolerations.clone())));

    let ask = Ask::dump(objects.clone()).cloud("openstack", &nova.cloud_config());
    assert_snapshot!("misnamed", findings_of(&ask.text(&["doctor"], 1).await));
    assert_snapshot!("misnamed_pod", findings_of(&ask.text(&["explain", "pod/web"], 1).await));
    assert_snapshot!("misnamed_node", findings_of(&ask.text(&["explain", "node", "192.0.2.127"], 1).await));
    assert!(Ask::dump(objects).text(&["doctor"], 1).await.contains("2 Pods are Pending"));
    assert_eq!(nova.calls().writes, 0);
}

#[tokio::test]
async fn a_node_that_has_just_joined_is_left_to_a_running_controller() {
    let a_minute_ago = jiff::Timestamp::now() - std::time::Duration::from_secs(60);
    let new = with(node(joining(100)), json!({"metadata": {"creationTimestamp": a_minute_ago}}));
    let objects = installed("ccm", &controller_spec("proxmox", &[])).into_iter().chain([new]);
    Ask::dump(objects.clone()).flag("--cloud-sync-period=1h").assert_healthy().await;
    assert_eq!(
        Ask::dump(objects).flag("--cloud-sync-period=10s").proxmox(&sim([100]).await).findings().await.len(),
        1
    );
}

#[tokio::test]
async fn a_kops_server_with_no_labels_gets_the_import_command() {
    let sim = HetznerSim::start(Hetzner::seeded(0)).await.unwrap();
    let server =
        hetzner::Server::new("games-1").ipv4("203.0.113.10").label("kops.k8s.io/cluster", "prod.k8s.local");
    let server =
        server.label("kops.k8s.io/instance-group", "games").label("kops.k8s.io/instance-role", "Node");
    sim.edit(|cloud| cloud.project().servers.insert(1, server.clone()));
    let games = node(NodeBuilder::new("games-1").provider_id("hcloud://1"));
    let has_it = async |ask: Ask| {
        ask.hetzner(&sim).findings().await.contains(&"[KopsLabelsMissing] games-1".to_owned())
    };

    let text = Ask::dump([games.clone()]).hetzner(&sim).text(&["doctor"], 1).await;
    assert_snapshot!("kops", findings_of(&text));
    let spec = json!({"selector": {"kops": {"cluster": "prod.k8s.local", "instanceGroup": "games"}}, "labels": {"app": "games"}});
    let group = object("kubemoor.dev/v1alpha1", "NodeGroup", "games", json!({"spec": spec}));
    let story =
        Ask::dump([games.clone(), group.clone()]).hetzner(&sim).json(&["explain", "no/games-1"]).await;
    assert_eq!(story["story"]["tables"][0]["rows"][0], json!(["app", "-", "games", "NodeGroup games"]));
    assert!(!has_it(Ask::dump([games.clone(), group])).await);
    sim.edit(|cloud| cloud.project().servers.insert(1, server.label("node-label.kops.k8s.io.app", "games")));
    assert!(!has_it(Ask::dump([games])).await);
}

#[tokio::test]
async fn k3s_provider_ids_are_explained_with_or_without_the_cloud() {
    let nodes = || [100, 101].map(|vmid| node(bare_node(vmid).provider_id(format!("k3s://vm-{vmid}"))));
    let text = Ask::dump(nodes()).text(&["doctor"], 1).await;
    assert_snapshot!("k3s_provider_ids", findings_of(&text));
    let with_cloud = Ask::dump(nodes()).proxmox(&sim([100, 101]).await).text(&["doctor"], 1).await;
    assert_eq!(findings_of(&with_cloud), findings_of(&text));
}

#[tokio::test]
async fn two_hundred_nodes_behind_one_bad_token_are_one_entry() {
    let pve = sim(100..300).await;
    let objects = || (100..300).map(joining).map(node).chain([pod("default/web", json!({}))]);
    let ask =
        Ask::dump(objects()).cloud("proxmox", &pve.cloud_config().replace(TOKEN_SECRET, "wrong-secret"));
    let text = ask.text(&["doctor"], 1).await;
    assert_snapshot!("bad_token", findings_of(&text));
    assert!(text.contains("\n1 error.") && !text.contains("wrong-secret"), "{text}");
    assert_eq!(ask.findings().await.len(), 202);
    assert!(ask.text(&["plan"], 1).await.contains("This plan is incomplete"));

    pve.edit(|pve| pve.set_acl(Acl::none()));
    assert_snapshot!(
        "no_privilege",
        findings_of(&Ask::dump(objects()).proxmox(&pve).text(&["doctor"], 1).await)
    );

    pve.edit(|pve| pve.set_acl(Acl::controller()));
    let ask = Ask::dump(objects()).proxmox(&pve);
    ask.assert_cleared("InventoryEmpty").await;
    ask.assert_cleared("CloudUnauthorized").await;
}

#[tokio::test]
async fn an_untrusted_certificate_and_a_misspelt_key_are_named() {
    let start = async || {
        ProxmoxSim::start_with(cluster(kubemoor_sim::proxmox::Version::Pve9, [100]), Options::tls()).await
    };
    let (pve, other) = (start().await.unwrap(), start().await.unwrap());
    let ask = Ask::dump([node(go_node(100))]);
    let ca = ask.dir.write("ca.pem", other.ca_pem().unwrap()).unwrap();
    let ask = ask.cloud(
        "proxmox",
        &format!("{}    ca_file: {}\n    insecur: true\n", pve.cloud_config(), ca.display()),
    );
    assert_eq!(
        ask.findings().await,
        ["[ConfigSuspect] cluster", "[CloudTlsFailed] cluster", "[CloudTlsFailed] vm-100"]
    );
}

#[tokio::test]
async fn what_a_running_kubemoor_wrote_is_read_back_from_a_dump() {
    let message = "the cloud refuses the credentials\n  cause: 401\n  effect: it waits\nFix: correct them\nAlso LabelInvalid: no\nFix: rename";
    let condition =
        json!({"type": "CloudSynced", "status": "False", "reason": "CloudUnauthorized", "message": message});
    let ask = Ask::dump([with(node(joining(100)), json!({"status": {"conditions": [condition]}}))]);
    assert_eq!(ask.findings().await, ["[CloudUnauthorized] vm-100", "[LabelInvalid] vm-100"]);
    let first = &ask.json(&["doctor"]).await["findings"][0];
    assert_eq!(
        (&first["evidence"][0], &first["fix"]),
        (&json!({"subject": "cause", "observation": "401"}), &json!("correct them"))
    );
    assert_eq!(first["object"], json!({"kind": "Node", "namespace": null, "name": "vm-100"}));
}

#[tokio::test]
async fn a_plan_is_a_diff_with_what_destroys_marked() {
    let pve = sim([100, 101, 103]).await;
    edit_vm(&pve, 101, |vm| vm.host = "pve-2".into());
    let nodes =
        [joining(100), go_node(101).address("InternalIP", "192.0.2.9"), go_node(102).ready(Ready::Unknown)]
            .map(node);
    let ask = Ask::dump(nodes).proxmox(&pve);
    assert_snapshot!("plan", ask.text(&["plan"], 1).await);

    let changes = ask.json(&["plan"]).await["changes"].as_array().unwrap().clone();
    let destroyed: Vec<_> =
        changes.iter().filter(|one| one["destructive"] == true).map(|one| &one["object"]["name"]).collect();
    assert_eq!(destroyed, ["vm-101", "vm-102"]);
    assert_eq!(pve.calls().writes, 0);
}

#[tokio::test]
async fn the_printed_command_adds_missing_labels_and_kubemoor_mends_the_rest() {
    let (k8s, pve) = (crate::proxmox::start_cluster().await, sim([100, 101, 102]).await);
    let ask = Ask::by(&live::reader(&k8s).await).proxmox(&pve);
    edit_vm(&pve, 101, |vm| vm.host = "pve-2".into());
    for node in [in_service(100), go_node(101), placed(bare_node(102), ["lab", "pve-1", "4VCPU-8GB"])] {
        k8s.add(node).await;
    }
    k8s.follow(&ask.finding("LabelsMissing", &["vm-100"]).await, 0).await;
    ask.assert_cleared("LabelsMissing").await;

    ask.finding("LabelsOutdated", &["vm-101", "run Kubemoor"]).await;
    ask.finding("KubeletNotExternal", &["vm-102"]).await;
    k8s.kubectl(&["delete", "node", "vm-102"], "").await.ok();
    k8s.add(joining(102)).await;
    let _kubemoor = crate::proxmox::run(&k8s, &pve, "");
    k8s.labelled("vm-101", ZONE, "pve-2").await;
    k8s.synced("vm-102").await;
    ask.assert_healthy().await;
}

#[tokio::test]
async fn a_node_group_s_story_has_what_it_gives_and_its_members() {
    let spec = json!({"selector": {"names": ["vm-100"]}, "labels": {"tier": "db"}});
    let objects = || {
        [
            node(go_node(100)),
            node(go_node(101)),
            object("kubemoor.dev/v1alpha1", "NodeGroup", "db", json!({"spec": spec})),
        ]
    };
    let pve = sim([100, 101]).await;
    assert_snapshot!(
        "group",
        findings_of(&Ask::dump(objects()).proxmox(&pve).text(&["explain", "nodegroup/db"], 0).await)
    );
    assert!(
        Ask::dump(objects()).text(&["explain", "nodegroup/db"], 0).await.contains("the cloud was not asked")
    );
}
