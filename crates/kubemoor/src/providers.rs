//! The one place that knows every cloud.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use kubemoor_cloud::Provider;
use kubemoor_cloud::config::{Environment, Sources};
use kubemoor_cloud::http::Endpoint;
use kubemoor_cloud::several::{self, Kind, Several};
use kubemoor_controller::Audience;
use kubemoor_doctor::{DriverRules, KnownCloud};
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
        csi_rules: Some(DriverRules {
            class: kubemoor_proxmox::check_class,
            address: kubemoor_proxmox::disk_address,
        }),
    },
    KnownCloud {
        names: &["hcloud", "hetzner"],
        schemes: &["hcloud", "hrobot"],
        has_network: true,
        routes_switch: Some("HCLOUD_NETWORK_ROUTES_ENABLED"),
        csi_driver: None,
        csi_rules: None,
    },
    KnownCloud {
        names: &["openstack"],
        schemes: &["openstack"],
        routes_switch: None,
        has_network: true,
        csi_driver: None,
        csi_rules: None,
    },
];

/// What the config file can name.
const KINDS: &[Kind] = &[
    Kind {
        names: &["proxmox"],
        has_file: true,
        variables: Vec::new,
        has_global_ids: false,
        provider: |config_file| Box::new(Proxmox { config_file }),
    },
    Kind {
        names: &["hcloud", "hetzner"],
        has_file: false,
        variables: kubemoor_hetzner::config::variables,
        has_global_ids: true,
        provider: |_| Box::<Hetzner>::default(),
    },
    Kind {
        names: &["openstack"],
        has_file: true,
        variables: kubemoor_openstack::config::variables,
        has_global_ids: true,
        provider: |config_file| Box::new(OpenStack { config_file }),
    },
];

/// Where the clouds' configuration is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setup {
    /// As a Go controller has it, with its file.
    One(ProviderName, Option<PathBuf>),
    /// In Kubemoor's config file.
    Several(PathBuf),
}

impl Setup {
    /// From `--config`, or else `--cloud-provider` and `--cloud-config`.
    pub fn of(
        config: Option<PathBuf>,
        provider: Option<ProviderName>,
        file: Option<PathBuf>,
    ) -> Option<Self> {
        config.map(Self::Several).or(provider.map(|provider| Self::One(provider, file)))
    }

    pub fn wire(&self, environment: &Environment) -> Wiring {
        match self {
            Self::One(provider, file) => provider.wire(file.clone(), environment),
            Self::Several(file) => Wiring::plain(Box::new(Several::new(file.clone(), KINDS))),
        }
    }

    /// Each cloud's provider, with where it would send its credentials. It calls nothing.
    pub fn endpoints(&self, environment: &Environment) -> Vec<(ProviderName, Vec<Endpoint>)> {
        let of_cloud = |cloud: several::Cloud| {
            let provider = ProviderName::from_str(cloud.kind.names.first()?, true).ok()?;
            Some((provider, provider.endpoints(cloud.file.as_deref(), &cloud.environment)))
        };
        match self {
            Self::One(provider, file) => vec![(*provider, provider.endpoints(file.as_deref(), environment))],
            Self::Several(file) => {
                let config = several::Config::read(&mut Sources::new(environment.clone()), file, KINDS);
                config.into_iter().flat_map(|config| config.clouds).filter_map(of_cloud).collect()
            }
        }
    }
}

/// A provider, with what the Go program that it replaces did beyond talking to its cloud.
pub struct Wiring {
    pub provider: Box<dyn Provider>,
    pub log_calls: bool,
    pub plain_metrics: Option<(String, Audience)>,
    /// A line for the log about each setting that changes nothing.
    pub idle: Vec<String>,
}

impl Wiring {
    fn plain(provider: Box<dyn Provider>) -> Self {
        Self { provider, log_calls: false, plain_metrics: None, idle: Vec::new() }
    }
}

impl ProviderName {
    /// Whether a variable says how things should be, and neither is a credential nor says where one goes.
    pub fn is_setting(self, variable: &str) -> bool {
        let prefixes = ["HCLOUD_NETWORK", "HCLOUD_LOAD_BALANCERS_", "HCLOUD_INSTANCES_"];
        self == Self::Hcloud && prefixes.iter().any(|prefix| variable.starts_with(prefix))
    }

    fn endpoints(self, config_file: Option<&Path>, environment: &Environment) -> Vec<Endpoint> {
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

    fn wire(self, config_file: Option<PathBuf>, environment: &Environment) -> Wiring {
        let plain = Wiring::plain;
        match self {
            Self::Proxmox => plain(Box::new(Proxmox { config_file })),
            Self::Openstack => plain(Box::new(OpenStack { config_file })),
            Self::Hcloud => {
                // Bad values are reported with the rest of the configuration.
                let ProcessOptions { debug, metrics_address, is_metrics_address_given, mut idle } =
                    ProcessOptions::read(&mut Sources::new(environment.clone()));
                idle.extend(
                    config_file.map(|_| {
                        "--cloud-config has no effect: Hetzner is configured by variables".to_owned()
                    }),
                );
                let audience = if is_metrics_address_given { Audience::Anyone } else { Audience::Private };
                Wiring {
                    log_calls: debug,
                    plain_metrics: metrics_address.map(|address| (address, audience)),
                    idle,
                    ..plain(Box::<Hetzner>::default())
                }
            }
        }
    }
}
