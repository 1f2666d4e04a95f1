//! Hetzner Robot, for dedicated servers, as an [`Account`].

mod api;
mod describe;
mod gate;
mod logins;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{AccountId, CloudId};
use kubemoor_core::cloud::{
    Attention, CloudError, Demand, Instance, InstanceLookup, Listing, Power, PowerReading, Profile, Scope,
};
use kubemoor_core::{Code, Finding};
use kubemoor_provider::{Account, StateStore, WritableAccount, async_trait};
use kubemoor_support::Cached;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::api::RobotApi;
use self::describe::RobotConventions;
use self::gate::Gate;
use crate::config::{HetznerConfig, RobotConfig};

const ACCOUNT_ID: &str = "hrobot";
/// How many periods a server's power state is cached. It is read only for Nodes that are not Ready.
const POWER_PERIODS: u32 = 4;

/// State that survives a reload of the config. Robot counts failed logins by source address, so the count must
/// outlive a change of credentials.
#[derive(Default)]
pub(crate) struct Shared {
    gate: Mutex<Gate>,
    pub store: OnceLock<Arc<dyn StateStore>>,
}

pub(crate) struct Robot {
    api: RobotApi,
    conventions: Arc<RobotConventions>,
    cache_timeout: Duration,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    servers: Option<Cached<(Vec<Instance>, Vec<Finding>)>>,
    power: BTreeMap<String, Cached<Result<Power, CloudError>>>,
}

impl Robot {
    pub fn new(
        config: &RobotConfig,
        &HetznerConfig { family, ref token, .. }: &HetznerConfig,
        shared: Arc<Shared>,
        observer: &Arc<dyn Observer>,
    ) -> Result<Self, String> {
        Ok(Self {
            api: RobotApi::new(config, logins::fingerprint(config, token), shared, observer)?,
            conventions: Arc::new(RobotConventions {
                family,
                forward_internal_ips: config.forward_internal_ips,
            }),
            cache_timeout: config.cache_timeout,
            cache: Mutex::default(),
        })
    }

    /// The list does not say whether a server is on, so that is asked for Nodes that are not Ready.
    async fn add_power(&self, cache: &mut Cache, demand: &Demand, listing: &mut Listing) {
        let mut previous = std::mem::take(&mut cache.power);
        let troubled = demand.wants.iter().filter(|want| want.attention == Attention::NotReady);
        for id in troubled.filter_map(|want| want.id.as_ref()) {
            let Some(instance) = listing.instances.iter_mut().find(|instance| instance.id == *id) else {
                continue;
            };
            let mut known = previous.remove(id);
            if Cached::is_due(known.as_ref(), demand.period * POWER_PERIODS) {
                known = self.api.power(id).await.transpose().map(Cached::new).or(known);
            }
            let Some(known) = known else { continue };
            match &known.value {
                Ok(power) => instance.power = *power,
                Err(error) => {
                    let message = format!("Robot does not say whether server {id} is on");
                    let finding =
                        Finding::new(Code::InstanceStateUnknown, message, "look at the server in Robot");
                    instance.findings.push(finding.with("cause", &error.detail));
                }
            }
            cache.power.insert(id.clone(), known);
        }
    }
}

#[async_trait]
impl Account for Robot {
    fn profile(&self) -> Profile {
        Profile {
            id: AccountId::new(ACCOUNT_ID.to_owned()),
            cloud: CloudId::UNNAMED,
            title: "Hetzner Robot".to_owned(),
            noun: "server",
            uuid_is_certain: false,
            can_switch_power: false,
            id_form: "hrobot://<server number>".to_owned(),
            scope_advice: "check that ROBOT_USER belongs to this server's account".into(),
            conventions: self.conventions.clone(),
        }
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        let mut cache = self.cache.lock().await;
        let began = Instant::now();
        let mut age = cache.servers.as_ref().map_or(Duration::MAX, Cached::age);
        if demand.urgent || age >= self.cache_timeout {
            let mut gaps = Vec::new();
            // When the rate allowance is spent, the cached list is used. Its age tells the planner that it may lack
            // new servers.
            if let Some(servers) = self.api.servers(&mut gaps).await? {
                let instances = servers.iter().map(|server| self.conventions.instance(server)).collect();
                cache.servers = Some(Cached::read_at((instances, gaps), began));
                age = Duration::ZERO;
            }
        }
        let (instances, gaps) = cache.servers.as_ref().ok_or_else(api::allowance_spent)?.value.clone();
        let scope = Scope::Anonymous { prefix: "hrobot/account-of-".to_owned() };
        let mut listing = Listing { gaps, age, ..Listing::new(scope, instances) };
        self.add_power(&mut cache, demand, &mut listing).await;
        Ok(listing)
    }

    async fn read_power(&self, id: &str) -> Result<PowerReading, CloudError> {
        Ok(match self.api.power(id).await? {
            Some(Power::Stopped) => {
                PowerReading::Off { uuid: None, evidence: "Robot says shut off".to_owned() }
            }
            Some(_) => PowerReading::NotOff("Robot no longer says that it is shut off".to_owned()),
            None => PowerReading::NotOff("Robot's rate limit allows no read just now".to_owned()),
        })
    }

    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        Ok(if self.api.has_server(id).await? {
            InstanceLookup::Present { uuid: None }
        } else {
            InstanceLookup::Gone(format!("server {id} is SERVER_NOT_FOUND"))
        })
    }
}

impl WritableAccount for Robot {}
