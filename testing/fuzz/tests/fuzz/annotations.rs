//! A Service's annotations and selectors, planned against one read of a simulated cloud. No step is run.

use std::collections::BTreeSet;

use kubemoor_core::services::Intent;
use kubemoor_core::{Code, Severity};

use super::*;
use crate::scene::{Scene, service};

const SELECTOR_WORDS: &str = "in notin == != > < a.io/ () ,,";

/// Each `key=example` in a page's table, which other tests keep in step with the code.
fn examples(page: &str) -> Vec<String> {
    let (_, table) = page.split_once("| Annotation | Example | Effect |\n|---|---|---|\n").unwrap();
    let example = |row: &str| {
        let cells: Vec<_> = row.split('`').collect();
        format!("{}={}", cells[1], cells[3])
    };
    table.lines().take_while(|row| row.starts_with('|')).map(example).collect()
}

impl Scene {
    fn plan(&self, annotations: BTreeMap<String, String>) -> Outcome {
        let service = service(annotations);
        let (assessment, steps) = self.plan_service(&service, Intent::Serve);
        let said: String =
            assessment.findings.iter().map(|finding| format!("{} {}\n", finding.code, finding.fix)).collect();
        if assessment
            .findings
            .iter()
            .any(|one| (one.code, one.severity) == (Code::AnnotationInvalid, Severity::Error))
        {
            assert!(steps.is_empty(), "a Service with a bad annotation gets a new balancer: {said}");
            return Err(said);
        }
        for step in steps.iter() {
            assert_printable(&step.change.summary);
        }
        let keys: BTreeSet<_> = steps.iter().map(|step| &step.change.key).collect();
        assert_eq!(keys.len(), steps.len(), "two changes share a key: {steps:?}");
        assert!(self.plan_service(&service, Intent::Release).1.is_empty(), "it deletes what is not its own");
        Ok(format!("{said} {}", !steps.is_empty()))
    }

    fn fuzz_annotations(&self, page: &str, prefix: &str) {
        let plain = self.plan(BTreeMap::new()).unwrap();
        assert!(plain.ends_with("true"), "a plain Service gets no balancer: {plain}");
        let examples = examples(page);
        // The prefix is added afterwards, or most edits would only make the key another program's.
        let whole = |(key, value): (String, _)| {
            (if key.contains('/') { key } else { format!("{prefix}{key}") }, value)
        };
        let plan = |text: &str| self.plan(pairs(text).into_iter().map(whole).collect());
        let seeds: Vec<_> = examples.iter().map(String::as_str).filter(|one| plan(one).is_ok()).collect();
        // A line's end and a whole annotation, so that inputs come to have several.
        let words: String = examples.iter().map(|one| format!("{one}\n ")).collect();
        let words = &format!("{words}kubemoor.dev/port-443. kubemoor.dev/port-web. ~ !& 0x 1m30s");
        Target { seeds: &seeds, words, quick: 300 }.fuzz_text(plan);
    }

    /// Terms are independent, so two valid selectors make a valid one.
    fn fuzz_selectors(&self, key: &str, seeds: &[&str]) {
        let plan = |selector: &str| self.plan([(key.to_owned(), selector.to_owned())].into());
        Target { seeds, words: SELECTOR_WORDS, quick: 150 }.fuzz_text(|text| {
            let outcome = plan(text)?;
            assert!(text.trim().is_empty() || plan(&format!("{text}, tier=edge")).is_ok());
            Ok(outcome)
        });
    }
}

#[test]
fn hetzner_annotations() {
    let page = include_str!("../../../../docs/reference/hetzner-load-balancers.md");
    Scene::hetzner().fuzz_annotations(page, "load-balancer.hetzner.cloud/");
}

#[test]
fn octavia_annotations() {
    let page = include_str!("../../../../docs/reference/octavia.md");
    Scene::openstack().fuzz_annotations(page, "loadbalancer.openstack.org/");
}

#[test]
fn hetzner_selectors() {
    let seeds = ["tier in (core, edge),!gpu", "size>3, a.io/role!=x"];
    Scene::hetzner().fuzz_selectors("load-balancer.hetzner.cloud/node-selector", &seeds);
}

#[test]
fn octavia_selectors() {
    Scene::openstack().fuzz_selectors("loadbalancer.openstack.org/node-selector", &["tier=edge, size"]);
}
