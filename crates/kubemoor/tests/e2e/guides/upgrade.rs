//! The guide to upgrading, from each earlier release's chart. Its pod has this build's image, so this also shows that
//! the release's flags and role still do.

use kubemoor_testbed::RELEASES;
use serde_json::json;

use super::stage::installing;
use super::*;

#[tokio::test]
#[ignore = "needs root and the earlier releases: cargo xtask test --all"]
async fn the_release_and_its_groups_are_upgraded_and_rolled_back() {
    let [look, upgrade, roll_back] = commands("upgrade");
    for release in RELEASES {
        let sim = crate::proxmox::sim([100]).await;
        let Stage { shell, k8s, .. } = &Stage::for_proxmox(&sim, "").await;
        shell.link("charts", &release.dir().unwrap().join("charts"));
        shell.run(&installing().on_proxmox).await;
        k8s.group("all", json!({"selector": {"names": ["vm-*"]}, "labels": {"role": "any"}})).await;
        let before = k8s.labelled("vm-100", "role", "any").await;

        shell.link("charts", &in_checkout("charts"));
        shell.until_it_prints(&look, "Nothing").await;
        shell.run(&upgrade).await;
        assert!(
            shell.run("kubectl get crd nodegroups.kubemoor.dev -o yaml").await.contains("userDataSecret")
        );
        assert_eq!(k8s.synced("vm-100").await, before);

        shell.run(&roll_back).await;
        k8s.group("all", json!({"selector": {"names": ["vm-*"]}, "labels": {"role": "other"}})).await;
        k8s.labelled("vm-100", "role", "other").await;
    }
}
