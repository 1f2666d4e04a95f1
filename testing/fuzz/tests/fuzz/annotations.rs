//! A Service's annotations and selectors, planned against one read of a simulated cloud. No step is run.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::{Demand, Inventory};
use kubemoor_core::cluster::{Node, Protocol, Service, ServicePort, ServiceSpec};
use kubemoor_core::services::{ClusterIdentity, Intent, NodeCandidates, Request};
use kubemoor_core::services::{ObservedBalancers, reviewed_plan};
use kubemoor_core::{Code, Settings, Severity, World};
use kubemoor_hetzner::Hetzner;
use kubemoor_openstack::OpenStack;
use kubemoor_provider::ObserveRequest;
use kubemoor_sim::{HetznerSim, OpenStackSim};

use super::*;

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const SELECTOR_WORDS: &str = "in notin == != > < a.io/ () ,,";

/// A cloud with one Node.
struct Scene {
    observed: Arc<dyn ObservedBalancers>,
    world: World,
}

fn identity() -> ClusterIdentity {
    ClusterIdentity { name: "kubernetes".into(), id: "us".into(), ..ClusterIdentity::default() }
}

fn service(annotations: BTreeMap<String, String>) -> Service {
    let port = ServicePort { name: "web".into(), protocol: Protocol::Tcp, port: 443, node_port: Some(30443) };
    let spec = ServiceSpec { is_load_balancer: true, ports: vec![port], ..ServiceSpec::default() };
    Service {
        namespace: "default".into(),
        name: "a".into(),
        uid: "uid".into(),
        annotations,
        spec,
        ..Service::default()
    }
}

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
    async fn hetzner() -> Self {
        let sim = HetznerSim::start(kubemoor_sim::hetzner::Hetzner::seeded(1)).await.unwrap();
        let variables =
            sim.cloud_env().into_iter().chain([("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1".into())]);
        Self::of(load(&Hetzner::default(), &variables.collect())).await
    }

    async fn openstack() -> Self {
        let sim = OpenStackSim::start(kubemoor_sim::openstack::OpenStack::default()).await.unwrap();
        sim.edit(|cloud| {
            cloud.region().set_up_project("192.0.2.0/24");
            cloud.region().add_server(kubemoor_sim::openstack::Server::new("a").ip("192.0.2.10"));
        });
        let config = sim.cloud_config();
        Self::of(load(&OpenStack { config_file: Some("f".into()) }, &with_files([("f", config.as_bytes())])))
            .await
    }

    async fn of(loaded: Loaded<Accounts>) -> Self {
        let (account, mut world) = (loaded.value.unwrap().remove(0), World::default());
        let demand = Demand::new(&account.profile(), &world.cluster, &Settings::default(), true);
        let inventory = Inventory::new(account.list(&demand).await.unwrap(), NOW);
        let instance = &inventory.instances()[0];
        let node = Node {
            name: instance.name.clone(),
            provider_id: account.profile().conventions.provider_ids(instance).into_iter().next(),
            addresses: instance.addresses.clone(),
            labels: pairs("tier=edge\nsize=4").into_iter().collect(),
            ..Node::default()
        };
        world.cluster.upsert(node, NOW);
        world.set_accounts([account.profile()]);
        world.record_inventory(account.profile(), inventory);
        let (services, period) = (vec![service(BTreeMap::new())], Duration::from_secs(30));
        let request = ObserveRequest { services, identity: identity(), is_routine: false, period };
        Self { observed: account.balancers().unwrap().observe(&request).await.unwrap(), world }
    }

    fn plan(&self, annotations: BTreeMap<String, String>) -> Outcome {
        let Self { observed, world } = self;
        let (service, identity, nodes) = (&service(annotations), &identity(), &NodeCandidates::of(world));
        let request =
            Request { service, intent: Intent::Serve, identity, nodes, refused_nodes: &[], world, now: NOW };
        let (assessment, steps) = reviewed_plan(&**observed, &request);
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
        assert!(
            reviewed_plan(&**observed, &Request { intent: Intent::Release, ..request }).1.is_empty(),
            "it deletes what is not its own"
        );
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

#[tokio::test]
async fn hetzner_annotations() {
    let page = include_str!("../../../../docs/hetzner-load-balancers.md");
    Scene::hetzner().await.fuzz_annotations(page, "load-balancer.hetzner.cloud/");
}

#[tokio::test]
async fn octavia_annotations() {
    let page = include_str!("../../../../docs/octavia.md");
    Scene::openstack().await.fuzz_annotations(page, "loadbalancer.openstack.org/");
}

#[tokio::test]
async fn hetzner_selectors() {
    let seeds = ["tier in (core, edge),!gpu", "size>3, a.io/role!=x"];
    Scene::hetzner().await.fuzz_selectors("load-balancer.hetzner.cloud/node-selector", &seeds);
}

#[tokio::test]
async fn octavia_selectors() {
    Scene::openstack().await.fuzz_selectors("loadbalancer.openstack.org/node-selector", &["tier=edge, size"]);
}
