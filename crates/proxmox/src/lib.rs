//! The Proxmox VE provider. Each configured cluster is one account.

mod account;
pub mod api;
pub mod config;
mod dialect;
mod inventory;
mod storage;
pub mod volumes;

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_cloud::config::Sources;
use kubemoor_cloud::{Account, Observer, Provider};

use crate::account::ClusterAccount;
use crate::config::Config;
pub use crate::storage::{CSI_DRIVER, check_class, disk_address};

/// Proxmox VE, configured by the Go controller's YAML file.
pub struct Proxmox {
    pub config_file: Option<PathBuf>,
}

impl Provider for Proxmox {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Vec<Arc<dyn Account>>> {
        let Config { clusters, features } = Config::read(sources, self.config_file.as_deref())?;
        let features = Arc::new(features);
        let accounts = clusters
            .iter()
            .filter_map(|cluster| ClusterAccount::connect(sources, cluster, &features, observer));
        Some(accounts.map(|account| Arc::new(account) as Arc<dyn Account>).collect())
    }
}
