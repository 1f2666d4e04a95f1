//! Node `m0` is silent, and `m1` is healthy.

use std::time::Duration;

use kubemoor_core::cloud::{AccountView, Power};
use kubemoor_core::cluster::{LeftAttachment, Leftovers, Readiness, Taint};
use kubemoor_core::{Code, FailoverMode, keys};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{Fault, Model, in_service, instance};

fn silent() -> Model {
    let mut model = Model::new([instance(0), instance(1)]);
    model.settings.failover = FailoverMode::Taint;
    model.put(in_service(0, Readiness::Silent));
    model.put(in_service(1, Readiness::Ready));
    model.run(1);
    model
}

fn set_power(model: &mut Model, power: Power) {
    model.account("main").instances.get_mut("0").unwrap().power = power;
}

fn is_tainted(model: &Model) -> bool {
    model.node("m0").unwrap().has_taint(keys::OUT_OF_SERVICE_TAINT)
}

/// Lets time pass with no new listing.
fn wait(model: &mut Model, seconds: u64) {
    model.now += Duration::from_secs(seconds);
    model.reconcile();
    model.reconcile();
}

fn tainted() -> Model {
    let mut model = silent();
    set_power(&mut model, Power::Stopped);
    model.run(2);
    assert!(is_tainted(&model));
    model
}

fn bring_back(model: &mut Model, readiness: Readiness) {
    set_power(model, Power::Running);
    model.edit("m0", |node| node.readiness = readiness);
    model.run(1);
}

fn attachment(is_used: bool) -> Leftovers {
    let attachment = LeftAttachment { volume: "pv".into(), is_used, detach_error: Some("it hangs".into()) };
    Leftovers { attachments: vec![attachment], ..Leftovers::default() }
}

#[test]
fn the_taint_comes_ten_seconds_after_the_first_read_and_costs_two() {
    let mut model = silent();
    assert_eq!((model.codes("m0"), model.direct_reads), (vec![Code::FailoverWithheld], 0));
    set_power(&mut model, Power::Stopped);
    model.run(1);
    wait(&mut model, 9);
    assert!(!is_tainted(&model));
    wait(&mut model, 1);
    assert!(is_tainted(&model));
    model.run(5);
    assert_eq!((model.codes("m0"), model.direct_reads), (vec![Code::NodeOutOfService], 2));
}

#[test]
fn a_reboot_between_the_reads_gives_no_taint() {
    let mut model = silent();
    set_power(&mut model, Power::Stopped);
    model.run(1);
    set_power(&mut model, Power::Running);
    wait(&mut model, 10);
    assert!(!is_tainted(&model));
    assert_eq!(model.codes("m0"), [Code::FailoverWithheld]);
}

#[test]
fn a_proof_that_was_not_acted_on_at_once_is_void() {
    let mut model = silent();
    set_power(&mut model, Power::Stopped);
    model.run(1);
    model.now += Duration::from_secs(10);
    model.reconcile();
    assert!(model.plan("m0").spec.taints.is_some());
    set_power(&mut model, Power::Running);
    wait(&mut model, 6);
    assert!(!is_tainted(&model));
}

#[test]
fn a_stopped_machine_that_has_taken_the_id_proves_nothing() {
    let mut model = silent();
    set_power(&mut model, Power::Stopped);
    model.list();
    model.account("main").instances.get_mut("0").unwrap().uuid = instance(7).uuid;
    wait(&mut model, 1);
    wait(&mut model, 30);
    assert!(!is_tainted(&model));
}

#[test]
fn the_flag_the_annotation_and_the_role_each_turn_it_off() {
    let annotated = |value: &'static str| {
        move |model: &mut Model| {
            model.edit("m0", |node| _ = node.annotations.insert(keys::FAILOVER.to_owned(), value.to_owned()))
        }
    };
    let outcome = |change: &dyn Fn(&mut Model)| {
        let mut model = silent();
        change(&mut model);
        set_power(&mut model, Power::Stopped);
        model.run(3);
        assert!(!is_tainted(&model) && model.direct_reads == 0);
        model.codes("m0")
    };
    assert_eq!(outcome(&|model| model.settings.failover = FailoverMode::Off), []);
    assert_eq!(outcome(&annotated("off")), []);
    assert_eq!(outcome(&annotated("false")), [Code::AnnotationInvalid]);
    let deny = |model: &mut Model| (model.leftovers, model.world.leftovers) = (None, Default::default());
    assert_eq!(outcome(&deny), [Code::FailoverForbidden]);
}

