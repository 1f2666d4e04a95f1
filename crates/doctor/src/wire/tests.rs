//! Every decoder is fed the extremes of Kubernetes' own types.

use kubemoor_cluster::decode::{Decoded, object, page};
use kubemoor_cluster::wire::WireVolume;
use kubemoor_core::cluster::OddObject;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// One object with the fields of all kinds, which works because each decoder skips what it does not know. Each leaf is
/// the name of that field's type in Kubernetes.
fn template() -> Value {
    let terms = json!({"nodeSelectorTerms": [{
        "matchExpressions": [{"key": "text", "operator": "text", "values": ["text"]}],
        "matchFields": [{"key": "text", "operator": "In"}],
    }]});
    let reference = json!({"name": "text", "key": "text", "items": [{"key": "text", "path": "text"}]});
    let pod = json!({
        "nodeName": "text", "serviceAccountName": "text", "nodeSelector": {"a": "text"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}},
        "tolerations": [{"key": "text", "operator": "text", "tolerationSeconds": "int64"}],
        "containers": [{
            "image": "kubemoor", "command": ["text"], "args": ["--cloud-provider=$(A)", "text"],
            "env": [{"name": "A", "value": "text"}, {"name": "text", "valueFrom": {"secretKeyRef": reference}}],
            "envFrom": [{"prefix": "text", "configMapRef": reference}],
            "volumeMounts": [{"name": "v", "mountPath": "text"}],
        }],
        "volumes": [{"name": "v", "secret": {"secretName": "text"}, "projected": {"sources": [{"configMap": reference}]}}],
    });
    let mut spec = json!({
        "providerID": "text", "podCIDRs": ["text"], "taints": [{"key": "text", "effect": "text", "timeAdded": "time"}],
        "type": "text", "loadBalancerClass": "text", "loadBalancerIP": "text", "loadBalancerSourceRanges": ["text"],
        "ports": [{"port": 80, "nodePort": "int32", "targetPort": "int32"}, {"port": 81, "nodePort": "int32"}],
        "healthCheckNodePort": "int32", "ipFamilies": ["IPv6"],
        "holderIdentity": "text", "renewTime": "time", "acquireTime": "time", "leaseDurationSeconds": "int32",
        "replicas": "int32", "template": {"metadata": {"creationTimestamp": "time"}, "spec": pod},
        "claimRef": {"namespace": "text", "name": "text"}, "csi": {"driver": "text", "volumeHandle": "text"},
        "nodeAffinity": {"required": terms}, "resources": {"requests": {"storage": "quantity"}}, "accessModes": ["text"],
        "source": {"persistentVolumeName": "text"}, "drivers": [{"name": "text", "nodeID": "text"}],
    });
    spec.as_object_mut().unwrap().extend(pod.as_object().unwrap().clone());
    json!({
        "metadata": {
            "name": "odd", "uid": "text", "resourceVersion": "7", "generation": "int64", "creationTimestamp": "time",
            "labels": {"pod-template-hash": "text"}, "annotations": {"kubemoor.dev/managed": "text"},
            "finalizers": ["text"], "ownerReferences": [{"kind": "ReplicaSet", "name": "text"}],
            "managedFields": [{"manager": "cloud-controller-manager", "time": "time", "fieldsV1": "json"}],
        },
        "spec": spec,
        "status": {
            "phase": "text", "readyReplicas": "int32", "addresses": [{"type": "text", "address": "text"}],
            "conditions": [{"type": "Ready", "status": "text", "lastTransitionTime": "time"}],
            "nodeInfo": {"systemUUID": "text"}, "volumesInUse": ["text"], "attachError": {"time": "time", "message": "text"},
            "loadBalancer": {"ingress": [{"ip": "text", "hostname": "text"}]},
            "containerStatuses": [{"state": {"terminated": {"reason": "text", "exitCode": "int32", "startedAt": "time"}}}],
        },
        "rules": [{"verbs": ["text"], "resources": ["text"]}], "subjects": [{"kind": "ServiceAccount", "name": "text"}],
        "provisioner": "text", "parameters": {"a": "text"}, "capacity": "quantity", "maximumVolumeSize": "quantity",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": "text", "values": ["text"]}]}],
    })
}

