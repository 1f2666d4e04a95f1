//! The network in `HCLOUD_NETWORK`, and its routes.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_core::routes::{RouteChange, RouteTable};
use kubemoor_provider::{RouteWriter, Router, async_trait};
use kubemoor_support::Cached;

use super::api::requests::HcloudRequest;
use super::api::{HcloudApi, HcloudNetwork};

/// How many periods the network is cached. Its ID changes only if it is recreated.
const NETWORK_PERIODS: u32 = 20;

pub(crate) struct ClusterNetwork {
    api: Arc<HcloudApi>,
    id_or_name: String,
    last: Mutex<Option<Cached<Arc<HcloudNetwork>>>>,
}

impl ClusterNetwork {
    pub fn new(api: &Arc<HcloudApi>, id_or_name: &str) -> Self {
        Self { api: Arc::clone(api), id_or_name: id_or_name.to_owned(), last: Mutex::default() }
    }

    /// The cached network, if it is recent and `is_good_enough`. Otherwise it is read again.
    pub async fn recent(
        &self,
        period: Duration,
        is_good_enough: impl Fn(&HcloudNetwork) -> bool,
    ) -> Result<Arc<HcloudNetwork>, CloudError> {
        match self.last().filter(|last| last.age() < period * NETWORK_PERIODS && is_good_enough(&last.value))
        {
            Some(last) => Ok(last.value),
            None => self.fetch().await,
        }
    }

    fn last(&self) -> Option<Cached<Arc<HcloudNetwork>>> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn fetch(&self) -> Result<Arc<HcloudNetwork>, CloudError> {
        let network = self.api.find_network(&self.id_or_name).await?.map(Arc::new).ok_or_else(|| {
            CloudError::new(
                ErrorKind::Misconfigured,
                format!("the project has no network {:?}", self.id_or_name),
            )
            .with_fix("correct HCLOUD_NETWORK, or check that the token is for the cluster's project")
        })?;
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Some(Cached::new(Arc::clone(&network)));
        Ok(network)
    }
}

#[async_trait]
impl Router for ClusterNetwork {
    async fn read(&self) -> Result<RouteTable, CloudError> {
        let network = self.fetch().await?;
        Ok(RouteTable {
            title: format!("network {:?}", network.name),
            routes: network.routes().collect(),
            range: network.ip_range,
            subnets: network.cloud_subnets().collect(),
            skip_advice: "Hetzner routes only IPv4, and only to Cloud servers in the network; for a Robot server \
                          or for IPv6, let the CNI tunnel",
            ports: None,
            attached: network.servers.iter().map(u64::to_string).collect(),
        })
    }
}

#[async_trait]
impl RouteWriter for ClusterNetwork {
    async fn write(&self, change: &RouteChange) -> Result<(), WriteError> {
        let (is_wanted, route) = match change {
            RouteChange::Add(route) => (true, route),
            RouteChange::Remove(route) => (false, route),
            // Hetzner lets a server send from any address, so there is nothing to allow or revoke.
            RouteChange::Allow { .. } | RouteChange::Revoke { .. } => return Ok(()),
        };
        let network = match self.last() {
            Some(last) => last.value,
            None => self.fetch().await?,
        };
        let (destination, gateway) = (route.destination, route.next_hop);
        self.api
            .write(&HcloudRequest::SetRoute { network: network.id, is_wanted, destination, gateway })
            .await
    }
}
