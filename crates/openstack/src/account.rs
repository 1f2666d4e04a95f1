//! One project in one region as an [`Account`].

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use kubemoor_core::cloud::{AccountId, CloudId};
use kubemoor_core::cloud::{
    CloudError, CloudLabel, Demand, HostOutage, Instance, InstanceLookup, LabelRule, Listing, PowerReading,
    Profile, Reason, Scope, Traits, WriteError,
};
use kubemoor_core::servers::MadeServer;
use kubemoor_core::{Code, Finding, Uuid, label};
use kubemoor_provider::{
    Account, BalancerWriter, Balancers, RouteWriter, Router, ServerMaker, Storages, WritableAccount,
    async_trait,
};
use tokio::sync::Mutex;

use crate::addresses::{self, ServerPorts};
use crate::api::neutron::ServerPort;
use crate::api::nova::{HostStatus, NovaServer};
use crate::api::{CatalogService, KeystoneSession, OpenStackApi, Token};
use crate::balancers::Octavia;
use crate::config::OpenStackConfig;
use crate::conventions::{OpenStackConventions, evacuation};
use crate::router::NeutronRouter;
use crate::servers::{self, Nova};
use crate::vocabulary::Vocabulary;
use crate::volumes::ProjectVolumes;

pub(crate) struct RegionAccount {
    id: String,
    api: Arc<OpenStackApi>,
    config: Arc<OpenStackConfig>,
    conventions: Arc<OpenStackConventions>,
    /// Learnt from the first login, as an application credential does not name its project.
    project_name: OnceLock<String>,
    vocabulary: Mutex<Vocabulary>,
    balancers: Option<Arc<dyn BalancerWriter>>,
    router: Option<Arc<dyn RouteWriter>>,
}

fn cell_is_down() -> Box<Reason> {
    Reason::because("Nova gives status UNKNOWN and no details: its cell is down", "tell the cloud's operator")
}

fn host_outage(server: &NovaServer) -> Option<Box<HostOutage>> {
    let cause = match server.host_status? {
        HostStatus::Down => "an operator has forced its compute host down",
        HostStatus::Unknown => "its compute host does not report to Nova",
        HostStatus::Other => return None,
    };
    Some(Box::new(HostOutage { cause: cause.to_owned(), recovery: Some(evacuation(&server.id)) }))
}

impl RegionAccount {
    pub fn new(
        session: &Arc<KeystoneSession>,
        config: &Arc<OpenStackConfig>,
        region: Option<String>,
    ) -> Self {
        let id = region.as_ref().map_or("openstack".to_owned(), |region| format!("openstack/{region}"));
        let api = Arc::new(OpenStackApi::new(session, &id, region.clone()));
        // The IDs in [LoadBalancer] and [Route] are valid in one region only, so only the first region uses them.
        let is_first = region.as_ref() == config.regions.first();
        let serves_balancers = is_first && config.balancing.is_enabled;
        let router_id = config.router_id.as_ref().filter(|_| is_first);
        Self {
            balancers: serves_balancers.then(|| Arc::new(Octavia::new(&api, config, &id)) as _),
            router: router_id.map(|id| Arc::new(NeutronRouter::new(&api, id)) as _),
            api,
            id,
            config: Arc::clone(config),
            conventions: Arc::new(OpenStackConventions {
                region,
                writes_region: config.regional_provider_ids,
                sort_order: config.networking.sort_order.clone(),
            }),
            project_name: OnceLock::new(),
            vocabulary: Mutex::default(),
        }
    }

    async fn ports(&self, token: &Token, gaps: &mut Vec<Finding>) -> Result<Vec<ServerPort>, CloudError> {
        if !token.catalog.offers(CatalogService::Network) {
            return Ok(Vec::new());
        }
        let project = token.project.as_ref().filter(|_| token.is_admin);
        self.api.ports(project.map(|project| project.id.as_str()), gaps).await
    }

