//! A Hetzner Cloud project as an [`Account`].

pub(crate) mod api;
mod describe;
mod kops;
pub(crate) mod network;
mod servers;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{AccountId, CloudId};
use kubemoor_core::cloud::{
    CloudError, Demand, ErrorKind, Instance, InstanceLookup, Listing, PowerReading, Profile, Reason, Scope,
    WriteError,
};
use kubemoor_provider::{
    Account, BalancerWriter, Balancers, RouteWriter, Router, ServerMaker, Storages, WritableAccount,
    async_trait,
};

use self::api::requests::HcloudRequest;
use self::api::{HcloudApi, HcloudNetwork, ListedPages};
use self::describe::CloudConventions;
use self::network::ClusterNetwork;
use self::servers::CloudServers;
use crate::balancers::LoadBalancers;
use crate::config::HetznerConfig;
use crate::volumes::ProjectVolumes;

const ACCOUNT_ID: &str = "hcloud";

pub(crate) struct Project {
    api: Arc<HcloudApi>,
    conventions: Arc<CloudConventions>,
    network: Option<Arc<ClusterNetwork>>,
    has_routes: bool,
    balancers: Option<Arc<dyn BalancerWriter>>,
}

impl Project {
    pub fn new(config: &HetznerConfig, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        let api = Arc::new(HcloudApi::new(&config.endpoint, &config.token, observer)?);
        let conventions =
            Arc::new(CloudConventions { family: config.family, zone_labels: config.zone_labels });
        let network = config.network.as_deref().map(|network| Arc::new(ClusterNetwork::new(&api, network)));
        let balancers = (config.balancers.clone()).map(|defaults| {
            Arc::new(LoadBalancers::new(&api, network.clone(), defaults)) as Arc<dyn BalancerWriter>
        });
        Ok(Self { api, conventions, network, has_routes: config.routes, balancers })
    }
}

/// Whether a Node's provider ID names one of the instances.
fn has_a_node(demand: &Demand, instances: &[Instance]) -> bool {
    let wanted: HashSet<_> = demand.wants.iter().filter_map(|want| want.id.as_ref()).collect();
    instances.iter().any(|instance| wanted.contains(&instance.id))
}

#[async_trait]
impl Account for Project {
    fn profile(&self) -> Profile {
        Profile {
            id: AccountId::new(ACCOUNT_ID.to_owned()),
            cloud: CloudId::UNNAMED,
            title: "the Hetzner Cloud project".to_owned(),
            noun: "server",
            uuid_is_certain: false,
            can_switch_power: true,
            id_form: "hcloud://<server ID>".to_owned(),
            scope_advice: "check that HCLOUD_TOKEN is for this server's project".into(),
            conventions: self.conventions.clone(),
        }
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        let ListedPages { items: servers, mut gaps, .. } = self.api.servers().await?;
        // If no server is in the cached network, it may have been recreated with a new ID, so read it again.
        let is_in_use = |network: &HcloudNetwork| {
            servers.iter().any(|server| server.private_net.iter().any(|net| net.network == network.id))
        };
        let network = match &self.network {
            Some(network) => network.recent(demand.period, is_in_use).await.map(|network| Some(network.id)),
            None => Ok(None),
        };
        let id = network.as_ref().ok().copied().flatten();
        let mut instances: Vec<_> =
            servers.into_iter().map(|server| self.conventions.instance(server, id)).collect();
        if let Err(error) = network {
            // If a Node's server is listed, the project is the right one. A wrong network name then holds back only
            // the addresses, and does not fail the listing.
            if error.kind != ErrorKind::Misconfigured || !has_a_node(demand, &instances) {
                return Err(error);
            }
            let gap = error.finding(&self.profile().title);
            for instance in &mut instances {
                instance.addresses.clear();
                instance.addresses_unknown = Some(Reason::because(&error.detail, &gap.fix));
            }
            gaps.push(gap);
        }
        let scope = Scope::Anonymous { prefix: "hcloud/project-of-".to_owned() };
        Ok(Listing { gaps, ..Listing::new(scope, instances) })
    }

    async fn read_power(&self, id: &str) -> Result<PowerReading, CloudError> {
        let server = self.api.server_state(id).await?;
        Ok(match (&*server.status, server.locked) {
            (status, true) => PowerReading::NotOff(format!("it is {status}, but locked")),
            ("off", _) => PowerReading::Off {
                uuid: None,
                evidence: "its status is off, and it is not locked".to_owned(),
            },
            ("running", _) => PowerReading::Running { uuid: None },
            (status, _) => PowerReading::NotOff(format!("its status is {status:?}")),
        })
    }

    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        Ok(if self.api.has_server(id).await? {
            InstanceLookup::Present { uuid: None }
        } else {
            InstanceLookup::Gone(format!("server {id} is not_found"))
        })
    }

    fn pause(&self) -> Duration {
        self.api.pause()
    }

    fn balancers(&self) -> Option<Arc<dyn Balancers>> {
        Some(self.balancers.clone()?)
    }

    fn router(&self) -> Option<Arc<dyn Router>> {
        Some(self.route_writer()?)
    }

    fn storages(&self) -> Option<Arc<dyn Storages>> {
        Some(Arc::new(ProjectVolumes(Arc::clone(&self.api))))
    }
}

#[async_trait]
impl WritableAccount for Project {
    async fn switch_power(&self, id: &str, is_on: bool) -> Result<(), WriteError> {
        let server = id
            .parse()
            .map_err(|_| CloudError::new(ErrorKind::Misconfigured, format!("{id:?} is no server ID")))?;
        self.api.write(&HcloudRequest::SwitchPower { server, is_on }).await
    }

    fn server_maker(&self) -> Option<Arc<dyn ServerMaker>> {
        Some(Arc::new(CloudServers {
            api: Arc::clone(&self.api),
            conventions: Arc::clone(&self.conventions),
        }))
    }

    fn balancer_writer(&self) -> Option<Arc<dyn BalancerWriter>> {
        self.balancers.clone()
    }

    fn route_writer(&self) -> Option<Arc<dyn RouteWriter>> {
        Some(self.network.clone().filter(|_| self.has_routes)?)
    }
}
