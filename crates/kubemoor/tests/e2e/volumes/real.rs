//! Against real Cinder and Nova, as a plain member.

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::openstack::{Project, Server};
use kubemoor_testbed::{OpenStack, Process, rbac};
use serde_json::json;
use tonic::Code;

use super::rig::{launch, record};
use super::{Kind, SIZE, Sidecar, block};
use crate::csi::{GIB, refused};
use crate::harness::TestCluster;

const NONE: [&str; 0] = [];

struct Real {
    k8s: TestCluster,
    project: Project,
    servers: Vec<Server>,
    process: Process,
    sidecar: Sidecar,
}

impl Real {
    async fn start(cloud: &OpenStack, name: &str) -> Self {
        let (k8s, project) =
            (TestCluster::start(rbac::csi_sidecars()).await, cloud.create_project(name).await.unwrap());
        let servers = futures::future::try_join_all(["a", "b"].map(|name| project.server(name).create()))
            .await
            .unwrap();
        for server in &servers {
            k8s.add(NodeBuilder::new(&server.name).provider_id(Kind::Cinder.provider_id(&server.id))).await;
        }
        let (process, sidecar) =
            launch(&k8s, Kind::Cinder, |program| program.flag("--cloud-config", project.cloud_conf())).await;
        Self { k8s, project, servers, process, sidecar }
    }

    async fn count(&self, collection: &str) -> usize {
        self.project.cinder().list(collection).await.unwrap().len()
    }
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_volume_is_made_attached_grown_copied_and_deleted() {
    let cloud = OpenStack::shared().await.unwrap();
    let real = Real::start(&cloud, "volumes").await;
    let (csi, a, b) = (&real.sidecar, &real.servers[0].id, &real.servers[1].id);
    let volume = csi.create("pvc-1", "").await.unwrap();
    record(&real.k8s, Kind::Cinder, "1", &volume).await;
    assert_eq!(csi.create("pvc-1", "").await.unwrap().volume_id, volume.volume_id);
    assert_eq!(csi.capacity().await, 990 * GIB);
    for _ in 0..2 {
        assert_eq!(csi.publish(&volume, a).await.unwrap()["neverUsed"], "true");
    }
    refused(csi.publish(&volume, b).await, Code::FailedPrecondition, &["is attached to server"]);
    refused(csi.delete(&volume).await, Code::FailedPrecondition, &["is attached to server"]);

    refused(csi.snapshot("one", &volume, "").await, Code::FailedPrecondition, &["force-create"]);
    let snapshot = csi.ready_snapshot("one", &volume, "force-create=true").await.snapshot_id;
    let backup = csi.ready_snapshot("two", &volume, "type=backup force-create=true").await.snapshot_id;
    assert_eq!(csi.snapshots().await.len(), 2);
    for (name, source, is_snapshot) in
        [("pvc-2", &snapshot, true), ("pvc-3", &backup, true), ("pvc-4", &volume.volume_id, false)]
    {
        let copy = csi.copy(name, source, is_snapshot).await.unwrap();
        assert_eq!(csi.copy(name, source, is_snapshot).await.unwrap(), copy);
        csi.delete(&copy).await.unwrap();
    }
    assert_eq!(csi.expand(&volume, SIZE + 1).await.unwrap(), SIZE + GIB);

    csi.unpublish(&volume, a).await.unwrap();
    assert!(!csi.publish(&volume, b).await.unwrap().contains_key("neverUsed"));
    csi.unpublish(&volume, a).await.unwrap();
    assert_eq!(&csi.listed_on(&volume).await.unwrap()[0], b);
    real.project.delete_server(&real.servers[1]).await.unwrap();
    csi.unpublish(&volume, b).await.unwrap();
    refused(csi.delete(&volume).await, Code::FailedPrecondition, &["has the snapshots"]);
    for id in [&snapshot, &backup, &snapshot] {
        csi.delete_snapshot(id).await.unwrap();
    }
    csi.delete(&volume).await.unwrap();
    assert_eq!(
        [real.count("volumes").await, real.count("snapshots").await, real.count("backups").await],
        [0; 3]
    );
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn real_refusals_are_explained_and_a_stale_reservation_is_released() {
    let cloud = OpenStack::shared().await.unwrap();
    let real = Real::start(&cloud, "faults").await;
    let (csi, a, b) = (&real.sidecar, &real.servers[0].id, &real.servers[1].id);
    let stuck = csi.create("pvc-1", "").await.unwrap();
    record(&real.k8s, Kind::Cinder, "1", &stuck).await;
    let reservation = json!({"attachment": {"volume_uuid": stuck.volume_id, "instance_uuid": b}});
    real.project.cinder().post("attachments", reservation).await.unwrap();

    refused(csi.create("pvc-2", "type=nowhere").await, Code::Internal, &["weighted backend"]);
    refused(csi.create("pvc-2", "type=gold").await, Code::InvalidArgument, &["gold could not be found"]);
    refused(csi.create("pvc-2", "availability=moon").await, Code::InvalidArgument, &["moon", "(nova)"]);
    refused(
        csi.expand(&csi.create("pvc-3", "").await.unwrap(), 5000 * GIB).await,
        Code::ResourceExhausted,
        &["quota"],
    );

    let shared = csi.asking_for(block(Mode::MultiNodeMultiWriter));
    refused(shared.create("pvc-4", "type=__DEFAULT__").await, Code::InvalidArgument, &["multiattach"]);
    let volume = shared.create("pvc-4", "type=multi").await.unwrap();
    shared.publish(&volume, a).await.unwrap();
    shared.publish(&volume, b).await.unwrap();
    shared.unpublish(&volume, a).await.unwrap();
    assert_eq!(&csi.listed_on(&volume).await.unwrap()[..], std::slice::from_ref(b));
    real.project.act(&real.servers[1], json!({"lock": null}), "ACTIVE").await.unwrap();
    refused(shared.unpublish(&volume, b).await, Code::FailedPrecondition, &["is locked", "unlock"]);

    csi.publish(&stuck, a).await.unwrap();
    assert_eq!(&csi.listed_on(&stuck).await.unwrap()[..], std::slice::from_ref(a));
    assert_eq!(real.count("volumes").await, 3);

    real.process.kill();
    let (_process, stranger) =
        launch(&real.k8s, Kind::Cinder, |program| program.flag("--cloud-config", cloud.cloud_conf())).await;
    refused(stranger.unpublish(&stuck, a).await, Code::Unavailable, &["see none of this cluster's servers"]);
    refused(stranger.delete(&stuck).await, Code::Unavailable, &["see none of this cluster's servers"]);
    assert_ne!(
        real.project.cinder().get(&format!("volumes/{}", stuck.volume_id)).await.unwrap()["volume"]["attachments"],
        json!(NONE)
    );
}
