use kubemoor_core::cluster::Readiness;
use kubemoor_core::{Whereabouts, keys};

use crate::model::{Fault, Model, in_service, instance};

/// Machines 0 and 1 are in the unnamed cloud's account, and 2 and 3 in cloud `b`'s.
fn two_clouds() -> Model {
    let mut model = Model::new([0, 1].map(instance));
    model.add_account("b:main", [2, 3].map(instance));
    (0..4).for_each(|n| model.put(in_service(n, Readiness::Ready)));
    model
}

fn mark(model: &Model, name: &str) -> String {
    model.node(name).unwrap().annotation(keys::ACCOUNT).unwrap().to_owned()
}

#[test]
fn an_unmarked_node_is_deleted_only_when_every_cloud_agrees() {
    let mut model = two_clouds();
    model.put(in_service(3, Readiness::Silent));
    model.account("b:main").fault = Some(Fault::Error);
    model.run(5);
    assert_eq!(model.world.whereabouts(model.node("m3").unwrap(), ""), Whereabouts::Unknown);

    model.account("b:main").fault = Some(Fault::Omits(3));
    model.run(5);
    assert!(model.node("m3").is_some());

    model.account("b:main").instances.remove("3");
    model.run(20);
    assert!(model.node("m3").is_none());
}

#[test]
fn a_server_that_moves_to_another_cloud_does_not_give_it_the_first_one_s_mark() {
    let mut model = Model::new([0, 1].map(instance));
    model.add_account("b:main", []);
    (0..2).for_each(|n| model.put(in_service(n, Readiness::Ready)));
    model.run(1);
    let first = mark(&model, "m1");

    let moved = model.account("main").instances.remove("0").unwrap();
    let spare = instance(5);
    model.account("b:main").instances.extend([moved, spare].map(|one| (one.id.clone(), one)));
    model.run(2);
    assert_eq!(mark(&model, "m1"), first);
    assert_ne!(mark(&model, "m0"), first);
    assert_eq!(model.world.whereabouts(model.node("m0").unwrap(), "b"), Whereabouts::Here);
}
