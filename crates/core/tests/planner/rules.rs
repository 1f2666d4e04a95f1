//! Rules that turn on exact times, or on several accounts.

use std::time::Duration;

use kubemoor_core::cloud::{CloudLabel, Instance, LabelRule};
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::keys::{self, Topology};
use kubemoor_core::kops::KopsServer;
use kubemoor_core::{Address, Code};

use crate::model::{Fault, Model, in_service, instance, ip, joining};

const ZONE: &str = Topology::Zone.keys()[0];

/// A healthy `m1`, and a silent `m2` whose instance has been read once and found gone.
fn after_the_first_read() -> Model {
    let mut model = Model::new([instance(1)]);
    model.put(in_service(1, Readiness::Ready));
    model.put(in_service(2, Readiness::Silent));
    model.run(1);
    assert_eq!(model.codes("m2"), [Code::InstanceGone]);
    model
}

#[test]
fn the_second_read_comes_a_whole_grace_after_the_first() {
    let mut model = after_the_first_read();
    assert_eq!(model.plan("m2").wake_at, Some(model.now + model.settings.deletion_grace));
    model.now += model.settings.deletion_grace - Duration::from_millis(1);
    assert!(model.plan("m2").reads.is_empty());
    model.now += Duration::from_millis(1);
    model.reconcile();
    assert!(model.plan("m2").delete);

    model.now += Duration::from_secs(600);
    assert!(!model.plan("m2").delete, "an old proof must be made again");
}

#[test]
fn a_failed_read_or_a_moment_of_readiness_starts_the_proof_over() {
    let interruptions: [fn(&mut Model); 2] = [
        |model| model.account("main").fault = Some(Fault::Error),
        |model| model.edit("m2", |node| node.readiness = Readiness::Ready),
    ];
    for interrupt in interruptions {
        let mut model = after_the_first_read();
        model.now += model.settings.deletion_grace;
        interrupt(&mut model);
        model.reconcile();
        model.account("main").fault = None;
        model.edit("m2", |node| node.readiness = Readiness::Silent);
        model.run(1);
        assert!(model.node("m2").is_some());
        model.run(1);
        assert!(model.node("m2").is_none());
    }
}

#[test]
fn an_unmarked_node_needs_every_account_to_agree_and_a_marked_one_only_its_own() {
    let mut model = Model::new([instance(1), instance(2)]);
    model.add_account("other", [instance(3)]);
    for n in [1, 2, 3] {
        model.put(joining(n));
    }
    model.run(1);

    model.account("main").instances.remove("2");
    model.account("other").fault = Some(Fault::Error);
    model.edit("m2", |node| node.readiness = Readiness::Silent);
    model.put(in_service(4, Readiness::Silent));
    model.run(5);
    assert!(model.node("m2").is_none());
    assert_eq!(model.codes("m4"), [Code::CloudBadAnswer]);

    model.account("other").fault = None;
    model.run(2);
    assert!(model.node("m4").is_none());
}

#[test]
fn reads_that_prove_nothing_slow_down_to_a_flat_rate() {
    let mut model = Model::new([instance(1), instance(2)]);
    model.account("main").fault = Some(Fault::Hides(2));
    model.put(in_service(2, Readiness::Silent));
    let hours = [(); 3].map(|()| {
        model.run(120);
        std::mem::take(&mut model.direct_reads)
    });
    assert!(hours[0] <= 20 && hours[1..] == [12, 12], "{hours:?}");
}

#[test]
fn however_long_a_fault_lasted_the_proof_begins_within_a_period_of_its_end() {
    for fault in [Fault::OtherProject, Fault::Omits(2), Fault::Hides(2)] {
        let mut model = Model::new([instance(1), instance(2)]);
        model.put(in_service(1, Readiness::Ready));
        model.put(in_service(2, Readiness::Silent));
        model.run(1);
        model.account("main").fault = Some(fault);
        model.run(100);
        model.account("main").fault = None;
        model.account("main").instances.remove("2");
        model.run(2);
        assert!(model.node("m2").is_none(), "after {fault:?}");
    }
}

#[test]
fn a_short_outage_costs_a_healthy_node_no_write_and_a_long_one_is_told() {
    let mut model = Model::new([instance(1)]);
    model.put(joining(1));
    model.run(1);
    let healthy = model.node("m1").cloned();
    model.account("main").fault = Some(Fault::Error);
    model.run(10);
    assert_eq!(model.node("m1").cloned(), healthy);
    model.run(1);
    assert_eq!(model.codes("m1"), [Code::CloudBadAnswer]);
}

