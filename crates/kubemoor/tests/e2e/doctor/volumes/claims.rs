//! What the cluster alone tells.

use super::*;

fn class(name: &str, parameters: Value) -> Value {
    with(storage::class("local-lvm"), json!({"metadata": {"name": name}, "parameters": parameters}))
}

#[tokio::test]
async fn what_the_driver_refuses_is_named_live_and_from_a_dump() {
    let environment = Environment::start().await;
    let secret = json!({"csi.storage.k8s.io/node-stage-secret-name": "luks", "csi.storage.k8s.io/node-stage-secret-namespace": "default"});
    let foreign = with(class("nfs", json!({"server": "x"})), json!({"provisioner": "nfs.csi.k8s.io"}));
    let [raw, volume] = bound("old", "lab/pve-1/local-lvm/vm-9999-pvc-old");
    let staged = json!({"spec": {"csi": {"nodeStageSecretRef": {"namespace": "default", "name": "luks"}}}});
    environment.pve.edit(|pve| pve.add_volume("pve-1", "local-lvm:vm-9999-pvc-old", GIB).owner);
    let objects = [
        class("typo", json!({"sdd": "true"})),
        class("value", json!({"cache": "fast"})),
        class("secret", secret),
        object("v1", "Secret", "default/luks", json!({})),
        foreign,
        claim("waiting", json!({"storageClassName": "typo"})),
        claim("many", json!({"accessModes": ["ReadWriteMany"]})),
        claim("raw", json!({"storageClassName": "secret", "volumeMode": "Block"})),
        with(raw, json!({"spec": {"volumeMode": "Block"}})),
        with(volume, staged),
        // These three are sound.
        claim("shared", json!({"storageClassName": "nfs", "accessModes": ["ReadWriteMany"]})),
        claim("encrypted", json!({"storageClassName": "secret"})),
        claim("plain", json!({"volumeMode": "Block"})),
    ];
    environment
        .k8s
        .create(objects.into_iter().chain(bound("escape", "lab/pve-1/local/../100/vm-100-disk-0.raw")))
        .await;

    for ask in [environment.ask(), environment.ask_dump().await] {
        assert_eq!(
            ask.storage_findings().await,
            [
                "[AccessModeUnsupported] many",
                "[BlockNotEncrypted] old",
                "[BlockNotEncrypted] raw",
                "[ClaimPending] waiting",
                "[StorageClassInvalid] typo",
                "[StorageClassInvalid] value",
                "[VolumeHandleInvalid] escape",
            ]
        );
    }
    assert_snapshot!("bad_class", environment.ask().told("pvc/waiting").await);

    // None of these can be edited, so each is made anew.
    let unused = "pvc/many pvc/raw pvc/old pvc/escape pv/pvc-old pv/pvc-escape sc/typo sc/value";
    environment.k8s.shell(&format!("kubectl delete {unused}")).await.ok();
    let objects = [
        class("typo", json!({"ssd": "true"})),
        claim("many", json!({})),
        claim("raw", json!({"storageClassName": "secret"})),
    ];
    environment
        .k8s
        .create(objects.into_iter().chain(bound("old", "lab/pve-1/local-lvm/vm-9999-pvc-old")))
        .await;
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
}

#[tokio::test]
async fn a_parameter_that_the_installed_go_driver_ignores_holds_no_claim_up() {
    for (image, severity, count) in [("proxmox-csi-controller", "warning", 1), ("kubemoor", "error", 2)] {
        let driver = json!({"containers": [{"name": "driver", "image": format!("registry.example/{image}:v1"), "args": ["csi", "controller"]}]});
        let objects = [class("proxmox-data", json!({"sdd": "true"})), claim("data", json!({}))];
        let report = Ask::dump(objects.into_iter().chain(installed("csi", &driver))).json(&["doctor"]).await;
        let findings = report["findings"].as_array().unwrap();
        assert_eq!((&findings[0]["severity"], findings.len()), (&json!(severity), count), "{report:#}");
    }
}
