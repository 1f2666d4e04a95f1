//! Load balancers and routes, on Hetzner.

use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{
    Hetzner, Listener, LoadBalancer, NETWORK_ID, NETWORK_NAME, Route, Target, TargetKind,
};
use kubemoor_testbed::rbac;

use super::*;
use crate::hetzner::balancers::{add_named, cluster, edit, serving};

const UID: &str = "7e570000-0000-4000-8000-000000000080";

/// Server `n` has the address 198.19.0.`n + 1`.
fn route(third_octet: u8, server: u8) -> Route {
    Route::new(&format!("10.244.{third_octet}.0/24"), &format!("198.19.0.{}", server + 1))
}

fn go_node(n: u8) -> NodeBuilder {
    let node = NodeBuilder::new(format!("node-{n}")).provider_id(format!("hcloud://{}", 1000 + u32::from(n)));
    let node = node.address("InternalIP", format!("198.19.0.{}", n + 1)).pod_cidr(format!("10.244.{n}.0/24"));
    placed(node, ["fsn1", "fsn1-dc14", "cx23"])
}

/// Three Nodes, of which the third is kept out of balancers, and all as the Go controller leaves it.
async fn kept_by_go() -> (HetznerSim, Vec<Value>) {
    let sim = HetznerSim::start(Hetzner::seeded(3)).await.unwrap();
    // The simulator counts IDs and addresses across all tests, and snapshots show them.
    let (ipv4, ipv6) = (Some("203.0.113.1".into()), Some("2001:db8:b000::1".into()));
    let made = LoadBalancer { name: "web".into(), ipv4, ipv6, ..LoadBalancer::of_go_controller(UID) };
    let made = made.listener(80, Listener::tcp(30080)).private_ip(NETWORK_ID, "198.19.0.200");
    let made =
        made.target(Target::server(1001).health("healthy")).target(Target::server(1002).health("healthy"));
    let ips = [made.ipv4.clone(), made.ipv6.clone(), Some("198.19.0.200".into())];
    sim.edit(|hetzner| {
        let project = hetzner.project();
        for id in 1001..=1003 {
            project.servers.get_mut(&id).unwrap().location = "fsn1".into();
        }
        project.load_balancers.insert(5_000_000_010, made);
        project.networks.get_mut(&NETWORK_ID).unwrap().routes = vec![route(1, 1), route(2, 2), route(3, 3)];
    });
    let web = json!({
        "metadata": {"uid": UID, "finalizers": ["service.kubernetes.io/load-balancer-cleanup"]},
        "spec": {"type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": [{"port": 80, "nodePort": 30080}]},
        "status": {"loadBalancer": {"ingress": ips.map(|ip| json!({"ip": ip}))}},
    });
    let excluded = go_node(3).label("node.kubernetes.io/exclude-from-external-load-balancers", "");
    let controller = installed(
        "ccm",
        &controller_spec("hcloud", &["--leader-elect=false", "--cluster-cidr=10.244.0.0/16"]),
    );
    let services = [("default/web", web), ("default/kubernetes", json!({"metadata": {"uid": "cluster"}}))];
    let objects = ([go_node(1), go_node(2), excluded].map(node).into_iter())
        .chain(services.map(|(key, rest)| object("v1", "Service", key, rest)))
        .chain(controller)
        .chain(granted(rbac::hcloud_ccm()));
    (sim, objects.collect())
}

fn ask(sim: &HetznerSim, objects: &[Value]) -> Ask {
    Ask::dump(objects.to_vec())
        .hetzner(sim)
        .env("HCLOUD_NETWORK", NETWORK_NAME)
        .env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1")
}

#[tokio::test]
async fn a_node_that_is_missing_from_a_balancer_is_named_with_the_reason_or_the_drift() {
    let (sim, objects) = kept_by_go().await;
    let ask = ask(&sim, &objects);
    ask.assert_healthy().await;
    Ask::dump(objects.clone()).assert_healthy().await;

    edit(&sim, "web", |balancer| {
        balancer.remove_target(&TargetKind::Server(1002));
        *balancer = balancer.clone().listener(8443, Listener::tcp(30443));
    });
    assert_snapshot!("target_missing", findings_of(&ask.text(&["doctor"], 1).await));
    assert_snapshot!("service", findings_of(&ask.text(&["explain", "svc/web"], 1).await));
    assert!(
        ask.text(&["plan"], 1)
            .await
            .contains("  - DESTRUCTIVE: in the cloud: remove the listener on port 8443\n")
    );

    sim.edit(|hetzner| hetzner.project().load_balancers.clear());
    assert_eq!(ask.findings().await, ["[BalancerMissing] web"]);
    sim.inject(Fault::status(403).path("/load_balancers"));
    assert_eq!(ask.findings().await, ["[CloudForbidden] cluster"]);
    let without_web: Vec<_> = objects.into_iter().filter(|one| one["metadata"]["name"] != "web").collect();
    self::ask(&sim, &without_web).assert_healthy().await;
    assert_eq!(sim.calls().writes, 0);
}

