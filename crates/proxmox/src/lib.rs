//! The Proxmox VE provider. Each configured cluster is one account.

mod account;
pub mod api;
pub mod config;
mod conventions;
pub mod driver;
mod inventory;
mod power;
mod servers;
mod storage;
pub mod volumes;

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_core::cloud::Observer;
use kubemoor_provider::{
    Accounts, Descriptor, DriverRules, HostRules, KnownCloud, Provider, WritableAccount,
};
use kubemoor_support::config::Sources;

use crate::account::ClusterAccount;
use crate::config::ProxmoxConfig;
pub use crate::storage::CSI_DRIVER;

pub static DESCRIPTOR: Descriptor<Sources> = Descriptor {
    facts: KnownCloud {
        names: &["proxmox"],
        schemes: &["proxmox"],
        has_network: false,
        routes_switch: None,
        setting_prefixes: &[],
        network_setting: None,
        proxy_annotation: None,
        csi_driver: CSI_DRIVER,
        csi_image: "proxmox",
        csi_rules: DriverRules {
            class: storage::check_class,
            address: storage::disk_address,
            storage_parameter: "storage",
            finds_nodes_by_name: true,
            multi_attach: false,
            spans_zones: false,
            stage_secret_encrypts: true,
            shared_account_note: "another cluster has disks of the same owner; give each cluster its own controllerVmID",
            removal_lead: "run on a host: ",
        },
        hosts: Some(HostRules {
            label: inventory::HOST_LABEL,
            migration: |vmid| format!("qm migrate {vmid} OTHER_HOST --online --with-local-disks"),
        }),
    },
    has_file: true,
    variables: Vec::new,
    has_global_ids: false,
    provider: |config_file| Box::new(Proxmox { config_file }),
    driver: driver::PARTS,
};

/// Proxmox VE, configured by the Go controller's YAML file.
pub struct Proxmox {
    pub config_file: Option<PathBuf>,
}

impl Provider<Sources> for Proxmox {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Accounts> {
        let ProxmoxConfig { clusters, features } = ProxmoxConfig::read(sources, self.config_file.as_deref())?;
        let features = Arc::new(features);
        let accounts = clusters
            .iter()
            .filter_map(|cluster| ClusterAccount::connect(sources, cluster, &features, observer));
        Some(accounts.map(|account| Arc::new(account) as Arc<dyn WritableAccount>).collect())
    }

    fn endpoints(&self, sources: &mut Sources) -> Vec<String> {
        let clusters = ProxmoxConfig::read(sources, self.config_file.as_deref())
            .into_iter()
            .flat_map(|config| config.clusters);
        clusters.flat_map(|cluster| cluster.endpoints).map(|endpoint| endpoint.to_string()).collect()
    }
}
