use kubemoor_core::Code;
use kubemoor_core::cluster::{Node, Readiness, Taint};
use kubemoor_core::groups::{GroupSelector, GroupTaint, Groups, NodeGroup, NodeGroupSpec, Outage};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{Fault, Model, in_service, instance, joining};

fn group(name: &str, spec: NodeGroupSpec) -> NodeGroup {
    NodeGroup::new(name, Ok(spec))
}

fn tainting(selector: GroupSelector) -> NodeGroupSpec {
    let taint = GroupTaint { key: "app".into(), value: String::new(), effect: "NoSchedule".into() };
    NodeGroupSpec { selector, taints: vec![taint], ..NodeGroupSpec::default() }
}

fn small() -> GroupSelector {
    GroupSelector { instance_types: vec!["small".into()], ..GroupSelector::default() }
}

#[test]
fn a_new_node_waits_while_its_taints_cannot_be_told_but_not_for_a_feature_that_is_off() {
    let mut model = Model::new([instance(1)]);
    model.put(joining(1));
    model.world.groups.outage = Some(Outage::Failing("500".into()));
    model.run(1);
    assert_eq!(model.codes("m1"), [Code::NodeGroupsUnreadable]);

    model.world.groups = Groups::listed([group("g", tainting(small()))]);
    model.account("main").instances.get_mut("1").unwrap().instance_type = None;
    model.run(1);
    assert_eq!(model.codes("m1"), [Code::NodeGroupUndecided]);
    assert!(model.node("m1").unwrap().is_uninitialized());

    model.world.groups = Groups { outage: Some(Outage::NotInstalled), ..Groups::default() };
    model.run(1);
    assert!(model.node("m1").unwrap().taints.is_empty());
}

#[test]
fn a_member_keeps_what_it_has_while_its_group_is_invalid_or_a_fact_is_missing() {
    let mut model = Model::new([instance(1)]);
    model.put(joining(1));
    let valid = group("g", tainting(small()));
    model.world.groups = Groups::listed([valid.clone()]);
    model.run(1);

    model.world.groups = Groups::listed([NodeGroup { spec: Err("unknown field".into()), ..valid.clone() }]);
    model.run(1);
    assert_eq!(model.codes("m1"), [Code::NodeGroupInvalid]);

    model.world.groups = Groups::listed([valid]);
    model.account("main").instances.get_mut("1").unwrap().instance_type = None;
    model.run(1);
    assert_eq!(model.codes("m1"), [Code::NodeGroupUndecided]);
    assert!(model.node("m1").unwrap().has_taint("app"));

    model.account("main").instances.get_mut("1").unwrap().instance_type = Some("small".into());
    model.run(1);
    assert_eq!(model.codes("m1"), []);
}

/// The groups, and the tags of the one instance.
type Scene = (Vec<NodeGroupSpec>, Vec<String>);

fn scene() -> impl Strategy<Value = Scene> {
    let word = || prop_oneof![Just("a".to_owned()), Just("b".to_owned()), Just("c".to_owned())];
    let pairs = || btree_map(word(), word(), 0..3);
    let spec =
        (word(), 0..2, pairs(), pairs(), pairs()).prop_map(|(tag, priority, labels, annotations, taints)| {
            let taint = |(key, value)| GroupTaint { key, value, effect: "NoSchedule".into() };
            let selector = GroupSelector { tags: vec![tag], ..GroupSelector::default() };
            let taints = taints.into_iter().map(taint).collect();
            NodeGroupSpec { selector, priority, labels, annotations, taints, ..NodeGroupSpec::default() }
        });
    (vec(spec, 0..4), vec(word(), 0..3))
}

/// A Node on which a person has set key `a` in every way.
fn model() -> Model {
    let mut model = Model::new([instance(1)]);
    model.settings.copied_prefixes = vec!["b".into()];
    let own = || [("a".to_owned(), "b".to_owned())].into();
    let taints = vec![Taint { value: "b".into(), ..Taint::no_schedule("a") }];
    model.put(Node { labels: own(), annotations: own(), taints, ..in_service(1, Readiness::Ready) });
    model
}

fn stage(model: &mut Model, (specs, tags): &Scene) {
    model.world.groups =
        Groups::listed(specs.iter().enumerate().map(|(n, spec)| group(&n.to_string(), spec.clone())));
    model.account("main").instances.get_mut("1").unwrap().traits.tags.clone_from(tags);
}

/// What a user sees of the Node.
fn seen(model: &Model) -> Node {
    let mut node = model.node("m1").unwrap().clone();
    node.annotations.remove(kubemoor_core::keys::MANAGED);
    node.taints.sort_by_key(Taint::to_string);
    node
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_the_last_groups_count_whatever_came_before(history in vec(scene(), 0..5), last in scene()) {
        let (mut winding, mut direct) = (model(), model());
        for scene in history.iter().chain([&last]) {
            stage(&mut winding, scene);
            winding.run(1);
        }
        stage(&mut direct, &last);
        direct.run(1);
        prop_assert_eq!(seen(&winding), seen(&direct));
    }

    #[test]
    fn no_failure_to_read_takes_a_group_s_key_away(before in scene(), after in scene(), is_the_clouds: bool) {
        let mut model = model();
        model.settings.copied_prefixes.clear();
        stage(&mut model, &before);
        model.run(1);
        let had = seen(&model);

        stage(&mut model, &after);
        if is_the_clouds { model.account("main").fault = Some(Fault::Error) } else { model.world.groups.outage = Some(Outage::Failing("500".into())) }
        model.run(2);
        let has = seen(&model);
        prop_assert!(had.labels.keys().all(|key| has.labels.contains_key(key)));
        prop_assert!(had.annotations.keys().all(|key| has.annotations.contains_key(key)));
        prop_assert!(had.taints.iter().all(|taint| has.has_taint(&taint.key)));
    }
}
