//! Projects, each with a user and a routed network.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::session::{Session, text};
use super::{Account, Cloud, OpenStack};

/// The roles of a project's user.
pub(super) const ROLES: [&str; 2] = ["member", "load-balancer_member"];

/// A project in the domain `Default`. Its calls are made as its own user.
pub struct Project {
    /// The project's ID.
    pub id: String,
    /// The project's name.
    pub name: String,
    /// Its user, who has the same name.
    pub user: Account,
    /// The ID of its network, `private`.
    pub network: String,
    /// The ID of the router between that network and `public`.
    pub router: String,
    cloud_conf: PathBuf,
    pub(super) session: Session,
    pub(super) cloud: Arc<Cloud>,
}

impl Cloud {
    async fn grant(&self, project: &str, user: &str, role: &str) -> Result<()> {
        let keystone = &self.endpoints.keystone;
        let role = text(&self.admin.get(&format!("{keystone}/roles?name={role}")).await?, "/roles/0/id")?;
        let url = format!("{keystone}/projects/{project}/users/{user}/roles/{role}");
        self.admin.send(Method::PUT, &url, None).await.map(drop)
    }
}

impl Project {
    /// A `cloud.conf` that logs in to this project with its user's password.
    pub fn cloud_conf(&self) -> &Path {
        &self.cloud_conf
    }

    /// Sets how many load balancers it may have, as the cloud's administrator.
    pub async fn set_balancer_quota(&self, most: u32) -> Result<()> {
        let url = format!("{}/v2/lbaas/quotas/{}", self.cloud.endpoints.octavia, self.id);
        self.cloud
            .admin
            .send(Method::PUT, &url, Some(json!({"quota": {"loadbalancer": most}})))
            .await
            .map(drop)
    }

    /// Gives its user another role, which holds from the next login on.
    pub async fn grant(&self, role: &str) -> Result<()> {
        self.cloud.grant(&self.id, &self.user.id, role).await
    }

    pub(super) async fn demo(cloud: Arc<Cloud>, password: String) -> Result<Self> {
        let name = "demo".to_owned();
        Ok(Self {
            id: cloud.seed.project.clone(),
            network: cloud.seed.network.clone(),
            router: cloud.seed.router.clone(),
            cloud_conf: cloud.dir.join("cloud.conf"),
            session: Session::log_in(&cloud.endpoints, &name, &password).await?,
            user: Account { id: cloud.seed.user.clone(), name: name.clone(), password },
            name,
            cloud,
        })
    }

    pub(super) async fn create(cloud: Arc<Cloud>, prefix: &str) -> Result<Self> {
        let (admin, keystone) = (&cloud.admin, &cloud.endpoints.keystone);
        let user = Account::create(&cloud, prefix).await?;
        let name = user.name.clone();
        let project =
            admin.create(keystone, "project", json!({"name": name, "domain_id": "default"})).await?;
        let id = text(&project, "/id")?;
        for role in ROLES {
            cloud.grant(&id, &user.id, role).await?;
        }

        let session = Session::log_in(&cloud.endpoints, &name, &user.password).await?;
        let network = Network::create(&cloud, &session).await?;
        let cloud_conf = cloud.dir.join(format!("{name}.cloud.conf"));
        std::fs::write(&cloud_conf, render_cloud_conf(&cloud, &user, &network))?;
        Ok(Self { id, name, user, network: network.id, router: network.router, cloud_conf, session, cloud })
    }
}

struct Network {
    id: String,
    subnet: String,
    router: String,
}

impl Network {
    async fn create(cloud: &Cloud, owner: &Session) -> Result<Self> {
        let neutron = format!("{}/v2.0", cloud.endpoints.neutron);
        let create = async |kind, fields| text(&owner.create(&neutron, kind, fields).await?, "/id");

        let id = create("network", json!({"name": "private"})).await?;
        let subnet = json!({"name": "private", "network_id": id, "cidr": "192.0.2.0/24", "ip_version": 4});
        let subnet = create("subnet", subnet).await?;
        let gateway = json!({"network_id": cloud.seed.external_network});
        let router = create("router", json!({"name": "router", "external_gateway_info": gateway})).await?;
        let attach = format!("{neutron}/routers/{router}/add_router_interface");
        owner.send(Method::PUT, &attach, Some(json!({"subnet_id": subnet}))).await?;
        Ok(Self { id, subnet, router })
    }
}

fn render_cloud_conf(cloud: &Cloud, user: &Account, network: &Network) -> String {
    let Account { name, password, .. } = user;
    let Network { subnet, router, .. } = network;
    let (auth_url, external, region) =
        (&cloud.endpoints.keystone, &cloud.seed.external_network, OpenStack::REGION);
    format!(
        "\
[Global]
auth-url = {auth_url}
username = {name}
password = {password}
tenant-name = {name}
domain-name = Default
region = {region}

[Networking]
internal-network-name = private
public-network-name = public

[LoadBalancer]
subnet-id = {subnet}
floating-network-id = {external}

[Route]
router-id = {router}

[Metadata]
search-order = configDrive
"
    )
}
