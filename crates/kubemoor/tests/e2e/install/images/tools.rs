//! What the images hold besides Kubemoor.

use std::collections::BTreeSet;

use super::*;

/// Each is run on a file, as no test may touch this machine's disks.
const STEPS: &[&str] = &[
    "mkfs.ext4 -F /disks/ext4 64M",
    "e2fsck -f -p /disks/ext4",
    "resize2fs /disks/ext4 128M",
    "blkid -p -o export /disks/ext4",
    "mkfs.xfs /disks/xfs",
    "blkid -p -o export /disks/xfs",
    "cryptsetup luksFormat -q --pbkdf-memory=32 --pbkdf-force-iterations=4 --key-file=/disks/key /disks/luks",
    "cryptsetup open --test-passphrase --key-file=/disks/key /disks/luks",
];

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_node_image_formats_checks_grows_and_encrypts() {
    let fixture = Fixture::with_node_image(Kubelet::builder("host")).await;
    let disks = ScratchDir::new().unwrap();
    disks.write("key", "a passphrase").unwrap();
    for name in ["ext4", "xfs", "luks"] {
        std::fs::File::create(disks.path().join(name)).unwrap().set_len(320 << 20).unwrap();
    }
    let container = |(number, step): (usize, &&str)| {
        json!({
            "name": format!("step-{number}"),
            "image": image("-csi-node"),
            "command": step.split(' ').collect::<Vec<_>>(),
            "volumeMounts": [{"name": "disks", "mountPath": "/disks"}],
        })
    };
    let mut steps: Vec<_> = STEPS.iter().enumerate().map(container).collect();
    let (last, volume) = (steps.pop(), json!({"name": "disks", "hostPath": {"path": disks.path()}}));
    fixture
        .run_pod("tools", json!({"initContainers": steps, "containers": [last], "volumes": [volume]}))
        .await;
    let printed = fixture.succeeds("tools").await;
    assert!(printed.contains("TYPE=ext4") && printed.contains("TYPE=xfs"), "{printed}");
}

/// The programs that the source under `path` starts, its tests apart.
fn programs_run_in(path: &Path) -> BTreeSet<String> {
    if path.file_stem().is_some_and(|stem| stem == "tests") {
        return BTreeSet::new();
    }
    if let Ok(entries) = std::fs::read_dir(path) {
        return entries.flat_map(|entry| programs_run_in(&entry.unwrap().path())).collect();
    }
    let source = std::fs::read_to_string(path).unwrap();
    let calls = source.split("mod tests {").next().unwrap().split("Program::new(\"").skip(1);
    calls.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
}

/// The files of an image, with its layers unpacked in their order.
async fn unpack(archive: &str) -> ScratchDir {
    let (layout, root) = (ScratchDir::new().unwrap(), ScratchDir::new().unwrap());
    let extract = async |archive: PathBuf, into: &ScratchDir| {
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(archive).current_dir(into.path());
        run(tar, "").await.ok();
    };
    extract(packed(archive), &layout).await;
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(layout.path().join("manifest.json")).unwrap()).unwrap();
    for layer in manifest[0]["Layers"].as_array().unwrap() {
        extract(layout.path().join(layer.as_str().unwrap()), &root).await;
    }
    root
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn every_program_that_the_node_plugin_runs_starts_in_its_image() {
    let root = unpack("kubemoor-csi-node-{arch}.oci.tar").await;
    let programs = programs_run_in(&in_checkout("crates/csi/src"));
    assert!(programs.contains("mkfs.xfs") && programs.contains("cryptsetup"), "{programs:?}");
    for program in &programs {
        let mut command = Command::new(kubemoor_testbed::host::find_program("chroot").unwrap());
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin").arg(root.path()).args([program, "-V"]);
        // Not all know the flag. A program or library that is missing gives 127.
        let ran = run(command, "").await;
        assert!(!(125..=127).contains(&ran.code), "{program}: {ran:#?}");
    }
}

#[tokio::test]
#[ignore = "needs the packed build: cargo xtask test --all"]
async fn the_controllers_image_has_roots_and_licences_and_no_other_program() {
    let root = unpack("kubemoor-{arch}.oci.tar").await;
    let entries = |dir: &str| std::fs::read_dir(root.path().join(dir)).unwrap().map(|entry| entry.unwrap());
    let roots = std::fs::read(root.path().join("etc/ssl/certs/ca-certificates.crt")).unwrap();
    assert!(reqwest::Certificate::from_pem_bundle(&roots).unwrap().len() > 100);
    for program in entries("usr/bin").chain(entries("usr/sbin")) {
        assert!(program.path().canonicalize().unwrap().ends_with("usr/bin/kubemoor"), "{program:?}");
    }
    let licences =
        ["kubemoor/LICENSE", "kubemoor/NOTICES-crates.txt", "libc6/copyright", "ca-certificates/copyright"];
    for path in licences.into_iter().chain(["../common-licenses/LGPL-2.1"]) {
        assert!(root.path().join("usr/share/doc").join(path).is_file(), "{path}");
    }
}