#[tokio::test]
async fn missing_and_leaked_routes_are_named_and_another_cluster_s_are_not() {
    let (sim, mut objects) = kept_by_go().await;
    objects.remove(2);
    let routes = vec![route(1, 1), route(3, 3), route(50, 50)];
    sim.edit(|hetzner| hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().routes = routes);
    assert_snapshot!("routes", findings_of(&ask(&sim, &objects).text(&["doctor"], 1).await));
    let narrow = ask(&sim, &objects).flag("--cluster-cidr=10.244.2.0/23").findings().await;
    assert_eq!(narrow, ["[ClusterCIDRMisconfigured] node-1", "[RouteMissing] node-2"]);
    assert_eq!(sim.calls().writes, 0);

    sim.edit(|hetzner| {
        hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().routes =
            vec![route(1, 1), route(2, 2), route(3, 3)]
    });
    ask(&sim, &objects).assert_healthy().await;
}

#[tokio::test]
async fn a_plan_has_a_joining_node_become_a_target_and_get_its_route() {
    let (sim, mut objects) = kept_by_go().await;
    objects[1] = node(NodeBuilder::new("node-2").uninitialized().pod_cidr("10.244.9.0/24"));
    edit(&sim, "web", |balancer| balancer.remove_target(&TargetKind::Server(1002)));
    let plan = ask(&sim, &objects).text(&["plan"], 1).await;
    for change in ["add Node node-2 (server 1002) as a target", "add route 10.244.9.0/24 via 198.19.0.3"] {
        assert!(plan.contains(&format!("  + in the cloud: {change}\n")), "{plan}");
    }
}

