//! The OpenStack provider. Each configured region is one account; they share one Keystone login.

mod account;
mod addresses;
mod api;
mod balancers;
pub mod config;
mod dialect;
mod kops;
mod router;
mod vocabulary;

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_cloud::config::{Place, Sources};
use kubemoor_cloud::{Account, Observer, Provider};

use crate::account::Region;
use crate::api::Session;
use crate::config::Config;

/// OpenStack, configured by the Go controller's `cloud.conf` and, if that says so, `clouds.yaml`.
pub struct OpenStack {
    pub config_file: Option<PathBuf>,
}

impl Provider for OpenStack {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Vec<Arc<dyn Account>>> {
        let config = Arc::new(Config::read(sources, self.config_file.as_deref())?);
        let session = Session::new(&config, observer)
            .map_err(|cause| sources.error(&Place::named("TLS"), cause, "set ca-file"));
        let session = Arc::new(session.ok()?);
        let region = |name: Option<&String>| {
            Arc::new(Region::new(&session, &config, name.cloned())) as Arc<dyn Account>
        };
        Some(match config.regions.is_empty() {
            true => vec![region(None)],
            false => config.regions.iter().map(Some).map(region).collect(),
        })
    }
}
