//! A Hetzner Cloud project as an [`Account`].

mod api;
mod describe;
mod kops;

use std::sync::Arc;
use std::time::Duration;

use kubemoor_cloud::{Account, Cached, Observer, async_trait};
use kubemoor_core::cloud::{CloudError, Demand, ErrorKind, Listing, Profile, Scope, Sighting};
use tokio::sync::Mutex;

use self::api::Api;
use self::describe::CloudDialect;
use crate::config::Config;

const ACCOUNT_ID: &str = "hcloud";
/// How many periods the network's ID is kept. It changes only if the network is made anew.
const NETWORK_PERIODS: u32 = 20;

pub(crate) struct Project {
    api: Api,
    dialect: Arc<CloudDialect>,
    network: Option<String>,
    network_id: Mutex<Option<Cached<u64>>>,
}

impl Project {
    pub fn new(config: &Config, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let dialect = CloudDialect { family: config.family, zone_labels: config.zone_labels };
        Ok(Self {
            api: Api::new(config, observer)?,
            dialect: Arc::new(dialect),
            network: config.network.clone(),
            network_id: Mutex::new(None),
        })
    }

    /// `is_in_use` tells whether any server is in a network; if none is, its ID may be out of date.
    async fn network_id(
        &self,
        max_age: Duration,
        is_in_use: impl Fn(u64) -> bool,
    ) -> Result<Option<u64>, CloudError> {
        let Some(network) = &self.network else { return Ok(None) };
        let mut cached = self.network_id.lock().await;
        if let Some(id) = cached.as_ref().filter(|id| id.age() < max_age && is_in_use(id.value)) {
            return Ok(Some(id.value));
        }
        let id = self.api.find_network(network).await?.ok_or_else(|| {
            CloudError::new(ErrorKind::Misconfigured, format!("the project has no network {network:?}"))
                .with_fix("correct HCLOUD_NETWORK, or check that the token is for the cluster's project")
        })?;
        *cached = Some(Cached::new(id));
        Ok(Some(id))
    }
}

#[async_trait]
impl Account for Project {
    fn profile(&self) -> Profile {
        Profile {
            id: ACCOUNT_ID.to_owned(),
            title: "the Hetzner Cloud project".to_owned(),
            noun: "server",
            uuid_is_certain: false,
            id_form: "hcloud://<server ID>".to_owned(),
            scope_advice: "check that HCLOUD_TOKEN is for this server's project".to_owned(),
            dialect: self.dialect.clone(),
        }
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        let (servers, gaps) = self.api.servers().await?;
        let is_in_use =
            |id| servers.iter().any(|server| server.private_net.iter().any(|net| net.network == id));
        let network = self.network_id(demand.period * NETWORK_PERIODS, is_in_use).await?;
        let instances = servers.into_iter().map(|server| self.dialect.instance(server, network)).collect();
        let scope = Scope::Anonymous { prefix: "hcloud/project-of-".to_owned() };
        Ok(Listing { gaps, ..Listing::new(scope, instances) })
    }

    async fn look_up(&self, id: &str) -> Result<Sighting, CloudError> {
        Ok(match self.api.has_server(id).await? {
            true => Sighting::Present { uuid: None },
            false => Sighting::Gone(format!("server {id} is not_found")),
        })
    }

    fn pause(&self) -> Duration {
        self.api.pause()
    }
}
