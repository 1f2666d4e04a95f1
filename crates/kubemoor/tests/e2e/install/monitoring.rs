//! Alerts and the dashboard ask only for what a running Kubemoor serves.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::hetzner::balancers::{cluster, serving};

/// The words of PromQL that the queries use.
const LANGUAGE: &str = "absent and by histogram_quantile max min rate sum unless m __rate_interval";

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
    kubemoor.periods(2).await;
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
async fn the_monitor_finds_the_service_whose_name_the_alerts_take_for_the_job() {
    let on = json!({"enabled": true});
    let values = values(json!({"metrics": {"serviceMonitor": on, "prometheusRule": on}}));
    let text = helm(&["template", "cloud"], &values, None).await.ok();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let [service, monitor, rules] =
        ["Service", "ServiceMonitor", "PrometheusRule"].map(|kind| of_kind(&objects, kind)[0]);

    for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][key], *value);
    }
    assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    let job = format!("{{job={}", service["metadata"]["name"]);
    for rule in rules["spec"]["groups"][0]["rules"].as_array().unwrap() {
        let query = rule["expr"].as_str().unwrap();
        assert!(query.contains(&job) && query.matches(&job).count() == query.matches('{').count(), "{query}");
    }
}
