//! The OpenStack provider. Each configured region is one account; they share one Keystone login.

mod account;
mod addresses;
mod api;
mod balancers;
pub mod config;
mod conventions;
mod kops;
mod router;
mod servers;
mod vocabulary;
mod volumes;

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_core::cloud::Observer;
use kubemoor_provider::{Accounts, Descriptor, HostRules, KnownCloud, Provider, WritableAccount};
use kubemoor_support::config::{Place, Sources};

use crate::account::RegionAccount;
use crate::api::KeystoneSession;
use crate::config::OpenStackConfig;

const HOST_LABEL: &str = "topology.openstack.org/host-id";

pub static DESCRIPTOR: Descriptor<Sources> = Descriptor {
    facts: KnownCloud {
        names: &["openstack"],
        schemes: &["openstack"],
        has_network: true,
        routes_switch: None,
        setting_prefixes: &[],
        network_setting: None,
        proxy_annotation: Some("loadbalancer.openstack.org/proxy-protocol"),
        csi_driver: volumes::DRIVER,
        csi_image: "cinder",
        csi_rules: volumes::RULES,
        hosts: Some(HostRules {
            label: HOST_LABEL,
            migration: |id| format!("openstack server migrate --live-migration --wait {id}"),
        }),
    },
    has_file: true,
    variables: config::variables,
    has_global_ids: true,
    provider: |config_file| Box::new(OpenStack { config_file }),
    driver: volumes::PARTS,
};

/// OpenStack, configured by the Go controller's `cloud.conf` and, if that says so, `clouds.yaml`.
pub struct OpenStack {
    pub config_file: Option<PathBuf>,
}

impl Provider<Sources> for OpenStack {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Accounts> {
        let config = Arc::new(OpenStackConfig::read(sources, self.config_file.as_deref())?);
        let session = KeystoneSession::new(&config, observer)
            .map_err(|cause| sources.error(&Place::named("TLS"), cause, "set ca-file"));
        let session = Arc::new(session.ok()?);
        let region = |name: Option<&String>| {
            Arc::new(RegionAccount::new(&session, &config, name.cloned())) as Arc<dyn WritableAccount>
        };
        if config.regions.is_empty() {
            return Some(vec![region(None)]);
        }
        Some(config.regions.iter().map(Some).map(region).collect())
    }

    fn endpoints(&self, sources: &mut Sources) -> Vec<String> {
        let config = OpenStackConfig::read(sources, self.config_file.as_deref());
        config.iter().map(|config| format!("{}, and the services in its catalog,", config.auth_url)).collect()
    }
}
