use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cluster::{Node, Protocol, Readiness, Service, ServicePort, ServiceRecord, ServiceSpec};
use kubemoor_core::services::{self, ClusterIdentity, Intent, NodeCandidates, Request};
use kubemoor_core::{Code, World};
use kubemoor_support::annotations::Annotation;
use serde_json::{Value, json};

use super::BalancerOptions;
use super::annotations::{PORT_PREFIX, TABLE, port_rows, variables};
use super::diff::{self, ObservedProject};

/// A Service with one port, its Nodes, and a project that has at most one balancer.
#[derive(Clone)]
struct Case {
    service: Service,
    balancer: Option<Value>,
    certificate: Option<Value>,
    /// The IDs of the servers that are Nodes.
    servers: Vec<u64>,
    intent: Intent,
    has_budget_for_bulk: bool,
}

#[derive(Debug, PartialEq)]
struct Outcome {
    writes: Vec<(String, Value)>,
    ingress: String,
    codes: Vec<Code>,
    has_error: bool,
}

impl Case {
    /// A balancer that already matches its Service.
    fn settled() -> Self {
        let port =
            ServicePort { name: "web".into(), protocol: Protocol::Tcp, port: 443, node_port: Some(30443) };
        let spec = ServiceSpec { is_load_balancer: true, ports: vec![port], ..ServiceSpec::default() };
        let balancer = json!({
            "id": 1, "name": "auid",
            "labels": { "hcloud-ccm/service-uid": "uid", "kubemoor.dev/service-uid": "uid", "kubemoor.dev/cluster": "us" },
            "load_balancer_type": { "id": 1, "name": "lb11", "max_targets": 25 },
            "location": { "id": 1, "name": "fsn1", "network_zone": "eu-central" },
            "algorithm": { "type": "round_robin" },
            "protection": { "delete": false },
            "public_net": { "enabled": true, "ipv4": { "ip": "192.0.2.9" }, "ipv6": { "ip": "2001:db8::9" } },
            "private_net": [{ "network": 9, "ip": "10.0.0.9" }],
            "services": [{
                "listen_port": 443, "destination_port": 30443, "protocol": "tcp", "proxyprotocol": false,
                "health_check": { "protocol": "tcp", "port": 30443, "interval": 15, "timeout": 10, "retries": 3 },
            }],
            "targets": [{ "type": "server", "server": { "id": 7 }, "use_private_ip": false }],
        });
        let record =
            ServiceRecord { cluster: "us".into(), kept: Some(Default::default()), ..Default::default() };
        Self {
            service: Service { uid: "uid".into(), spec, record: Some(record), ..Service::default() },
            balancer: Some(balancer),
            certificate: None,
            servers: vec![7],
            intent: Intent::Serve,
            has_budget_for_bulk: true,
        }
    }

    fn with(mut self, name: &str, value: &str) -> Self {
        let key = if name.contains('/') { name.to_owned() } else { format!("{}{name}", TABLE.prefix) };
        self.service.annotations.insert(key, value.to_owned());
        self
    }

    fn having(mut self, pointer: &str, value: Value) -> Self {
        *self.balancer.as_mut().unwrap().pointer_mut(pointer).unwrap() = value;
        self
    }

    fn local(mut self) -> Self {
        self.service.spec.health_check_node_port = Some(31000);
        self
    }

    fn restricted(mut self) -> Self {
        self.service.spec.source_ranges = vec!["198.51.100.0/24".into()];
        self
    }

    /// Kubemoor has not served the Service before.
    fn unrecorded(mut self) -> Self {
        self.service.record = None;
        self
    }

    /// Its one target is a server that is no Node, and passes the health check.
    fn serving_a_stranger(self) -> Self {
        let health = json!([{ "listen_port": 443, "status": "healthy" }]);
        self.having("/targets", json!([{ "server": { "id": 8 }, "health_status": health }]))
    }

