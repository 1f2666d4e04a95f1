//! What must hold on every cloud.

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_sim::Fault;
use tonic::Code;

use super::rig::record;
use super::{Kind, Rig, SIZE, block, on_both};
use crate::csi::{capability, refused};

const NONE: [&str; 0] = [];

on_both! {
    async fn a_volume_lives_and_every_call_can_be_repeated(kind) {
        let rig = Rig::start(kind).await;
        let volume = rig.provision("1", "").await;
        assert_eq!((volume.capacity_bytes, &volume.accessible_topology[0].segments), (SIZE, &kind.topology()));
        assert_eq!(rig.create("pvc-1", "").await.unwrap(), volume);
        for server in &rig.servers {
            let context = rig.publish(&volume, server).await.unwrap();
            assert_eq!(rig.publish(&volume, server).await.unwrap(), context);
            assert_eq!((rig.holders(&volume), rig.listed_on(&volume).await.unwrap()), (vec![server.clone()], vec![server.clone()]));
            assert_eq!(rig.expand(&volume, SIZE + 1).await.unwrap(), SIZE + (1 << 30));
            for _ in 0..2 {
                rig.unpublish(&volume, server).await.unwrap();
                assert_eq!(rig.holders(&volume), NONE);
            }
        }
        for _ in 0..2 {
            rig.delete(&volume).await.unwrap();
            assert_eq!(rig.cloud.names(), NONE);
        }
    }
}

on_both! {
    async fn a_volume_that_has_moved_on_survives_a_late_detach_a_second_attach_and_a_delete(kind) {
        let rig = Rig::start(kind).await;
        let ([a, b], volume) = (&rig.servers, rig.attached("1").await);
        rig.unpublish(&volume, a).await.unwrap();
        rig.publish(&volume, b).await.unwrap();
        let writes = rig.cloud.calls().writes;
        rig.unpublish(&volume, a).await.unwrap();
        refused(rig.publish(&volume, a).await, Code::FailedPrecondition, &["is attached to server", b]);
        refused(rig.delete(&volume).await, Code::FailedPrecondition, &["is kept, as it is attached", b]);
        assert_eq!((rig.holders(&volume), rig.cloud.calls().writes), (vec![b.clone()], writes));
    }
}

on_both! {
    async fn a_lost_answer_to_any_write_leaves_one_volume_and_the_call_completes(kind) {
        let rig = Rig::start(kind).await;
        let lose = |method: &'static str| rig.cloud.inject(Fault::lost_answer().method(method).path("volume").times(1));
        let a = &rig.servers[0];
        lose("POST");
        _ = rig.create("pvc-1", "").await;
        let volume = rig.provision("1", "").await;
        assert_eq!(rig.cloud.names(), ["pvc-1"]);
        lose("POST");
        refused(rig.publish(&volume, a).await, Code::Unavailable, &[]);
        assert_eq!(rig.publish(&volume, a).await.unwrap()["neverUsed"], "true");
        lose("POST");
        refused(rig.expand(&volume, 2 * SIZE).await, Code::Unavailable, &[]);
        assert_eq!(rig.expand(&volume, 2 * SIZE).await.unwrap(), 2 * SIZE);
        lose(kind.pick("POST", "DELETE"));
        refused(rig.unpublish(&volume, a).await, Code::Unavailable, &[]);
        rig.unpublish(&volume, a).await.unwrap();
        lose("DELETE");
        refused(rig.delete(&volume).await, Code::Unavailable, &[]);
        rig.delete(&volume).await.unwrap();
        assert_eq!(rig.cloud.names(), NONE);
    }
}

/// Kills the controller while the cloud works on `call`, and repeats the call on the next one while that work still runs.
async fn killed_during<T>(rig: &mut Rig, call: impl AsyncFn(&super::Sidecar) -> tonic::Result<T>) -> T {
    rig.cloud.hold();
    tokio::select! {
        _ = call(rig) => panic!("the call has ended before the cloud's work"),
        () = rig.until_running(1) => {}
    }
    rig.restart(&[]).await;
    let before = rig.cloud.calls();
    let has_looked = async || {
        anyhow::ensure!(rig.cloud.calls().total >= before.total + 4, "it has not looked");
        Ok(())
    };
    let repeat = call(rig);
    tokio::pin!(repeat);
    tokio::select! {
        _ = &mut repeat => panic!("the repeat has ended before the cloud's work"),
        () = kubemoor_testbed::eventually("the repeat to wait", crate::harness::PATIENCE, has_looked) => {}
    }
    rig.cloud.release();
    repeat.await.unwrap()
}

