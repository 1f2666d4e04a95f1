//! The commands of docs/guides/moving.md, on the Go programs' own charts.

use kubemoor_testbed::host;

use super::*;

/// The cloud, and each chart's folder with the values that make it own a Secret or a StorageClass.
const CLOUDS: [(&str, [(&str, &str); 2]); 3] = [
    (
        "hcloud",
        [
            ("hcloud-cloud-controller-manager", "replicaCount=1"),
            ("hcloud-csi", "storageClasses[0].name=kept,storageClasses[0].reclaimPolicy=Retain"),
        ],
    ),
    (
        "proxmox",
        [
            ("proxmox-cloud-controller-manager", "config.clusters[0].region=lab"),
            (
                "proxmox-csi-plugin",
                "config.clusters[0].region=lab,storageClass[0].name=kept,storageClass[0].storage=zfs,storageClass[0].fstype=xfs",
            ),
        ],
    ),
    (
        "openstack",
        [
            ("openstack-cloud-controller-manager", "secret.create=true"),
            ("openstack-cinder-csi", "storageClass.enabled=true"),
        ],
    ),
];

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_GO_CHARTS"]
async fn each_go_chart_gives_way_and_comes_back_with_its_secret_and_classes() {
    let charts = host::required_path("KUBEMOOR_GO_CHARTS").unwrap();
    let [retire, install, uninstall, restore] = commands("moving");
    for (cloud, releases) in CLOUDS {
        let k8s = TestCluster::with_workloads().await;
        let _collector = k8s.control_plane.run_controllers(&["garbagecollector"]).unwrap();
        let shell = Shell::of(&k8s);
        let for_each_release = async |script: &str| {
            for (name, values) in releases {
                let chart = charts.join(name).display().to_string();
                shell
                    .run_with(
                        script,
                        &[("NS", "kube-system"), ("OLD", name), ("CHART", &chart), ("VALUES", values)],
                    )
                    .await;
            }
        };
        let kept = "kubectl -n kube-system get storageclasses,secrets -l 'owner!=helm' -o 'custom-columns=:metadata.name,:metadata.uid'";
        let workloads = "kubectl -n kube-system get deployments,daemonsets,csidrivers -o name";
        for_each_release(r#"helm -n "$NS" install "$OLD" "$CHART" --set "$VALUES""#).await;
        let before = (shell.run(kept).await, shell.run(workloads).await);
        assert!(before.0.contains("kept") || before.0.contains("csi-cinder-sc"), "{before:?}");

        for_each_release(&retire).await;
        shell
            .run_with(
                &install,
                &[("REGISTRY", "localhost"), ("CLOUD", cloud), ("SECRET", "a"), ("CSI_SECRET", "b")],
            )
            .await;
        let ours = shell.run(workloads).await;
        assert!(ours.lines().count() == 4 && ours.matches("/kubemoor").count() == 3, "{ours}");
        assert_eq!(shell.run(kept).await, before.0);

        shell.run(&uninstall).await;
        for_each_release(&restore).await;
        assert_eq!((shell.run(kept).await, shell.run(workloads).await), before);
    }
}
