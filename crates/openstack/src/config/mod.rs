//! The configuration of openstack-cloud-controller-manager.

mod balancing;
mod block_storage;
mod clouds_yaml;
mod gcfg;
mod login;
mod settings;
pub(crate) mod syntax;

use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use kubemoor_support::config::{Place, Sources, parse_bool, parse_network, split_list};
use kubemoor_support::http::{Endpoint, Tls};

pub use self::balancing::{AddressPlacement, Balancing, MonitorTiming};
pub use self::block_storage::BlockStorage;
pub use self::login::{AuthMethod, Domain, KeystoneLogin, KeystoneName, TokenScope};
use self::settings::CloudConf;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// The environment variables that are read in addition to the files.
pub fn variables() -> Vec<String> {
    ["OS_CLOUD", "OS_CLIENT_CONFIG_FILE", "OS_CCM_REGIONAL"].map(str::to_owned).into()
}

pub struct OpenStackConfig {
    pub auth_url: Endpoint,
    pub login: KeystoneLogin,
    /// Empty means whichever region the catalog lists first.
    pub regions: Vec<String>,
    /// Whether new provider IDs name their region.
    pub regional_provider_ids: bool,
    /// `public`, `internal` or `admin`.
    pub interface: &'static str,
    pub tls: Tls,
    pub timeout: Duration,
    pub networking: Networking,
    pub balancing: Balancing,
    /// The router that holds the pods' routes.
    pub router_id: Option<String>,
    pub block_storage: BlockStorage,
    /// Whether the file has other clouds too, whose volumes these credentials do not see.
    pub has_other_clouds: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Networking {
    pub ipv6_disabled: bool,
    pub public_networks: Vec<String>,
    pub internal_networks: Vec<String>,
    pub sort_order: Vec<IpNet>,
}

impl OpenStackConfig {
    pub fn read(sources: &mut Sources, path: Option<&Path>) -> Option<Self> {
        Self::of_cloud(sources, path.as_slice(), None)
    }

    /// Reads the files in turn, with the credentials of `[Global "cloud"]`.
    pub fn of_cloud(sources: &mut Sources, paths: &[&Path], cloud: Option<&str>) -> Option<Self> {
        let flag = Place::named("--cloud-config");
        if paths.is_empty() {
            sources.error(
                &flag,
                "OpenStack needs a config file",
                "pass --cloud-config=/etc/config/cloud.conf",
            );
            return None;
        }
        let mut settings = CloudConf::read(sources, paths, cloud, &flag)?;
        if let Some(name) = cloud.filter(|name| !settings.cloud_names.contains(*name)) {
            let problem = format!("there is no section [Global {name:?}]");
            sources.error(&settings.start, problem, "add it, or remove that --cloud-name");
            return None;
        }
        if settings.flag(sources, "use-clouds") {
            clouds_yaml::fill(sources, &mut settings)?;
        } else if let Some((_, place)) = settings.get("clouds-file") {
            sources.warn(place, "clouds-file is ignored", "add use-clouds = true");
        }
        if settings.get("auth-url").is_none() {
            clouds_yaml::report_lack(
                sources,
                &settings,
                "there is no auth-url",
                "set it in [Global] to Keystone's URL",
            );
        }
        let (auth_url, login) = (
            settings.parsed(sources, "auth-url", str::parse::<Endpoint>),
            KeystoneLogin::read(sources, &settings),
        );
        let (interface, networking) = (interface(sources, &settings), Networking::read(sources, &settings));
        let timeout = settings.duration(sources, "request-timeout").filter(|timeout| !timeout.is_zero());
        let config = Self {
            tls: tls(sources, &settings),
            balancing: Balancing::read(sources, &settings),
            router_id: settings.text("router-id"),
            block_storage: BlockStorage::of(sources, &settings),
            has_other_clouds: !settings.cloud_names.is_empty(),
            auth_url: auth_url?,
            login: login?,
            regions: regions(sources, &settings)?,
            regional_provider_ids: sources
                .environment
                .get("OS_CCM_REGIONAL")
                .and_then(parse_bool)
                .unwrap_or(false),
            interface,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            networking,
        };
        (!sources.has_errors()).then_some(config)
    }
}

/// `region`, then those of `regions`, which the Go controller ignores.
fn regions(sources: &mut Sources, settings: &CloudConf) -> Option<Vec<String>> {
    let mut regions: Vec<_> = settings.text("region").into_iter().collect();
    for region in settings.list("regions").iter().flat_map(|list| list.split(',')).map(str::trim) {
        if !region.is_empty() && !regions.iter().any(|known| known == region) {
            regions.push(region.to_owned());
            sources.expect_few(&settings.start, regions.len(), "regions")?;
        }
    }
    Some(regions)
}

fn interface(sources: &mut Sources, settings: &CloudConf) -> &'static str {
    let parse = |text: &str| {
        let text = text.to_ascii_lowercase();
        let known =
            ["public", "internal", "admin"].into_iter().find(|name| *name == text.trim_end_matches("url"));
        known.ok_or("expected public, internal or admin")
    };
    settings.parsed(sources, "os-endpoint-type", parse).unwrap_or("public")
}

fn tls(sources: &mut Sources, settings: &CloudConf) -> Tls {
    let mut tls = Tls::default();
    // The Go controller skips certificate checks only for exactly `true`. Accepting more would switch them off on
    // takeover.
    match settings.get("tls-insecure") {
        Some(("true", _)) => tls.insecure = true,
        Some((other, place)) if parse_bool(other) != Some(false) => {
            sources.warn(
                place,
                "certificates are still checked",
                "to switch that off, write exactly tls-insecure = true",
            );
        }
        _ => {}
    }
    if let Some((path, place)) = settings.get("ca-file") {
        tls.trust_file(sources, Path::new(path.trim()), place);
    }
    match (settings.get("cert-file"), settings.get("key-file")) {
        (Some((certificate, place)), Some((key, _))) => {
            tls.identify_with(sources, Path::new(certificate.trim()), Path::new(key.trim()), place);
        }
        (Some((_, place)), None) | (None, Some((_, place))) => {
            let is_yaml = settings.is_from_yaml("cert-file") || settings.is_from_yaml("key-file");
            let fix = if is_yaml { "set both cert and key" } else { "set both cert-file and key-file" };
            sources.warn(place, "no client certificate is used", fix);
        }
        (None, None) => {}
    }
    tls
}

impl Networking {
    fn read(sources: &mut Sources, settings: &CloudConf) -> Self {
        let mut sort_order = Vec::new();
        if let Some((list, place)) = settings.get("address-sort-order") {
            for entry in split_list(list) {
                match parse_network(entry) {
                    Some(network) => sort_order.push(network),
                    None => sources.warn(
                        place,
                        format!("{entry:?} in address-sort-order is ignored"),
                        "write a CIDR",
                    ),
                }
            }
        }
        Self {
            ipv6_disabled: settings.flag(sources, "ipv6-support-disabled"),
            public_networks: settings.list("public-network-name"),
            internal_networks: settings.list("internal-network-name"),
            sort_order,
        }
    }
}

#[cfg(test)]
mod tests;
