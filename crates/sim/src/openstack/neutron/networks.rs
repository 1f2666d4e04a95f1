//! `/networks`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::{self, Resource};
use super::{Call, Error, standard_attributes, subnet_id};
use crate::json::Object;
use crate::openstack::{Network, Region};

pub(super) fn list(region: &Region, call: &Call) -> Result<Value, Error> {
    list::list::<Network>(region, call, None)
}

pub(super) fn show(region: &Region, call: &Call) -> Result<Value, Error> {
    list::show::<Network>(region, call)
}

impl Resource for Network {
    const NAME: &str = "Network";
    const COLLECTION: &str = "networks";
    const FILTERS: &[&str] = &["name", "status", "shared", "router:external", "admin_state_up", "mtu"];

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.networks
    }

    fn is_visible(&self, call: &Call) -> bool {
        call.caller.is_admin || call.caller.project_id.is_some_and(|project| self.is_open_to(project))
    }

    fn render(&self, id: &str, _: &Region) -> Value {
        let mut body = json!({
            "name": self.name,
            "status": "ACTIVE",
            "admin_state_up": true,
            "shared": self.shared,
            "router:external": self.external,
            "subnets": [subnet_id(id, false), subnet_id(id, true)],
            "mtu": 1450,
            "port_security_enabled": true,
            "availability_zone_hints": [],
            "availability_zones": [],
        });
        body.merge(standard_attributes(id, &self.project_id, self.created));
        body
    }
}
