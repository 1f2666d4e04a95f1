//! A cluster's routes through a restart, a restore drill and a hung Node. OpenStack tells the same story.

use kube::ResourceExt;
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::Controller;

const RECORD: &str = "kubemoor.dev/routes";
/// Outlasts the time for which a process that has just started does not believe `Ready`.
const SETTLING_PERIODS: u32 = 10;

/// A cloud with the servers `node-1` to `node-8`.
pub struct Drill<'a> {
    pub k8s: &'a TestCluster,
    /// With routes on, but no `--cluster-cidr`.
    pub launch: &'a dyn Fn() -> Launch,
    pub address: fn(u8) -> String,
    /// Each as `10.244.1.0/24 via 192.0.2.1`.
    pub routes: &'a dyn Fn() -> Vec<String>,
}

impl Drill<'_> {
    fn start(&self) -> Controller {
        (self.launch)().arg("--leader-elect=false").arg("--cluster-cidr=10.244.0.0/16").start()
    }

    async fn join(&self, server: u8, cidr: u8) {
        self.k8s.add(joining(&format!("node-{server}")).pod_cidr(format!("10.244.{cidr}.0/24"))).await;
    }

    async fn delete(&self, servers: &[u8]) {
        for server in servers {
            self.k8s.nodes.delete(&format!("node-{server}"), &Default::default()).await.unwrap();
        }
    }

    fn route(&self, (cidr, server): (u8, u8)) -> String {
        format!("10.244.{cidr}.0/24 via {}", (self.address)(server))
    }

    /// Each route is given as its CIDR's number and its server's.
    async fn has_routes(&self, expected: &[(u8, u8)]) {
        let expected: Vec<_> = expected.iter().map(|&route| self.route(route)).collect();
        let check = async || {
            let mut routes = (self.routes)();
            routes.sort();
            ensure!(routes == expected, "{routes:?}");
            Ok(())
        };
        eventually(&format!("the routes {expected:?}"), PATIENCE, check).await;
    }

    async fn has_recorded(&self, route: (u8, u8)) {
        let route = self.route(route);
        let check = async || {
            let nodes = self.k8s.nodes.list(&Default::default()).await?;
            let records = nodes.iter().filter_map(|node| node.annotations().get(RECORD));
            ensure!(records.filter(|record| record.contains(&route)).count() == 3);
            Ok(())
        };
        eventually(&format!("three Nodes to record {route}"), PATIENCE, check).await;
    }

    async fn assert_writes_nothing(&self, kubemoor: &Controller) {
        kubemoor.periods(SETTLING_PERIODS).await;
        let log = kubemoor.process.log();
        assert!(!log.contains("done: ") && !log.contains("could not "), "{log}");
    }

    pub async fn run(&self) {
        let k8s = self.k8s;
        for server in 1..=3 {
            self.join(server, server).await;
        }
        let kubemoor = self.start();
        self.has_routes(&[(1, 1), (2, 2), (3, 3)]).await;
        assert!(kubemoor.process.log().contains("done: add route"));
        drop(kubemoor);

        // Without --cluster-cidr, only the Node that lacks its route has an error.
        self.join(4, 4).await;
        let kubemoor = (self.launch)().arg("--leader-elect=false").start();
        let unrouted = k8s.finding("node-4", "RouteMissing", &["10.244.4.0/24", "give --cluster-cidr"]).await;
        assert!(!unrouted.is_synced && unrouted.network_unavailable.is_empty(), "{unrouted:#?}");
        k8s.synced("node-1").await;
        drop(kubemoor);
        let kubemoor = self.start();
        self.has_recorded((4, 4)).await;
        self.has_routes(&[(1, 1), (2, 2), (3, 3), (4, 4)]).await;
        drop(kubemoor);

        // While Kubemoor is down, a Node is deleted whose server lives on, and the next gets its pod CIDR.
        self.delete(&[4]).await;
        self.join(5, 4).await;
        let kubemoor = self.start();
        self.has_routes(&[(1, 1), (2, 2), (3, 3), (4, 5)]).await;
        self.has_recorded((4, 5)).await;
        k8s.synced("node-5").await;

        // After the snapshot, production gives a pod CIDR to another Node.
        let snapshot = k8s.nodes.list(&Default::default()).await.unwrap();
        self.delete(&[3]).await;
        self.join(6, 3).await;
        let production = [(1, 1), (2, 2), (3, 6), (4, 5)];
        self.has_routes(&production).await;
        k8s.until("node-6", "its route", |node| node.network_unavailable == "False RouteCreated").await;
        drop(kubemoor);

        self.delete(&[1, 2, 5, 6]).await;
        for mut node in snapshot {
            node.metadata.resource_version = None;
            k8s.nodes.create(&Default::default(), &node).await.unwrap();
            k8s.set_ready(&node.name_any(), Ready::Unknown).await;
        }
        let copy = self.start();
        k8s.finding("node-3", "RouteLeftAlone", &["restored copy"]).await;
        self.delete(&[3, 5]).await;
        self.join(7, 3).await;
        let opt_in =
            format!("annotate --overwrite node node-7 kubemoor.dev/replace-route={}", (self.address)(6));
        k8s.finding("node-7", "RouteBlocked", &["restored copy", "no Ready Node", &opt_in]).await;
        copy.logs("were made for Nodes which are gone are not removed").await;
        self.assert_writes_nothing(&copy).await;
        drop(copy);
        self.delete(&[1, 2]).await;
        let copy = self.start();
        self.assert_writes_nothing(&copy).await;
        self.has_routes(&production).await;

        k8s.kubectl(&opt_in.split(' ').collect::<Vec<_>>(), "").await.ok();
        self.has_routes(&[(1, 1), (2, 2), (3, 7), (4, 5)]).await;
        k8s.synced("node-7").await;

        // The only Node hangs, and a new one joins.
        k8s.set_ready("node-7", Ready::Unknown).await;
        self.join(8, 8).await;
        self.has_routes(&[(1, 1), (2, 2), (3, 7), (4, 5), (8, 8)]).await;
        k8s.until("node-8", "its route", |node| node.network_unavailable == "False RouteCreated").await;
    }
}
