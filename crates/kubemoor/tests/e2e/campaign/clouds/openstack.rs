use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::{
    ExtraRoute, FloatingIp, Listener, LoadBalancer, LockTime, Member, OpenStack, PASSWORD, PROJECT_ID,
    PROJECT_NAME, Pool, Region, Server, USER_ID, Volume,
};
use kubemoor_testbed::rbac;

use super::*;
use crate::campaign::model::{Health, node_name, pod_cidr};

const NETWORK: &str = "192.0.2";
const FOREIGN_IP: &str = "192.0.2.5";
/// What the name of a Service's balancer begins with.
const PREFIX: &str = "kube_service_kubernetes_default_";

pub struct Project {
    sim: OpenStackSim,
    router: String,
    /// The IDs of the foreign server, balancers and floating IPs.
    foreign: Vec<String>,
    theirs: String,
}

pub async fn start() -> Project {
    let mut cloud = OpenStack::default();
    let other = cloud.identity.add_project("staging");
    cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other.clone());
    let region = cloud.region();
    (region.nova_page_size, region.octavia.page_size) = (PAGE_SIZE, 2 * PAGE_SIZE);
    region.neutron_page_size = Some(3 * PAGE_SIZE);
    let net = region.set_up_project("192.0.2.0/24");
    region.routers.get_mut(&net.router_id).unwrap().routes =
        FOREIGN_ROUTES.map(|destination| ExtraRoute::new(destination, FOREIGN_IP)).into();
    let mut foreign = vec![region.add_server(Server::new("theirs").ip(FOREIGN_IP))];

    let balancer = |name: &str| {
        let pool = Pool::new("ssh", "TCP").member(Member::new("theirs", FOREIGN_IP, 22));
        LoadBalancer::new(name, &net.subnet_id).listener(Listener::new("ssh", "TCP", 22), pool)
    };
    let theirs = region.add_balancer(balancer("theirs"));
    // Another cluster of the same name has a Service of the same name as one of ours.
    let (name, mark) = (format!("{PREFIX}web-0"), "kubemoor.dev/cluster=other");
    let namesake = region.add_balancer(balancer(&name).tag(&name).tag(mark));
    let description =
        format!("Floating IP for Kubernetes external service default/web-0 from cluster kubernetes ({mark})");
    let floating = |address| FloatingIp::new(&net.external_network_id, address);
    let attached = floating("203.0.113.8").port(&region.balancers[&theirs].vip.port_id);
    for floating in [attached, floating("203.0.113.9").description(&description), floating("203.0.113.7")] {
        foreign.push(region.add_floating_ip(floating));
    }
    foreign.extend([theirs.clone(), namesake, region.block_storage.add_volume(Volume::new(FOREIGN_VOLUME))]);
    region.block_storage.page_size = PAGE_SIZE;
    for n in 0..OTHER_SERVERS {
        foreign.push(region.add_server(Server::new(&format!("staging-{n}")).project(&other)));
    }
    Project { sim: OpenStackSim::start(cloud).await.unwrap(), router: net.router_id, foreign, theirs }
}

pub fn id(n: u8) -> String {
    format!("5f0c1e2a-0000-4000-8000-{n:012}")
}

fn holding(region: &Region, balancer: &LoadBalancer) -> Holding {
    let listener = |listener: &Listener| {
        let members = balancer.pool_on(listener.port).into_iter().flat_map(|pool| &pool.members);
        Forwarding {
            port: listener.port,
            targets: members.map(|one| (node_at(&one.address), one.port)).collect(),
        }
    };
    let mut listeners: Vec<_> = balancer.listeners.iter().map(listener).collect();
    listeners.sort();
    let floating =
        region.floating_ips.values().find(|one| one.port_id.as_ref() == Some(&balancer.vip.port_id));
    let service = balancer.meta.name.trim_start_matches(PREFIX).to_owned();
    Holding::Balancer { service, address: floating.map(|one| one.address.clone()), listeners }
}

impl Project {
    fn region<T>(&self, act: impl FnOnce(&mut Region) -> T) -> T {
        self.sim.edit(|cloud| act(cloud.region()))
    }

    /// Floating IPs, security groups, ports and address pairs that have lost what they were for.
    fn strays(&self, region: &Region, balancers: &[&LoadBalancer]) -> Vec<String> {
        let is_vip = |port: &String| region.balancers.values().any(|one| one.vip.port_id == *port);
        let floating = (region.floating_ips.iter())
            .filter(|(id, one)| !self.foreign.contains(id) && !one.port_id.as_ref().is_some_and(is_vip))
            .map(|(_, one)| format!("floating IP {}", one.address));

        let mut unserved: Vec<_> =
            balancers.iter().map(|one| one.meta.name.replace(PREFIX, "-default-")).collect();
        let groups = region.security_groups.values().filter(|group| {
            let served = unserved.iter().position(|suffix| group.name.ends_with(suffix));
            served.map(|at| unserved.remove(at)).is_none() && group.name != "default"
        });
        let groups = groups.map(|group| format!("security group {}", group.name));

        let all_ports = || region.ports.all().iter();
        let ports = all_ports().filter(|(id, port)| port.device_id.starts_with("lb-") && !is_vip(id));
        let pairs = all_ports().flat_map(|(_, port)| {
            let own = port.fixed_ips.first().and_then(|ip| node_at(ip)).map(pod_cidr);
            port.allowed_address_pairs.iter().filter(move |pair| Some(&pair.ip) != own.as_ref())
        });
        (floating.chain(groups))
            .chain(ports.map(|(id, _)| format!("port {id}")))
            .chain(pairs.map(|pair| format!("address pair {}", pair.ip)))
            .collect()
    }
}

