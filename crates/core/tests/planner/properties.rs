//! `Model::reconcile` also checks, at every step of every test, that a second plan is empty and that
//! no Node stays tainted without a Finding.

use std::collections::BTreeMap;
use std::time::Duration;

use kubemoor_core::cloud::{CloudLabel, Instance, LabelRule, Power};
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::{Address, keys};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{Fault, Model, ZONES, in_service, instance, ip, joining};

const MACHINES: u8 = 4;
/// A healthy Node that is there throughout, so that a deletion can have a witness.
const ANCHOR: u8 = 100;

/// Something that happens to a machine. Each changes a fact of its own, so all orders are possible.
#[derive(Clone, Copy, Debug)]
enum Event {
    IsListed,
    Joins(Joining),
    Migrates(usize),
    IsResized,
    IsReaddressed,
    LeavesItsGroup,
    IsSwitchedOff,
    FallsSilent,
    IsDestroyed,
}

#[derive(Clone, Copy, Debug)]
enum Joining {
    ByUuid,
    ByName,
    WithProviderId,
    Untainted,
}

/// What the controller gets to do between two events.
#[derive(Clone, Copy, Debug)]
struct Turn {
    seconds: u64,
    fault: Option<Fault>,
    lists: bool,
    reconciles: bool,
    restarts: bool,
}

#[derive(Clone)]
struct Machine {
    instance: Instance,
    is_listed: bool,
    is_destroyed: bool,
    readiness: Readiness,
}

fn events_of(n: u8) -> impl Strategy<Value = Vec<(u8, Event)>> {
    use Event::*;
    let ways = [Joining::ByUuid, Joining::ByName, Joining::WithProviderId, Joining::Untainted];
    let optional =
        |zone| vec![Migrates(zone), IsResized, IsReaddressed, LeavesItsGroup, IsSwitchedOff, FallsSilent];
    let some =
        (0..ZONES.len()).prop_flat_map(move |zone| proptest::sample::subsequence(optional(zone), 0..=6));
    (0..ways.len(), some, proptest::bool::weighted(0.25)).prop_map(move |(way, some, is_destroyed)| {
        // A Node that never learned its provider ID is rightly never deleted, so the doomed bring theirs.
        let events = if is_destroyed {
            vec![IsListed, Joins(Joining::WithProviderId), IsDestroyed, FallsSilent]
        } else {
            vec![IsListed, Joins(ways[way])]
        };
        events.into_iter().chain(some).map(|event| (n, event)).collect()
    })
}

fn events() -> impl Strategy<Value = Vec<(u8, Event)>> {
    (0..MACHINES).map(events_of).collect::<Vec<_>>().prop_map(|events| events.concat())
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        Just(Fault::Error),
        Just(Fault::OtherProject),
        (0..MACHINES).prop_map(Fault::Omits),
        (0..MACHINES).prop_map(Fault::Hides)
    ]
}

fn turn(fault: impl Strategy<Value = Option<Fault>>) -> impl Strategy<Value = Turn> {
    (0..45u64, fault, any::<bool>(), proptest::bool::weighted(0.8), proptest::bool::weighted(0.05)).prop_map(
        |(seconds, fault, lists, reconciles, restarts)| Turn { seconds, fault, lists, reconciles, restarts },
    )
}

fn turns() -> impl Strategy<Value = Vec<Turn>> {
    vec(turn(proptest::option::weighted(0.3, fault())), 40)
}

fn take_turn(model: &mut Model, turn: &Turn) {
    model.now += Duration::from_secs(turn.seconds);
    model.account("main").fault = turn.fault;
    if turn.restarts {
        model.world.reads = Default::default();
        for account in model.world.accounts.iter_mut() {
            *account = kubemoor_core::cloud::AccountView::new(account.profile.clone());
        }
    }
    if turn.lists {
        model.list();
    }
    if turn.reconciles {
        model.reconcile();
    }
}

