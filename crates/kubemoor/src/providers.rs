//! The one place that knows every cloud.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use kubemoor_cloud::Provider;
use kubemoor_cloud::config::{Environment, Sources};
use kubemoor_cloud::http::Endpoint;
use kubemoor_doctor::KnownCloud;
use kubemoor_hetzner::Hetzner;
use kubemoor_hetzner::config::ProcessOptions;
use kubemoor_openstack::OpenStack;
use kubemoor_proxmox::Proxmox;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ProviderName {
    Proxmox,
    #[value(alias = "hetzner")]
    Hcloud,
    Openstack,
}

pub const KNOWN_CLOUDS: &[KnownCloud] = &[
    KnownCloud {
        names: &["proxmox"],
        schemes: &["proxmox"],
        has_network: false,
        routes_switch: None,
        csi_driver: Some(kubemoor_proxmox::CSI_DRIVER),
    },
    KnownCloud {
        names: &["hcloud", "hetzner"],
        schemes: &["hcloud", "hrobot"],
        has_network: true,
        routes_switch: Some("HCLOUD_NETWORK_ROUTES_ENABLED"),
        csi_driver: None,
    },
    KnownCloud {
        names: &["openstack"],
        schemes: &["openstack"],
        routes_switch: None,
        has_network: true,
        csi_driver: None,
    },
];

/// A provider, with what the Go program that it replaces did beyond talking to its cloud.
pub struct Wiring {
    pub provider: Box<dyn Provider>,
    pub log_calls: bool,
    pub plain_metrics_address: Option<String>,
    /// A line for the log about each setting that changes nothing.
    pub idle: Vec<String>,
}

impl ProviderName {
    /// Whether a variable says how things should be, and neither is a credential nor says where one goes.
    pub fn is_setting(self, variable: &str) -> bool {
        let prefixes = ["HCLOUD_NETWORK", "HCLOUD_LOAD_BALANCERS_", "HCLOUD_INSTANCES_"];
        self == Self::Hcloud && prefixes.iter().any(|prefix| variable.starts_with(prefix))
    }

    /// Where a configuration would send its credentials. It calls nothing.
    pub fn endpoints(self, config_file: Option<&Path>, environment: &Environment) -> Vec<Endpoint> {
        let sources = &mut Sources::new(environment.clone());
        let endpoints = match self {
            Self::Proxmox => kubemoor_proxmox::config::Config::read(sources, config_file)
                .map(|config| config.clusters.into_iter().flat_map(|cluster| cluster.endpoints).collect()),
            Self::Hcloud => kubemoor_hetzner::config::Config::read(sources).map(|config| {
                [config.endpoint].into_iter().chain(config.robot.map(|robot| robot.endpoint)).collect()
            }),
            Self::Openstack => kubemoor_openstack::config::Config::read(sources, config_file)
                .map(|config| vec![config.auth_url]),
        };
        endpoints.unwrap_or_default()
    }

    pub fn wire(self, config_file: Option<PathBuf>, environment: &Environment) -> Wiring {
        let plain =
            |provider| Wiring { provider, log_calls: false, plain_metrics_address: None, idle: Vec::new() };
        match self {
            Self::Proxmox => plain(Box::new(Proxmox { config_file })),
            Self::Openstack => plain(Box::new(OpenStack { config_file })),
            Self::Hcloud => {
                // Bad values are reported with the rest of the configuration.
                let ProcessOptions { debug, metrics_address, mut idle } =
                    ProcessOptions::read(&mut Sources::new(environment.clone()));
                idle.extend(
                    config_file.map(|_| {
                        "--cloud-config has no effect: Hetzner is configured by variables".to_owned()
                    }),
                );
                Wiring {
                    log_calls: debug,
                    plain_metrics_address: metrics_address,
                    idle,
                    ..plain(Box::<Hetzner>::default())
                }
            }
        }
    }
}
