//! The Hetzner provider: one account for the Cloud project, and one for Robot if it is enabled.

mod balancers;
mod cloud;
pub mod config;
mod provider_id;
mod robot;

use std::sync::Arc;

use kubemoor_cloud::config::{Place, Sources};
use kubemoor_cloud::{Account, Observer, Provider, StateStore};

use crate::cloud::Project;
use crate::config::Config;
use crate::robot::Robot;

/// Hetzner's CSI driver selects Nodes by this label.
const PROVIDED_BY_LABEL: &str = "instance.hetzner.cloud/provided-by";

/// Hetzner Cloud and Robot, configured by the Go controller's variables.
#[derive(Default)]
pub struct Hetzner {
    robot: Arc<robot::Shared>,
}

impl Provider for Hetzner {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Vec<Arc<dyn Account>>> {
        let config = Config::read(sources)?;
        let accounts = || -> Result<_, String> {
            let mut accounts: Vec<Arc<dyn Account>> = vec![Arc::new(Project::new(&config, observer)?)];
            if let Some(robot) = &config.robot {
                accounts.push(Arc::new(Robot::new(robot, &config, Arc::clone(&self.robot), observer)?));
            }
            Ok(accounts)
        };
        let fix = "install the system's CA certificates, or name a bundle in SSL_CERT_FILE";
        accounts().map_err(|cause| sources.error(&Place::named("TLS"), cause, fix)).ok()
    }

    fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.robot.store.get_or_init(|| Arc::clone(store));
    }
}
