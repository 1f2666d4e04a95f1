//! `/networks`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::Resource;
use super::{Call, standard_attributes};
use crate::json::Object;
use crate::openstack::{Network, Region};

impl Resource for Network {
    const NAME: &str = "Network";
    const MEMBER: &str = "network";
    const COLLECTION: &str = "networks";
    const FILTERS: &[&str] = &["name", "status", "shared", "router:external", "admin_state_up", "mtu"];

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.networks
    }

    fn is_visible(&self, _: &Region, call: &Call) -> bool {
        call.caller.is_admin || call.caller.project_id.is_some_and(|project| self.is_open_to(project))
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let mut body = json!({
            "name": self.name,
            "status": "ACTIVE",
            "admin_state_up": true,
            "shared": self.shared,
            "router:external": self.external,
            "subnets": Value::from_iter(region.subnets_of(id).map(|(id, _)| id.as_str())),
            "mtu": 1450,
            "port_security_enabled": true,
            "availability_zone_hints": [],
            "availability_zones": [],
        });
        body.merge(standard_attributes(id, &self.project_id, self.created));
        body
    }
}
