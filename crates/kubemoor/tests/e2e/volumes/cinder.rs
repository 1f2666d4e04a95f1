use std::time::Duration;

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_sim::openstack::{Region, Server, Volume as Simulated};
use kubemoor_sim::{Fault, OpenStackSim};
use serde_json::json;
use tonic::Code;

use super::rig::record;
use super::{Cloud, Kind, Rig, SIZE, Sidecar, block};
use crate::csi::{GIB, bare, create, map, refused};

const NONE: [&str; 0] = [];
const ZONE: &str = "topology.cinder.csi.openstack.org/zone";

impl Rig {
    fn sim(&self) -> &OpenStackSim {
        let Cloud::Cinder(sim) = &self.cloud else { panic!("it is not Cinder") };
        sim
    }

    fn region<T>(&self, act: impl FnOnce(&mut Region) -> T) -> T {
        self.sim().edit(|cloud| act(cloud.region()))
    }

    fn volume<T>(&self, id: &str, act: impl FnOnce(&mut Simulated) -> T) -> T {
        self.cloud.storage(|storage| act(storage.volumes.get_mut(id).unwrap()))
    }

    fn configure(&self, more: &str) {
        self.k8s.write("config", &format!("{}{more}", self.sim().cloud_config()));
    }
}

#[tokio::test]
async fn a_volume_is_made_as_the_go_driver_makes_it() {
    let mut rig = Rig::start(Kind::Cinder).await;
    rig.restart(&["--pvc-annotations"]).await;
    let neighbour = rig.cloud.storage(|storage| storage.add_volume(Simulated::new("neighbour")));
    let claim = json!({
        "metadata": {"name": "data", "annotations": {"cinder.csi.openstack.org/anti-affinity": " neighbour,"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    let claims = kube::Api::<k8s_openapi::api::core::v1::PersistentVolumeClaim>::default_namespaced(
        rig.k8s.control_plane.client(),
    );
    create(claims, claim).await;
    let names = "csi.storage.k8s.io/pvc/name=data csi.storage.k8s.io/pvc/namespace=default";
    let volume = rig.create("pvc-1", &format!("type=multi unknown=1 {names}")).await.unwrap();
    let made = rig.volume(&volume.volume_id, |made| made.clone());
    assert_eq!(made.metadata, map(&format!("{names} cinder.csi.openstack.org/cluster=kubernetes")));
    assert_eq!(
        (&*made.volume_type, made.description.as_deref()),
        ("multi", Some("Created by OpenStack Cinder CSI driver"))
    );
    assert_eq!(
        (&made.hints["different_host"][0], &volume.volume_context["anti-affinity"]),
        (&neighbour, &neighbour)
    );
    refused(
        rig.create("pvc-2", "type=gold").await,
        Code::InvalidArgument,
        &["gold could not be found", "class's type"],
    );

    assert_eq!(rig.capacity().await, 989 * GIB);
    rig.cloud.storage(|storage| storage.volume_quota = 2);
    assert_eq!(rig.capacity().await, 0);
}

#[tokio::test]
async fn zones_that_differ_are_explained_and_can_be_bridged() {
    let rig = Rig::start(Kind::Cinder).await;
    rig.cloud.storage(|storage| storage.zones = vec!["Rack 1".into()]);
    refused(
        rig.create("pvc-1", "").await,
        Code::InvalidArgument,
        &["'nova' is invalid", "(Rack 1)", "ignore-volume-az"],
    );
    let mut order = rig.order("pvc-1", "");
    order.accessibility_requirements.as_mut().unwrap().preferred[0].segments = map(&format!("{ZONE}=Rack-1"));
    assert_eq!(rig.send(order).await.unwrap().accessible_topology[0].segments[ZONE], "Rack-1");

    rig.cloud.storage(|storage| storage.zones = vec!["storage".into()]);
    assert_eq!(
        rig.create("pvc-2", "availability=storage").await.unwrap().accessible_topology[0].segments[ZONE],
        "storage"
    );
    rig.configure("[BlockStorage]\nignore-volume-az = true\n");
    assert_eq!(
        rig.create("pvc-3", "availability=storage").await.unwrap().accessible_topology[0].segments[ZONE],
        "nova"
    );
}

#[tokio::test]
async fn among_volumes_of_one_name_the_oldest_that_works_is_taken_and_none_that_was_handed_out_is_deleted() {
    let rig = Rig::start(Kind::Cinder).await;
    let add = |name: &str, status: &str| {
        let metadata = map("cinder.csi.openstack.org/cluster=kubernetes");
        let volume = Simulated { size: 10, status: status.into(), metadata, ..Simulated::new(name) };
        rig.cloud.storage(|storage| {
            let age = Duration::from_secs(100 - storage.volumes.len() as u64);
            storage.add_volume(Simulated { created: volume.created - age, ..volume })
        })
    };
    let ids = ["error", "available", "available"].map(|status| add("pvc-1", status));
    assert_eq!(rig.create("pvc-1", "").await.unwrap().volume_id, ids[1]);
    record(&rig.k8s, Kind::Cinder, "2", &bare(&add("pvc-2", "error"))).await;
    refused(rig.create("pvc-2", "").await, Code::Internal, &["has the status error"]);
    assert_eq!((rig.cloud.names().len(), rig.cloud.calls().writes), (4, 0));
}

#[tokio::test]
async fn a_detach_is_over_only_when_nova_has_let_go_too() {
    let rig = Rig::start(Kind::Cinder).await;
    let ([a, b], volume) = (&rig.servers, rig.attached("1").await);
    rig.cloud.storage(|storage| storage.duration = Duration::from_millis(400));
    rig.unpublish(&volume, a).await.unwrap();
    assert!(rig.volume(&volume.volume_id, |volume| volume.in_nova.is_empty()));
    rig.publish(&volume, b).await.unwrap();

    rig.region(|region| region.servers.get_mut(b).unwrap().is_host_down = true);
    refused(
        rig.unpublish(&volume, b).await,
        Code::FailedPrecondition,
        &["Service is unavailable", "openstack server evacuate"],
    );
    // The server goes while Cinder cannot be told.
    rig.region(|region| region.servers.remove(b));
    rig.volume(&volume.volume_id, |volume| {
        volume.in_nova.clear();
        volume.updated -= Duration::from_secs(600);
    });
    rig.unpublish(&volume, b).await.unwrap();
    assert_eq!(rig.holders(&volume), NONE);
    refused(rig.publish(&volume, b).await, Code::NotFound, &["could not be found"]);
    rig.cloud.storage(|storage| storage.attach_limit = 0);
    refused(rig.publish(&volume, a).await, Code::ResourceExhausted, &["node-volume-attach-limit"]);
}

/// Expects the call to be still waiting after it has looked several times, and to have written nothing.
async fn assert_waits<T: std::fmt::Debug>(rig: &Rig, call: impl Future<Output = T>) {
    let before = rig.cloud.calls();
    let has_looked = async || {
        anyhow::ensure!(
            rig.cloud.calls().to("GET /volumes/{id}") >= before.to("GET /volumes/{id}") + 4,
            "it has not looked"
        );
        Ok(())
    };
    tokio::select! {
        outcome = call => panic!("it has ended: {outcome:?}"),
        () = kubemoor_testbed::eventually("it to look", crate::harness::PATIENCE, has_looked) => {}
    }
    assert_eq!(rig.cloud.calls().writes, before.writes);
}

#[tokio::test]
async fn a_reservation_is_released_only_when_it_is_old_and_nova_lacks_it() {
    let rig = Rig::start(Kind::Cinder).await;
    let ([a, b], volume) = (&rig.servers, rig.provision("1", "").await);
    let id = &volume.volume_id;
    rig.volume(id, |volume| volume.reserve(b));
    assert_waits(&rig, rig.publish(&volume, a)).await;
    rig.volume(id, |volume| {
        volume.in_nova.insert(b.clone());
        volume.updated -= Duration::from_secs(600);
    });
    assert_waits(&rig, rig.publish(&volume, a)).await;
    rig.volume(id, |volume| volume.in_nova.clear());
    rig.publish(&volume, a).await.unwrap();

    // A live migration gives the server a second attachment.
    rig.volume(id, |volume| {
        volume.reserve(a);
        volume.attachments[1].is_complete = true;
        (volume.status, volume.updated) = ("attaching".into(), volume.updated - Duration::from_secs(600));
    });
    let writes = rig.cloud.calls().writes;
    rig.publish(&volume, a).await.unwrap();
    assert_eq!((rig.listed_on(&volume).await.unwrap(), rig.cloud.calls().writes), (vec![a.clone()], writes));

    for call in ["unpublish", "delete"] {
        rig.volume(id, |volume| {
            volume.forget(a);
            volume.reserve(a);
            volume.updated -= Duration::from_secs(600);
        });
        if call == "delete" { rig.delete(&volume).await } else { rig.unpublish(&volume, a).await }.unwrap();
        assert!(
            rig.cloud.storage(|storage| storage.volumes.values().all(|volume| volume.attachments.is_empty()))
        );
    }
    assert_eq!(rig.cloud.names(), NONE);
}

#[tokio::test]
async fn only_a_raw_volume_that_asks_for_it_is_attached_twice() {
    let rig = Rig::start(Kind::Cinder).await;
    let ([a, b], shared) = (&rig.servers, rig.asking_for(block(Mode::MultiNodeMultiWriter)));
    let volume = shared.create("pvc-1", "type=multi").await.unwrap();
    rig.publish(&volume, a).await.unwrap();
    refused(rig.publish(&volume, b).await, Code::FailedPrecondition, &["is attached to server"]);
    shared.publish(&volume, b).await.unwrap();
    assert_eq!(rig.listed_on(&volume).await.unwrap().len(), 2);
    rig.unpublish(&volume, a).await.unwrap();
    assert_eq!(&rig.holders(&volume)[..], std::slice::from_ref(b));

    // The default type shows only once a volume has it.
    refused(shared.create("pvc-2", "").await, Code::InvalidArgument, &["multiattach"]);
    assert_eq!(rig.cloud.names(), ["pvc-1"]);
}

#[tokio::test]
async fn snapshots_backups_and_clones_give_volumes_that_are_never_vouched_for() {
    let rig = Rig::start(Kind::Cinder).await;
    let (a, volume) = (&rig.servers[0], rig.attached("1").await);
    refused(rig.snapshot("one", &volume, "").await, Code::FailedPrecondition, &["force-create"]);
    let snapshot = rig.snapshot("one", &volume, "force-create=true").await.unwrap();
    assert_eq!((snapshot.ready_to_use, snapshot.size_bytes), (true, SIZE));
    assert_eq!(rig.snapshot("one", &volume, "force-create=true").await.unwrap(), snapshot);
    let backup = rig.ready_snapshot("two", &volume, "type=backup force-create=true availability=nova").await;
    let mut ids = [snapshot.snapshot_id.clone(), backup.snapshot_id.clone()];
    ids.sort();
    assert_eq!(rig.snapshots().await, ids, "the backup's own snapshot is gone");

    for (uid, source, is_snapshot) in [
        ("2", &snapshot.snapshot_id, true),
        ("3", &backup.snapshot_id, true),
        ("4", &volume.volume_id, false),
    ] {
        let name = format!("pvc-{uid}");
        let copy = rig.copy(&name, source, is_snapshot).await.unwrap();
        assert_eq!(rig.copy(&name, source, is_snapshot).await.unwrap(), copy);
        assert_eq!(copy.volume_context, map("cinder.csi.openstack.org/resizeRequired=true"));
        refused(rig.create(&name, "").await, Code::AlreadyExists, &["another source"]);
        record(&rig.k8s, Kind::Cinder, uid, &copy).await;
        assert!(!rig.publish(&copy, a).await.unwrap().contains_key("neverUsed"));
    }

    rig.unpublish(&volume, a).await.unwrap();
    refused(
        rig.delete(&volume).await,
        Code::FailedPrecondition,
        &["has the snapshots", &snapshot.snapshot_id],
    );
    rig.cloud.inject(Fault::status(500).path("/backups/").times(1));
    refused(rig.delete_snapshot(&backup.snapshot_id).await, Code::Unavailable, &["500"]);
    for id in ids.iter().chain(&ids) {
        rig.delete_snapshot(id).await.unwrap();
    }
    assert_eq!(rig.snapshots().await, NONE);

    rig.cloud.storage(|storage| storage.failures = vec!["snapshot", "backup"]);
    refused(rig.snapshot("three", &volume, "").await, Code::Internal, &["Snapshot failed to create"]);
    assert_eq!(rig.snapshots().await, NONE);
    refused(
        rig.snapshot("four", &volume, "type=backup").await,
        Code::Internal,
        &["the backup store is full"],
    );
    assert_eq!(rig.snapshots().await, NONE, "no call has returned its ID");
    rig.delete(&volume).await.unwrap();
}

#[tokio::test]
async fn a_secret_chooses_among_the_clouds_of_several_files() {
    let mut rig = Rig::start(Kind::Cinder).await;
    let far = rig.sim().edit(|cloud| cloud.region_named("Far").add_server(Server::new("c")));
    let section = |name: &str| rig.sim().cloud_config().replace("[Global]", &format!("[Global \"{name}\"]"));
    rig.k8s.write("config", &(section("near") + &section("far")));
    let later = rig.k8s.write("later", "[Global \"far\"]\nregion = Far\n");
    rig.restart(&["--cloud-name=near", "--cloud-name=far", &format!("--cloud-config={}", later.display())])
        .await;
    let of = |name: &str| Sidecar { secrets: map(&format!("cloud={name}")), ..(*rig).clone() };

    let (here, there) =
        (of("near").create("pvc-1", "").await.unwrap(), of("far").create("pvc-2", "").await.unwrap());
    of("far").publish(&there, &far).await.unwrap();
    of("near").publish(&here, &rig.servers[0]).await.unwrap();
    assert_eq!(rig.cloud.names(), ["pvc-1"]);
    assert_eq!(
        (rig.listed_on(&there).await.unwrap().len(), rig.listed_on(&here).await.unwrap().len()),
        (1, 1)
    );
    refused(rig.unpublish(&here, &rig.servers[0]).await, Code::InvalidArgument, &["\"far\", \"near\""]);
    // A Secret that names the wrong cloud must not make the volume seem gone.
    refused(
        of("far").unpublish(&here, &rig.servers[0]).await,
        Code::InvalidArgument,
        &["another of the clouds"],
    );
    refused(of("far").delete(&here).await, Code::InvalidArgument, &["another of the clouds"]);
}

#[tokio::test]
async fn a_creation_that_is_rate_limited_fails_without_a_search_for_its_volume() {
    let rig = Rig::start(Kind::Cinder).await;
    rig.cloud.inject(Fault::status(429).method("POST").path("/volumes").times(1));
    refused(rig.create("pvc-1", "").await, Code::Unavailable, &["429"]);
    assert_eq!(rig.cloud.calls().to("GET /volumes/detail"), 1);
}

#[tokio::test]
async fn a_token_with_an_empty_catalog_is_not_kept() {
    let mut rig = Rig::start(Kind::Cinder).await;
    let empty = Fault::empty_list().path("/auth/tokens").times(1);
    rig.cloud.inject(empty.clone());
    rig.restart(&[]).await;
    _ = rig.create("pvc-1", "").await;
    rig.create("pvc-1", "").await.unwrap();
    assert_eq!(empty.hits(), 1);
}
