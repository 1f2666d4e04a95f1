//! Every annotation and every key has an effect.

use super::*;

/// Starting states, chosen so that every setting changes the plan in at least one of them.
fn scenes() -> Vec<Scene> {
    let by_hand = |scene: &mut Scene| scene.balancers[0]["name"] = json!("by-hand");
    let guest = |scene: &mut Scene| {
        scene.balancers[0]["name"] = json!("kube_service_kubernetes_shop_owner");
        scene.balancers[0]["tags"] = json!(["kube_service_kubernetes_shop_owner", MARK]);
    };
    vec![
        fresh(),
        fresh().configured("create-monitor = true"),
        settled(),
        settled().deleted(),
        settled().annotated("proxy-protocol", "v1"),
        settled().annotated("proxy-protocol", "v1").configured("enable-ingress-hostname = true"),
        settled().with(|scene| (scene.members, scene.floating_ips) = (json!([]), json!([]))),
        settled().with(|scene| scene.floating_ips[0]["port_id"] = Value::Null),
        settled().with(by_hand).annotated("load-balancer-id", BALANCER).deleted(),
        settled().with(guest).annotated("load-balancer-id", BALANCER),
        settled().unmarked().with(|scene| scene.nodes.clear()),
        settled().with(|scene| (scene.floating_ips, scene.external_networks) = (json!([]), &["e1", "e2"])),
        settled().unrecorded().with(|scene| scene.service.spec.has_client_ip_affinity = true),
        settled().joined().with(|scene| scene.nodes[0].readiness = Readiness::Silent),
        fresh()
            .configured("lb-provider = ovn")
            .with(|scene| scene.service.spec.source_ranges = vec!["192.0.2.0/24".into()]),
    ]
}

fn has_effect(scenes: Vec<Scene>, change: impl Fn(Scene) -> Scene) -> bool {
    scenes.into_iter().any(|scene| {
        let (before, after) = (scene.plan(), change(scene).plan());
        !after.said.contains("Annotation") && (before.calls, before.ingress) != (after.calls, after.ingress)
    })
}

#[test]
fn each_annotations_example_changes_the_plan() {
    for row in TABLE.rows {
        let scenes = scenes().into_iter().map(|scene| {
            scene.configured(&format!("[LoadBalancerClass \"dmz\"]\nsubnet-id = {}", subnet("02")))
        });
        assert!(has_effect(scenes.collect(), |scene| scene.annotated(row.name, row.example)), "{}", row.name);
    }
}

#[test]
fn the_manual_has_the_table() {
    let (manual, table) = (include_str!("../../../../../../docs/reference/octavia.md"), TABLE.markdown());
    assert!(manual.contains(&table), "docs/reference/octavia.md should have:\n{table}");
}

#[test]
fn each_key_of_the_config_changes_the_plan() {
    let of_classes = [
        format!("subnet-id = {}", subnet("02")),
        format!("network-id = {}", network("02")),
        format!("member-subnet-id = {}", subnet("02")),
        format!("floating-network-id = {}", network("e2")),
        format!("floating-subnet-id = {}", subnet("e2")),
        "floating-subnet = !~pub.*".to_owned(),
        "floating-subnet-tags = dmz".to_owned(),
    ];
    let others = "lb-provider=ovn lb-method=SOURCE_IP internal-lb create-monitor monitor-delay=1m monitor-timeout=2s \
        monitor-max-retries=0x2 monitor-max-retries-down=4 manage-security-groups node-selector=edge cascade-delete=no \
        flavor-id=f availability-zone=east enable-ingress-hostname ingress-hostname-suffix=sslip.example \
        default-tls-container-ref=https://barbican.example/v1/secrets/1 max-shared-lb=1 provider-requires-serial-api-calls";
    for line in of_classes.iter().map(String::as_str).chain(others.split_whitespace()) {
        assert!(has_effect(scenes(), |scene| scene.configured(line)), "{line}");
    }
    for line in &of_classes {
        let class = format!("[LoadBalancerClass \"dmz\"]\n{line}");
        assert!(!has_effect(scenes(), |scene| scene.configured(&class)), "{line} holds outside its class");
        assert!(has_effect(scenes(), |scene| scene.configured(&class).annotated("class", "dmz")), "{line}");
    }
    let config = settled()
        .configured("enabled = \"false\"\ncontainer-store = external\nuse-octavia\nlb-version = v2")
        .balancing();
    assert!(!config.is_enabled && !config.certificates_are_in_barbican);
}

