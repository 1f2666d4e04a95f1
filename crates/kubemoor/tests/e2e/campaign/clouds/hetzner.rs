use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{
    Hetzner, Listener, LoadBalancer, NETWORK_ID, NETWORK_NAME, Project, Route, Server, TOKEN, Target, Volume,
};
use kubemoor_testbed::rbac;

use super::*;
use crate::campaign::model::{Health, node_name, pod_cidr};

const NETWORK: &str = "198.19.0";
const FIRST_ID: u64 = 1000;
const FOREIGN_ID: u64 = 900;
const FOREIGN_IP: &str = "198.19.0.5";
const FOREIGN_BALANCERS: [&str; 2] = ["theirs", "marked"];
const OTHER_PROJECT: &str = "staging";
const OTHER_TOKEN: &str = "staging000hcloud0token000000000000000000000000000000000000000000";

pub async fn start() -> HetznerSim {
    let mut hetzner = Hetzner { max_per_page: PAGE_SIZE, ..Hetzner::default() };
    let project = hetzner.project();
    project
        .servers
        .insert(FOREIGN_ID, Server::new("theirs").ipv4("192.0.2.5").private_ip(NETWORK_ID, FOREIGN_IP));
    project.add_volume(Volume { server: Some(FOREIGN_ID), ..Volume::new(FOREIGN_VOLUME) });
    let [theirs, marked] = FOREIGN_BALANCERS.map(LoadBalancer::new);
    project.add_load_balancer(theirs.listener(22, Listener::tcp(22)).target(Target::server(FOREIGN_ID)));
    project.add_load_balancer(marked.label("kubemoor.dev/cluster", "other"));
    project.networks.get_mut(&NETWORK_ID).unwrap().routes =
        FOREIGN_ROUTES.map(|destination| Route::new(destination, FOREIGN_IP)).into();
    // It has a network of the same name and range, as a project made from the same template would.
    let mut other = Project::new(OTHER_TOKEN);
    other.networks.insert(NETWORK_ID + 1, hetzner.project().networks[&NETWORK_ID].clone());
    for n in 0..OTHER_SERVERS {
        let server = Server::new(&format!("staging-{n}")).ipv4(&address("198.51.100", n));
        other.servers.insert(id(n) + 1000, server.private_ip(NETWORK_ID + 1, &address(NETWORK, n)));
    }
    hetzner.projects.insert(OTHER_PROJECT.into(), other);
    HetznerSim::start(hetzner).await.unwrap()
}

pub fn id(n: u8) -> u64 {
    FIRST_ID + u64::from(n)
}

fn in_project<T>(sim: &HetznerSim, act: impl FnOnce(&mut Project) -> T) -> T {
    sim.edit(|hetzner| act(hetzner.project()))
}

fn is_foreign(balancer: &&LoadBalancer) -> bool {
    FOREIGN_BALANCERS.contains(&&*balancer.name)
}

fn holding(balancer: &LoadBalancer) -> Holding {
    let node = |id: u64| u8::try_from(id.checked_sub(FIRST_ID)?).ok();
    let listeners = balancer.listeners.iter().map(|(&port, listener)| Forwarding {
        port,
        targets: balancer
            .server_targets()
            .into_iter()
            .map(|id| (node(id), listener.destination_port))
            .collect(),
    });
    let (service, address) = (balancer.name.clone(), balancer.ipv4.clone());
    Holding::Balancer { service, address, listeners: listeners.collect() }
}

impl Cloud for HetznerSim {
    fn endpoints(&self) -> &[Endpoint] {
        self.endpoints()
    }

    fn access(&self) -> Access {
        let mut env = self.cloud_env();
        env.retain(|(name, _)| *name != "HCLOUD_TOKEN");
        env.push(("HCLOUD_NETWORK", NETWORK_NAME.into()));
        env.push(("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1".into()));
        Access {
            provider: "hcloud",
            config: TOKEN.to_owned(),
            other_config: Some(OTHER_TOKEN.to_owned()),
            config_variable: Some("HCLOUD_TOKEN_FILE"),
            csi_config: TOKEN.to_owned(),
            env,
            rules: rbac::hcloud_ccm(),
            secrets: vec![TOKEN, OTHER_TOKEN],
        }
    }