fn happen(model: &mut Model, machine: &mut Machine, n: u8, event: Event) {
    match event {
        Event::IsListed => machine.is_listed = true,
        Event::Migrates(zone) => machine.instance.zone = Some(ZONES[zone].into()),
        Event::IsResized => machine.instance.instance_type = Some("large".into()),
        Event::IsReaddressed => {
            machine.instance.addresses = vec![Address::internal(ip(n + 50)), Address::external(ip(n + 60))]
        }
        Event::LeavesItsGroup => machine.instance.labels.clear(),
        Event::IsSwitchedOff => machine.instance.power = Power::Stopped,
        Event::FallsSilent => machine.readiness = Readiness::Silent,
        Event::IsDestroyed => machine.is_destroyed = true,
        Event::Joins(way) => model.put(match way {
            Joining::ByUuid => joining(n),
            Joining::ByName => Node { system_uuid: None, ..joining(n) },
            Joining::WithProviderId => Node { provider_id: Some(format!("toy://{n}")), ..joining(n) },
            Joining::Untainted => Node { taints: Vec::new(), ..joining(n) },
        }),
    }
    model.edit(&format!("m{n}"), |node| node.readiness = machine.readiness);
    let instances = &mut model.account("main").instances;
    instances.remove(&n.to_string());
    if machine.is_listed && !machine.is_destroyed {
        instances.insert(n.to_string(), machine.instance.clone());
    }
}

/// The Nodes after these events, and a calm that outlasts a slowed deletion and the record of a lost address.
fn end_state(events: &[(u8, Event)], turns: &[Turn]) -> Vec<Node> {
    let mut model = Model::new([instance(ANCHOR)]);
    model.put(joining(ANCHOR));
    model.run(1);
    let mut machines = BTreeMap::new();
    for (&(n, event), turn) in events.iter().zip(turns.iter().cycle()) {
        let machine = machines.entry(n).or_insert_with(|| Machine {
            instance: Instance {
                labels: vec![CloudLabel::new("group", "", LabelRule::Follow)],
                ..instance(n)
            },
            // A kubelet cannot know its provider ID before the machine exists.
            is_listed: events
                .iter()
                .any(|(other, event)| *other == n && matches!(event, Event::Joins(Joining::WithProviderId))),
            is_destroyed: false,
            readiness: Readiness::Ready,
        });
        happen(&mut model, machine, n, event);
        take_turn(&mut model, turn);
    }
    model.account("main").fault = None;
    model.run(3);
    model.now += model.settings.address_period * 3;
    model.run(1);

    for (n, machine) in machines {
        let node = model.node(&format!("m{n}"));
        assert_eq!(node.is_none(), machine.is_destroyed, "{node:#?}");
        let zone = node.map(|node| node.label(keys::Topology::Zone.keys()[0]));
        assert!(zone.is_none_or(|zone| zone == machine.instance.zone.as_deref()), "{node:#?}");
    }
    model.world.cluster.nodes().cloned().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_events_and_faults_reaches_the_same_end_state(
        (events, shuffled) in events().prop_flat_map(|events| (Just(events.clone()), Just(events).prop_shuffle())),
        turns in turns(),
    ) {
        let asleep = Turn { seconds: 0, fault: None, lists: false, reconciles: false, restarts: false };
        prop_assert_eq!(end_state(&shuffled, &turns), end_state(&events, &[asleep]));
    }

    #[test]
    fn no_failure_to_read_ever_deletes_a_node_whose_instance_lives(
        turns in vec((turn(proptest::option::weighted(0.9, fault())), 1..6usize), 20),
        readiness in vec(prop_oneof![Just(Readiness::Ready), Just(Readiness::NotReady), Just(Readiness::Silent)], usize::from(MACHINES)),
        grace in 0..60u64,
    ) {
        let mut model = Model::new((0..MACHINES).map(instance));
        model.settings.deletion_grace = Duration::from_secs(grace);
        for (n, readiness) in (0..).zip(readiness) { model.put(in_service(n, readiness)); }
        for (turn, repeats) in &turns {
            for _ in 0..*repeats { take_turn(&mut model, turn); }
        }
        prop_assert_eq!(model.world.cluster.nodes().count(), usize::from(MACHINES));
    }

    #[test]
    fn even_a_lost_instance_s_node_stays_while_no_read_succeeds(
        turns in vec(turn(prop_oneof![Just(Some(Fault::Error)), Just(Some(Fault::OtherProject))]), 40),
    ) {
        let mut model = Model::new([instance(ANCHOR)]);
        model.put(in_service(ANCHOR, Readiness::Ready));
        model.put(in_service(0, Readiness::Silent));
        model.list();
        for turn in turns.iter() { take_turn(&mut model, turn); }
        prop_assert!(model.node("m0").is_some());
    }
}