    fn plan(&self) -> Outcome {
        let mut world = World::default();
        for id in &self.servers {
            let node = Node {
                name: format!("n{id}"),
                uid: Annotation::<()>::TAKE_OVER.example.into(),
                provider_id: Some(format!("hcloud://{id}")),
                readiness: Readiness::Ready,
                ..Node::default()
            };
            world.cluster.upsert(node, Timestamp::UNIX_EPOCH);
        }
        let certificate = |id, name| json!({ "id": id, "name": name, "created": "2026-01-01T00:00:00Z" });
        let all =
            [certificate(1, "shop"), certificate(4711, "blog")].into_iter().chain(self.certificate.clone());
        let certificates: Vec<_> = serde_json::from_value(all.collect()).unwrap();
        let network = json!({ "id": 9, "subnets": [{ "ip_range": "10.0.0.0/24", "gateway": "10.0.0.1" }, { "ip_range": "10.0.1.0/24" }] });
        let observed = ObservedProject {
            balancers: self.balancer.iter().map(|one| serde_json::from_value(one.clone()).unwrap()).collect(),
            gaps: Vec::new(),
            certificates: certificates.into(),
            network: Some(Arc::new(serde_json::from_value(network).unwrap())),
            defaults: BalancerOptions::default(),
            period: Duration::from_secs(30),
            has_budget_for_bulk: self.has_budget_for_bulk,
        };
        let request = Request {
            service: &self.service,
            intent: self.intent,
            identity: &ClusterIdentity {
                name: "kubernetes".into(),
                id: "us".into(),
                ..ClusterIdentity::default()
            },
            nodes: &NodeCandidates::of(&world),
            refused_nodes: &[],
            world: &world,
            now: Timestamp::UNIX_EPOCH,
        };
        let diff::HcloudPlan { mut assessment, mut writes, .. } = super::plan::plan(&observed, &request);
        if !services::review(&mut assessment, &request, !writes.is_empty()) {
            writes.clear();
        }
        Outcome {
            writes: writes
                .into_iter()
                .map(|(change, write)| (change.summary, json!(write.request)))
                .collect(),
            ingress: format!("{:?}", assessment.ingress),
            codes: assessment.findings.iter().map(|finding| finding.code).collect(),
            has_error: assessment.has_error(),
        }
    }

    fn summaries(&self) -> Vec<String> {
        self.plan().writes.into_iter().map(|(summary, _)| summary).collect()
    }

    fn check(&self) -> Value {
        self.plan().writes[0].1["health_check"].clone()
    }
}

/// Starting states, chosen so that every annotation changes the plan in at least one of them.
fn backgrounds() -> Vec<Case> {
    let settled = Case::settled();
    let secure = settled.clone().with("protocol", "https").with("health-check-protocol", "http");
    let unmarked = settled.clone().having("/labels", json!({}));
    let hand_made = unmarked.clone().having("/name", json!("by-hand")).with("name", "by-hand");
    vec![
        Case { balancer: None, ..settled.clone() },
        settled.clone().having("/private_net", json!([])),
        settled.clone().with("use-private-ip", "true"),
        settled.clone().having("/targets/0/server/id", json!(8)),
        secure
            .clone()
            .with("http-certificates", "shop")
            .with("http-managed-certificate-domains", "example.net"),
        secure.with("certificate-type", "managed").with("http-managed-certificate-domains", "example.net"),
        unmarked.having("/targets/0/server/id", json!(8)),
        Case { intent: Intent::Release, ..hand_made },
        settled.clone().serving_a_stranger(),
        settled.clone().local().unrecorded(),
        settled.clone().restricted().having("/services", json!([])),
        settled,
    ]
}

fn has_effect(key: &str, value: &str) -> bool {
    backgrounds().into_iter().any(|case| {
        let (without, with) = (case.plan(), case.with(key, value).plan());
        !with.has_error && (with.writes, with.ingress) != (without.writes, without.ingress)
    })
}

#[test]
fn every_annotation_has_an_effect_but_the_three_that_never_had_one() {
    let idle: Vec<_> =
        TABLE.rows.iter().filter(|row| !has_effect(row.name, row.example)).map(|row| row.name).collect();
    assert_eq!(idle, ["id", "ipv4", "ipv6"]);
    assert_eq!(TABLE.rows.iter().filter(|row| !row.name.contains('/')).count(), 39);
    assert_eq!(variables().count(), 13);
    for row in port_rows() {
        assert!(has_effect(&format!("{PORT_PREFIX}web.{}", row.name), row.example), "{}", row.name);
    }
}

