//! `[LoadBalancer]` and `[LoadBalancerClass "name"]`.

use std::collections::BTreeMap;

use kubemoor_core::cluster::Requirement;
use kubemoor_support::config::Sources;

use super::settings::CloudConf;
use super::syntax::{self, NamePattern, TagFilter};

#[derive(Clone, Debug)]
pub struct Balancing {
    pub is_enabled: bool,
    pub provider: String,
    /// `None` is the provider's usual one.
    pub method: Option<&'static str>,
    pub placement: AddressPlacement,
    pub classes: BTreeMap<String, AddressPlacement>,
    pub is_internal: bool,
    pub creates_monitors: bool,
    pub monitor: MonitorTiming,
    pub manages_security_groups: bool,
    pub node_selector: Vec<Requirement>,
    pub deletes_in_cascade: bool,
    pub flavor_id: Option<String>,
    pub zone: Option<String>,
    /// Set if a balancer that speaks PROXY is published as `<IP>.<suffix>`.
    pub hostname_suffix: Option<String>,
    pub certificate: Option<String>,
    pub certificates_are_in_barbican: bool,
    /// The most Services that may share one balancer, its owner included.
    pub most_sharers: usize,
    pub needs_serial_calls: bool,
}

/// The networks and subnets of a balancer's addresses. The config, a class and the annotations can each set them.
#[derive(Clone, Debug, Default)]
pub struct AddressPlacement {
    pub network_id: Option<String>,
    pub subnet_id: Option<String>,
    pub member_subnet_id: Option<String>,
    pub floating_network_id: Option<String>,
    pub floating_subnet_id: Option<String>,
    pub floating_subnet_name: Option<NamePattern>,
    pub floating_subnet_tags: Option<TagFilter>,
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MonitorTiming {
    pub delay: u32,
    pub timeout: u32,
    pub max_retries: u32,
    pub max_retries_down: u32,
}

impl Balancing {
    pub(super) fn read(sources: &mut Sources, settings: &CloudConf) -> Self {
        if let Some((_, place)) = settings.get("lb-version").filter(|(version, _)| version.trim() != "v2") {
            sources.warn(place, "lb-version is ignored: only Octavia's v2 is spoken", "remove it");
        }
        let suffix = settings.parsed(sources, "ingress-hostname-suffix", syntax::host_name);
        let is_store = |text: &str, name| text.trim().eq_ignore_ascii_case(name);
        let other_store = settings.get("container-store").filter(|(store, _)| !is_store(store, "barbican"));
        if let Some((_, place)) = other_store.filter(|(store, _)| !is_store(store, "external")) {
            sources.warn(place, "this container-store counts as external", "write barbican or external");
        }
        let class =
            |(name, class): (&String, &CloudConf)| (name.clone(), AddressPlacement::read(sources, class));
        Self {
            classes: settings.classes.iter().map(class).collect(),
            is_enabled: settings.flag_or(sources, "enabled", true),
            provider: settings.text("lb-provider").unwrap_or_else(|| "amphora".to_owned()),
            method: settings.parsed(sources, "lb-method", syntax::method),
            placement: AddressPlacement::read(sources, settings),
            is_internal: settings.flag(sources, "internal-lb"),
            creates_monitors: settings.flag(sources, "create-monitor"),
            monitor: MonitorTiming::read(sources, settings),
            manages_security_groups: settings.flag(sources, "manage-security-groups"),
            node_selector: settings
                .parsed(sources, "node-selector", syntax::node_selector)
                .unwrap_or_default(),
            deletes_in_cascade: settings.flag_or(sources, "cascade-delete", true),
            flavor_id: settings.text("flavor-id"),
            zone: settings.text("availability-zone"),
            hostname_suffix: (settings.flag(sources, "enable-ingress-hostname"))
                .then(|| suffix.unwrap_or_else(|| "nip.io".to_owned())),
            certificate: settings.text("default-tls-container-ref"),
            certificates_are_in_barbican: other_store.is_none(),
            most_sharers: settings.parsed(sources, "max-shared-lb", syntax::count).unwrap_or(2) as usize,
            needs_serial_calls: settings.flag(sources, "provider-requires-serial-api-calls"),
        }
    }
}

impl AddressPlacement {
    fn read(sources: &mut Sources, settings: &CloudConf) -> Self {
        let id = |key| settings.text(key).map(|id| id.to_ascii_lowercase());
        Self {
            network_id: id("network-id"),
            subnet_id: id("subnet-id"),
            member_subnet_id: id("member-subnet-id"),
            floating_network_id: id("floating-network-id"),
            floating_subnet_id: id("floating-subnet-id"),
            floating_subnet_name: settings.parsed(sources, "floating-subnet", NamePattern::parse),
            floating_subnet_tags: settings.parsed(sources, "floating-subnet-tags", TagFilter::parse),
        }
    }
}

impl MonitorTiming {
    fn read(sources: &mut Sources, settings: &CloudConf) -> Self {
        // Templates write zero for what is not set, and no monitor could work with it.
        let mut seconds = |key, default| {
            let time = settings.duration(sources, key).filter(|time| !time.is_zero());
            time.map_or(default, |time| u32::try_from(time.as_secs()).unwrap_or(default).max(1))
        };
        let (delay, timeout) = (seconds("monitor-delay", 5), seconds("monitor-timeout", 3));
        let mut retries = |key, default| {
            let parse = |text: &str| if text == "0" { Ok(default) } else { syntax::retries(text) };
            settings.parsed(sources, key, parse).unwrap_or(default)
        };
        Self {
            delay,
            timeout,
            max_retries: retries("monitor-max-retries", 1),
            max_retries_down: retries("monitor-max-retries-down", 3),
        }
    }
}