#[tokio::test]
async fn only_this_cluster_s_orphans_are_leaks_and_asking_writes_nothing() {
    let (k8s, sim) = cluster(3, 2).await;
    let user = live::reader(&k8s).await;
    let kubemoor = serving(&k8s, &sim).start();
    for name in ["web", "lost"] {
        add_named(&k8s, name).await;
        k8s.services().synced(name).await;
    }
    k8s.synced("node-1").await;
    k8s.synced("node-2").await;
    let ask = Ask::by(&user).hetzner(&sim).env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1");
    ask.assert_healthy().await;
    ask.text(&["plan"], 0).await;

    kubemoor.process.kill();
    k8s.services().edit("lost", json!({"metadata": {"finalizers": null}})).await;
    k8s.services().delete("lost").await;
    let of_go = |name: &str, server| {
        LoadBalancer::new(name).label("hcloud-ccm/service-uid", "dead").target(Target::server(server))
    };
    let by_hand = LoadBalancer::new("by-hand").target(Target::server(1001));
    let of_other = of_go("restored", 1001).label("kubemoor.dev/cluster", "other");
    for balancer in
        [of_go("old", 1001), of_go("theirs", 1003), of_go("kept", 1001).protected(), by_hand, of_other]
    {
        sim.edit(|hetzner| hetzner.project().add_load_balancer(balancer));
    }
    edit(&sim, "web", |balancer| balancer.remove_target(&TargetKind::Server(1002)));

    // As the chart installs it: the token comes from a Secret, by a variable.
    let mut spec = controller_spec("hcloud", &[]);
    spec["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "hcloud"}}]);
    let variables: Value = sim.cloud_env().into_iter().collect();
    let secret = object("v1", "Secret", "kube-system/hcloud", json!({"stringData": variables}));
    k8s.create(granted(rbac::hcloud_ccm()).into_iter().chain([secret, workload("Deployment", "ccm", &spec)]))
        .await;
    let ask = Ask::by(&user).flag("--credentials-from-cluster");
    sim.reset_calls();

    let report = ask.json(&["doctor"]).await;
    let leaks = report["findings"].as_array().unwrap().iter().filter(|one| one["code"] == "BalancerLeaked");
    assert_eq!(
        leaks.map(|one| one["message"].as_str().unwrap().split('"').nth(1).unwrap()).collect::<Vec<_>>(),
        ["lost", "old"]
    );
    assert!(ask.text(&["plan"], 1).await.contains("add Node node-2"));
    assert!(ask.text(&["explain", "service/web"], 1).await.contains("[TargetMissing]"));
    assert_eq!(sim.calls().writes, 0);
    k8s.assert_only_read(&user);

    edit(&sim, "web", |balancer| *balancer = balancer.clone().listener(8443, Listener::tcp(30443)));
    ask.finding("BalancerDrifted", &["8443"]).await;
    sim.edit(|hetzner| {
        hetzner.project().load_balancers.retain(|_, one| !["lost", "old"].contains(&&*one.name))
    });
    let kubemoor = serving(&k8s, &sim).arg("--leader-elect=false").start();
    let is_mended = async || {
        let findings = ask.findings().await;
        anyhow::ensure!(
            !findings.iter().any(|one| one.contains("Balancer") || one.contains("Target")),
            "{findings:?}"
        );
        Ok(())
    };
    kubemoor.process.wait_until("the repair", crate::harness::PATIENCE, is_mended).await.unwrap();
}

#[tokio::test]
async fn a_token_alone_does_not_make_the_installed_controller_s_network_look_like_drift() {
    let (sim, mut objects) = kept_by_go().await;
    let at = objects.iter().position(|object| object["kind"] == "Deployment").unwrap();
    for (value, is_checked) in [
        (json!({"value": NETWORK_NAME}), true),
        (json!({"valueFrom": {"secretKeyRef": {"name": "hcloud", "key": "network"}}}), false),
    ] {
        objects[at]["spec"]["template"]["spec"]["containers"][0]["env"] =
            json!([with(value, json!({"name": "HCLOUD_NETWORK"}))]);
        let text = Ask::dump(objects.clone()).hetzner(&sim).text(&["doctor"], 0).await;
        assert_eq!(text.contains("the load balancers of 1 Service"), is_checked, "{text}");
    }
}

#[tokio::test]
async fn with_no_cluster_cidr_the_node_that_lacks_its_route_is_named() {
    let (sim, objects) = kept_by_go().await;
    sim.edit(|hetzner| hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().routes.pop());
    let objects: Vec<_> =
        serde_json::from_str(&json!(objects).to_string().replace("--cluster-cidr=10.244.0.0/16", "--v=2"))
            .unwrap();
    assert_eq!(ask(&sim, &objects).findings().await, ["[RouteMissing] node-3"]);
}

#[tokio::test]
async fn odd_names_in_a_dump_or_in_the_cloud_are_quoted_in_suggested_commands() {
    let (sim, mut objects) = kept_by_go().await;
    objects[0]["metadata"] = json!({"name": "x; echo y"});
    sim.edit(|hetzner| {
        let labels = [("kops.k8s.io/cluster", "$(echo y)"), ("kops.k8s.io/instance-group", "a")];
        let server = hetzner.project().servers.get_mut(&1002).unwrap();
        server.labels.extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    });
    let text = ask(&sim, &objects).text(&["doctor"], 1).await;
    for command in ["kubectl label node 'x; echo y' topology", "kops get --name '$(echo y)' -o yaml"] {
        assert!(text.contains(command), "{text}");
    }
}

#[tokio::test]
async fn a_go_controller_s_standing_failures_are_no_all_clear() {
    let (_, objects) = kept_by_go().await;
    let ask =
        |more: Vec<Value>| Ask::dump(objects.iter().cloned().chain(more).chain([lease("other", "a", 30)]));
    let at = |minute: u8| json!({"lastTimestamp": format!("2026-01-01T00:{minute}:00Z")});
    let failure = warning("Service", "default/web", "SyncLoadBalancerFailed", "rate limit exceeded");
    ask(vec![with(failure.clone(), at(28))])
        .finding("SyncLoadBalancerFailed", &["rate limit exceeded", "budget"])
        .await;
    ask(vec![with(failure, at(10))]).assert_healthy().await;

    let robot = node(go_node(4).taint("node.kubernetes.io/network-unavailable", "", "NoSchedule"));
    let refusal = warning("Node", "node-4", "FailedToCreateRoute", "server node-4 not found");
    ask(vec![robot, refusal]).finding("FailedToCreateRoute", &["only to a cloud server"]).await;
}

#[tokio::test]
async fn a_balancer_that_the_go_controller_left_empty_names_the_label_that_it_misreads() {
    let (sim, mut objects) = kept_by_go().await;
    objects[0] = node(go_node(1).label("node.kubernetes.io/exclude-from-external-load-balancers", "false"));
    edit(&sim, "web", |balancer| balancer.targets.clear());
    let ask = ask(&sim, &objects);
    assert_eq!(ask.findings().await, ["[TargetMissing] web"]);
    assert_eq!(ask.finding("TargetMissing", &["even if it is false"]).await["severity"], "error");
}
