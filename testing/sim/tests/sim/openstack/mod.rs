mod balancers;
mod floating_ips;
mod keystone;
mod listeners;
mod members;
mod neutron;
mod nova;
pub mod project;
mod routes;
mod security_groups;

use kubemoor_sim::OpenStackSim;
use kubemoor_sim::openstack::{OpenStack, Server};

use crate::client::{Answer, Api};

/// A cloud, with clients that hold a token for the default project.
pub struct Cloud {
    pub sim: OpenStackSim,
    pub keystone: Api,
    pub nova: Api,
    pub neutron: Api,
    pub octavia: Api,
    pub barbican: Api,
}

impl Cloud {
    pub async fn start(instances: u16) -> Self {
        let sim = OpenStackSim::start(OpenStack::seeded(instances)).await.unwrap();
        let token = sim.edit(|cloud| cloud.identity.issue_token());
        Self {
            keystone: Api::new(sim.keystone().url()),
            nova: Api::new(&format!("{}/v2.1", sim.nova().url())).with("x-auth-token", &token),
            neutron: Api::new(&format!("{}/v2.0", sim.neutron().url())).with("x-auth-token", &token),
            octavia: Api::new(&format!("{}/v2/lbaas", sim.octavia().url())).with("x-auth-token", &token),
            barbican: Api::new(&format!("{}/v1", sim.barbican().url())).with("x-auth-token", &token),
            sim,
        }
    }

    pub fn add(&self, server: Server) -> String {
        self.sim.edit(|cloud| cloud.region().add_server(server))
    }

    pub fn nova_at(&self, microversion: &str) -> Api {
        self.nova.with("openstack-api-version", &format!("compute {microversion}"))
    }
}

/// Every page of a list, by following its `next` links.
async fn pages(api: &Api, path: &str, collection: &str) -> Vec<Answer> {
    let mut pages = Vec::new();
    let mut next = Some(path.to_owned());
    while let Some(path) = next {
        let page = api.get(&path).await;
        let mut links = page.json[format!("{collection}_links")].as_array().into_iter().flatten();
        next = links.find(|link| link["rel"] == "next").map(|link| link["href"].as_str().unwrap().into());
        pages.push(page);
    }
    pages
}