on_both! {
    async fn a_controller_that_is_killed_in_any_call_is_followed_by_one_that_completes_it(kind) {
        let mut rig = Rig::start(kind).await;
        let a = rig.servers[0].clone();
        let volume = killed_during(&mut rig, async |sidecar| sidecar.create("pvc-1", "").await).await;
        assert_eq!(rig.cloud.names(), ["pvc-1"]);
        record(&rig.k8s, kind, "1", &volume).await;
        let context = killed_during(&mut rig, async |sidecar| sidecar.publish(&volume, &a).await).await;
        assert_eq!((rig.holders(&volume), &*context["neverUsed"]), (vec![a.clone()], "true"));
        assert_eq!(killed_during(&mut rig, async |sidecar| sidecar.expand(&volume, 2 * SIZE).await).await, 2 * SIZE);
        killed_during(&mut rig, async |sidecar| sidecar.unpublish(&volume, &a).await).await;
        assert_eq!(rig.holders(&volume), NONE);
        // Hetzner deletes at once.
        if kind == Kind::Cinder {
            killed_during(&mut rig, async |sidecar| sidecar.delete(&volume).await).await;
            assert_eq!(rig.cloud.names(), NONE);
        }
    }
}

on_both! {
    async fn work_outlives_its_caller_and_a_repeat_joins_it(kind) {
        let rig = Rig::start(kind).await;
        let ([a, b], volume) = (&rig.servers, rig.provision("1", "").await);
        rig.cloud.hold();
        tokio::select! {
            _ = rig.publish(&volume, a) => panic!("it has ended before the cloud's work"),
            () = rig.until_running(1) => {}
        }
        let writes = rig.cloud.calls().writes;
        let others = async {
            refused(rig.publish(&volume, b).await, Code::Aborted, &["still under way"]);
            rig.cloud.release();
        };
        tokio::join!(rig.publish(&volume, a), others).0.unwrap();
        assert_eq!((rig.holders(&volume), rig.cloud.calls().writes), (vec![a.clone()], writes));
    }
}

on_both! {
    async fn a_detach_waits_for_an_attach_that_an_earlier_controller_began(kind) {
        let mut rig = Rig::start(kind).await;
        let (a, volume) = (rig.servers[0].clone(), rig.provision("1", "").await);
        rig.cloud.hold();
        tokio::select! {
            _ = rig.publish(&volume, &a) => panic!("it has ended before the cloud's work"),
            () = rig.until_running(1) => {}
        }
        rig.restart(&[]).await;
        let before = rig.cloud.calls().total;
        let has_looked = async || {
            anyhow::ensure!(rig.cloud.calls().total >= before + 3, "it has not looked");
            rig.cloud.release();
            Ok(())
        };
        let looked = kubemoor_testbed::eventually("the detach to wait", crate::harness::PATIENCE, has_looked);
        tokio::join!(rig.unpublish(&volume, &a), looked).0.unwrap();
        assert_eq!(rig.holders(&volume), NONE);
    }
}

on_both! {
    async fn another_project_s_credentials_report_nothing_deleted_or_detached(kind) {
        let mut rig = Rig::start(kind).await;
        let volume = rig.attached("1").await;
        rig.cloud.give_all_away();
        rig.restart(&[]).await;
        let words = ["see none of this cluster's servers", kind.pick("HCLOUD_TOKEN", "cloud.conf")];
        refused(rig.unpublish(&volume, &rig.servers[0]).await, Code::Unavailable, &words);
        refused(rig.delete(&volume).await, Code::Unavailable, &words);
        refused(rig.listed_on(&volume).await, Code::Unavailable, &words);
    }
}

on_both! {
    async fn a_volume_that_someone_detached_is_listed_so_and_attached_again(kind) {
        let rig = Rig::start(kind).await;
        let (a, volume) = (&rig.servers[0], rig.attached("1").await);
        rig.cloud.detach(&volume.volume_id, a);
        assert_eq!(rig.listed_on(&volume).await.unwrap(), NONE);
        rig.publish(&volume, a).await.unwrap();
        assert_eq!(&rig.holders(&volume)[0], a);

        rig.cloud.inject(Fault::html(502).path("/volumes"));
        refused(rig.listed_on(&volume).await, Code::Unavailable, &["502"]);
    }
}

