//! Making, scaling, rolling, repairing and removing.

use std::sync::atomic::Ordering;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::{Guest, ScsiDisk, eventually};
use serde_json::json;

use super::cloud::{Cloud, Machine};
use super::{GROUP, Kind, Rig, SECRET_WORDS, View, on_each};
use crate::harness::{PATIENCE, TYPE, run};

/// On Proxmox, as a reader of ISO 9660 finds it.
async fn user_data(rig: &Rig, machine: &Machine) -> String {
    if rig.kind != Kind::Proxmox {
        return String::from_utf8(machine.user_data.clone()).unwrap();
    }
    let iso = rig.k8s.control_plane.dir().path().join("seed.iso");
    std::fs::write(&iso, &machine.user_data).unwrap();
    let mut probe = std::process::Command::new(kubemoor_testbed::host::find_program("blkid").unwrap());
    probe.args(["-p", "-o", "export"]).arg(&iso);
    let found = run(probe, "").await.ok();
    assert!(found.contains("LABEL=cidata\n") && found.contains("TYPE=iso9660"), "{found}");
    let text = String::from_utf8_lossy(&machine.user_data);
    assert!(text.contains(&format!("local-hostname: {}\n", machine.name)));
    text[text.find("#cloud-config").unwrap()..].trim_end_matches('\0').to_owned()
}

on_each! {
    also real: async fn a_group_is_made_scaled_rolled_repaired_and_removed(kind) {
        let rig = Rig::start(kind).await;
        let first = rig.with_servers(2, 3).await;
        let secrets = Api::<Secret>::namespaced(rig.k8s.control_plane.client(), "kube-system");
        let mut hidden = vec![SECRET_WORDS.to_owned(), "root-password".to_owned()];
        for machine in &first.machines {
            let node = rig.k8s.node(&machine.name).await;
            assert_eq!((node.label("role"), node.label(TYPE), &*node.taints), (Some("games"), rig.cloud.servers()["type"].as_str(), &["games".to_owned()][..]));
            let writes = rig.k8s.control_plane.requests(&rig.k8s.user).unwrap().writes();
            let to_node = writes.iter().filter(|write| write.resource == "nodes" && write.name.as_ref() == Some(&machine.name));
            let landed = to_node.filter(|write| write.code != Some(409));
            assert_eq!(landed.count(), 1, "the group's labels come with the initialisation: {writes:?}");
            if kind != Kind::RealNova {
                let text = user_data(&rig, machine).await;
                let token = text.strip_prefix(&format!("#cloud-config\n# {SECRET_WORDS} as {} by ", machine.name)).unwrap();
                let (id, secret) = token.trim_end().split_once('.').unwrap();
                let stored = secrets.get(&format!("bootstrap-token-{id}")).await.unwrap().data.unwrap();
                assert_eq!((&*stored["token-secret"].0, secret.len()), (secret.as_bytes(), 16));
                assert_eq!(stored["auth-extra-groups"].0, b"system:bootstrappers:kubeadm:default-node-token");
                assert!(stored.contains_key("expiration"));
                hidden.push(secret.to_owned());
            }
        }
        let table = rig.k8s.kubectl(&["get", "nodegroups"], "").await.ok();
        assert!(Vec::from_iter(table.split_whitespace()).join(" ").contains("WANTED READY UP-TO-DATE STATUS AGE work 0 2 0 2 2 2 Synced"), "{table}");

        rig.set_user_data("other words").await;
        rig.scale(3).await;
        let old = rig.settled(3).await.names();
        assert!(first.names().iter().all(|name| old.contains(name)));
        rig.change(json!({"image": rig.cloud.other_image()})).await;
        let check = |view: &View| {
            assert!(view.status.is_null() || view.status["servers"]["ready"].as_u64() >= Some(3), "{view:?}");
            view.is_settled(3) && view.names().iter().all(|name| !old.contains(name))
        };
        let rolled = rig.until("the roll to end", check).await.names();
        rig.k8s.kubectl(&["annotate", "node", &rolled[0], "kubemoor.dev/replace="], "").await.ok();
        let replaced = rig.replaced(3, &rolled[..1]).await;
        assert!(rolled[1..].iter().all(|name| replaced.names().contains(name)));

        rig.cloud.delete(&replaced.machines[0].id).await;
        rig.k8s.set_ready(&replaced.machines[0].name, Ready::Unknown).await;
        rig.controller.logs("ServerGone").await;
        rig.replaced(3, &[replaced.machines[0].name.clone()]).await;
        assert!(rig.k8s.events(GROUP, "RemovingServers").await.concat().contains("as it is gone from the cloud"));
        let told = rig.ask(&["explain", "nodegroup/work"]).await;
        assert!(told.contains("3 wanted, 3 ready, 3 up to date") && told.matches("Running").count() == 3, "{told}");
        rig.scale(0).await;
        rig.settled(0).await;
        assert_eq!(rig.peak.load(Ordering::Relaxed), 4);
        if let Cloud::Proxmox(sim) = &rig.cloud {
            assert!(sim.read(|cluster| cluster.isos.is_empty()));
        }
        let stored = rig.k8s.kubectl(&["get", "nodegroups,events", "-A", "-o", "json"], "").await.ok();
        for secret in &hidden {
            rig.controller.assert_never_logged(secret);
            assert!(!stored.contains(secret) && !told.contains(secret));
        }
    }
}