#[test]
fn the_manual_has_the_table_and_the_variables() {
    let manual = include_str!("../../../../docs/reference/hetzner-load-balancers.md");
    assert!(manual.contains(&TABLE.markdown()), "it should have:\n{}", TABLE.markdown());
    for (variable, _) in variables() {
        assert!(
            manual.contains(&format!("`{}`", variable.trim_start_matches("HCLOUD_LOAD_BALANCERS_"))),
            "{variable}"
        );
    }
}

#[test]
fn a_settled_balancer_needs_nothing_and_a_bad_value_holds_the_targets_only_if_it_decides_them() {
    let settled = Case::settled().plan();
    assert_eq!((settled.writes, settled.codes), (vec![], vec![]));
    let takes_anything = ["id", "ipv4", "ipv6", "http-certificates", "kubemoor.dev/take-over"];
    for row in TABLE.rows.iter().filter(|row| !takes_anything.contains(&row.name)) {
        let bad = Case { servers: vec![6, 7], ..Case::settled() }.with(row.name, "no\tway");
        let mut summaries = bad.summaries();
        summaries.retain(|summary| !summary.starts_with("mark "));
        let follows = !["node-selector", "use-private-ip"].contains(&row.name);
        let expected = Vec::from_iter(follows.then_some("add Node n6 (server 6) as a target"));
        assert!(
            summaries == expected && bad.plan().codes == [Code::AnnotationInvalid],
            "{}: {:?}",
            row.name,
            bad.plan()
        );
        assert_eq!(
            Case { balancer: None, ..bad.with("network-zone", "eu-central").with(row.name, "no\tway") }
                .summaries(),
            [""; 0]
        );
    }
}

#[test]
fn a_bad_value_keeps_what_the_listener_has_and_the_other_settings_are_applied() {
    let secure = json!({
        "listen_port": 443, "destination_port": 30443, "protocol": "https", "proxyprotocol": true,
        "http": { "certificates": [1, 4711], "redirect_http": true },
        "health_check": { "protocol": "http", "port": 8080, "interval": 15, "timeout": 10, "retries": 2, "http": { "tls": true } },
    });
    let good = [
        ("protocol", "https"),
        ("uses-proxyprotocol", "true"),
        ("http-certificates", "shop,blog"),
        ("http-redirect-http", "true"),
        ("health-check-protocol", "https"),
        ("health-check-port", "8080"),
        ("health-check-retries", "2"),
    ];
    let served = good
        .iter()
        .fold(Case::settled().having("/services/0", secure), |case, (name, value)| case.with(name, value));
    assert_eq!(served.summaries(), [""; 0]);
    for (name, _) in good {
        for key in [name.to_owned(), format!("{PORT_PREFIX}web.{name}")] {
            let bad = served.clone().with(&key, "shop,oops");
            assert!(bad.plan().has_error && bad.summaries().is_empty(), "{key}: {:?}", bad.plan());
            assert_eq!(
                bad.with("health-check-interval", "20s").summaries(),
                ["change the listener on port 443: health_check.interval=20"],
                "{key}"
            );
        }
    }
    assert_eq!(served.with("protocol", "htps").having("/services", json!([])).summaries(), [""; 0]);
}

#[test]
fn source_ranges_keep_a_port_from_being_opened_to_the_public_and_close_none() {
    let published = Case { servers: vec![6, 7], ..Case::settled().restricted() };
    assert!(published.plan().has_error);
    assert_eq!(published.summaries(), ["add Node n6 (server 6) as a target"]);

    let bare = Case::settled().restricted().having("/services", json!([]));
    assert_eq!(bare.summaries(), [""; 0]);
    assert_eq!(Case { balancer: None, ..bare.clone().with("location", "fsn1") }.summaries(), [""; 0]);
    let private = bare.with("use-private-ip", "true").having("/targets/0/use_private_ip", json!(true));
    let private = private.having("/public_net/enabled", json!(false));
    assert!(private.summaries()[0].starts_with("add a listener"));
    assert_eq!(private.with("disable-public-network", "false").summaries(), [""; 0]);
}

