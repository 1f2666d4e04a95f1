//! Many instances that seem gone at once. A period and the grace are both 30 seconds.

use kubemoor_core::Code;
use kubemoor_core::cloud::AccountView;
use kubemoor_core::cluster::Readiness;

use crate::model::{Fault, Model, in_service, instance};

/// The first `gone` of `total` Nodes have been read once and found gone.
fn after_the_first_reads(gone: u8, total: u8) -> Model {
    let mut model = Model::new((0..total).map(instance));
    for n in 0..total {
        model.put(in_service(n, Readiness::Ready));
    }
    model.run(1);
    for n in 0..gone {
        lose(&mut model, n);
    }
    model.run(1);
    model
}

fn lose(model: &mut Model, n: u8) {
    model.account("main").instances.remove(&n.to_string());
    model.edit(&format!("m{n}"), |node| node.readiness = Readiness::Silent);
}

fn count(model: &Model) -> usize {
    model.world.cluster.nodes().count()
}

#[test]
fn more_than_a_third_and_more_than_three_wait_exactly_ten_graces() {
    for (gone, total, graces) in [(3, 4, 1), (4, 12, 1), (4, 11, 10), (30, 40, 10)] {
        let mut model = after_the_first_reads(gone, total);
        assert_eq!(model.codes("m0"), [if graces == 1 { Code::InstanceGone } else { Code::DeletionSlowed }]);
        model.run(graces - 1);
        assert_eq!(count(&model), usize::from(total), "{gone} of {total}");
        model.run(1);
        assert_eq!(count(&model), usize::from(total - gone), "{gone} of {total}");
    }
}

#[test]
fn the_last_one_stays_slowed_when_the_others_are_deleted_and_the_process_restarts() {
    let mut model = after_the_first_reads(30, 40);
    for n in 1..30 {
        model.world.cluster.remove(&format!("m{n}"));
    }
    model.world.reads = Default::default();
    model.world.accounts[0] = AccountView::new(model.world.accounts[0].profile.clone());
    model.run(10);
    assert_eq!(model.codes("m0"), [Code::DeletionSlowed]);
    model.run(1);
    assert!(model.node("m0").is_none());
}

#[test]
fn a_straggler_stays_slowed_when_the_others_return_and_one_that_returned_is_not_slowed_again() {
    let mut model = after_the_first_reads(30, 40);
    model.run(3);
    model.account("main").instances.extend((1..30).map(|n| (n.to_string(), instance(n))));
    model.run(1);
    lose(&mut model, 1);
    model.run(2);
    assert_eq!((model.codes("m0"), model.node("m1")), (vec![Code::DeletionSlowed], None));
}

#[test]
fn the_first_node_to_fall_silent_is_slowed_by_those_that_still_seem_ready() {
    let mut model = after_the_first_reads(0, 10);
    model.account("main").instances.retain(|id, _| id.as_str() >= "6");
    lose(&mut model, 0);
    model.run(5);
    assert_eq!(model.codes("m0"), [Code::DeletionSlowed]);
}

#[test]
fn one_empty_list_slows_nothing_after_it() {
    let mut model = after_the_first_reads(1, 10);
    model.account("main").fault = Some(Fault::OtherProject);
    model.run(1);
    model.account("main").fault = None;
    model.run(2);
    assert_eq!(count(&model), 9);
}

#[test]
fn most_of_one_account_is_many_even_in_a_large_cluster() {
    let mut model = Model::new((0..5).map(instance));
    model.add_account("other", (5..40).map(instance));
    for n in 0..40 {
        model.put(in_service(n, Readiness::Ready));
    }
    model.run(1);
    for n in 0..4 {
        lose(&mut model, n);
    }
    model.run(5);
    assert_eq!(model.codes("m0"), [Code::DeletionSlowed]);
}
