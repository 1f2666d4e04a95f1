use kubemoor_core::cloud::CloudId;
use kubemoor_core::cloud::Instance;
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::{Address, Code, Whereabouts, keys};

use crate::model::{Fault, Model, in_service, instance, ip, joining};

/// Machines 0 and 1 are in the unnamed cloud's account, and 2 and 3 in cloud `b`'s.
fn two_clouds() -> Model {
    let mut model = Model::new([0, 1].map(instance));
    model.add_account("b:main", [2, 3].map(instance));
    for n in 0..4 {
        model.put(in_service(n, Readiness::Ready));
    }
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
    assert_eq!(model.world.whereabouts(model.node("m3").unwrap(), &CloudId::UNNAMED), Whereabouts::Unknown);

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
    for n in 0..2 {
        model.put(in_service(n, Readiness::Ready));
    }
    model.run(1);
    let first = mark(&model, "m1");

    let moved = model.account("main").instances.remove("0").unwrap();
    let spare = instance(5);
    model.account("b:main").instances.extend([moved, spare].map(|one| (one.id.clone(), one)));
    model.run(2);
    assert_eq!(mark(&model, "m1"), first);
    assert_ne!(mark(&model, "m0"), first);
    assert_eq!(model.world.whereabouts(model.node("m0").unwrap(), &CloudId::named("b")), Whereabouts::Here);
}

/// The Node of machine `n`, whose hypervisor shows it no UUID that the cloud knows.
fn by_name(n: u8) -> Node {
    Node { system_uuid: None, ..joining(n) }
}

#[test]
fn a_match_by_name_waits_for_a_cloud_that_fails_however_long_and_says_so() {
    let mut model = two_clouds();
    model.run(1);
    let public = Instance { addresses: vec![Address::external(ip(6))], ..instance(6) };
    let new = [instance(4), instance(5), public, instance(7)];
    model.account("main").instances.extend(new.map(|one| (one.id.clone(), one)));
    model.account("b:main").fault = Some(Fault::Error);
    model.put(by_name(4));
    model.put(joining(5));
    model.put(Node { addresses: vec![Address::internal(ip(6))], ..by_name(6) });
    model.put(Node { addresses: vec![Address::internal(ip(7))], ..by_name(7) });
    model.run(20);
    let is_bound = |model: &Model, name| model.node(name).unwrap().provider_id.is_some();
    // A UUID settles it, and so does a public address. A private one does not.
    assert_eq!(["m4", "m5", "m6", "m7"].map(|name| is_bound(&model, name)), [false, true, true, false]);
    assert_eq!(model.codes("m4"), [Code::ProviderIdWithheld]);

    model.account("b:main").instances.insert("8".into(), Instance { name: "m4".into(), ..instance(8) });
    model.account("b:main").fault = None;
    model.run(1);
    assert_eq!((model.codes("m4"), is_bound(&model, "m7")), (vec![Code::InstanceAmbiguous], true));
}

#[test]
fn a_namesake_in_another_project_gives_no_provider_id_while_a_node_in_service_is_ready() {
    let mut model = Model::new([Instance { name: "m2".into(), ..instance(9) }]);
    model.put(in_service(1, Readiness::Ready));
    model.put(by_name(2));
    model.run(3);
    assert_eq!(model.codes("m2"), [Code::ProviderIdWithheld]);

    // The only Node in service may really have been replaced.
    model.edit("m1", |node| node.readiness = Readiness::Silent);
    model.run(1);
    assert_eq!(model.node("m2").unwrap().provider_id.as_deref(), Some("toy://9"));
}