#[test]
fn the_taint_stays_until_the_node_is_back_and_its_old_pods_and_attachments_are_gone() {
    let mut model = tainted();
    bring_back(&mut model, Readiness::Silent);
    assert!(is_tainted(&model));
    let terminating = Leftovers { pods: vec!["a/db-0".into()], ..Leftovers::default() };
    for (left, words) in [(terminating, "a/db-0"), (attachment(false), "pv (it hangs)")] {
        model.leftovers = Some(left);
        bring_back(&mut model, Readiness::Ready);
        assert!(is_tainted(&model));
        assert!(model.plan("m0").findings[0].to_string().contains(words));
    }
    model.leftovers = Some(attachment(true));
    model.run(1);
    assert_eq!(model.node("m0").unwrap().taints, []);
    assert!(!model.node("m0").unwrap().annotation(keys::MANAGED).unwrap().contains("outOfService"));
}

#[test]
fn a_detach_that_fails_while_the_node_is_down_is_named() {
    let mut model = tainted();
    model.edit("m0", |node| node.volumes = vec!["kubernetes.io/csi/a^b".into()]);
    model.leftovers = Some(attachment(false));
    model.run(1);
    assert!(model.plan("m0").findings[1].to_string().contains("cannot be detached — cause: pv (it hangs)"));
    model.leftovers = Some(Leftovers::default());
    model.run(2);
    assert_eq!((model.codes("m0"), model.plan("m0").leftovers), (vec![Code::NodeOutOfService], None));
}

#[test]
fn nothing_else_keeps_the_taint_on_a_node_that_is_back() {
    let changes: [fn(&mut Model); 3] = [
        |model| model.settings.failover = FailoverMode::Off,
        |model| model.leftovers = None,
        |model| model.account("main").fault = Some(Fault::Error),
    ];
    for change in changes {
        let mut model = tainted();
        change(&mut model);
        bring_back(&mut model, Readiness::Ready);
        assert!(!is_tainted(&model));
    }
    let mut without_network = tainted();
    bring_back(&mut without_network, Readiness::NotReady);
    assert!(!is_tainted(&without_network));
}

#[test]
fn a_taint_that_someone_set_in_place_of_ours_is_never_removed() {
    let mut model = tainted();
    assert!(!model.node("m0").unwrap().is_declared_off());
    let theirs = Taint { time_added: None, ..Taint::out_of_service(model.now) };
    model.edit("m0", |node| node.taints = vec![theirs.clone()]);
    assert!(model.node("m0").unwrap().is_declared_off());
    bring_back(&mut model, Readiness::Ready);
    model.run(3);
    assert_eq!(model.node("m0").unwrap().taints, [theirs]);
}

#[test]
fn the_node_of_a_lost_instance_outlasts_its_attachments_by_at_most_six_minutes() {
    for detaches in [true, false] {
        let mut model = silent();
        model.edit("m0", |node| node.volumes = vec!["kubernetes.io/csi/a^b".into()]);
        model.leftovers = Some(attachment(true));
        model.account("main").instances.remove("0");
        model.run(10);
        assert!(is_tainted(&model));
        if detaches {
            model.leftovers = Some(Leftovers::default());
        }
        model.run(if detaches { 2 } else { 5 });
        assert!(model.node("m0").is_none());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_fails_or_restarts_only_a_machine_that_is_off_is_tainted_and_none_stays_so(
        turns in vec((0..20u64, any::<[bool; 2]>(), proptest::bool::weighted(0.8), 0..10u8), 40),
    ) {
        let mut model = silent();
        for (seconds, [lists, is_failing], is_off, restart) in turns {
            let was_tainted = is_tainted(&model);
            set_power(&mut model, if is_off { Power::Stopped } else { Power::Running });
            model.account("main").fault = (is_failing && seconds % 2 == 0).then_some(Fault::Error);
            if restart == 0 {
                (model.world.reads, model.world.leftovers) = Default::default();
                model.world.accounts[0] = AccountView::new(model.world.accounts[0].profile.clone());
            }
            if lists { model.list(); }
            wait(&mut model, seconds);
            // In the loop, the write follows the last read at once.
            model.reconcile();
            model.reconcile();
            prop_assert!(is_off || was_tainted || !is_tainted(&model));
        }
        model.account("main").fault = None;
        bring_back(&mut model, Readiness::Ready);
        prop_assert_eq!(&model.node("m0").unwrap().taints, &[]);
    }
}