#[test]
fn without_budget_a_balancer_gets_a_few_targets_and_small_changes_go_ahead() {
    let poor =
        |servers: &[u64]| Case { servers: servers.into(), has_budget_for_bulk: false, ..Case::settled() };
    assert_eq!((poor(&[7, 8, 9, 10]).summaries().len(), poor(&[7, 8, 9, 10]).plan().codes), (3, vec![]));
    let many = poor(&Vec::from_iter(7..20));
    assert_eq!((many.summaries().len(), many.plan().codes), (2, vec![Code::CloudRateLimited]));
    assert_eq!(Case { has_budget_for_bulk: true, ..many }.summaries().len(), 12);

    let full = poor(&Vec::from_iter(10..20)).having("/load_balancer_type/max_targets", json!(4));
    let full = full.having("/targets", (1..=4).map(|id| json!({ "server": { "id": id } })).collect());
    assert_eq!(
        full.summaries().iter().map(|what| &what[..3]).collect::<Vec<_>>(),
        ["rem", "rem", "rem", "add", "add", "add"]
    );
}

#[test]
fn a_deprecated_type_is_told_of() {
    let kind = json!({ "id": 1, "name": "lb11", "max_targets": 25, "deprecation": { "unavailable_after": "2027-01-01T00:00:00Z" } });
    let outcome = Case::settled().having("/load_balancer_type", kind).plan();
    assert_eq!((outcome.codes, outcome.has_error), (vec![Code::SettingUnsupported], false));
}

#[test]
fn a_bad_value_does_not_stop_a_deletion_but_a_doubt_about_foreign_listeners_keeps_the_balancer() {
    let leaving = Case { intent: Intent::Release, ..Case::settled() };
    assert!(leaving.clone().with("protocol", "udp").plan().writes[0].0.starts_with("delete"));
    let kept = leaving.with("kubemoor.dev/keep-foreign", "ture").plan();
    assert!(
        kept.codes == [Code::BalancerLeftBehind]
            && kept.writes.iter().all(|(what, _)| what.contains("marks off"))
    );
}

#[test]
fn a_restored_copy_of_the_cluster_does_not_touch_the_original_s_balancer() {
    let copy =
        Case::settled().having("/labels/kubemoor.dev~1cluster", json!("them")).having("/targets", json!([]));
    assert_eq!((copy.plan().writes, copy.plan().codes), (vec![], vec![Code::BalancerTaken]));
    assert_eq!(Case { intent: Intent::Release, ..copy }.plan().writes, []);
}

#[test]
fn the_health_check_follows_the_listener_once_it_is_tuned_and_keeps_its_timeout_within_its_interval() {
    let http = Case::settled().with("protocol", "http");
    assert_eq!(http.check()["protocol"], "tcp");
    let tuned = http.clone().with("health-check-interval", "5").check();
    assert_eq!(
        tuned,
        json!({ "protocol": "http", "http": {}, "port": 30443, "interval": 5, "timeout": 5, "retries": 3 })
    );
    assert_eq!(http.clone().with("health-check-protocol", "HTTPS").check()["http"], json!({ "tls": true }));
    assert_eq!(http.with("health-check-http-path", "/ready").plan().codes, [Code::SettingUnsupported]);
}

#[test]
fn new_targets_come_before_old_ones_go_unless_there_is_no_room() {
    let replaced = Case::settled().having("/targets/0/server/id", json!(8));
    let verbs =
        |case: &Case| case.plan().writes.iter().map(|(what, _)| what[..3].to_owned()).collect::<Vec<_>>();
    assert_eq!(verbs(&replaced), ["add", "rem"]);
    assert_eq!(verbs(&replaced.having("/load_balancer_type/max_targets", json!(1))), ["rem", "add"]);
}

#[test]
fn a_slip_in_a_port_s_annotation_is_named() {
    for key in ["port-444.protocol", "port-443.protocl", "port-443.location", "port-443"] {
        let outcome = Case::settled().with(&format!("kubemoor.dev/{key}"), "http").plan();
        assert_eq!((outcome.writes, outcome.codes), (vec![], vec![Code::AnnotationUnknown]), "{key}");
    }
}

