use std::time::Duration;

use futures::future::join_all;
use kubemoor_csi::proto::CapacityRange;
use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{self, RateLimit};
use tonic::Code;

use super::{Cloud, Kind, Rig, SIZE};
use crate::csi::{GIB, map, refused};

#[tokio::test]
async fn a_volume_is_made_as_the_go_driver_makes_it() {
    let mut rig = Rig::start(Kind::Hetzner).await;
    let variables = [
        ("HCLOUD_VOLUME_EXTRA_LABELS", "site=a, team=none"),
        ("ENABLE_PROVIDED_BY_TOPOLOGY", "true"),
        ("KUBE_NODE_NAME", "b"),
    ];
    rig.restart_with(|program| program.envs(variables)).await;
    rig.cloud.project(|project| project.servers.get_mut(&1002).unwrap().location = "hel1".into());
    let mut order =
        rig.order("pvc-1", "Labels=team=shop csi.storage.k8s.io/pvc/name=data fsFormatOptions=-L=a other=1");
    (order.accessibility_requirements, order.capacity_range) =
        (None, Some(CapacityRange { required_bytes: GIB, limit_bytes: 0 }));
    let volume = rig.send(order.clone()).await.unwrap();
    assert_eq!((volume.capacity_bytes, &*volume.volume_context["fsFormatOptions"]), (SIZE, "-L=a"));
    assert_eq!(
        volume.accessible_topology[0].segments,
        map("csi.hetzner.cloud/location=hel1 instance.hetzner.cloud/provided-by=cloud")
    );
    let labels = rig.cloud.project(|project| project.volumes.values().next().unwrap().labels.clone());
    assert_eq!(labels, map("managed-by=csi-driver pvc-name=data site=a team=shop"));
    let path = rig.publish(&volume, "1002").await.unwrap().remove("devicePath").unwrap();
    assert_eq!(path, format!("/dev/disk/by-id/scsi-0HC_Volume_{}", volume.volume_id));

    order.capacity_range = Some(CapacityRange { required_bytes: GIB, limit_bytes: 5 * GIB });
    refused(rig.send(order).await, Code::OutOfRange, &["10 GiB"]);
    refused(rig.copy("pvc-2", &volume.volume_id, false).await, Code::InvalidArgument, &["neither clone"]);
    refused(rig.create("pvc-2", "labels==a").await, Code::InvalidArgument, &["key is empty"]);
    let Cloud::Hetzner(sim) = &rig.cloud else { unreachable!() };
    sim.edit(|account| account.sold_out_locations.insert("fsn1".into()));
    refused(
        rig.create("pvc-2", "").await,
        Code::ResourceExhausted,
        &["no_space_left_in_location", "another location"],
    );
}

#[tokio::test]
async fn a_protected_volume_stays_and_a_failed_poll_deletes_nothing() {
    let rig = Rig::start(Kind::Hetzner).await;
    rig.cloud.inject(Fault::status(503).path("/actions").times(2));
    refused(rig.create("pvc-1", "").await, Code::Unavailable, &["503"]);
    assert_eq!(rig.cloud.names(), ["pvc-1"]);
    let volume = rig.provision("1", "").await;
    rig.cloud.project(|project| project.volumes.values_mut().for_each(|volume| volume.is_protected = true));
    refused(
        rig.delete(&volume).await,
        Code::FailedPrecondition,
        &["protected", "hcloud volume disable-protection"],
    );
    assert_eq!(rig.cloud.names(), ["pvc-1"]);
}

#[tokio::test]
async fn a_server_s_attaches_queue_and_the_seventeenth_is_explained() {
    let rig = Rig::start(Kind::Hetzner).await;
    let names: Vec<_> = (0..17).map(|n| format!("pvc-{n}")).collect();
    let volumes: Vec<_> = join_all(names.iter().map(async |name| rig.create(name, "").await.unwrap())).await;
    rig.cloud.project(|project| project.actions.duration = Duration::from_millis(30));
    let outcomes = join_all(volumes.iter().map(|volume| rig.publish(volume, "1001"))).await;
    let mut failures: Vec<_> = outcomes.into_iter().filter(Result::is_err).collect();
    refused(failures.pop().unwrap(), Code::ResourceExhausted, &["has 16 volumes"]);
    assert!(failures.is_empty(), "{failures:?}");
    assert_eq!(
        rig.cloud.calls().to("POST /volumes/{id}/actions/attach"),
        17,
        "one was tried while the server was locked"
    );
    refused(
        rig.publish(&rig.create("pvc-other", "").await.unwrap(), "4").await,
        Code::NotFound,
        &["server 4"],
    );
}

#[tokio::test]
async fn an_attach_that_shows_early_and_then_fails_is_no_success() {
    let mut rig = Rig::start(Kind::Hetzner).await;
    let volume = rig.provision("1", "").await;
    rig.cloud.project(|project| project.shows_attach_early = true);
    rig.cloud.fail_next("attach");
    rig.cloud.hold();
    tokio::select! {
        _ = rig.publish(&volume, "1001") => panic!("it has ended before its action"),
        () = rig.until_running(1) => {}
    }
    rig.restart(&[]).await;
    let has_looked = async || {
        anyhow::ensure!(rig.cloud.calls().to("GET /volumes/{id}/actions") > 0, "it has not looked");
        rig.cloud.release();
        Ok(())
    };
    let looked = kubemoor_testbed::eventually("the repeat to wait", crate::harness::PATIENCE, has_looked);
    tokio::join!(rig.publish(&volume, "1001"), looked).0.unwrap();
    assert_eq!(
        (rig.holders(&volume), rig.cloud.calls().to("POST /volumes/{id}/actions/attach")),
        (vec!["1001".to_owned()], 2)
    );
}

#[tokio::test]
async fn a_spent_budget_slows_the_calls_and_fails_none_and_a_new_token_needs_no_restart() {
    let rig = Rig::start(Kind::Hetzner).await;
    rig.cloud.project(|project| {
        project.rate_limit = RateLimit::new(3600, Duration::from_millis(500));
        project.rate_limit.set_remaining(1);
    });
    let volume = rig.attached("1").await;
    let token = hetzner::TOKEN.replace('0', "1");
    rig.cloud.project(|project| project.tokens = [token.clone()].into());
    refused(rig.unpublish(&volume, "1001").await, Code::Unavailable, &["401"]);
    rig.k8s.write("config", &token);
    rig.unpublish(&volume, "1001").await.unwrap();
}