    async fn attachments(
        &self,
        servers: &[NovaServer],
        ports: Result<Vec<ServerPort>, CloudError>,
        gaps: &mut Vec<Finding>,
    ) -> Result<HashMap<String, ServerPorts>, CloudError> {
        let ports = ports?;
        let is_needed = addresses::need_networks(servers, &ports, &self.config.networking);
        let networks = if is_needed { self.api.networks(gaps).await? } else { Vec::new() };
        Ok(addresses::attachments(&ports, &networks))
    }

    fn instance(
        &self,
        server: &NovaServer,
        instance_type: Option<String>,
        attachments: &Result<HashMap<String, ServerPorts>, CloudError>,
    ) -> Instance {
        let (none, networking) = (ServerPorts::default(), &self.config.networking);
        let attached = attachments.as_ref().ok().and_then(|servers| servers.get(&server.id));
        let (addresses, ips) = addresses::of_server(server, attached.unwrap_or(&none), networking);
        let labels = server.metadata.clone().into_iter().collect();
        let mut traits = Traits { labels, tags: server.tags.clone(), ..Traits::default() };
        traits.kops = crate::kops::decode(&traits).map(Box::new);
        Instance {
            id: server.id.to_ascii_lowercase(),
            name: server.name.clone().unwrap_or_default(),
            uuid: Uuid::parse(&server.id),
            host_outage: host_outage(server),
            power: server.power(),
            unreadable: server.name.is_none().then(cell_is_down),
            region: self.conventions.region.as_deref().and_then(label::to_value),
            zone: server.zone.as_deref().and_then(label::to_value),
            instance_type,
            labels: Vec::from_iter(
                (!server.host_id.is_empty())
                    .then(|| CloudLabel::new(crate::HOST_LABEL, &server.host_id, LabelRule::Follow)),
            ),
            // Neutron decides the order of addresses, and Kubernetes uses the first, so publish none without Neutron.
            addresses: if attachments.is_ok() { addresses } else { Vec::new() },
            addresses_unknown: attachments
                .as_ref()
                .err()
                .map(|error| Reason::because(&error.detail, "check Neutron")),
            ips,
            traits,
            made: servers::mark_of(server).map(|mark| {
                let cause = server.fault.as_ref().map_or("no cause is given", |fault| &fault.message);
                let fault = (server.status == "ERROR").then(|| format!("its status is ERROR: {cause}"));
                Box::new(MadeServer { mark, fault, cost: None })
            }),
            ..Instance::default()
        }
    }
}

#[async_trait]
impl Account for RegionAccount {
    fn profile(&self) -> Profile {
        let project = self.project_name.get().map(|name| format!(" project {name:?}")).unwrap_or_default();
        let region = self.conventions.region.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        Profile {
            id: AccountId::new(self.id.clone()),
            cloud: CloudId::UNNAMED,
            title: format!("OpenStack{project}{region}"),
            noun: "server",
            uuid_is_certain: false,
            can_switch_power: true,
            id_form: "openstack:///<server ID>".to_owned(),
            scope_advice: "check that cloud.conf names this server's project and region".into(),
            conventions: self.conventions.clone(),
        }
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        let token = self.api.token().await?;
        let (mut gaps, mut port_gaps) = (Vec::new(), Vec::new());
        let mut vocabulary = self.vocabulary.lock().await;
        let ports = async {
            if demand.address_period.is_some() {
                self.ports(&token, &mut port_gaps).await
            } else {
                Ok(Vec::new())
            }
        };
        let (servers, ports, ()) =
            futures::join!(self.api.servers(&mut gaps), ports, vocabulary.refresh(&self.api, demand.period));

        let servers = servers?;
        let attachments = self.attachments(&servers, ports, &mut port_gaps).await;
        let mut instances = Vec::with_capacity(servers.len());
        for server in servers.into_iter().filter(|server| server.status != "DELETED") {
            let instance_type = vocabulary.instance_type(&self.api, &server).await;
            instances.push(self.instance(&server, instance_type, &attachments));
        }
        gaps.extend(port_gaps.into_iter().chain(vocabulary.take_gap()));
        if let Err(error) = attachments {
            gaps.push(
                Finding::new(Code::InventoryIncomplete, "ports cannot be listed", "check Neutron")
                    .with("cause", error.detail),
            );
        }
        if instances.iter().any(|instance| instance.unreadable.is_some()) {
            let message = "a Nova cell is down, so its servers have no names or addresses";
            gaps.push(Finding::new(Code::InventoryIncomplete, message, cell_is_down().fix));
        }

        let project =
            token.project.as_ref().inspect(|project| _ = self.project_name.set(project.name.clone()));
        let scope = Scope::Named(format!("{}/{}", self.id, project.map_or("", |project| &project.id)));
        Ok(Listing { vocabulary: vocabulary.values(), gaps, ..Listing::new(scope, instances) })
    }