/// The extreme values of a type, in JSON as the API server prints them.
fn extremes(of: &str) -> Vec<String> {
    let quoted = |texts: &[&str]| texts.iter().map(|text| json!(text).to_string()).collect();
    let numbers = |numbers: &[i64]| numbers.iter().map(i64::to_string).collect();
    match of {
        "int32" => numbers(&[i32::MIN.into(), -1, 0, 65_535, 65_536, i32::MAX.into()]),
        "int64" => numbers(&[i64::MIN, -1, 0, i64::MAX]),
        "text" => {
            quoted(&["", " ", "-", "$(A)", "\0\u{1b}\u{10ffff}", "::/0", "{\"reverts\":", &"é".repeat(300)])
        }
        "quantity" => quoted(&["0", "-1", "1n", "9223372036854775807Ei", "1e2147483647"]),
        "time" => quoted(&[
            "0000-01-01T00:00:00Z",
            "-0001-12-31T00:01:00Z",
            "1970-01-01T00:00:00Z",
            "9999-12-30T22:00:00Z",
            "9999-12-31T23:59:59.999999Z",
            "10000-01-01T23:58:59Z",
            "292277026596-12-04T15:30:07Z",
        ]),
        "json" => vec![
            r#"{"f:providerID":{},"f:finalizers":{}}"#.to_owned(),
            r#"{"\ud800":1e999}"#.to_owned(),
            format!("{}{{}}{}", r#"{"f:a":"#.repeat(500), "}".repeat(500)),
        ],
        other => quoted(&[other]),
    }
}

/// Go prints an empty list as null unless the field is optional.
fn fill(template: &Value, choices: &mut impl Iterator<Item = usize>) -> String {
    match template {
        Value::String(of) => {
            let mut all = extremes(of);
            all.swap_remove(choices.next().unwrap() % all.len())
        }
        Value::Array(_) if choices.next().unwrap().is_multiple_of(8) => "null".to_owned(),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| fill(item, choices)).collect::<Vec<_>>().join(","))
        }
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().map(|(key, member)| format!("{key:?}:{}", fill(member, choices))).collect();
            format!("{{{}}}", members.join(","))
        }
        other => other.to_string(),
    }
}

/// Decodes the object in a list between two valid ones. Returns whether it was decoded, and what was reported as odd.
fn listed<W: Wire>(json: &str) -> (bool, Vec<OddObject>) {
    let sound = r#"{"metadata":{"name":"sound"}}"#;
    let body = format!(r#"{{"metadata":{{}},"items":[{sound},{json},{sound}]}}"#);
    let mut odd = Vec::new();
    let items = page::<W>(W::KIND, body.as_bytes()).unwrap().items.into_iter();
    let read: Vec<_> = items.map(|item| item.sort(&mut odd).map(W::reduce).is_some()).collect();
    assert!(
        read[0] && read[2] && odd.len() <= 1 && odd.iter().all(|odd| odd.name == "odd"),
        "{}: {odd:?}",
        W::KIND
    );
    (read[1], odd)
}

type Decoder = fn(&str) -> (bool, Vec<OddObject>);
const DECODERS: [Decoder; 18] = [
    listed::<WireNode>,
    listed::<WireService>,
    listed::<WireVolume>,
    listed::<WireWholeVolume>,
    listed::<WireGroup>,
    listed::<WirePod>,
    listed::<WireDeployment>,
    listed::<WireDaemonSet>,
    listed::<WireClaim>,
    listed::<WireClass>,
    listed::<WireCapacity>,
    listed::<WireAttachment>,
    listed::<WireCsiNode>,
    listed::<WireLease>,
    listed::<WireRole>,
    listed::<WireClusterRole>,
    listed::<WireBinding>,
    listed::<WireClusterBinding>,
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default()
    })]

    #[test]
    fn every_value_of_kubernetes_types_is_read(choices in prop::collection::vec(0..840_usize, 256)) {
        let json = fill(&template(), &mut choices.into_iter().cycle());
        for decoder in DECODERS {
            let (is_read, odd) = decoder(&json);
            prop_assert!(is_read, "{odd:?}");
        }
        prop_assert!(matches!(object::<Value>("Pod", &json), Decoded::Whole(Value::Object(_))));
    }

    #[test]
    fn a_value_of_another_type_costs_only_its_object(
        choices in prop::collection::vec(0..840_usize, 256),
        (position, wrong) in (any::<prop::sample::Index>(), prop::sample::select(&["true", "-1.5", "[[]]", "{}"][..])),
    ) {
        let json = fill(&template(), &mut choices.into_iter().cycle());
        let empty: Vec<_> = json.match_indices(r#":"""#).map(|(at, _)| at + 1).collect();
        prop_assume!(!empty.is_empty());
        let at = *position.get(&empty);
        let json = format!("{}{wrong}{}", &json[..at], &json[at + 2..]);
        for decoder in DECODERS {
            let (is_read, odd) = decoder(&json);
            prop_assert_eq!(is_read, odd.iter().all(|odd| !odd.is_left_out));
        }
    }
}

#[test]
fn only_a_dispensable_field_is_dropped_and_the_field_is_named() {
    for (spec, is_read, field) in [
        (json!({"ports": [{"port": 1}, {"port": 2, "nodePort": 70_000}]}), true, "spec.ports[1].nodePort"),
        (json!({"ports": [{"port": 70_000}]}), false, "spec.ports[0].port"),
        (json!({"loadBalancerSourceRanges": "192.0.2.0/24"}), false, "spec.loadBalancerSourceRanges"),
    ] {
        let (read, odd) =
            listed::<WireService>(&json!({"metadata": {"name": "odd"}, "spec": spec}).to_string());
        assert_eq!((read, &*odd[0].field), (is_read, field));
    }
}
