//! The environment variables of hcloud-cloud-controller-manager.

use std::path::Path;
use std::time::Duration;

use kubemoor_support::config::{Place, Sources, closest, parse_bool, parse_duration};
use kubemoor_support::http::Endpoint;
use secrecy::{ExposeSecret, SecretString};

use crate::balancers::{BalancerOptions, annotations};

const DEFAULT_ROBOT_CACHE: Duration = Duration::from_secs(300);

const READ_VARIABLES: &[&str] = &[
    "HCLOUD_TOKEN",
    "HCLOUD_TOKEN_FILE",
    "HCLOUD_ENDPOINT",
    "HCLOUD_NETWORK",
    "HCLOUD_NETWORK_ROUTES_ENABLED",
    "HCLOUD_LOAD_BALANCERS_ENABLED",
    "HCLOUD_INSTANCES_ADDRESS_FAMILY",
    "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED",
    "ROBOT_ENABLED",
    "ROBOT_ENDPOINT",
    "ROBOT_USER",
    "ROBOT_USER_FILE",
    "ROBOT_PASSWORD",
    "ROBOT_PASSWORD_FILE",
    "ROBOT_CACHE_TIMEOUT",
    "ROBOT_RATE_LIMIT_WAIT_TIME",
    "ROBOT_FORWARD_INTERNAL_IPS",
];

const PROCESS_VARIABLES: [&str; 3] = ["HCLOUD_DEBUG", "HCLOUD_METRICS_ENABLED", "HCLOUD_METRICS_ADDRESS"];

/// Variables, by prefix, that are accepted and change nothing.
const IDLE_VARIABLES: &[(&str, &str)] = &[
    ("HCLOUD_SERVER_CACHE_", "the inventory is refreshed every --cloud-sync-period"),
    ("HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK", "the metadata service is never called"),
];

pub struct HetznerConfig {
    pub token: SecretString,
    pub endpoint: Endpoint,
    /// The ID or name of the network that gives `InternalIP`s.
    pub network: Option<String>,
    pub family: AddressFamily,
    pub zone_labels: bool,
    pub routes: bool,
    /// What a Service gets unless it says otherwise. `None` turns load balancers off.
    pub(crate) balancers: Option<BalancerOptions>,
    pub robot: Option<RobotConfig>,
}

