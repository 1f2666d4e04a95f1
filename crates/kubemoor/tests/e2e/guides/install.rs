//! Installing and uninstalling. Hetzner's command is run with the guide to restoring.

use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::OpenStack;
use kubemoor_testbed::Kubelet;
use serde_json::json;

use super::stage::installing;
use super::*;

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn on_proxmox_it_is_installed_and_gets_a_storage_class() {
    let (guide, sim) = (installing(), crate::proxmox::sim([100]).await);
    let stage = Stage::for_proxmox(&sim, "").await;
    stage.shell.run(&guide.on_proxmox).await;
    stage.shell.until_it_prints(&guide.check, "Nothing is wrong").await;
    assert_eq!(stage.k8s.node("vm-100").await.provider_id, "proxmox://lab/100");

    stage.shell.run(&guide.add_volumes).await;
    let classes = stage.shell.run("kubectl get storageclasses").await;
    assert!(classes.contains("proxmox (default)   csi.proxmox.sinextra.dev"), "{classes}");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn on_openstack_it_is_installed_and_then_uninstalled_with_no_change_to_the_cloud() {
    let mut cloud = OpenStack::seeded(0);
    cloud.region().set_up_project("192.0.2.0/24");
    cloud.region().add_server(kubemoor_sim::openstack::Server::new("node-1").ip("192.0.2.10"));
    let (guide, sim) = (installing(), OpenStackSim::start(cloud).await.unwrap());
    let Stage { shell, k8s, .. } = &Stage::start(Kubelet::builder("node-1"), "").await;
    shell.save("cloud.conf", &sim.cloud_config());
    shell.run(&guide.on_openstack).await;
    shell.until_it_prints(&guide.check, "Nothing is wrong").await;
    k8s.services().add("web", json!({}), json!({})).await;
    let served = k8s.services().synced("web").await;

    let _collector = k8s.control_plane.run_controllers(&["garbagecollector"]).unwrap();
    sim.reset_calls();
    let [remove_release, remove_conditions] = commands("uninstall");
    shell.run(&remove_release).await;
    shell.run(&remove_conditions).await;
    let left = shell.run("kubectl get all,secrets,clusterroles,crds -A -o name").await;
    assert!(!left.contains("kubemoor"), "{left}");
    let (service, node) = (k8s.services().get("web").await, k8s.node("node-1").await);
    assert_eq!((service.ingress, &*service.reason, service.record), (served.ingress, "", json!(null)));
    assert_eq!((&*node.reason, sim.calls().writes), ("", 0));
}

#[tokio::test]
async fn the_plain_manifests_are_accepted_and_find_their_secret() {
    let k8s = TestCluster::with_workloads().await;
    let shell = Shell::of(&k8s);
    shell.save("config.yaml", "clusters: []");
    shell.run_with(&installing().without_helm, &[("REGISTRY", "registry.example")]).await;
    let shown = "kubectl -n kube-system get deployment kubemoor -o 'jsonpath={..image} {..secretName} {..items[0].key}'";
    let shown = shell.run(shown).await;
    assert!(shown.starts_with("registry.example/kubemoor:") && shown.contains(" kubemoor"), "{shown}");
}
