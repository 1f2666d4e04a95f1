use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_support::config::yaml::Yaml;
use kubemoor_support::config::{Sources, parse_network, split_list};

const NETWORK_KEYS: [&str; 4] =
    ["ipv6_support_disabled", "external_ip_cidrs", "ip_sort_order", "ip_sort_order_inverted"];
/// `force_update_labels` is accepted only so that the Go controller can share the file.
const FEATURE_KEYS: [&str; 5] = ["provider", "ha_group", "network", "controllerVmID", "force_update_labels"];

/// Why a sort order is held back until `ip_sort_order_inverted` is given.
pub const ORDER_IS_UNSETTLED: &str = "ip_sort_order is not applied, as it has two meanings: by its manual plain \
    CIDRs sort and ! CIDRs remove, and the Go controller does the reverse";
pub const SETTLE_ORDER: &str =
    "add `ip_sort_order_inverted: true` for the Go controller's behaviour, or `false` for the manual's";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FeatureConfig {
    /// Write `proxmox://<uuid>`, as Cluster API does, and not `proxmox://<region>/<vmid>`.
    pub uuid_provider_ids: bool,
    /// The zone is an HA group, not the host.
    pub ha_group_zones: bool,
    /// Ask the guest agent for addresses.
    pub agent_addresses: bool,
    pub ipv6_disabled: bool,
    pub external: NetworkFilter,
    /// Addresses are sorted by the listed networks, and addresses in the excluded networks are dropped.
    pub order: NetworkFilter,
    /// The networks of an `ip_sort_order` that is not applied because `ip_sort_order_inverted` is not set.
    pub unsettled_order: Vec<IpNet>,
    /// The VMID in the names of new disks, if not the usual one.
    pub disk_owner: Option<u32>,
}

/// A list of CIDRs, where `!` marks an exclusion.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkFilter {
    pub listed: Vec<IpNet>,
    pub excluded: Vec<IpNet>,
}

impl NetworkFilter {
    pub fn excludes(&self, ip: IpAddr) -> bool {
        self.excluded.iter().any(|network| network.contains(&ip))
    }

    pub fn includes(&self, ip: IpAddr) -> bool {
        self.listed.iter().any(|network| network.contains(&ip)) && !self.excludes(ip)
    }

    fn read(sources: &mut Sources, parent: &Yaml, key: &str) -> Self {
        let mut networks = Self::default();
        let Some(value) = parent.get(key) else { return networks };
        for item in value.as_list().unwrap_or(std::slice::from_ref(value)) {
            for entry in split_list(item.as_text().unwrap_or_default()) {
                let (list, cidr) = match entry.strip_prefix('!') {
                    Some(cidr) => (&mut networks.excluded, cidr),
                    None => (&mut networks.listed, entry),
                };
                match parse_network(cidr) {
                    Some(network) => list.push(network),
                    None => sources.warn(
                        &item.place,
                        format!("{entry:?} in {key} is ignored"),
                        "write a CIDR, such as 192.0.2.0/24",
                    ),
                }
            }
        }
        networks
    }
}

impl FeatureConfig {
    pub(super) fn read(sources: &mut Sources, features: Option<&Yaml>) -> Self {
        let Some(features) = features.and_then(|features| features.expect_map(sources, "features")) else {
            return Self::default();
        };
        features.check_keys(sources, &[&FEATURE_KEYS[..], &NETWORK_KEYS].concat());

        // The Go controller's code wants `network: {mode: …}`; its manual shows `network: MODE` with
        // the other keys beside it. Files have both.
        let nested = features.get("network").filter(|network| network.as_text().is_none());
        if let Some(network) = nested.and_then(|network| network.expect_map(sources, "network")) {
            network.check_keys(sources, &[&["mode"][..], &NETWORK_KEYS].concat());
        }
        let parent = |key: &str| nested.filter(|network| network.get(key).is_some()).unwrap_or(features);
        let (mode_parent, mode_key) = nested.map_or((features, "network"), |network| (network, "mode"));

        let mut read = Self {
            uuid_provider_ids: uuid_provider_ids(sources, features),
            ha_group_zones: features.flag(sources, "ha_group").unwrap_or(false),
            agent_addresses: agent_addresses(sources, mode_parent, mode_key),
            ipv6_disabled: parent("ipv6_support_disabled")
                .flag(sources, "ipv6_support_disabled")
                .unwrap_or(false),
            external: NetworkFilter::read(sources, parent("external_ip_cidrs"), "external_ip_cidrs"),
            order: NetworkFilter::read(sources, parent("ip_sort_order"), "ip_sort_order"),
            unsettled_order: Vec::new(),
            disk_owner: disk_owner(sources, features),
        };
        let order =
            parent("ip_sort_order").get("ip_sort_order").filter(|_| read.order != NetworkFilter::default());
        match (parent("ip_sort_order_inverted").flag(sources, "ip_sort_order_inverted"), order) {
            (Some(true), _) => std::mem::swap(&mut read.order.listed, &mut read.order.excluded),
            (None, Some(order)) if read.agent_addresses => {
                sources.warn(&order.place, ORDER_IS_UNSETTLED, SETTLE_ORDER);
                let NetworkFilter { listed, excluded } = std::mem::take(&mut read.order);
                read.unsettled_order = [listed, excluded].concat();
            }
            _ => {}
        }
        read
    }
}

fn uuid_provider_ids(sources: &mut Sources, features: &Yaml) -> bool {
    let Some((provider, place)) = features.text(sources, "provider") else { return false };
    let is_capmox = provider.eq_ignore_ascii_case("capmox");
    if !is_capmox && !provider.eq_ignore_ascii_case("default") {
        sources.warn(
            place,
            format!("provider {provider:?} is read as \"default\""),
            "write default or capmox",
        );
    }
    is_capmox
}

fn disk_owner(sources: &mut Sources, features: &Yaml) -> Option<u32> {
    let (text, place) = features.text(sources, "controllerVmID")?;
    let vmid = text.parse().ok().filter(|vmid| (101..=999_999_999).contains(vmid));
    // Only a warning, as the controller manager does not need it.
    if vmid.is_none() && text != "0" {
        sources.warn(
            place,
            "controllerVmID is no VMID above 100, so 9999 is used",
            "write one that no VM has",
        );
    }
    vmid
}

fn agent_addresses(sources: &mut Sources, parent: &Yaml, key: &str) -> bool {
    let Some((mode, place)) = parent.text(sources, key) else { return false };
    let uses_agent = ["qemu", "auto"].iter().any(|name| mode.eq_ignore_ascii_case(name));
    if !uses_agent && !mode.eq_ignore_ascii_case("default") {
        sources.error(place, format!("there is no network mode {mode:?}"), "write default, qemu or auto");
    }
    uses_agent
}
