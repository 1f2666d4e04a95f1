//! The volumes that each earlier release made, under this build.

use kubemoor_sim::proxmox::TaskFault;
use kubemoor_testbed::RELEASES;
use serde_json::json;

use super::copies::restore;
use super::moves::Stage;
use super::*;

const REPLICATED: &str = "storage=zfs replicate=true replicateZones=pve-1,pve-2";

#[tokio::test]
#[ignore = "needs the earlier releases: cargo xtask test --all"]
async fn every_kind_of_volume_keeps_its_handle_attachment_limits_and_data() {
    for release in RELEASES {
        let mut fixture = Fixture::on(cluster(), root_config).await;
        fixture.restart_as(&release.dir().unwrap().join("kubemoor")).await;
        let kinds = [
            ("pvc-file", "storage=files"),
            ("pvc-thin", "storage=local-lvm ssd=true"),
            ("pvc-shared", "storage=ceph"),
            ("pvc-replicated", REPLICATED),
            ("a name that no disk may have", "storage=zfs"),
        ];
        let mut made = Vec::new();
        for (number, (name, class)) in kinds.into_iter().enumerate() {
            let volume = fixture.volume(name, class).await;
            fixture.add_record(&format!("pv-{number}"), &volume, "Released", json!({})).await;
            fixture.sim.edit(|pve| _ = pve.volume_mut("pve-1", &disk(&volume)).unwrap().write("ledger"));
            made.push((name, class, volume));
        }
        let snapshot = fixture.snapshot("snapshot-1", &made[0].2, "").await.unwrap().snapshot_id;
        for (.., volume) in &made {
            fixture.publish(volume, "vm-101").await.unwrap();
            fixture.modify(volume, "diskIOPS=300").await.unwrap();
        }
        let drives =
            |fixture: &Fixture, vmid| Vec::from_iter(made.iter().map(|(.., one)| fixture.drive(vmid, one)));
        let (disks, attached) = (fixture.disks(), drives(&fixture, 101));

        fixture.restart().await;
        for (name, class, volume) in &made {
            assert_eq!(fixture.volume(name, class).await.volume_id, volume.volume_id);
            let context = fixture.publish(volume, "vm-101").await.unwrap();
            assert!(!context.contains_key("neverUsed"), "{context:?}");
        }
        assert_eq!((fixture.disks(), drives(&fixture, 101)), (disks, attached.clone()));

        for ((.., volume), before) in made.iter().zip(&attached) {
            fixture.unpublish(volume, "vm-101").await.unwrap();
            fixture.publish(volume, "vm-102").await.unwrap();
            let after = fixture.drive(102, volume);
            assert_eq!(
                (after.option("serial"), after.option("iops_rd")),
                (before.option("serial"), Some("300"))
            );
            let content = fixture.sim.read(|pve| pve.volume("pve-1", &disk(volume)).unwrap().content.clone());
            assert_eq!(content, kubemoor_sim::proxmox::Content::Data("ledger".into()));
            fixture.unpublish(volume, "vm-102").await.unwrap();
        }
        let restored = fixture.create(restore(&snapshot)).await.unwrap();
        assert!(fixture.is_whole(&restored.volume_id));

        fixture.delete_snapshot(&snapshot).await.unwrap();
        for (.., volume) in &made {
            fixture.delete(volume).await.unwrap();
        }
        assert_eq!(fixture.disks(), [disk(&restored)]);
    }
}

#[tokio::test]
#[ignore = "needs the earlier releases: cargo xtask test --all"]
async fn a_migration_that_was_killed_in_its_copy_is_finished() {
    for release in RELEASES {
        let stage = Stage::start().await;
        stage.claim("db", "Delete").await;
        stage.fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("imgcopy")));
        let binary = release.dir().unwrap().join("kubemoor");
        stage.run_binary_until(&binary, "migrate db pve-2", "Proxmox is copying").await.kill();
        assert!(stage.is_unfinished().await);

        stage.fixture.sim.edit(|pve| pve.release_tasks());
        stage.run("migrate db pve-2").await.ok();
        assert_eq!(
            (stage.state().await, stage.is_unfinished().await),
            (vec!["db, db: db pve-2 Delete".into()], false)
        );
    }
}
