use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::proxmox::{in_service, joining, sim};

const LEASE: &str = "cloud-controller-manager-proxmox";
const CHART: &str = "--v=4 --cloud-provider=proxmox --cloud-config=/etc/proxmox/config.yaml \
    --controllers=cloud-node,cloud-node-lifecycle --leader-elect-resource-name=cloud-controller-manager-proxmox \
    --use-service-account-credentials --secure-port=10258 \
    --authorization-always-allow-paths=/healthz,/livez,/readyz,/metrics";

#[tokio::test]
async fn the_chart_keeps_its_nodes_lease_and_probe_though_the_go_program_acted_as_other_accounts() {
    let (k8s, sim) = (TestCluster::start(rbac::proxmox_ccm()).await, sim([100, 101]).await);
    let container = Container { k8s: &k8s, program: "proxmox-cloud-controller-manager" };
    container.mount("/etc/proxmox/config.yaml", &sim.cloud_config());
    let node = in_service(100)
        .provided_node_ip("192.0.2.100")
        .address("Hostname", "vm-100")
        .label("topology.proxmox.sinextra.dev/region", "lab")
        .label("topology.proxmox.sinextra.dev/zone", "pve-1");
    let node = container.leave_node("vm-100", node, ["lab", "pve-1", "4VCPU-8GB"], false).await;
    let leases = Api::<Lease>::namespaced(k8s.control_plane.client(), "kube-system");
    let held = json!({"metadata": {"name": LEASE}, "spec": {"holderIdentity": "go_1", "leaseDurationSeconds": 3600}});
    leases.create(&Default::default(), &serde_json::from_value(held).unwrap()).await.unwrap();

    // In the rolling update the new pod passes its probe, and waits.
    let kubemoor = container.launch(CHART).env("SERVICE_ACCOUNT", "kubemoor").start_with_closed_metrics();
    kubemoor.answers("/healthz", None, 200).await;
    kubemoor.logs("go_1").await;
    assert_eq!((k8s.writes().len(), sim.calls().total), (0, 0));
    let expiring = Patch::Merge(json!({"spec": {"leaseDurationSeconds": 1}}));
    leases.patch(LEASE, &PatchParams::default(), &expiring).await.unwrap();

    container.assert_node_is_as_before("vm-100", &node).await;
    container.assert_all_is_well(&kubemoor, || sim.calls()).await;
    kubemoor.answers("/metrics", None, 200).await;
    assert_ne!(leases.get(LEASE).await.unwrap().spec.unwrap().holder_identity.unwrap(), "go_1");
    assert_eq!(sim.calls().writes, 0);

    k8s.add(joining(101)).await;
    k8s.synced("vm-101").await;
    k8s.set_ready("vm-101", Ready::Unknown).await;
    sim.edit(|pve| pve.destroy_vm(101));
    k8s.gone("vm-101").await;
}
