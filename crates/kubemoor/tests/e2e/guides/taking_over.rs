//! The guide to taking over. A container that does nothing stands for the Go program, in that program's Deployment.

use kubemoor_testbed::fixtures::IMAGE;
use kubemoor_testbed::rbac;
use serde_json::json;

use super::*;

const NAME: &str = "proxmox-cloud-controller-manager";

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_image_is_switched_and_rolled_back() {
    let ([plan, switch, check, roll_back], sim) = (commands("taking-over"), crate::proxmox::sim([100]).await);
    let Stage { shell, k8s, .. } = &Stage::for_proxmox(&sim, "").await;
    k8s.control_plane.set_rules(&k8s.user, rbac::proxmox_ccm()).await.unwrap();
    shell.run("kubectl -n kube-system create secret generic proxmox --from-file=config.yaml").await;
    let server = format!("--master={}", k8s.control_plane.url());
    let program = format!("/bin/{NAME}");
    let args = [
        &program,
        "--cloud-provider=proxmox",
        "--cloud-config=/etc/proxmox/config.yaml",
        "--secure-port=0",
        &server,
    ];
    let mounts = json!([{"name": "config", "mountPath": "/etc/proxmox"}]);
    let pod = json!({
        "serviceAccountName": "existing",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": NAME, "image": IMAGE, "args": args, "volumeMounts": mounts}, {"name": "sidecar", "image": IMAGE}],
        "volumes": [{"name": "config", "secret": {"secretName": "proxmox"}}],
    });
    let labels = json!({"app": NAME});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let metadata = json!({"name": NAME, "namespace": "kube-system"});
    k8s.apply(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
            .to_string(),
    )
    .await;

    let (workload, image) =
        (format!("deployment/{NAME}"), format!("localhost/kubemoor:{}", env!("CARGO_PKG_VERSION")));
    let variables = [("WORKLOAD", &*workload), ("IMAGE", &*image)];
    let images = format!("kubectl -n kube-system get {workload} -o 'jsonpath={{..image}}'");
    // `doctor` rightly finds that no controller works.
    shell.until(&format!("set +e\n{plan}"), &variables, 1, "+ provider ID proxmox://lab/100").await;

    shell.run_with(&switch, &variables).await;
    assert_eq!(shell.run(&images).await, format!("{image} {IMAGE}"));
    shell.until_it_prints(&check, "vm-100   Synced").await;

    shell.run_with(&roll_back, &variables).await;
    assert_eq!(shell.run(&images).await, format!("{IMAGE} {IMAGE}"));
}
