//! One Proxmox cluster as an [`Account`].

use std::sync::Arc;

use kubemoor_core::Fix;
use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{AccountId, CloudId};
use kubemoor_core::cloud::{
    CloudError, Demand, ErrorKind, InstanceLookup, Listing, PowerReading, Profile, Reason, WriteError,
};
use kubemoor_core::shell_word;
use kubemoor_provider::{Account, ServerMaker, Storages, WritableAccount, async_trait};
use kubemoor_support::config::Sources;
use tokio::sync::Mutex;

use crate::api::ProxmoxApi;
use crate::config::{ClusterConfig, FeatureConfig, ProxmoxLogin};
use crate::conventions::ProxmoxConventions;
use crate::inventory::Collector;
use crate::power;
use crate::servers::Clones;
use crate::storage::ClusterStorages;
use crate::volumes::Region;

pub(crate) struct ClusterAccount {
    api: Arc<ProxmoxApi>,
    pub volumes: Arc<Region>,
    clones: Arc<Clones>,
    profile: Profile,
    collector: Mutex<Collector>,
    /// See [`holders_of`].
    holders: String,
}

/// The configured user or token, as `pveum acl modify` takes them.
pub(crate) fn holders_of(login: &ProxmoxLogin) -> String {
    match login {
        ProxmoxLogin::Password { username, .. } => format!("--users {}", shell_word(username)),
        // Grant the role to the user too, because a token's privileges are limited to its user's.
        ProxmoxLogin::Token { id, .. } => {
            format!(
                "--users {} --tokens {}",
                shell_word(id.split('!').next().unwrap_or_default()),
                shell_word(id)
            )
        }
    }
}

/// The command that gives the configured user or token a role on all of `path`.
fn grant_command(login: &ProxmoxLogin, path: &str) -> String {
    format!("pveum acl modify {path} --roles PVEAuditor {}", holders_of(login))
}

fn parse_vmid(id: &str) -> Result<u32, CloudError> {
    id.parse().map_err(|_| CloudError::new(ErrorKind::Misconfigured, format!("{id:?} is no VMID")))
}

impl ClusterAccount {
    /// Sets up the client without making any API call. A failure is reported to `sources`.
    pub fn connect(
        sources: &mut Sources,
        cluster: &ClusterConfig,
        features: &Arc<FeatureConfig>,
        observer: &Arc<dyn Observer>,
    ) -> Option<Self> {
        let report =
            |cause| sources.error(&cluster.place, format!("cannot set up TLS: {cause}"), "set ca_file");
        Some(Self::new(
            ProxmoxApi::new(cluster, observer).map_err(report).ok()?,
            cluster,
            Arc::clone(features),
        ))
    }

    fn new(api: ProxmoxApi, cluster: &ClusterConfig, features: Arc<FeatureConfig>) -> Self {
        let region = cluster.region.clone();
        let collector = Collector::new(cluster, Arc::clone(&features), grant_command(&cluster.login, "/"));
        let profile = Profile {
            id: AccountId::new(cluster.account_id()),
            cloud: CloudId::UNNAMED,
            title: format!("Proxmox cluster {region:?}"),
            noun: "VM",
            uuid_is_certain: true,
            can_switch_power: true,
            id_form: format!("proxmox://{region}/<VMID>"),
            scope_advice: Fix::command("check that the config names this VM's cluster, and that the credentials have VM.Audit on it (", grant_command(&cluster.login, "/vms")).then(")"),
            conventions: Arc::new(ProxmoxConventions { region, features: Arc::clone(&features) }),
        };
        let api = Arc::new(api);
        let storages = ClusterStorages {
            api: Arc::clone(&api),
            grant_command: grant_command(&cluster.login, "/storage"),
        };
        let volumes = Arc::new(Region::new(cluster, &features, profile.clone(), storages));
        let clones = Arc::new(Clones { api: Arc::clone(&api), region: cluster.region.clone(), features });
        Self {
            api,
            volumes,
            clones,
            profile,
            collector: Mutex::new(collector),
            holders: holders_of(&cluster.login),
        }
    }
}

#[async_trait]
impl Account for ClusterAccount {
    fn profile(&self) -> Profile {
        self.profile.clone()
    }

    async fn list(&self, demand: &Demand) -> Result<Listing, CloudError> {
        self.collector.lock().await.collect(&self.api, demand).await
    }

    fn storages(&self) -> Option<Arc<dyn Storages>> {
        Some(self.volumes.clone())
    }

    async fn read_power(&self, id: &str) -> Result<PowerReading, CloudError> {
        power::read(&self.api, parse_vmid(id)?).await
    }

    async fn look_up(&self, id: &str) -> Result<InstanceLookup, CloudError> {
        let vmid = parse_vmid(id)?;
        let mut gaps = Vec::new();
        let resources = self.api.resources(&mut gaps).await?;
        let Some(guest) = resources.iter().find(|resource| resource.vmid == Some(vmid)) else {
            if !self.api.is_vmid_taken(vmid).await? {
                self.api.confirm_free(vmid, &resources).await?;
                return Ok(InstanceLookup::Gone(format!("VMID {vmid} is free")));
            }
            let cause = format!("VMID {vmid} is in use, but is not in the list that these credentials get");
            return Ok(InstanceLookup::Hidden(Reason::because(cause, &self.profile.scope_advice)));
        };
        Ok(match guest.kind.as_str() {
            "lxc" => InstanceLookup::Gone(format!("VMID {vmid} is now a container")),
            _ if guest.template == Some(1) => InstanceLookup::Gone(format!("VMID {vmid} is now a template")),
            _ => match self.api.vm_config(&guest.host, vmid).await {
                Ok(config) => InstanceLookup::Present { uuid: config.uuid() },
                Err(error) => InstanceLookup::Unreadable(Reason::because(
                    error.detail,
                    format!("check host {}", guest.host),
                )),
            },
        })
    }
}

#[async_trait]
impl WritableAccount for ClusterAccount {
    async fn switch_power(&self, id: &str, is_on: bool) -> Result<(), WriteError> {
        power::switch(&self.api, parse_vmid(id)?, is_on, &self.holders).await
    }

    fn server_maker(&self) -> Option<Arc<dyn ServerMaker>> {
        Some(self.clones.clone())
    }
}
