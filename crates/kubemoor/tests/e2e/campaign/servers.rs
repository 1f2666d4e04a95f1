//! A group is resized and rolled while calls fail, servers vanish, strangers appear and the controller is killed.

use std::sync::atomic::Ordering;

use futures::{StreamExt, stream};
use kubemoor_sim::Fault;
use serde_json::json;

use super::{range, setting};
use crate::harness::say;
use crate::servers::{Kind, Rig, SECRET_WORDS, View};

const MAX: usize = 5;
const SURGE: usize = 2;
const STEPS: usize = 10;

async fn play(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::start([Kind::Hetzner, Kind::Nova, Kind::Proxmox][seed as usize % 3]).await;
    let mut size = 2;
    let first = rig.with_servers(size, MAX).await;
    let stranger = rig.cloud.copy(&first.machines[0].id, "a-copy");
    rig.change(json!({"maxSurge": SURGE, "maxUnavailable": random.usize(0..=1)})).await;
    for _ in 0..STEPS {
        let fault = [
            Fault::lost_answer(),
            Fault::dropped_connection(),
            Fault::status(500),
            Fault::html(502),
            Fault::empty_list(),
        ];
        let fault =
            random.choice(fault).unwrap().method(random.choice(["POST", "DELETE", "PUT", "GET"]).unwrap());
        rig.cloud.inject(fault.after(random.u32(0..3)).times(random.u32(1..4)));
        let view = rig.until("a look", |_| true).await;
        match random.u8(0..8) {
            0..=2 => {
                size = random.usize(0..=MAX);
                rig.scale(size).await;
            }
            3 | 4 => rig.change(json!({"image": random.choice(["debian-12", "debian-13"])})).await,
            5 => rig.restart(),
            _ => {
                let own = view.machines.iter().filter(|machine| machine.is_running && machine.id != stranger);
                if let Some(machine) = random.choice(Vec::from_iter(own)) {
                    rig.cloud.delete(&machine.id).await;
                }
            }
        }
        let (looks, wanted) = (std::cell::Cell::new(0), random.u32(1..12));
        rig.until("some time to pass", |_| looks.replace(looks.get() + 1) >= wanted).await;
    }
    rig.cloud.clear_faults();

    let is_kept = |view: &View| view.machines.iter().any(|machine| machine.id == stranger);
    assert!(is_kept(&rig.until("a look", |_| true).await), "seed {seed} destroyed a stranger");
    rig.cloud.delete(&stranger).await;
    rig.settled(size).await;
    assert!(rig.peak.load(Ordering::Relaxed) <= MAX + SURGE, "seed {seed} had {:?} servers", rig.peak);
    assert_eq!(rig.cloud.machines().await.len(), size + 3, "seed {seed} destroyed a server of the base");
    rig.controller.assert_never_logged(SECRET_WORDS);
}

/// The simulators of many seeds are too much for one thread.
#[tokio::test(flavor = "multi_thread")]
async fn no_fault_breaks_a_rule_of_servers() {
    let seeds = setting("KUBEMOOR_SEEDS", "1-3", range);
    let jobs = setting("KUBEMOOR_JOBS", "3", |text| text.parse().ok().filter(|jobs: &usize| *jobs > 0));
    let announced = async |seed| {
        println!("seed {seed} begins");
        play(seed).await;
        println!("seed {seed} has passed");
    };
    stream::iter(seeds.clone()).for_each_concurrent(jobs, announced).await;
    say(&format!("fault campaign of servers: {} seeds passed", seeds.count()));
}