#[derive(Clone)]
pub struct RobotConfig {
    pub endpoint: Endpoint,
    pub user: SecretString,
    pub password: SecretString,
    pub cache_timeout: Duration,
    pub rate_limit_wait: Duration,
    pub forward_internal_ips: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressFamily {
    Ipv4,
    Ipv6,
    DualStack,
}

impl AddressFamily {
    pub fn includes(self, ip: std::net::IpAddr) -> bool {
        self == Self::DualStack || (self == Self::Ipv4) == ip.is_ipv4()
    }
}

/// The variables that concern the process and not the cloud.
#[derive(Debug, PartialEq, Eq)]
pub struct ProcessVariables {
    /// Log every call.
    pub debug: bool,
    /// Where to serve `/metrics` over plain HTTP, as `host:port` or `:port`.
    pub metrics_address: Option<String>,
    /// Whether the user set that address, and so intends the metrics to be open to anyone who can reach it.
    pub is_metrics_address_given: bool,
    /// A line for the log about each variable that is set and changes nothing.
    pub idle: Vec<String>,
}

impl ProcessVariables {
    pub fn read(sources: &mut Sources) -> Self {
        let has_metrics = flag(sources, "HCLOUD_METRICS_ENABLED", true);
        let address = sources.environment.get("HCLOUD_METRICS_ADDRESS").map(str::to_owned);
        let idle = sources.environment.names().filter_map(|name| {
            let (_, reason) = IDLE_VARIABLES.iter().find(|(prefix, _)| name.starts_with(prefix))?;
            Some(format!("{name} has no effect: {reason}"))
        });
        let idle = idle.collect();
        Self {
            debug: flag(sources, "HCLOUD_DEBUG", false),
            is_metrics_address_given: address.is_some(),
            metrics_address: has_metrics.then(|| address.unwrap_or_else(|| ":8233".to_owned())),
            idle,
        }
    }
}

impl HetznerConfig {
    pub fn read(sources: &mut Sources) -> Option<Self> {
        warn_of_slips(sources);
        // Read for its errors, so that all are reported together.
        ProcessVariables::read(sources);
        let token = token(sources);
        let endpoint = cloud_endpoint(sources);
        let family =
            value(sources, "HCLOUD_INSTANCES_ADDRESS_FAMILY", |text| match &*text.to_ascii_lowercase() {
                "ipv4" => Ok(AddressFamily::Ipv4),
                "ipv6" => Ok(AddressFamily::Ipv6),
                "dualstack" => Ok(AddressFamily::DualStack),
                _ => Err("expected ipv4, ipv6 or dualstack"),
            });
        let zone_labels = flag(sources, "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", true);
        let robot = flag(sources, "ROBOT_ENABLED", false).then(|| RobotConfig::read(sources)).flatten();
        let routes = flag(sources, "HCLOUD_NETWORK_ROUTES_ENABLED", true);
        let balancers =
            flag(sources, "HCLOUD_LOAD_BALANCERS_ENABLED", true).then(|| balancer_defaults(sources));
        let config = Self {
            token: token?,
            endpoint: endpoint?,
            network: sources.environment.get("HCLOUD_NETWORK").map(str::to_owned),
            family: family.unwrap_or(AddressFamily::Ipv4),
            zone_labels,
            routes,
            balancers,
            robot,
        };
        (!sources.has_errors()).then_some(config)
    }
}

impl RobotConfig {
    fn read(sources: &mut Sources) -> Option<Self> {
        let endpoint = endpoint(sources, "ROBOT_ENDPOINT", "https://robot-ws.your-server.de");
        let cache_timeout =
            value(sources, "ROBOT_CACHE_TIMEOUT", parse_duration).filter(|timeout| !timeout.is_zero());
        let rate_limit_wait = value(sources, "ROBOT_RATE_LIMIT_WAIT_TIME", parse_duration);
        let forward_internal_ips = flag(sources, "ROBOT_FORWARD_INTERNAL_IPS", true);
        if !is_given(sources, "ROBOT_USER") && !is_given(sources, "ROBOT_PASSWORD") {
            let message = "there are no credentials, so Robot servers cannot be looked up";
            sources.warn(&Place::named("ROBOT_ENABLED"), message, "set ROBOT_USER and ROBOT_PASSWORD");
            return None;
        }
        let (user, password) = (secret(sources, "ROBOT_USER"), secret(sources, "ROBOT_PASSWORD"));
        Some(Self {
            endpoint: endpoint?,
            user: user?,
            password: password?,
            cache_timeout: cache_timeout.unwrap_or(DEFAULT_ROBOT_CACHE),
            rate_limit_wait: rate_limit_wait.unwrap_or_default(),
            forward_internal_ips,
        })
    }
}

fn balancer_defaults(sources: &mut Sources) -> BalancerOptions {
    let mut defaults = BalancerOptions::default();
    for (variable, row) in annotations::variables() {
        // The Go controller treats a health check time or count of zero as unset.
        let is_set =
            |text: &&str| !(variable.contains("HEALTH_CHECK") && parse_duration(text) == Ok(Duration::ZERO));
        let outcome =
            sources.environment.get(&variable).filter(is_set).map(|text| (row.set)(&mut defaults, text));
        if let Some(Err(problem)) = outcome {
            sources.error(&Place::named(&variable), problem, "correct or unset the variable");
        }
    }
    if defaults.location.is_some() && defaults.network_zone.is_some() {
        let place = Place::named("HCLOUD_LOAD_BALANCERS_NETWORK_ZONE");
        sources.warn(&place, "it yields to HCLOUD_LOAD_BALANCERS_LOCATION", "unset one of the two");
    }
    defaults
}

pub(crate) fn cloud_endpoint(sources: &mut Sources) -> Option<Endpoint> {
    endpoint(sources, "HCLOUD_ENDPOINT", "https://api.hetzner.cloud/v1")
}

pub(crate) fn token(sources: &mut Sources) -> Option<SecretString> {
    let token = secret(sources, "HCLOUD_TOKEN")?;
    let length = token.expose_secret().len();
    if length != 64 {
        let message = format!("the token has {length} characters, and Hetzner's have 64");
        sources.warn(
            &Place::named("HCLOUD_TOKEN"),
            message,
            "check that it was copied whole, without quotes",
        );
    }
    Some(token)
}

/// The variables that describe a project and its Robot account.
pub fn variables() -> Vec<String> {
    let of_balancers = annotations::variables().map(|(variable, _)| variable);
    READ_VARIABLES.iter().copied().map(str::to_owned).chain(of_balancers).collect()
}

/// Warns of variables that look like misspellings of known ones. Other unknown ones are ignored, as Kubernetes adds
/// variables for every Service.
fn warn_of_slips(sources: &mut Sources) {
    let variables = variables();
    let known: Vec<_> = variables.iter().map(String::as_str).chain(PROCESS_VARIABLES).collect();
    for name in sources.environment.clone().names().filter(|name| !known.contains(name)) {
        let is_ours = ["HCLOUD", "ROBOT"].iter().any(|prefix| name.to_ascii_uppercase().starts_with(prefix));
        if is_ours && closest(name, known.iter().copied()).is_some() {
            sources.warn_unknown(&Place::named(name), "variable", name, known.iter().copied());
        }
    }
}

fn is_given(sources: &Sources, name: &str) -> bool {
    sources.environment.get(name).or(sources.environment.get(&format!("{name}_FILE"))).is_some()
}

fn secret(sources: &mut Sources, name: &str) -> Option<SecretString> {
    if let Some(value) = sources.environment.get(name) {
        return Some(value.into());
    }
    let file_variable = format!("{name}_FILE");
    let Some(path) = sources.environment.get(&file_variable).map(str::to_owned) else {
        sources.error(&Place::named(name), "it is not set", format!("set {name} or {file_variable}"));
        return None;
    };
    sources.read_secret(Path::new(&path), &Place::named(&file_variable))
}

pub(crate) fn value<T>(
    sources: &mut Sources,
    name: &str,
    parse: impl Fn(&str) -> Result<T, &'static str>,
) -> Option<T> {
    let parsed = parse(sources.environment.get(name)?);
    parsed
        .map_err(|problem| sources.error(&Place::named(name), problem, "correct or unset the variable"))
        .ok()
}

pub(crate) fn flag(sources: &mut Sources, name: &str, default: bool) -> bool {
    value(sources, name, |text| parse_bool(text).ok_or("expected true or false")).unwrap_or(default)
}

fn endpoint(sources: &mut Sources, name: &str, default: &str) -> Option<Endpoint> {
    value(sources, name, str::parse).or_else(|| default.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "s3cret0123456789012345678901234567890123456789012345678901234567";

    fn read(variables: &[(&str, &str)]) -> (Option<HetznerConfig>, Vec<String>) {
        let mut sources = Sources::new(variables.iter().copied().collect());
        let config = HetznerConfig::read(&mut sources);
        let (errors, warnings, _) = sources.into_parts();
        (config, errors.iter().chain(&warnings).map(ToString::to_string).collect())
    }

    #[test]
    fn a_token_alone_gives_the_go_controllers_defaults() {
        let (config, said) =
            read(&[("HCLOUD_TOKEN", TOKEN), ("HCLOUD_NETWORK", ""), ("HCLOUD_SERVICE_HOST", "x")]);
        let config = config.unwrap();
        assert_eq!(said, [""; 0]);
        assert_eq!((config.family, config.zone_labels, config.network), (AddressFamily::Ipv4, true, None));
        assert!(config.robot.is_none() && config.endpoint.is_https());
    }

    #[test]
    fn all_problems_are_reported_together_by_variable_and_without_values() {
        let (config, said) = read(&[
            ("HCLOUD_TOKN", TOKEN),
            ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "both"),
            ("ROBOT_ENABLED", "True"),
            ("ROBOT_CACHE_TIMEOUT", "15"),
            ("ROBOT_PASSWORD", "s3cret"),
        ]);
        let names: Vec<_> = said.iter().filter_map(|line| line.split(':').next()).collect();
        assert_eq!(
            names,
            [
                "HCLOUD_TOKEN",
                "HCLOUD_INSTANCES_ADDRESS_FAMILY",
                "ROBOT_CACHE_TIMEOUT",
                "ROBOT_USER",
                "HCLOUD_TOKN"
            ]
        );
        assert!(
            config.is_none()
                && said[4].contains("did you mean \"HCLOUD_TOKEN\"")
                && !said.concat().contains("s3cret")
        );
    }

    #[test]
    fn load_balancer_variables_are_checked_like_annotations_and_a_zero_is_none() {
        let with = |name, value| read(&[("HCLOUD_TOKEN", TOKEN), (name, value)]);
        let defaults = |name, value| with(name, value).0.unwrap().balancers;
        assert_eq!(
            defaults("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES", "2").unwrap().listener.check.retries,
            Some(2)
        );
        assert_eq!(
            defaults("HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT", "0s"),
            Some(BalancerOptions::default())
        );
        assert_eq!(defaults("HCLOUD_LOAD_BALANCERS_ENABLED", "false"), None);
        assert!(with("HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE", "random").1[0].contains("expected round_robin"));
        assert!(with("HCLOUD_LOAD_BALANCER_LOCATION", "fsn1").1[0].contains("did you mean"));
    }

    #[test]
    fn a_token_file_is_trimmed_and_the_plain_variable_wins_over_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
        let from_file = ("HCLOUD_TOKEN_FILE", file.path().to_str().unwrap());
        assert_eq!(read(&[from_file]).0.unwrap().token.expose_secret(), TOKEN);
        assert_eq!(read(&[from_file, ("HCLOUD_TOKEN", "plain")]).0.unwrap().token.expose_secret(), "plain");
    }
}
