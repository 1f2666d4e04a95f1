//! `/ports`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::{self, Resource};
use super::{Call, Error, fixed_ips, standard_attributes};
use crate::http::Reply;
use crate::json::Object;
use crate::openstack::{AddressPair, Port, Region, Subport, Trunk};

pub(super) fn list(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let devices = call.request.query.all("device_id");
    let of_devices = || devices.iter().flat_map(|device| region.ports.of_device(device)).collect();
    list::page::<Port>(region, call, (!devices.is_empty()).then(of_devices))
}

impl Resource for Port {
    const NAME: &str = "Port";
    const MEMBER: &str = "port";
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

    fn is_visible(&self, _: &Region, call: &Call) -> bool {
        call.caller.may_read(&self.project_id)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let pair = |pair: &AddressPair| json!({"ip_address": pair.ip, "mac_address": pair.mac.as_ref().unwrap_or(&self.mac)});
        let mut body = standard_attributes(id, &self.project_id, self.created);
        body.merge(json!({
            "name": self.name,
            "network_id": self.network_id,
            "mac_address": self.mac,
            "admin_state_up": self.enabled,
            "status": self.status,
            "device_id": self.device_id,
            "device_owner": self.device_owner,
            "fixed_ips": fixed_ips(region, self),
            "extra_dhcp_opts": [],
            "security_groups": self.security_groups,
            "binding:vnic_type": "normal",
            "description": self.description,
            "tags": self.tags,
            "revision_number": self.revision,
        }));
        if region.neutron.has("allowed-address-pairs") {
            body["allowed_address_pairs"] = self.allowed_address_pairs.iter().map(pair).collect();
        }
        body.set_some(
            "port_security_enabled",
            region.neutron.has("port-security").then_some(self.port_security_enabled),
        );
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