#[test]
fn a_bad_value_holds_back_only_its_setting_and_does_not_hold_up_deletion() {
    for (name, value) in [
        ("timeout-client-data", "5s"),
        ("connection-limit", "-2"),
        ("health-monitor-max-retries", "11"),
        ("proxy-protocol", "v3"),
        ("lb-method", "RANDOM"),
        ("subnet-id", "private"),
        ("load-balancer-id", "../pools"),
        ("node-selector", "env!=dev"),
        ("hostname", "https://shop.example"),
        ("floating-subnet", "~["),
        ("load-balancer-tags", "kube_service_other"),
    ] {
        let scene = settled().annotated(name, value);
        if ["load-balancer-id", "node-selector"].contains(&name) {
            scene.clone().joined().does(&[]).says("AnnotationInvalid");
        } else {
            scene.clone().holds_back("AnnotationInvalid");
        }
        fresh().annotated(name, value).halts("AnnotationInvalid");
        assert_eq!(scene.deleted().does(&["delete floating IP", "delete load balancer"]).said, "");
    }
    settled().annotated("proxy-protocol", "true").annotated("x-forwarded-for", "true").holds_back("both on");
    settled()
        .with(|scene| scene.service.spec.load_balancer_ip = Some("mine".into()))
        .holds_back("not an IP address");
    settled().annotated("member-subnet-id", &subnet("99")).joined().does(&[]).says("no such subnet");
    settled().annotated("class", "none").holds_back("no [LoadBalancerClass");
    settled()
        .annotated("keep-floatingip", "ture")
        .deleted()
        .does(&["detach floating IP 203.0.113.9 and keep", "delete load"]);
}

#[test]
fn a_bad_value_keeps_what_the_balancer_has_and_not_the_default() {
    let tuned = settled().with(|scene| {
        (scene.listener["connection_limit"], scene.listener["timeout_member_data"]) = (json!(9), json!(9));
        (scene.pool["protocol"], scene.pool["lb_algorithm"]) = (json!("PROXY"), json!("SOURCE_IP"));
        scene.monitor =
            json!({"id": "m", "type": "TCP", "delay": 9, "timeout": 3, "max_retries": 1, "max_retries_down": 3});
    });
    let names = "connection-limit timeout-member-data proxy-protocol lb-method enable-health-monitor health-monitor-delay";
    let bad = names.split(' ').fold(tuned, |scene, name| scene.annotated(name, "oops"));
    bad.clone().holds_back("AnnotationInvalid");
    bad.annotated("timeout-client-data", "7")
        .does(&["update the listener of port 80/TCP: timeout_client_data=7"]);
}

#[test]
fn an_empty_annotation_says_nothing_unless_it_undoes_the_config() {
    let blank = TABLE.rows.iter().fold(settled(), |scene, row| scene.annotated(row.name, ""));
    assert_eq!(blank.configured("default-tls-container-ref = x\nnode-selector = edge").does(&[]).said, "");
    let internal = "service.beta.kubernetes.io/openstack-internal-load-balancer";
    settled().configured("internal-lb").annotated(internal, "false").does(&["delete floating IP"]);
}

#[test]
fn the_class_beats_the_annotation_unless_the_service_is_internal() {
    let class = format!("[LoadBalancerClass \"c\"]\nsubnet-id = {}", subnet("02"));
    let is_on = |lines: &str, suffix| {
        let scene = fresh()
            .configured(lines)
            .configured(&class)
            .annotated("class", "c")
            .annotated("subnet-id", &subnet("03"));
        scene.plan().calls.contains(&subnet(suffix))
    };
    assert!(is_on("", "02") && is_on("internal-lb", "03"));
}

#[test]
fn a_setting_that_holds_only_at_creation_is_told_of_unless_it_is_the_configs() {
    for (name, value) in [
        ("network-id", network("02")),
        ("port-id", subnet("02")),
        ("flavor-id", subnet("02")),
        ("availability-zone", "east".to_owned()),
        ("floating-network-id", network("e2")),
        ("floating-subnet-id", subnet("e2")),
    ] {
        settled().annotated(name, &value).does(&[]).says("SettingImmutable");
    }
    let config =
        format!("flavor-id = f\nnetwork-id = {}\nfloating-network-id = {}", network("02"), network("e2"));
    assert_eq!(settled().configured(&config).does(&[]).said, "");
}
