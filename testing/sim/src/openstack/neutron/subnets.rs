//! `/subnets`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::Resource;
use super::{Call, standard_attributes};
use crate::json::Object;
use crate::openstack::{Region, Subnet};

impl Resource for Subnet {
    const NAME: &str = "Subnet";
    const MEMBER: &str = "subnet";
    const COLLECTION: &str = "subnets";
    const FILTERS: &[&str] =
        &["name", "network_id", "cidr", "ip_version", "gateway_ip", "enable_dhcp", "router:external"];
    const IGNORES_LOST_MARKER: bool = true;

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.subnets
    }

    fn is_visible(&self, region: &Region, call: &Call) -> bool {
        region.shows_subnet(self, &call.caller)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let network = region.networks.get(&self.network_id);
        let pool = self.hosts().and_then(|mut hosts| {
            let start = hosts.nth(1)?;
            Some(json!({"start": start, "end": hosts.next_back().unwrap_or(start)}))
        });
        let mut body =
            standard_attributes(id, network.map_or("", |network| &network.project_id), self.created);
        body.merge(json!({
            "name": self.name,
            "network_id": self.network_id,
            "cidr": self.cidr,
            "ip_version": if self.is_ipv6() { 6 } else { 4 },
            "gateway_ip": self.gateway(),
            "allocation_pools": Value::from_iter(pool),
            "enable_dhcp": true,
            "dns_nameservers": [],
            "host_routes": [],
            "service_types": [],
            "subnetpool_id": null,
            "ipv6_ra_mode": null,
            "ipv6_address_mode": null,
            "router:external": network.is_some_and(|network| network.external),
            "tags": self.tags,
        }));
        body
    }
}
