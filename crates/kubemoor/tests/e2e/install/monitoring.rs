//! Alerts and the dashboard ask only for what a running Kubemoor serves.

use std::collections::{BTreeMap, BTreeSet};

use kubemoor_testbed::Program;
use kubemoor_testbed::fixtures::NodeBuilder;

use super::*;
use crate::harness::Controller;
use crate::hetzner::balancers::{cluster, serving};
use crate::hetzner::joining;

/// The words of PromQL that the queries use.
const LANGUAGE: &str = "absent and by histogram_quantile max min or rate sum unless vector m __rate_interval";

/// The names in a query, a template or a series, without what is in quotes.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let words = text
        .split('"')
        .step_by(2)
        .flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    words.map(|word| word.trim_start_matches(|c: char| c.is_ascii_digit())).filter(|word| !word.is_empty())
}

/// The names that `query` or `shown` use, and that are neither a served metric nor a label of one in the query.
fn unknown<'a>(served: &BTreeMap<&str, BTreeSet<&str>>, query: &'a str, shown: &[&'a str]) -> Vec<&'a str> {
    let labels: BTreeSet<_> = names(query).filter_map(|name| served.get(name)).flatten().copied().collect();
    let is_known = |name: &&str| {
        served.contains_key(name)
            || labels.contains(name)
            || *name == "job"
            || LANGUAGE.split(' ').any(|word| word == *name)
    };
    names(query).chain(shown.iter().copied()).filter(|name| !is_known(name)).collect()
}

/// The name that follows each `marker` in a template.
fn after<'a>(marker: &'a str, template: &'a Value) -> impl Iterator<Item = &'a str> {
    template.as_str().unwrap().split(marker).skip(1).filter_map(|rest| names(rest).next())
}

#[tokio::test]
async fn every_metric_and_label_in_the_alerts_and_the_dashboard_is_served() {
    // Only Hetzner has a rate budget.
    let (k8s, sim) = cluster(1, 1).await;
    let kubemoor = serving(&k8s, &sim).start();
    k8s.synced("node-1").await;
    // A code has a series only once it has been raised.
    k8s.add(joining("stray")).await;
    kubemoor.metric_until("kubemoor_faults", |count| count > 0.0).await;
    let scraped = kubemoor.answers("/metrics", None, 200).await;
    let mut served = BTreeMap::<_, BTreeSet<_>>::new();
    for (series, _) in
        scraped.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '))
    {
        let mut names = names(series);
        served.entry(names.next().unwrap()).or_default().extend(names);
    }
    assert_eq!(
        unknown(&served, r#"max by (zone) (kubemoor_node{job="a"})"#, &["code"]),
        ["zone", "kubemoor_node", "code"]
    );

    let on = json!({"enabled": true});
    let objects =
        render(&values(json!({"metrics": {"serviceMonitor": on, "prometheusRule": on, "dashboard": on}})))
            .await;
    let rules = of_kind(&objects, "PrometheusRule")[0]["spec"]["groups"][0]["rules"].as_array().unwrap();
    let dashboard = of_kind(&objects, "ConfigMap")[0]["data"]["kubemoor.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());

    let alerts = rules.iter().map(|rule| {
        let texts = rule["annotations"].as_object().unwrap().values();
        (&rule["expr"], texts.flat_map(|text| after("$labels.", text)).collect::<Vec<_>>())
    });
    let panels = targets.map(|target| (&target["expr"], after("{{", &target["legendFormat"]).collect()));
    let queries: Vec<_> = alerts.chain(panels).collect();
    assert!(queries.len() > 20);
    for (query, shown) in queries {
        assert_eq!(unknown(&served, query.as_str().unwrap(), &shown), [""; 0], "{query}");
    }
}

#[tokio::test]
async fn each_monitor_finds_a_service_whose_name_the_alerts_take_for_the_job() {
    let on = json!({"enabled": true});
    let values = values(json!({"csi": on, "metrics": {"serviceMonitor": on, "prometheusRule": on}}));
    let text = helm(&["template", "cloud"], &values, None).await.ok();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();

    let (services, monitors) = (of_kind(&objects, "Service"), of_kind(&objects, "ServiceMonitor"));
    assert_eq!((services.len(), monitors.len()), (2, 2));
    for (service, monitor) in services.iter().zip(monitors) {
        for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(service["metadata"]["labels"][key], *value);
        }
        assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    }
    let jobs: Vec<_> =
        services.iter().map(|service| format!("{{job={}", service["metadata"]["name"])).collect();
    for rule in of_kind(&objects, "PrometheusRule")[0]["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let query = rule["expr"].as_str().unwrap();
        let known: usize = jobs.iter().map(|job| query.matches(job).count()).sum();
        assert!(known > 0 && known == query.matches('{').count(), "{query}");
    }
}

/// Runs Prometheus with the chart's rules until exactly the `expected` alerts are pending, each as its name and any
/// code. It scrapes `kubemoor`, and has the `added` series besides: a name, labels and a value.
async fn assert_alerts(kubemoor: &Controller, added: &[(&str, Value, &str)], expected: &[&str]) {
    let dir = ScratchDir::new().unwrap();
    let record = |(name, labels, value): &(&str, Value, &str)| json!({"record": format!("kubemoor_{name}"), "labels": labels, "expr": format!("vector({value})")});
    let added = json!({"groups": [{"name": "added", "rules": Value::from_iter(added.iter().map(record))}]});
    let config = json!({
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [in_checkout("charts/kubemoor/files/alerts.yaml"), dir.write("added.yaml", added.to_string()).unwrap()],
        "scrape_configs": [{"job_name": "kubemoor", "static_configs": [{"targets": [format!("{}:8233", kubemoor.address)]}]}],
    });
    let address = format!("{}:9090", kubemoor.address);
    let _prometheus = Program::new(tools::locate(Tool::Prometheus).unwrap())
        .flag("--config.file", dir.write("config.yaml", config.to_string()).unwrap())
        .flag("--storage.tsdb.path", dir.path().join("data"))
        .flag("--web.listen-address", &address)
        .spawn(dir.path().join("prometheus.log"))
        .unwrap();
    // Until the first scrape there is no leader, so no list is taken for the answer too early.
    let check = async || {
        let (_, answer) = kubemoor.fetch(&format!("http://{address}/api/v1/rules?type=alert"), None).await?;
        let answer: Value = serde_json::from_str(&answer)?;
        let groups = answer["data"]["groups"].as_array().into_iter().flatten();
        let rules: Vec<_> = groups.flat_map(|group| group["rules"].as_array().unwrap()).collect();
        ensure!(!rules.is_empty() && rules.iter().all(|rule| rule["health"] == "ok"), "{answer}");
        let alerts = rules.iter().flat_map(|rule| rule["alerts"].as_array().unwrap());
        let brief = |alert: &Value| {
            let parts = ["alertname", "code"].map(|label| alert["labels"][label].as_str());
            parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        let pending: BTreeSet<_> = alerts.map(brief).collect();
        ensure!(pending.iter().eq(expected), "{pending:#?}");
        Ok(())
    };
    eventually("the alerts", PATIENCE, check).await;
}

#[tokio::test]
async fn a_plain_takeover_raises_no_alert_in_prometheus_and_each_fault_raises_its_own() {
    // This is the Go controller's role, and there is no definition of NodeGroups.
    let (k8s, sim) = cluster(1, 1).await;
    k8s.add(NodeBuilder::new("elsewhere").provider_id("aws:///i-1")).await;
    let kubemoor = serving(&k8s, &sim).start();
    k8s.synced("node-1").await;
    kubemoor.metric_until("kubemoor_findings", |count| count == 2.0).await;
    assert_alerts(&kubemoor, &[], &[]).await;

    let fault = |job: &str, code: &str| ("faults", json!({"job": job, "code": code}), "1");
    let account = |name: &str| json!({"job": "kubemoor", "account": name});
    let driver = "kubemoor-csi-controller";
    let added = [
        fault("kubemoor", "InstanceStateUnknown"),
        fault("kubemoor", "BalancerLeaked"),
        fault(driver, "DiskAttachedTwice"),
        fault(driver, "DiskLeaked"),
        fault(driver, "AttachFailed"),
        ("cloud_up", account("down"), "0"),
        ("cloud_up", account("slow"), "1"),
        ("inventory_age_seconds", account("slow"), "7200"),
        ("cloud_rate_budget_remaining", account("slow"), "1"),
        ("cloud_rate_budget_limit", account("slow"), "100"),
        ("nodes_stuck", account("slow"), "1"),
        (
            "kubernetes_writes_total",
            json!({"job": "kubemoor", "kind": "other", "outcome": "failed"}),
            "time()",
        ),
    ];
    let expected = [
        "KubemoorBalancerLeaked",
        "KubemoorCloudUnreachable",
        "KubemoorDiskLeaked",
        "KubemoorFinding BalancerLeaked",
        "KubemoorFinding InstanceStateUnknown",
        "KubemoorHostDown",
        "KubemoorInventoryStale",
        "KubemoorNodesStuck",
        "KubemoorRateBudgetLow",
        "KubemoorVolumeInDanger DiskAttachedTwice",
        "KubemoorVolumesFailing AttachFailed",
        "KubemoorWritesFailing",
    ];
    assert_alerts(&kubemoor, &added, &expected).await;
}