on_both! {
    async fn a_shared_filesystem_is_refused_before_a_volume_exists(kind) {
        let rig = Rig::start(kind).await;
        let shared = rig.asking_for(capability(Mode::MultiNodeMultiWriter));
        refused(shared.create("pvc-1", "type=multi").await, Code::InvalidArgument, &["ReadWriteOnce"]);
        let raw = rig.asking_for(block(Mode::MultiNodeMultiWriter));
        refused(raw.create("pvc-1", "type=__DEFAULT__").await, Code::InvalidArgument, &["ReadWriteOnce"]);
        assert_eq!(rig.cloud.calls().writes, 0);
    }
}

on_both! {
    async fn a_full_quota_and_failed_work_give_the_cloud_s_reason_and_a_remedy(kind) {
        let rig = Rig::start(kind).await;
        let a = &rig.servers[0];
        rig.cloud.fail_next("create");
        let reason = kind.pick("action_failed", "Could not find any available weighted backend");
        refused(rig.create("pvc-1", "").await, Code::Internal, &[reason, "Fix: "]);
        assert_eq!(rig.cloud.names(), NONE);

        let volume = rig.provision("1", "").await;
        rig.cloud.edit(|project| project.volume_quota = 15, |storage| storage.gigabyte_quota = 15);
        let words = [kind.pick("resource_limit_exceeded", "quota is 15G"), "Fix: delete volumes"];
        refused(rig.create("pvc-2", "").await, Code::ResourceExhausted, &words);
        refused(rig.expand(&volume, 2 * SIZE).await, Code::ResourceExhausted, &words);

        let reason = kind.pick("action_failed", "openstack server event show");
        rig.cloud.fail_next("attach");
        refused(rig.publish(&volume, a).await, Code::Internal, &[reason]);
        assert_eq!(rig.publish(&volume, a).await.unwrap()["neverUsed"], "true");
        rig.cloud.fail_next("detach");
        refused(rig.unpublish(&volume, a).await, Code::Internal, &[reason]);
        assert_eq!(&rig.holders(&volume)[0], a);
        rig.unpublish(&volume, a).await.unwrap();
    }
}

on_both! {
    async fn only_the_first_attachment_of_an_untouched_volume_is_vouched_for(kind) {
        let mut rig = Rig::start(kind).await;
        let [a, b] = rig.servers.clone();
        let (moved, touched, restarted) = (rig.provision("1", "").await, rig.provision("2", "").await, rig.provision("3", "").await);
        let restored = rig.create("pvc-4", "").await.unwrap();
        let mut record = crate::csi::persistent_volume("pvc-4", &restored);
        record["spec"]["csi"]["driver"] = kind.driver().into();
        record["spec"]["claimRef"] = serde_json::json!({"namespace": "default", "name": "4", "uid": "another"});
        crate::csi::create(kube::Api::<k8s_openapi::api::core::v1::PersistentVolume>::all(rig.k8s.control_plane.client()), record).await;

        assert!(rig.publish(&moved, &a).await.unwrap().contains_key("neverUsed"));
        for server in [&a, &b, &a] {
            rig.unpublish(&moved, "").await.unwrap();
            assert!(!rig.publish(&moved, server).await.unwrap().contains_key("neverUsed"));
        }
        assert!(!rig.publish(&restored, &a).await.unwrap().contains_key("neverUsed"));

        // Another driver has had it meanwhile.
        rig.restart(&[]).await;
        let id = &touched.volume_id;
        rig.cloud.edit(
            |project| {
                let mut attach = project.actions.log.values().find(|action| action.command == "attach_volume").unwrap().clone();
                attach.resources = vec![kubemoor_sim::hetzner::Resource::Volume(id.parse().unwrap())];
                project.actions.log.insert(u64::from(u32::MAX), attach);
            },
            |storage| storage.volumes.get_mut(id).unwrap().updated += std::time::Duration::from_secs(30),
        );
        assert!(!rig.publish(&touched, &a).await.unwrap().contains_key("neverUsed"));
        assert!(rig.publish(&restarted, &a).await.unwrap().contains_key("neverUsed"));
    }
}

on_both! {
    async fn a_volume_of_the_same_name_and_another_size_is_a_conflict(kind) {
        let rig = Rig::start(kind).await;
        rig.provision("1", "").await;
        let mut larger = rig.order("pvc-1", "");
        larger.capacity_range.as_mut().unwrap().required_bytes *= 2;
        refused(rig.send(larger).await, Code::AlreadyExists, &["exists, with 10 GiB"]);
    }
}
