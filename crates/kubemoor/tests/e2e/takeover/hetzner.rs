use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{
    Hetzner, Listener, LoadBalancer, NETWORK_ID, NETWORK_NAME, Route, Server, Target,
};

use super::*;

pub(super) const PROGRAM: &str = "hcloud-cloud-controller-manager";
const CHART: &str = "--allow-untagged-cloud --cloud-provider=hcloud \
    --feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true --route-reconciliation-period=30s \
    --webhook-secure-port=0 --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16 --leader-elect=false";
const KOPS: &str = "--allocate-node-cidrs=true --allow-untagged-cloud --cloud-provider=hcloud \
    --cluster-cidr=10.244.0.0/16 --configure-cloud-routes=false \
    --feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true --route-reconciliation-period=30s \
    --v=2 --webhook-secure-port=0 --leader-elect=false";
/// With the extra argument that the manual asks for, as it runs a pod on each Node.
const KUBESPRAY: &str = "--cloud-provider=hcloud --leader-elect=false --allow-untagged-cloud \
    --allocate-node-cidrs=true --cluster-cidr=10.244.0.0/16 --leader-elect=true";

pub(super) struct Left {
    pub sim: HetznerSim,
    node: Seen,
    balancer: LoadBalancer,
}

/// A Node with its route, and a Service with its balancer.
pub(super) async fn left_by_go(container: &Container<'_>) -> Left {
    let node = NodeBuilder::new("node-1")
        .provider_id("hcloud://1")
        .pod_cidr("10.244.1.0/24")
        .label("instance.hetzner.cloud/provided-by", "cloud")
        .address("Hostname", "node-1")
        .address("ExternalIP", "203.0.113.1")
        .address("InternalIP", "198.19.0.2");
    let node = container.leave_node("node-1", node, ["fsn1", "fsn1-dc14", "cx23"], true).await;
    let located = json!({"load-balancer.hetzner.cloud/location": "fsn1"});
    let web = container.k8s.services().add("web", located, json!({})).await;
    let balancer = LoadBalancer::of_go_controller(&web.uid)
        .private_ip(NETWORK_ID, "198.19.0.200")
        .listener(80, Listener::tcp(web.node_ports[0]))
        .target(Target::server(1));
    let public = [&balancer.ipv4, &balancer.ipv6].map(|ip| ip.as_deref().unwrap());
    container.serve("web", &[public[0], public[1], "198.19.0.200"]).await;

    let mut hetzner = Hetzner::default();
    let project = hetzner.project();
    for id in [1, 2] {
        let server = Server::new(&format!("node-{id}")).ipv4(&format!("203.0.113.{id}"));
        project.servers.insert(id, server.private_ip(NETWORK_ID, &format!("198.19.0.{}", id + 1)));
    }
    project.networks.get_mut(&NETWORK_ID).unwrap().routes.push(Route::new("10.244.1.0/24", "198.19.0.2"));
    project.add_load_balancer(balancer.clone());
    Left { sim: HetznerSim::start(hetzner).await.unwrap(), node, balancer }
}

/// The Secret's keys come as variables.
pub(super) fn start(container: &Container<'_>, sim: &HetznerSim, args: Option<&str>) -> Controller {
    let launch = container.launch(args.unwrap_or(CHART)).env("HCLOUD_NETWORK", NETWORK_NAME);
    sim.cloud_env()
        .into_iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value))
        .start_with_closed_metrics()
}

#[tokio::test]
async fn the_chart_kops_and_kubespray_keep_their_nodes_balancers_and_routes() {
    let k8s = TestCluster::start(rbac::hcloud_ccm()).await;
    let container = Container { k8s: &k8s, program: PROGRAM };
    let Left { sim, node, balancer } = left_by_go(&container).await;
    let (services, service) = (k8s.services(), k8s.services().get("web").await);

    for args in [KOPS, KUBESPRAY, CHART] {
        let kubemoor = start(&container, &sim, Some(args));
        container.assert_node_is_as_before("node-1", &node).await;
        assert_eq!(services.synced("web").await.ingress, service.ingress);
        container.assert_all_is_well(&kubemoor, || sim.calls()).await;
        let scraped = kubemoor.fetch(&format!("http://{}:8233/metrics", kubemoor.address), None).await;
        assert!(scraped.unwrap().1.contains("kubemoor_nodes 1"));
    }
    assert_eq!((sim.calls().writes, sim.calls().to("PUT /load_balancers/{id}")), (1, 1), "its labels alone");
    let now = sim.edit(|hetzner| hetzner.project().load_balancer_named(&balancer.name).unwrap().clone());
    assert_eq!(now.labels["hcloud-ccm/service-uid"], service.uid);
    assert_eq!(LoadBalancer { labels: balancer.labels.clone(), ..now }, balancer);

    // The role is enough for what comes later, too.
    let _kubemoor = start(&container, &sim, None);
    k8s.add(NodeBuilder::new("node-2").uninitialized().pod_cidr("10.244.2.0/24")).await;
    k8s.until("node-2", "its route", |node| node.network_unavailable == "False RouteCreated").await;
    services.delete("web").await;
    assert!(sim.edit(|hetzner| hetzner.project().load_balancers.is_empty()));
}
