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

impl TestCluster {
    async fn bash(&self, script: &str, variables: &[(&str, &str)]) -> String {
        let folders =
            [Tool::Helm, Tool::Kubectl].map(|tool| tools::locate(tool).unwrap().parent().unwrap().to_owned());
        let path =
            std::env::join_paths(folders.into_iter().chain(["/usr/bin".into(), "/bin".into()])).unwrap();
        let (mut bash, home) = (Command::new("/bin/bash"), self.control_plane.dir().path());
        bash.env_clear()
            .env("PATH", path)
            .env("HOME", home)
            .env("KUBECONFIG", self.control_plane.kubeconfig());
        bash.envs(variables.iter().copied()).args(["-euo", "pipefail", "-c", script]).current_dir(home);
        run(bash, "").await.ok()
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_GO_CHARTS"]
async fn each_go_chart_gives_way_and_comes_back_with_its_secret_and_classes() {
    let (charts, guide) = (
        host::required_path("KUBEMOOR_GO_CHARTS").unwrap(),
        std::fs::read_to_string(in_checkout("docs/guides/moving.md")).unwrap(),
    );
    let blocks = guide.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0));
    let [retire, install, uninstall, restore] = Vec::from_iter(blocks)[..] else {
        panic!("the guide has other steps")
    };
    for (cloud, releases) in CLOUDS {
        let k8s = TestCluster::with_workloads().await;
        let _collector = k8s.control_plane.run_controllers(&["garbagecollector"]).unwrap();
        std::os::unix::fs::symlink(in_checkout("charts"), k8s.control_plane.dir().path().join("charts"))
            .unwrap();
        let for_each_release = async |script: &str| {
            for (name, values) in releases {
                let chart = charts.join(name).display().to_string();
                k8s.bash(script, &[("NS", NAMESPACE), ("OLD", name), ("CHART", &chart), ("VALUES", values)])
                    .await;
            }
        };
        let kept = "kubectl -n kube-system get storageclasses,secrets -l 'owner!=helm' -o 'custom-columns=:metadata.name,:metadata.uid'";
        let workloads = "kubectl -n kube-system get deployments,daemonsets,csidrivers -o name";
        for_each_release(r#"helm -n "$NS" install "$OLD" "$CHART" --set "$VALUES""#).await;
        let before = (k8s.bash(kept, &[]).await, k8s.bash(workloads, &[]).await);
        assert!(before.0.contains("kept") || before.0.contains("csi-cinder-sc"), "{before:?}");

        for_each_release(retire).await;
        k8s.bash(
            install,
            &[("REGISTRY", "localhost"), ("CLOUD", cloud), ("SECRET", "a"), ("CSI_SECRET", "b")],
        )
        .await;
        let ours = k8s.bash(workloads, &[]).await;
        assert!(ours.lines().count() == 4 && ours.matches("/kubemoor").count() == 3, "{ours}");
        assert_eq!(k8s.bash(kept, &[]).await, before.0);

        k8s.bash(uninstall, &[]).await;
        for_each_release(restore).await;
        assert_eq!((k8s.bash(kept, &[]).await, k8s.bash(workloads, &[]).await), before);
    }
}