#[test]
fn a_working_target_is_not_taken_out_for_one_that_cannot_come_in() {
    let dark = Case::settled()
        .having("/public_net/enabled", json!(false))
        .having("/targets/0/use_private_ip", json!(true));
    assert_eq!((dark.summaries(), dark.plan().codes), (vec![], vec![Code::BalancerMisconfigured]));
    let half_way = Case { servers: vec![6, 7], ..Case::settled().with("use-private-ip", "true") };
    assert_eq!(half_way.summaries(), ["add Node n6 (server 6) as a target"]);
    assert_eq!(Case::settled().with("private-ipv4", "10.0.0.1").summaries(), [""; 0]);
}

#[test]
fn on_another_s_balancer_what_was_there_is_never_claimed_or_removed() {
    let guest = Case::settled().with("kubemoor.dev/keep-foreign", "true").having("/labels", json!({}));
    let marks = json!({ "kubemoor.dev/service-uid": "uid", "kubemoor.dev/cluster": "us" });
    assert_eq!(guest.plan().writes[0].1["labels"], marks);
    assert_eq!(guest.clone().having("/labels", marks).with("node-selector", "none").summaries(), [""; 0]);

    let behind_selector = json!([{ "type": "label_selector", "targets": [{ "server": { "id": 7 } }] }]);
    let marks = json!({ "kubemoor.dev/service-uid": "uid", "kubemoor.dev/has-target-7": "" });
    let leaving = Case {
        intent: Intent::Release,
        ..guest.having("/labels", marks).having("/targets", behind_selector)
    };
    assert!(leaving.summaries()[0].starts_with("take the marks off"));
}

#[test]
fn the_local_check_replaces_old_statuses_and_yields_to_a_check_that_was_described() {
    let local = Case::settled().with("protocol", "http").with("health-check-interval", "20s").local();
    assert_eq!(
        (&local.check()["port"], &local.check()["http"]["status_codes"]),
        (&json!(31000), &json!(["2??", "3??"]))
    );
    assert_eq!(local.with("http-status-codes", "401").check()["port"], 30443);
}

#[test]
fn port_80_serves_until_it_can_redirect_and_a_failed_renewal_is_told_and_retried() {
    let mut case = Case::settled().having("/services/0/listen_port", json!(80));
    case.service.spec.ports.push(ServicePort { port: 80, ..case.service.spec.ports[0].clone() });
    let case =
        case.with("protocol", "https").with("http-redirect-http", "true").with("certificate-type", "managed");
    let case = case.with("http-managed-certificate-domains", "example.com");
    assert_eq!(case.summaries(), ["order a certificate for example.com"]);

    let certificate = json!({
        "id": 2, "name": "own", "created": "2026-01-01T00:00:00Z", "domain_names": ["example.com"], "used_by": [{}],
        "labels": { "hcloud-ccm/service-uid": "uid" }, "status": { "issuance": "completed", "renewal": "failed" },
    });
    let issued = Case { certificate: Some(certificate), ..case };
    assert_eq!(issued.summaries()[..2], ["retry certificate \"own\"", "remove the listener on port 80"]);
    assert_eq!(issued.plan().codes, [Code::CertificateFailed]);
}

#[test]
fn a_replacement_certificate_loses_its_number_once_the_name_is_free() {
    let renames = |wanted: &str, name: &str| {
        let certificate = json!({
            "id": 2, "name": name, "created": "2026-01-01T00:00:00Z", "domain_names": ["example.com"], "used_by": [{}],
            "labels": { "hcloud-ccm/service-uid": "uid" }, "status": { "issuance": "completed", "renewal": "scheduled" },
        });
        let case = Case::settled().with("protocol", "https").with("certificate-type", "managed");
        let case = case.with("http-managed-certificate-domains", "example.com");
        let case =
            Case { certificate: Some(certificate), ..case.with("http-managed-certificate-name", wanted) };
        case.summaries()
            .iter()
            .any(|summary| *summary == format!("rename certificate {name:?} to {wanted:?}"))
    };
    assert!(renames("web", "web-2"));
    assert!(!renames("shop", "shop-2"), "another certificate has that name");
    assert!(!renames("web", "web-by-hand") && !renames("web", "web"));
}
