//! `/os-availability-zone`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Call;
use crate::openstack::Region;
use crate::openstack::fault::Fault;

pub(super) fn list(region: &mut Region, _: &Call) -> Result<Value, Fault> {
    let names: BTreeSet<_> =
        region.servers.values().map(|server| &server.zone).chain(&region.zones).collect();
    let zones = names
        .into_iter()
        .map(|name| json!({"zoneName": name, "zoneState": {"available": true}, "hosts": null}));
    Ok(json!({"availabilityZoneInfo": zones.collect::<Value>()}))
}
