//! Node `m0` is silent while its instance runs. A period is 30 s, so the wait of five minutes is ten.

use kubemoor_core::cloud::{AccountView, Power};
use kubemoor_core::cluster::{Leftovers, Readiness, Taint};
use kubemoor_core::{Code, FailoverMode, keys};

use crate::model::{Fault, Model, in_service, instance};

fn cluster(nodes: u8, silent: u8) -> Model {
    let mut model = Model::new((0..nodes).map(instance));
    model.settings.failover = FailoverMode::PowerOff;
    for n in 0..nodes {
        model.put(in_service(n, if n < silent { Readiness::Silent } else { Readiness::Ready }));
    }
    model
}

fn said(model: &Model) -> String {
    model.plan("m0").findings.iter().map(ToString::to_string).collect()
}

fn set_readiness(model: &mut Model, name: &str, readiness: Readiness) {
    model.edit(name, |node| node.readiness = readiness);
}

#[test]
fn a_silent_node_is_switched_off_after_the_wait_and_on_once_its_pods_have_left() {
    let mut model = cluster(3, 1);
    model.leftovers = Some(Leftovers { pods: vec!["a/db-0".into()], ..Leftovers::default() });
    model.run(10);
    assert!(model.switched.is_empty() && said(&model).contains("silent for 300s"), "{}", said(&model));
    assert_eq!(model.direct_reads, 1);
    model.run(7);
    assert_eq!(model.switched, ["0 off"]);
    assert!(model.node("m0").unwrap().has_taint(keys::OUT_OF_SERVICE_TAINT));
    model.leftovers = Some(Leftovers::default());
    model.run(3);
    assert_eq!(model.switched, ["0 off", "0 on"]);
    set_readiness(&mut model, "m0", Readiness::Ready);
    model.run(2);
    assert_eq!((&*model.node("m0").unwrap().taints, &*model.codes("m0")), (&[][..], &[][..]));
}

#[test]
fn a_stop_whose_call_was_slow_still_has_its_time_to_take_effect() {
    let mut model = cluster(3, 1);
    model.run(11);
    assert_eq!(model.switched, ["0 off"]);
    let set_power =
        |model: &mut Model, power| model.account("main").instances.get_mut("0").unwrap().power = power;
    model.world.reads.forget_node("m0");
    model.world.switches.get_mut("m0").unwrap().outcome = None;
    set_power(&mut model, Power::Running);
    model.run(5);
    model.world.switches.get_mut("m0").unwrap().outcome = Some((model.now, Ok(())));
    model.run(2);
    set_power(&mut model, Power::Stopped);
    model.run(6);
    assert_eq!(model.switched, ["0 off", "0 on"]);
}

#[test]
fn pods_that_never_leave_do_not_keep_the_instance_off() {
    let mut model = cluster(3, 1);
    model.leftovers = Some(Leftovers { pods: vec!["a/db-0".into()], ..Leftovers::default() });
    model.run(40);
    assert_eq!(model.switched, ["0 off", "0 on"]);
}

#[test]
fn a_node_that_fails_again_within_the_hour_is_left_off_but_not_one_that_lasted() {
    for (periods_ready, last) in [(10, "0 off"), (130, "0 on")] {
        let mut model = cluster(3, 1);
        model.run(20);
        set_readiness(&mut model, "m0", Readiness::Ready);
        model.run(periods_ready);
        set_readiness(&mut model, "m0", Readiness::Silent);
        model.run(40);
        assert_eq!((&*model.switched[2], &**model.switched.last().unwrap()), ("0 off", last));
        assert_eq!(model.codes("m0").contains(&Code::InstanceLeftOff), last == "0 off");
    }
}

#[test]
fn each_brake_keeps_the_power_on_and_says_so() {
    let held = |mut model: Model, change: &dyn Fn(&mut Model), words: &str| {
        change(&mut model);
        model.run(40);
        assert!(model.switched.is_empty() && said(&model).contains(words), "{words}: {}", said(&model));
    };
    let set = |key: &'static str, is_label| {
        move |model: &mut Model| {
            model.edit("m0", |node| {
                let pairs = if is_label { &mut node.labels } else { &mut node.annotations };
                pairs.insert(key.to_owned(), "off".to_owned());
            })
        }
    };
    for role in keys::CONTROL_PLANE_ROLES {
        held(cluster(3, 1), &set(role, true), "part of the control plane");
    }
    held(cluster(3, 1), &|model| model.settings.own_node = Some("M0".into()), "Kubemoor itself");
    for (nodes, silent) in [(2, 1), (6, 3), (30, 4)] {
        held(cluster(nodes, silent), &|_| {}, &format!("{silent} of {nodes} Nodes are not Ready"));
    }
    held(cluster(3, 1), &|model| model.leftovers = None, "role does not allow");
    held(cluster(3, 1), &|model| model.account("main").fault = Some(Fault::Error), "");
    held(cluster(3, 1), &|model| set_readiness(model, "m0", Readiness::NotReady), "");
    held(cluster(3, 1), &set(keys::FAILOVER, false), "");
    let unwatched = |model: &mut Model| model.edit("m0", |node| node.resource_version = "7".into());
    held(cluster(3, 1), &unwatched, "nothing proves");
}

#[test]
fn the_whole_wait_follows_the_end_of_a_storm() {
    let mut model = cluster(6, 1);
    model.run(9);
    for readiness in [Readiness::Silent, Readiness::Ready] {
        for name in ["m1", "m2"] {
            set_readiness(&mut model, name, readiness);
        }
        model.run(9);
        assert!(model.switched.is_empty());
    }
    model.run(4);
    assert_eq!(model.switched, ["0 off"]);
}

#[test]
fn two_silent_nodes_are_restarted_one_after_the_other() {
    let mut model = cluster(9, 2);
    model.run(45);
    assert_eq!(model.switched, ["0 off", "0 on", "1 off", "1 on"]);
}

#[test]
fn an_instance_that_a_person_declares_off_meanwhile_is_not_started() {
    let mut model = cluster(3, 1);
    model.run(12);
    assert_eq!(model.switched, ["0 off"]);
    let theirs = Taint { time_added: None, ..Taint::out_of_service(model.now) };
    model.edit("m0", |node| node.taints = vec![theirs]);
    model.run(30);
    assert_eq!((model.switched.len(), model.codes("m0")), (1, vec![Code::InstanceLeftOff]));
}

#[test]
fn a_restart_at_any_step_leaves_the_instance_running_and_the_node_untainted_in_any_mode() {
    for mode in [FailoverMode::PowerOff, FailoverMode::Taint, FailoverMode::Off] {
        for fatal_step in 0..60 {
            let mut model = cluster(3, 1);
            for step in 0..180 {
                if step == fatal_step {
                    (model.world.reads, model.world.leftovers, model.world.switches) = Default::default();
                    model.world.accounts[0] = AccountView::new(model.world.accounts[0].profile.clone());
                    model.settings.failover = mode;
                }
                if step % 3 == 0 {
                    model.now += model.settings.period;
                    model.list();
                }
                model.reconcile();
            }
            let case = format!("{mode:?} from step {fatal_step}: {:?}", model.switched);
            assert_eq!(model.account("main").instances["0"].power, Power::Running, "{case}");
            assert!(
                model.switched.len() == 2 || (model.switched.is_empty() && mode != FailoverMode::PowerOff),
                "{case}"
            );
            set_readiness(&mut model, "m0", Readiness::Ready);
            model.run(2);
            assert_eq!(model.node("m0").unwrap().taints, [], "{case}");
        }
    }
}