impl Cloud for Project {
    fn endpoints(&self) -> &[Endpoint] {
        self.sim.endpoints()
    }

    fn access(&self) -> Access {
        let more =
            format!("[LoadBalancer]\nmanage-security-groups = true\n[Route]\nrouter-id = {}\n", self.router);
        let config = self.sim.cloud_config() + &more;
        Access {
            provider: "openstack",
            other_config: Some(
                config.replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = staging"),
            ),
            csi_config: config.clone(),
            config,
            rules: rbac::openstack_ccm(),
            secrets: vec![PASSWORD, "gAAAAAB"],
            ..Access::default()
        }
    }

    fn paths(&self) -> Paths {
        Paths {
            instances: "/servers/detail",
            later_pages: "marker=",
            details: &["/servers/5f0c", "/flavors", "/ports", "/members", "/subnets"],
            balancers: &["/loadbalancers?", "/listeners?", "/members", "/floatingips?"],
        }
    }

    fn create(&self, n: u8) -> NodeBuilder {
        self.region(|region| {
            region.insert_server(&id(n), Server::new(&node_name(n)).ip(&address(NETWORK, n)))
        });
        NodeBuilder::new(node_name(n)).uninitialized().system_uuid(id(n)).pod_cidr(pod_cidr(n))
    }

    fn provider_id(&self, n: u8) -> String {
        format!("openstack:///{}", id(n))
    }

    fn update(&self, n: u8, machine: Machine) {
        self.region(|region| {
            let server = region.servers.get_mut(&id(n)).unwrap();
            server.status = if machine.health == Health::Stopped { "SHUTOFF" } else { "ACTIVE" }.into();
            server.tags = machine.is_tagged.then(|| TAG.to_owned()).into_iter().collect();
        });
    }

    fn destroy(&self, n: u8) {
        self.region(|region| region.remove_server(&id(n)));
    }

    fn set_tokens_expired(&self, are_expired: bool) {
        if are_expired {
            self.sim.edit(|cloud| cloud.identity.revoke_tokens());
        }
    }

    fn set_write_time(&self, time: Option<Duration>) {
        self.region(|region| {
            region.octavia.lock_time = time.map_or(LockTime::Seen(1), LockTime::For);
            region.block_storage.duration = time.unwrap_or_default();
        });
    }

    fn foreign(&self) -> Vec<String> {
        self.region(|region| {
            let mut all = Vec::new();
            for id in &self.foreign {
                all.extend(region.balancers.get(id).map(|one| format!("{one:?}")));
                all.extend(region.block_storage.volumes.get(id).map(|one| format!("{one:?}")));
                all.extend(region.floating_ips.get(id).map(|one| format!("{one:?}")));
                all.extend(
                    region.ports.of_device(id).iter().map(|port| format!("{:?}", region.ports.all()[port])),
                );
            }
            let in_other_project = region.balancers.values().filter(|one| one.project_id != PROJECT_ID);
            all.extend(in_other_project.map(|one| format!("{one:?}")));
            let routes = region.routers[&self.router].routes.iter().filter(|one| one.nexthop == FOREIGN_IP);
            all.extend(routes.map(|route| format!("{route:?}")));
            all
        })
    }

    fn holdings(&self) -> Vec<Holding> {
        self.region(|region| {
            let balancers: Vec<_> =
                region.balancers.values().filter(|one| !self.foreign.contains(&one.meta.id)).collect();
            let routes = region.routers[&self.router].routes.iter().filter(|one| one.nexthop != FOREIGN_IP);
            let routes = routes.map(|one| Holding::Route {
                destination: one.destination.clone(),
                node: node_at(&one.nexthop),
            });
            let strays = self.strays(region, &balancers).into_iter().map(Holding::Stray);
            let volumes = region.block_storage.volumes.values().filter(|one| one.name != FOREIGN_VOLUME);
            let volumes = volumes.map(|one| disk(Vendor::OpenStack, &one.name, one.servers()));
            balancers
                .iter()
                .map(|one| holding(region, one))
                .chain(routes)
                .chain(strays)
                .chain(volumes)
                .collect()
        })
    }

    fn bad_annotation(&self) -> Value {
        json!({ "loadbalancer.openstack.org/connection-limit": "many" })
    }

    fn annotations(&self, service: Option<&str>) -> Value {
        service.map_or(json!({ "loadbalancer.openstack.org/load-balancer-id": self.theirs }), |_| json!({}))
    }
}
