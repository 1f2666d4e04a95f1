//! A cluster of two Nodes in a simulated project with a router, for load balancers and routes.

use anyhow::ensure;
use kubemoor_sim::openstack::{LoadBalancer, Region, Topology};
use kubemoor_testbed::eventually;

use super::*;
use crate::harness::{Launch, PATIENCE};

pub const A: &str = "192.0.2.10";
pub const B: &str = "192.0.2.11";
pub const C: &str = "192.0.2.12";

pub struct Fixture {
    pub k8s: TestCluster,
    pub sim: OpenStackSim,
    pub net: Topology,
}

/// The name of the balancer of a Service in `default`, and that Service's tag.
pub fn name_of(service: &str) -> String {
    format!("kube_service_kubernetes_default_{service}")
}

pub fn balancer_of<'r>(region: &'r mut Region, service: &str) -> &'r mut LoadBalancer {
    region.balancers.values_mut().find(|balancer| balancer.meta.name == name_of(service)).unwrap()
}

impl Fixture {
    pub async fn start() -> Self {
        let fixture = Self::on(TestCluster::start(rbac::openstack_ccm()).await).await;
        fixture.join("a", A).await;
        fixture.join("b", B).await;
        fixture
    }

    /// With no Nodes.
    pub async fn on(k8s: TestCluster) -> Self {
        let sim = OpenStackSim::start(OpenStack::default()).await.unwrap();
        Self { net: sim.edit(|cloud| cloud.region().set_up_project("192.0.2.0/24")), k8s, sim }
    }

    pub async fn join(&self, name: &str, ip: &str) -> String {
        join(&self.k8s, &self.sim, Server::new(name).ip(ip)).await
    }

    /// `settings` continue the config in `[LoadBalancer]`.
    pub fn launch(&self, settings: &str) -> Launch {
        self.k8s.launch("openstack", &self.config(settings)).arg("--leader-elect=false")
    }

    pub fn run(&self, settings: &str) -> Controller {
        self.launch(settings).start()
    }

    pub fn config(&self, settings: &str) -> String {
        format!("{}[LoadBalancer]\n{settings}\n", self.sim.cloud_config())
    }

    pub fn region<T>(&self, act: impl FnOnce(&mut Region) -> T) -> T {
        self.sim.edit(|cloud| act(cloud.region()))
    }

    pub fn balancer(&self, service: &str) -> LoadBalancer {
        self.region(|region| balancer_of(region, service).clone())
    }

    /// Waits until something in the region has the expected value.
    pub async fn sees<T, E>(&self, what: &str, look: impl Fn(&mut Region) -> T, expected: E)
    where
        T: PartialEq<E> + std::fmt::Debug,
    {
        let check = async || {
            let seen = self.region(&look);
            ensure!(seen == expected, "{seen:?}");
            Ok(())
        };
        eventually(what, PATIENCE, check).await;
    }

    /// Waits until the Service's balancer is ACTIVE and has these listeners, each written like
    /// `TCP 80 -> TCP 192.0.2.10 192.0.2.11`.
    pub async fn serves(&self, service: &str, expected: &[impl AsRef<str>]) {
        let look = |region: &mut Region| {
            let mut named = region.balancers.values().filter(|one| one.meta.name == name_of(service));
            named.find(|balancer| balancer.meta.provisioning_status == "ACTIVE").map(listeners)
        };
        let expected: Vec<_> = expected.iter().map(|line| line.as_ref().to_owned()).collect();
        self.sees(&format!("{service} to have {expected:?}"), look, Some(expected.clone())).await;
    }

    pub async fn has_members(&self, service: &str, addresses: &[&str]) {
        self.serves(service, &[format!("TCP 80 -> TCP {}", addresses.join(" "))]).await;
    }

    pub async fn assert_at_rest(&self, kubemoor: &Controller) {
        self.sim.reset_calls();
        kubemoor.periods(4).await;
        assert_eq!(self.sim.calls().writes, 0, "{:#?}", self.sim.calls().by_route);
    }

    pub fn assert_nothing_is_left(&self) {
        self.region(|region| {
            assert!(region.balancers.is_empty(), "{:#?}", region.balancers);
            assert!(region.floating_ips.is_empty(), "{:#?}", region.floating_ips);
            assert!(region.security_groups.values().all(|group| group.name == "default"));
            assert!(region.ports.all().values().all(|port| !port.device_id.starts_with("lb-")));
        });
    }
}

pub fn listeners(balancer: &LoadBalancer) -> Vec<String> {
    let line = |listener: &kubemoor_sim::openstack::Listener| {
        let pool =
            balancer.pools.iter().find(|pool| listener.default_pool_id.as_ref() == Some(&pool.meta.id));
        let mut members: Vec<_> =
            pool.iter().flat_map(|pool| &pool.members).map(|one| &*one.address).collect();
        members.sort_unstable();
        let pool = pool.map_or("none", |pool| &pool.protocol);
        format!("{} {} -> {pool} {}", listener.protocol, listener.port, members.join(" "))
    };
    let mut lines: Vec<_> = balancer.listeners.iter().map(line).collect();
    lines.sort();
    lines
}
