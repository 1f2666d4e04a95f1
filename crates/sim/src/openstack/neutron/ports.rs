//! `/ports`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::{self, Resource};
use super::{Call, Error, standard_attributes, subnet_id};
use crate::ids;
use crate::json::Object;
use crate::openstack::{Port, Region, Subport, Trunk};

pub(super) fn list(region: &Region, call: &Call) -> Result<Value, Error> {
    let devices = call.request.query.all("device_id");
    let of_devices = || devices.iter().flat_map(|device| region.ports.of_device(device)).collect();
    list::list::<Port>(region, call, (!devices.is_empty()).then(of_devices))
}

pub(super) fn show(region: &Region, call: &Call) -> Result<Value, Error> {
    list::show::<Port>(region, call)
}

impl Resource for Port {
    const NAME: &str = "Port";
    const COLLECTION: &str = "ports";
    const FILTERS: &[&str] = &[
        "name",
        "network_id",
        "device_id",
        "device_owner",
        "status",
        "mac_address",
        "fixed_ips",
        "admin_state_up",
        "security_groups",
    ];

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        region.ports.all()
    }

    fn is_visible(&self, call: &Call) -> bool {
        call.caller.may_read(&self.project_id)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let fixed_ip = |ip: &String| json!({"subnet_id": subnet_id(&self.network_id, ip.contains(':')), "ip_address": ip});
        let mut body = json!({
            "name": self.name,
            "network_id": self.network_id,
            "mac_address": self.mac,
            "admin_state_up": true,
            "status": self.status,
            "device_id": self.device_id,
            "device_owner": self.device_owner,
            "allowed_address_pairs": [],
            "extra_dhcp_opts": [],
            "security_groups": [ids::uuid_of(&self.project_id)],
            "binding:vnic_type": "normal",
            "port_security_enabled": true,
        });
        body["fixed_ips"] = self.fixed_ips.iter().map(fixed_ip).collect();
        body.merge(standard_attributes(id, &self.project_id, self.created));
        body.set_some("trunk_details", self.trunk.as_ref().map(|trunk| trunk_details(region, trunk)));
        body
    }
}

fn trunk_details(region: &Region, trunk: &Trunk) -> Value {
    let subport = |subport: &Subport| {
        Some(json!({
            "port_id": subport.port_id,
            "segmentation_type": "vlan",
            "segmentation_id": subport.vlan,
            "mac_address": region.ports.all().get(&subport.port_id)?.mac,
        }))
    };
    json!({"trunk_id": trunk.id, "sub_ports": Value::from_iter(trunk.subports.iter().filter_map(subport))})
}