#[test]
fn of_two_new_nodes_that_claim_one_instance_the_firmer_match_wins_in_any_order() {
    let by_name = Node { system_uuid: None, ..joining(1) };
    let by_uuid = Node { name: "z".into(), ..joining(1) };
    for nodes in [[&by_name, &by_uuid], [&by_uuid, &by_name]] {
        let mut model = Model::new([instance(1)]);
        for node in nodes {
            model.put(node.clone());
        }
        model.run(1);
        assert_eq!((model.codes("z"), model.codes("m1")), (vec![], vec![Code::InstanceTaken]));
    }
}

#[test]
fn a_renamed_machine_s_new_node_gets_the_instance_once_the_old_one_is_silent() {
    let mut model = Model::new([instance(1)]);
    model.put(in_service(1, Readiness::Silent));
    model.put(Node { name: "renamed".into(), ..joining(1) });
    model.run(1);
    assert!(!model.node("renamed").unwrap().is_uninitialized());
    assert_eq!(model.codes("m1"), [Code::InstanceTaken]);
}

#[test]
fn names_match_exactly_then_short_against_qualified_but_never_across_domains() {
    let named = |n, name: &str| Instance { name: name.into(), uuid: None, ..instance(n) };
    let mut model =
        Model::new([named(1, "web"), named(2, "WEB.example"), named(3, "db.a.example"), named(4, "192")]);
    for (name, expected) in
        [("web", Some("toy://1")), ("db", Some("toy://3")), ("db.b.example", None), ("192.0.2.99", None)]
    {
        model.put(Node { name: name.into(), ..joining(9) });
        model.list();
        assert_eq!(model.plan(name).spec.provider_id.as_deref(), expected, "{name}");
        model.world.cluster.remove(name);
    }
}

#[test]
fn a_lone_node_ip_comes_first_and_displaces_the_other_family_of_its_type() {
    let v6 = "2001:db8::1".parse().unwrap();
    let addresses = vec![Address::external(ip(9)), Address::internal(v6), Address::internal(ip(1))];
    let mut model = Model::new([Instance { addresses, ..instance(1) }]);
    for (node_ip, internal) in [("192.0.2.1", vec![ip(1)]), ("192.0.2.1,2001:DB8:0::1", vec![ip(1), v6])] {
        model.put(Node {
            annotations: [(keys::PROVIDED_NODE_IP.into(), node_ip.into())].into(),
            ..joining(1)
        });
        model.list();
        let expected = internal
            .into_iter()
            .map(Address::internal)
            .chain([Address::external(ip(9)), Address::hostname("m1")]);
        assert_eq!(model.plan("m1").status.addresses, Some(expected.collect()));
    }
}

#[test]
fn only_labels_that_kubemoor_set_and_nobody_changed_are_pruned() {
    let labels =
        ["ours", "theirs", "edited"].map(|key| CloudLabel::new(key, "x", LabelRule::Follow)).to_vec();
    let mut model = Model::new([Instance { labels, ..instance(1) }]);
    model.put(Node { labels: [("theirs".into(), "x".into())].into(), ..joining(1) });
    model.run(1);

    model.account("main").instances.insert("1".into(), Instance { labels_partial: true, ..instance(1) });
    model.run(1);
    assert_eq!(model.node("m1").unwrap().label("ours"), Some("x"));

    model.edit("m1", |node| _ = node.labels.insert("edited".into(), "y".into()));
    model.account("main").instances.insert("1".into(), Instance { zone: None, ..instance(1) });
    model.run(1);
    let node = model.node("m1").unwrap();
    assert_eq!(
        ["ours", "theirs", "edited", ZONE].map(|key| node.label(key)),
        [None, Some("x"), Some("y"), Some("a")]
    );
}

#[test]
fn a_label_that_cannot_be_one_is_left_out_and_the_rest_proceeds() {
    let labels = vec![CloudLabel::new(format!("example.com/{}", "x".repeat(64)), "", LabelRule::Follow)];
    let mut model = Model::new([Instance { labels, ..instance(1) }]);
    model.put(joining(1));
    model.run(1);
    let node = model.node("m1").unwrap();
    assert!(!node.is_uninitialized() && node.labels.len() == 6);
    assert_eq!(model.codes("m1"), [Code::LabelInvalid]);
}