    async fn read_power(&self, id: &str) -> Result<PowerReading, CloudError> {
        const RUNNING: u8 = 1;
        const SHUT_DOWN: u8 = 4;
        let (state, uuid) = (self.api.server_state(id).await?, Uuid::parse(id));
        let evidence =
            format!("its vm_state is {:?}, with power_state {}", state.vm_state, state.power_state);
        Ok(match (&*state.vm_state, state.power_state, state.task_state.as_deref()) {
            // An evacuation has the task "rebuilding", and starts the server elsewhere. A stop waits for the host.
            (_, _, None | Some("powering-off")) if state.host_status == Some(HostStatus::Down) => {
                PowerReading::Off {
                    uuid,
                    evidence: "an operator has forced its compute host down".to_owned(),
                }
            }
            (_, _, Some(task)) => PowerReading::NotOff(format!("it has the task {task:?}")),
            ("stopped", SHUT_DOWN, None) | ("shelved" | "shelved_offloaded", _, None) => {
                PowerReading::Off { uuid, evidence }
            }
            ("active", RUNNING, None) => PowerReading::Running { uuid },
            _ => PowerReading::NotOff(evidence),
        })
    }

    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        Ok(match self.api.server(id).await? {
            None => InstanceLookup::Gone(format!("Nova answers itemNotFound for {id}")),
            Some(server) if server.status == "DELETED" => {
                InstanceLookup::Gone(format!("server {id} has status DELETED"))
            }
            Some(NovaServer { name: None, .. }) => InstanceLookup::Unreadable(cell_is_down()),
            Some(server) => InstanceLookup::Present { uuid: Uuid::parse(&server.id) },
        })
    }

    fn balancers(&self) -> Option<Arc<dyn Balancers>> {
        Some(self.balancers.clone()?)
    }

    fn router(&self) -> Option<Arc<dyn Router>> {
        Some(self.router.clone()?)
    }

    /// A volume's handle names no region, so the driver serves the first.
    fn storages(&self) -> Option<Arc<dyn Storages>> {
        let volumes =
            || Arc::new(ProjectVolumes { api: Arc::clone(&self.api), config: Arc::clone(&self.config) }) as _;
        (self.conventions.region.as_ref() == self.config.regions.first()).then(volumes)
    }
}

#[async_trait]
impl WritableAccount for RegionAccount {
    async fn switch_power(&self, id: &str, is_on: bool) -> Result<(), WriteError> {
        self.api.switch_server(id, is_on).await
    }

    fn server_maker(&self) -> Option<Arc<dyn ServerMaker>> {
        Some(Arc::new(Nova { api: Arc::clone(&self.api), region: self.conventions.region.clone() }))
    }

    fn balancer_writer(&self) -> Option<Arc<dyn BalancerWriter>> {
        self.balancers.clone()
    }

    fn route_writer(&self) -> Option<Arc<dyn RouteWriter>> {
        self.router.clone()
    }
}