on_each! {
    async fn a_group_at_rest_adds_no_call_and_no_write(kind) {
        let rig = Rig::start(kind).await;
        rig.with_servers(2, 2).await;
        rig.controller.periods(5).await;
        let direct = ["POST /servers", "GET /servers/{id}", "GET /server_types", "GET /images", "GET /cluster/nextid"];
        let counts = || (direct.map(|route| rig.cloud.calls().unwrap().to(route)), rig.k8s.writes().len());
        let before = counts();
        rig.controller.periods(5).await;
        assert_eq!(counts(), before);
    }
}

#[tokio::test]
async fn without_a_surge_one_new_server_still_comes_first_and_max_holds() {
    let rig = Rig::start(Kind::Nova).await;
    let old = rig.with_servers(3, 3).await.names();
    rig.change(json!({"image": "debian-13", "maxSurge": 0, "maxUnavailable": 2})).await;
    rig.finding("ServersHeld", "raise servers.max or servers.maxSurge").await;
    rig.keeps(&old).await;
    rig.change(json!({"max": 4})).await;
    rig.replaced(3, &old).await;
    assert!(rig.peak.load(Ordering::Relaxed) <= 4);
}

#[tokio::test]
async fn without_the_flag_nothing_is_made_and_plan_shows_what_would_be() {
    let mut rig = Rig::start(Kind::Hetzner).await;
    let names = rig.with_servers(1, 3).await.names();
    rig.controller.process.kill();
    rig.controller = Rig::launch(&rig.cloud, &rig.k8s, &["--manage-servers=false"]);
    rig.scale(3).await;
    rig.finding("ServersNotManaged", "--manage-servers").await;
    assert_eq!(rig.ask(&["plan"]).await.matches("server work-*: cx23, debian-12, fsn1").count(), 2);
    rig.scale(0).await;
    assert!(rig.ask(&["plan"]).await.contains(&format!("drain and destroy server {}", names[0])));
    rig.keeps(&names).await;
    assert_eq!(rig.k8s.node(&names[0]).await.label("role"), Some("games"));
    rig.restart();
    rig.settled(0).await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn linux_finds_the_files_of_a_proxmox_seed_under_the_names_that_cloud_init_reads() {
    let rig = Rig::start(Kind::Proxmox).await;
    let (mut view, guest) = tokio::join!(rig.with_servers(1, 1), Guest::builder().start());
    let (machine, guest) = (view.machines.remove(0), guest.unwrap());
    let file = guest.dir().path().join("seed.iso");
    std::fs::write(&file, &machine.user_data).unwrap();
    guest.plug(&ScsiDisk { slot: 1, file, wwn: 1, is_read_only: true, ..ScsiDisk::default() }).await.unwrap();
    let script = "mkdir -p /run/seed; mount -o ro $(blkid -c /dev/null -o device -t LABEL=cidata) /run/seed; cd /run/seed; cat meta-data user-data";
    let read = eventually("the seed to be read", PATIENCE, async || guest.sh(script).await).await;
    let name = &machine.name;
    assert_eq!(
        read,
        format!(
            "instance-id: {name}\nlocal-hostname: {name}\n{}",
            user_data(&rig, &machine).await.trim_end()
        )
    );
}