#[test]
fn a_yielded_label_is_taken_back_after_an_hour() {
    let mut model = Model::new([instance(1)]);
    model.put(joining(1));
    for _ in 0..4 {
        model.run(1);
        model.edit("m1", |node| _ = node.labels.insert(ZONE.into(), "b".into()));
    }
    model.run(119);
    assert_eq!(model.codes("m1"), [Code::FieldContested]);
    model.run(1);
    assert_eq!(model.node("m1").unwrap().label(ZONE), Some("a"));
}

/// `m1` and `m2` are marked. Then `m3` joins, while the list shows nothing else.
fn after_a_list_of_only_a_new_instance(between: impl FnOnce(&mut Model)) -> Model {
    let mut model = Model::new([instance(1), instance(2)]);
    model.put(in_service(1, Readiness::Ready));
    model.put(in_service(2, Readiness::Ready));
    model.run(1);
    model.account("main").instances.clear();
    model.run(1);
    between(&mut model);
    model.account("main").instances.insert("3".into(), instance(3));
    model.put(joining(3));
    model.run(1);
    model
}

#[test]
fn a_short_list_does_not_make_an_account_disown_its_nodes() {
    let mut model = after_a_list_of_only_a_new_instance(|_| {});
    assert_eq!(model.node("m3").unwrap().annotation(keys::ACCOUNT), Some("toy-1"));
    model.account("main").instances.insert("1".into(), instance(1));
    model.edit("m2", |node| node.readiness = Readiness::Silent);
    model.run(3);
    assert!(model.node("m2").is_none());
}

#[test]
fn new_credentials_that_see_none_of_the_nodes_do_not_inherit_the_mark() {
    let mut model = after_a_list_of_only_a_new_instance(|model| {
        model.world.record_new_credentials(&crate::model::profile("main").id)
    });
    model.edit("m2", |node| node.readiness = Readiness::Silent);
    model.run(3);
    assert_eq!(model.codes("m2"), [Code::DeletionUnproven]);
}

#[test]
fn a_legacy_label_goes_only_to_new_nodes_of_a_cluster_that_has_it() {
    let labelled = |n, value| {
        let labels =
            [("old", LabelRule::Legacy), ("unused", LabelRule::Legacy), ("host", LabelRule::WithZone)];
        Instance { labels: labels.map(|(key, rule)| CloudLabel::new(key, value, rule)).into(), ..instance(n) }
    };
    let mut model = Model::new([1, 2, 3].map(|n| labelled(n, "x")));
    let labels = [("old".into(), "by-go".into()), ("host".into(), "x".into())].into();
    model.put(Node { labels, ..in_service(1, Readiness::Ready) });
    model.put(in_service(2, Readiness::Ready));
    model.put(joining(3));
    model.run(1);
    model.account("main").instances.insert("3".into(), labelled(3, "y"));
    model.run(1);
    let labels = |name| ["old", "unused", "host"].map(|key| model.node(name).unwrap().label(key));
    assert_eq!(labels("m1"), [Some("by-go"), None, Some("x")]);
    assert_eq!(labels("m2"), [None; 3]);
    assert_eq!(labels("m3"), [Some("y"), None, Some("y")]);
}

#[test]
fn a_kops_key_with_two_readings_is_left_out_unless_the_cluster_uses_one() {
    let of_kops = |n| {
        let readings = [["app.id/tag", "app.id_tag"], ["corp.de/team", "corp.de_team"]];
        let ambiguous = readings.map(|keys| (keys.map(String::from), "x".to_owned())).into();
        let mut instance = instance(n);
        instance.traits.kops = Some(Box::new(KopsServer { ambiguous, ..KopsServer::default() }));
        instance
    };
    let mut model = Model::new([1, 2].map(of_kops));
    // As a release that took any ending of two letters for a domain has left it.
    let annotations =
        [(keys::MANAGED.into(), r#"{"assigned":{"corp.de/team":{"value":"x"}}}"#.into())].into();
    let labels = [("corp.de/team".into(), "x".into())].into();
    model.put(Node { labels, annotations, ..in_service(1, Readiness::Ready) });
    model.put(joining(2));
    model.run(2);
    for name in ["m1", "m2"] {
        let keys = ["app.id/tag", "app.id_tag", "corp.de/team", "corp.de_team"];
        assert_eq!(keys.map(|key| model.node(name).unwrap().label(key)), [None, None, Some("x"), None]);
        assert_eq!(model.codes(name), [Code::LabelAmbiguous]);
    }
}
