//! Hetzner's and Cinder's Go drivers and Kubemoor take over each other's volumes, while those are mounted.

use kubemoor_csi::proto::NodeGetCapabilitiesRequest;
use kubemoor_testbed::{Peer, eventually, host};
use tonic::transport::Endpoint;

use super::clouds::CloudDriver;
use super::{Claim, Node, PASSPHRASE, PATIENCE};
use crate::harness::say;
use crate::volumes::{Kind, SIZE, Sidecar};

const GO_PORT: u16 = 9001;

/// The Go plugins find a disk by the link that udev would make.
async fn link_as_udev(node: &Node, kind: Kind, claim: &Claim) {
    let id = &claim.id;
    let (pattern, link) = match kind {
        Kind::Hetzner => (format!("{id}$ /sys/block/sd*/device/vpd_pg80"), format!("scsi-0HC_Volume_{id}")),
        Kind::Cinder => (format!("{id:.20} /sys/block/vd*/serial"), format!("virtio-{id:.20}")),
    };
    let script = format!(
        "disk=$(grep -la {pattern} | cut -d/ -f4); test -b /dev/$disk; mkdir -p /dev/disk/by-id; ln -sf /dev/$disk /dev/disk/by-id/{link}"
    );
    eventually("the disk to appear", PATIENCE, async || node.guest.sh(&script).await).await;
}

async fn take_turns(kind: Kind) {
    let binary = host::required_path(&kind.peer().variable()).unwrap();
    let proxy_port = Peer::serve_hetzner_metadata().await.unwrap();
    let mut driver = CloudDriver::start_with(kind, |guest| guest.reach(proxy_port).expose(GO_PORT)).await;

    let directory = driver.rig.k8s.control_plane.dir().path().to_owned();
    let (socket, address) =
        (directory.join("go.sock"), format!("unix://{}", directory.join("go.sock").display()));
    let program =
        driver.rig.cloud.configure(kind.peer().program(&binary, &driver.rig.k8s.user).unwrap(), &directory);
    let program = match kind {
        Kind::Hetzner => program.env("CSI_ENDPOINT", address).env("HCLOUD_POLLING_INTERVAL_SECONDS", "1"),
        Kind::Cinder => program.flag("--endpoint", address),
    };
    let process = program.spawn(directory.join("go.log")).unwrap();
    let controllers = [Sidecar::connect(kind, &process, &socket).await, (*driver.rig).clone()];

    let command = kind.pick(
        format!("HTTP_PROXY=http://127.0.0.1:{proxy_port} ENABLE_METRICS=false CSI_ENDPOINT=unix:///run/go.sock setsid '{}' -node", binary.display()),
        format!("setsid '{}' --endpoint=unix:///run/go.sock --provide-controller-service=false --cloud-config=/run/go.conf", binary.display()),
    );
    let script = format!(
        "printf '[Metadata]\\nsearch-order=configDrive\\n' >/run/go.conf
         {command} >/dev/console 2>&1 &
         setsid socat TCP-LISTEN:{GO_PORT},fork UNIX:/run/go.sock >/dev/null 2>&1 &"
    );
    driver.node.sh(&script).await;
    let endpoint =
        Endpoint::from_shared(format!("http://{}", driver.node.guest.address(GO_PORT).await.unwrap()))
            .unwrap();
    let plugins = [endpoint.timeout(PATIENCE).connect_lazy(), driver.node.channel.clone()];
    driver.node.channel = plugins[0].clone();
    let answers =
        async || Ok(driver.node.client().node_get_capabilities(NodeGetCapabilitiesRequest {}).await?);
    eventually("the Go plugin to answer", PATIENCE, answers).await;

    let encrypted = kind.pick(&[("luks", "ext4"), ("luks-raw", "block")][..], &[]);
    let shapes = [&[("ext4", "ext4"), ("xfs", "xfs"), ("raw", "block")], encrypted].concat();
    for (first, second) in [(0, 1), (1, 0)] {
        for (shape, filesystem) in &shapes {
            let name = format!("{shape}-{first}");
            // Without options of its own, Hetzner's Go plugin passes a file that Debian's mkfs.xfs cannot read.
            let class = if (kind, *shape) == (Kind::Hetzner, "xfs") { "fsFormatOptions=-K" } else { "" };
            let volume = controllers[first].create(&name, class).await.unwrap();
            assert_eq!(controllers[second].create(&name, class).await.unwrap().volume_id, volume.volume_id);
            // Hetzner's Go plugin does not find a mount whose path has a space.
            let claim = Claim {
                target: format!("/run/kubelet/pods/{name}/mount"),
                ..Claim::of(&name, filesystem, volume.clone())
            };
            let mut claim = if shape.starts_with("luks") { claim.with_passphrase(PASSPHRASE) } else { claim };
            driver.node.sh(&format!("mkdir -p \"$(dirname '{}')\"", claim.target)).await;

            driver.attach_by(&controllers[first], &mut claim).await;
            link_as_udev(&driver.node, kind, &claim).await;
            driver.node.channel = plugins[first].clone();
            driver.node.stage(&claim).await.unwrap();
            driver.node.publish(&claim).await.unwrap();
            let written = driver.node.write(&claim).await;

            driver.node.channel = plugins[second].clone();
            let node = &driver.node;
            driver.attach_by(&controllers[second], &mut claim).await;
            controllers[second].expand(&volume, 2 * SIZE).await.unwrap();
            if *filesystem != "block" {
                let grows = async || {
                    // On a real server udev does this, and Hetzner's Go plugin relies on it.
                    if second == 0 {
                        node.sh("for disk in /sys/block/sd*/device/rescan; do echo 1 >$disk; done").await;
                    }
                    node.expand(&claim, 2 * SIZE.cast_unsigned()).await?;
                    anyhow::ensure!(
                        node.size(&claim).await > SIZE.cast_unsigned() * 3 / 2,
                        "it has not grown"
                    );
                    Ok(())
                };
                eventually(&name, PATIENCE, grows).await;
            }
            for is_last in [false, true] {
                assert_eq!(node.checksum(&claim).await, written, "{name}");
                node.tear_down(&claim).await;
                // Hetzner's Go plugin leaves a raw volume's mapping open.
                assert!((second == 0 && *shape == "luks-raw") || node.mappings().await.is_empty(), "{name}");
                node.sh(&format!("cryptsetup close scsi-0HC_Volume_{} || true", claim.id)).await;
                controllers[second].unpublish(&volume, &driver.rig.servers[0]).await.unwrap();
                if !is_last {
                    driver.attach_by(&controllers[second], &mut claim).await;
                    link_as_udev(node, kind, &claim).await;
                    node.stage(&claim).await.unwrap();
                    node.publish(&claim).await.unwrap();
                }
            }
            controllers[second].delete(&volume).await.unwrap();
        }
    }
    assert!(driver.rig.cloud.names().is_empty());
    say(&format!(
        "{}: {} mounted volumes were taken over, and as many handed back",
        kind.driver(),
        shapes.len()
    ));
}

#[tokio::test]
#[ignore = "needs root, and the program in KUBEMOOR_PEER_HCLOUD_CSI"]
async fn hetzner() {
    take_turns(Kind::Hetzner).await;
}

#[tokio::test]
#[ignore = "needs root, and the program in KUBEMOOR_PEER_CINDER_CSI"]
async fn cinder() {
    take_turns(Kind::Cinder).await;
}