    fn paths(&self) -> Paths {
        Paths {
            instances: "/servers?",
            later_pages: "?page=2",
            details: &["/servers/", "/networks", "/actions?", "/certificates"],
            balancers: &["/load_balancers?"],
        }
    }

    fn create(&self, n: u8) -> NodeBuilder {
        let server = Server::new(&node_name(n)).ipv4(&address("192.0.2", n));
        let server = server.private_ip(NETWORK_ID, &address(NETWORK, n));
        in_project(self, |project| project.servers.insert(id(n), server));
        NodeBuilder::new(node_name(n)).uninitialized().pod_cidr(pod_cidr(n))
    }

    fn provider_id(&self, n: u8) -> String {
        format!("hcloud://{}", id(n))
    }

    fn update(&self, n: u8, machine: Machine) {
        in_project(self, |project| {
            let server = project.servers.get_mut(&id(n)).unwrap();
            server.status = if machine.health == Health::Stopped { "off" } else { "running" }.into();
            server.labels.insert(TAG.into(), machine.is_tagged.to_string());
        });
    }

    fn destroy(&self, n: u8) {
        in_project(self, |project| project.servers.remove(&id(n)));
    }

    /// Hetzner's tokens have no lifetime, so this one is withdrawn.
    fn set_tokens_expired(&self, are_expired: bool) {
        let tokens = (!are_expired).then(|| TOKEN.to_owned());
        in_project(self, |project| project.tokens = tokens.into_iter().collect());
    }

    fn set_write_time(&self, time: Option<Duration>) {
        in_project(self, |project| project.actions.duration = time.unwrap_or_default());
    }

    fn foreign(&self) -> Vec<String> {
        let other = self.read(|hetzner| {
            let Project { load_balancers, networks, .. } = &hetzner.projects[OTHER_PROJECT];
            format!("{load_balancers:?} {networks:?}")
        });
        in_project(self, |project| {
            let balancers = project.load_balancers.values().filter(is_foreign).map(|one| format!("{one:?}"));
            let routes = project.networks[&NETWORK_ID].routes.iter().filter(|one| one.gateway == FOREIGN_IP);
            let volumes = project
                .volumes
                .values()
                .filter(|one| one.name == FOREIGN_VOLUME)
                .map(|one| format!("{one:?}"));
            balancers.chain(routes.map(|route| format!("{route:?}"))).chain(volumes).chain([other]).collect()
        })
    }

    fn holdings(&self) -> Vec<Holding> {
        in_project(self, |project| {
            let balancers = project.load_balancers.values().filter(|one| !is_foreign(one)).map(holding);
            let routes = project.networks[&NETWORK_ID].routes.iter().filter(|one| one.gateway != FOREIGN_IP);
            let routes = routes.map(|one| Holding::Route {
                destination: one.destination.clone(),
                node: node_at(&one.gateway),
            });
            let volumes = project.volumes.values().filter(|one| one.name != FOREIGN_VOLUME).map(|one| {
                let server = one.server.filter(|server| project.servers.contains_key(server));
                disk(Vendor::Hetzner, &one.name, server.map(|id| id.to_string()))
            });
            balancers.chain(routes).chain(volumes).collect()
        })
    }

    fn selector(&self) -> Value {
        json!({ "cloudLabels": { TAG: "true" } })
    }

    fn bad_annotation(&self) -> Value {
        json!({ "load-balancer.hetzner.cloud/health-check-retries": "three" })
    }

    fn annotations(&self, service: Option<&str>) -> Value {
        json!({ "load-balancer.hetzner.cloud/name": service.unwrap_or("theirs") })
    }
}
