use kubemoor_sim::openstack::{
    AddressPair, DOMAIN_NAME, ExtraRoute, FloatingIp, Listener, LoadBalancer, Member, PASSWORD, PROJECT_NAME,
    Pool, REGION as CLOUD_REGION, Server, USERNAME,
};

use super::*;
use crate::openstack::fixture::{A, B, Fixture, name_of};

const FLOATING_IP: &str = "203.0.113.9";
/// With the extra argument that routes need.
const CHART: &str = "/bin/openstack-cloud-controller-manager --v=2 --cloud-config=/etc/config/cloud.conf \
    --cluster-name=kubernetes --cloud-provider=openstack --use-service-account-credentials=false \
    --controllers=cloud-node,cloud-node-lifecycle,route,service --bind-address=127.0.0.1 \
    --cluster-cidr=198.18.0.0/16";
const KUBESPRAY: &str = "/bin/openstack-cloud-controller-manager --v=1 --cloud-config=/etc/config/cloud.conf \
    --cloud-provider=openstack --cluster-name=kubernetes --use-service-account-credentials=true \
    --bind-address=127.0.0.1";
const KOPS: &str = "/bin/openstack-cloud-controller-manager --leader-elect=true \
    --node-status-update-frequency=1h0m0s --v=2 --cloud-provider=openstack --use-service-account-credentials=true \
    --cloud-config=/etc/kubernetes/cloud.config";

/// The keys that all three write, each value in quotes.
fn login(fixture: &Fixture) -> String {
    let keys = [
        ("auth-url", &*fixture.sim.auth_url()),
        ("username", USERNAME),
        ("password", PASSWORD),
        ("region", CLOUD_REGION),
        ("tenant-name", PROJECT_NAME),
        ("domain-name", DOMAIN_NAME),
    ]
    .map(|(key, value)| format!("{key}=\"{value}\"\n"));
    keys.concat()
}

/// Returns its ID.
fn leave_balancer(fixture: &Fixture) -> String {
    let name = name_of("web");
    let pool = Pool::new(&format!("pool_0_{name}"), "TCP")
        .member(Member::new("a", A, 30080).subnet(&fixture.net.subnet_id));
    let listener = Listener::new(&format!("listener_0_{name}"), "TCP", 80).tag(&name).allow("0.0.0.0/0");
    let floating = FloatingIp::new(&fixture.net.external_network_id, FLOATING_IP)
        .description("Floating IP for Kubernetes external service default/web from cluster kubernetes");
    fixture.region(|region| {
        let id = region.add_balancer(
            LoadBalancer::new(&name, &fixture.net.subnet_id).tag(&name).listener(listener, pool),
        );
        region.add_floating_ip(floating.port(&region.balancers[&id].vip.port_id));
        id
    })
}

async fn take_over(args: &str, path: &str, config: impl Fn(&Fixture) -> String) {
    let fixture = Fixture::on(TestCluster::start(rbac::openstack_ccm()).await).await;
    let (k8s, services) = (&fixture.k8s, fixture.k8s.services());
    let container = Container { k8s, program: "openstack-cloud-controller-manager" };
    container.mount(path, &config(&fixture));
    let server = fixture.region(|region| {
        let id = region.add_server(Server::new("a").ip(A));
        region
            .routers
            .get_mut(&fixture.net.router_id)
            .unwrap()
            .routes
            .push(ExtraRoute::new("198.18.1.0/24", A));
        let port = region.ports.of_device(&id).remove(0);
        region.ports.edit(&port, |port| port.allowed_address_pairs.push(AddressPair::new("198.18.1.0/24")));
        id
    });
    let node = NodeBuilder::new("a")
        .system_uuid(&server)
        .provider_id(format!("openstack:///{server}"))
        .pod_cidr("198.18.1.0/24")
        .address("InternalIP", A)
        .address("Hostname", "a");
    let node = container.leave_node("a", node, [CLOUD_REGION, "nova", "m1.small"], true).await;
    let id = leave_balancer(&fixture);
    let annotations: Value = json!({
        "loadbalancer.openstack.org/load-balancer-id": id,
        "loadbalancer.openstack.org/load-balancer-address": FLOATING_IP,
    });
    services.add("web", annotations, json!({"ports": [{"port": 80, "nodePort": 30080}]})).await;
    container.serve("web", &[FLOATING_IP]).await;
    let before = services.get("web").await;

    let kubemoor = container.launch(args).start_with_closed_metrics();
    container.assert_node_is_as_before("a", &node).await;
    let after = services.synced("web").await;
    assert_eq!((after.ingress, after.annotations), (before.ingress, before.annotations));
    container.assert_all_is_well(&kubemoor, || fixture.sim.calls()).await;
    let calls = fixture.sim.calls();
    assert_eq!(
        (calls.writes, calls.to("PUT /lbaas/loadbalancers/{id}")),
        (1, 1),
        "its tags alone: {calls:?}"
    );

    // The role is enough for what comes later, too.
    fixture.join("b", B).await;
    fixture.has_members("web", &[A, B]).await;
    assert_eq!(fixture.balancer("web").meta.id, id);
    services.delete("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn the_chart_keeps_its_nodes_balancers_and_routes() {
    let sections = "\n[Networking]\n\n[LoadBalancer]\n\n[BlockStorage]\n\n[Metadata]\n\n[Route]\n";
    let config = |fixture: &Fixture| {
        format!("[Global]\n{}{sections}router-id = \"{}\"\n", login(fixture), fixture.net.router_id)
    };
    take_over(CHART, "/etc/config/cloud.conf", config).await;
}

#[tokio::test]
async fn kubespray_keeps_its_nodes_and_balancers() {
    let sections =
        "\n[LoadBalancer]\nenabled=true\n\n[Networking]\nipv6-support-disabled=false\n\n[Metadata]\n";
    take_over(KUBESPRAY, "/etc/config/cloud.conf", |fixture| {
        format!("[Global]\n{}{sections}", login(fixture))
    })
    .await;
}

#[tokio::test]
async fn kops_keeps_its_nodes_and_balancers() {
    let rest = "tenant-id=\"\"\ndomain-id=\"\"\napplication-credential-id=\"\"\napplication-credential-secret=\"\"\n\n\
        [LoadBalancer]\nfloating-network-id=\nlb-method=ROUND_ROBIN\nlb-provider=amphora\nuse-octavia=true\n\
        manage-security-groups=false\nenable-ingress-hostname=false\ningress-hostname-suffix=nip.io\n\n\
        [BlockStorage]\nbs-version=v3\nignore-volume-az=false\nignore-volume-microversion=false\n";
    take_over(KOPS, "/etc/kubernetes/cloud.config", |fixture| format!("[global]\n{}{rest}", login(fixture)))
        .await;
}
