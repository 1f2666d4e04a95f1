//! The Hetzner provider: one account for the Cloud project, and one for Robot if it is enabled.

mod balancers;
mod cloud;
pub mod config;
mod provider_id;
mod robot;
mod volumes;

use std::sync::Arc;

use kubemoor_core::cloud::Observer;
use kubemoor_provider::{
    Accounts, Descriptor, KnownCloud, PlainMetrics, ProcessOptions, Provider, StateStore,
};
use kubemoor_support::config::{Place, Sources};

use crate::cloud::Project;
use crate::config::{HetznerConfig, ProcessVariables};
use crate::robot::Robot;

/// Hetzner's CSI driver selects Nodes by this label.
const PROVIDED_BY_LABEL: &str = "instance.hetzner.cloud/provided-by";

pub static DESCRIPTOR: Descriptor<Sources> = Descriptor {
    facts: KnownCloud {
        names: &["hcloud", "hetzner"],
        schemes: &["hcloud", "hrobot"],
        has_network: true,
        routes_switch: Some("HCLOUD_NETWORK_ROUTES_ENABLED"),
        setting_prefixes: &["HCLOUD_NETWORK", "HCLOUD_LOAD_BALANCERS_", "HCLOUD_INSTANCES_"],
        network_setting: Some("HCLOUD_NETWORK"),
        proxy_annotation: Some("load-balancer.hetzner.cloud/uses-proxyprotocol"),
        csi_driver: volumes::DRIVER,
        csi_image: "hcloud",
        csi_rules: volumes::RULES,
        hosts: None,
    },
    has_file: false,
    variables: config::variables,
    has_global_ids: true,
    provider: |config_file| {
        Box::new(Hetzner { was_given_a_file: config_file.is_some(), ..Hetzner::default() })
    },
    driver: volumes::PARTS,
};

/// Hetzner Cloud and Robot, configured by the Go controller's variables.
#[derive(Default)]
pub struct Hetzner {
    robot: Arc<robot::Shared>,
    was_given_a_file: bool,
}

impl Provider<Sources> for Hetzner {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Accounts> {
        let config = HetznerConfig::read(sources)?;
        let accounts = || -> Result<_, String> {
            let mut accounts: Accounts = vec![Arc::new(Project::new(&config, observer)?)];
            if let Some(robot) = &config.robot {
                accounts.push(Arc::new(Robot::new(robot, &config, Arc::clone(&self.robot), observer)?));
            }
            Ok(accounts)
        };
        let fix = "install the system's CA certificates, or name a bundle in SSL_CERT_FILE";
        accounts().map_err(|cause| sources.error(&Place::named("TLS"), cause, fix)).ok()
    }

    fn endpoints(&self, sources: &mut Sources) -> Vec<String> {
        let Some(config) = HetznerConfig::read(sources) else { return Vec::new() };
        let robot = config.robot.map(|robot| robot.endpoint);
        [config.endpoint].into_iter().chain(robot).map(|endpoint| endpoint.to_string()).collect()
    }

    fn process_options(&self, sources: &mut Sources) -> ProcessOptions {
        let ProcessVariables { debug, metrics_address, is_metrics_address_given, mut idle } =
            ProcessVariables::read(sources);
        if self.was_given_a_file {
            idle.push("--cloud-config has no effect: Hetzner is configured by variables".to_owned());
        }
        let plain_metrics = metrics_address.map(|address| PlainMetrics {
            address,
            is_chosen: is_metrics_address_given,
            remedy: "set HCLOUD_METRICS_ADDRESS to a free host:port, or HCLOUD_METRICS_ENABLED to false",
        });
        ProcessOptions { logs_calls: debug, plain_metrics, ignored: idle }
    }

    fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.robot.store.get_or_init(|| Arc::clone(store));
    }
}
